"""Attaches pullbacks to results, as `Custom` nodes.

Forward mode transposes a pullback at a seed of zeros. So a pullback must be linear in its seed: one
that wants zero for a zero seed multiplies by `weighted` or `product`, and does not test the seed.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, laid_out, memory_order, primitive
from tenfuse.decompositions.extents import conform
from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ops import Custom, StopGradient
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.trace import current_trace

# From `(seed, result, *arguments)` to the adjoints of the first arguments. The rest are constants.
Pullback: TypeAlias = Callable[..., Sequence[Array]]
# From a public function's result, and then its arguments, to that result with a derivative.
Rule: TypeAlias = Callable[..., Any]

_MISFIT = "a result of linear algebra does not fit its operands"


def constant(x: Any) -> Array:
    return primitive(StopGradient(), as_array(x))


def with_pullback(known: Array, pullback: Pullback, *arguments: Array) -> Array:
    """`known`, which depends on the arguments as `pullback` says, and on nothing else."""
    if not current_trace().transformations:
        return known
    return also_depending(constant(known), pullback, *arguments)


def also_depending(result: Array, pullback: Pullback, *arguments: Array) -> Array:
    """`result`, with the derivative that it has, plus that which `pullback` gives."""

    def graph(types: Sequence[ArrayType]) -> Graph:
        trace, region = current_trace(), Graph([*map(Value, types)])
        trace.transformations += 1
        try:
            with trace.inside(region), np.errstate(all="ignore"):
                seed, result, *given = map(FakeArray.holding, region.parameters)
                adjoints = [*pullback(seed, result, *given)]
                adjoints += map(np.zeros_like, given[len(adjoints) :])
                region.results = [_fitted(*pair).value for pair in zip(adjoints, given)]
        finally:
            trace.transformations -= 1
        return region

    values = (x.value for x in (result, *arguments))
    return FakeArray.holding(current_trace().emit(Custom("linalg", 1, graph), *values).outputs[0])


def _fitted(adjoint: Array, argument: FakeArray) -> Array:
    """Undoes the promotion of `argument`, and its broadcasting over a batch."""
    if adjoint.ndim > argument.ndim:
        adjoint = adjoint.sum(tuple(range(adjoint.ndim - argument.ndim)))
    for axis, (have, want) in enumerate(zip(adjoint.extents, argument.extents)):
        if have != want and not (isinstance(want, int) and want > 1):
            total = adjoint.sum(axis, keepdims=True)
            head = adjoint[(slice(None),) * axis + (slice(argument.shape[axis]),)]
            adjoint = total if want == 1 else np.where(argument.shape[axis] == 1, total, head)
    return cast(conform(adjoint, argument.extents, _MISFIT), argument.dtype)


def like(known: Any, equivalent: Array) -> Array:
    """`known`, with the derivative of a formula that equals it but for rounding."""
    known = as_array(known)
    equivalent = conform(cast(equivalent, known.dtype), known.extents, _MISFIT)
    return with_pullback(known, lambda seed, *_: [seed], equivalent)


def with_pullbacks(
    a: Array, factors: Sequence[Array], *pullbacks: Callable[..., Array]
) -> list[Array]:
    """The factors of `a`, each with a pullback from `(seed, a, *factors)` to the adjoint of `a`.

    Each has a node of its own, so a factor that the program does not use adds no code.
    """

    def pullback(k: int, seed: Array, _: Array, a: Array, *known: Array) -> list[Array]:
        adjoint = pullbacks[k](seed, a, *with_pullbacks(a, known, *pullbacks))
        # A matrix that has failed, and that the program leaves out, gets zeros.
        rank = a.ndim - 2
        is_used = (seed != 0).any(tuple(range(rank, seed.ndim)))
        is_finite = np.isfinite(known[k]).all(tuple(range(rank, seed.ndim)))
        return [np.where((is_used | is_finite)[..., None, None], adjoint, 0)]

    factors = [*map(constant, factors)]
    return [
        with_pullback(factor, functools.partial(pullback, k), a, *factors)
        for k, factor in enumerate(factors)
    ]


def applied(rule: Rule, result: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """`result`, with a derivative if `rule` knows one for these arguments."""
    try:
        inspect.signature(rule).bind(result, *args, **keywords)
    except TypeError:
        return result
    with suppress(UnsupportedError), np.errstate(all="ignore"):
        return _in_form_of(result, rule(result, *args, **keywords))
    return result


def _in_form_of(old: Any, new: Any) -> Any:
    """`new`, with the containers, types and orders in memory of `old`."""
    if isinstance(old, tuple | list):
        parts = [_in_form_of(*pair) for pair in zip(old, new, strict=True)]
        return getattr(type(old), "_make", type(old))(parts)
    if new is old or not isinstance(old, Fake):
        return new
    new = conform(cast(new, as_array(old).dtype), as_array(old).extents, _MISFIT)
    if isinstance(old, FakeNumber):
        return FakeNumber(new.value)
    if isinstance(old, FakeScalar):
        return FakeScalar.holding(new.value)
    return laid_out(new, memory_order(as_array(old)))


def differentiated_by(rule: Rule) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function that writes to no argument, and whose parameters `rule` has too."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            result = function(*args, **keywords)
            is_wanted = current_trace().transformations
            return applied(rule, result, args, keywords) if is_wanted else result

        return call

    return decorate

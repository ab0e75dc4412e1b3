"""`grad`, `value_and_grad`, `vjp` and `jvp`: compiled derivatives of NumPy functions."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from tenfuse.driver.pipeline import tidy
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import following
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph
from tenfuse.frontends.numpy.autodiff.tangents import (
    conformed,
    derivatives_like,
    expand_dataclasses,
    is_numeric,
    seeds_for,
    values_in,
)
from tenfuse.frontends.numpy.jit.capture import CaptureAttempt
from tenfuse.frontends.numpy.jit.dispatch import Compiled
from tenfuse.frontends.numpy.jit.recovery import Recovery
from tenfuse.frontends.numpy.jit.refusals import Refusal
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.dtypes import kind
from tenfuse.ir.graph import Graph
from tenfuse.ops.operation import substitute_type
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import current_region
from tenfuse.transforms import autodiff
from tenfuse.transforms.autodiff.builder import DerivativeBuilder

_Function = Callable[..., Any]
_SHORTER_TAPES = "with checkpoint=True, a loop's tape grows only as the square root of its trips"


@dataclass(frozen=True, eq=False)
class _Reverse:
    """A reverse sweep, whose seeds are built like `result` and whose adjoints like `primals`."""

    sweep: Graph
    result: Any
    primals: Any
    # The graph that recomputes the sweep's inputs from the residuals, if any were saved.
    restoring: Graph = field(default_factory=Graph)


class Derivative(Compiled):
    """A compiled derivative. It has no eager form to fall back on."""

    _recompile_limit = math.inf

    def __init__(self, function: _Function, device: str | None = None) -> None:
        super().__init__(function, True, device)
        self.made_by: tuple[Any, ...] = ()  # The arguments of `_gradient`.

    def _recipe(self) -> tuple[_Function, tuple[Any, ...]]:
        return _gradient, self.made_by

    def _fall_back(self, captured: CaptureAttempt, args: Any, kwargs: Any) -> NoReturn:
        raise captured.explained(self.__wrapped__)

    def _recover(self, recovery: Recovery, error: Exception, variables: dict[str, Any]) -> Any:
        if isinstance(error, MemoryError) and recovery.has_loops:
            error.args = (f"{error}; {_SHORTER_TAPES}",)
        return super()._recover(recovery, error, variables)

    def _deoptimised(self, refusal: Refusal, error: Exception) -> NoReturn:
        raise UnsupportedError(str(refusal)) from error

    def _eager(self, error: Exception, args: Any, kwargs: Any) -> NoReturn:
        raise error


def grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    checkpoint: bool = False,
    device: str | None = None,
) -> Any:
    """The gradient of `fn`, which returns one real number, along the arguments in `argnums`.

    Each of these is a float, an array of floats or a container of them. With `checkpoint`, loops
    run once more, and their tapes grow as the square root of their trips.
    """
    return _gradient("grad", fn, argnums, checkpoint, device)


def value_and_grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    checkpoint: bool = False,
    device: str | None = None,
) -> Any:
    """As `grad`, but the new function returns the value of `fn` and then the gradient."""
    return _gradient("value_and_grad", fn, argnums, checkpoint, device)


def vjp(fn: _Function, *primals: Any, checkpoint: bool = False) -> tuple[Any, _Function]:
    """`fn(*primals)`, and a function from an adjoint of that to a tuple of the primals' adjoints.

    That function uses only what this call saves, and does not run `fn` again.
    """
    if current_region() is not None:
        value, reverse = _run_forward(fn, primals, checkpoint)
        return value, functools.partial(_pull_back, reverse)
    value, pullback, residuals = _call(_save_residuals, fn, primals, checkpoint)
    return value, functools.partial(pullback, *residuals)


def jvp(fn: _Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its derivative in the direction of `tangents`."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes a tuple of arguments, and a tuple with a tangent for each")
    value, tangent = _call(_push_forward, fn, tuple(primals), tuple(tangents))
    return value, tangent


def _gradient(
    name: str, fn: _Function, argnums: int | Sequence[int], checkpoint: bool, device: str | None
) -> Any:
    is_one = not isinstance(argnums, Sequence)
    positions = [
        operator.index(n) for n in (argnums if isinstance(argnums, Sequence) else [argnums])
    ]
    call = following(fn)

    def gradient(*args: Any, **keywords: Any) -> Any:
        if not all(-len(args) <= n < len(args) for n in positions):
            raise TypeError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        chosen = {n % len(args): args[n] for n in positions}
        others = [arg for n, arg in enumerate(args) if n not in chosen], keywords
        like = _differentiable(chosen)

        def run(given: dict[int, Any]) -> Any:
            return _scalar(call(*(given.get(n, arg) for n, arg in enumerate(args)), **keywords))

        subgraph = CallSubgraph(run, chosen, others, fn)
        wrt = range(len(subgraph.arguments))
        graph = autodiff.vjp(
            subgraph.graph, wrt, current_context().symbol, checkpoint, subgraph.count
        )
        value, totals = subgraph.run(graph, conformed(1.0, graph.results[0].type, "the adjoint"))
        adjoints = derivatives_like(like, totals)
        found = tuple(adjoints[n % len(args)] for n in positions)
        result = found[0] if is_one else found
        return result if name == "grad" else (value, result)

    if current_region() is not None:
        return gradient
    functools.update_wrapper(gradient, fn, updated=())
    gradient.__name__ = gradient.__qualname__ = (
        f"{name}_{getattr(fn, '__name__', 'function').strip('<>')}"
    )
    derivative = Derivative(gradient, device)
    derivative.made_by = name, fn, argnums, checkpoint, device
    return derivative


def _call(transform: _Function, fn: _Function, *args: Any) -> Any:
    """`transform(fn, *args)`, as part of the capture if there is one, else compiled."""
    if current_region() is not None:
        return transform(fn, *args)
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return _compiled(transform, code)(fn, *args)


@functools.lru_cache(maxsize=128)
def _compiled(transform: _Function, code: Hashable) -> Derivative:
    """Cached by `code`, so that a lambda that is made anew for each call is compiled once."""
    return Derivative(transform)


def _record(fn: _Function, primals: Any) -> CallSubgraph:
    return CallSubgraph(
        lambda given: current_context().evaluator.call(fn, *given), primals, function=fn
    )


def _push_forward(fn: _Function, primals: Any, tangents: Any) -> Any:
    like = _differentiable(primals)
    seeds = seeds_for(tangents, like, [value.type for value in values_in(like)], "tangent")
    subgraph = _record(fn, primals)
    graph = autodiff.jvp(
        subgraph.graph, range(len(seeds)), current_context().symbol, subgraph.count
    )
    value, found = subgraph.run(graph, *seeds)
    return value, derivatives_like(subgraph.structure, found)


def _run_forward(fn: _Function, primals: Any, checkpoint: bool) -> tuple[Any, _Reverse]:
    like, subgraph = _differentiable(primals), _record(fn, primals)
    wrt, symbol = range(len(subgraph.arguments)), current_context().symbol
    forward, sweep = autodiff.sweeps(subgraph.graph, wrt, symbol, checkpoint, subgraph.count)
    return subgraph.run(forward)[0], _Reverse(
        subgraph.continuation(sweep), subgraph.structure, like
    )


def _save_residuals(fn: _Function, primals: Any, checkpoint: bool) -> Any:
    """The result, a function of the residuals and then a seed, and the residuals."""
    context = current_context()
    value, reverse = _run_forward(fn, primals, checkpoint)
    sweep = tidy(reverse.sweep, keep_rules=True)
    residuals, restoring, sweep = autodiff.detach(context.region, sweep, context.symbol)
    reverse = replace(reverse, sweep=sweep, restoring=restoring)

    def pullback(*args: Any) -> Any:
        return compiled(*args) if current_region() is None else _pull_back(reverse, *args)

    compiled = Derivative(pullback)
    handle = OpaqueObject(pullback, context.guards.fixed(pullback, "the pullback"))
    return value, handle, [*map(FakeArray.holding, residuals)]


def _pull_back(reverse: _Reverse, *args: Any) -> Any:
    """Appends the reverse sweep. `args` are the residuals, and then the seed."""
    restoring, sweep = reverse.restoring, reverse.sweep
    if len(args) != len(restoring.parameters) + 1:
        raise TypeError("a pullback takes one argument, which is built like the function's result")
    *residuals, seed = args
    copier = DerivativeBuilder(current_context().symbol)
    copier.region = current_context().region
    copier.values.update(zip(restoring.parameters, values_in(residuals), strict=True))
    copier.inline(restoring)
    types = [substitute_type(parameter.type, copier.sizes) for parameter in sweep.parameters]
    copier.values.update(zip(sweep.parameters, seeds_for(seed, reverse.result, types, "adjoint")))
    return derivatives_like(reverse.primals, copier.inline(sweep))


def _differentiable(tree: Any) -> Any:
    tree = expand_dataclasses(tree)
    for leaf in leaves(tree):
        if leaf is not None and not (is_numeric(leaf) and kind(values_in(leaf)[0].dtype) == "f"):
            raise TypeError(f"derivatives are taken along floats, not along {_described(leaf)}")
    return tree


def _scalar(result: Any) -> Any:
    result = result * 1.0 if type_of(result) is int else result
    if not is_numeric(result) or (value := values_in(result)[0]).shape or kind(value.dtype) != "f":
        raise TypeError(
            f"a gradient needs a function that returns one float, not {_described(result)}; "
            "for more, use vjp or jvp"
        )
    return result


def _described(leaf: Any) -> str:
    if type_of(leaf).__name__ == "ndarray" and is_numeric(leaf):
        return f"an array of {leaf.dtype} with the shape {leaf.extents}"
    return f"a value of type {type_of(leaf).__name__}"

"""Lets a program stop a gradient, or give a function a derivative of its own."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, laid_out, memory_order
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph
from tenfuse.frontends.numpy.autodiff.tangents import (
    aligned,
    conformed,
    expand_dataclasses,
    holding,
    is_numeric,
    values_in,
    with_values,
)
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ops import Custom, StopGradient
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.trace import current_region, emit


def following(function: Any) -> Callable[..., Any]:
    """A function that captures a call of `function`, which is either real or already lifted."""
    if not (callable(function) or current_region()):
        raise TypeError(f"expected a function, not a {type(function).__name__}")
    is_real = current_region() is None

    def call(*args: Any, **keywords: Any) -> Any:
        context = current_context()
        callee = context.sources.lift_function(function) if is_real else function
        return context.evaluator.call(callee, *args, **keywords)

    return call


def stop_gradient(x: Any) -> Any:
    """A copy of `x`, or of the arrays in it, that derivatives take for a constant."""

    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, Fake) and leaf.value.dtype.kind not in "biu":
            return _in_order_of(leaf, emit(StopGradient(), leaf.value))
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            leaf = copy.copy(leaf)
            for field in dataclasses.fields(leaf):
                object.__setattr__(leaf, field.name, stop_gradient(getattr(leaf, field.name)))
        return leaf.copy("K") if type(leaf) in (FakeArray, np.ndarray) else leaf

    return map_leaves(stopped, x if current_region() is None else expand_dataclasses(x))


def _in_order_of(leaf: Any, value: Value) -> Any:
    """A fake for `value`, with the memory order that a copy of `leaf` would have."""
    new = holding(value, leaf)
    return laid_out(new, memory_order(leaf)) if type(leaf) is FakeArray else new


def custom_vjp(fn: Callable[..., Any], pullback: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with `pullback` for its derivative in both modes.

    `pullback(seed, result, *args)` gets the adjoint of the result, and returns a tuple with one
    for each positional argument, or None for zeros. `fn` must not write its arguments.
    """
    forward, backward = following(fn), following(pullback)
    label = getattr(fn, "__name__", "the function")

    @functools.wraps(fn, updated=())
    def function(*args: Any) -> Any:
        if current_region() is None:
            return stop_gradient(fn(*args))  # Compiled code returns a copy, so this does too.
        return with_pullback(label, forward, backward, args)

    return function


def with_pullback(
    label: str, function: Callable[..., Any], pullback: Callable[..., Any], args: Sequence[Any]
) -> Any:
    args = expand_dataclasses(tuple(args))
    stopped = stop_gradient(args)
    for leaf in leaves(stopped):
        if isinstance(leaf, FakeArray):
            leaf.writeable = False
    result = expand_dataclasses(function(*stopped))
    results, fakes = values_in(result), [leaf for leaf in leaves(args) if isinstance(leaf, Fake)]

    def adjoints(known: Any) -> list[FakeArray]:
        seed, outcome, fresh = known[0], known[1], iter(known[2])
        arguments = map_leaves(lambda leaf: next(fresh) if isinstance(leaf, Fake) else leaf, args)
        given = pullback(seed, outcome, *arguments)
        given = given if isinstance(given, tuple) else (given,)
        if len(given) != len(args):
            raise TypeError(
                f"the pullback of {label} must return {len(args)} adjoints, not {len(given)}"
            )
        return [found for pair in zip(arguments, given) for found in _matched(label, *pair)]

    def graph(types: Sequence[ArrayType]) -> Graph:
        given = with_values((result, result, fakes), map(Value, types))
        # The extra region tells the capture that no run could stop in here and report an outcome.
        with current_context().inside(current_context().region):
            subgraph = CallSubgraph(adjoints, given)
        del subgraph.graph.results[subgraph.count :]  # Only the adjoints are wanted.
        return subgraph.graph

    op = Custom(label, len(results), graph)
    outputs = iter(current_context().emit(op, *results, *values_in(fakes)).outputs)
    return map_leaves(lambda x: _in_order_of(x, next(outputs)) if is_numeric(x) else x, result)


def _matched(label: str, argument: Any, given: Any) -> Iterator[FakeArray]:
    """An adjoint for each run-time array or number in the argument."""
    wanted = list(leaves(argument))
    role = f"an adjoint from the pullback of {label}"
    given = aligned(expand_dataclasses(given), argument, role)
    parts = [None] * len(wanted) if given is None else list(leaves(given))
    if len(parts) != len(wanted):
        raise TypeError(f"{role} is not built like its argument")
    for leaf, part in zip(wanted, parts):
        if isinstance(leaf, Fake):
            part = np.zeros_like(as_array(leaf)) if part is None else part
            yield FakeArray.holding(conformed(part, leaf.value.type, role))

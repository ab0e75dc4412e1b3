"""A solver's callback as a graph, with what it reads of the program as further parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast
from tenfuse.driver.compiler import compile_graph
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph
from tenfuse.frontends.numpy.host.callbacks import closed
from tenfuse.frontends.numpy.host.differentiable.rules import (
    fixed_shape,
    insist,
    may_be_active,
    positions,
)
from tenfuse.frontends.numpy.host.transactions import generators_released
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.graph import Graph
from tenfuse.ops import HostCall
from tenfuse.tracing.array import FakeArray
from tenfuse.transforms import autodiff, batching
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, is_repeatable


@dataclass(frozen=True, eq=False)
class Closure:
    """`graph` takes the arguments and then the captures, and gives one array of doubles."""

    graph: Graph
    active: list[int]  # The positions of the captures that may need a derivative.

    @staticmethod
    def of(function: Callable[..., Any], *examples: Any) -> tuple[Closure, list[Array]]:
        """The closure for arguments like `examples`, and its captures."""

        def call(given: Sequence[Any]) -> Array:
            result = as_array(current_context().evaluator.call(np.asarray, function(*given)))
            insist(result.dtype.kind != "c")
            return cast(result, FLOAT64)

        subgraph = CallSubgraph(call, list(examples))
        insist(not subgraph.changes_its_surroundings)
        del subgraph.graph.results[subgraph.count :]
        for node in subgraph.graph.walk():
            # A library's object may be gone, or another, by the time that a pullback needs it.
            insist(node.op.is_pure if isinstance(node.op, HostCall) else is_repeatable(node))
        graph, captures = closed(subgraph.graph, "a solver")
        active = [k for k, value in enumerate(captures, len(examples)) if may_be_active(value)]
        insist(all(graph.parameters[k].dtype.kind == "f" for k in active))
        return Closure(graph, active), [*map(FakeArray.holding, captures)]

    def __call__(self, *operands: Any) -> Array:
        return _inlined(self.graph, operands)[0]

    def adjoints(self, operands: Sequence[Any], wrt: Sequence[int], seed: Array) -> list[Array]:
        graph = autodiff.vjp(self.graph, wrt, current_context().symbol)
        return _inlined(graph, [*operands, seed])[1:]

    def tangents(self, operands: Sequence[Any], seeds: Mapping[int, Array]) -> Array:
        """The result's tangents, for stacks of the tangents of the operands at some positions."""
        symbol, count = current_context().symbol, next(iter(seeds.values())).extents[0]
        graph = autodiff.jvp(self.graph, list(seeds), symbol)
        del graph.results[0]
        in_axes = [None] * len(operands) + [0] * len(seeds)
        graph = batching.batch(graph, in_axes, [0], count, symbol)
        return _inlined(graph, [*operands, *seeds.values()])[0]

    def over(self, stacks: Sequence[Array], captures: Sequence[Array]) -> Array:
        """The results for stacks of arguments."""
        in_axes, count = [0] * len(stacks) + [None] * len(captures), stacks[0].extents[0]
        graph = batching.batch(self.graph, in_axes, [0], count, current_context().symbol)
        return _inlined(graph, [*stacks, *captures])[0]

    @cached_property
    def _run(self) -> Callable[..., Any]:
        with generators_released():  # A thread that is compiling may be waiting for one.
            return compile_graph(self.graph, device="cpu").run

    def bound(self, captures: Sequence[Any]) -> Callable[..., Any]:
        """At run time: the compiled function of the arguments alone."""
        run, rest = self._run, [np.asarray(x, order="C") for x in captures]
        return lambda *args: run(*args, *rest)[0]


def _inlined(graph: Graph, operands: Sequence[Any]) -> list[Array]:
    context = current_context()
    builder = DerivativeBuilder(context.symbol).fork(context.region, context.locate())
    values = (cast(x, parameter.dtype).value for x, parameter in zip(operands, graph.parameters))
    return [*map(FakeArray.holding, builder.call(graph, *values))]


def size_of(arrays: Sequence[Array]) -> int:
    return sum(math.prod(fixed_shape(x)) for x in arrays)


def unit_tangents(arrays: Sequence[Array]) -> list[Array]:
    """A stack of tangents for each array. Together they move each element in turn."""
    units = positions(size_of(arrays))
    return split_like(cast(units[:, None] == units, FLOAT64), arrays)


def split_like(flat: Array, arrays: Sequence[Array]) -> list[Array]:
    """The last axis of `flat`, cut into the shapes of `arrays`."""
    parts, start = [], 0
    for x in arrays:
        parts.append(flat[..., start : start + x.size].reshape((*flat.shape[:-1], *x.shape)))
        start += x.size
    return parts


def given(function: Any, args: Any) -> Callable[..., Any]:
    """The program's function, with a solver's `args` after its own."""
    rest = () if args is None else args if isinstance(args, tuple) else (args,)
    return lambda *own: current_context().evaluator.call(function, *own, *rest)

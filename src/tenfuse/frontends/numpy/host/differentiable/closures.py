"""A solver's callback as a graph, with what it reads of the program as further parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check, primitive
from tenfuse.driver.compiler import compile_graph
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph
from tenfuse.frontends.numpy.host.callbacks import closed
from tenfuse.frontends.numpy.host.differentiable.rules import (
    fixed_shape,
    insist,
    may_be_active,
    positions,
    snapshot,
)
from tenfuse.frontends.numpy.host.transactions import generators_released
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.graph import ArrayType, Graph, Node
from tenfuse.ir.sizes import Shape
from tenfuse.ops import HostCall
from tenfuse.ops.operation import is_inexact
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.transforms import autodiff, batching
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, is_repeatable

_STEPS = ("floor", "ceil", "trunc", "rint", "floor_divide", "remainder", "fmod", "copysign")
_NUDGE = 1e-4  # The relative step of the differences that look for a jump.


@dataclass(frozen=True, eq=False)
class Closure:
    """`graph` takes the arguments and then the captures, and gives one array of doubles."""

    graph: Graph
    arity: int
    active: list[int]  # The parameters for the captures that may need a derivative.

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
        return Closure(graph, len(examples), active), [*map(FakeArray.holding, captures)]

    def moving(self, captures: Sequence[Array]) -> list[Array]:
        return [captures[k - self.arity] for k in self.active]

    def placed(self, moving: Sequence[Array], captures: Sequence[Any]) -> list[Any]:
        """`captures`, with `moving` in the places of the active ones."""
        new = dict(zip(self.active, moving, strict=True))
        return [new.get(k, x) for k, x in enumerate(captures, self.arity)]

    def settled(self, captures: Sequence[Array]) -> list[Array]:
        """A pullback's captures, of which higher derivatives are to follow only the active ones."""
        return self.placed(self.moving(captures), stop_gradient(captures))

    @cached_property
    def may_jump(self) -> bool:
        """Whether the result depends on a test or a rounding of floats."""
        needed = set(self.graph.results)
        for outer in reversed(self.graph.nodes):
            if not needed.isdisjoint(outer.outputs):
                needed.update(outer.operands())
                if any(map(_is_step, Graph(nodes=[outer]).walk())):
                    return True
        return False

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


def _is_step(node: Node) -> bool:
    is_test = any(map(is_inexact, node.inputs)) and not all(map(is_inexact, node.outputs))
    return is_test or node.op.name in _STEPS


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
    rest = args if isinstance(args, tuple) else (args,)
    return lambda *own: current_context().evaluator.call(function, *own, *rest)


def require_no_jump(
    integrate: Callable[[list[Array]], Array], moving: list[Array], jacobian: Array, tolerance: Any
) -> None:
    """Checks an integral's `jacobian` along `moving` by one difference.

    The slope of an integrand does not show a jump that moves, but the integral has a slope from it.
    """
    flat = np.concatenate([x.ravel() for x in moving])
    step = _NUDGE * np.where(flat == 0, 1, flat) * (1 + np.sin(positions(flat.size)) / 2)
    above, below = (
        integrate([cast(y, x.dtype) for x, y in zip(moving, split_like(moved, moving))])
        for moved in (flat + step, flat - step)
    )
    change, foreseen = (above - below) / 2, np.moveaxis(jacobian, 0, -1) @ step
    allowed = 100 * (_NUDGE * abs(change).max() + _NUDGE**2 * abs(above).max() + tolerance)
    message = "an integral has no derivative here, as its function has a jump that moves"
    check(
        ~as_array(abs(change - foreseen) > allowed), ValueError, f"{message}: integrate in pieces"
    )


def on_host(label: str, run: Callable[..., Any], shape: Shape, *operands: Array) -> Array:
    return primitive(HostCall(label, run, (ArrayType(FLOAT64, shape),), is_pure=True), *operands)


def doubles(x: Any) -> Array:
    insist(as_array(x).dtype.kind != "c")
    return snapshot(cast(x, FLOAT64))


def a_float() -> FakeNumber:
    """An example of a callback's argument."""
    return FakeNumber(as_array(0.0).value)

"""`vmap`: a NumPy function applied to each item of a batch, in one compiled call."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, full
from tenfuse.decompositions.extents import as_extent, conform, require
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import following
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph
from tenfuse.frontends.numpy.autodiff.tangents import (
    aligned,
    expand_dataclasses,
    is_numeric,
    numbers_in,
)
from tenfuse.frontends.numpy.interpret.branches import Jump
from tenfuse.frontends.numpy.jit import mapping_prelude
from tenfuse.frontends.numpy.jit.derivatives import transformed
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves, split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import Size, symbols_in
from tenfuse.ops import Empty
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import number
from tenfuse.tracing.trace import emit
from tenfuse.transforms import batching

_Record = Callable[[list[Any]], CallSubgraph]  # Captures the call on an item of each stack.
_UNEQUAL = "vmap's arguments have different sizes along their mapped axes"


def vmap(
    fn: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
    strict: bool = False,
    device: str | None = None,
) -> Any:
    """A function that calls `fn` on each item along `in_axes`, and stacks results along `out_axes`.

    Each is an axis, None for what all items share, or containers of those that are built like the
    positional arguments, or like the result. Keyword arguments are mapped along their first axis.
    """
    return _vmap(fn, in_axes, out_axes, axis_size, strict, device)


def _vmap(
    fn: Callable[..., Any],
    in_axes: Any,
    out_axes: Any,
    axis_size: int | None,
    strict: bool,
    device: str | None,
) -> Any:
    call = following(fn)

    def mapped(*args: Any, **keywords: Any) -> Any:
        positional = tuple(in_axes) if isinstance(in_axes, Sequence) else in_axes
        pairs = list(_paired((positional, 0), (args, keywords), "in_axes"))
        batch = _Batch([_stack(*pair) for pair in pairs if pair[0] is not None], axis_size)
        others = [part for axis, part in pairs if axis is None]

        def run(items: list[Any]) -> Any:
            given, keyed = _filled((positional, 0), (args, keywords), iter(items))
            return call(*given, **keyed)

        def record(items: list[Any]) -> CallSubgraph:
            return CallSubgraph(run, items, others, fn, is_differentiated=False)

        subgraph = batch.sample(record)
        axes = _result_axes(out_axes, subgraph.structure)
        has_effects = subgraph.changes_its_surroundings or batching.has_visible_effects(
            subgraph.graph
        )
        found = iter(
            batch.in_turn(record, subgraph, axes) if has_effects else batch.at_once(subgraph, axes)
        )
        return map_leaves(lambda x: next(found) if is_numeric(x) else x, subgraph.structure)

    recipe = _vmap, (fn, in_axes, out_axes, axis_size, strict, device)
    return transformed("vmap", mapped, fn, recipe, device, strict)


class _Batch:
    """`stacks` are the mapped arrays, each with its items along its first axis."""

    def __init__(self, stacks: list[FakeArray], axis_size: Any) -> None:
        if not stacks and axis_size is None:
            raise ValueError("vmap needs an argument whose in_axes is not None, or an axis_size")
        self.size: Size = stacks[0].extents[0] if axis_size is None else as_extent(axis_size)
        sizes = [self.size, *(stack.extents[0] for stack in stacks)]
        if len(fixed := {n: None for n in sizes if isinstance(n, int)}) > 1:
            raise ValueError(f"{_UNEQUAL}: {', '.join(map(str, fixed))}")
        self.stacks = [conform(x, (self.size, *x.extents[1:]), _UNEQUAL) for x in stacks]

    def sample(self, record: _Record) -> CallSubgraph:
        """The call on items that have no contents."""
        nodes = current_context().region.nodes
        blanks = [emit(Empty(ArrayType(x.dtype, x.extents[1:]))) for x in self.stacks]
        count = len(nodes)
        try:
            return record([*map(_holding, blanks)])
        except Jump:  # Every path raises, so the first item shows how.
            del nodes[count:]
            require(
                number(self.size) > 0, ValueError, "vmap has no item to show its results' shapes"
            )
            record([stack[0].copy() for stack in self.stacks])
            raise

    def at_once(self, subgraph: CallSubgraph, axes: Sequence[int | None]) -> list[Any]:
        in_axes, symbol = [0] * len(self.stacks), current_context().symbol
        graph = batching.batch(subgraph.graph, in_axes, axes, self.size, symbol)
        return [*map(_holding, subgraph.inline(graph, [stack.value for stack in self.stacks]))]

    def in_turn(
        self,
        record: _Record,
        sample: CallSubgraph,
        axes: Sequence[int | None],
    ) -> list[Any]:
        """Captures the call again inside a loop, so that each item meets what the last one left."""
        types = [result.type for result in sample.graph.results[: sample.count]]
        inner = {node.op.defines for node in sample.graph.nodes}
        if None in axes or any(inner & symbols_in(*shape) for _, shape in types):
            raise UnsupportedError(
                "vmap stacks the results of a function with side effects only along an axis, and "
                "only if their shapes do not depend on data"
            )
        results = [full((self.size, *shape), np.zeros((), dtype)) for dtype, shape in types]

        def step(index: Any) -> None:
            subgraph = record([stack[index].copy() for stack in self.stacks])
            values = numbers_in(expand_dataclasses(subgraph.run(subgraph.graph)[0]))
            if [as_array(value).value.type for value in values] != types:
                raise UnsupportedError("the results of vmap's function differ in type among items")
            for result, value in zip(results, values):
                result[index] = value

        following(mapping_prelude.in_turn)(step, number(self.size))
        return [np.moveaxis(result, 0, axis or 0).copy() for result, axis in zip(results, axes)]


def _holding(value: Value) -> Any:
    return FakeArray.holding(value) if value.shape else FakeScalar.holding(value)


def _parts(axes: Any, tree: Any, role: str) -> tuple[Any, list[tuple[Any, Any]]] | None:
    """The container `tree` without its items, and the axes for each of those. None for a leaf."""
    if axes is None:
        return None
    if is_numeric(axes):
        parts = split_container(expand_dataclasses(tree))
        return parts and (parts[0], [(axes, item) for item in parts[1]])
    if dataclasses.is_dataclass(axes):
        axes = {field.name: getattr(axes, field.name) for field in dataclasses.fields(axes)}
    theirs = split_container(tree := expand_dataclasses(tree))
    ours = split_container(aligned(expand_dataclasses(axes), tree, role))
    if not ours:
        raise TypeError(f"{role} must hold integers and None, not a {type_of(axes).__name__}")
    if not theirs or len(ours[1]) != len(theirs[1]):
        given = f"{len(theirs[1])} values" if theirs else f"one {type_of(tree).__name__}"
        raise ValueError(f"{role} has {len(ours[1])} entries for {given}")
    return theirs[0], list(zip(ours[1], theirs[1]))


def _paired(axes: Any, tree: Any, role: str) -> Iterator[tuple[Any, Any]]:
    """Each leaf of `tree` after its axis, and each whole part that has none after None."""
    if parts := _parts(axes, tree, role):
        for pair in parts[1]:
            yield from _paired(*pair, role)
    else:
        yield None if tree is None else axes, tree


def _filled(axes: Any, tree: Any, items: Iterator[Any]) -> Any:
    """`tree` with the next of `items` for each leaf that has an axis."""
    if parts := _parts(axes, tree, "in_axes"):
        return parts[0].build([_filled(*pair, items) for pair in parts[1]])
    return tree if axes is None or tree is None else next(items)


def _stack(axis: Any, leaf: Any) -> FakeArray:
    if type(leaf) is not FakeArray or not leaf.ndim:
        raise ValueError(
            f"vmap cannot map along an axis of a {type_of(leaf).__name__} with no axes: give it "
            "None in in_axes, or make one array of the items"
        )
    stack: FakeArray = np.moveaxis(as_array(leaf), _checked(axis, leaf.ndim, "in_axes"), 0)
    return stack


def _result_axes(out_axes: Any, result: Any) -> list[int | None]:
    axes: list[int | None] = []
    for axis, part in _paired(out_axes, result, "out_axes"):
        for leaf in leaves(part):
            if is_numeric(leaf):
                axes.append(
                    None if axis is None else _checked(axis, as_array(leaf).ndim + 1, "out_axes")
                )
            elif not isinstance(leaf, str | None):
                raise UnsupportedError(
                    f"vmap stacks arrays and numbers, not a {type_of(leaf).__name__}"
                )
    return axes


def _checked(axis: Any, rank: int, role: str) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"{role} has the axis {axis}, for an array with {rank} axes")
    return operator.index(axis) % rank

"""The phi of a list that grows in a loop or a branch, such as a history of residuals.

Where paths meet, the items that were appended become one `ListChunk`: buffers with a row for each.
A capture that fails after that is tried again with ordinary lists, and so with unrolling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenfuse.decompositions.basics import as_array, cast, full
from tenfuse.decompositions.carriers import carried_in, taken_from
from tenfuse.decompositions.extents import bind, upper_bound
from tenfuse.frontends.numpy.values.containers import split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.exactness import exactly
from tenfuse.frontends.numpy.values.locations import DEAD, Location, contents_differ
from tenfuse.frontends.numpy.values.phi import (
    ArrayPhi,
    ContainerPhi,
    Leaf,
    MergeConflict,
    MergedObjects,
    Phi,
    ScalarPhi,
    as_value,
    scalar_phi,
)
from tenfuse.frontends.numpy.values.proxies import GrowingList, ListChunk, length_of
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.frontends.numpy.values.unions import is_number
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import estimate, fits_int64
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.open_arrays import OPEN, is_modest, placement
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, interval, maximum, provably_le, symbols_in
from tenfuse.ops import Update
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.trace import emit


@dataclass
class StackedListPhi(ArrayPhi):
    """An inner list of like items that nothing else refers to, kept only as an array of them."""


def _item_phi(items: Sequence[Any], inner: set[Symbol]) -> Phi:
    first = items[0]
    if all(map(is_number, items)):
        return scalar_phi(items)
    if all(isinstance(item, StackedListPhi) and item == first for item in items):
        return first  # type: ignore[no-any-return]
    if all(type(x) is FakeArray and (x.ndim < 2 or x.is_packed("C")) for x in items):
        if len({(x.dtype, x.extents) for x in items}) == 1 and not inner & symbols_in(
            *first.extents
        ):
            return ArrayPhi(ArrayType(first.dtype, first.extents), (), True)
    elif all(isinstance(item, tuple) and item for item in items):
        parts: list[Any] = list(map(split_container, items))
        if all(part[0] == parts[0][0] for part in parts):
            return ContainerPhi(parts[0][0], [_item_phi(each, inner) for each in zip(*items)])
    raise MergeConflict("growing by items that are not numbers or arrays of one kind")


def _leaf_types(phi: Phi) -> list[ArrayType]:
    if isinstance(phi, ContainerPhi):
        return [type_ for item in phi.items for type_ in _leaf_types(item)]
    if isinstance(phi, ScalarPhi):
        value, tag = ArrayType(phi.dtype, ()), ArrayType(INT64, ())
        return [value, tag] if len(phi.types) > 1 else [value]
    assert isinstance(phi, ArrayPhi)
    return [phi.type]


def _arrays_in(item: Any) -> list[FakeArray]:
    return [leaf for leaf in SEQUENCES.leaves(item) if type(leaf) is FakeArray]


@dataclass
class GrowingListPhi(Phi):
    """A list: the `prefix` that it always had, and then one chunk.

    The chunk had `had` items before the region, and gains from `least` to `most` in it. If `added`
    is set, that is the exact gain.
    """

    prefix: list[Any] = field(compare=False)
    samples: tuple[Any, ...] = field(compare=False)
    item: Phi
    had: Size
    least: int
    most: Size
    rows_before: Size  # The rows of the buffers that the chunk had.
    is_private: bool
    added: Size | None = None
    rows: Size | None = None  # The rows that a loop's buffers need for all of its trips.

    @staticmethod
    def of(
        location: Location, values: Sequence[Any], savepoint: Savepoint, inner: set[Symbol]
    ) -> GrowingListPhi | None:
        """The phi of a list that has only been appended to, or else None."""
        context, before = current_context(), savepoint.before[location]
        if not (isinstance(location.holder, GrowingList) and context.inputs.plan.lists_grow):
            return None
        prefix = before[: next((n for n, x in enumerate(before) if isinstance(x, ListChunk)), None)]
        if any(value is DEAD or contents_differ(value[: len(prefix)], prefix) for value in values):
            return None
        tails = [value[len(prefix) :] for value in values]
        chunks = [x for tail in tails for x in tail if isinstance(x, ListChunk)]
        if not chunks and len(set(map(len, tails))) == 1:
            return None
        items = [x for tail in tails for x in tail if not isinstance(x, ListChunk)]
        samples = {id(x): x for x in [*items, *(x for chunk in chunks for x in chunk.samples)]}
        phi, had = _item_phi([*samples.values()], inner), length_of(before[len(prefix) :])
        arrays = [array for item in items for array in _arrays_in(item)]
        is_private = len({array.storage for array in arrays}) == len(arrays) and all(
            not savepoint.predates(array.storage)
            and array.storage.value.node
            and len(list(context.aliases.of(array))) == 1
            for array in arrays
        )
        context.lists.has_chunks = True
        context.aliases.keep(arrays)
        spans = [interval(length_of(tail) - had) for tail in tails]
        return GrowingListPhi(
            prefix,
            (*samples.values(),),
            phi,
            had,
            max(int(min(low for low, _ in spans)), 0),
            int(min(max(high for _, high in spans), LARGEST_SIZE)),
            next((x.buffers[0].shape[0] for x in before if isinstance(x, ListChunk)), 1),
            bool(is_private) and all(chunk.is_private for chunk in chunks),
        )

    def repeated(
        self, growth: Size, trips: Size, done: Size, exact: bool, runs_out: bool
    ) -> GrowingListPhi:
        """The phi after `done` of at most `trips` trips, each of which adds `growth` items.

        `done` may be `exact`, and the loop `runs_out` if it makes all of its trips.
        """
        each = max(upper_bound(growth), 0)
        total = self.had + maximum(trips, 0) * each
        is_steady = isinstance(growth, int) and fits_int64(total) and estimate(total) < OPEN
        most = done * each
        if not all(symbol.typical for symbol in symbols_in(most)) or estimate(most) >= OPEN:
            most = min(upper_bound(most), LARGEST_SIZE)
        added = done * growth if exact and is_steady else None
        rows = self._rows_for(total, is_exact=is_steady and runs_out)
        return replace(self, least=0, most=most, rows=rows, added=added)

    def _rows_for(self, total: Size, is_exact: bool) -> Size:
        """The rows of buffers for up to `total` items. Those that serve already are not copied."""
        if self.rows_before == OPEN or provably_le(total, self.rows_before):
            return self.rows_before
        if is_exact:
            return maximum(total, 1)
        rows, types = upper_bound(total), _leaf_types(self.item)
        return rows if all(is_modest(dtype, (rows, *shape)) for dtype, shape in types) else OPEN

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        capacity = self._rows_for(self.had + self.most, False) if self.rows is None else self.rows
        types = [ArrayType(dtype, (capacity, *shape)) for dtype, shape in _leaf_types(self.item)]
        tail = value[len(self.prefix) :]
        total, count = length_of(tail), length_of([])
        chunk = tail[0] if tail else None
        if isinstance(chunk, ListChunk) and (chunk.item, chunk.buffers[0].type) == (
            self.item,
            types[0],
        ):
            buffers, count, tail = list(chunk.buffers), chunk.count, tail[1:]
        else:
            buffers = [carried_in(type_, None) for type_ in types]
        for entry in tail:
            if isinstance(entry, ListChunk):
                rows = _widened(entry.item, self.item, iter(columns_of(entry)))
            else:
                current_context().aliases.keep(_arrays_in(entry))
                leaves = self.item.flatten(entry, MergedObjects())
                rows = [FakeArray.holding(as_value(leaf))[None] for leaf in leaves]
            for position, row in enumerate(rows):
                index_map = placement(types[position].shape, row.extents, count)
                buffers[position] = emit(Update(index_map), buffers[position], row.value)
            count += rows[0].extents[0]
        return [*buffers, cast(number(total - self.had), INT64).value]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        buffers = tuple(next(leaves) for _ in _leaf_types(self.item))
        counted = FakeNumber(next(leaves))
        added = bind(counted, self.least, self.most) if self.added is None else self.added
        chunk = ListChunk(self.item, self.samples, buffers, self.had + added, self.is_private)
        return [*self.prefix, chunk]


def columns_of(chunk: ListChunk) -> list[Any]:
    return [taken_from(buffer, (chunk.count, *buffer.shape[1:])) for buffer in chunk.buffers]


def _widened(old: Phi, new: Phi, columns: Iterator[Any]) -> list[Any]:
    """A chunk's columns, converted for when numbers of further types join its items."""
    if isinstance(old, ContainerPhi) and isinstance(new, ContainerPhi):
        return [each for pair in zip(old.items, new.items) for each in _widened(*pair, columns)]
    if old == new:
        return [next(columns) for _ in _leaf_types(old)]
    if not (
        isinstance(old, ScalarPhi) and isinstance(new, ScalarPhi) and {*old.types} < {*new.types}
    ):
        raise MergeConflict("the items that a list grows by change their type")
    values = exactly(next(columns), new.dtype)
    tags = next(columns) if len(old.types) > 1 else full(values.extents, 0)
    return [values, as_array([*map(new.types.index, old.types)]).take(tags, mode="clip")]

"""Like items held as data: an array, or *column*, for each number or array in an item.

A phi describes the items, as it does the values of a variable. It flattens an item to one row of
each column, and builds an item from such rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, full
from tenfuse.decompositions.carriers import carried_in, taken_from
from tenfuse.frontends.numpy.values.containers import split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.exactness import exactly, holds_exactly
from tenfuse.frontends.numpy.values.locations import DEAD
from tenfuse.frontends.numpy.values.phi import (
    ArrayPhi,
    ContainerPhi,
    Leaf,
    MaybeNonePhi,
    MergeConflict,
    MergedObjects,
    Phi,
    ScalarPhi,
    as_value,
)
from tenfuse.frontends.numpy.values.proxies import (
    GrowingList,
    HeapList,
    ListChunk,
    MaybeNone,
    ObjectProxy,
    contents_of,
    length_of,
)
from tenfuse.frontends.numpy.values.unions import is_number, union_of
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.open_arrays import placement
from tenfuse.ir.sizes import Size
from tenfuse.ops import Update
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.trace import emit

_UNLIKE = "a list whose items are not all numbers, or tuples, lists, dicts or arrays of one kind"
_MOST_STORES = 4  # More items than this are stacked, and stored at once.


@dataclass
class StackedListPhi(ArrayPhi):
    """An inner list of like items that nothing else refers to, kept only as an array of them."""


@dataclass
class NonePhi(Phi):
    """Items that are all None. Their column is the flag that a `MaybeNonePhi` would have."""

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        return [False]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        next(leaves)


@dataclass
class HeapListPhi(Phi):
    """One of the lists of a heap, by its number."""

    heap: Any

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        return [as_array(0 if value is DEAD else value.row).value]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        return HeapList(self.heap, FakeNumber(next(leaves)))


def number_phi(*types: type) -> ScalarPhi:
    kinds = tuple(sorted(set(types), key=repr))
    weak = not any(issubclass(kind, np.generic) for kind in kinds)
    return ScalarPhi(np.result_type(*kinds), weak, kinds)


def phi_of_items(entries: Sequence[Any]) -> Phi:
    """The phi of the items among `entries`, and of those in the chunks among them."""
    phis = [x.item for x in entries if isinstance(x, ListChunk)]
    items = [x for x in entries if not isinstance(x, ListChunk)]
    present = [x.value if isinstance(x, MaybeNone) else x for x in items if x is not None]
    if any(x is None or isinstance(x, MaybeNone) for x in items):
        phis.append(NonePhi())
    return reduce(joined, [*phis, _phi_of_present(present)] if present else phis)


def _is_record(item: Any) -> bool:
    """Whether `item` is a dict with names for keys, or an object, that the program has made."""
    context, fields = current_context(), contents_of(item)
    is_own = not context.sources.source_of(item) and len(context.identities.of(item)) == 1
    return type(fields) is dict and all(type(key) is str for key in fields) and is_own


def _phi_of_present(items: Sequence[Any]) -> Phi:
    first = items[0]
    if all(map(is_number, items)):
        return number_phi(*(kind for item in items for kind in union_of(item).types))
    if all(type(x) is FakeArray and (x.ndim < 2 or x.is_packed("C")) for x in items):
        if len({(x.dtype, x.extents) for x in items}) == 1:
            return ArrayPhi(ArrayType(first.dtype, first.extents), (), True)
    elif all(isinstance(item, tuple) or _is_record(item) for item in items):
        parts: list[Any] = list(map(split_container, items))
        if all(part and part[1] and part[0].matches(parts[0][0]) for part in parts):
            fields = zip(*(part[1] for part in parts))
            return ContainerPhi(parts[0][0], list(map(phi_of_items, fields)))
    elif all(isinstance(item, GrowingList) for item in items):
        return HeapListPhi(current_context().lists.common_heap(items))
    raise MergeConflict(_UNLIKE)


def joined(a: Phi, b: Phi) -> Phi:
    """The phi of the items of both kinds."""
    if a == b:
        return a
    if isinstance(a, NonePhi | MaybeNonePhi) or isinstance(b, NonePhi | MaybeNonePhi):
        present = (getattr(x, "phi", x) for x in (a, b) if not isinstance(x, NonePhi))
        return MaybeNonePhi(reduce(joined, present))
    if isinstance(a, ScalarPhi) and isinstance(b, ScalarPhi):
        return number_phi(*a.types, *b.types)
    if isinstance(a, ContainerPhi) and isinstance(b, ContainerPhi) and a.layout.matches(b.layout):
        return ContainerPhi(a.layout, list(map(joined, a.items, b.items)))
    if isinstance(a, HeapListPhi) and isinstance(b, HeapListPhi) and type(a) is type(b):
        current_context().lists.hold_as_data(*a.heap.sites, *b.heap.sites)
    raise MergeConflict(_UNLIKE)


def parts_of(phi: Phi) -> Iterator[Phi]:
    """`phi`, and all the phis inside it."""
    yield phi
    for held in vars(phi).values():
        for part in list.copy(held) if type(held) is list else [held]:
            if isinstance(part, Phi):
                yield from parts_of(part)


def holds(phi: Phi, kind: type[Phi]) -> bool:
    return any(isinstance(part, kind) for part in parts_of(phi))


def row_types(phi: Phi) -> list[ArrayType]:
    """The type of one row of each column."""
    match phi:
        case ContainerPhi():
            return [type_ for item in phi.items for type_ in row_types(item)]
        case ScalarPhi():
            value, tag = ArrayType(phi.dtype, ()), ArrayType(INT64, ())
            return [value, tag] if len(phi.types) > 1 else [value]
        case MaybeNonePhi():
            return [ArrayType(BOOL, ()), *row_types(phi.phi)]
        case ArrayPhi():
            return [phi.type]
    return [ArrayType(BOOL if isinstance(phi, NonePhi) else INT64, ())]


def holds_objects(phi: Phi) -> bool:
    """Whether these items hold arrays or records, of which a chunk has only copies."""
    return any(isinstance(part, ArrayPhi) or is_record_phi(part) for part in parts_of(phi))


def is_record_phi(phi: Phi) -> bool:
    return isinstance(phi, ContainerPhi) and phi.layout.is_mutable


def objects_in(item: Any) -> list[Any]:
    """The arrays and records in an item."""
    item = item.value if isinstance(item, MaybeNone) else item
    if isinstance(item, tuple | dict | ObjectProxy) and (parts := split_container(item)):
        inner = [found for part in parts[1] for found in objects_in(part)]
        return inner if isinstance(item, tuple) else [item, *inner]
    return [item] if type(item) is FakeArray else []


def columns_of(chunk: ListChunk) -> list[Any]:
    return [taken_from(buffer, (chunk.count, *buffer.shape[1:])) for buffer in chunk.buffers]


def chunk_of(phi: Phi, columns: Sequence[Any]) -> ListChunk:
    """The chunk whose items are the rows of `columns`."""
    current_context().lists.has_chunks = True
    return ListChunk(phi, tuple(x.value for x in columns), columns[0].extents[0], False)


def runs_of(entries: Sequence[Any]) -> list[Any]:
    """The chunks among `entries`, and a list for each run of items between them."""
    groups = groupby(entries, lambda entry: isinstance(entry, ListChunk))
    return [run for are_chunks, group in groups for run in (group if are_chunks else [[*group]])]


def columns_for(run: ListChunk | list[Any], phi: Phi) -> list[Any]:
    """The columns of one run, as `phi` lays them out. Its objects may no longer change."""
    if isinstance(run, ListChunk):
        return _widened(run.item, phi, iter(columns_of(run)), run.count)
    current_context().lists.keep([found for item in run for found in objects_in(item)])
    return _stacked(run, phi)


def _stacked(items: Sequence[Any], phi: Phi) -> list[Any]:
    if isinstance(phi, ContainerPhi):
        parts = zip(zip(*(split_container(x)[1] for x in items)), phi.items)  # type: ignore[index]
        return [column for part in parts for column in _stacked(*part)]
    if isinstance(phi, ScalarPhi) and all(_is_constant(x, phi) for x in items):
        values, tags = np.array(items, phi.dtype), [phi.types.index(type(x)) for x in items]
        return [as_array(values), *([as_array(tags)] if len(phi.types) > 1 else [])]
    if isinstance(phi, HeapListPhi) and all(type(item.row) is int for item in items):
        return [as_array([item.row for item in items])]
    rows = (
        [FakeArray.holding(as_value(x)) for x in phi.flatten(item, MergedObjects())]
        for item in items
    )
    return list(map(_column, zip(*rows)))


def _column(rows: Sequence[FakeArray]) -> Any:
    """`np.stack`, without the writes that an open savepoint would take for the program's."""
    if len(rows) == 1:
        return rows[0][None]
    column = full((len(rows), *rows[0].extents), rows[0].dtype.type(0)).value
    for at, row in enumerate(rows):
        place = placement(column.shape, (1, *row.extents), at)
        column = emit(Update(place), column, row[None].value)
    return FakeArray.holding(column)


def _is_constant(item: Any, phi: ScalarPhi) -> bool:
    if isinstance(item, np.generic):
        return item.dtype == phi.dtype
    return not isinstance(item, Fake) and holds_exactly(phi.dtype, item)


def _widened(old: Phi, new: Phi, columns: Iterator[Any], count: Size) -> list[Any]:
    """A chunk's columns, converted for when items of further types join it."""
    if old == new:
        return [next(columns) for _ in row_types(old)]
    if isinstance(old, ContainerPhi) and isinstance(new, ContainerPhi):
        pairs = zip(old.items, new.items)
        return [each for pair in pairs for each in _widened(*pair, columns, count)]
    if isinstance(new, MaybeNonePhi):
        flags = next(columns) if isinstance(old, NonePhi | MaybeNonePhi) else full((count,), True)
        if isinstance(old, NonePhi):
            blanks = (full((count, *x.shape), x.dtype.type(0)) for x in row_types(new.phi))
            return [flags, *blanks]
        return [flags, *_widened(getattr(old, "phi", old), new.phi, columns, count)]
    if not (
        isinstance(old, ScalarPhi) and isinstance(new, ScalarPhi) and {*old.types} < {*new.types}
    ):
        raise MergeConflict("the items that a list grows by change their type")
    values = exactly(next(columns), new.dtype)
    if len(old.types) == 1:
        return [values, full((count,), new.types.index(old.types[0]))]
    return [values, as_array([*map(new.types.index, old.types)]).take(next(columns), mode="clip")]


def packed(entries: Sequence[Any], phi: Phi, rows: Size) -> ListChunk:
    """One chunk of all `entries`, in buffers of `rows` rows. The first's are used if they fit."""
    types = [ArrayType(dtype, (rows, *shape)) for dtype, shape in row_types(phi)]
    runs, count = runs_of(entries), length_of([])
    if runs and fits(runs[0], phi) and runs[0].buffers[0].shape[0] == rows:
        buffers, count = list(runs[0].buffers), runs.pop(0).count
    elif len(runs) == 1 and length_of(entries) == rows:
        return chunk_of(phi, columns_for(runs[0], phi))
    else:
        buffers = [carried_in(type_, None) for type_ in types]
    for run in runs:
        is_short = isinstance(run, list) and len(run) <= _MOST_STORES
        for part in [[item] for item in run] if is_short else [run]:
            columns = columns_for(part, phi)
            for position, column in enumerate(columns):
                index_map = placement(types[position].shape, column.extents, count)
                buffers[position] = emit(Update(index_map), buffers[position], column.value)
            count += columns[0].extents[0]
    current_context().lists.has_chunks = True
    return ListChunk(phi, tuple(buffers), count, False)


def fits(entry: Any, phi: Phi) -> bool:
    """Whether `entry` is a chunk that is laid out as `phi` says."""
    return isinstance(entry, ListChunk) and entry.item == phi

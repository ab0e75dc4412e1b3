"""Real lists as inputs: read one item at a time, lifted item by item, or converted to arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.decompositions.extents import bind
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.columns import (
    HeapListPhi,
    chunk_of,
    holds,
    number_phi,
    parts_of,
)
from tenfuse.frontends.numpy.values.containers import ContainerSpec, is_namedtuple
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.list_heap import ROW, numbers
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.phi import ArrayPhi, ContainerPhi, Phi, ScalarPhi
from tenfuse.frontends.numpy.values.proxies import LONG, GrowingList, ListChunk
from tenfuse.ir.dtypes import SUPPORTED
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import Size

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.values.sources import Sources

LONGEST_ITEMISED = 2048
_LARGEST_COPIED = 4096  # In bytes. Larger arrays are cheaper to pass one by one than to stack.


class RealList:
    """A real list or tuple, and what a capture has read of it."""

    def __init__(self, sources: Sources, source: ValueSource, count: Size | None = None) -> None:
        self.sources, self.source = sources, source
        self._items: dict[int, Any] = {}
        self._count = count
        plan = sources.inputs.plan
        self.may_be_data = plan.lists_grow and not plan.frozen
        self._length_path = f"len({source.path})"
        self.is_long = len(source.value) > LONG or self._length_path in plan.varying
        current_context().lists.has_chunks |= self.may_be_data and self.is_long

    @property
    def count(self) -> Size:
        """The length. Like any int, it becomes a run-time value once it has changed."""
        if self._count is None:
            context = current_context()
            length = self.sources.guards.read(f"len({self.source})", self._length_path)
            count = context.inputs.number(length)
            with context.inside(context.graph):
                self._count = count if isinstance(count, int) else bind(count, 0, 2**31)
        return self._count

    def peek(self, index: int, appended: GrowingList) -> tuple[Any, ...]:
        """One item in a tuple, if it can be found without reading the others."""
        tail, length = appended.entries, len(self.source.value)
        if not self.may_be_data:
            return ()
        if index < 0:
            if any(isinstance(entry, ListChunk) for entry in tail[index:]):
                return ()
            if -index <= len(tail):
                return (tail[index],)
            index += len(tail)
        return (self._item(index),) if -length <= index < length else ()

    def pick(self, index: Any, appended: GrowingList) -> tuple[Any, ...]:
        """As `peek`, for an index that is a run-time value."""
        return (not appended.entries and self.sources.picks.item(self.source, index)) or ()

    def _item(self, index: int) -> Any:
        if index not in self._items:
            self._items[index] = self.sources.part(self.source, f"[{index}]")
        return self._items[index]

    def entries(self, by_data: bool = False, at_any_cost: bool = False) -> list[Any]:
        """All of its contents. `by_data` says that the program has a run-time index."""
        items, guards = self.source.value, self.sources.guards
        self.sources.picks.before_opening(self.source)
        by_data = by_data or self.is_long
        if self.may_be_data and items and type(items[0]) is list:
            if by_data and is_data(items):
                return [self._lists()]
        elif self.may_be_data and (phi := _layout(items)):
            has_arrays = holds(phi, ArrayPhi)
            if by_data and (at_any_cost or not has_arrays or self._is_worth_stacking()):
                return [self._chunk(phi)]
            if not has_arrays:
                self._notice_changes()
        elif self.may_be_data and not items:
            self._notice_changes()
        if len(items) > LONGEST_ITEMISED:
            reason = f"a sequence of over {LONGEST_ITEMISED} items that are not alike"
            OpaqueObject(items, self.source, reason).refuse()
        length = guards.same(f"len({self.source})", f"the length of {self.source.path}")
        self._count = length
        return [self._item(position) for position in range(length)]

    def _notice_changes(self) -> None:
        """Has the list held as data in later captures, if its length has changed by then."""
        self.sources.inputs.numbers.setdefault(self._length_path, len(self.source.value))

    def _is_worth_stacking(self) -> bool:
        """Whether its arrays are better copied into one than passed one by one."""
        items, context = self.source.value, current_context()
        grows = self._length_path in context.inputs.plan.varying
        if grows or context.lists.group_of(self.source.path) or len(items) > LONGEST_ITEMISED:
            return True
        return len(items) > LONG and _bytes(items[0]) <= _LARGEST_COPIED

    def _columns(self, code: str) -> list[Any]:
        """Parameters for the arrays that `code` gives, which have a row for each item."""
        guards, path = self.sources.guards, self.source.path
        arrays = guards.read(code, f"the items of {path}, as they were alike,")
        rows = self.count if isinstance(self.count, int) else None
        return [
            self.sources.inputs.column(arrays, n, f"{path}[:]", rows)
            for n in range(len(arrays.value))
        ]

    def _chunk(self, phi: Phi) -> ListChunk:
        constant = self.sources.guards.constant
        buffers = self._columns(f"{constant(_padded_columns)}({constant(phi)}, {self.source})")
        if holds(phi, ArrayPhi):
            current_context().lists.stacked_inputs.append(self.source)
        current_context().lists.has_chunks = True
        return ListChunk(phi, tuple(buffers), self.count, False, self.source)

    def _lists(self) -> ListChunk:
        """A chunk of the inner lists, whose items are the first in a heap."""
        context, guards, path = current_context(), self.sources.guards, self.source.path
        if self._items:  # These have proxies of their own, which would not see the heap's changes.
            context.lists.hold_as_data(path)
        flat = guards.read(f"{guards.constant(_joined)}({self.source})", f"{path}[:][:]")
        pool = RealList(self.sources, flat).entries(by_data=True)
        starts, lengths = self._columns(f"{guards.constant(_spans)}({self.source})")
        rows = ListChunk(ROW, (starts, lengths, lengths), self.count, False)
        heap = context.lists.real_heap(self.source, rows, pool)
        widths = set(map(len, self.source.value))
        if (
            len(widths) == 1
            and isinstance(self.count, int)
            and f"len({flat.path})" not in context.inputs.varying
        ):
            guards.same(f"set(map(len, {self.source}))", f"the lengths of the lists in {path}")
            heap.lengths = set(widths)
        with context.inside(context.graph):
            buffers = chunk_of(HeapListPhi(heap), [numbers(0, self.count)]).buffers
        return ListChunk(HeapListPhi(heap), buffers, self.count, False, self.source)


def is_data(items: Sequence[Any]) -> bool:
    """Whether a real list can be converted to arrays."""
    if not items or type(items[0]) is not list:
        return _layout(items) is not None
    if set(map(type, items)) != {list} or any(inner is items for inner in items):
        return False
    flat = _joined(items)
    if not flat or type(flat[0]) is list:
        return not flat or (all(type(x) is list for x in flat) and _is_shallow(_joined(flat)))
    return _is_shallow(flat)


def are_alike(items: Sequence[Any]) -> bool:
    """Whether real items could be data, and have the same type in each place."""
    if items and type(items[0]) is list:
        return is_data(items)
    phi = _layout(items)
    scalars = (part for part in (parts_of(phi) if phi else ()) if isinstance(part, ScalarPhi))
    return phi is not None and all(len(part.types) == 1 for part in scalars)


def _is_shallow(items: Sequence[Any]) -> bool:
    return not items or bool((phi := _layout(items)) and not holds(phi, ArrayPhi))


def _layout(items: Sequence[Any]) -> Phi | None:
    """The phi of real items, if they are alike."""
    try:
        phi = _guessed_layout(items)
        _real_columns(phi, items)
    except (ValueError, TypeError, OverflowError, IndexError):
        return None
    return phi


def _guessed_layout(items: Sequence[Any]) -> Phi:
    first, kind = items[0], type(items[0])
    if kind is np.ndarray and first.dtype in SUPPORTED:
        return ArrayPhi(ArrayType(first.dtype, first.shape), (), True)
    if (kind is tuple or (is_namedtuple(kind) and libraries.has_no_operators(kind))) and 0 < len(
        first
    ) <= LONG:
        parts = [_guessed_layout(part) for part in zip(*items, strict=True)]
        return ContainerPhi(ContainerSpec(kind, len(first)), parts)
    kinds = set(map(type, items))
    for each in kinds - {bool, int, float, complex}:
        if not (
            issubclass(each, np.generic)
            and np.dtype(each) in SUPPORTED
            and np.dtype(each).type is each
        ):
            raise TypeError
    return number_phi(*kinds)


def _real_columns(phi: Phi, items: Sequence[Any]) -> list[Any]:
    """The arrays that hold real items. For other kinds it raises, which fails a guard."""
    kinds = set(map(type, items))
    if isinstance(phi, ContainerPhi):
        _expect(kinds <= {phi.layout.kind} and set(map(len, items)) <= {phi.layout.size})
        parts = ((part, list(map(itemgetter(n), items))) for n, part in enumerate(phi.items))
        return [column for part in parts for column in _real_columns(*part)]
    if isinstance(phi, ArrayPhi):
        _expect(kinds <= {np.ndarray} and set(map(_ARRAY_TYPE, items)) <= {(*phi.type, True)})
        shape: Any = phi.type.shape
        return [np.array(items, phi.type.dtype).reshape(len(items), *shape)]
    assert isinstance(phi, ScalarPhi)
    _expect(kinds.issubset(phi.types))
    values = np.fromiter(items, phi.dtype, len(items))
    if len(phi.types) == 1:
        return [values]
    tags = np.fromiter(map(phi.types.index, map(type, items)), np.int64, len(items))
    integers = [n for n, kind in enumerate(phi.types) if np.dtype(kind).kind in "iu"]
    _expect(phi.dtype.kind in "iu" or bool((abs(values[np.isin(tags, integers)]) < 2.0**53).all()))
    return [values, tags]


_ARRAY_TYPE = attrgetter("dtype", "shape", "flags.c_contiguous")


def _expect(holds: bool) -> None:
    if not holds:
        raise TypeError


def _padded_columns(phi: Phi, items: Sequence[Any]) -> list[Any]:
    """An empty list gets one row, so that no parameter is empty."""
    columns = _real_columns(phi, items)
    return columns if items else [np.zeros((1, *x.shape[1:]), x.dtype) for x in columns]


def _joined(lists: Sequence[Any]) -> list[Any]:
    _expect(set(map(type, lists)) <= {list})
    return list(chain.from_iterable(lists))


def _spans(lists: Sequence[Any]) -> list[Any]:
    lengths = np.array(list(map(len, lists)) or [0], np.int64)
    return [lengths.cumsum() - lengths, lengths]


def _bytes(item: Any) -> int:
    return sum(map(_bytes, item)) if isinstance(item, tuple) else getattr(item, "nbytes", 8)


def are_distinct(*groups: Sequence[Any]) -> bool:
    """Whether no object occurs twice in all of these lists."""
    return len(set(map(id, chain(*groups)))) == sum(map(len, groups))


def are_apart(items: Sequence[Any], written: Any) -> bool:
    """Whether no array among `items`, or in their tuples, overlaps `written`."""
    return all(
        are_apart(x, written)
        if isinstance(x, tuple)
        else type(x) is not np.ndarray or not np.may_share_memory(x, written)
        for x in items
    )

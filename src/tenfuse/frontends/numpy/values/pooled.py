"""Lists of arrays that are written after they are appended, as in `totals[cell][:] += x`.

Such a list moves each array into one open array, its *pool*. An item is a view of that, so all
that is known of views and writes holds for it. The array that was appended must not be used again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from tenfuse.decompositions.basics import as_array, full
from tenfuse.decompositions.carriers import carried_in
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.columns import chunk_of
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.list_heap import as_size
from tenfuse.frontends.numpy.values.phi import ArrayPhi, MergeConflict, MergedObjects
from tenfuse.frontends.numpy.values.proxies import GrowingList, ListChunk
from tenfuse.frontends.numpy.values.ragged import RaggedPhi, are_ragged
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Primitive, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import OPEN
from tenfuse.ops import Update
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import emit


class PoolStorage(Storage):
    def change(self, op: Primitive, *operands: Value) -> None:
        advance = super().advance if isinstance(op, Update) else self.advance
        advance(lambda old: emit(op, old, *operands))

    def advance(self, changed: Callable[[Value], Value]) -> None:
        raise UnsupportedError("an array in a list that has grown is written at many indices")


class _Moved(Storage):
    """What the storage of an array becomes, once a pool has its contents."""

    @property
    def value(self) -> NoReturn:  # type: ignore[override]
        raise UnsupportedError("an array is used while a list that is written holds it")


class Pool:
    """`table` has each array's start in `rows`, its length and its capacity, as a heap's has."""

    sites = ()

    def __init__(self, row: ArrayType) -> None:
        self.rows, self.table = _open(row), _open(ArrayType(INT64, (3,)))
        self.used = full((2,), 0)  # The rows of each that are in use.

    def add(self, array: FakeArray) -> Any:
        """Copies `array` in, and returns its number."""
        self.require_in_scope()
        start, at = map(as_size, self.used)
        length = array.extents[0]
        span(self.rows, 0, start, length).store(array.value)
        span(self.table, 0, at, 1)[0] = [number(start), number(length), number(length)]
        self.used[:] = [number(start + length), number(at + 1)]
        return number(at)

    def require_in_scope(self) -> None:
        context = current_context()
        regions = [context.region, *(savepoint.outer for savepoint in context.undo_log.savepoints)]
        if self.rows.storage.region not in regions:
            raise MergeConflict("a list of arrays that are written, made in a loop or a branch")

    def view(self, at: Any) -> FakeArray:
        self.require_in_scope()
        start, length, _ = span(self.table, 0, as_size(at), 1)[0]
        return span(self.rows, 0, as_size(start), as_size(length))


@dataclass
class PooledPhi(RaggedPhi):
    """An array that lies in a pool, which is this phi's `heap`."""

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        return self.heap.view(FakeNumber(next(leaves)))

    def parts(self) -> tuple[Any, Any]:
        pool = self.heap
        pool.require_in_scope()
        rows, arrays = map(as_size, pool.used)
        return span(pool.table, 0, 0, arrays).copy(), span(pool.rows, 0, 0, rows).copy()


class PooledList(GrowingList):
    """`row` is the type of one row of each array."""

    _stands_for = list

    def __init__(self, row: ArrayType, entries: Sequence[Any]) -> None:
        self.phi = PooledPhi(Pool(row), ArrayPhi(row, (), True))
        for entry in entries:
            self.append(entry)

    def append(self, item: Any) -> None:
        super().append(self.entry_for(item))

    def entry_for(self, item: Any) -> ListChunk:
        context = current_context()
        fits = are_ragged([item]) and row_of(item) == self.phi.row.type and item.writeable
        if not (fits and type(storage := item.storage) is Storage):
            raise UnsupportedError("a list whose arrays are written must hold arrays of one kind")
        is_held = storage in context.aliases.kept or context.inputs.members_of(storage)
        is_linked = any(link.target.storage is storage for link in context.aliases.links)
        is_new = storage.region is context.region and context.lists.is_private(item)
        if is_held or is_linked or not is_new:
            raise UnsupportedError(
                "a list whose arrays are written must hold new arrays: copy them"
            )
        chunk = chunk_of(self.phi, [as_array(self.phi.heap.add(item))[None]])
        storage.__class__ = _Moved
        return replace(chunk, is_private=True, held=frozenset([storage]))


def row_of(array: FakeArray) -> ArrayType:
    return ArrayType(array.dtype, array.extents[1:])


def _open(row: ArrayType) -> FakeArray:
    type_ = ArrayType(row.dtype, (OPEN, *row.shape))
    return FakeArray(PoolStorage.holding(carried_in(type_, None)), IndexMap.identity(type_.shape))

"""Lists of arrays whose first axes differ. The rows of each array are one list of a heap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenfuse.decompositions.basics import as_array
from tenfuse.decompositions.slicing import span
from tenfuse.frontends.numpy.values import segments
from tenfuse.frontends.numpy.values.columns import HeapListPhi, chunk_of, columns_of
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.list_heap import Heap
from tenfuse.frontends.numpy.values.phi import ArrayPhi, MergedObjects
from tenfuse.frontends.numpy.values.proxies import GrowingList, HeapList
from tenfuse.ir.graph import ArrayType
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber


@dataclass
class RaggedPhi(HeapListPhi):
    """An array that lies in a heap. `row` is the phi of each of its rows."""

    row: ArrayPhi

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        start, count, _ = self.heap.describe(HeapList(self.heap, FakeNumber(next(leaves))))
        (pool,) = columns_of(segments.whole(self.heap.pool.entries))
        merged.arrays.append(FakeArray.holding(span(pool, 0, start, count).value))
        return merged.arrays[-1]

    def parts(self) -> tuple[Any, Any]:
        """Where each array lies, and the rows of them all."""
        return self.heap.rows, *columns_of(segments.whole(self.heap.pool.entries))


def are_ragged(items: Sequence[Any]) -> bool:
    """Whether these are arrays that can lie in one heap."""
    are_plain = all(
        type(x) is FakeArray and (x.ndim == 1 or (x.ndim and x.is_packed("C"))) for x in items
    )
    return are_plain and len({(x.dtype, x.extents[1:]) for x in items}) == 1


class RaggedList(GrowingList):
    """A list that copies each array into its heap as it gets it."""

    _stands_for = list

    def __init__(self, heap: Heap, entries: Sequence[Any]) -> None:
        self.heap = heap
        for entry in entries:
            self.append(entry)

    def append(self, item: Any) -> None:
        if not are_ragged([item]):
            return super().append(item)
        context, row = (
            current_context(),
            ArrayPhi(ArrayType(item.dtype, item.extents[1:]), (), True),
        )
        is_private = context.lists.is_private(item)
        context.aliases.keep([item])
        rows = self.heap.allocate([chunk_of(row, [item])])
        chunk = chunk_of(RaggedPhi(self.heap, row), [as_array(rows.row)[None]])
        return super().append(replace(chunk, is_private=is_private, held=frozenset([item.storage])))

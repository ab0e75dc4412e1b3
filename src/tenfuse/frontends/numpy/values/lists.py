"""Operations on a list that has grown at run time, and so keeps its items in buffers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, check, reshaped
from tenfuse.decompositions.extents import any_size, bind, is_integer, static_size
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.list_phi import StackedListPhi, columns_of
from tenfuse.frontends.numpy.values.phi import ArrayPhi, ContainerPhi, MergedObjects, Phi, ScalarPhi
from tenfuse.frontends.numpy.values.proxies import GrowingList, ListChunk, length_of
from tenfuse.frontends.numpy.values.unions import converted_back
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import maximum, provably_le
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number

_MOST_SEGMENTS = 16


def _holds(phi: Phi, kind: type[Phi]) -> bool:
    if isinstance(phi, ContainerPhi):
        return any(_holds(item, kind) for item in phi.items)
    return isinstance(phi, kind)


def _as_rows(phi: Phi, columns: Iterator[Any]) -> Any:
    """The array that `np.array` makes of a chunk's items."""
    if isinstance(phi, ContainerPhi):
        return np.stack([_as_rows(item, columns) for item in phi.items], axis=1)
    column = next(columns)
    if isinstance(phi, ScalarPhi) and len(phi.types) > 1:
        tags, dtypes = next(columns), list(map(np.dtype, phi.types))
        if set(dtypes) != {phi.dtype}:
            if np.result_type(*dtypes) != phi.dtype:
                raise UnsupportedError("an array of numbers whose types depend on run-time values")
            widest = [n for n, dtype in enumerate(dtypes) if dtype == phi.dtype]
            message = "the dtype of an array made from a list depends on run-time values"
            check(np.isin(tags, widest).any() | (tags.size == 0), UnsupportedError, message)
    return column


def realised(phi: Phi, columns: Iterator[Any]) -> list[Any]:
    """A chunk's real items, from the real rows of its buffers."""
    if isinstance(phi, ContainerPhi):
        parts = [realised(item, columns) for item in phi.items]
        return list(map(phi.layout.realise, *parts))
    column = next(columns)
    if not isinstance(phi, ScalarPhi):
        return list(map(np.array, column))
    if len(phi.types) == 1:
        return column.tolist() if phi.weak else list(column)
    return [converted_back(phi.types[n], x) for x, n in zip(column.tolist(), next(columns))]


class Lists:
    """What a program can do with a list that holds chunks, besides appending to it."""

    def __init__(self) -> None:
        self.has_chunks = False
        # Whether the program holds copies of arrays that are a chunk's items.
        self.has_copies = False

    def wider_plan(self) -> Any:
        """The plan for another attempt, if this one stopped to hold more containers as data."""
        return None

    def phi(self, values: Any, inner: Any) -> Phi | None:
        """The phi of a variable's lists, if their items cannot each have their own."""
        return None

    def drop_garbage(self, phis: Any, savepoint: Any) -> None:
        """Empties the heaps of lists to which nothing refers after a join."""

    def as_operands(self, operands: Any) -> Any:
        """`operands`, with the array that NumPy would make in place of each list with chunks."""
        return operands

    def item(self, entries: GrowingList, index: Any) -> Any:
        segments, total = list.copy(entries), number(length_of(entries))
        if not is_integer(index) or len(segments) > _MOST_SEGMENTS:
            entries.refuse()
        index = number(any_size(index))
        check((index >= -total) & (index < total), IndexError, "list index out of range")
        index = current_context().evaluator.choose(index < 0, lambda: index + total, lambda: index)
        return self._found(segments, index)

    def _found(self, segments: list[Any], index: Any) -> Any:
        *earlier, last = segments
        start = number(length_of(earlier))

        def in_last() -> Any:
            if not isinstance(last, ListChunk):
                return last
            if _holds(last.item, StackedListPhi):
                raise UnsupportedError("an item of a long list of lists is not supported")
            at, merged = static_size(index - start), MergedObjects()
            if at is None:
                at = bind(index - start, 0, maximum(last.count - 1, 0))
            rows = (span(FakeArray.holding(buffer), 0, at, 1)[0] for buffer in last.buffers)
            item = last.item.build((row.value for row in rows), merged)
            self.has_copies |= bool(merged.arrays)
            current_context().aliases.keep(merged.arrays)
            return item

        is_last = not earlier or index >= start
        return current_context().evaluator.choose(
            is_last, in_last, lambda: self._found(earlier, index)
        )

    def as_array(self, entries: GrowingList) -> Any:
        pieces = [
            _as_rows(x.item, iter(columns_of(x))) if isinstance(x, ListChunk) else self._row(x)
            for x in list.copy(entries)
        ]
        whole = np.concatenate(pieces)
        sure = [piece.dtype for piece in pieces if provably_le(1, piece.extents[0])]
        if np.result_type(*sure or [FLOAT64]) != whole.dtype or not (sure or whole.ndim < 2):
            for piece in pieces:  # NumPy would not know the type of items that are not there.
                message = "an array made from a list that has not grown is not supported"
                check(piece.shape[0] > 0, UnsupportedError, message)
        return whole

    def _row(self, item: Any) -> Any:
        is_growing = isinstance(item, GrowingList) and item.has_chunks
        return (self.as_array(item) if is_growing else as_array(item))[None]

    def stacked(self, item: Any) -> ListChunk:
        """Turns an inner list, which can only become an array's row, into a chunk of one item."""
        row = self._row(item)
        if not row.is_fixed:
            raise UnsupportedError("a list of lists whose lengths are known only at run time")
        phi = StackedListPhi(ArrayType(row.dtype, row.extents[1:]), (), True)
        self.has_chunks = True
        return ListChunk(phi, (phi,), (row.value,), 1, True)

    def given_to_numpy(self, function: Any, entries: GrowingList, *args: Any, **named: Any) -> Any:
        """Calls a function of NumPy's on the list as an array, with no loop over its items."""
        whole, axis = self.as_array(entries), named.get("axis", args[0] if args else 0)
        joins = (np.stack, np.vstack, np.concatenate, np.hstack, np.column_stack, np.dstack)
        if function not in joins:
            return call(function, whole, *args, **named)
        check(whole.shape[0] > 0, ValueError, "need at least one array to concatenate")
        if len(args) + len(named) > 1 or named.keys() - {"axis"}:
            entries.refuse()
        if function is np.stack:
            return np.moveaxis(whole, 0, axis)
        if function is np.vstack and whole.ndim < 3:
            return whole if whole.ndim == 2 else whole[:, None]
        if function is np.column_stack and whole.ndim == 2:
            return whole.T.copy()
        if function is np.hstack and whole.ndim < 3:
            return whole.ravel()
        if function not in (np.vstack, np.concatenate) or axis != 0 or whole.ndim < 2:
            entries.refuse()
        return reshaped(whole, (whole.extents[0] * whole.extents[1], *whole.extents[2:]))

    def leaving(self, chunk: ListChunk) -> list[Value]:
        """The graph's results from which `realised` makes a chunk's items."""
        if _holds(chunk.item, StackedListPhi) or not chunk.is_private:
            raise UnsupportedError("this list, which has grown, cannot leave compiled code")
        self.has_copies |= _holds(chunk.item, ArrayPhi)
        return [column.value for column in columns_of(chunk)]

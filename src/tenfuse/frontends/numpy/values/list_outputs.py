"""A list that is held as data, as the array that NumPy makes of it, and as a real list again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, check, full, reshaped
from tenfuse.decompositions.extents import bind
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values import segments
from tenfuse.frontends.numpy.values.columns import (
    HeapListPhi,
    NonePhi,
    columns_of,
    holds,
    holds_objects,
    is_record_phi,
    row_types,
)
from tenfuse.frontends.numpy.values.list_heap import Heap, numbers
from tenfuse.frontends.numpy.values.phi import ContainerPhi, MaybeNonePhi, Phi, ScalarPhi
from tenfuse.frontends.numpy.values.pooled import Pool
from tenfuse.frontends.numpy.values.proxies import GrowingList, ListChunk, type_of
from tenfuse.frontends.numpy.values.ragged import RaggedPhi
from tenfuse.frontends.numpy.values.unions import converted_back
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.sizes import LARGEST_SIZE, provably_le
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number

_JOINS = (np.stack, np.vstack, np.concatenate, np.hstack, np.column_stack, np.dstack)
_RAGGED = "setting an array element with a sequence: the lists have different lengths"


def _as_rows(phi: Phi, columns: Iterator[Any]) -> Any:
    """The array that `np.array` makes of a chunk's items."""
    if is_record_phi(phi) or isinstance(phi, NonePhi):
        raise UnsupportedError("an array of objects is not supported")
    if isinstance(phi, ContainerPhi):
        return np.stack([_as_rows(item, columns) for item in phi.items], axis=1)
    column = next(columns)
    if isinstance(phi, MaybeNonePhi):
        check(column, UnsupportedError, "an array made from a list that holds None")
        return _as_rows(phi.phi, columns)
    if isinstance(phi, HeapListPhi):
        return _gathered(phi.heap, column)
    if isinstance(phi, ScalarPhi) and len(phi.types) > 1:
        tags, dtypes = next(columns), list(map(np.dtype, phi.types))
        if set(dtypes) != {phi.dtype}:
            if phi.dtype not in dtypes:
                raise UnsupportedError("an array of numbers whose types depend on run-time values")
            widest = [n for n, dtype in enumerate(dtypes) if dtype == phi.dtype]
            message = "the dtype of an array made from a list depends on run-time values"
            check(np.isin(tags, widest).any() | (tags.size == 0), UnsupportedError, message)
    return column


def _refuse_pool(heap: Heap | Pool) -> None:
    if isinstance(heap, Pool):
        raise UnsupportedError("joining the arrays of a list, if they are written in it")


def _gathered(heap: Heap, rows: Any) -> Any:
    """The array with a row for each of these lists of a heap."""
    _refuse_pool(heap)
    if not heap.pool.entries:
        raise UnsupportedError("an array made from lists that have not grown is not supported")
    described = columns_of(segments.whole(heap.rows.entries))
    starts, lengths = (column.take(rows) for column in described[:2])
    longest = lengths.max(initial=0)
    check(lengths == longest, ValueError, _RAGGED)
    width = bind(longest, 0, LARGEST_SIZE) if heap.length is None else heap.length
    check((longest == number(width)) & (longest > 0), UnsupportedError, "an array of empty lists")
    pool, places = segments.whole(heap.pool.entries), starts[:, None] + numbers(0, width)
    flat = _as_rows(pool.item, (x.take(places.ravel(), 0) for x in columns_of(pool)))
    return reshaped(flat, (rows.extents[0], width, *flat.extents[1:]))


def _concatenated(chunk: ListChunk) -> Any:
    """`np.concatenate` of the arrays of a heap."""
    assert isinstance(chunk.item, RaggedPhi)
    heap, (rows,) = chunk.item.heap, columns_of(chunk)
    _refuse_pool(heap)
    check(rows.shape[0] > 0, ValueError, "need at least one array to concatenate")
    starts, lengths = (x.take(rows) for x in columns_of(segments.whole(heap.rows.entries))[:2])
    shifts: Any = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    (pool,) = columns_of(segments.whole(heap.pool.entries))
    return pool.take(shifts + numbers(0, shifts.extents[0]), 0)


def as_row(item: Any) -> Any:
    is_data = isinstance(item, GrowingList) and item.has_chunks
    return (list_as_array(item) if is_data else as_array(item))[None]


def list_as_array(items: GrowingList, has_dtype: bool = False) -> Any:
    """`np.array(items)`. If it `has_dtype` from elsewhere, an empty list needs none of its own."""
    pieces = [
        _as_rows(x.item, iter(columns_of(x))) if isinstance(x, ListChunk) else as_row(x)
        for x in items.entries
    ] or [full((0,), 0 if has_dtype else 0.0)]
    whole = np.concatenate(pieces)
    sure = [piece.dtype for piece in pieces if provably_le(1, piece.extents[0])]
    is_flat = whole.ndim == 1 and all(piece.dtype == whole.dtype for piece in pieces)
    if (
        np.result_type(*sure) != whole.dtype
        if sure
        else not (is_flat and (has_dtype or whole.dtype == FLOAT64))
    ):
        # NumPy would not know the type of items that are not there.
        typical = [piece.shape[0] > 0 for piece in pieces if piece.dtype == whole.dtype]
        message = "an array made from a list that has not grown is not supported"
        check(reduce(or_, typical, False), UnsupportedError, message)
    return whole


def given_to_numpy(function: Any, items: GrowingList, *args: Any, **named: Any) -> Any:
    """Calls a function of NumPy's on the list as an array, with no loop over its items."""
    entries = items.entries
    if entries and all(isinstance(x, ListChunk) and isinstance(x.item, RaggedPhi) for x in entries):
        chunk, axis = segments.whole(entries), named.get("axis", args[0] if args else 0)
        end_to_end = np.vstack if entries[0].item.row.type.shape else np.hstack
        is_plain = axis == 0 and len(args) + len(named) == ("axis" in named or len(args) == 1)
        if function in (np.concatenate, end_to_end) and is_plain:
            return _concatenated(chunk)
    is_conversion = function in (np.array, np.asarray) and (args or named.get("dtype") is not None)
    whole = list_as_array(items, has_dtype=bool(is_conversion))
    if function not in _JOINS:
        return call(function, whole, *args, **named)
    axis = named.get("axis", args[0] if args else 0)
    check(whole.shape[0] > 0, ValueError, "need at least one array to concatenate")
    if len(args) + len(named) > 1 or named.keys() - {"axis"}:
        items.refuse()
    if function is np.stack:
        return np.moveaxis(whole, 0, axis)
    if function is np.vstack and whole.ndim < 3:
        return whole if whole.ndim == 2 else whole[:, None]
    if function is np.column_stack and whole.ndim == 2:
        return whole.T.copy()
    if function is np.hstack and whole.ndim < 3:
        return whole.ravel()
    if function not in (np.vstack, np.concatenate) or axis != 0 or whole.ndim < 2:
        items.refuse()
    return reshaped(whole, (whole.extents[0] * whole.extents[1], *whole.extents[2:]))


def realised(phi: Phi, columns: Iterator[Any]) -> list[Any]:
    """A chunk's real items, from its real columns. A heap's lists follow a column of their rows."""
    if isinstance(phi, ContainerPhi):
        parts = [realised(item, columns) for item in phi.items]
        return list(zip(*parts) if phi.layout.kind is tuple else map(phi.layout.realise, *parts))
    column = next(columns)
    if isinstance(phi, NonePhi):
        return [None] * len(column)
    if isinstance(phi, MaybeNonePhi):
        return [x if flag else None for flag, x in zip(column.tolist(), realised(phi.phi, columns))]
    if isinstance(phi, RaggedPhi):
        described, pool = next(columns), next(columns)
        return [
            pool[start : start + n].copy() for start, n, _ in map(described.__getitem__, column)
        ]
    if isinstance(phi, HeapListPhi):
        return list(map(next(columns).__getitem__, column.tolist()))
    if not isinstance(phi, ScalarPhi):
        return list(map(np.array, column))
    if len(phi.types) == 1:
        return column.tolist() if phi.weak else list(column)
    kinds = map(phi.types.__getitem__, (next(columns) % len(phi.types)).tolist())
    return list(map(converted_back, kinds, column.tolist()))


def without_heaps(phi: Phi) -> Phi:
    """A phi for `realised` that keeps no part of the capture alive."""
    if isinstance(phi, ContainerPhi):
        return ContainerPhi(phi.layout, list(map(without_heaps, phi.items)))
    if isinstance(phi, MaybeNonePhi):
        return MaybeNonePhi(without_heaps(phi.phi))
    return replace(phi, heap=None) if isinstance(phi, HeapListPhi) else phi


def leaving(phi: Phi, columns: Iterator[Any]) -> Iterator[Any]:
    """What `realised` needs: the columns, with a heap after each column of its rows."""
    if isinstance(phi, ContainerPhi):
        for item in phi.items:
            yield from leaving(item, columns)
    elif isinstance(phi, MaybeNonePhi):
        yield next(columns)
        yield from leaving(phi.phi, columns)
    else:
        yield from (next(columns) for _ in row_types(phi))
        if isinstance(phi, RaggedPhi):
            yield from phi.parts()
        elif isinstance(phi, HeapListPhi):
            yield phi.heap


def for_host(items: GrowingList) -> tuple[Callable[..., Any], list[Any]]:
    """A function that makes a real copy of a list of numbers or tuples of them, and its arrays."""
    if not (entries := items.entries):
        return type_of(items), []
    chunk, kind = segments.whole(entries), type_of(items)
    if holds(phi := chunk.item, HeapListPhi) or holds_objects(phi):
        items.refuse()
    return lambda *columns: kind(realised(phi, iter(columns))), columns_of(chunk)

"""Reads, stores and slices at run-time positions, among a list's items and chunks.

A position here is a size that is known to be in range.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from tenfuse.decompositions.basics import cast, check
from tenfuse.decompositions.extents import bind, is_integer, static_size
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values import list_prelude
from tenfuse.frontends.numpy.values.columns import (
    StackedListPhi,
    chunk_of,
    columns_for,
    columns_of,
    fits,
    holds,
    holds_objects,
    packed,
    phi_of_items,
    runs_of,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.phi import MergeConflict, MergedObjects
from tenfuse.frontends.numpy.values.proxies import (
    LONG,
    GrowingList,
    ListChunk,
    MaybeNone,
    length_of,
    type_of,
)
from tenfuse.frontends.numpy.values.unions import union_of
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.open_arrays import OPEN, placement
from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Size,
    Symbol,
    interval,
    maximum,
    minimum,
    provably_le,
    terms,
)
from tenfuse.ops import Update
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.trace import emit

_MOST_RUNS = 4  # A read chooses among this many runs, and first copies more into one.


def throw(error: Exception) -> NoReturn:
    """Raises `error` as the program's own, which on a path that may not run waits until it does."""
    current_context().evaluator.call(list_prelude.throw, error)
    raise error


def require(holds: Any, error: type[Exception], message: str) -> None:
    if holds is False:
        throw(error(message))
    check(holds, error, message)


def as_index(index: Any) -> Any:
    """An index as an int, real or fake."""
    index = index.present() if isinstance(index, MaybeNone) else index
    if not isinstance(index, Fake):
        return operator.index(index)
    kinds = union_of(index).types
    if not (is_integer(index) or kinds == (bool,)) or np.uint64 in kinds:
        raise UnsupportedError(f"a {type_of(index).__name__} as an index of a list: use int()")
    size = None if kinds == (bool,) else static_size(index)
    return cast(index, INT64) if size is None else number(size)


def position(index: Any, total: Size, message: str) -> Size:
    """An index, checked and counted from the start."""
    index, length = as_index(index), number(total)
    require(total != 0 and (index >= -length) & (index < length), IndexError, message)
    if not isinstance(index, FakeArray):
        size: Size = index if isinstance(index, int) else index.symbolic
        if provably_le(0, size) or provably_le(size, -1):
            return size if provably_le(0, size) else size + total
        index = cast(index, INT64)
    return bind(np.where(index < 0, index + length, index), 0, maximum(total - 1, 0))


def _itemised_at(entries: Sequence[Any], at: Size) -> int | None:
    """The place in `entries` of the item at `at`, if that is known and the item is in no chunk."""
    chunks = [n for n, entry in enumerate(entries) if isinstance(entry, ListChunk)]
    if isinstance(at, int) and 0 <= at < min(chunks, default=len(entries)):
        return at
    place = at - length_of(entries) + len(entries)
    return (
        place if isinstance(place, int) and max(chunks, default=-1) < place < len(entries) else None
    )


def read(entries: Sequence[Any], at: Size) -> Any:
    if (place := _itemised_at(entries, at)) is not None:
        return entries[place]
    if not (runs := runs_of(entries)):
        throw(IndexError("list index out of range"))
    return _among([whole(entries)] if len(runs) > _MOST_RUNS else runs, at)


def _among(runs: list[Any], at: Size) -> Any:
    *earlier, last = runs
    if not earlier:
        return _in_run(last, at)
    start = sum(map(_count, earlier))
    # Each position is clamped, since a later pass may compute both and then select.
    return current_context().evaluator.choose(
        number(at) >= number(start),
        lambda: _in_run(last, clamped(at - start, _count(last) - 1)),
        lambda: _among(earlier, clamped(at, start - 1)),
    )


def _count(run: Any) -> Size:
    return run.count if isinstance(run, ListChunk) else len(run)


def clamped(size: Size, most: Size) -> Size:
    return maximum(minimum(size, most), 0)


def _in_run(run: Any, at: Size) -> Any:
    context = current_context()
    if not isinstance(run, ListChunk):
        if isinstance(at, int) or all(item is run[0] for item in run):
            return run[at if isinstance(at, int) else 0]
        try:
            phi = phi_of_items(run)
        except MergeConflict:
            phi = None
        # A choice among a few arrays or objects is one of them, and not a copy.
        if len(run) <= LONG and (phi is None or holds_objects(phi)):
            return _among([run[: len(run) // 2], run[len(run) // 2 :]], at)
        phi = phi or phi_of_items(run)
        run = chunk_of(phi, columns_for(run, phi))
    if holds(run.item, StackedListPhi):
        context.lists.unstack()
    merged = MergedObjects()
    rows = (span(FakeArray.holding(buffer), 0, at, 1)[0] for buffer in run.buffers)
    item = run.item.build((row.value for row in rows), merged)
    context.lists.copies.update(array.storage for array in merged.arrays)
    context.lists.copies.update(map(id, merged.containers))
    context.lists.keep([*merged.arrays, *merged.containers])
    return item


def whole(entries: Sequence[Any], *others: Any) -> ListChunk:
    """`entries` as one chunk, whose layout also suits the `others`. There must be one of either."""
    phi, total = phi_of_items([*entries, *others]), length_of(entries)
    if not (entries and fits(entries[0], phi)):
        return packed(entries, phi, maximum(total, 1))
    rows = entries[0].buffers[0].shape[0]
    # Buffers that are outgrown once may be so on each trip of a loop.
    return packed(entries, phi, rows if len(entries) == 1 or provably_le(total, rows) else OPEN)


def write(items: GrowingList, at: Size, item: Any) -> None:
    entries = items.entries
    if (place := _itemised_at(entries, at)) is not None:
        return list.__setitem__(items, place, item)
    if not entries:
        throw(IndexError("list assignment index out of range"))
    return overwrite(items, at, [item])


def overwrite(items: GrowingList, at: Size, entries: Sequence[Any]) -> None:
    """Stores `entries` over as many items, from `at` onwards."""
    if not (entries and items.entries):
        return
    chunk = whole(items.entries, *entries)
    buffers = list(chunk.buffers)
    for run in runs_of(entries):
        for n, column in enumerate(columns_for(run, chunk.item)):
            place = placement(buffers[n].shape, column.extents, at)
            buffers[n] = emit(Update(place), buffers[n], column.value)
        at += _count(run)
    items.replace([replace(chunk, buffers=tuple(buffers))])


def drop_last(items: GrowingList) -> None:
    *earlier, last = entries = items.entries
    if isinstance(last, ListChunk):
        if earlier and not provably_le(1, last.count):
            earlier, last = [], whole(entries)
        count = last.count - 1
        count = count if provably_le(0, count) else bind(number(count), 0, LARGEST_SIZE)
        earlier += [replace(last, count=count, source=None)] if count != 0 else []
    items.replace(earlier)


def named(size: Size) -> Size:
    """A symbol for a length or a position, since formulas of formulas grow without bound."""
    if all(isinstance(atom, Symbol) for atom in terms(size)) and len(terms(size)) < 2:
        return size
    low, high = (int(min(max(end, 0), LARGEST_SIZE)) for end in interval(size))
    return bind(number(maximum(size, 0)), low, high)


def section(entries: Sequence[Any], start: Size, stop: Size) -> list[Any]:
    """The entries for the items from `start` to `stop`. Nothing before those is copied."""
    found, offset, runs = [], length_of([]), runs_of(entries)
    for run in runs:
        count = _count(run)
        first, last = start, stop
        if len(runs) > 1:
            first, last = (clamped(end - offset, count) for end in (start, stop))
        first, taken, offset = named(first), named(last - first), offset + count
        if provably_le(taken, 0):
            continue
        if isinstance(run, list) and isinstance(first, int) and isinstance(taken, int):
            found += run[first : first + taken]
        else:
            chunk = run if isinstance(run, ListChunk) else whole(run)
            columns = [span(x, 0, first, maximum(taken, 0)) for x in columns_of(chunk)]
            found.append(chunk_of(chunk.item, columns))
    return found


def spliced(entries: Sequence[Any], start: Size, stop: Size, new: Sequence[Any]) -> list[Any]:
    """`entries` with `new` in place of the items from `start` to `stop`."""
    parts = [*section(entries, 0, start), *new, *section(entries, stop, length_of(entries))]
    if sum(isinstance(x, ListChunk) for x in parts) < 2:
        return parts
    count = length_of(entries) - (stop - start) + length_of(new)
    chunk = packed(parts, phi_of_items(parts), count if isinstance(count, int) and count else OPEN)
    return [replace(chunk, count=named(count))]


def rearranged(entries: Sequence[Any], key: Any) -> list[Any]:
    """The entries for what `key`, a slice or an array of positions or flags, selects."""
    if not entries:
        return []
    chunk = whole(entries)
    picked = chunk_of(chunk.item, [column[key] for column in columns_of(chunk)])
    return [picked] if picked.count != 0 else []


def first_rows(array: FakeArray, count: Size) -> Any:
    """`array`, which is known to have `count` rows, with that very size."""
    return span(array, 0, 0, count)


def shared(entries: Sequence[Any]) -> list[Any]:
    """`entries` for a second list. A chunk's objects are then not its own alone."""
    return [
        replace(x, is_private=False) if isinstance(x, ListChunk) and x.is_private else x
        for x in entries
    ]

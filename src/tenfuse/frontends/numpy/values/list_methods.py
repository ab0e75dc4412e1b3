"""Python's operations on a list, whose length, items and indices may be run-time values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import broadcast, cast, check, full, is_inexact, reshaped
from tenfuse.decompositions.extents import any_size, as_extent
from tenfuse.decompositions.slicing import along
from tenfuse.errors import LimitError, UnsupportedError
from tenfuse.frontends.numpy.values import list_prelude, segments
from tenfuse.frontends.numpy.values.columns import (
    HeapListPhi,
    chunk_of,
    columns_of,
    holds,
    holds_objects,
    number_phi,
    phi_of_items,
    row_types,
)
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.list_heap import numbers
from tenfuse.frontends.numpy.values.locations import contents_differ
from tenfuse.frontends.numpy.values.phi import ContainerPhi, MergeConflict, Phi, ScalarPhi
from tenfuse.frontends.numpy.values.pooled import PooledList
from tenfuse.frontends.numpy.values.proxies import (
    LONG,
    DynamicContainer,
    GrowingList,
    HeapList,
    ListChunk,
    ListProxy,
    LongTuple,
    ObjectProxy,
    entries_of,
    length_of,
    type_of,
)
from tenfuse.frontends.numpy.values.segments import as_index, position, require, section, shared
from tenfuse.frontends.numpy.values.unions import is_number
from tenfuse.ir.indexing import axes_of
from tenfuse.ir.sizes import LARGEST_SIZE, Size, maximum, provably_le, substitute, symbols_in
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import PYTHON_TYPES, number
from tenfuse.tracing.operand import Fake

_LONGEST_UNPACKED = 1024
_LONGEST_UNROLLED = 4


def _run(function: Callable[..., Any], *args: Any) -> Any:
    return current_context().evaluator.call(function, *args)


def _new(entries: Sequence[Any], like: Any = None) -> Any:
    if type_of(like) is not tuple:
        return current_context().lists.new(shared(entries))
    return tuple(entries) if _is_itemised(entries) else LongTuple(shared(entries))


def _is_itemised(entries: Sequence[Any]) -> bool:
    return ListChunk not in map(type, entries)


def is_known(value: Any) -> bool:
    """Whether Python itself can compare or hash `value` now."""
    return not any(isinstance(x, Fake | DynamicContainer | ListChunk) for x in leaves(value))


def _is_long(count: Size) -> bool:
    """Whether a list of this length is better held as data."""
    return current_context().inputs.plan.lists_grow and not (
        isinstance(count, int) and count <= LONG
    )


def _at(items: GrowingList, at: Size) -> Any:
    flat, at = items.located(at)
    entries = flat.entries
    item = segments.read(entries, at)
    if type(item) is FakeArray and not any(item is entry for entry in entries):
        current_context().lists.note_read(item, items, entries, at)
    return item


def _bounds(key: slice, total: Size) -> tuple[Size, Size]:
    """Where a slice without a step starts and stops."""
    view = along(full((total,), False), 0, slice(key.start, key.stop)).index_map
    start = substitute(view.index[0], dict.fromkeys(axes_of(view.shape), 0))
    start, count = segments.named(segments.clamped(start, total)), segments.named(view.shape[0])
    return start, start + count


def _is_plain(entries: Sequence[Any], key: slice) -> bool:
    return _is_itemised(entries) and is_known(key)


def _has_step(key: slice) -> bool:
    return key.step is not None and (key.step == 1) is not True


def prefer_unrolling(key: Any, options: Sequence[Any]) -> None:
    """Refuses a choice among arrays or objects that unrolling a loop would make for nothing."""
    sizes: list[Any] = [getattr(x, "symbolic", None) for x in leaves(key) if isinstance(x, Fake)]
    if not sizes or any(size is None for size in sizes):
        return
    if all(x is options[0] or _is_plain_data(x) or isinstance(x, list) for x in options):
        return
    symbols, regions = symbols_in(*sizes), current_context().undo_log.times
    bound = (node.op.defines for region in regions if region for node in region.nodes)
    are_few = all(isinstance(x.high, int) and x.high < _LONGEST_UNPACKED for x in symbols)
    if are_few and symbols.isdisjoint(bound):  # Only a loop's counter is defined after its uses.
        raise UnsupportedError("a list or dict of arrays or objects needs a known index")


def get_item(items: GrowingList, index: Any) -> Any:
    if isinstance(index, slice):
        entries = items.entries
        if _is_plain(entries, index):
            return _new(entries[index], items)
        if _has_step(index):
            return _new(segments.rearranged(entries, index), items)
        return _new(section(entries, *_bounds(index, length_of(entries))), items)
    given, index = index, as_index(index)
    if isinstance(items, ListProxy) and items.original is None:
        real, tail = items.real, items.appended
        if found := real.peek(index, tail) if isinstance(index, int) else real.pick(given, tail):
            return found[0]
        items.open(by_data=not isinstance(index, int))
    if not isinstance(index, int) and not items.has_chunks:
        prefer_unrolling(index, items.entries)
    return _at(
        items, position(index, items.extent, f"{type_of(items).__name__} index out of range")
    )


def set_item(items: GrowingList, index: Any, item: Any) -> None:
    if isinstance(index, slice):
        return _splice(items, index, entries_from(item))
    index = as_index(index)
    if isinstance(items, ListProxy):
        items.open(by_data=not isinstance(index, int))
    at = position(index, items.extent, "list assignment index out of range")
    if not isinstance(items, PooledList):
        return segments.write(*items.located(at), item)
    _, entries, read_at = current_context().lists.reads.get(id(item), (None, [], None))
    if read_at == at and not contents_differ(entries, items.entries):
        return None  # As in `items[i] += x`, whose write has been made.
    return segments.overwrite(items, at, [items.entry_for(item)])


def _splice(items: GrowingList, key: slice, new: list[Any] | None) -> None:
    """Replaces a slice by `new`, or deletes it."""
    entries = items.entries
    if _is_plain(entries, key) and (not _has_step(key) or _is_itemised(new or ())):
        entries.__delitem__(key) if new is None else entries.__setitem__(key, new)
        return items.replace(entries)
    if _has_step(key):
        return _assign_every(items, key, new)
    start, stop = _bounds(key, length_of(entries))
    if new and stop - start == length_of(new) and start != 0:
        return segments.overwrite(*items.located(start), new)
    return items.replace(segments.spliced(entries, start, stop, new or []))


def _assign_every(items: GrowingList, key: slice, new: list[Any] | None) -> None:
    if not (new and items.entries):
        raise UnsupportedError("deleting a slice with a step from a long list: build a new list")
    chunk = segments.whole(items.entries, *new)
    columns, given = columns_of(chunk), segments.whole(new, chunk)
    fits = columns[0][key].shape[0] == number(given.count)
    require(fits, ValueError, "attempt to assign a sequence to an extended slice of another size")
    for column, values in zip(columns, columns_of(given)):
        column[key] = values
    items.replace([chunk_of(chunk.item, columns)])


def delete_item(items: GrowingList, index: Any) -> None:
    if isinstance(index, slice):
        return _splice(items, index, None)
    return _delete(items, position(index, items.extent, "list assignment index out of range"))


def _delete(items: GrowingList, at: Size) -> None:
    if at + 1 == items.extent:
        return (
            items.heap.drop_last(items)
            if isinstance(items, HeapList)
            else segments.drop_last(items)
        )
    return items.replace(segments.spliced(items.entries, at, at + 1, []))


def pop(items: GrowingList, index: Any = -1, /) -> Any:
    message = (
        "pop from empty list"
        if type(index) is int and index in (0, -1)
        else "pop index out of range"
    )
    at = position(index, items.extent, message)
    item = _at(items, at)
    _delete(items, at)
    return item


def insert(items: GrowingList, index: Any, item: Any, /) -> None:
    index = as_index(index)
    _splice(items, slice(index, index), [item])


def entries_from(items: Any) -> list[Any]:
    """The entries of `list(items)`."""
    if isinstance(items, list | tuple):
        return shared(entries_of(items))
    if (
        isinstance(items, range)
        and _is_long(len(items))
        and max(map(abs, (items.start, items.stop))) < LARGEST_SIZE
    ):
        return [chunk_of(number_phi(int), [numbers(items.start, len(items), items.step)])]
    if isinstance(items, FakeArray) and items.ndim == 1 and _is_long(items.extents[0]):
        return [chunk_of(number_phi(items.dtype.type), [items])]
    count = (
        items.extents[0]
        if isinstance(items, FakeArray) and items.ndim
        else getattr(items, "length", None)
    )
    count = len(items) if isinstance(items, str | dict | set | frozenset | range) else count
    if isinstance(count, int) and not (_is_long(count) and not isinstance(items, str | dict)):
        return list(items)
    found = GrowingList()
    _run(list_prelude.for_each, found.append, items)
    return found.entries


def to_list(array: FakeArray) -> Any:
    """`ndarray.tolist`."""
    if not array.ndim:
        return array.item()
    kind, (count, *others) = PYTHON_TYPES.get(array.dtype.kind), array.extents
    if not (_is_long(count) and kind and array.dtype != np.uint64 and array.ndim <= 2):
        return _new([to_list(row) for row in array])
    flat = reshaped(array, (count * others[0],)) if others else array
    chunk = chunk_of(number_phi(kind), [cast(flat, np.dtype(kind))])
    if others:
        chunk = current_context().lists.heap_of_rows().allocate_rows(chunk, count, others[0])
    return _new([chunk])


def extend(items: GrowingList, others: Any, /) -> None:
    entries = entries_from(others)
    if isinstance(items, HeapList) and not _is_itemised(entries):
        return _run(list_prelude.for_each, items.append, GrowingList(entries))  # type: ignore[no-any-return]
    for entry in entries:
        items.append(entry)
    return None


def _extended(items: GrowingList, others: Any) -> Any:
    if isinstance(others, FakeArray):  # NumPy's own reflected `+` comes first.
        return NotImplemented
    extend(items, others)
    return items


def concatenated(first: Any, second: Any) -> Any:
    if not (isinstance(first, list | tuple) and isinstance(second, list | tuple)):
        return NotImplemented
    if issubclass(type_of(first), tuple) != issubclass(type_of(second), tuple):
        raise TypeError("a list and a tuple cannot be concatenated")
    like = first if isinstance(first, GrowingList) else second
    return _new([*entries_of(first), *entries_of(second)], like)


def _repeated_entries(items: GrowingList, times: Any) -> list[Any]:
    entries, count = items.entries, any_size(as_index(times))
    if not entries or (isinstance(count, int) and not _is_long(count * len(entries))):
        return shared(entries) * (count if isinstance(count, int) else 0)
    if isinstance(count, int) and _is_itemised(entries) and not are_data(entries):
        return entries * count
    count, chunk = as_extent(number(maximum(count, 0))), segments.whole(entries)
    columns = [
        reshaped(broadcast(x[None], (count, *x.extents)), (count * chunk.count, *x.extents[1:]))
        for x in columns_of(chunk)
    ]
    return [chunk_of(chunk.item, columns)] if count != 0 else []


def _is_plain_data(entry: Any) -> bool:
    if isinstance(entry, ListChunk):
        return not (holds_objects(entry.item) or holds(entry.item, HeapListPhi))
    if isinstance(entry, tuple):
        return all(map(_is_plain_data, entry))
    return entry is None or is_number(entry)


def are_data(entries: Sequence[Any]) -> bool:
    """Whether these are like numbers or tuples of numbers, which lose nothing in a chunk."""
    try:
        return all(map(_is_plain_data, entries)) and bool(not entries or phi_of_items(entries))
    except MergeConflict:
        return False


def _is_count(times: Any) -> bool:
    if type(times) is FakeArray:
        return False
    return issubclass(type_of(times), int | np.integer)


def repeated(items: GrowingList, times: Any) -> Any:
    return _new(_repeated_entries(items, times), items) if _is_count(times) else NotImplemented


def _repeat(items: GrowingList, times: Any) -> Any:
    if not _is_count(times):
        return NotImplemented
    items.replace(_repeated_entries(items, times))
    return items


def reverse(items: GrowingList) -> None:
    entries = items.entries
    backwards = slice(None, None, -1)
    items.replace(
        entries[backwards] if _is_itemised(entries) else segments.rearranged(entries, backwards)
    )


def _require_no_nan(value: Any) -> None:
    """Python takes a NaN to equal itself in a list, if it is the very same object."""
    for leaf in leaves(value):
        if is_number(leaf) and issubclass(type_of(leaf), float | complex | np.inexact):
            check(leaf == leaf, LimitError, "a NaN is compared with the items of a list")


def _search(function: Callable[..., Any], items: GrowingList, wanted: Any) -> Any:
    if isinstance(wanted, ObjectProxy) or any(type(leaf) is FakeArray for leaf in leaves(wanted)):
        raise UnsupportedError(
            "searching a list for an array or an object is not supported: use its index"
        )
    _require_no_nan(wanted)
    return _run(function, items, wanted)


def contains(items: GrowingList, wanted: Any) -> Any:
    return _search(list_prelude.find, items, wanted) >= 0


def index_of(items: GrowingList, wanted: Any, start: Any = 0, stop: Any = None, /) -> Any:
    entries = items.entries
    if is_known((wanted, start, stop, tuple(entries))):
        return entries.index(wanted, start, len(entries) if stop is None else stop)
    first, last = _bounds(slice(start, stop), length_of(entries))
    found = _search(list_prelude.find, GrowingList(section(entries, first, last)), wanted)
    require(found >= 0, ValueError, "the value is not in the list")
    return found + number(first)


def count(items: GrowingList, wanted: Any, /) -> Any:
    if is_known((wanted, tuple(items.entries))):
        return items.entries.count(wanted)
    return _search(list_prelude.count, items, wanted)


def remove(items: GrowingList, wanted: Any, /) -> None:
    delete_item(items, index_of(items, wanted))


def equals(first: Any, second: Any) -> Any:
    if not isinstance(second, list | tuple):
        return NotImplemented
    if issubclass(type_of(first), tuple) != issubclass(type_of(second), tuple):
        return False
    ours, theirs = entries_of(first), entries_of(second)
    if _is_itemised(ours + theirs):
        if len(ours) != len(theirs) or all(a is b for a, b in zip(ours, theirs)):
            return len(ours) == len(theirs)
        if is_known((*ours, *theirs)):
            return ours == theirs
    if any(type(leaf) is FakeArray for leaf in leaves((*ours, *theirs))):
        raise UnsupportedError("comparing lists of arrays is not supported: use np.array_equal")
    return _run(list_prelude.are_equal, GrowingList(ours), GrowingList(theirs), _require_no_nan)


def _differs(first: Any, second: Any) -> Any:
    same = equals(first, second)
    return same if same is NotImplemented else same ^ True


def _sort_keys(phi: Phi, columns: Iterator[Any]) -> Iterator[Any]:
    """The columns that order these items, the most significant first."""
    if isinstance(phi, ContainerPhi) and not phi.layout.is_mutable:
        for item in phi.items:
            yield from _sort_keys(item, columns)
        return
    if not isinstance(phi, ScalarPhi) or phi.dtype.kind == "c":
        raise UnsupportedError("only real numbers and tuples of them can be sorted: give a key")
    column = next(columns)
    if len(phi.types) > 1:
        next(columns)
        if any(np.dtype(kind).kind == "f" and np.dtype(kind) != phi.dtype for kind in phi.types):
            raise UnsupportedError("sorting numbers of several precisions: convert them to one")
    if is_inexact(column.dtype):
        check(column == column, LimitError, "a list that is sorted holds a NaN")
    yield column


def sort(items: GrowingList, *, key: Any = None, reverse: Any = False) -> None:
    entries = keys = items.entries
    if key is not None:
        found = GrowingList()
        _run(list_prelude.map_into, found.append, key, GrowingList(entries))
        keys = found.entries
    if _is_itemised(entries + keys) and (len(keys) < 2 or is_known(tuple(keys))):
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
        return items.replace([entries[n] for n in order])
    if not keys:
        return None
    chunk, step = segments.whole(keys), -1 if reverse else 1
    # A descending sort is stable too, so it is an ascending one between two reversals.
    columns = [x[::step] for x in _sort_keys(chunk.item, iter(columns_of(chunk)))]
    places = numbers(0, chunk.count)[::step].take(call(np.lexsort, columns[::-1]), mode="clip")
    chunk = segments.whole(entries)
    picked = [
        segments.first_rows(x.take(places[::step], 0, mode="clip"), chunk.count)
        for x in columns_of(chunk)
    ]
    return items.replace([chunk_of(chunk.item, picked)])


def is_indexable(items: GrowingList) -> bool:
    if items.has_chunks:
        return not (isinstance(total := items.extent, int) and total <= _LONGEST_UNROLLED)
    entries = items.entries
    # Unrolling over constants may let Python decide what the loop does. Over data it cannot.
    is_data = len(entries) > 2 * _LONGEST_UNROLLED and not is_known(entries[-1])
    if not (_is_long(len(entries)) or (is_data and current_context().inputs.plan.lists_grow)):
        return False
    if not (all(entry is entries[0] for entry in entries) or are_data(entries)):
        return False
    current_context().lists.has_chunks = True
    return True


def indexed(items: GrowingList) -> tuple[Size, Callable[[Size], Any]]:
    """Python's own loop sees the stores that are made during it, and would see further items."""
    total, context = items.extent, current_context()

    def item(index: Size) -> Any:
        if isinstance(items, HeapList):
            items.heap.watch(items, total)
        elif items.extent != total:
            context.lists.hold_as_worklist(items)
            raise UnsupportedError("a list changes its length in a loop over it: use a while loop")
        elif isinstance(index, int) and provably_le(total, index + 1):
            context.undo_log.freeze_length(items)  # No later trip would notice a change.
        return _at(items, index)

    return total, item


def fixed_length(items: GrowingList) -> int:
    """The length, for Python to unpack the items."""
    total = items.heap.fixed_length(items) if isinstance(items, HeapList) else items.extent
    if not isinstance(total, int) or total > _LONGEST_UNPACKED:
        items.refuse()
    return total


def transposed(items: GrowingList) -> list[Any]:
    """`list(zip(*items))`."""
    chunk = segments.whole(items.entries) if items.entries else None
    if not (chunk and isinstance(chunk.item, ContainerPhi) and not chunk.item.layout.is_mutable):
        return list(zip(*items))
    check(items.length > 0, UnsupportedError, "zip(*items) of a list that has not grown")
    columns = iter(columns_of(chunk))
    parts = ((phi, [next(columns) for _ in row_types(phi)]) for phi in chunk.item.items)
    return [LongTuple([chunk_of(*part)]) for part in parts]


def unpacked(items: GrowingList, wanted: int) -> list[Any]:
    """The values for an assignment to `wanted` targets."""
    require(items.length >= wanted, ValueError, f"not enough values to unpack (expected {wanted})")
    require(items.length <= wanted, ValueError, f"too many values to unpack (expected {wanted})")
    return [_at(items, n) for n in range(wanted)]


METHODS: dict[str, Callable[..., Any]] = {
    "__getitem__": get_item,
    "__setitem__": set_item,
    "__delitem__": delete_item,
    "__add__": concatenated,
    "__radd__": lambda items, others: concatenated(others, items),
    "__iadd__": _extended,
    "__mul__": repeated,
    "__rmul__": repeated,
    "__imul__": _repeat,
    "__eq__": equals,
    "__ne__": _differs,
    "clear": lambda items: items.replace([]),
    "copy": lambda items: _new(items.entries),
    "index": index_of,
    **{
        function.__name__: function
        for function in (
            contains,
            count,
            extend,
            insert,
            pop,
            remove,
            reverse,
            sort,
            is_indexable,
            indexed,
            fixed_length,
        )
    },
}

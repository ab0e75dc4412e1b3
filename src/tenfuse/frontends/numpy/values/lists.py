"""Lists that grow in a loop or a branch on run-time values, such as a history of residuals.

Where paths meet, the items that were appended become one `Run`: buffers with a row for each item.
A capture that goes wrong after that is tried again with ordinary lists, and so with unrolling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, cast, check, full, reshaped
from tenfuse.decompositions.extents import any_size, bind, is_integer, upper_bound
from tenfuse.decompositions.slicing import span
from tenfuse.errors import LimitError, UnsupportedError
from tenfuse.frontends.numpy.values.containers import taken_apart
from tenfuse.frontends.numpy.values.exactness import exactly
from tenfuse.frontends.numpy.values.phi import (
    Array,
    Conflict,
    Container,
    Form,
    Leaf,
    Scalar,
    Slots,
    as_value,
    converted_back,
    is_number,
    scalar_form,
)
from tenfuse.frontends.numpy.values.proxies import GrowingList, Run, length_of, session
from tenfuse.frontends.numpy.values.undo_log import DEAD, Journal, Place, contents_differ
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, interval, product, provably_le
from tenfuse.ops import Empty, Update
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.trace import emit

_MOST_ITEMS, _MOST_BYTES = 2**24, 2**31  # Address space, of which only what is used is touched.
_MOST_SEGMENTS = 16


@dataclass
class Stacked(Array):
    """A list of like items that nothing else refers to, kept only as the array that it spells."""


def _item_form(items: Sequence[Any]) -> Form:
    first = items[0]
    if all(map(is_number, items)):
        return scalar_form(items)
    if all(isinstance(item, Stacked) and item == first for item in items):
        return first  # type: ignore[no-any-return]
    if all(type(x) is FakeArray and x.is_fixed and (x.ndim < 2 or x.is_packed("C")) for x in items):
        if len({(x.dtype, x.extents) for x in items}) == 1:
            return Array(ArrayType(first.dtype, first.extents), (), True)
    elif all(isinstance(item, tuple) and item for item in items):
        parts: list[Any] = list(map(taken_apart, items))
        if all(part[0] == parts[0][0] for part in parts):
            return Container(parts[0][0], list(map(_item_form, zip(*items))))
    raise Conflict("growing by items that are not numbers or arrays of one kind")


def _leaf_types(form: Form) -> list[ArrayType]:
    if isinstance(form, Container):
        return [type_ for item in form.items for type_ in _leaf_types(item)]
    if isinstance(form, Scalar):
        return [ArrayType(form.dtype, ()), *[ArrayType(INT64, ())] * (len(form.types) > 1)]
    assert isinstance(form, Array)
    return [form.type]


def _holds(form: Form, kind: type[Form]) -> bool:
    if isinstance(form, Container):
        return any(_holds(item, kind) for item in form.items)
    return isinstance(form, kind)


def _arrays_in(item: Any) -> list[FakeArray]:
    if isinstance(item, tuple):
        return [array for part in item for array in _arrays_in(part)]
    return [item] if type(item) is FakeArray else []


@dataclass
class Series(Form):
    """A list: the `prefix` that it always had, and a run of from `least` to `most` further items.

    `had` of the run's items were there before the region. If `added` is set, it is the exact count.
    """

    prefix: list[Any] = field(compare=False)
    samples: tuple[Any, ...] = field(compare=False)
    item: Form
    had: Size
    least: int
    most: int
    room: int  # The least that the buffers must hold, whatever is added here.
    is_private: bool
    added: Size | None = None

    @staticmethod
    def of(place: Place, values: Sequence[Any], journal: Journal) -> Series | None:
        """The form of a list that has only been appended to, or else None."""
        capture, before = session(), journal.before[place]
        if not (isinstance(place.holder, GrowingList) and capture.inputs.plan.lists_grow):
            return None
        prefix = before[: next((n for n, x in enumerate(before) if isinstance(x, Run)), None)]
        if any(value is DEAD or contents_differ(value[: len(prefix)], prefix) for value in values):
            return None
        tails = [value[len(prefix) :] for value in values]
        runs = [x for tail in tails for x in tail if isinstance(x, Run)]
        if not runs and len(set(map(len, tails))) == 1:
            return None
        items = [x for tail in tails for x in tail if not isinstance(x, Run)]
        samples = {id(x): x for x in [*items, *(x for run in runs for x in run.samples)]}
        form, had = _item_form([*samples.values()]), length_of(before[len(prefix) :])
        arrays = [array for item in items for array in _arrays_in(item)]
        is_private = len({array.storage for array in arrays}) == len(arrays) and all(
            not journal.predates(array.storage)
            and array.storage.value.node
            and len(list(capture.aliases.of(array))) == 1
            for array in arrays
        )
        capture.lists.has_runs = True
        capture.aliases.keep(arrays)
        spans = [interval(length_of(tail) - had) for tail in tails]
        return Series(
            prefix,
            (*samples.values(),),
            form,
            had,
            max(int(min(low for low, _ in spans)), 0),
            int(max(high for _, high in spans)),
            max((upper_bound(run.buffers[0].shape[0]) for run in runs), default=0),
            bool(is_private) and all(run.is_private for run in runs),
        )

    def repeated(self, growth: Size, trips: Size, done: Size, exact: bool) -> Series:
        """The form after `done` of at most `trips` trips, in each of which it gains `growth`."""
        each, limit = max(upper_bound(growth), 0), self._limit
        total = upper_bound(self.had) + upper_bound(trips) * each
        exact &= isinstance(growth, int) and total <= limit
        most, room = min(upper_bound(done) * each, limit), max(self.room, min(total, limit))
        return replace(self, least=0, most=most, room=room, added=done * growth if exact else None)

    @property
    def _limit(self) -> int:
        types = _leaf_types(self.item)
        nbytes = sum(upper_bound(product(shape)) * dtype.itemsize for dtype, shape in types)
        return min(_MOST_ITEMS, _MOST_BYTES // max(nbytes, 1))

    def flatten(self, value: Any, slots: Slots) -> list[Leaf]:
        capacity = max(self.room, min(upper_bound(self.had) + self.most, self._limit), 1)
        types = [ArrayType(dtype, (capacity, *shape)) for dtype, shape in _leaf_types(self.item)]
        tail = value[len(self.prefix) :]
        total, count = length_of(tail), length_of([])
        if not provably_le(total, capacity):
            message = f"a list that grows in compiled code has room for {capacity:,} such items"
            check(number(total) <= capacity, LimitError, message)
        run = tail[0] if tail else None
        if isinstance(run, Run) and (run.item, run.buffers[0].type) == (self.item, types[0]):
            buffers, count, tail = list(run.buffers), run.count, tail[1:]
        else:
            buffers = [session().emit(Empty(type_)).outputs[0] for type_ in types]
        for entry in tail:
            if isinstance(entry, Run):
                rows = _widened(entry.item, self.item, iter(_columns(entry)))
            else:
                session().aliases.keep(_arrays_in(entry))
                leaves = self.item.flatten(entry, Slots())
                rows = [FakeArray.holding(as_value(leaf))[None] for leaf in leaves]
            for position, row in enumerate(rows):
                first, *others = index_of(row.extents)
                index_map = IndexMap(row.extents, (first + count, *others))
                buffers[position] = emit(Update(index_map), buffers[position], row.value)
            count += rows[0].extents[0]
        return [*buffers, cast(number(total - self.had), INT64).value]

    def build(self, leaves: Iterator[Any], slots: Slots) -> Any:
        buffers = tuple(next(leaves) for _ in _leaf_types(self.item))
        counted = FakeNumber(next(leaves))
        added = bind(counted, self.least, self.most) if self.added is None else self.added
        run = Run(self.item, self.samples, buffers, self.had + added, self.is_private)
        return [*self.prefix, run]


def _columns(run: Run) -> list[Any]:
    return [span(FakeArray.holding(buffer), 0, 0, run.count) for buffer in run.buffers]


def _widened(old: Form, new: Form, columns: Iterator[Any]) -> list[Any]:
    """A run's columns, for when numbers of further types join its items."""
    if isinstance(old, Container) and isinstance(new, Container):
        return [each for pair in zip(old.items, new.items) for each in _widened(*pair, columns)]
    if old == new:
        return [next(columns) for _ in _leaf_types(old)]
    if not (isinstance(old, Scalar) and isinstance(new, Scalar) and {*old.types} < {*new.types}):
        raise Conflict("the items that a list grows by change their type")
    values = exactly(next(columns), new.dtype)
    tags = next(columns) if len(old.types) > 1 else full(values.extents, 0)
    return [values, as_array([*map(new.types.index, old.types)]).take(tags, mode="clip")]


def _as_rows(form: Form, columns: Iterator[Any]) -> Any:
    """What `np.array` makes of a run's items."""
    if isinstance(form, Container):
        return np.stack([_as_rows(item, columns) for item in form.items], axis=1)
    column = next(columns)
    if isinstance(form, Scalar) and len(form.types) > 1:
        tags, dtypes = next(columns), list(map(np.dtype, form.types))
        if set(dtypes) != {form.dtype}:
            if np.result_type(*dtypes) != form.dtype:
                raise UnsupportedError("an array of numbers whose types depend on run-time values")
            widest = [n for n, dtype in enumerate(dtypes) if dtype == form.dtype]
            message = "the dtype of an array made from a list depends on run-time values"
            check(np.isin(tags, widest).any() | (tags.size == 0), UnsupportedError, message)
    return column


def realised(form: Form, columns: Iterator[Any]) -> list[Any]:
    """A run's real items, from the real rows of its buffers."""
    if isinstance(form, Container):
        parts = [realised(item, columns) for item in form.items]
        return list(map(form.layout.realise, *parts))
    column = next(columns)
    if not isinstance(form, Scalar):
        return list(map(np.array, column))
    if len(form.types) == 1:
        return column.tolist() if form.weak else list(column)
    return [converted_back(form.types[n], x) for x, n in zip(column.tolist(), next(columns))]


class Lists:
    """What a program can do with a list that holds runs, besides appending to it."""

    def __init__(self) -> None:
        self.has_runs = False
        self.has_copies = False  # Whether the program holds arrays that stand for a run's items.

    def item(self, entries: GrowingList, index: Any) -> Any:
        segments, total = list.copy(entries), number(length_of(entries))
        if not is_integer(index) or len(segments) > _MOST_SEGMENTS:
            entries.refuse()
        index = number(any_size(index))
        check((index >= -total) & (index < total), IndexError, "list index out of range")
        index = session().flow.choose(index < 0, lambda: index + total, lambda: index)
        return self._found(segments, index)

    def _found(self, segments: list[Any], index: Any) -> Any:
        *earlier, last = segments
        start = number(length_of(earlier))

        def in_last() -> Any:
            if not isinstance(last, Run):
                return last
            if _holds(last.item, Stacked):
                raise UnsupportedError("an item of a long list of lists is not supported")
            rows = (FakeArray.holding(buffer)[index - start] for buffer in last.buffers)
            slots = Slots()
            item = last.item.build((row.value for row in rows), slots)
            self.has_copies |= bool(slots.arrays)
            session().aliases.keep(slots.arrays)
            return item

        is_last = not earlier or index >= start
        return session().flow.choose(is_last, in_last, lambda: self._found(earlier, index))

    def as_array(self, entries: GrowingList) -> Any:
        pieces = [
            _as_rows(x.item, iter(_columns(x))) if isinstance(x, Run) else self._row(x)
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
        is_growing = isinstance(item, GrowingList) and item.has_runs
        return (self.as_array(item) if is_growing else as_array(item))[None]

    def stacked(self, item: Any) -> Run:
        """A list that is only ever going to be a row of an array, as a run of one."""
        row = self._row(item)
        if not row.is_fixed:
            raise UnsupportedError("a list of lists whose lengths are known only at run time")
        form = Stacked(ArrayType(row.dtype, row.extents[1:]), (), True)
        self.has_runs = True
        return Run(form, (form,), (row.value,), 1, True)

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

    def leaving(self, run: Run) -> list[Value]:
        """The graph's results from which `realised` makes a run's items."""
        if _holds(run.item, Stacked) or not run.is_private:
            raise UnsupportedError("this list, which has grown, cannot leave compiled code")
        self.has_copies |= _holds(run.item, Array)
        return [column.value for column in _columns(run)]

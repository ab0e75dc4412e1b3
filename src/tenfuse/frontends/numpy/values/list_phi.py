"""The phi of a list that grows in a loop or a branch, such as a history of residuals.

Where paths meet, the items that were appended become one `Run`: buffers with a row for each item.
A capture that fails after that is tried again with ordinary lists, and so with unrolling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenfuse.decompositions.basics import as_array, cast, check, full
from tenfuse.decompositions.extents import bind, upper_bound
from tenfuse.decompositions.slicing import span
from tenfuse.errors import LimitError
from tenfuse.frontends.numpy.values.containers import taken_apart
from tenfuse.frontends.numpy.values.current import session
from tenfuse.frontends.numpy.values.exactness import exactly
from tenfuse.frontends.numpy.values.locations import DEAD, Place, contents_differ
from tenfuse.frontends.numpy.values.phi import (
    Array,
    Conflict,
    Container,
    Form,
    Leaf,
    Scalar,
    Slots,
    as_value,
    scalar_form,
)
from tenfuse.frontends.numpy.values.proxies import GrowingList, Run, length_of
from tenfuse.frontends.numpy.values.undo_log import Journal
from tenfuse.frontends.numpy.values.unions import is_number
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, interval, product, provably_le
from tenfuse.ops import Empty, Update
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.trace import emit

_MOST_ITEMS, _MOST_BYTES = 2**24, 2**31  # Address space, of which only what is used is touched.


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
        value, tag = ArrayType(form.dtype, ()), ArrayType(INT64, ())
        return [value, tag] if len(form.types) > 1 else [value]
    assert isinstance(form, Array)
    return [form.type]


def _arrays_in(item: Any) -> list[FakeArray]:
    return [leaf for leaf in SEQUENCES.leaves(item) if type(leaf) is FakeArray]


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
                rows = _widened(entry.item, self.item, iter(columns_of(entry)))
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


def columns_of(run: Run) -> list[Any]:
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

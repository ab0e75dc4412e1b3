"""Arrays that share memory on some runs only, as after `if c: x = x / 2` or `a, b = b, a`.

A variable that may hold several arrays gets memory of its own, with a link to each array that it
may stand for. A write to either end is repeated on the other when the link's flag holds. Where
nothing looks at the other end again, that repetition is dead code and costs nothing.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenfuse.decompositions.basics import as_array, check
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.inputs import GraphInputs
from tenfuse.frontends.numpy.values.undo_log import Savepoint, UndoLog
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import interval
from tenfuse.ops import Branch
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import Trace


class AliasTarget(NamedTuple):
    """A part of a storage. `index_map` is None if it is not known which part."""

    storage: Storage
    index_map: IndexMap | None
    writeable: bool = True
    # Whether the array is surely another object than the one that owns the memory.
    is_view: bool = False

    def array(self) -> FakeArray:
        if self.index_map is None:
            current_context().lists.hold_as_data(views_of(self.storage))
            raise UnsupportedError(
                "an array is written or returned, and which view it is depends on run-time values"
            )
        return FakeArray(self.storage, self.index_map, self.writeable)


def views_of(storage: Storage) -> Hashable:
    """The site by which a plan has joins keep the views of such arrays, and not copy them."""
    return "views", storage.value.type


def may_overlap(a: AliasTarget, b: AliasTarget) -> bool:
    if a.storage is not b.storage or a.index_map is None or b.index_map is None:
        return a.storage is b.storage
    spans = zip(map(interval, a.index_map.index), map(interval, b.index_map.index))
    return all(first[0] <= second[1] and second[0] <= first[1] for first, second in spans)


class AliasLink(NamedTuple):
    """When `flag` holds, all of `copy` is `target`. Links from one join have one `group`."""

    copy: Storage
    target: AliasTarget
    flag: Any
    group: object


@dataclass
class Deferral:
    """A loop that puts off updating the aliases made before it, on the guess that it reads none."""

    savepoint: Savepoint
    stale: set[Storage] = field(default_factory=set)
    writers: set[Storage] = field(default_factory=set)


class Aliases:
    def __init__(self, trace: Trace, undo_log: UndoLog, inputs: GraphInputs) -> None:
        self.trace, self.undo_log, self.inputs = trace, undo_log, inputs
        # For each copy that a join made, the array that the program holds.
        self.joined: dict[Storage, FakeArray] = {}
        # The links in scope, oldest first. They are transitively closed.
        self.links: list[AliasLink] = []
        self.deferrals: list[Deferral] = []
        # Pairs of arrays that are one object when a flag holds.
        self.identities: list[tuple[FakeArray, FakeArray, Any]] = []
        self.written: dict[Storage, None] = {}
        # A list that has grown holds copies of its arrays, so those must not change any more. An
        # array that a join makes from one of them gets a link to `in_a_list`.
        self.in_a_list = AliasTarget(Storage(Value(ArrayType(BOOL, ())), (), trace.graph), None)
        self.kept = {self.in_a_list.storage}

    def keep(self, arrays: Iterable[FakeArray]) -> None:
        self.kept.update(target.storage for array in arrays for target, _, _ in self.of(array))

    def link(self, copy: Storage, view: FakeArray, flag: Any) -> None:
        """Notes that `copy` is `view` when `flag` holds, as a reshape is at some run-time sizes."""
        group = object()
        self.links += [
            AliasLink(copy, target._replace(index_map=None), also, group)
            if flag is None
            else AliasLink(copy, target, flag & also, group)
            for target, also, _ in self.of(view)
        ]

    def of(self, array: FakeArray, held: Any = None) -> Iterator[tuple[AliasTarget, Any, object]]:
        """Each target that `array` may be, with its flag and group. The first is `array` itself.

        If `array` is a transposed form of the program's own object, `held` is that object.
        """
        held = array if held is None else held
        index_map = None if array.part else array.index_map
        given = [member for _, member in self.inputs.members_of(array.storage)]
        is_view = bool(given) and not any(x is held for x in given)
        yield AliasTarget(array.storage, index_map, array.writeable, is_view), True, None
        for copy, target, flag, group in self.links:
            if copy is array.storage:
                if not (index_map and index_map.is_identity(copy.value.shape)):
                    target = target._replace(
                        index_map=target.index_map
                        and index_map
                        and target.index_map.then(index_map)
                    )
                is_view = target.is_view or self.joined.get(copy) is not held
                yield target._replace(is_view=is_view), flag, group

    def propagate_writes(self) -> None:
        """Repeats the latest writes on whatever may be the same memory."""
        written, self.written = self.written, {}
        linked = (link.target.storage for link in self.links if link.copy in written)
        if not self.kept.isdisjoint([*written, *linked]):
            if current_context().lists.may_hold_arrays():
                current_context().lists.hold_in_pools(written)
                raise UnsupportedError(
                    "an array is written while a list that has grown holds it: append a copy"
                )
            self.kept = {self.in_a_list.storage}
            self.links = [link for link in self.links if link.target.storage not in self.kept]
        for storage in written if self.links else ():
            own = [link for link in self.links if link.copy is storage]
            changed = {storage, *(link.target.storage for link in own)}
            group = own[0].group if own else None
            for link in own:
                if not self._deferred(link.target.storage, storage):
                    self._repeat(link.flag, link.target.array(), FakeArray.holding(storage.value))
            for link in self.links:
                through = link.target.storage
                # Copies from one join have direct links to each other, so this path adds nothing.
                if through is not storage and (through not in changed or link.group is group):
                    continue
                if link.copy is storage or self._deferred(link.copy, storage):
                    continue
                # The arrays of one loop have direct links too, but a writer from before the loop
                # has none to them. Reading the stale array here makes the loop give up its
                # deferral.
                stale_in = (each for each in self.deferrals if through in each.stale)
                if all(deferral.savepoint.predates(storage) for deferral in stale_in):
                    whole = FakeArray(link.copy, IndexMap.identity(link.copy.value.shape))
                    self._repeat(link.flag, whole, link.target.array())
        self.written.clear()

    def _deferred(self, storage: Storage, writer: Storage) -> bool:
        if not (self.deferrals and self.deferrals[-1].savepoint.predates(storage)):
            return False
        self.deferrals[-1].stale.add(storage)
        self.deferrals[-1].writers.add(writer)
        return True

    def _repeat(self, flag: Any, destination: FakeArray, source: FakeArray) -> None:
        if not destination.writeable:
            check(flag ^ True, ValueError, "assignment destination is read-only")
            return
        storage, old = destination.storage, destination.storage.value
        self.undo_log.before_write(storage)
        arms = [self.undo_log.region(), self.undo_log.region()]
        with self.trace.inside(arms[0]):
            # The two shapes may be different expressions, but are equal when the flag holds.
            destination.store(source.view_through(IndexMap.identity(destination.extents)).value)
        arms[0].results, arms[1].results = [storage.value], [old]
        branch = self.trace.emit(Branch((old.type,)), as_array(flag).value, regions=arms)
        (storage.value,) = branch.outputs

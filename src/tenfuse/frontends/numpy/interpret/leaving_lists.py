"""The epilogue's code for containers that are held as data, and the guards that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values import proxies
from tenfuse.frontends.numpy.values.columns import StackedListPhi, columns_of, holds, holds_objects
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.inputs import is_written
from tenfuse.frontends.numpy.values.list_heap import Heap, realised_heap
from tenfuse.frontends.numpy.values.list_inputs import are_apart, are_distinct
from tenfuse.frontends.numpy.values.list_outputs import leaving, realised, without_heaps
from tenfuse.frontends.numpy.values.phi import ArrayPhi
from tenfuse.frontends.numpy.values.pooled import PoolStorage
from tenfuse.frontends.numpy.values.proxies import GrowingList, HeapList, ListChunk
from tenfuse.tracing.array import FakeArray

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.epilogue import Epilogue


@dataclass(eq=False)
class RealLists:
    """Stands for the real lists with which a heap started."""

    heap: Heap


class LeavingLists:
    def __init__(self, epilogue: Epilogue) -> None:
        self._epilogue, self._context = epilogue, epilogue.interpreter
        # The arrays that leave as the very items of lists, by their ids.
        self.items: set[int] = set()
        self._collections: list[proxies.Collection] = []
        self._has_arrays = False  # Whether a chunk of arrays or records leaves.
        self._held: set[Any] = set()
        self._records = 0  # How many of the records in chunks leave by themselves.
        self._alone: FakeArray | None = None  # The one item that leaves without its list.

    def without_items(self, reached: list[Any], reach: Callable[[Any], list[Any]]) -> list[Any]:
        """Takes the arrays that were read from chunks out of what leaves, and adds their lists."""
        reads = self._context.lists.reads
        found = {id(x): reads[id(x)] for x in reached if id(x) in reads}
        if len(found) == 1 and not any(
            isinstance(x, ListChunk) and holds(x.item, ArrayPhi) for x in reached
        ):
            ((array, entries, _),) = found.values()
            if all(x.is_private for x in entries if isinstance(x, ListChunk)):
                self._alone = array
                return reached
        self.items = set(found)
        lists = [x for _, entries, _ in found.values() for x in reach(entries)]
        return [x for x in reached if id(x) not in found] + lists

    def item_code(self, array: FakeArray) -> str:
        _, entries, at = self._context.lists.reads[id(array)]
        return f"{self.code(GrowingList(entries))}[{self._epilogue.size_of(at)}]"

    def code(self, value: Any) -> str:
        code_of, constant = self._epilogue.code_of, self._epilogue.constant
        match value:
            case ListChunk():
                return self._chunk(value)
            case RealLists(heap):
                return f"list({heap.source or ''})"
            case Heap():
                if value.source and not value.has_changed:
                    return f"list({value.source})"
                parts = map(code_of, (value.rows, value.pool, RealLists(value)))
                return f"{constant(realised_heap)}({', '.join(parts)})"
            case HeapList():
                return (
                    f"{code_of(value.heap)}[{self._epilogue.result_of(as_array(value.row).value)}]"
                )
            case GrowingList():
                entries = (
                    "*" * isinstance(x, ListChunk) + code_of(x) + ", " for x in value.entries
                )
                return ("({})" if isinstance(value, proxies.LongTuple) else "[{}]").format(
                    "".join(entries)
                )
        self._collections.append(value)
        if len(self._collections) > 1 and any(x.is_joined for x in self._collections):
            raise UnsupportedError(
                "two dicts or sets that may be one are returned: copy one of them"
            )
        make, parts = value.leaving()
        return f"{constant(make)}({', '.join(map(code_of, parts))})"

    def _chunk(self, chunk: ListChunk) -> str:
        epilogue, has_arrays = self._epilogue, holds_objects(chunk.item)
        if chunk.source:
            return f"list({chunk.source})"
        if holds(chunk.item, StackedListPhi):
            self._context.lists.unstack()
        if has_arrays and not (chunk.is_private and self._held.isdisjoint(chunk.held)):
            raise UnsupportedError(
                "a list of shared arrays or objects cannot leave compiled code: copy them"
            )
        self._has_arrays |= has_arrays
        self._held |= chunk.held
        parts = (
            epilogue.result_of(x.value) if isinstance(x, FakeArray) else epilogue.code_of(x)
            for x in leaving(chunk.item, iter(columns_of(chunk)))
        )
        phi = epilogue.constant(without_heaps(chunk.item))
        return f"{epilogue.constant(realised)}({phi}, iter([{', '.join(parts)}]))"

    def note(self, container: Any) -> None:
        self._records += id(container) in self._context.lists.records

    def check(self, arrays: Collection[FakeArray]) -> None:
        """Refuses what would not share memory as it does eagerly, given the `arrays` that leave."""
        context = self._context
        targets = (target for array in arrays for target, _, _ in context.aliases.of(array))
        if any(isinstance(target.storage, PoolStorage) for target in targets):
            raise UnsupportedError("an array in a list that is written leaves without it: copy it")
        others = (array for array in arrays if array is not self._alone)
        storages = {
            target.storage for array in others for target, _, _ in context.aliases.of(array)
        }
        if (self._has_arrays or context.lists.copies) and storages & context.aliases.kept:
            raise UnsupportedError("an array may be an item of a list that has grown: copy it")
        if self._records + self._has_arrays > 1 and self._records:
            raise UnsupportedError(
                "a dict or object may be an item of a list that has grown: copy it"
            )
        for source in context.lists.stacked_inputs:
            for entry in filter(is_written, context.inputs.all):
                for array, _ in entry.members:
                    self._require(
                        are_apart, [source, array], f"{array.path} is apart from {source.path}"
                    )
        heaps = [heap for heap in context.lists.heaps.values() if heap.source]
        if heaps and self._epilogue.changed:
            self._require_distinct(
                [heap.source for heap in heaps if heap.source], any(x.has_changed for x in heaps)
            )

    def _require_distinct(self, groups: list[ValueSource], have_changed: bool) -> None:
        """A real list must not change under one name, and be held under another."""
        sources, guards = self._context.sources, self._context.guards
        lists = [x for x in map(sources.source_of, sources.lists) if x]
        changed = [x for x in lists if x in self._epilogue.changed]
        if others := lists if have_changed else changed:
            listed = guards.read(f"[{', '.join(x.name for x in others)}]", "the other lists")
            claim = "no list that changes is also an item of a list of lists"
            self._require(are_distinct if have_changed else _are_absent, [listed, *groups], claim)

    def _require(self, test: Callable[..., bool], sources: list[ValueSource], claim: str) -> None:
        if not test(*(source.value for source in sources)):
            raise UnsupportedError(f"compiled code needs that {claim}: pass copies")
        guards = self._context.guards
        guards.require(f"{guards.constant(test)}({', '.join(x.name for x in sources)})", claim)


def _are_absent(wanted: list[Any], *groups: list[Any]) -> bool:
    ids = set(map(id, wanted))
    return all(ids.isdisjoint(map(id, group)) for group in groups)


def refill(container: Any, contents: Any) -> None:
    """Gives a real dict, set or deque other contents. A loop over a dict's keys can go on."""
    if not isinstance(container, dict):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(contents)
        return
    if list(islice(contents, len(container))) != list(container):
        container.clear()
    (dict if isinstance(container, Counter) else type(container)).update(container, contents)

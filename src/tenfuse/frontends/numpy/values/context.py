"""The state of one capture, which every part of the front end shares."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np

from tenfuse.decompositions import Table
from tenfuse.decompositions.basics import as_array
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.values.aliases import Aliases
from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.frontends.numpy.values.identities import Identities
from tenfuse.frontends.numpy.values.inputs import GraphInputs
from tenfuse.frontends.numpy.values.lists import Lists
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.plan import CallSite, CapturePlan
from tenfuse.frontends.numpy.values.proxies import ObjectProxy
from tenfuse.frontends.numpy.values.size_caches import SizeCaches
from tenfuse.frontends.numpy.values.sources import Sources
from tenfuse.frontends.numpy.values.undo_log import Savepoint, UndoLog
from tenfuse.frontends.numpy.values.union_ops import apply_to_unions
from tenfuse.frontends.numpy.values.user_lines import running_line
from tenfuse.runtime.contracts import Contract, Outcome
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import Trace

_Rule = Callable[..., Any]


class Evaluator(Protocol):
    """What the lower layers ask of the interpreter. Each of these may run the user's code."""

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any: ...

    def choose(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """`then() if test else otherwise()`, where `test` may be a run-time value."""

    def takes_variant(self, is_needed: bool) -> bool:
        """Whether a join may make a variant now."""

    def raise_after_effects(self, error: Exception) -> None:
        """Leaves the program's own `error` to the run, if checks or effects must come first."""

    def get_attribute(self, owner: Any, name: str) -> Any: ...

    def call_special(self, instance: ObjectProxy | OpaqueObject, name: str, *operands: Any) -> Any:
        """Calls a method such as `__add__` on an object of the user's or of a library's."""


class HostObjects(dict[Any, Any]):
    """Real objects by slot. A thread that has asked for its own copy of one gets that."""

    def __getitem__(self, slot: Any) -> Any:
        own = threading.get_ident(), slot
        return super().__getitem__(own if own in self else slot)

    def for_this_thread(self, slot: int) -> Any:
        if (own := (threading.get_ident(), slot)) not in self:
            self[own] = copy.deepcopy(self[slot])
        return self[slot]


class RunObjects:
    """The objects of an engine that runs with no transaction. Each thread makes its own."""

    def __init__(self, shared: HostObjects) -> None:
        self._shared = shared

    def __getitem__(self, slot: int) -> Any:
        return self._shared[slot]

    def __setitem__(self, slot: int, real: Any) -> None:
        self._shared[threading.get_ident(), slot] = real

    def update(self, pairs: Iterable[tuple[int, Any]]) -> None:
        for slot, real in pairs:
            self[slot] = real


class TracingContext(Trace):
    """A trace, with the guards, proxies, aliases and undo log of the program that it records."""

    def __init__(
        self,
        evaluator: Evaluator,
        table: Table,
        plan: CapturePlan,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        super().__init__(_TrackedTable(table, self._decompose), running_line)
        self.evaluator = evaluator
        self.guards = Guards(args, kwargs)
        self.inputs = GraphInputs(self, self.guards, plan)
        self.sources = Sources(self.guards, self.inputs)
        self.undo_log = UndoLog(self.graph)
        self.aliases = Aliases(self, self.undo_log, self.inputs)
        self.identities = Identities(self.undo_log)
        self.lists: Lists = Lists()
        self.size_caches = SizeCaches()
        self.before_write = self._note_write
        self.has_unions = False  # Whether some number's type depends on the path.
        self.has_deferred_objects = False  # Whether `plan.defers_objects` has mattered.
        self.operator_depth = 0  # How many decompositions are running for the user's current line.
        # Counts of the nodes so far, of those with effects, and of the writes to arrays.
        self.emitted = self.effects = self.writes = 0
        # If set, it gives operators another meaning than Python's, as Numba does.
        self.dialect: _Rule | None = None

        self.slots: list[OpaqueObject] = []  # The real objects that host calls use.
        self.host_objects = HostObjects()  # A sample of the object in each slot.
        self.opaque: set[str] = set()  # The labels of the calls that `register_fake` allows.
        # Whether the code relies on the loggers' levels at its start, and whether it changes them.
        self.assumes_log_levels = self.sets_log_levels = False
        self.at_end: list[Callable[[], None]] = []  # What to emit when the outermost call returns.
        # Gives the real array behind a fake that comes from a few constants alone; else None.
        self.constant_of: Callable[[Any], Any] = lambda fake: None
        # Gives the phi of a location's values if they are library objects; else None.
        self.object_phi: Callable[[Any, Savepoint], Any] = lambda values, savepoint: None
        self.borrowed: dict[Storage, str] = {}  # Copies of arrays that library objects hold.
        # For each library call's contract, its site and the trial's outcome.
        self.guesses: dict[Contract, tuple[CallSite, Outcome]] = {}

    def _decompose(self, name: str, rule: _Rule, /, *args: Any, **keywords: Any) -> Any:
        self.operator_depth += 1
        try:
            if self.lists.has_chunks and self.operator_depth == 1:
                args, keywords = self.lists.as_operands((args, keywords))
            if self.dialect and self.operator_depth == 1:
                return self.dialect(name, partial(self._applied, name, rule), *args, **keywords)
            return self._applied(name, rule, *args, **keywords)
        finally:
            self.operator_depth -= 1

    def _applied(self, name: str, rule: _Rule, /, *args: Any, **keywords: Any) -> Any:
        if self.has_unions:
            return apply_to_unions(name, rule, *args, **keywords)
        return rule(*args, **keywords)

    @contextmanager
    def scratch(self) -> Iterator[Savepoint]:
        """Runs code speculatively: what it records and writes is thrown away."""
        aliases, counts = self.aliases, (self.emitted, self.effects, self.writes)
        links, written = aliases.links, aliases.written
        aliases.links, aliases.written = list(links), {}
        savepoint = self.undo_log.open([])
        try:
            with self.inside(self.undo_log.region()):
                yield savepoint
        finally:
            savepoint.roll_back()
            savepoint.release()
            aliases.links, aliases.written = links, written
            self.emitted, self.effects, self.writes = counts

    def _note_write(self, storage: Storage) -> None:
        if path := self.size_caches.memoised.get(storage):
            raise UnsupportedError(f"a write to an array that {path} has cached is not supported")
        if label := self.borrowed.get(storage):
            raise FinalRefusal(
                f"the program writes to {label}, which its object holds: copy it first"
            )
        self.writes += 1
        self.undo_log.before_write(storage)
        self.aliases.written[storage] = None

    def may_share(self, copy: FakeArray, view: FakeArray, flag: Any) -> None:
        # With no flag, a link refuses later writes. A nested operator's result needs none, since
        # it is a temporary of the outer decomposition and is gone before anything is written.
        if flag is not None or self.operator_depth == 1:
            self.aliases.link(copy.storage, view, flag)

    def may_be(self, array: FakeArray, other: FakeArray, flag: Any) -> None:
        self.aliases.identities.append((array, other, flag))

    def faked(self, value: Any) -> Any:
        """`value`, or a fake for it if it is a real array, which a program must never hold."""
        if type(value) is not np.ndarray:
            return value
        constant = as_array(value)
        storage = Storage.holding(constant.storage.value)
        return FakeArray(storage, constant.index_map, constant.writeable)

    def slot_of(self, opaque: OpaqueObject, is_leaving: bool = True) -> int:
        """The slot in which host calls find a real object. The first use allots it.

        An object `is_leaving` if it is handed to Python that may keep it.
        """
        if is_leaving:
            opaque.before_leaving()
        slot = next((n for n, known in enumerate(self.slots) if known is opaque), None)
        if slot is None:
            slot = len(self.slots)
            self.slots.append(opaque)
        self.host_objects[slot] = opaque.sample
        return slot


class _TrackedTable(Mapping[str, _Rule]):
    """A table of decompositions whose every call goes through `decompose(name, rule, ...)`."""

    def __init__(self, table: Table, decompose: _Rule) -> None:
        self._table, self._decompose = table, decompose

    def __getitem__(self, name: str) -> _Rule:
        rule = self._table[name]
        tracked = partial(self._decompose, name, rule)
        tracked.__wrapped__ = rule  # type: ignore[attr-defined]  # For `inspect.signature`.
        return tracked

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

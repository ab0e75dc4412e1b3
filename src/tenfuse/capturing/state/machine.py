"""Captures a program with state, once for each phase that its calls can reach.

A capture starts from its phase's state, with hidden parameters for all that varies. Each path
through it ends by storing the state that it leaves, and the number of that state's phase. A phase
that must widen to take that state in is captured again, and so are those that lead to it.

    self.h = x if self.h is None else self.h + x      phase 0:  h <- x;      phase <- 1
                                                      phase 1:  h <- h + x;  phase <- 1
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenfuse.capturing.signature import ProgramGraph, ProgramSignature
from tenfuse.capturing.state.hidden import HiddenParameters
from tenfuse.capturing.state.holders import Holder, OpaqueState
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.linking import link
from tenfuse.capturing.state.phases import Leaf, Phase, Varying
from tenfuse.capturing.state.snapshot import Snapshot
from tenfuse.capturing.state.structure import Structure, take_apart
from tenfuse.decompositions.basics import as_array
from tenfuse.decompositions.regions import branch
from tenfuse.ir.graph import Graph, GraphError, Value
from tenfuse.ir.sizes import Size, Symbol, symbols_in
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import current_trace

MOST_PHASES = 18  # Each holds its own copy of the program.


class Library(NamedTuple):
    """How to read the arrays and run-time numbers of a front end."""

    is_leaf: Callable[[Any], bool]
    contents: Callable[[Any], Any]  # NumPy's array or a fake, in the leaf's place.
    memory: Callable[[Any], Hashable | None]  # The same for arrays that share memory.


class Restart(BaseException):
    """More state has come to light, so that all captures so far are void."""


class StateMachine:
    """`original` has the ids of the objects that were there before any call.

    `changed` are the holders that calls change, and `written` the memory that they write in place.
    """

    def __init__(self, snapshot: Snapshot, original: frozenset[int], library: Library) -> None:
        self.snapshot, self.original, self.library = snapshot, original, library
        self.changed: dict[Holder, None] = {}
        self.written: set[Hashable] = set()

    def run(
        self, capture: Callable[[Step], ProgramGraph], signature: ProgramSignature
    ) -> ProgramGraph:
        """The whole program. If it needs the values of its integers, those tell phases apart."""
        first: Exception | None = None
        for varying in (Varying(), Varying(ints=False), Varying(shapes=False)):
            try:
                return self._explored(capture, signature, varying)
            except _LaterFailure as failure:
                first = first or failure.error
            except StateError as error:
                raise first or error from None
        assert first
        raise first

    def _explored(
        self, capture: Callable[[Step], ProgramGraph], signature: ProgramSignature, varying: Varying
    ) -> ProgramGraph:
        while True:
            with suppress(Restart):
                return _Exploration(self, varying).run(capture, signature)

    def expect_changes(self, holders: Iterable[Holder]) -> None:
        self.changed.update((each, None) for each in holders if not isinstance(each, OpaqueState))

    def note(self, changed: Sequence[Holder], written: Iterable[Hashable]) -> None:
        """Takes in what a call has changed, and starts again if that is news."""
        if opaque := [holder.path for holder in changed if isinstance(holder, OpaqueState)]:
            raise StateError(opaque, "an engine cannot keep what is inside such an object")
        known = len(self.changed), len(self.written)
        self.expect_changes(changed)
        self.written.update(written)
        if (len(self.changed), len(self.written)) != known:
            raise Restart


class _LaterFailure(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


class _Exploration:
    def __init__(self, machine: StateMachine, varying: Varying) -> None:
        self.machine, self._varying = machine, varying
        self.hidden = HiddenParameters()
        saved, library = machine.snapshot.saved, machine.library
        own = {id(item) for holder in machine.changed for item in saved[holder].values()}
        self._original = machine.original | own
        others = (held.values() for holder, held in saved.items() if holder not in machine.changed)
        kept = (x for items in others for x in _flat(items) if id(x) in machine.original)
        self.elsewhere = {library.memory(x) for x in kept if library.is_leaf(x)} - {None}
        first = {holder: saved[holder] for holder in machine.changed}
        structure = take_apart(first, library.is_leaf, self._original)
        self.first_leaves = self.leaves_of(structure, library, ())
        self.phases = [Phase.of(0, structure, self.first_leaves)]

    def state_now(self) -> Structure:
        contents = {holder: holder.read() for holder in self.machine.changed}
        return take_apart(contents, self.machine.library.is_leaf, self._original)

    def leaves_of(
        self, structure: Structure, library: Library, shared: Container[Hashable]
    ) -> list[Leaf]:
        """`shared` is the memory of leaves that had a sharer when the call began."""
        arrays = {path: x for path, x in structure.leaves.items() if type(x) not in (int, float)}
        memory = {path: library.memory(x) for path, x in arrays.items()}
        users = Counter(memory.values())

        def leaf(path: str, value: Any) -> Leaf:
            if path not in arrays:
                return Leaf(path, value, repr(value))
            own = memory[path]
            is_shared = own is not None and (
                users[own] > 1 or own in self.elsewhere or own in shared
            )
            if is_shared and own in self.machine.written:
                self.hidden.overwritten.add(path)
            identity = id(value) if id(value) in self._original else None
            return Leaf(path, library.contents(value), identity, is_shared)

        return [leaf(path, value) for path, value in structure.leaves.items()]

    def phase_for(self, structure: Structure, leaves: Sequence[Leaf]) -> Phase:
        for phase in self.phases:
            if phase.admits(structure, leaves, self._varying):
                phase.widen(leaves)
                return phase
        if len(self.phases) == MOST_PHASES:
            reason = f"that takes over {MOST_PHASES} forms, as a list that keeps growing does"
            raise StateError((each.path for each in self.machine.snapshot.changes()), reason)
        self.phases.append(Phase.of(len(self.phases), structure, leaves))
        return self.phases[-1]

    def run(
        self, capture: Callable[[Step], ProgramGraph], signature: ProgramSignature
    ) -> ProgramGraph:
        done: dict[Phase, tuple[Step, ProgramGraph]] = {}
        while True:
            reached = [self.phases[0]]
            for phase in reached:
                if phase not in done or not done[phase][0].is_valid:
                    step = Step(self, phase, replace(signature))
                    done[phase] = step, self._captured(capture, step)
                    break
                reached += [each for each in done[phase][0].assumed if each not in reached]
            else:
                break
        for leaf, form in zip(self.first_leaves, self.phases[0].forms):
            self.hidden.start_with(leaf, form)
        sizes = (n for phase in reached for form in phase.forms for n in form.sizes)
        following: dict[Any, list[Size]] = {symbol: [] for n in sizes for symbol in symbols_in(n)}
        for symbol, size in (move for phase in reached for move in done[phase][0].moves):
            following[symbol].append(size)
        return link({phase.number: done[phase][1] for phase in reached}, self.hidden, following)

    def _captured(self, capture: Callable[[Step], ProgramGraph], step: Step) -> ProgramGraph:
        try:
            return capture(step)
        except (StateError, GraphError):
            raise
        except Exception as error:
            forms = zip(step.phase.structure.leaves, step.assumed[step.phase])
            paths = [path for path, form in forms if form.identity is None]
            if not (paths or step.phase.number):
                raise
            paths = paths or [holder.path for holder in self.machine.changed]
            refusal = StateError(paths, f"that call cannot be compiled ({error})")
            refusal.__cause__ = error
            raise _LaterFailure(refusal) from None


class Step:
    """One capture of a phase. Each path through the program calls `begin`, and then `end`."""

    def __init__(self, exploration: _Exploration, phase: Phase, signature: ProgramSignature):
        self._exploration, self._hidden = exploration, exploration.hidden
        self.machine, self.phase, self.signature = exploration.machine, phase, signature
        self.assumed = {phase: phase.forms}  # Its own phase, and those that it leads to.
        self.moves: list[tuple[Symbol, Size]] = []  # Each size of a next state, with its value.
        self._shared: list[tuple[str, Storage, Value, Hashable]] = []

    @property
    def is_valid(self) -> bool:
        return all(phase.forms == forms for phase, forms in self.assumed.items())

    def begin(self, wrap: Callable[[Any, Any], Any], memory: Callable[[Any], Hashable]) -> None:
        """Installs the state. `wrap` gives the program's object for a fake, given one like it."""
        phase, values, self._shared = self.phase, [], []
        phase.is_captured = True
        leaves = zip(phase.structure.leaves.items(), phase.kinds, self.assumed[phase])
        for (path, example), kind, form in leaves:
            if form.identity is not None:
                values.append(example)
            elif form.count is not None:
                values.append(wrap(number(form.count), example))
            else:
                value = self._hidden.load(path, form)
                if isinstance(kind, type):
                    values.append(wrap(FakeNumber(value), example))
                    continue
                array = (FakeScalar if kind[2] else FakeArray).holding(value)  # type: ignore[index]
                values.append(wrap(array, example))
                if form.is_shared:
                    self._shared.append((path, array.storage, value, memory(values[-1])))
        phase.structure.install(values)

    def watches(self, owner: Any) -> bool:
        """Whether a change to this object will be seen, and undone."""
        saved = self.machine.snapshot.saved
        is_old = any(holder.owner is owner for holder in saved)
        return is_old or id(owner) in self.phase.structure.objects

    def fork(self, flag: Any, *endings: Callable[[], None]) -> None:
        """Ends in the first way if `flag` holds, and else in the second."""
        trace, signature, arms = current_trace(), self.signature, []
        before = signature.writes()
        for ending in endings:
            signature.restore(before)
            with trace.inside(Graph()) as region:
                ending()
            arms.append((region, signature.writes()))
        changed = [p for _, writes in arms for p in writes if writes[p] is not before.get(p)]
        changed = list(dict.fromkeys(changed))

        def replay(region: Graph, writes: dict[Value, Value]) -> list[FakeArray]:
            trace.region.nodes += region.nodes
            return [FakeArray.holding(writes.get(p, p)) for p in changed]

        joined = branch(as_array(flag), *(partial(replay, *arm) for arm in arms))
        signature.restore(before | {p: array.value for p, array in zip(changed, joined)})

    def kept(self, memory: Hashable, path: str, contents: Any) -> Value:
        """The parameter for `written` memory, whose elements are `contents` at first."""
        return self._hidden.for_memory(memory, path, contents)

    def write(self, parameter: Value, final: Value) -> None:
        self._hidden.write(self.signature, parameter, final)

    def end(self, library: Library) -> None:
        """Stores the state that the program's objects hold now."""
        exploration = self._exploration
        for path, storage, first, _ in self._shared:
            if storage.value is not first:
                raise StateError([path], "it is written in place, and shares its memory")
        structure = exploration.state_now()
        leaves = exploration.leaves_of(structure, library, {each[-1] for each in self._shared})
        following = exploration.phase_for(structure, leaves)
        self.assumed.setdefault(following, following.forms)
        if not self.is_valid:
            return
        sizes: dict[Size, Size] = {}
        for path, leaf, form in zip(following.structure.leaves, leaves, following.forms):
            if form.identity is None:
                sizes.update(zip(form.sizes, leaf.form.sizes))
            if form.is_stored:
                self._hidden.store(self.signature, path, form, as_array(leaf.contents))
        for own, size in sizes.items():
            for symbol in symbols_in(own):
                self.write(self._hidden.counter(own), as_array(number(size)).value)
                self.moves.append((symbol, size))
        if following is not self.phase:
            self.write(self._hidden.phase, as_array(np.int64(following.number)).value)


def _flat(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from _flat(item) if type(item) is tuple else (item,)

"""Captures `for` and `while`.

A loop's body is captured once with a symbolic counter, and again until the forms of what it
changes stop widening. If that fails, because a type changes or Python needs the index, the first
trip is peeled off, and in the end the whole loop is unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import python_type
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret.branches import ONWARD, Block, Exit, Jump, tidied
from tenfuse.frontends.numpy.interpret.sequences import Walk, walk_of
from tenfuse.frontends.numpy.values.aliases import Deferral
from tenfuse.frontends.numpy.values.exactness import Changing
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.joins import Flat, Join, Relation, twins_of, with_flags
from tenfuse.frontends.numpy.values.lists import Series
from tenfuse.frontends.numpy.values.phi import (
    Array,
    Conflict,
    Leaf,
    Nullable,
    Scalar,
    as_value,
    flag_leaf,
)
from tenfuse.frontends.numpy.values.proxies import GrowingList, OrNone, length_of, session
from tenfuse.frontends.numpy.values.undo_log import (
    DEAD,
    Memory,
    Place,
    TooLargeError,
    hide_iterators,
    temporary,
)
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.sizes import Size, Symbol, maximum, provably_le
from tenfuse.ops import Constant, HostCall, Loop
from tenfuse.tracing.storage import Storage

_SHORT = 4  # A loop of so few trips is unrolled,
_SHORT_NEST = 16  # unless that makes more copies of its body than this.
_PEELED = 2  # So many trips may be peeled off for the types to settle.
_LONGEST_UNROLLED = 1024
_LONGEST_SERIES = 200
_MOST_PASSES = 10
_ENDED = "ended"  # The way out of a `while` whose test has failed.


class _BetterUnrolled(Exception):
    """The loop could be staged, but Python does it better."""


@dataclass
class Statement:
    """One execution of a loop statement. `test` is None for a `for`."""

    body: Callable[[Any], None]
    otherwise: Block | None
    dead: Sequence[str]
    assigned: Sequence[str]
    nests: bool  # Whether the text of the body holds another loop.
    test: Block | None = None

    def run_for(self, items: Any) -> None:
        walk, start = walk_of(items), {ONWARD: True}
        self._finish(self._over_walk(walk, start) if walk else self._unrolled(iter(items), start))

    def run_while(self) -> None:
        exit_ = session().flow.run(self._test)
        self._finish(self._over_walk(Walk(2**62, lambda index: None), exit_))

    def _finish(self, exit_: Exit) -> None:
        flow = session().flow
        exit_ = _renamed(_renamed(exit_, _ENDED, ONWARD), "break", _ENDED)
        if otherwise := self.otherwise:
            exit_ = flow.run_after(exit_, otherwise)
        flow.resume(_renamed(exit_, _ENDED, ONWARD))

    def _test(self) -> None:
        assert self.test
        holds = self.test()
        if holds is not True:
            raise Jump({_ENDED: True} if holds is False else {ONWARD: holds, _ENDED: holds ^ True})

    def trip(self, item: Block, exit_: Exit, conditional: bool = False) -> Exit:
        """Runs the body once on the paths that are still in the loop, and a `while`'s test."""
        flow = session().flow

        def body() -> None:
            self.body(item())
            flow.frames[-1].forget(self.dead)

        ended = _renamed(flow.run_after(exit_, body, conditional), "continue", ONWARD)
        return flow.run_after(ended, self._test, conditional) if self.test else ended

    def _unrolled(self, items: Iterator[Any], exit_: Exit) -> Exit:
        capture = session()
        while (item := _next(items, surely=len(exit_) == 1)) is not MISSING:
            capture.count_trip()
            exit_ = self.trip(lambda item=item: item, exit_)  # type: ignore[misc]
            if ONWARD not in exit_:
                break
        return exit_

    def _over_walk(self, walk: Walk, exit_: Exit) -> Exit:
        """Stages the loop from as early a trip as possible, and unrolls the trips before that."""
        capture, length = session(), walk.length
        count = length if isinstance(length, int) and not self.test else None
        copies = capture.copies
        short = count is not None and count <= _SHORT and count * copies <= _SHORT_NEST
        staging = not short or (self.nests and count != 1)
        failure: UnsupportedError | None = None
        for done in range(_LONGEST_UNROLLED + 1):
            if ONWARD not in exit_ or provably_le(length, done):
                return exit_
            if staging or (done == _LONGEST_UNROLLED and not failure):
                try:
                    return _Staging(self, walk, done, exit_, short).run()
                except _BetterUnrolled:
                    staging = False
                except TooLargeError:
                    raise
                except UnsupportedError as error:
                    failure = failure or error
                    staging = isinstance(error, Conflict) and done < _PEELED and not short
            if failure and not self._can_unroll(walk, done, exit_, staging):
                break
            emitted, capture.copies = capture.emitted, copies * (1 if staging else count or 1)
            try:
                exit_ = self.trip(lambda done=done: walk.item(done), exit_)  # type: ignore[misc]
            finally:
                capture.copies = copies
            capture.count_trip()
            to_come = (capture.emitted - emitted) * (count - done - 1) if count else 0
            if failure and not staging and not capture.has_room(to_come):
                break
        assert failure
        raise failure

    def _can_unroll(self, walk: Walk, done: int, exit_: Exit, peeling: bool) -> bool:
        if self.test:
            return peeling or _ENDED not in exit_
        if peeling:
            return provably_le(done + 1, walk.length)
        return isinstance(walk.length, int) and walk.length <= _LONGEST_UNROLLED


def _next(items: Iterator[Any], surely: bool) -> Any:
    """The next item. Unless Python is sure to ask for it, making it must change nothing."""
    if surely:
        return next(items, MISSING)
    capture = session()
    before = capture.effects, capture.writes
    journal = capture.ledger.open(capture.flow.roots)
    try:
        item = next(items, MISSING)
    finally:
        capture.ledger.journals.remove(journal)
    if journal.changes() or before != (capture.effects, capture.writes):
        raise UnsupportedError("a generator with effects, in a loop that may have ended")
    return item


def _renamed(exit_: Exit, old: str, new: str) -> Exit:
    if old not in exit_:
        return exit_
    rest = {kind: flag for kind, flag in exit_.items() if kind != old}
    rest[new] = rest.get(new, False) | exit_[old]
    return tidied(rest)


class _Staging:
    """Captures the trips of a loop from number `first` onwards as one node."""

    def __init__(
        self, statement: Statement, walk: Walk, first: int, exit_: Exit, short: bool
    ) -> None:
        self.statement, self.walk, self.first, self.exit = statement, walk, first, exit_
        self.session, self.short = session(), short
        self.trips: Size = walk.length - first
        self.runs = exit_.keys() == {ONWARD} and provably_le(
            1, self.trips
        )  # Whether it is sure to.
        self.counter: Symbol = self.session.symbol(0, self.trips - 1)
        self.ways = {kind: temporary(kind, exit_.get(kind, False)) for kind in ("break", "return")}
        self.kinds = set(exit_)
        self.regions: list[Graph] = []
        self.relations: list[Relation] = []
        self.paths: list[Flat] = []  # The start and the ends that the present join has seen.
        self.defers = True
        self.growth: dict[Place, Size] = {}  # Of each list, in one trip.

    def run(self) -> Exit:
        capture, frame = self.session, self.session.flow.frames[-1]
        capture.aliases.settle()
        if self.exit.keys() <= {ONWARD, _ENDED}:
            frame.forget(self.statement.dead)
        self.outer, self.links = capture.region, capture.aliases.links
        reach = temporary("items", tuple(self.walk.reach()))
        self.journal = capture.ledger.open([*capture.flow.roots, *self.ways.values(), reach])
        hidden, before = hide_iterators(self.journal), self.journal.before
        self.values: dict[Place, list[Any]] = {}
        for name in self.statement.assigned:  # A number that is assigned will most likely change.
            if (number_ := frame.variables.get(name)) and (kind := python_type(before[number_])):
                unknown = Changing(Value(ArrayType(np.dtype(kind), ())))
                self.values[number_] = [before[number_], unknown]
        # The storages that this loop wrote when an enclosing one was last captured.
        self.written = capture.written_by.setdefault(self.statement.body.__code__, [])
        try:
            return self._converge()
        finally:
            capture.ledger.journals.remove(self.journal)
            for place, iterator in hidden.items():
                place.set(iterator)

    def _join(self) -> Join:
        join = Join.of(self.journal, self.regions, self.values, self.counter)
        return self._with_lists_after(join, self.counter.expr)

    def _with_lists_after(self, join: Join, done: Size, exact: bool = True) -> Join:
        """Gives the lists that grow the lengths that they have after `done` trips."""
        for place, form in join.forms.items():
            if isinstance(form, Series):
                if self.short:
                    raise _BetterUnrolled
                join.forms[place] = form.repeated(self.growth[place], self.trips, done, exact)
        return join

    def _converge(self) -> Exit:
        capture, before = self.session, self.journal.before
        for storage in self.written:
            if id(storage) in self.journal.known:
                capture.ledger.before_write(storage)
                self.values[Memory(storage)] = [storage.value, Value(storage.value.type)]
        join = self._join()
        for _ in range(_MOST_PASSES):
            start = join.flatten(before)
            self.relations += [r for r in start.flags if r not in self.relations]
            self.paths = self.paths or [start]
            initial = with_flags(start, self.relations)
            names = start.names + [None] * len(self.relations)
            body = capture.ledger.region()
            body.parameters = [Value(as_value(x).type, name=n) for x, n in zip(initial, names)]
            self.regions.append(body)
            deferral = Deferral(self.journal)
            capture.region, capture.aliases.links = body, list(self.links)
            deferrals = capture.aliases.deferrals
            capture.aliases.deferrals = [*deferrals, deferral] if self.defers else deferrals
            try:
                widened, end, slots = self._pass(join, body)
            finally:
                capture.aliases.deferrals = deferrals
                capture.aliases.written.clear()
                self.journal.roll_back()
                capture.region, capture.aliases.links = self.outer, self.links
            self.written[:] = [p.holder for p in widened.forms if isinstance(p, Memory)]
            if end is None:
                join = widened
            elif (late := self._late_writers(deferral, body, end, slots)) is None:
                self.defers = False
            else:
                return self._emit(join, body, initial, late)
        raise Conflict("the types of this loop's variables keep changing")

    def _pass(self, join: Join, body: Graph) -> tuple[Join, Flat | None, list[Any]]:
        """Captures the body. Gives the state at its end, unless `join` proves too narrow."""
        twins = twins_of(self.paths)
        slots = join.build(body.parameters, self.relations, twins)
        heads = {p: p.get() for p in self.journal.before if isinstance(p.holder, GrowingList)}
        index = self.first + self.counter.expr
        exit_ = self.statement.trip(lambda: self.walk.item(index), {ONWARD: True}, conditional=True)
        self.session.aliases.settle()
        self.kinds |= exit_.keys()
        for kind, flag in self.ways.items():
            flag.set(exit_.get(kind, False))
        for place in list(self.values):
            if (
                isinstance(place, Memory) and place.get() in body.parameters
            ):  # It was expected to be written, but is not.
                place.set(self.journal.before[place])
                del self.values[place]
        for place in [*self.journal.changes(), *self.values]:
            self.values.setdefault(place, [self.journal.before[place]])
        state = {place: place.get() if exit_ else DEAD for place in self.values}
        for place, value in state.items():
            self.values[place].append(value)
        # A list from outside may have been met only in this trip.
        lists = {p: x for p, x in self.journal.before.items() if isinstance(p.holder, GrowingList)}
        self.growth = {p: length_of(p.get()) - length_of(x) for p, x in (lists | heads).items()}
        widened = self._join()
        if self.runs:
            self._prefer_peeling(widened)
        if widened != join:
            self.paths = []
            return widened, None, slots
        end = widened.flatten(state)
        new = [relation for relation in end.flags if relation not in self.relations]
        self.relations += new
        self.paths.append(end)
        if new or twins != twins_of(self.paths):
            return widened, None, slots
        self.last = with_flags(end, self.relations)
        body.results = list(map(as_value, [flag_leaf(exit_.get(ONWARD, False)), *self.last]))
        return widened, end, slots

    def _prefer_peeling(self, join: Join) -> None:
        """Objects to forms that running trips one by one would make exact."""
        early = self.first < _PEELED
        for place, form in join.forms.items():
            if early and isinstance(form, Scalar) and form.alters(self.journal.before[place]):
                raise Conflict(f"the type of {place.name} changes in the first trip")
            first, last = self.values[place][0], self.values[place][-1]
            if early and first is None and isinstance(form, Nullable) and type(last) is not OrNone:
                raise Conflict(f"{place.name} is None only at first")
            if early and isinstance(form, Array) and form.mixes_orders:
                raise Conflict(f"the memory order of {place.name} changes in the first trip")
            resized = isinstance(form, Array) and form.varying and form.all_fixed
            if resized and (early or self._is_countable):
                raise Conflict(f"the shape of {place.name} changes from trip to trip")

    @property
    def _is_countable(self) -> bool:
        return isinstance(self.trips, int) and self.trips <= _LONGEST_UNROLLED

    def _late_writers(self, deferral: Deferral, body: Graph, end: Flat, slots: list[Any]) -> Any:
        """The storages, and positions of slots, whose writes can be repeated once after the loop.

        None if they cannot wait: a stale array is used, or a written one drops out of the loop.
        """
        used = set(body.captures()) if deferral.stale else ()
        if any(s.value in used or Memory(s) in self.values for s in deferral.stale):
            return None
        ends = {
            (x.storage, x.index_map): n for n, x in enumerate(end.slots.arrays) if x is not None
        }
        moves = {x.storage: ends.get((x.storage, x.index_map)) for x in slots}
        late: list[Storage | int] = [w for w in deferral.writers if self.journal.predates(w)]
        for writer in [w for w in deferral.writers if w not in late]:
            while (position := moves.get(writer)) not in late:
                if position is None:
                    return None
                late.append(position)
                writer = slots[position].storage
        return late

    def _emit(self, join: Join, body: Graph, initial: list[Leaf], late: list[Any]) -> Exit:
        capture = self.session
        operands = list(map(as_value, [flag_leaf(self.exit[ONWARD]), *initial]))
        nests = any(isinstance(node.op, Loop) for node in body.walk())
        if not nests and (
            self.short or self._is_foldable(body, operands) or self._multiplies(join, body)
        ):
            raise _BetterUnrolled
        trips = None if self.statement.test else maximum(self.trips, 0)
        node = capture.emit(Loop(self.counter, trips), *operands, regions=[body])
        for output, parameter in zip(node.outputs, body.parameters):
            output.name = parameter.name
        final: list[Leaf] = [
            last if isinstance(last, bool) and (self.runs or last is first) else output
            for first, last, output in zip(initial, self.last, node.outputs)
        ]
        runs_out = self.kinds == {ONWARD} and not self.statement.test
        join = self._with_lists_after(join, maximum(self.trips, 0), runs_out)
        arrays = join.build(final, self.relations, twins_of(self.paths))
        for writer in late:
            capture.aliases.written[
                arrays[writer].storage if isinstance(writer, int) else writer
            ] = None
        capture.aliases.settle()
        exit_ = {kind: place.get() for kind, place in self.ways.items() if kind in self.kinds}
        if not self.statement.test or _ENDED in self.kinds:
            exit_[ONWARD] = (exit_.get("break", False) | exit_.get("return", False)) ^ True
        return tidied(exit_)

    def _multiplies(self, join: Join, body: Graph) -> bool:
        """Whether a known int grows as a factorial does, and so may need Python's long ints."""
        if not (isinstance(self.trips, int) and self.trips <= _LONGEST_SERIES):
            return False
        known = {p.name for p in join.forms if type(self.journal.before[p]) is int}
        return any(
            (parameter.name in known and parameter.dtype.kind == "i" and result.node)
            and result.node.op.name in ("multiply", "power", "left_shift")
            and parameter in result.node.inputs
            for parameter, result in zip(body.parameters, body.results[1:])
        )

    def _is_foldable(self, body: Graph, operands: list[Value]) -> bool:
        if self.first or not (self._is_countable or self.statement.test):
            return False
        nodes = list(body.walk())
        defined = {self.counter, *(node.op.defines for node in nodes)}
        return (
            not body.captures()
            and all(value.node and isinstance(value.node.op, Constant) for value in operands)
            and all(not value.shape for node in nodes for value in (*node.inputs, *node.outputs))
            and all(node.symbols <= defined and not isinstance(node.op, HostCall) for node in nodes)
        )

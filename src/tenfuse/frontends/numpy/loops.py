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
from tenfuse.fake.number import FakeNumber, number
from tenfuse.fake.storage import Storage
from tenfuse.frontends.numpy.aliases import Deferral
from tenfuse.frontends.numpy.branches import ONWARD, Block, Exit, Jump, tidied
from tenfuse.frontends.numpy.forms import Conflict, Leaf, Scalar, flag_leaf
from tenfuse.frontends.numpy.joins import Flat, Join, Relation, as_value, with_flags
from tenfuse.frontends.numpy.sequences import Walk, walk_of
from tenfuse.frontends.numpy.standins import session
from tenfuse.frontends.numpy.state import DEAD, Memory, Place, hide_iterators, temporary
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.sizes import Size, Symbol, maximum, provably_le
from tenfuse.ops import Constant, HostCall, Loop

_SHORT = 4  # A loop of so few trips is unrolled,
_SHORT_NEST = 16  # unless that makes more copies of its body than this.
_PEELED = 2  # So many trips may be peeled off for the types to settle.
_LONGEST_UNROLLED = 1024
_MOST_PASSES = 12
_ENDED = "ended"  # The way out of a `while` whose test has failed.


class _Foldable(Exception):
    """The loop computes only with constants, so Python can run it."""


@dataclass
class Statement:
    """One execution of a loop statement. `test` is None for a `for`."""

    body: Callable[[Any], None]
    otherwise: Block | None
    dead: Sequence[str]
    assigned: Sequence[str]
    test: Block | None = None

    def run_for(self, items: Any) -> None:
        walk = walk_of(items)
        self._finish(self._over_walk(walk) if walk else self._unrolled(iter(items), {ONWARD: True}))

    def run_while(self) -> None:
        exit_ = session().flow.run(self._test)
        self._finish(self._over_walk(Walk(2**62, lambda index: None), exit_))

    def _finish(self, exit_: Exit) -> None:
        flow = session().flow
        exit_ = _renamed(_renamed(exit_, _ENDED, ONWARD), "break", _ENDED)
        if otherwise := self.otherwise:
            exit_ = flow.run(lambda: (flow.resume(exit_), otherwise()))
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
            flow.resume(exit_)
            self.body(item())
            flow.frames[-1].forget(self.dead)

        ended = _renamed(flow.run(body, conditional), "continue", ONWARD)
        return (
            flow.run(lambda: (flow.resume(ended), self._test()), conditional)
            if self.test
            else ended
        )

    def _unrolled(self, items: Iterator[Any], exit_: Exit) -> Exit:
        for item in items:
            session().count_trip()
            exit_ = self.trip(lambda item=item: item, exit_)  # type: ignore[misc]
            if ONWARD not in exit_:
                break
        return exit_

    def _over_walk(self, walk: Walk, exit_: Exit | None = None) -> Exit:
        capture, exit_ = session(), {ONWARD: True} if exit_ is None else exit_
        copies, length = capture.copies, walk.length
        short = isinstance(length, int) and length <= _SHORT and length * copies <= _SHORT_NEST
        failure: UnsupportedError | None = None
        try:
            capture.copies *= max(length, 1) if short and isinstance(length, int) else 1
            staging, emitted = not short, capture.emitted
            for done in range(_LONGEST_UNROLLED + 1):
                if ONWARD not in exit_ or provably_le(length, done):
                    return exit_
                if staging or (done == _LONGEST_UNROLLED and not failure):
                    try:
                        return _Staging(self, walk, done, exit_).run()
                    except _Foldable:
                        staging = False
                    except UnsupportedError as error:
                        failure = failure or error
                        staging = isinstance(error, Conflict) and done < _PEELED
                    emitted = capture.emitted
                if failure and not self._can_unroll(walk, done, exit_, staging):
                    break
                exit_ = self.trip(lambda done=done: walk.item(done), exit_)  # type: ignore[misc]
                capture.count_trip()
                if failure and not staging and not self.test and isinstance(length, int):
                    if not capture.has_room((capture.emitted - emitted) * (length - done - 1)):
                        break
                emitted = capture.emitted
        finally:
            capture.copies = copies
        assert failure
        raise failure

    def _can_unroll(self, walk: Walk, done: int, exit_: Exit, peeling: bool) -> bool:
        if self.test:
            return peeling or _ENDED not in exit_
        if peeling:
            return provably_le(done + 1, walk.length)
        return isinstance(walk.length, int) and walk.length <= _LONGEST_UNROLLED


def _renamed(exit_: Exit, old: str, new: str) -> Exit:
    if old not in exit_:
        return exit_
    rest = {kind: flag for kind, flag in exit_.items() if kind != old}
    rest[new] = rest.get(new, False) | exit_[old]
    return tidied(rest)


class _Staging:
    """Captures the trips of a loop from number `first` onwards as one node."""

    def __init__(self, statement: Statement, walk: Walk, first: int, exit_: Exit) -> None:
        self.statement, self.walk, self.first, self.exit = statement, walk, first, exit_
        self.session = session()
        self.trips: Size = walk.length - first
        self.runs = exit_.keys() == {ONWARD} and provably_le(
            1, self.trips
        )  # Whether it is sure to.
        self.counter: Symbol = self.session.symbol(0, self.trips - 1)
        self.ways = {kind: temporary(kind, exit_.get(kind, False)) for kind in ("break", "return")}
        self.kinds = set(exit_)
        self.regions: list[Graph] = []
        self.relations: list[Relation] = []
        self.defers = True

    def run(self) -> Exit:
        capture, frame = self.session, self.session.flow.frames[-1]
        capture.aliases.settle()
        if self.exit.keys() <= {ONWARD, _ENDED}:
            frame.forget(self.statement.dead)
        self.outer, self.links = capture.region, capture.aliases.links
        self.journal = capture.ledger.open([*capture.flow.roots, *self.ways.values()])
        hidden, before = hide_iterators(self.journal), self.journal.before
        self.values: dict[Place, list[Any]] = {}
        for name in self.statement.assigned:  # A number that is assigned will most likely change.
            if (place := frame.variables.get(name)) and (kind := python_type(before[place])):
                unknown = FakeNumber(Value(ArrayType(np.dtype(kind), ())))
                self.values[place] = [before[place], unknown]
        # The storages that this loop wrote when an enclosing one was last captured.
        self.written = capture.written_by.setdefault(self.statement.body.__code__, [])
        try:
            return self._converge()
        finally:
            capture.ledger.journals.remove(self.journal)
            for place, iterator in hidden.items():
                place.set(iterator)

    def _join(self) -> Join:
        return Join.of(self.journal, self.regions, self.values, self.counter)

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
        slots = join.build(body.parameters, self.relations)
        index = self.first + self.counter.expr
        exit_ = self.statement.trip(lambda: self.walk.item(index), {ONWARD: True}, conditional=True)
        self.session.aliases.settle()
        self.kinds |= exit_.keys()
        for kind, place in self.ways.items():
            place.set(exit_.get(kind, False))
        for place in [p for p in self.values if isinstance(p, Memory)]:
            if place.get() in body.parameters:  # It was expected to be written, but is not.
                place.set(self.journal.before[place])
                del self.values[place]
        for place in [*self.journal.changes(), *self.values]:
            self.values.setdefault(place, [self.journal.before[place]])
        state = {place: place.get() if exit_ else DEAD for place in self.values}
        for place, value in state.items():
            self.values[place].append(value)
        widened = self._join()
        if self.runs and self.first < _PEELED:
            for place, form in widened.forms.items():
                if isinstance(form, Scalar) and form.alters(self.journal.before[place]):
                    raise Conflict(f"the type of {place.name} changes in the first trip")
        if widened != join:
            return widened, None, slots
        end = widened.flatten(state)
        if new := [relation for relation in end.flags if relation not in self.relations]:
            self.relations += new
            return widened, None, slots
        self.last = with_flags(end, self.relations)
        body.results = list(map(as_value, [flag_leaf(exit_.get(ONWARD, False)), *self.last]))
        return widened, end, slots

    def _late_writers(self, deferral: Deferral, body: Graph, end: Flat, slots: list[Any]) -> Any:
        """The storages, and positions of slots, whose writes can be repeated once after the loop.

        None if they cannot wait: a stale array is used, or a written one drops out of the loop.
        """
        used = set(body.captures()) if deferral.stale else ()
        if any(s.value in used or Memory(s) in self.values for s in deferral.stale):
            return None
        ends = {(x.storage, x.window): n for n, x in enumerate(end.arrays) if x is not None}
        moves = {x.storage: ends.get((x.storage, x.window)) for x in slots}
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
        if self._is_foldable(body, operands):
            raise _Foldable
        trips = None if self.statement.test else maximum(self.trips, 0)
        node = capture.emit(Loop(self.counter, trips), *operands, regions=[body])
        for output, parameter in zip(node.outputs, body.parameters):
            output.name = parameter.name
        final: list[Leaf] = [
            last if isinstance(last, bool) and (self.runs or last is first) else output
            for first, last, output in zip(initial, self.last, node.outputs)
        ]
        arrays = join.build(final, self.relations)
        for writer in late:
            capture.aliases.written[
                arrays[writer].storage if isinstance(writer, int) else writer
            ] = None
        capture.aliases.settle()
        exit_ = {kind: place.get() for kind, place in self.ways.items() if kind in self.kinds}
        if not self.statement.test or _ENDED in self.kinds:
            exit_[ONWARD] = (exit_.get("break", False) | exit_.get("return", False)) ^ True
        return tidied(exit_)

    def _is_foldable(self, body: Graph, operands: list[Value]) -> bool:
        short = isinstance(self.trips, int) and self.trips <= _LONGEST_UNROLLED
        if (
            self.first
            or self.session.copies > _LONGEST_UNROLLED
            or not (short or self.statement.test)
        ):
            return False
        nodes = list(body.walk())
        defined = {self.counter, *(node.op.defines for node in nodes)}
        return (
            not body.captures()
            and all(value.node and isinstance(value.node.op, Constant) for value in operands)
            and all(not value.shape for node in nodes for value in (*node.inputs, *node.outputs))
            and all(
                node.symbols <= defined and not isinstance(node.op, Loop | HostCall)
                for node in nodes
            )
        )

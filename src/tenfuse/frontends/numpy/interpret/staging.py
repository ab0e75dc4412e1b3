"""Captures a loop as one `Loop` node.

The body is captured with a symbolic counter, and again until the phis of what it changes stop
widening. Those phis are the loop's carried values.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.decompositions.basics import python_type
from tenfuse.frontends.numpy.interpret.branches import ONWARD, Exit, tidied
from tenfuse.frontends.numpy.interpret.current import interpreter
from tenfuse.frontends.numpy.interpret.sequences import Walk
from tenfuse.frontends.numpy.values.aliases import Deferral
from tenfuse.frontends.numpy.values.exactness import Changing
from tenfuse.frontends.numpy.values.joins import Flat, Join, Relation, twins_of, with_flags
from tenfuse.frontends.numpy.values.list_phi import Series
from tenfuse.frontends.numpy.values.locations import DEAD, Memory, Place, temporary
from tenfuse.frontends.numpy.values.phi import (
    Array,
    Conflict,
    Leaf,
    Nullable,
    Scalar,
    as_value,
    flag_leaf,
)
from tenfuse.frontends.numpy.values.proxies import GrowingList, OrNone, length_of
from tenfuse.frontends.numpy.values.undo_log import hide_iterators
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.sizes import Size, Symbol, maximum, provably_le
from tenfuse.ops import Constant, HostCall, Loop
from tenfuse.tracing.storage import Storage

MOST_PEELED = 2  # So many trips may be peeled off for the types to settle.
LONGEST_UNROLLED = 1024
_LONGEST_SERIES = 200
_MOST_PASSES = 10
ENDED = "ended"  # The way out of a `while` whose test has failed.
if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.loops import Statement


class PreferUnrolled(Exception):
    """The loop could be staged, but Python does it better."""


class StagedLoop:
    """Captures the trips of a loop from number `first` onwards as one node."""

    def __init__(
        self, statement: Statement, walk: Walk, first: int, exit_: Exit, short: bool
    ) -> None:
        self.statement, self.walk, self.first, self.exit = statement, walk, first, exit_
        self.session, self.short = interpreter(), short
        self.trips: Size = walk.length - first
        # Whether the body is sure to run at least once.
        self.runs = exit_.keys() == {ONWARD} and provably_le(1, self.trips)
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
        if self.exit.keys() <= {ONWARD, ENDED}:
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
            self.journal.release()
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
                    raise PreferUnrolled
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
            # A storage that was expected to be written, but is not, needs no phi.
            if isinstance(place, Memory) and place.get() in body.parameters:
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
        early = self.first < MOST_PEELED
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
        return isinstance(self.trips, int) and self.trips <= LONGEST_UNROLLED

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
            raise PreferUnrolled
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
            storage = arrays[writer].storage if isinstance(writer, int) else writer
            capture.aliases.written[storage] = None
        capture.aliases.settle()
        exit_ = {kind: place.get() for kind, place in self.ways.items() if kind in self.kinds}
        if not self.statement.test or ENDED in self.kinds:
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

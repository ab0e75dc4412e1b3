"""Captures a loop as one `Loop` node.

The body is captured with a symbolic counter, and again until the phis of what it changes stop
widening. Those phis are the loop's carried values.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.decompositions.basics import python_type
from tenfuse.frontends.numpy.interpret.branches import (
    FALLTHROUGH,
    ConditionalError,
    Exit,
    simplified,
)
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.known_sizes import unrolling_fixes_sizes
from tenfuse.frontends.numpy.interpret.sequences import IndexedIterator
from tenfuse.frontends.numpy.values.aliases import Deferral
from tenfuse.frontends.numpy.values.exactness import UnknownNumber
from tenfuse.frontends.numpy.values.joins import (
    IncomingState,
    Join,
    Relation,
    equal_sizes_of,
    with_flags,
)
from tenfuse.frontends.numpy.values.list_phi import GrowingListPhi
from tenfuse.frontends.numpy.values.locations import DEAD, Location, StorageContents, temporary
from tenfuse.frontends.numpy.values.phi import (
    ArrayPhi,
    Leaf,
    MaybeNonePhi,
    MergeConflict,
    ScalarPhi,
    as_value,
    flag_leaf,
)
from tenfuse.frontends.numpy.values.proxies import GrowingList, MaybeNone, length_of
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.sizes import Size, Symbol, maximum, provably_le
from tenfuse.ops import Constant, HostCall, Loop
from tenfuse.tracing.storage import Storage

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.loops import LoopStatement

MOST_PEELED = 2  # The most trips that are peeled off for the types to settle.
LONGEST_UNROLLED = 1024
_LONGEST_PRODUCT = 200  # The most trips that are unrolled to keep a running product exact.
LONGEST_SIZED = 32  # The most trips that are unrolled to fix the sizes of their arrays.
_MOST_PASSES = 10
ENDED = "ended"  # The way out of a `while` whose test has failed.


class PreferUnrolled(Exception):
    """The loop could be staged, but unrolling it gives better code or exact ints."""


class NeedsIndex(BaseException):
    """Asks the short loop with this counter to be unrolled, from anywhere inside it."""

    def __init__(self, counter: Symbol) -> None:
        self.counter = counter


def _jumps(exit_: Exit) -> list[Hashable]:
    return [kind for kind in exit_ if kind not in (FALLTHROUGH, ENDED)]


def _exit_flag(kind: Hashable, flag: Any) -> Location:
    return temporary(kind if isinstance(kind, str) else "escapes", flag)


class PreferPeeled(MergeConflict):
    """A conflict that only the loop's first trip causes, so that peeling is sure to help."""


class StagedLoop:
    """Captures the trips of a loop from number `first` onwards as one node."""

    def __init__(
        self,
        statement: LoopStatement,
        indexed: IndexedIterator,
        first: int,
        exit_: Exit,
        short: bool,
    ) -> None:
        self.statement, self.indexed, self.first, self.exit = statement, indexed, first, exit_
        self.interpreter, self.short = current_interpreter(), short
        self.trips: Size = indexed.length - first
        # Whether the body is sure to run at least once.
        self.runs = exit_.keys() == {FALLTHROUGH} and provably_le(1, self.trips)
        self.counter: Symbol = self.interpreter.symbol(0, self.trips - 1)
        self.exit_flags = {kind: _exit_flag(kind, exit_[kind]) for kind in _jumps(exit_)}
        self.kinds = set(exit_)
        self.doubts: list[ConditionalError] = []  # Those of the latest pass.
        self.regions: list[Graph] = []
        self.relations: list[Relation] = []
        # The state before the loop, and after each pass over the body with the present phis.
        self.paths: list[IncomingState] = []

        self.defers = True  # Whether writes reach the aliases from before the loop only after it.
        self.growth: dict[Location, Size] = {}  # How many items each list gains in one trip.

    def run(self) -> Exit:
        interpreter, frame = self.interpreter, self.interpreter.flow.frames[-1]
        interpreter.aliases.propagate_writes()
        if self.exit.keys() <= {FALLTHROUGH, ENDED}:
            frame.forget(self.statement.dead)
        self.outer, self.links = interpreter.region, interpreter.aliases.links
        reachable = temporary("items", tuple(self.indexed.reachable()))
        self.savepoint = interpreter.undo_log.open(
            [*interpreter.flow.roots, *self.exit_flags.values(), reachable]
        )
        self.savepoint.hide_iterators()
        before = self.savepoint.before
        self.values: dict[Location, list[Any]] = {}
        for name in self.statement.assigned:  # A number that is assigned will most likely change.
            if (number_ := frame.variables.get(name)) and (kind := python_type(before[number_])):
                unknown = UnknownNumber(Value(ArrayType(np.dtype(kind), ())))
                self.values[number_] = [before[number_], unknown]
        # The storages that this loop wrote when an enclosing one was last captured.
        self.written = interpreter.written_by.setdefault(self.statement.body.__code__, [])
        flow, doubts = interpreter.flow, interpreter.flow.doubts
        interpreter.short_counters += [self.counter] if self.short else []
        try:
            exit_ = self._converge()
            if doubts is not None:
                doubts += self.doubts
            return exit_
        except NeedsIndex as need:
            if need.counter != self.counter:
                raise
            raise PreferUnrolled from None
        finally:
            flow.doubts = doubts
            self.savepoint.release()

    def _join(self) -> Join:
        join = Join.of(self.savepoint, self.regions, self.values, self.counter)
        return self._with_lists_after(join, self.counter.expr)

    def _with_lists_after(self, join: Join, done: Size, exact: bool = True) -> Join:
        """Gives the lists that grow the lengths that they have after `done` trips."""
        for location, phi in join.phis.items():
            if isinstance(phi, GrowingListPhi):
                if self.short:
                    raise PreferUnrolled
                growth = self.growth[location]
                join.phis[location] = phi.repeated(growth, self.trips, done, exact, self._runs_out)
        return join

    @property
    def _runs_out(self) -> bool:
        """Whether the loop makes all of its trips."""
        return self.kinds == {FALLTHROUGH} and not self.statement.test

    def _converge(self) -> Exit:
        interpreter, before = self.interpreter, self.savepoint.before
        for storage in self.written:
            if id(storage) in self.savepoint.known:
                interpreter.undo_log.before_write(storage)
                self.values[StorageContents(storage)] = [storage.value, Value(storage.value.type)]
        join, is_outermost = self._join(), interpreter.flow.doubts is None
        for _ in range(_MOST_PASSES):
            self.doubts = interpreter.flow.doubts = []
            start = join.flatten(before)
            self.relations += [r for r in start.flags if r not in self.relations]
            self.paths = self.paths or [start]
            initial = with_flags(start, self.relations)
            names = start.names + [None] * len(self.relations)
            body = interpreter.undo_log.region()
            body.parameters = [Value(as_value(x).type, name=n) for x, n in zip(initial, names)]
            self.regions.append(body)
            deferral = Deferral(self.savepoint)
            interpreter.region, interpreter.aliases.links = body, list(self.links)
            deferrals = interpreter.aliases.deferrals
            interpreter.aliases.deferrals = [*deferrals, deferral] if self.defers else deferrals
            try:
                widened, end, carried = self._pass(join, body)
            finally:
                interpreter.aliases.deferrals = deferrals
                interpreter.aliases.written.clear()
                self.savepoint.roll_back()
                interpreter.region, interpreter.aliases.links = self.outer, self.links
            self.written[:] = [p.holder for p in widened.phis if isinstance(p, StorageContents)]
            if end is None:
                join = widened
            elif self.doubts and is_outermost:
                raise self.doubts[0]
            elif (late := self._late_writers(deferral, body, end, carried)) is None:
                self.defers = False
            else:
                return self._emit(join, body, initial, late)
        raise MergeConflict("the types of this loop's variables keep changing")

    def _pass(self, join: Join, body: Graph) -> tuple[Join, IncomingState | None, list[Any]]:
        """Captures the body once. Returns the widened join, the end state and the carried arrays.

        The end state is None if `join` has proved too narrow, so that another pass is needed.
        """
        equal_sizes = equal_sizes_of(self.paths)
        carried = join.build(body.parameters, self.relations, equal_sizes)
        heads = {p: p.get() for p in self.savepoint.before if isinstance(p.holder, GrowingList)}
        index = self.first + self.counter.expr
        exit_ = self.statement.trip(
            lambda: self.indexed.item(index), {FALLTHROUGH: True}, conditional=True
        )
        self.interpreter.aliases.propagate_writes()
        self.kinds |= exit_.keys()
        for kind in _jumps(exit_):
            if kind not in self.exit_flags:
                self.exit_flags[kind] = _exit_flag(kind, False)
                self.savepoint.before[self.exit_flags[kind]] = False
        for kind, flag in self.exit_flags.items():
            flag.set(exit_.get(kind, False))
        for location in list(self.values):
            # A storage that was expected to be written, but is not, needs no phi.
            if isinstance(location, StorageContents) and location.get() in body.parameters:
                location.set(self.savepoint.before[location])
                del self.values[location]
        for location in [*self.savepoint.changes(), *self.values]:
            self.values.setdefault(location, [self.savepoint.before[location]])
        state = {location: location.get() if exit_ else DEAD for location in self.values}
        for location, value in state.items():
            self.values[location].append(value)
        # A real list may have been lifted only in this trip.
        lists = {
            p: x for p, x in self.savepoint.before.items() if isinstance(p.holder, GrowingList)
        }
        self.growth = {p: length_of(p.get()) - length_of(x) for p, x in (lists | heads).items()}
        widened = self._join()
        if self.runs:
            self._prefer_peeling(widened)
        if widened != join:
            self.paths = []
            return widened, None, carried
        end = widened.flatten(state)
        new = [relation for relation in end.flags if relation not in self.relations]
        self.relations += new
        self.paths.append(end)
        if new or equal_sizes != equal_sizes_of(self.paths):
            return widened, None, carried
        self.last = with_flags(end, self.relations)
        body.results = list(map(as_value, [flag_leaf(exit_.get(FALLTHROUGH, False)), *self.last]))
        return widened, end, carried

    def _prefer_peeling(self, join: Join) -> None:
        """Raises a conflict over an inexact phi that peeling or unrolling would make exact."""
        early = self.first < MOST_PEELED
        for location, phi in join.phis.items():
            first, last = self.values[location][0], self.values[location][-1]
            name = location.name
            if early and isinstance(phi, ScalarPhi) and phi.alters(self.savepoint.before[location]):
                raise PreferPeeled(f"the type of {name} changes in the first trip")
            starts_as_none = first is None and isinstance(phi, MaybeNonePhi)
            if early and starts_as_none and type(last) is not MaybeNone:
                raise PreferPeeled(f"{name} is None only at first")
            if early and isinstance(phi, ArrayPhi) and phi.mixes_orders:
                raise PreferPeeled(f"the memory order of {name} changes in the first trip")
            resized = isinstance(phi, ArrayPhi) and phi.varying and phi.all_fixed
            if resized and (early or self._is_countable):
                raise MergeConflict(f"the shape of {name} changes from trip to trip")

    @property
    def _is_countable(self) -> bool:
        return isinstance(self.trips, int) and self.trips <= LONGEST_UNROLLED

    def _late_writers(
        self, deferral: Deferral, body: Graph, end: IncomingState, carried: list[Any]
    ) -> Any:
        """The storages, and indices into `carried`, whose writes can reach aliases after the loop.

        None if they cannot wait: a stale array is used, or a written one drops out of the loop.
        """
        used = set(body.captures()) if deferral.stale else ()
        if any(s.value in used or StorageContents(s) in self.values for s in deferral.stale):
            return None
        ends = {
            (x.storage, x.index_map): n for n, x in enumerate(end.merged.arrays) if x is not None
        }
        moves = {x.storage: ends.get((x.storage, x.index_map)) for x in carried}
        late: list[Storage | int] = [w for w in deferral.writers if self.savepoint.predates(w)]
        for writer in [w for w in deferral.writers if w not in late]:
            while (position := moves.get(writer)) not in late:
                if position is None:
                    return None
                late.append(position)
                writer = carried[position].storage
        return late

    def _emit(self, join: Join, body: Graph, initial: list[Leaf], late: list[Any]) -> Exit:
        interpreter = self.interpreter
        operands = list(map(as_value, [flag_leaf(self.exit[FALLTHROUGH]), *initial]))
        nests = any(isinstance(node.op, Loop) for node in body.walk())
        if not nests and (
            self.short or self._is_foldable(body, operands) or self._multiplies(join, body)
        ):
            raise PreferUnrolled
        is_counted = not self.statement.test
        is_few = isinstance(self.trips, int) and self.trips <= LONGEST_SIZED
        may_unroll = is_few if is_counted else self.first < LONGEST_SIZED
        if may_unroll and unrolling_fixes_sizes(body, self.counter, operands, is_counted):
            raise PreferUnrolled
        trips = None if self.statement.test else maximum(self.trips, 0)
        node = interpreter.emit(Loop(self.counter, trips), *operands, regions=[body])
        for output, parameter in zip(node.outputs, body.parameters):
            output.name = parameter.name
        final: list[Leaf] = [
            last if isinstance(last, bool) and (self.runs or last is first) else output
            for first, last, output in zip(initial, self.last, node.outputs)
        ]
        join = self._with_lists_after(join, maximum(self.trips, 0), self._runs_out)
        arrays = join.build(final, self.relations, equal_sizes_of(self.paths))
        for writer in late:
            storage = arrays[writer].storage if isinstance(writer, int) else writer
            interpreter.aliases.written[storage] = None
        interpreter.aliases.propagate_writes()
        exit_ = {kind: location.get() for kind, location in self.exit_flags.items()}
        if not self.statement.test or ENDED in self.kinds:
            exit_[FALLTHROUGH] = reduce(operator.or_, exit_.values(), False) ^ True
        return simplified(exit_)

    def _multiplies(self, join: Join, body: Graph) -> bool:
        """Whether a known int grows as a factorial does, and so may need Python's long ints."""
        if not (isinstance(self.trips, int) and self.trips <= _LONGEST_PRODUCT):
            return False
        known = {p.name for p in join.phis if type(self.savepoint.before[p]) is int}
        return any(
            (parameter.name in known and parameter.dtype.kind == "i" and result.node)
            and result.node.op.name in ("multiply", "power", "left_shift")
            and parameter in result.node.inputs
            for parameter, result in zip(body.parameters, body.results[1:])
        )

    def _is_foldable(self, body: Graph, operands: list[Value]) -> bool:
        """Whether the loop computes only on constant scalars, so that Python can run it now."""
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

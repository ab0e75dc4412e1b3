"""Runs a program's integer skeleton, and checks each access that it comes to.

A branch on data takes both arms. A long loop runs some of its trips, and whatever the others might
write then counts as written.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import LARGEST_SIZE, Symbol
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Literal, Load, Position, Scalar
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Stmt,
    SwapBuffers,
    walk,
    written_by,
)
from tenfuse.loopir.verify.facts import StmtFacts
from tenfuse.loopir.verify.faults import Violation
from tenfuse.loopir.verify.footprints import cover_of
from tenfuse.loopir.verify.integers import (
    Bindings,
    bindings_of,
    decide,
    evaluate,
    known_value,
    limits_of,
    stored_cells,
)
from tenfuse.loopir.verify.layouts import element_at
from tenfuse.loopir.verify.races import Touch, check_tasks
from tenfuse.loopir.verify.references import Reference, reference_to
from tenfuse.loopir.verify.regions import NOWHERE
from tenfuse.loopir.verify.sampling import DataGuess, sampled_trips, thread_ranges
from tenfuse.loopir.verify.shadow import Shadow

# How many references are visited before loops skip to their last trips.
_FUEL_FOR_A_LOOP = 400
_FUEL_FOR_A_THREAD = 600
_LEAST_STEPS_OF_A_THREAD = 10  # Times through its body, so that a window can fill and slide.


class _Ended(Exception):
    """The run stops here, at a check that fails or for lack of memory."""


@dataclass
class Sample:
    """One choice of the variables' `sizes` and of values from data, and what a run has met."""

    guess: DataGuess
    sizes: Mapping[Symbol, int]
    trusted: Collection[Symbol | Buffer]
    has_guessed: bool = False
    is_doubtful: bool = False  # Whether data might never take the run to where it is.
    # From the latest visit: the symbols after each statement, and what each parallel loop wrote.
    reached: dict[Stmt, Bindings] = field(default_factory=dict)
    written: dict[ParallelFor, Shadow] = field(default_factory=dict)


class _Outcome(NamedTuple):
    """What a parallel loop does to shared memory. What it `needs` must be written before it."""

    needs: list[Touch]
    shadow: Shadow
    has_ended: bool
    sample: Sample


def execute(program: LoopProgram, facts: Mapping[Stmt, StmtFacts], sample: Sample) -> None:
    run = _MainThread(facts, sample)
    run.shadow.assume_written([*program.inputs, *program.constants])
    run.shadow.capacities = {b: 0 for each in facts.values() for b in each.buffers if b.capacity}
    try:
        bindings = run.block(program.body, bindings_of(sample.sizes))
    except _Ended:
        return
    for buffer, type_ in zip(program.outputs, [*program.result_types, None]):
        shape = (*type_.shape, *buffer.shape[len(type_.shape) :]) if type_ else buffer.shape
        whole = cover_of(reference_to(buffer, index_of(shape), shape), bindings).region
        if missing := run.shadow.unwritten(buffer, whole, bindings):
            raise Violation(
                element_at(buffer, missing.lowest, bindings), buffer, "is never written"
            )


class _MainThread:
    is_task = False

    def __init__(self, facts: Mapping[Stmt, StmtFacts], sample: Sample) -> None:
        self.facts, self.sample = facts, sample
        self.shadow, self.fuel, self.depth = Shadow(), 0, 0

    def block(self, stmts: Sequence[Stmt], bindings: Bindings) -> Bindings:
        for stmt in stmts:
            bindings = self.shadow.with_capacities(bindings)
            match stmt:
                case Nest():
                    cells = stored_cells(stmt, bindings, self.shadow.cells)
                    self._access(stmt, bindings)
                    self.shadow.cells |= cells
                case Let():
                    bindings = self._let(stmt, bindings)
                case If():
                    self._branch(stmt, bindings)
                case For():
                    self._loop(stmt, bindings)
                case ParallelFor():
                    self._parallel_loop(stmt, bindings)
                case Allocate():
                    self._allocate(stmt, bindings)
                case SwapBuffers(first, second):
                    self.shadow.swap(first, second)
                case Assert(condition):
                    if self._test(stmt, condition, bindings) is False:
                        raise _Ended
                case _:
                    self._access(stmt, bindings)
            self.sample.reached[stmt] = bindings
        return bindings

    def _allocate(self, stmt: Allocate, bindings: Bindings) -> None:
        buffer = stmt.buffer
        elements = evaluate(stmt.nbytes, bindings) // buffer.dtype.itemsize
        if elements > LARGEST_SIZE:
            raise _Ended
        if buffer.capacity:
            self.shadow.grow(buffer, elements)
        else:
            self.shadow.written.pop(buffer, None)

    def _access(self, stmt: Stmt, bindings: Bindings) -> None:
        facts = self.facts[stmt]
        if not facts.check_accesses(bindings):
            raise _Ended
        self.fuel -= len(facts.references) + 1
        for reference in facts.references:
            self.follow(stmt, reference, bindings)

    def follow(self, stmt: Stmt, reference: Reference, bindings: Bindings) -> None:
        buffer = reference.buffer
        if self.shadow.is_whole(buffer):
            if reference.writes:
                self.shadow.write(buffer, None)
            return
        region, is_exact, _ = cover_of(reference, bindings)
        if reference.writes:
            self.shadow.write(buffer, region if is_exact else None)
        elif lacking := self.shadow.lacking(Touch(stmt, reference, region), bindings):
            self.read_unwritten(lacking, bindings)

    def read_unwritten(self, touch: Touch, bindings: Bindings) -> None:
        buffer = touch.reference.buffer
        element = element_at(buffer, touch.region.lowest, bindings)
        raise Violation(element, buffer, "is read before it is written", at=[touch.stmt])

    def _test(self, stmt: Stmt, condition: Scalar, bindings: Bindings) -> bool | None:
        self._access(stmt, bindings)
        verdict = decide(condition, bindings, self.shadow.cells)
        self.sample.is_doubtful |= verdict is None
        return verdict

    def _let(self, let: Let, bindings: Bindings) -> Bindings:
        self._access(let, bindings)
        value = known_value(let.value, bindings, self.shadow.cells)
        if value is None:
            low, high = limits_of(let.symbol, bindings)
            if low > high:
                raise _Ended
            value, self.sample.has_guessed = self.sample.guess(low, high), True
            is_argument = isinstance(let.value, Load) and let.value.buffer.space is Space.INPUT
            self.sample.is_doubtful |= not is_argument
            if isinstance(let.value, Load) and not let.value.index:
                self.shadow.cells[let.value.buffer] = value
        return self._bound(let, let.symbol, int(value), bindings)

    def _bound(self, stmt: Stmt, symbol: Symbol, value: int, bindings: Bindings) -> Bindings:
        low, high = limits_of(symbol, bindings)
        if low <= value <= high:
            return bindings | {symbol.key: value}
        if symbol in self.sample.trusted and (self.sample.is_doubtful or self.sample.has_guessed):
            raise _Ended
        promise = f"outside its promised range of {low} to {high}"
        raise Violation(f"the symbol {symbol} takes the value {value}, {promise}", at=[stmt])

    def _branch(self, branch: If, bindings: Bindings) -> None:
        verdict = self._test(branch, branch.condition, bindings)
        if verdict is not None:
            self.block(branch.then if verdict else branch.otherwise, bindings)
            return
        before, finished = self.shadow, []
        for arm in (branch.then, branch.otherwise):
            self.shadow = before.copy()
            try:
                self.block(arm, bindings)
            except _Ended:
                continue
            finished.append(self.shadow)
        if not finished:
            raise _Ended
        self.shadow = finished[0].met_with(finished[-1])

    def _loop(self, loop: For, bindings: Bindings) -> None:
        start = evaluate(loop.start, bindings)
        count = None if loop.stop is None else max(evaluate(loop.stop, bindings) - start, 0)
        if not (self.depth or self.is_task):
            self.fuel = _FUEL_FOR_A_LOOP
        affordable = self.fuel // self.cost_of(loop.body) if self.is_task else None
        trips, done = sampled_trips(None if loop.proceed else count, affordable), 0
        self.depth += 1
        try:
            for trip in trips[:count]:
                if trip and self.fuel < (-_FUEL_FOR_A_LOOP if trip == trips[-1] else 0):
                    continue
                if trip > done:
                    self._skip_trips(loop)
                bindings = self.shadow.with_capacities(bindings)
                if loop.proceed and self._test(loop, loop.proceed, bindings) is False:
                    return
                self.block(loop.body, self._bound(loop, loop.counter, start + trip, bindings))
                done = trip + 1
        except _Ended:
            if not loop.proceed:  # Data may end any other loop before that trip.
                raise
        finally:
            self.depth -= 1
        if done != count:
            self._skip_trips(loop)

    def cost_of(self, stmts: Sequence[Stmt]) -> int:
        """The fuel for running each statement once."""
        return 1 + sum(len(self.facts[stmt].references) + 1 for stmt in walk(stmts))

    def _skip_trips(self, loop: For) -> None:
        for stmt in walk(loop.body):
            self.shadow.assume_written(written_by(stmt))
            if isinstance(stmt, Allocate) and stmt.buffer.capacity:
                self.shadow.grow(stmt.buffer, LARGEST_SIZE)

    def _parallel_loop(self, loop: ParallelFor, bindings: Bindings) -> None:
        inside = tuple(self.facts[stmt] for stmt in walk([loop]))
        lets = (each.stmt for each in inside if isinstance(each.stmt, Let))
        guess = (
            self.sample.guess
            if any(not isinstance(let.value, Position | Literal) for let in lets)
            else None
        )
        key = inside, guess, self.sample.is_doubtful, *_relevant(bindings, inside)
        outcomes = self.facts[loop].outcomes
        if key not in outcomes:
            outcomes[key] = self._run_threads(loop, inside, bindings)
        needs, shadow, has_ended, sample = outcomes[key]
        self.sample.has_guessed |= sample.has_guessed
        self.sample.is_doubtful |= sample.is_doubtful
        self.sample.reached |= sample.reached
        for touch in needs:
            if lacking := self.shadow.lacking(touch, bindings):
                self.read_unwritten(lacking, bindings)
        if has_ended:
            raise _Ended
        self.sample.written[loop] = shadow
        for buffer, region in shadow.written.items():
            self.shadow.write(buffer, region)

    def _run_threads(
        self, loop: ParallelFor, inside: Sequence[StmtFacts], bindings: Bindings
    ) -> _Outcome:
        stored = {buffer for each in inside for buffer in written_by(each.stmt)}
        stored = {buffer for buffer in stored if buffer.space is not Space.PRIVATE}
        step = self.cost_of(loop.body)
        sample, threads, has_ended = replace(self.sample, reached={}, written={}), [], False
        try:
            for tasks in thread_ranges(evaluate(loop.count, bindings)):
                threads.append(thread := _Worker(self.facts, sample, tasks, stored))
                thread.shadow.capacities = dict(self.shadow.capacities)
                thread.fuel = max(_FUEL_FOR_A_THREAD, _LEAST_STEPS_OF_A_THREAD * step)
                own = self._bound(loop, loop.begin, tasks.start, bindings)
                try:
                    thread.block(loop.body, self._bound(loop, loop.end, tasks.stop, own))
                except _Ended:
                    has_ended = True
            check_tasks([(thread.tasks, thread.touches) for thread in threads], bindings)
        finally:
            self.sample.has_guessed |= sample.has_guessed
            self.sample.is_doubtful |= sample.is_doubtful
        needs: dict[Reference, Touch] = {}
        shadow = Shadow()
        for buffer in stored:  # Even if there are no tasks.
            shadow.write(buffer, NOWHERE)
        for thread in threads:
            for touch in thread.needs:
                region = needs.get(touch.reference, touch).region | touch.region
                needs[touch.reference] = touch._replace(region=region)
            for buffer, written in thread.shadow.written.items():
                if buffer in stored:
                    shadow.write(buffer, written)
        return _Outcome(list(needs.values()), shadow, has_ended, sample)


class _Worker(_MainThread):
    """A thread that runs `tasks` of a loop, which stores to the shared buffers `stored`."""

    is_task = True

    def __init__(
        self, facts: Mapping[Stmt, StmtFacts], sample: Sample, tasks: range, stored: set[Buffer]
    ) -> None:
        super().__init__(facts, sample)
        self.tasks, self._stored = tasks, stored
        self.touches: list[Touch] = []  # Of the shared memory that some thread may write.
        self.needs: list[Touch] = []

    def follow(self, stmt: Stmt, reference: Reference, bindings: Bindings) -> None:
        if reference.buffer in self._stored:
            self.touches.append(Touch(stmt, reference, cover_of(reference, bindings).region))
        if reference.writes or reference.buffer.space is not Space.INPUT:
            super().follow(stmt, reference, bindings)

    def read_unwritten(self, touch: Touch, bindings: Bindings) -> None:
        buffer, tasks = touch.reference.buffer, self.tasks
        if buffer.space is not Space.PRIVATE:
            self.needs.append(touch)
            return
        raise Violation(
            f"a thread with tasks {tasks.start} to {tasks.stop} reads",
            element_at(buffer, touch.region.lowest, bindings),
            buffer,
            "before that thread has written it",
            at=[touch.stmt],
        )


def _relevant(bindings: Bindings, inside: Sequence[StmtFacts]) -> list[tuple[object, int]]:
    used = {symbol.key for each in inside for symbol in each.outer_symbols}
    return [(key, value) for key, value in bindings.items() if key in used]

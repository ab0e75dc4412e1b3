"""Captures `for` and `while`.

A loop is staged as one node where it can be. If that fails, because a type changes or Python needs
the index, the first trips are peeled off, and in the end the whole loop is unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.interpret import generators, iterators
from tenfuse.frontends.numpy.interpret.branches import (
    FALLTHROUGH,
    Block,
    ConditionalError,
    Exit,
    Jump,
    renamed,
)
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.effort import Unrolling
from tenfuse.frontends.numpy.interpret.sequences import IndexedIterator, as_indexed
from tenfuse.frontends.numpy.interpret.staging import (
    ENDED,
    LONGEST_SIZED,
    LONGEST_UNROLLED,
    MOST_PEELED,
    PreferPeeled,
    PreferUnrolled,
    StagedLoop,
)
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.phi import MergeConflict
from tenfuse.frontends.numpy.values.proxies import ObjectProxy
from tenfuse.frontends.numpy.values.undo_log import TooLargeError
from tenfuse.ir.sizes import provably_le

_SHORT = 4  # A loop of at most this many trips is unrolled.
_SHORT_NEST = 16  # The most copies of a body that unrolling nested short loops may make.


@dataclass
class LoopStatement:
    """One execution of a loop statement. `test` is None for a `for`."""

    body: Callable[[Any], None]
    otherwise: Block | None
    dead: Sequence[str]
    assigned: Sequence[str]
    nests: bool  # Whether the text of the body holds another loop.
    test: Block | None = None

    def run_for(self, items: Any) -> None:
        if hasattr(type(items), "run_loop"):  # A progress bar runs the loop over what it wraps.
            items.run_loop(self)
            return
        if isinstance(items, ObjectProxy):
            items = iterators.of_object(items)
        if generators.is_inlinable(items):
            exit_ = generators.run_loop(self, items)
        elif indexed := as_indexed(items):
            exit_ = self._over_indexed(indexed, {FALLTHROUGH: True})
        else:
            exit_ = self._unrolled(items, {FALLTHROUGH: True})
        self._finish(exit_)

    def run_while(self) -> None:
        exit_ = current_interpreter().flow.run(self._test)
        self._finish(self._over_indexed(IndexedIterator(2**62, lambda index: None), exit_))

    def _finish(self, exit_: Exit) -> None:
        flow = current_interpreter().flow
        exit_ = renamed(renamed(exit_, ENDED, FALLTHROUGH), "break", ENDED)
        if otherwise := self.otherwise:
            exit_ = flow.run_after(exit_, otherwise)
        flow.resume(renamed(exit_, ENDED, FALLTHROUGH))

    def _test(self) -> None:
        assert self.test
        holds = self.test()
        if holds is not True:
            raise Jump(
                {ENDED: True} if holds is False else {FALLTHROUGH: holds, ENDED: holds ^ True}
            )

    def trip(self, item: Block, exit_: Exit, conditional: bool = False) -> Exit:
        """Runs the body once on the paths that are still in the loop, and a `while`'s test."""
        flow = current_interpreter().flow

        def body() -> None:
            self.body(item())
            flow.frames[-1].forget(self.dead)

        ended = renamed(flow.run_after(exit_, body, conditional), "continue", FALLTHROUGH)
        return flow.run_after(ended, self._test, conditional) if self.test else ended

    def _unrolled(self, items: Any, exit_: Exit) -> Exit:
        interpreter, iterator = current_interpreter(), iter(items)
        unrolling, length = Unrolling(interpreter), interpreter.effort.length_of(items)
        while (item := _next(iterator, surely=len(exit_) == 1)) is not MISSING:
            if unrolling.skips(length and max(length - len(unrolling.marks), 1)):
                break
            interpreter.count_trip()
            exit_ = self.trip(lambda item=item: item, exit_)  # type: ignore[misc]
            if FALLTHROUGH not in exit_:
                break
        if len(exit_) > 1 and iterator is items:
            generators.spoil_iterators()
        return exit_

    def _over_indexed(self, indexed: IndexedIterator, exit_: Exit) -> Exit:
        """Stages the loop from as early a trip as possible, and unrolls the trips before that."""
        interpreter, length = current_interpreter(), indexed.length
        count = length if isinstance(length, int) and not self.test else None
        copies = interpreter.copies
        short = count is not None and count <= _SHORT and count * copies <= _SHORT_NEST
        staging = not short or (self.nests and count != 1)
        failure: UnsupportedError | None = None
        unrolling = Unrolling(interpreter)
        for done in range(LONGEST_UNROLLED + 1):
            if FALLTHROUGH not in exit_ or provably_le(length, done):
                return exit_
            is_long = done == LONGEST_UNROLLED or (self.test and done == LONGEST_SIZED)
            if staging or (is_long and not failure):
                may_peel = done < MOST_PEELED and not short
                is_last = not (short or (may_peel and self._can_unroll(indexed, done, exit_, True)))
                try:
                    return _staged(StagedLoop(self, indexed, done, exit_, short), is_last)
                except PreferUnrolled:
                    staging = False
                except (FinalRefusal, TooLargeError):
                    raise
                except UnsupportedError as error:
                    if interpreter.effort.is_spent and not isinstance(error, PreferPeeled):
                        raise
                    failure = failure or error
                    staging = isinstance(error, MergeConflict | ConditionalError) and may_peel
            if failure and not self._can_unroll(indexed, done, exit_, staging):
                break
            if not staging and unrolling.skips(count and count - done):
                return exit_
            emitted, interpreter.copies = (
                interpreter.emitted,
                copies * (1 if staging else count or 1),
            )
            try:
                exit_ = self.trip(lambda done=done: indexed.item(done), exit_)  # type: ignore[misc]
            finally:
                interpreter.copies = copies
            interpreter.count_trip()
            to_come = (interpreter.emitted - emitted) * (count - done - 1) if count else 0
            if failure and not staging and not interpreter.can_emit(to_come):
                break
        assert failure
        raise failure

    def _can_unroll(self, indexed: IndexedIterator, done: int, exit_: Exit, peeling: bool) -> bool:
        if self.test:
            return peeling or ENDED not in exit_
        if peeling:
            return provably_le(done + 1, indexed.length)
        return isinstance(indexed.length, int) and indexed.length <= LONGEST_UNROLLED


def _staged(loop: StagedLoop, is_last: bool) -> Exit:
    """Only a loop's last attempt makes variants, since peeling gives better code."""
    flow, effort = loop.interpreter.flow, loop.interpreter.effort
    allowed, kept = flow.allows_variants, effort.steps - effort.wasted
    emitted = loop.interpreter.emitted
    flow.allows_variants = allowed and is_last
    try:
        return loop.run()
    except PreferPeeled:
        loop.interpreter.emitted = emitted  # Those nodes are gone, and so count for no limit.
        raise
    except UnsupportedError:
        effort.wasted = effort.steps - kept
        raise
    finally:
        flow.allows_variants = allowed


def _next(items: Iterator[Any], surely: bool) -> Any:
    """The next item. Unless Python is sure to ask for it, making it must change nothing."""
    if surely:
        return next(items, MISSING)
    interpreter = current_interpreter()
    before = interpreter.effects, interpreter.writes
    savepoint = interpreter.undo_log.open(interpreter.flow.roots)
    try:
        item = next(items, MISSING)
    finally:
        savepoint.release()
    if savepoint.changes() or before != (interpreter.effects, interpreter.writes):
        raise UnsupportedError("a generator with effects, in a loop that may have ended")
    return item

"""Generators, whose loops stay loops.

A `for` over a generator is turned inside out: the generator's body is captured like any function's,
and each `yield` runs a trip of that `for`. Asked for single items, a generator is Python's own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret.branches import (
    FALLTHROUGH,
    Block,
    Escape,
    Exit,
    Landing,
    renamed,
)
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.sequences import IndexedIterator
from tenfuse.frontends.numpy.values.locations import variables_of
from tenfuse.frontends.numpy.values.opaque import OpaqueObject

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.loops import LoopStatement


@dataclass(eq=False)
class Generator(Iterator[Any]):
    """A call of a generator function, which has two forms. Only one of them ever runs."""

    native: Callable[[], Iterator[Any]]  # The form with Python's own loops and `yield`.
    body: Block  # The form with hooks.
    dead: Sequence[str]
    is_filter: bool = False  # Whether it is likely to be asked for its first item alone.
    started: Iterator[Any] | None = None
    _stands_for = GeneratorType

    def __next__(self) -> Any:
        self.started = self.started or self.native()
        return next(self.started)

    def inline(self, consume: Callable[[Any], None]) -> None:
        """Captures the body, with a call of `consume` for each `yield`."""
        interpreter = current_interpreter()
        interpreter.has_speculated, self.started = True, iter(_used, None)
        interpreter.flow.function(self.body, self.dead, consume)


class GeneratorManager(NamedTuple):
    """What a function under `contextlib.contextmanager` returns."""

    generator: Any


def _used() -> None:
    raise UnsupportedError("a generator that a loop has used is used again: make a list of it")


def may_inline() -> bool:
    """False once a capture has failed, and is tried again with Python's own iterators."""
    return current_interpreter().inputs.plan.lists_grow


def is_inlinable(items: Any) -> bool:
    return isinstance(items, Generator) and items.started is None and may_inline()


def spoil_iterators() -> None:
    """After code that only some paths have left early, Python has advanced iterators too far."""
    for frame in current_interpreter().flow.frames:
        for variable in frame.variables.values():
            value = variable.get()
            if isinstance(value, Generator):
                has_moved = value.started is not None
            elif isinstance(value, IndexedIterator):
                has_moved = value.position != 0
            else:
                is_real = type(value).__module__ in ("builtins", "itertools")
                has_moved = is_real and isinstance(value, Iterator)
            if has_moved:
                reason = "an iterator, after code that may have stopped half-way"
                variable.set(OpaqueObject(value, None, reason))


def run_loop(statement: LoopStatement, generator: Generator) -> Exit:
    """Captures the trips of a `for` over a generator. Returns their ways out."""
    flow = current_interpreter().flow
    frame, landings = flow.frames[-1], flow.landings
    landing = Landing(frame, flow.barriers, ())
    escapes = {kind: Escape(landing, kind) for kind in ("break", "return")}

    def consume(item: Any) -> None:
        # The trip counts as conditional, so that the generator's handlers never see its errors.
        with flow.back_in(frame, landings):
            exit_ = statement.trip(lambda: item, {FALLTHROUGH: True}, conditional=True)
        for kind, escape in escapes.items():
            exit_ = renamed(exit_, kind, escape)
        flow.resume(exit_)

    frame.forget(statement.dead)
    with flow.holding(*variables_of(statement.body)):
        exit_ = flow.run(lambda: generator.inline(consume))
    for kind, escape in escapes.items():
        exit_ = renamed(exit_, escape, kind)
    return exit_

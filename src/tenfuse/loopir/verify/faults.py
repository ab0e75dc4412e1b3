"""The verifier's error, which shows the statement at fault as a dump of the program would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.printer import format_program
from tenfuse.loopir.statements import LoopProgram, Stmt, users_of

_MOST_LINES = 12  # Of one statement, in a message.


class LoopError(Exception):
    """A loop program breaks a rule: a fault of the compiler, never of the user."""


class Violation(Exception):
    """What a check raises. `parts` make a sentence, in which each buffer stands for its name."""

    def __init__(self, *parts: str | Buffer, at: Sequence[Stmt] = ()) -> None:
        super().__init__(*parts)
        self.parts, self.stmts = parts, list(dict.fromkeys(at))
        self.sizes: Mapping[Symbol, int] = {}  # The variables' values at which it shows.

    def explained(self, program: LoopProgram) -> LoopError:
        named = [part for part in self.parts if isinstance(part, Buffer)]
        used = [*users_of(program.body), *users_of(self.stmts)]
        buffers = list(dict.fromkeys([*program.inputs, *program.outputs, *used, *named]))

        def lines(*stmts: Stmt) -> list[str]:
            part = replace(program, inputs=buffers, outputs=[], body=list(stmts), layout={})
            return format_program(part).splitlines()

        declarations = dict(zip(buffers, lines()))
        words = (
            declarations[part].partition(":")[0] if isinstance(part, Buffer) else part
            for part in self.parts
        )
        shown = [declarations[buffer] for buffer in dict.fromkeys(named)]
        for stmt in self.stmts:
            shown += lines(stmt)[len(buffers) :][:_MOST_LINES]
        if self.sizes:
            shown.append("with " + ", ".join(f"{symbol} = {n}" for symbol, n in self.sizes.items()))
        return LoopError("\n  ".join([" ".join(words), *shown]))


@contextmanager
def at_sizes(sizes: Mapping[Symbol, int]) -> Iterator[None]:
    """A violation found in here says which values the variables had."""
    try:
        yield
    except Violation as violation:
        violation.sizes = sizes
        raise

"""The verifier's error, which shows the statement at fault as a dump of the program would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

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

    def explained(self, program: LoopProgram) -> LoopError:
        named = [part for part in self.parts if isinstance(part, Buffer)]
        used = [*users_of(program.body), *users_of(self.stmts)]
        buffers = list(dict.fromkeys([*program.inputs, *program.outputs, *used, *named]))

        def lines(*stmts: Stmt) -> list[str]:
            part = replace(program, inputs=buffers, outputs=[], body=list(stmts))
            return format_program(part).splitlines()

        declarations = dict(zip(buffers, lines()))
        words = (
            declarations[part].partition(":")[0] if isinstance(part, Buffer) else part
            for part in self.parts
        )
        shown = [declarations[buffer] for buffer in dict.fromkeys(named)]
        for stmt in self.stmts:
            shown += lines(stmt)[len(buffers) :][:_MOST_LINES]
        return LoopError("\n  ".join([" ".join(words), *shown]))


def element_at(buffer: Buffer, address: int) -> str:
    """Names the element at `address`, by its index if it has one."""
    index, rest = [0] * len(buffer.shape), address
    for axis in sorted(range(len(index)), key=lambda axis: -buffer.strides[axis]):
        if buffer.shape[axis] > 1 and buffer.strides[axis] > 0:
            index[axis], rest = divmod(rest, buffer.strides[axis])
    is_index = not rest and all(0 <= at < extent for at, extent in zip(index, buffer.shape))
    return f"element {index} of" if is_index else f"address {address} of"

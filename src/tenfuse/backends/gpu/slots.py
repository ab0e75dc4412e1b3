"""Numbers the slots of a launch plan, and writes sizes as formulas that the host can evaluate."""

from __future__ import annotations

from typing import NamedTuple

from tenfuse.backends.gpu.control import ControlBlock
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.sizes import Size, Symbol
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.statements import LoopProgram
from tenfuse.runtime.cuda import plan
from tenfuse.runtime.formulas import Formula


class _HeapBlock(NamedTuple):
    """Buffers that take turns in one block of the heap share the slot for its address."""

    number: int


class Slots:
    """Gives a slot to each buffer and symbol as it is asked for."""

    def __init__(self, program: LoopProgram, control: ControlBlock) -> None:
        given = [*program.inputs, *program.outputs, *program.constants]
        self._first_own, self._words = len(given), control.words
        self._variables, self._layout = program.variables, program.layout
        self._numbers: dict[Buffer | Symbol | _HeapBlock, int] = {
            buffer: slot for slot, buffer in enumerate([*given, control.buffer])
        }

    def __getitem__(self, meaning: Buffer | Symbol) -> int:
        block = meaning.block if isinstance(meaning, Buffer) else None
        return self._numbers.setdefault(_HeapBlock(block) if block else meaning, len(self._numbers))

    def formula(self, size: Size) -> Formula:
        def name_of(symbol: Symbol) -> str:
            if symbol in self._words:
                return plan.word_name(self._words[symbol])
            is_known_on_entry = symbol in self._variables or symbol in self._layout
            return symbol.name if is_known_on_entry else plan.counter_name(self[symbol])

        return formula_of(size, name_of)

    def fixed(self) -> set[int]:
        """Those whose values follow from a run's sizes and its arena, unless they are swapped."""
        return {
            slot
            for each, slot in self._numbers.items()
            if each in self._variables
            or (isinstance(each, Buffer) and each.space in (Space.CONSTANT, Space.SHARED))
        }

    def initial_values(self) -> list[plan.InitialValue]:
        """What those after the constants' hold as a run begins."""

        def initial(meaning: object) -> plan.InitialValue:
            if isinstance(meaning, Buffer):
                return plan.InitialValue(self.formula(meaning.offset), in_arena=True)
            if isinstance(meaning, Symbol) and meaning in self._variables:
                return plan.InitialValue(meaning.name, in_arena=False)
            return plan.InitialValue(0, in_arena=False)

        return list(map(initial, list(self._numbers)[self._first_own :]))

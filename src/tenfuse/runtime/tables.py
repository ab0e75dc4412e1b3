"""The tables that tell the support library how to call a program, whatever the sizes of a run."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from typing import Any

from tenfuse.runtime.formulas import Formula, evaluate, names_in
from tenfuse.runtime.objects import scalar_types
from tenfuse.runtime.program import CompiledProgram, OutputSpec, ParameterSpec

OPERATORS = ("+", "*", "min", "max", "//", "%")
OVERFLOWED = sys.maxsize  # The value of a formula in which any step has passed 64 bits.


class InputRow(ctypes.Structure):
    """The types are the `scalar_types`. `span` is the word where its two ends begin."""

    _fields_ = (
        ("numpy_type", c_void_p),
        ("float_type", c_void_p),
        ("int_type", c_void_p),
        ("cell", c_int64),  # The word that takes the value of an int.
        (
            "is_integer",
            c_int64,
        ),  # Whether the cell always gets the value, for formulas.
        ("span", c_int64),
        ("is_written", c_int64),
    )


class VariableRow(ctypes.Structure):
    _fields_ = (
        ("input", c_int64),
        ("axis", c_int64),
        ("itemsize", c_int64),  # Zero unless the variable is a stride.
    )


class OutputRow(ctypes.Structure):
    """`shape` is the word where its extents begin, and its size in bytes follows them."""

    _fields_ = (
        ("dtype", c_void_p),
        ("itemsize", c_int64),
        ("rank", c_int64),
        ("shape", c_int64),
        ("from_data", c_int64),  # A bit for each axis whose extent the run finds.
    )


class FormulaStep(ctypes.Structure):
    """`words[target] = OPERATORS[operator](words[first], words[second])`."""

    _fields_ = (("operator", c_int64), ("target", c_int64), ("first", c_int64), ("second", c_int64))


def value_name(position: int) -> str:
    """What `lengthy` and `interruptible` call the value of a 0-d int64 input that is only read."""
    return f"#{position}"


def table_of(kind: Any, rows: Sequence[Any]) -> Any:
    return (kind * len(rows))(*rows)


class CallTables:
    """A run has its own copy of `words`, which begin with its variables. `steps` fill the rest."""

    def __init__(self, program: CompiledProgram) -> None:
        self.words = list(program.typical_sizes)
        self._steps: list[FormulaStep] = []
        self._places = {repr(each.name): n for n, each in enumerate(program.variables)}
        # Only a written input can clash with another.
        self.has_writes = any(each.written for each in program.inputs)
        self.inputs = table_of(InputRow, [*map(self._input, program.inputs)])
        self._places |= {repr(value_name(n)): row.cell for n, row in enumerate(self.inputs)}
        self.outputs = table_of(OutputRow, [*map(self._output, program.outputs)])
        itemsizes = [each.dtype.itemsize for each in program.inputs]
        variables = [
            VariableRow(each.input, each.axis, itemsizes[each.input] if each.is_stride else 0)
            for each in program.variables
        ]
        self.variables = table_of(VariableRow, variables)
        self.extents = self._row([0] * program.run_time_extents)
        self.lengthy = self._row([program.lengthy])
        self.interruptible = self._row([program.interruptible])
        self.steps = table_of(FormulaStep, self._steps)

    def _input(self, spec: ParameterSpec) -> InputRow:
        kinds = (None,) * 3 if spec.shape or spec.written else scalar_types(spec.dtype)
        span = self._row(spec.span if self.has_writes else ())
        types = (kind and id(kind) for kind in kinds)
        return InputRow(*types, self._row([0]), int in kinds, span, spec.written)

    def _output(self, spec: OutputSpec) -> OutputRow:
        # An extent is negative only where a check is going to fail.
        shape: list[Formula] = [0 if n is None else ["max", n, 0] for n in spec.shape]
        nbytes: Formula = spec.dtype.itemsize
        for extent in shape:
            nbytes = ["*", nbytes, extent]
        from_data = sum(1 << axis for axis, n in enumerate(spec.shape) if n is None)
        start = self._row([*shape, nbytes])
        return OutputRow(id(spec.dtype), spec.dtype.itemsize, len(shape), start, from_data)

    def _row(self, formulas: Sequence[Formula]) -> int:
        """The first of new words in a row that get these values."""
        start = len(self.words)
        self.words += [0] * len(formulas)
        for target, formula in enumerate(formulas, start):
            if not names_in(formula):
                value = evaluate(formula, {})
                self.words[target] = value if abs(value) < OVERFLOWED else OVERFLOWED
                continue
            name, *operands = formula if isinstance(formula, list) else ["+", formula, 0]
            places = [*map(self._place, operands)]
            self._steps.append(FormulaStep(OPERATORS.index(name), target, *places))
        return start

    def _place(self, formula: Formula) -> int:
        if (key := repr(formula)) not in self._places:
            self._places[key] = self._row([formula])
        return self._places[key]

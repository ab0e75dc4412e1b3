"""What an exported program checks of its arguments before it runs, as an `Engine` does.

A refusal has a negative status, apart from those of the program's own checks.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tenfuse.backends.cpu import elementwise
from tenfuse.backends.cpu.context import as_integer
from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.memory import CheckedSizes
from tenfuse.backends.cpu.standalone.signature import Argument, Signature
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import LARGEST_SIZE
from tenfuse.runtime.formulas import Formula

NULL_POINTER, _OVERLAP, NO_MEMORY, _FIRST_SIZE = -1, -2, -3, -4

_POINTER_BYTES = 8


def refusals(signature: Signature) -> dict[int, str]:
    """The message for each status."""
    return {
        NULL_POINTER: "ValueError: the context or an array is NULL",
        _OVERLAP: "ValueError: an array that is written overlaps another array",
        NO_MEMORY: "MemoryError: there is not enough memory for arrays of these sizes",
        **{
            _FIRST_SIZE - n: f"ValueError: {dim} must be {dim.range}"
            for n, dim in enumerate(signature.dims.values())
        },
    }


def return_if(function: Function, condition: Vec, value: str) -> None:
    """`value` has its type first."""
    with function.branch(condition, rare=True):
        function.do(f"ret {value}")
        function.start(function.label("unreached"))


def refuse_if(function: Function, condition: Vec, status: int) -> None:
    return_if(function, condition, f"i32 {status}")


class GivenSizes:
    """Emits the test of the caller's `sizes`, and then the values of formulas in them."""

    def __init__(self, function: Function, signature: Signature, sizes: str | None) -> None:
        self.function, self._checked = function, CheckedSizes(function, {})
        self.values: dict[str, Vec] = {}
        if sizes is None:
            return
        refuse_if(function, as_integer(function, sizes).eq(0), NULL_POINTER)
        for k, (variable, dim) in enumerate(signature.dims.items()):
            size = self.values[variable] = function.load(function.address(sizes, k, INT64), INT64)
            refuse_if(function, size < dim.min, _FIRST_SIZE - k)
            if dim.max is not None and dim.max <= LARGEST_SIZE:
                refuse_if(function, size > dim.max, _FIRST_SIZE - k)
            else:
                refuse_if(function, size > LARGEST_SIZE, NO_MEMORY)

    def value(self, formula: Formula) -> Vec:
        if not isinstance(formula, list):
            is_name = isinstance(formula, str)
            return self.values[str(formula)] if is_name else self._checked.value(int(formula))
        operator, a, b = formula[0], self.value(formula[1]), self.value(formula[2])
        if operator in ("+", "*"):
            return self._checked.step("add" if operator == "+" else "mul", a, b)
        if operator in ("min", "max"):
            return a.intrinsic(f"s{operator}", b)
        division = "floor_divide" if operator == "//" else "remainder"
        return elementwise.apply(division, a, b.intrinsic("smax", 1))

    def extent(self, formula: Formula) -> Vec:
        """An extent is negative only where a check is going to fail."""
        return self.value(["max", formula, 0])

    def nbytes(self, argument: Argument) -> Vec:
        """How much of the caller's memory an argument takes."""
        if argument.is_lent:
            return self.function.constant(_POINTER_BYTES)
        total = self.function.constant(argument.dtype.itemsize)
        for size in argument.room:
            total = self._checked.step("mul", total, self.extent(size or 0))
        return total

    def refuse_overflow(self) -> None:
        """Refuses sizes at which any of the values so far has passed 64 bits."""
        refuse_if(self.function, self._checked.overflows, NO_MEMORY)


class Span(NamedTuple):
    """The memory of an array."""

    start: Vec
    nbytes: Vec
    is_written: bool


def refuse_bad_spans(function: Function, spans: Sequence[Span]) -> None:
    """Emits the tests for null pointers and overlaps. Loops over a table keep the code short."""
    if not spans:
        return
    table = function.alloca(f"[{2 * len(spans)} x i64]", 8)
    for k, (start, nbytes, _) in enumerate(sorted(spans, key=lambda span: not span.is_written)):
        refuse_if(function, start.eq(0) & nbytes.ne(0), NULL_POINTER)
        for column, end in enumerate((start, start + nbytes)):
            function.store(function.address(table, 2 * k + column, INT64), end)

    def ends(row: Vec) -> list[Vec]:
        return [function.load(function.address(table, row * 2 + k, INT64), INT64) for k in (0, 1)]

    with function.loop(0, sum(span.is_written for span in spans)) as written:
        start, stop = ends(written.index)
        with function.loop(written.index + 1, len(spans)) as other:
            other_start, other_stop = ends(other.index)
            first, last = start.intrinsic("umax", other_start), stop.intrinsic("umin", other_stop)
            refuse_if(function, first.binary("icmp ult", last), _OVERLAP)

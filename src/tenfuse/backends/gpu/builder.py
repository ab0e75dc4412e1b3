"""The text of one Triton kernel, as it is being written."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from tenfuse.ir.dtypes import BFLOAT16, BOOL, HALVES, DType, kind
from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.buffers import Buffer

UINT16: DType = np.dtype(np.uint16)
PROGRAM_ID = "tl.program_id(0)"


def type_name(dtype: DType) -> str:
    """A bfloat16 is held as its bits, which is all that is needed of it and always exact."""
    return {BOOL: "tl.int1", BFLOAT16: "tl.uint16"}.get(dtype) or f"tl.{dtype.name}"


def pointer_type(dtype: DType) -> str:
    """The type of a pointer to `dtype`, in a kernel's signature."""
    dtype = {BOOL: np.dtype(np.int8), BFLOAT16: UINT16}.get(dtype, dtype)
    return f"*{dtype.kind.replace('f', 'fp')}{8 * dtype.itemsize}"


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


class KernelBuilder:
    """Adds lines in single assignment. An expression that is still in scope is not repeated.

    The symbols in `words` have their values in those words of the buffer `control`, and `counters`
    are those of this kernel's loops. Any other becomes a parameter, which the host supplies.
    """

    def __init__(self, control: Buffer, words: Mapping[Symbol, int]) -> None:
        self.control, self.words = control, words
        self.block_number, self.has_wide_blocks = PROGRAM_ID, False  # Of the code being written.
        self.counters: dict[Symbol, str] = {}
        self.parameters: dict[Buffer | Symbol, str] = {}
        self.helpers: dict[str, str] = {}
        self._lines: list[str] = []
        self._known: ChainMap[str, str] = ChainMap()
        self._numbers = count()
        self._depth = 1

    def text(self, name: str, parameters: str) -> str:
        return "\n".join(["@jit", f"def {name}({parameters}):", *self._lines, ""])

    def parameter(self, meaning: Buffer | Symbol) -> str:
        return self.parameters.setdefault(meaning, f"p{len(self.parameters)}")

    def line(self, statement: str) -> None:
        self._lines.append("    " * self._depth + statement)

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def variable(self, initial: str) -> str:
        """A name that may be assigned again."""
        name = self.fresh()
        self.line(f"{name} = {initial}")
        return name

    def let(self, expression: str) -> str:
        """A name for the value of `expression`, which is never assigned again."""
        if expression.isidentifier():
            return expression
        if expression not in self._known:
            self._known[expression] = self.variable(expression)
        return self._known[expression]

    def literal(self, value: ArrayLike, dtype: DType) -> str:
        number = np.asarray(value, dtype)
        # Triton loses the sign of a zero, and Python has no literal for an infinity or a NaN.
        if kind(dtype) == "f" and (dtype in HALVES or not np.isfinite(number) or number == 0):
            bits = self.literal(number.view(unsigned(dtype)), unsigned(dtype))
            return self.let(f"{bits}.to({type_name(dtype)}, bitcast=True)")
        return self.let(f"tl.full((), {number.item()!r}, {type_name(dtype)})")

    def all_of(self, *conditions: str | None) -> str | None:
        """The conjunction of masks, among which None stands for one that always holds."""
        result = None
        for condition in dict.fromkeys(filter(None, conditions)):
            result = self.let(f"{result} & {condition}") if result else condition
        return result

    def barrier(self) -> None:
        """Makes the block's threads finish their loads and stores before any goes on."""
        self.line("tl.debug_barrier()")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside is not reused afterwards, when memory may have changed."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        start = len(self._lines)
        with self.scope():
            yield
        if len(self._lines) == start:
            self.line("pass")
        self._depth -= 1

"""Mutable memory, recorded as a succession of pure values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import Graph, Primitive, Value
from tenfuse.ir.indexing import IndexMap, packed_strides
from tenfuse.ir.sizes import Shape
from tenfuse.ops import Update, View
from tenfuse.tracing.trace import current_region, current_trace, emit, orders_have_mixed


@dataclass(eq=False)
class Storage:
    """The memory that an array and all its views share. `value` is what it holds now.

    Memory made during the capture is C-ordered in the shape of its value; a Fortran-ordered array
    is a transposed view of such memory. Only an argument has other `strides` (in elements).
    Where NumPy's layout depends on the path or on run-time sizes, `seen_strides` gives it.
    """

    value: Value
    strides: Shape
    region: Graph | None = field(default_factory=current_region, repr=False)  # Where it was made.
    seen_strides: Shape | None = None
    # NumPy's results inherit their operands' order, which is unknown once paths disagree on it.
    order_is_guessed: bool = field(default_factory=orders_have_mixed)
    has_overlapping_view: bool = False  # Whether `as_strided` has made one.
    reads: int = 0  # How often the program has read it.

    @classmethod
    def holding(cls, value: Value) -> Storage:
        return cls(value, packed_strides(value.shape))

    def read(self, index_map: IndexMap) -> Value:
        self.reads += 1
        if index_map.is_identity(self.value.shape):
            return self.value
        return emit(View(index_map), self.value)

    def write(self, index_map: IndexMap, part: Value) -> None:
        # Even a write of everything is an update: it tells the planner which memory to reuse.
        self.change(Update(index_map), part)

    def change(self, op: Primitive, *operands: Value) -> None:
        """Applies a primitive that takes the old contents first and gives the new."""
        self.advance(lambda old: emit(op, old, *operands))

    def advance(self, changed: Callable[[Value], Value]) -> None:
        """`changed` gives a later version of the contents, such as the last state of a loop."""
        current_trace().before_write(self)
        self.value = changed(self.value)


class ExternalCopy(Storage):
    """A copy of an array from outside the program, which a write would never reach."""

    def advance(self, changed: Callable[[Value], Value]) -> None:
        raise UnsupportedError(
            "a write to an array that was made outside compiled code is not supported"
        )

"""Mutable memory, recorded as a succession of pure values."""

from __future__ import annotations

from dataclasses import dataclass

from tenfuse.fake.trace import emit
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import IndexMap, packed_strides
from tenfuse.ir.sizes import Shape
from tenfuse.ops import Update, View


@dataclass(eq=False)
class Storage:
    """The memory that an array and all its views share. `value` is what it holds now.

    Memory made during the capture is C-ordered in the shape of its value; a Fortran-ordered array
    is a transposed window on such memory. Only an argument has other `strides` (in elements).
    """

    value: Value
    strides: Shape

    @staticmethod
    def holding(value: Value) -> Storage:
        return Storage(value, packed_strides(value.shape))

    def read(self, window: IndexMap) -> Value:
        if window.is_identity(self.value.shape):
            return self.value
        return emit(View(window), self.value)

    def write(self, window: IndexMap, part: Value) -> None:
        # Even a write of everything is an update: it tells the planner which memory to reuse.
        self.value = emit(Update(window), self.value, part)

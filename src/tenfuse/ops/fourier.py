"""The discrete Fourier transform."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tenfuse.ir.dtypes import FLOAT32, FLOAT64, part_dtype
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.creation import Constant
from tenfuse.ops.movement import View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Tangents, linear_tangent

# The norm under which the transform in the other direction has the same scale.
OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_OPPOSITES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


@dataclass(frozen=True)
class Fourier(Operation):
    """NumPy's `function`, one of fft, ifft, rfft and irfft, on an operand that fits `length`."""

    function: str
    length: int
    axis: int
    norm: str

    @property
    def scale(self) -> float:
        divides = "backward" if self.function.startswith("i") else "forward"
        return {"ortho": 1 / math.sqrt(self.length), divides: 1 / self.length}.get(self.norm, 1.0)

    def points(self, function: str) -> int:
        """How long the operand of `function` is."""
        return self.length // 2 + 1 if function == "irfft" else self.length

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        real = part_dtype(dtype)
        fits = real in (FLOAT32, FLOAT64) and (dtype == real) == (self.function == "rfft")
        require(fits, f"{self.function} does not take {dtype}")
        require(shape[self.axis] == self.points(self.function) > 0, "the length does not fit")
        shape = (
            *shape[: self.axis],
            self.points(_OPPOSITES[self.function]),
            *shape[self.axis + 1 :],
        )
        return [ArrayType(real if self.function == "irfft" else np.result_type(real, 1j), shape)]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        length = f", {self.length}" if self.function == "irfft" else ""
        norm = "" if self.norm == "backward" else f", norm={self.norm!r}"
        return f"np.fft.{self.function}({operands[0]}{length}, axis={self.axis}{norm})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        if self.function == "rfft":
            seed = self._mirrored_scaled(calculus, seed, 0.5)
        back = replace(self, function=_OPPOSITES[self.function], norm=OPPOSITE_NORMS[self.norm])
        part = calculus.emit(back, seed)
        if self.function == "irfft":
            part = self._mirrored_scaled(calculus, part, 2)
        return calculus.add(total, part)

    def _mirrored_scaled(self, calculus: Calculus, half: Value, factor: float) -> Value:
        """Scales the frequencies of a half spectrum that also stand for their mirror images."""
        factors = np.ones(self.points("irfft"), part_dtype(half.dtype))
        factors[1 : (self.length + 1) // 2] = factor
        spread = View(IndexMap(half.shape, (index_of(half.shape)[self.axis],)))
        each = calculus.emit(spread, calculus.emit(Constant.of(factors)))
        return calculus.by_parts(lambda part: calculus.apply("multiply", part, each), half)

    def __repr__(self) -> str:
        return f"{self.function}[{self.length} along {self.axis}, {self.norm}]"

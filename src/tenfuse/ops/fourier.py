"""The discrete Fourier transform."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tenfuse.ir.dtypes import FLOAT32, FLOAT64, part_dtype
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, Symbol, minimum, provably_le, substitute, symbols_in
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.creation import Constant, Iota
from tenfuse.ops.elementwise import Cast
from tenfuse.ops.movement import View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Substitution, Tangents, linear_tangent

# The norm under which the transform in the other direction has the same scale.
OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_OPPOSITES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


@dataclass(frozen=True)
class Fourier(Operation):
    """NumPy's `function`, one of fft, ifft, rfft and irfft, on an operand that fits `length`."""

    function: str
    length: Size
    axis: int
    norm: str

    @property
    def scale_exponent(self) -> float:
        """The result is divided by the length to this power."""
        divides = "backward" if self.function.startswith("i") else "forward"
        return {"ortho": 0.5, divides: 1}.get(self.norm, 0)

    @property
    def reads(self) -> frozenset[Symbol]:
        return symbols_in(self.length)

    def substitute(self, values: Substitution) -> Self:
        return replace(self, length=substitute(self.length, values))

    def points(self, function: str) -> Size:
        """How long the operand of `function` is."""
        return self.length // 2 + 1 if function == "irfft" else self.length

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        real = part_dtype(dtype)
        fits = real in (FLOAT32, FLOAT64) and (dtype == real) == (self.function == "rfft")
        require(fits, f"{self.function} does not take {dtype}")
        is_long = provably_le(1, self.length)
        require(
            is_long and shape[self.axis] == self.points(self.function), "the length does not fit"
        )
        shape = (
            *shape[: self.axis],
            self.points(_OPPOSITES[self.function]),
            *shape[self.axis + 1 :],
        )
        return [ArrayType(real if self.function == "irfft" else np.result_type(real, 1j), shape)]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        length = f", {writer.size(self.length)}" if self.function == "irfft" else ""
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
        dtype, shape = part_dtype(half.dtype), (self.points("irfft"),)
        if isinstance(self.length, int):
            factors = np.ones(self.length // 2 + 1, dtype)
            factors[1 : (self.length + 1) // 2] = factor
            line = calculus.emit(Constant.of(factors))
        else:
            (k,) = index_of(shape)
            has_image = Iota(shape, minimum(minimum(k, self.length - 2 * k), 1))
            flags = calculus.emit(Cast(dtype), calculus.emit(has_image))
            line = calculus.apply("add", calculus.apply("multiply", flags, factor - 1), 1)
        each = calculus.emit(View(IndexMap(half.shape, (index_of(half.shape)[self.axis],))), line)
        return calculus.by_parts(lambda part: calculus.apply("multiply", part, each), half)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batching.append(replace(self, axis=batching.axis(self.axis)), [operands[0].value])

    def __repr__(self) -> str:
        return f"{self.function}[{self.length} along {self.axis}, {self.norm}]"

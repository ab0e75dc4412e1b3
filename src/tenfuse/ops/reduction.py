"""Operations that combine many elements. The order of a reduction or product is not fixed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.ir.dtypes import DType, kind
from tenfuse.ir.graph import ArrayType, Primitive, require
from tenfuse.ops.elementwise import ELEMENTWISE

COMBINERS = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")


def identity(combine: str, dtype: DType) -> NDArray[Any]:
    """What combining no elements gives."""
    if combine in ("maximum", "minimum"):
        if kind(dtype) == "f":
            return np.array(-np.inf if combine == "maximum" else np.inf, dtype)
        return np.array(np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max, dtype)
    return np.array({"multiply": 1, "bitwise_and": -1}.get(combine, 0)).astype(dtype)


def _check_combiner(combine: str, dtype: DType) -> None:
    fits = combine in COMBINERS and kind(dtype) in ELEMENTWISE[combine].kinds
    require(fits, f"{dtype} cannot be combined by {combine}")


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along `axes`, which are in rising order, and drops them."""

    combine: str
    axes: tuple[int, ...]

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        _check_combiner(self.combine, dtype)
        known = tuple(axis for axis in range(len(shape)) if axis in self.axes)
        require(self.axes == known, "the axes are out of range or of order")
        return [ArrayType(dtype, tuple(n for axis, n in enumerate(shape) if axis not in known))]

    def __repr__(self) -> str:
        return f"reduce[{self.combine} over {list(self.axes)}]"


@dataclass(frozen=True)
class Scan(Primitive):
    """The running combination along `axis`, first element first."""

    combine: str
    axis: int

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (operand,) = operands
        _check_combiner(self.combine, operand.dtype)
        require(0 <= self.axis < len(operand.shape), "the axis is out of range")
        return [operand]

    def __repr__(self) -> str:
        return f"scan[{self.combine} along {self.axis}]"


@dataclass(frozen=True)
class MatMul(Primitive):
    """`[..., m, k] @ [..., k, n]` on real numbers, with equal leading axes."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (dtype, a), (other_dtype, b) = operands
        require(dtype == other_dtype and kind(dtype) in "iuf", "matmul takes one real dtype")
        fits = len(a) == len(b) >= 2 and a[:-2] == b[:-2] and a[-1] == b[-2]
        require(fits, "the shapes do not fit")
        return [ArrayType(dtype, (*a[:-1], b[-1]))]

    def __repr__(self) -> str:
        return "matmul"

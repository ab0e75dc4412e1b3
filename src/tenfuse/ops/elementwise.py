"""Operations on each element alone.

Operands have one shape, except that a 0-d operand goes with any. They also have one dtype:
promotion is a front end's job. A function means what NumPy's ufunc of that name means on that
dtype, and never traps: integers wrap, and an integer divided by zero gives zero. Halves are
computed in float32 and rounded. Complex arithmetic is composite, over `complex`, `real`, `imag`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tenfuse.ir.dtypes import BOOL, HALVES, DType, kind, part_dtype
from tenfuse.ir.graph import ArrayType, Primitive, require


class Signature(NamedTuple):
    arity: int
    kinds: str  # The dtype kinds that it takes.
    cost: int = 1  # Rough time for one vector, in additions.


def _each(names: str, signature: Signature) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), signature)


COMPARISONS = _each("equal not_equal less less_equal greater greater_equal", Signature(2, "biuf"))
ELEMENTWISE = {
    **COMPARISONS,
    **_each("add subtract multiply maximum minimum", Signature(2, "iuf")),
    **_each("negative absolute", Signature(1, "iuf")),
    **_each("floor_divide remainder fmod", Signature(2, "iuf", 30)),
    **_each("bitwise_and bitwise_or bitwise_xor", Signature(2, "biu")),
    **_each("left_shift right_shift", Signature(2, "iu")),
    **_each("floor ceil trunc rint", Signature(1, "f")),
    **_each("exp exp2 expm1 log log2 log10 log1p cbrt erf erfc", Signature(1, "f", 25)),
    **_each("sin cos tan arcsin arccos arctan", Signature(1, "f", 30)),
    **_each("sinh cosh tanh arcsinh arccosh arctanh", Signature(1, "f", 35)),
    **_each("arctan2 hypot", Signature(2, "f", 40)),
    **_each("real imag", Signature(1, "c", 0)),
    "invert": Signature(1, "biu"),
    "copysign": Signature(2, "f"),
    "divide": Signature(2, "f", 10),
    "sqrt": Signature(1, "f", 14),
    "power": Signature(2, "iuf", 70),  # An integer exponent is never negative.
    "complex": Signature(2, "f", 0),
    "where": Signature(3, "biufc"),  # The first operand is the bool condition.
}


def result_dtype(function: str, operand: DType) -> DType:
    """The dtype that `function` gives when its last operand has the dtype `operand`."""
    if function in COMPARISONS:
        return BOOL
    if function == "complex":
        return np.dtype(f"c{2 * operand.itemsize}")
    return part_dtype(operand) if function in ("real", "imag") else operand


@dataclass(frozen=True)
class Elementwise(Primitive):
    function: str

    @property
    def name(self) -> str:
        return self.function

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        signature, dtype = ELEMENTWISE[self.function], operands[-1].dtype
        expected = [BOOL, dtype, dtype] if self.function == "where" else [dtype] * signature.arity
        fits = [operand.dtype for operand in operands] == expected
        shapes = {operand.shape for operand in operands} - {()}
        if not (fits and kind(dtype) in signature.kinds and len(shapes) <= 1):
            require(False, f"{self.function} does not take {operands}")
        require(self.function != "complex" or dtype not in HALVES, "no complex dtype has halves")
        return [ArrayType(result_dtype(self.function, dtype), shapes.pop() if shapes else ())]

    def __repr__(self) -> str:
        return self.function


@dataclass(frozen=True)
class Cast(Primitive):
    """`astype` between real dtypes."""

    dtype: DType

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (operand,) = operands
        require("c" not in (operand.dtype.kind, self.dtype.kind), "cast takes real dtypes")
        return [ArrayType(self.dtype, operand.shape)]

    def __repr__(self) -> str:
        return "cast"


@dataclass(frozen=True)
class Bitcast(Primitive):
    """The same bits as another integer or float dtype of the same width."""

    dtype: DType

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (operand,) = operands
        require(operand.dtype.itemsize == self.dtype.itemsize, "bitcast keeps the width")
        require({kind(operand.dtype), kind(self.dtype)} <= set("iuf"), "bitcast takes numbers")
        return [ArrayType(self.dtype, operand.shape)]

    def __repr__(self) -> str:
        return "bitcast"

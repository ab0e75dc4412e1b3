"""Operations on each element alone.

Operands have one shape, except that a 0-d operand goes with any. They also have one dtype:
promotion is a front end's job. A function means what NumPy's ufunc of that name means on that
dtype, and never traps: integers wrap, and an integer divided by zero gives zero. Halves are
computed in float32 and rounded. Complex arithmetic is composite, over `complex`, `real`, `imag`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT64, HALVES, INT64, DType, kind, part_dtype
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ops.batching import Batched, Batching, Operand, batch_pointwise
from tenfuse.ops.calculus import Calculus, Term
from tenfuse.ops.numpy_source import Code, SourceWriter, dtype_source
from tenfuse.ops.operation import Operation, Tangents, linear_tangent
from tenfuse.ops.slopes import SLOPES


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
    "multiply_add": Signature(3, "f"),  # A back end may leave the product unrounded.
    "divide": Signature(2, "f", 10),
    "sqrt": Signature(1, "f", 14),
    "power": Signature(2, "iuf", 70),  # An integer exponent is never negative.
    "gamma": Signature(1, "f", 90),  # It is NaN at the negative integers.
    "lgamma": Signature(1, "f", 60),  # It is infinite at the poles.
    "complex": Signature(2, "f", 0),
    "where": Signature(3, "biufc"),  # The first operand is the bool condition.
}

_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "floor_divide": "//",
    "remainder": "%",
    "negative": "-",
    "invert": "~",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
    **dict(zip(COMPARISONS, ["==", "!=", "<", "<=", ">", ">="])),
}
_FUNCTIONS_THAT_NUMPY_LACKS = {
    **{
        name: f"def $(x):\n    return np.vectorize(math.{name}, [float])(x).astype(x.dtype)"
        for name in ("erf", "erfc")
    },
    "gamma": """def $(x):
    wide = np.float64(x)
    is_infinite = (abs(wide) < 5.562684646268008e-309) | (wide > 171.6243769563027)
    is_undefined = (x < 0) & (np.floor(x) == x)
    finite = np.vectorize(math.gamma, [float])(np.where(is_infinite | is_undefined, 1, x))
    edge = np.where(is_undefined, np.nan, np.copysign(np.inf, x))
    return np.where(is_infinite | is_undefined, edge, finite).astype(x.dtype)""",
    "lgamma": """def $(x):
    is_infinite = ((x <= 0) & (np.floor(x) == x)) | (np.float64(x) > 2.5599833278516383e305)
    finite = np.vectorize(math.lgamma, [float])(np.where(is_infinite, 1, x))
    return np.where(is_infinite, np.inf, finite).astype(x.dtype)""",
    "multiply_add": "def $(x, y, z):\n    return x * y + z",
    # `real + 1j * imag` would turn an infinite part into NaN.
    "complex": """def $(real, imag):
    z = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, np.complex64))
    z.real, z.imag = real, imag
    return z""",
}


def result_dtype(function: str, operand: DType) -> DType:
    """The dtype that `function` gives when its last operand has the dtype `operand`."""
    if function in COMPARISONS:
        return BOOL
    if function == "complex":
        return np.dtype(f"c{2 * operand.itemsize}")
    return part_dtype(operand) if function in ("real", "imag") else operand


def _loosened(operands: tuple[Code, ...], has_condition: bool) -> list[str]:
    """The shortest expressions for the operands that still fix the result's shape and dtype."""
    texts = [operand.loose for operand in operands]
    shaped = [k for k, operand in enumerate(operands) if operand.type.shape]
    for group in (shaped, range(has_condition, len(operands))):
        if group and all(texts[k] != operands[k].text for k in group):
            texts[group[0]] = operands[group[0]].text
    return texts


@dataclass(frozen=True)
class Elementwise(Operation):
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

    @property
    def aliases(self) -> bool:
        return self.function in ("real", "imag")

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        if operands[-1].type.dtype != BFLOAT16 or self.function == "where":
            return self._applied(writer, _loosened(operands, self.function == "where"))
        text = self._applied(writer, [f"np.float32({operand})" for operand in operands])
        return text if self.function in COMPARISONS else f"({text}).astype(ml_dtypes.bfloat16)"

    def _applied(self, writer: SourceWriter, texts: list[str]) -> str:
        if operator := _OPERATORS.get(self.function):
            return operator.join(texts) if len(texts) == 2 else operator + texts[0]
        name = f"np.{self.function}".replace("absolute", "abs")
        if definition := _FUNCTIONS_THAT_NUMPY_LACKS.get(self.function):
            name = writer.define(self.function, definition)
        return f"{name}({', '.join(texts)})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        if self.function in ("real", "imag", "complex", "where"):
            return linear_tangent(calculus, node, tangents)
        total = None
        for k, tangent in enumerate(tangents):
            if tangent and (part := self._chained(calculus, node, k, tangent)):
                total = calculus.add(total, part)
        return total

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        part: Value | None
        if self.function == "complex":
            part = calculus.apply(("real", "imag")[k], seed)
        elif self.function in ("real", "imag"):
            part = calculus.apply("complex", *((seed, 0) if self.function == "real" else (0, seed)))
        else:
            part = self._chained(calculus, node, k, seed)
        return (
            calculus.add(total, calculus.summed_to(part, node.inputs[k].shape)) if part else total
        )

    def _chained(self, calculus: Calculus, node: Node, k: int, seed: Value) -> Value | None:
        rule = SLOPES[self.function][k]
        terms = [Term(calculus, value) for value in (seed, *node.outputs, *node.inputs)]
        return rule(*terms).value if rule else None

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_pointwise(batching, self, operands)

    def __repr__(self) -> str:
        return self.function


@dataclass(frozen=True)
class Cast(Operation):
    """`astype` between real dtypes."""

    dtype: DType

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (operand,) = operands
        require("c" not in (operand.dtype.kind, self.dtype.kind), "cast takes real dtypes")
        return [ArrayType(self.dtype, operand.shape)]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        (operand,), dtype = operands, dtype_source(self.dtype)
        if operand.type.shape or kind(self.dtype) in "iu" or self.dtype == BFLOAT16:
            return f"{operand}.astype({dtype})"
        is_exact = (operand.type.dtype, self.dtype) == (INT64, FLOAT64)
        return f"{dtype}({operand.loose if is_exact else operand})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        return calculus.add(total, calculus.emit(Cast(node.inputs[0].dtype), seed))

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_pointwise(batching, self, operands)

    def __repr__(self) -> str:
        return "cast"


@dataclass(frozen=True)
class Bitcast(Operation):
    """The same bits as another integer or float dtype of the same width."""

    dtype: DType

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (operand,) = operands
        require(operand.dtype.itemsize == self.dtype.itemsize, "bitcast keeps the width")
        require({kind(operand.dtype), kind(self.dtype)} <= set("iuf"), "bitcast takes numbers")
        return [ArrayType(self.dtype, operand.shape)]

    @property
    def aliases(self) -> bool:
        return True

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.asarray({operands[0]}).view({dtype_source(self.dtype)})"

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_pointwise(batching, self, operands)

    def __repr__(self) -> str:
        return "bitcast"

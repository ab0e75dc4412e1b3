"""Operations that only derivatives need. `optimise` rewrites them all in terms of the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tenfuse.ir.dtypes import DType
from tenfuse.ir.graph import ArrayType, Graph, Node, Value, require
from tenfuse.ir.sizes import Size, substitute
from tenfuse.ops.batching import Batched, Batching, Operand, batch_leading, batch_pointwise
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.elementwise import Elementwise
from tenfuse.ops.movement import Indexed, Update, View
from tenfuse.ops.numpy_source import Code, SourceWriter, dtype_source
from tenfuse.ops.operation import Operation, Substitution, Tangents, bilinear_tangent
from tenfuse.ops.reduction import MatMul, summed_terms, tiny_factors, transposed

_MUL_NO_NAN = '''def $(seed, slope):
    """seed * slope, but zero wherever the seed is, even if the slope is infinite or NaN."""
    return np.where(seed == 0, seed, seed * slope)[()]'''
_MUL_NO_NAN_BOTH = '''def $(a, b):
    """a * b, but zero wherever either is, even if the other is infinite or NaN."""
    return np.where((a == 0) | (b == 0), np.zeros_like(a), a * b)[()]'''
_USED_ROWS = '''def $(data, seed):
    """The data, without any infinities and NaNs in rows that meet only zeros of the seed."""
    return np.where(np.any(seed != 0, axis=-1, keepdims=True), data, np.zeros_like(data))'''


@dataclass(frozen=True)
class StopGradient(Operation):
    """The identity, whose result counts as a constant in derivatives."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands

    @property
    def aliases(self) -> bool:
        return True

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return operands[0].text

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_pointwise(batching, self, operands)

    def __repr__(self) -> str:
        return "stop_gradient"


@dataclass(frozen=True)
class Basis(Operation):
    """The identity matrix, as a Jacobian's seeds: its zeros cancel infinities and NaNs too."""

    size: Size
    dtype: DType

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [ArrayType(self.dtype, (self.size, self.size))]

    def substitute(self, values: Substitution) -> Self:
        return replace(self, size=substitute(self.size, values))

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.eye({writer.size(self.size)}, dtype={dtype_source(self.dtype)})"

    def __repr__(self) -> str:
        return "basis"


@dataclass(frozen=True)
class Custom(Operation):
    """`(*results, *arguments)`: the `count` results, which depend on the arguments as a rule says.

    `pullback(types)` gives the graph from `(*adjoints, *results, *arguments)`, which have those
    types, to an adjoint for each argument. It is made on demand, as it may use this rule again.
    """

    label: str
    count: int
    pullback: Callable[[Sequence[ArrayType]], Graph]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands[: self.count]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return ", ".join(f"{result}.copy()" for result in operands[: self.count])

    def __repr__(self) -> str:
        return f"custom[{self.label}]"


@dataclass(frozen=True)
class MulNoNan(Operation):
    """`(seed, slope)`: their product, but zero wherever the seed is.

    It is an operation of its own because a `where` would have no derivative along the seed at
    those zeros, which would make second derivatives wrong.
    """

    both: bool = False  # Whether the slope is a seed too, so that its zeros count as well.

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return Elementwise("multiply").infer(*operands)

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        name = writer.define(repr(self), _MUL_NO_NAN_BOTH if self.both else _MUL_NO_NAN)
        return f"{name}({operands[0]}, {operands[1]})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return bilinear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value:
        part = calculus.emit(MulNoNan(both=self.both or k == 1), seed, node.inputs[1 - k])
        return calculus.add(total, calculus.summed_to(part, node.inputs[k].shape))

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_pointwise(batching, self, operands)

    def __repr__(self) -> str:
        return "mul_no_nan_both" if self.both else "mul_no_nan"


@dataclass(frozen=True)
class MatMulNoNan(Operation):
    """A matrix product whose operand number `seed` is an adjoint, and whose other one is data.

    Data that meets only zeros of the seed, as a row that a loss leaves out does, counts as zero.
    """

    seed: int

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return MatMul().infer(*operands)

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        (a, b), used = operands, writer.define("used_rows", _USED_ROWS)
        text = f"{used}({a}.mT, {b}).mT" if self.seed else f"{used}({b}, {a}.mT)"
        data = Code(operands[1 - self.seed].type, text, text)
        return MatMul().to_numpy(writer, *((data, b) if self.seed else (a, data)))

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return bilinear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value:
        turned = transposed(calculus, node.inputs[1 - k])
        # In the data's adjoint, the old seed stays the seed, and it keeps its side.
        part = calculus.emit(self, *((turned, seed) if k else (seed, turned)))
        return calculus.add(total, part)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        if terms := tiny_factors(batching, *operands):
            return [
                summed_terms(batching, batching.mul_no_nan(terms[self.seed], terms[1 - self.seed]))
            ]
        return batch_leading(batching, self, operands)

    def __repr__(self) -> str:
        return "matmul_no_nan"


class Accumulate(Indexed):
    """`(total, part)`: `total[index_map] += part`, where the signs of zeros do not matter."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        require(operands[0].dtype.kind != "c", "accumulate takes real dtypes")
        return Update(self.index_map).infer(*operands)

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        """The statement that changes the total in place."""
        total, part = operands
        text = f"({View(self.index_map).to_numpy(writer, total)} + {part.loose})"
        return Update(self.index_map).to_numpy(writer, total, Code(part.type, text, text))

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        total, part = tangents
        return (
            calculus.emit(self, total or calculus.full(node.inputs[0].type), part)
            if part
            else total
        )

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value:
        return calculus.add(total, calculus.emit(View(self.index_map), seed) if k else seed)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return [batching.add_at(batching.lifted(self.index_map), *map(batching.batched, operands))]

"""Complex numbers as the pairs of real ones that they are in memory."""

from dataclasses import dataclass

from tenfuse.ir.dtypes import part_dtype
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ops.batching import Batched, Batching, Operand, batch_leading
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.movement import View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Tangents, linear_tangent


@dataclass(frozen=True)
class Parts(Operation):
    """The real and imaginary parts, along a new last axis. Like a view, it moves no data."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        require(dtype.kind == "c", "only complex numbers have parts")
        return [ArrayType(part_dtype(dtype), (*shape, 2))]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        parts = writer.define("parts", "def $(z):\n    return np.stack([z.real, z.imag], -1)")
        return f"{parts}({operands[0]})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        shape = node.inputs[0].shape
        parts = (calculus.emit(View(IndexMap(shape, (*index_of(shape), p))), seed) for p in (0, 1))
        return calculus.add(total, calculus.apply("complex", *parts))

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_leading(batching, self, operands)

    def __repr__(self) -> str:
        return "parts"

"""Operations that combine many elements. The order of a reduction or product is not fixed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.cost_model.batching import MAX_BATCHED_TERMS
from tenfuse.ir.dtypes import HALVES, INT64, DType, kind
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, provably_le
from tenfuse.ops.batching import Batched, Batching, Operand, batch_leading
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.elementwise import ELEMENTWISE, Cast
from tenfuse.ops.index_maps import spreading
from tenfuse.ops.movement import View
from tenfuse.ops.numpy_source import Code, SourceWriter, dtype_source, elements_source
from tenfuse.ops.operation import Operation, Tangents, bilinear_tangent, linear_tangent

COMBINERS = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")
_REDUCTIONS = {"add": "np.sum", "multiply": "np.prod", "maximum": "np.max", "minimum": "np.min"}
_SCANS = {"add": "np.cumsum", "multiply": "np.cumprod"}


def identity(combine: str, dtype: DType) -> NDArray[Any]:
    """The identity element of `combine`, which is the result of reducing no elements."""
    if combine in ("maximum", "minimum"):
        if kind(dtype) == "f":
            return np.array(-np.inf if combine == "maximum" else np.inf, dtype)
        return np.array(np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max, dtype)
    return np.array({"multiply": 1, "bitwise_and": -1}.get(combine, 0)).astype(dtype)


def _check_combiner(combine: str, dtype: DType) -> None:
    fits = combine in COMBINERS and kind(dtype) in ELEMENTWISE[combine].kinds
    require(fits, f"{dtype} cannot be combined by {combine}")


def _combined(function: str, combine: str, operand: Code, options: str) -> str:
    dtype = operand.type.dtype
    if dtype in HALVES:
        return f"{function}(np.float32({operand}){options}).astype({dtype_source(dtype)})"
    if kind(dtype) in "iu" and dtype.itemsize < 8 and combine in ("add", "multiply"):
        options += f", dtype={dtype_source(dtype)}"  # NumPy would widen it.
    return f"{function}({operand}{options})"


@dataclass(frozen=True)
class Reduce(Operation):
    """Combines along `axes`, which are in rising order, and drops them."""

    combine: str
    axes: tuple[int, ...]

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        _check_combiner(self.combine, dtype)
        known = tuple(axis for axis in range(len(shape)) if axis in self.axes)
        require(self.axes == known, "the axes are out of range or of order")
        return [ArrayType(dtype, tuple(n for axis, n in enumerate(shape) if axis not in known))]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        (operand,) = operands
        dtype, shape = operand.type
        axes = self.axes[0] if len(self.axes) == 1 else self.axes
        options = "" if len(self.axes) == len(shape) else f", axis={axes}"
        may_be_empty = not all(provably_le(1, shape[axis]) for axis in self.axes)
        if may_be_empty and self.combine in ("maximum", "minimum"):
            options += f", initial={elements_source(identity(self.combine, dtype))}"
        function = _REDUCTIONS.get(self.combine, f"np.{self.combine}.reduce")
        if not options and self.combine not in _REDUCTIONS:
            options = ", axis=None"
        return _combined(function, self.combine, operand, options)

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        assert tangents[0] and self.combine != "multiply", "a product is differentiated as a loop"
        shares = tangents[0] if self.combine == "add" else self._shared(calculus, node, tangents[0])
        return calculus.emit(Reduce("add", self.axes), shares)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        spread = calculus.emit(View(spreading(node.inputs[0].shape, self.axes)), seed)
        return calculus.add(
            total, spread if self.combine == "add" else self._shared(calculus, node, spread)
        )

    def _shared(self, calculus: Calculus, node: Node, seed: Value) -> Value:
        """`seed` at the extreme elements, divided equally among those that tie."""
        (operand,), spread = node.inputs, View(spreading(seed.shape, self.axes))
        wins = calculus.apply("equal", operand, calculus.emit(spread, *node.outputs))
        ties = calculus.emit(Reduce("add", self.axes), calculus.emit(Cast(seed.dtype), wins))
        return calculus.apply(
            "where", wins, calculus.apply("divide", seed, calculus.emit(spread, ties)), 0
        )

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        op = Reduce(self.combine, tuple(map(batching.axis, self.axes)))
        return batching.append(op, [operands[0].value])

    def __repr__(self) -> str:
        return f"reduce[{self.combine} over {list(self.axes)}]"


@dataclass(frozen=True)
class Scan(Operation):
    """The running combination along `axis`, first element first."""

    combine: str
    axis: int

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (operand,) = operands
        _check_combiner(self.combine, operand.dtype)
        require(0 <= self.axis < len(operand.shape), "the axis is out of range")
        return [operand]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        function = _SCANS.get(self.combine, f"np.{self.combine}.accumulate")
        return _combined(function, self.combine, operands[0], f", axis={self.axis}")

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        assert self.combine == "add", "the others are differentiated as loops"
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        index = list(index_of(seed.shape))
        index[self.axis] = seed.shape[self.axis] - 1 - index[self.axis]
        flip = View(IndexMap(seed.shape, tuple(index)))
        return calculus.add(
            total, calculus.emit(flip, calculus.emit(self, calculus.emit(flip, seed)))
        )

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batching.append(replace(self, axis=batching.axis(self.axis)), [operands[0].value])

    def __repr__(self) -> str:
        return f"scan[{self.combine} along {self.axis}]"


@dataclass(frozen=True)
class ArgSort(Operation):
    """The positions that sort the last axis. Equal elements keep their order; NaN comes last."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        require(bool(shape) and dtype.kind != "c", "argsort takes a real array with an axis")
        return [ArrayType(INT64, shape)]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        (operand,) = operands
        keys = f"np.float32({operand})" if operand.type.dtype in HALVES else operand
        return f"np.argsort({keys}, kind='stable')"

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_leading(batching, self, operands)

    def __repr__(self) -> str:
        return "argsort"


class Contraction(Operation):
    """Sums of products of two operands' elements, computed in float32 if those are halves."""

    def factors(self, left: Shape, right: Shape) -> tuple[IndexMap, IndexMap]:
        """Both operands as views of one box: the result's axes, and then those summed over."""
        raise NotImplementedError


@dataclass(frozen=True)
class MatMul(Contraction):
    """`[..., m, k] @ [..., k, n]` on real numbers, with equal leading axes."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (dtype, a), (other_dtype, b) = operands
        require(dtype == other_dtype and kind(dtype) in "iuf", "matmul takes one real dtype")
        fits = len(a) == len(b) >= 2 and a[:-2] == b[:-2] and a[-1] == b[-2]
        require(fits, "the shapes do not fit")
        return [ArrayType(dtype, (*a[:-1], b[-1]))]

    def factors(self, left: Shape, right: Shape) -> tuple[IndexMap, IndexMap]:
        box = (*left[:-1], right[-1], left[-1])
        *batch, row, column, inner = index_of(box)
        return IndexMap(box, (*batch, row, inner)), IndexMap(box, (*batch, inner, column))

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        a, b = operands
        if a.type.dtype in HALVES:
            return f"(np.float32({a}) @ np.float32({b})).astype({dtype_source(a.type.dtype)})"
        return f"{a} @ {b}"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return bilinear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        turned = transposed(calculus, node.inputs[1 - k])
        factors = (turned, seed) if k else (seed, turned)
        return calculus.add(total, calculus.matmul_no_nan(*factors, seed=k))

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        if terms := tiny_factors(batching, *operands):
            return [summed_terms(batching, batching.apply("multiply", *terms))]
        (a, b), rows = operands, len(operands[0].shape) - 2
        # Vectors that meet one matrix are the rows, or the columns, of another.
        if not b.is_batched and a.shape[-2] == 1:
            return [
                batching.unfolded(batching.emit(self, batching.folded(a, rows), b.value), rows, 1)
            ]
        if not a.is_batched and b.shape[-1] == 1:
            vectors = transposed(batching, batching.folded(b, rows + 1))
            product = batching.emit(self, vectors, transposed(batching, a.value))
            return [batching.unfolded(transposed(batching, product), rows + 1, 1)]
        return batch_leading(batching, self, operands)

    def __repr__(self) -> str:
        return "matmul"


def tiny_factors(batching: Batching, a: Operand, b: Operand) -> list[Value] | None:
    """The factors of each term of `a @ b`, if vectors are better filled with items."""
    boxes = MatMul().factors(a.shape, b.shape)
    is_tiny = estimated_count(boxes[0].shape) <= MAX_BATCHED_TERMS
    if not (batching.is_last and is_tiny) or a.value.dtype in HALVES:
        return None
    return [
        batching.view(batching.lifted(box, x.is_batched), x.value) for box, x in zip(boxes, (a, b))
    ]


def summed_terms(batching: Batching, terms: Value) -> Value:
    return batching.sum(terms, (len(terms.shape) - 2,))


def transposed(calculus: Calculus, matrices: Value) -> Value:
    rank = len(matrices.shape)
    order = [*range(rank - 2), rank - 1, rank - 2]
    return calculus.emit(View(IndexMap.transpose(matrices.shape, order)), matrices)

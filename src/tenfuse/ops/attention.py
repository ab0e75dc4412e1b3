"""Attention: product, softmax and product as one operation, whose scores need no memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, Symbol, substitute, symbols_in
from tenfuse.ops.batching import Batched, Batching, Operand, batch_leading
from tenfuse.ops.creation import Constant, Iota
from tenfuse.ops.elementwise import Elementwise
from tenfuse.ops.index_maps import spreading
from tenfuse.ops.movement import View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Substitution
from tenfuse.ops.reduction import MatMul, Reduce

_ATTEND = """def $(query, key, value, bias=0, keep=True, *, scale, horizon, zeroes):
    scores = np.where(keep, query @ key.mT * scale, 0) + bias
    if horizon is not None:
        scores = np.where(np.tri(*scores.shape[-2:], horizon, bool), scores, -np.inf)
    peak = scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min)
    weights = np.exp(scores - peak)
    total = weights.sum(-1, keepdims=True)
    return np.where(zeroes(total), 0, weights @ value / total).swapaxes(-2, -3)"""


@dataclass(frozen=True)
class Attention(Operation):
    """`(query, key, value[, bias[, keep]])`: `softmax(scores) @ value`, in float32 or float64.

    The first three are `[*batch, head, token, feature]`, and the others have the scores' shape. The
    result is `[*batch, token, head, feature]`, the order in which a network joins its heads.

    A score is `scale * query . key + bias`, or the bias alone where `keep` is false. With a
    `horizon`, query `i` sees only the keys up to `i + horizon`, and the values of later ones need
    not be read. A row with no score above -inf gives zeros if `allows_empty`, and else NaN. With
    `hides_nan`, any row whose softmax is NaN gives zeros.

    It is differentiated as its `expansion`.
    """

    scale: float
    horizon: Size | None = None
    allows_empty: bool = False
    hides_nan: bool = False

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (dtype, query), key, value, *masks = operands
        require(dtype in (FLOAT32, FLOAT64), "attention takes float32 or float64")
        require(len(query) == len(value.shape) >= 3, "the operands lack an axis")
        (*batch, heads, rows, depth), (keys, features) = query, value.shape[-2:]
        scores = (*query[:-1], keys)
        expected = [
            ArrayType(dtype, (*batch, heads, keys, depth)),
            ArrayType(dtype, (*batch, heads, keys, features)),
            ArrayType(dtype, scores),
            ArrayType(BOOL, scores),
        ]
        require([key, value, *masks] == expected[: 2 + len(masks)], "the operands do not fit")
        return [ArrayType(dtype, (*batch, rows, heads, features))]

    @property
    def reads(self) -> frozenset[Symbol]:
        return frozenset() if self.horizon is None else symbols_in(self.horizon)

    def substitute(self, values: Substitution) -> Self:
        if self.horizon is None:
            return self
        return replace(self, horizon=substitute(self.horizon, values))

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        horizon = None if self.horizon is None else writer.size(self.horizon)
        test = "~(total > 0)" if self.hides_nan else "total == 0" if self.allows_empty else "False"
        settings = f"scale={self.scale!r}, horizon={horizon}, zeroes=lambda total: {test}"
        return f"{writer.define('attend', _ATTEND)}({', '.join(map(str, operands))}, {settings})"

    def expansion(self, emit: Callable[..., Value], *operands: Value) -> Value:
        """The result by way of other primitives, which `emit(op, *inputs)` adds to a graph."""
        query, key, value, *masks = operands
        dtype, last = query.dtype, len(query.shape) - 1

        def apply(function: str, *values: Value | float) -> Value:
            inputs = [v if isinstance(v, Value) else emit(Constant.of(v, dtype)) for v in values]
            return emit(Elementwise(function), *inputs)

        def along_rows(each: Value, like: Value) -> Value:
            return emit(View(spreading(like.shape, (last,))), each)

        def swapped(array: Value, axis: int) -> Value:
            order = [*range(axis), axis + 1, axis, *range(axis + 2, last + 1)]
            return emit(View(IndexMap.transpose(array.shape, order)), array)

        scores = apply("multiply", emit(MatMul(), query, swapped(key, last - 1)), self.scale)
        if len(masks) > 1:
            scores = apply("where", masks[1], scores, 0)
        if masks:
            scores = apply("add", scores, masks[0])
        if self.horizon is not None:
            *_, row, column = index_of(scores.shape)
            ahead = emit(Iota(scores.shape, column - row - self.horizon))
            hidden = apply("greater", ahead, emit(Constant.of(0, INT64)))
            scores = apply("where", hidden, -math.inf, scores)
        peak = emit(Reduce("maximum", (last,)), scores)
        peak = apply("where", apply("equal", peak, -math.inf), 0, peak)
        weights = apply("exp", apply("subtract", scores, along_rows(peak, scores)))
        total = emit(Reduce("add", (last,)), weights)
        if self.hides_nan:
            is_sound = apply("greater", total, 0)
            weights = apply("where", along_rows(is_sound, weights), weights, 0)
            total = apply("where", is_sound, total, 1)
        mixed = emit(MatMul(), weights, value)
        if self.allows_empty:
            total = apply("where", apply("equal", total, 0), 1, total)
        return swapped(apply("divide", mixed, along_rows(total, mixed)), last - 2)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_leading(batching, self, operands)

    def __repr__(self) -> str:
        causal = "" if self.horizon is None else f", horizon {self.horizon}"
        empty = ", allows empty" if self.allows_empty else ""
        nan = ", hides NaN" if self.hides_nan else ""
        return f"attention[scale {self.scale!r}{causal}{empty}{nan}]"

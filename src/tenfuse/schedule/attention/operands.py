"""One head's share of an attention node, as functions from positions to elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tenfuse.ir.dtypes import DType
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import unravel
from tenfuse.ir.sizes import Shape, Size, product
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar, apply, literal
from tenfuse.loopir.statements import Store
from tenfuse.ops.attention import Attention
from tenfuse.schedule.lower.rules import Element

_LOG2_E = 1 / math.log(2)


@dataclass(frozen=True)
class AttentionSizes:
    """There are `rows` queries and `keys` keys of `depth` elements; values have `features`."""

    dtype: DType
    heads: Shape  # The batch's axes, and then that of the heads.
    rows: Size
    keys: Size
    depth: Size
    features: Size

    @staticmethod
    def of(node: Node) -> AttentionSizes:
        query, _, value, *_ = node.inputs
        (*heads, rows, depth), (keys, features) = query.shape, value.shape[-2:]
        return AttentionSizes(query.dtype, tuple(heads), rows, keys, depth, features)

    @property
    def matrices(self) -> Size:
        return product(self.heads)

    @property
    def work(self) -> Size:
        return self.matrices * self.rows * self.keys * (self.depth + self.features)


class Head:
    """Scores are kept in powers of two, unless a bias would then overflow."""

    def __init__(
        self, node: Node, operands: Sequence[Element], result: Buffer, number: Size
    ) -> None:
        assert isinstance(node.op, Attention)
        self.op, self.sizes = node.op, AttentionSizes.of(node)
        self._query, self._key, self._value, *self._masks = operands
        self._result, self._at = result, unravel(number, self.sizes.heads)

    @property
    def is_masked(self) -> bool:
        return bool(self._masks)

    def number(self, value: float) -> Scalar:
        return literal(value, self.sizes.dtype)

    def query(self, row: Size, k: Size) -> Scalar:
        """An element of a query, times the scale."""
        scale = self.op.scale * (1 if self.is_masked else _LOG2_E)
        return apply("multiply", self._query((*self._at, row, k)), self.number(scale))

    def key(self, key: Size, k: Size) -> Scalar:
        return self._key((*self._at, key, k))

    def value(self, key: Size, feature: Size) -> Scalar:
        return self._value((*self._at, key, feature))

    def masked(self, score: Scalar, row: Size, key: Size) -> Scalar:
        if not self.is_masked:
            return score
        bias, *keep = (mask((*self._at, row, key)) for mask in self._masks)
        return apply("add", apply("where", *keep, score, self.number(0)) if keep else score, bias)

    def weight(self, score: Scalar, peak: Scalar) -> Scalar:
        below = apply("subtract", score, peak)
        if self.is_masked:
            below = apply("multiply", below, self.number(_LOG2_E))
        return apply("exp2", below)

    def store(self, row: Size, feature: Size, value: Scalar) -> Store:
        *batch, head = self._at
        return Store(self._result, (*batch, row, head, feature), value)

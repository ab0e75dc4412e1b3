"""Recognises attention that is written out as product, scale, mask, softmax and product.

The search starts at the second product and follows one weight back to the first, so reshapes and
transposes on the way do not matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tenfuse.cost_model.fixed import (
    MAX_ATTENTION_FEATURES,
    MAX_SCORE_OPERATIONS,
    MIN_ATTENTION_KEYS,
)
from tenfuse.ir.dtypes import FLOAT32, FLOAT64
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.indexing import Index, IndexMap, axes_of, index_of
from tenfuse.ir.sizes import Shape, Size, provably_le
from tenfuse.ops import Cast, Elementwise, MatMul
from tenfuse.passes.elements import Element
from tenfuse.passes.matching import producer, scalar

# Which operands of each function may be the scores.
_PLACES = {"add": (0, 1), "subtract": (0,), "multiply": (0, 1), "divide": (0,), "where": (1, 2)}


class ScoreStep(NamedTuple):
    """An elementwise function of the scores, which stand where `operands` has None."""

    function: str
    operands: tuple[Element | None, ...]


@dataclass
class Match:
    """Attention, as found. Elements are indexed by the scores' box, `[*batch, row, key]`."""

    product: Node  # The second product, of weights and values.
    side: int  # Which operand of `product` the weights are.
    nodes: set[Node] = field(default_factory=set)  # All that attention would replace.
    steps: list[ScoreStep] = field(default_factory=list)  # In the program's order.
    allows_empty: bool = False
    hides_nan: bool = False
    depth: Size = field(init=False)
    # A query and a key, each with a last axis for depth.
    factors: tuple[Element, Element] = field(init=False)
    reading: IndexMap = field(init=False)  # The matched node, as a view of the second product.

    @property
    def box(self) -> Shape:
        return self.oriented(self.product.inputs[self.side].shape)

    def oriented(self, index: Index) -> Index:
        """Swaps the last two axes if the second product is transposed."""
        return (*index[:-2], index[-1], index[-2]) if self.side else index

    def is_closed(self, last: Node, users: dict[Value, set[Node | None]]) -> bool:
        inside: set[Node | None] = {*self.nodes, last}
        return all(users[node.outputs[0]] <= inside for node in self.nodes - {last})

    def take(self, *terms: Element) -> None:
        self.nodes.update(*(term.nodes for term in terms))

    def weights(self) -> Element:
        return Element.of(self.product.inputs[self.side], self.oriented(index_of(self.box)))

    def softmax(self, weights: Element) -> bool:
        guard = None
        if (choice := weights.operands("where")) and scalar(choice[1].value) == 0:
            self.take(weights)
            guard, _, weights = choice
        ratio = self._ratio(weights)
        peak = ratio and self.exponentials(*ratio)
        if not peak:
            return False
        self.take(weights)
        if guard:
            self.hides_nan = guard.operands("not_equal") == (weights, weights)
            same = guard.operands("equal")
            self.allows_empty = same[:1] == (peak,) and scalar(same[1].value) == -math.inf
            self.take(guard, *guard.operands("not_equal"), *same[:1])
        return not guard or self.hides_nan or self.allows_empty

    def _ratio(self, term: Element) -> tuple[Element, ...]:
        for a, b in _either_way(term.operands("multiply")):
            if (inverse := b.operands("divide")) and scalar(inverse[0].value) == 1:
                self.take(b)
                return a, inverse[1]
        return term.operands("divide")

    def exponentials(self, each: Element, total: Element) -> Element | None:
        """The peak, if `each` is `exp(score - peak)` and `total` is the sum of a row of those."""
        key = axes_of(self.box)[-1]
        summed, exponent = total.combined("add", key), each.operands("exp")
        if not (summed and summed == each and exponent and exponent[0].operands("subtract")):
            return None
        score, peak = exponent[0].operands("subtract")
        compared = peak.combined("maximum", key)
        if not (compared and compared == score and self._scores(score, MAX_SCORE_OPERATIONS)):
            return None
        self.take(each, total, summed, *exponent, peak, compared)
        return peak

    def _scores(self, term: Element, steps: int) -> bool:
        """Whether `term` is a product of queries and keys, scaled and masked."""
        if isinstance(producer(term.value), MatMul) and self._factors(term):
            self.take(term)
            return True
        for step, inner in self._ways_back(term) if steps else ():
            if self._scores(inner, steps - 1):
                self.steps += [step] if step else []
                self.take(term)
                return True
        return False

    def _ways_back(self, term: Element) -> Iterator[tuple[ScoreStep | None, Element]]:
        node, key = term.value.node, axes_of(self.box)[-1]
        if node and node.op == Cast(FLOAT64) and node.inputs[0].dtype == FLOAT32:
            yield None, Element.of(node.inputs[0], term.index)
        if not (node and isinstance(node.op, Elementwise)):
            return
        function = node.op.function
        operands = term.operands(function)
        for at in _PLACES.get(function, ()):
            others = tuple(None if k == at else other for k, other in enumerate(operands))
            scales = function in ("multiply", "divide")
            if not (scales and operands[1 - at].varies_along(key)):
                yield ScoreStep(function, others), operands[at]

    def _factors(self, product: Element) -> bool:
        assert product.value.node
        (left, right), (*batch, i, j) = product.value.node.inputs, product.index
        (*_, row, key), depth = axes_of(self.box), left.shape[-1]
        if not provably_le(depth, MAX_ATTENTION_FEATURES):
            return False
        k = index_of((*self.box, depth))[-1]
        for query, other in _either_way(
            (Element(left, (*batch, i, k)), Element(right, (*batch, k, j)))
        ):
            if not query.varies_along(key) and not other.varies_along(row):
                self.depth, self.factors = depth, (query, other)
                return True
        return False


def _either_way(pair: Sequence[Element]) -> list[Sequence[Element]]:
    return [pair, pair[::-1]] if pair else []


def match_attention(node: Node) -> Match | None:
    """`node` may be the second product, or a division of it by the softmax's totals."""
    if not isinstance(node.op, MatMul) and node.op != Elementwise("divide"):
        return None
    (result,) = node.outputs
    whole = Element(result, index_of(result.shape))
    attended, *divisors = whole.operands("divide") or [whole]
    product = attended.value.node
    if not (product and isinstance(product.op, MatMul) and result.dtype in (FLOAT32, FLOAT64)):
        return None
    for side in (0, 1):
        match = Match(product, side)
        box, features = match.box, match.oriented(attended.value.shape)[-1]
        if provably_le(box[-1] + 1, MIN_ATTENTION_KEYS) or not provably_le(
            features, MAX_ATTENTION_FEATURES
        ):
            continue
        match.reading = IndexMap(result.shape, attended.index)
        if (
            _divides_late(match, attended, *divisors)
            if divisors
            else match.softmax(match.weights())
        ):
            return match
    return None


def _divides_late(match: Match, attended: Element, divisor: Element) -> bool:
    """Whether `divisor` is the total of the row of weights from which `attended` was made."""
    if not divisor.value.node or not divisor.value.node.inputs:
        return False
    each, summed = match.weights(), divisor.value.node.inputs[0]
    key = axes_of(match.box)[-1]
    if summed is not each.value or each.index.count(key.expr) != 1:
        return False
    total = Element(divisor.value, tuple(at for at in each.index if at != key.expr))
    row = (*match.oriented(attended.index)[:-1], 0)
    match.take(attended, divisor)
    in_step = IndexMap(match.box, total.index).at(row) == divisor.index
    return in_step and match.exponentials(each, total) is not None

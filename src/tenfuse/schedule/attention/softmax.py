"""The online softmax, which meets its scores block by block.

Each row keeps the greatest score so far, its peak, and two sums of weights measured from that
peak: alone, and times the values. When a block raises the peak, both sums are rescaled to match.
"""

from __future__ import annotations

import numpy as np

from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Scalar, apply, load
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.schedule.attention.operands import Head
from tenfuse.schedule.nests import prefetching


def private(head: Head, *shape: Size) -> Buffer:
    return Buffer.holding(ArrayType(head.sizes.dtype, shape), Space.PRIVATE)


class Softmax:
    """For `most` rows, of which `tall` at a time get a block of `scores` and then of `sums`."""

    def __init__(
        self, head: Head, most: Size, tall: int, block: int, width: Size, lanes: int
    ) -> None:
        self.head, self.tall, self.width, self.lanes = head, tall, width, lanes
        self.scores, self.sums = private(head, tall, block), private(head, tall, width)
        self._peaks, self._totals = private(head, most), private(head, most)
        self._outputs = private(head, most, width)
        self._by_lane = private(head, tall, lanes)
        self._of_block, self._rescaling = private(head, tall), private(head, tall)

    def start(self, rows: Size) -> list[Nest]:
        """Clears the sums. Peaks start finite, so that a row of -inf gets zero weights, not NaN."""
        (r,), zero = index_of((rows,)), self.head.number(0)
        least = self.head.number(float(np.finfo(self.head.sizes.dtype).min))
        return [
            Nest((rows,), (Store(self._peaks, (r,), least), Store(self._totals, (r,), zero))),
            Nest((rows, self.width), (Store(self._outputs, index_of((rows, self.width)), zero),)),
        ]

    def exponentiate(self, top: Size, vectors: Size) -> list[Nest]:
        """Turns the scores of the rows from `top` on into weights."""
        (r,) = index_of((self.tall,))
        before, of_block = load(self._peaks, (top + r,)), load(self._of_block, (r,))
        peak = apply("maximum", before, of_block)
        raising = (
            Store(self._peaks, (top + r,), peak),
            Store(self._rescaling, (r,), self.head.weight(before, peak)),
        )
        total = apply("add", self._rescaled(r, load(self._totals, (top + r,))), of_block)
        extents = (self.tall, vectors * self.lanes)
        at = index_of(extents)
        weight = self.head.weight(load(self.scores, at), load(self._peaks, (top + at[0],)))
        return [
            *self._along_rows("maximum", vectors),
            Nest((self.tall,), raising),
            Nest(extents, (Store(self.scores, at, weight),)),
            *self._along_rows("add", vectors),
            Nest((self.tall,), (Store(self._totals, (top + r,), total),)),
        ]

    def accumulate(self, top: Size) -> Nest:
        """Adds `sums`, the block's weights times its values, to the rows from `top` on."""
        extents = (self.tall, self.width)
        r, feature = index_of(extents)
        earlier = self._rescaled(r, load(self._outputs, (top + r, feature)))
        output = apply("add", earlier, load(self.sums, (r, feature)))
        nest = Nest(extents, (Store(self._outputs, (top + r, feature), output),))
        return prefetching(nest, self.tall, self._outputs)

    def finish(self, first: Size, rows: Size) -> Nest:
        """Stores the result's rows from `first` on."""
        extents, one = (rows, self.head.sizes.features), self.head.number(1)
        r, feature = index_of(extents)
        total = load(self._totals, (r,))
        if self.head.op.allows_empty:  # Any other row's total includes its peak's weight of one.
            total = apply("maximum", total, one)
        result = apply("multiply", load(self._outputs, (r, feature)), apply("divide", one, total))
        if self.head.op.hides_nan:
            zero = self.head.number(0)
            result = apply("where", apply("greater", total, zero), result, zero)
        return Nest(extents, (self.head.store(first + r, feature, result),))

    def _rescaled(self, r: Size, earlier: Scalar) -> Scalar:
        return apply("multiply", earlier, load(self._rescaling, (r,)))

    def _along_rows(self, combine: str, vectors: Size) -> list[Nest]:
        """Combines each row of the block. The rows go side by side, to hide the latency."""
        lane, vector = index_of((self.lanes, vectors))
        stores = tuple(
            Store(
                self._by_lane,
                (r, lane),
                load(self.scores, (r, vector * self.lanes + lane)),
                combine=combine,
            )
            for r in range(self.tall)
        )
        at = index_of((self.tall, self.lanes))
        across = Store(self._of_block, at[:1], load(self._by_lane, at), combine=combine)
        return [
            Nest((self.lanes, vectors), stores, Kind.REDUCE, (1,), blocked=True),
            Nest((self.tall, self.lanes), (across,), Kind.REDUCE, (1,)),
        ]

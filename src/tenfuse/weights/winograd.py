"""Makes convolutions by three-tap filters with fewer multiplications, by Winograd's method.

A patch of the input and a filter are polynomials. Their values at a few points, multiplied in
pairs, give a patch of the result. Each point is then one group of a convolution with a single tap.

Inputs outside a result's window drop out of it only by cancelling, so their rounding errors, NaNs
and infinities stay. No test of a patch at run time rules that out, and so the user must ask for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import FLOAT32, FLOAT64
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size, minimum
from tenfuse.ops import Constant, Convolution, View, WinogradTransform
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.simplify import Simplifier
from tenfuse.weights.folding import contents

_TAPS = 3
_POINTS = (
    0,
    1,
    -1,
    2,
    -2,
)  # Infinity is a point too. Further ones would lose too much to rounding.
_PATCHES = (2, 4)  # How many results a patch may have along each axis.


def use_winograd(graph: Graph, costs: CpuCostModel) -> Graph:
    return remove_dead_code(_Transformer(graph, costs).rewrite(graph))


def transforms(patch: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The matrices that take the input and the filter to the points, and the products back."""
    points = np.array(_POINTS[: patch + _TAPS - 2], float)

    def values(terms: int) -> NDArray[Any]:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Lagrange's polynomials, with their denominators left to the filter.
    others = [np.delete(points, at) for at in range(len(points))]
    of_input = [*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]]
    denominators = [*(np.prod(point - rest) for point, rest in zip(points, others)), 1]
    return np.array(of_input), values(_TAPS) / np.array(denominators)[:, None], values(patch).T


class _Transformer(Simplifier):
    def __init__(self, graph: Graph, costs: CpuCostModel) -> None:
        super().__init__(set(graph.writes))
        self.costs = costs

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Convolution) and (filters := contents(inputs[1])) is not None:
            shape = op.infer(*(value.type for value in inputs))[0].shape
            if _suits(op, filters):
                patch = min((1, *_PATCHES), key=lambda n: self._cost(shape, filters, n))
                if patch > 1:
                    return [self._convolve(inputs[0], filters[0], shape, patch)]
        return super().operation(node, op, inputs)

    def _cost(self, shape: Shape, filters: NDArray[Any], patch: int) -> float:
        _, *kernel, channels, features = filters.shape
        batch, *positions = map(estimate, shape[:-2])
        patches = batch * math.prod(math.ceil(n / patch) for n in positions)
        points = (patch + _TAPS - 1) ** len(kernel)
        lanes, costs = self.costs.lanes(filters.itemsize), self.costs.winograd
        inward, outward = (math.ceil(n / lanes) for n in (channels, features))
        transforming = costs.transform_cost * (inward + outward) if patch > 1 else 0
        each = channels * outward + transforming
        weight_bytes: int = channels * features * filters.itemsize
        return float(points * (patches * each + costs.weight_byte_cost * weight_bytes))

    def _convolve(self, x: Value, filters: NDArray[Any], shape: Shape, patch: int) -> Value:
        *kernel, channels, features = filters.shape
        (batch, *space), positions, rank = x.shape[:-2], shape[1:-2], len(kernel)
        of_input, of_filter, back = transforms(patch)
        side, points = len(of_input), len(of_input) ** rank
        patches = (batch, *((n + patch - 1) // patch for n in positions))
        axes = tuple(range(rank + 1, 2 * rank + 1))

        # A last patch may hang over the edge, where it makes only results that are dropped.
        box = (*patches, *[side] * rank, channels)
        item, *at, channel = index_of(box)
        places = (minimum(p * patch + i, n - 1) for p, i, n in zip(at[:rank], at[rank:], space))
        windows = self.emit(View(IndexMap(box, (item, *places, 0, channel))), x)
        spread = self._reshaped(
            self.emit(WinogradTransform.of(of_input, axes), windows), *patches, points, channels
        )

        whole = reduce(np.kron, [of_filter] * rank).astype(filters.dtype)
        weights = whole @ filters.reshape(_TAPS**rank, -1)
        single = Constant.sharing(weights.reshape(points, *[1] * rank, channels, features))
        products = self.emit(Convolution((1,) * rank, (1,) * rank), spread, self.emit(single))
        products = self._reshaped(products, *patches, *[side] * rank, features)

        item, *at, _, feature = index_of(shape)
        index = (item, *(i // patch for i in at), *(i % patch for i in at), feature)
        return self.emit(
            View(IndexMap(shape, index)), self.emit(WinogradTransform.of(back, axes), products)
        )

    def _reshaped(self, value: Value, *shape: Size) -> Value:
        return self.emit(View(IndexMap.reshape(value.shape, shape)), value)


def _suits(op: Convolution, filters: NDArray[Any]) -> bool:
    groups, *kernel, _, _ = filters.shape
    plain = groups == 1 and {*op.stride, *op.dilation} == {1} and set(kernel) == {_TAPS}
    is_real = filters.dtype in (FLOAT32, FLOAT64) and bool(np.isfinite(filters).all())
    return plain and len(kernel) <= 2 and filters.size > 0 and is_real

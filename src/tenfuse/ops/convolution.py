"""Convolution, and the small fixed transforms of its fast algorithms."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tenfuse.ir.dtypes import kind
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.movement import Update, View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Tangents, bilinear_tangent
from tenfuse.ops.reduction import Contraction

_CONVOLVE = """def $(x, filters, stride, dilation):
    kernel, wide = filters.shape[1:-2], np.float32 if x.itemsize < 4 and x.dtype.kind in 'fV' else x.dtype
    spans = [n - (k - 1) * gap for n, k, gap in zip(x.shape[1:], kernel, dilation)]
    total = 0
    for tap in np.ndindex(kernel):
        window = [slice(k * gap, k * gap + n, step) for k, gap, n, step in zip(tap, dilation, spans, stride)]
        total = total + x[:, *window, :, None, :].astype(wide) @ filters[:, *tap].astype(wide)
    return total[..., 0, :].astype(x.dtype)"""  # noqa: E501


_TRANSFORM = """def $(x, matrix, axes):
    for axis in axes:
        rows = [sum(k * x.take(i, axis) for i, k in enumerate(row) if k) for row in matrix]
        x = np.stack(rows, axis)
    return x"""


def window_count(length: Size, kernel: Size, stride: int, dilation: int) -> Size:
    return (length - (kernel - 1) * dilation - 1) // stride + 1


@dataclass(frozen=True)
class Convolution(Contraction):
    """`[batch, *space, group, channel]` with filters `[group, *kernel, channel, feature]`.

    The result is `[batch, *positions, group, feature]`. Filters are not mirrored, and every window
    lies inside the input.
    """

    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (dtype, x), (other_dtype, filters) = operands
        require(dtype == other_dtype and kind(dtype) in "iuf", "convolution takes one real dtype")
        fits = len(x) == len(filters) == len(self.stride) + 3 == len(self.dilation) + 3
        require(fits and x[-2:] == (filters[0], filters[-2]), "the shapes do not fit")
        return [ArrayType(dtype, self.factors(x, filters)[0].shape[: len(x)])]

    def factors(self, left: Shape, right: Shape) -> tuple[IndexMap, IndexMap]:
        (batch, *space, groups, channels), (_, *kernel, _, features) = left, right
        positions = map(window_count, space, kernel, self.stride, self.dilation)
        box = (batch, *positions, groups, features, *kernel, channels)
        index = index_of(box)
        (n, *at, group, feature), (*tap, channel) = index[: len(left)], index[len(left) :]
        places = (p * s + k * d for p, s, k, d in zip(at, self.stride, tap, self.dilation))
        return (
            IndexMap(box, (n, *places, group, channel)),
            IndexMap(box, (group, *tap, channel, feature)),
        )

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        x, filters = operands
        function = writer.define("convolve", _CONVOLVE)
        return f"{function}({x}, {filters}, {self.stride}, {self.dilation})"

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        """Items join the images if they share the filters, and else become further groups."""
        (x, filters), groups = operands, len(operands[0].shape) - 2
        if not filters.is_batched:
            result = batching.emit(self, batching.folded(x, 0), filters.value)
            return [batching.unfolded(result, 0, x.shape[0])]
        result = batching.emit(self, batching.folded(x, groups), batching.folded(filters, 0))
        return [batching.unfolded(result, groups, filters.shape[0])]

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return bilinear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        if 0 in seed.shape:
            return total
        (x, filters), (y,) = node.inputs, node.outputs
        if k == 0:
            return calculus.add(total, self._of_input(calculus, seed, x, filters))
        # An input that is not finite counts only if a result that it has spoilt has a seed.
        is_finite = calculus.apply("equal", calculus.apply("subtract", x, x), 0)
        part = self._of_filters(calculus, seed, calculus.apply("where", is_finite, x, 0), filters)
        spoilt = calculus.mul_no_nan(seed, calculus.apply("subtract", y, y))
        spoilt = calculus.sum(spoilt, tuple(range(len(y.shape) - 2)))
        group, *_, feature = index_of(filters.shape)
        spoilt = calculus.emit(View(IndexMap(filters.shape, (group, feature))), spoilt)
        return calculus.add(total, calculus.add(part, spoilt))

    def _of_input(self, calculus: Calculus, seed: Value, x: Value, filters: Value) -> Value:
        """The seed, spread out by the stride and padded, convolved with the mirrored filters."""
        groups, *kernel, channels, features = filters.shape
        reach = [(k - 1) * gap for k, gap in zip(kernel, self.dilation)]
        shape = (x.shape[0], *(n + more for n, more in zip(x.shape[1:], reach)), groups, features)
        n, *at, group, feature = index_of(seed.shape)
        places = (more + p * step for more, p, step in zip(reach, at, self.stride))
        store = Update(IndexMap(seed.shape, (n, *places, group, feature)))
        spread = calculus.emit(store, calculus.full(ArrayType(seed.dtype, shape)), seed)
        group, *tap, feature, channel = index_of(shape := (groups, *kernel, features, channels))
        mirror = IndexMap(
            shape, (group, *(k - 1 - i for k, i in zip(kernel, tap)), channel, feature)
        )
        op = Convolution((1,) * len(kernel), self.dilation)
        return calculus.emit(op, spread, calculus.emit(View(mirror), filters))

    def _of_filters(self, calculus: Calculus, seed: Value, x: Value, filters: Value) -> Value:
        """The input convolved with the seed, where the batch and the channels trade places."""
        rank = len(x.shape)
        space, group, last = range(1, rank - 2), rank - 2, rank - 1
        x = calculus.emit(View(IndexMap.transpose(x.shape, (last, *space, group, 0))), x)
        seed = calculus.emit(View(IndexMap.transpose(seed.shape, (group, *space, 0, last))), seed)
        sums = calculus.emit(Convolution(self.dilation, self.stride), x, seed)
        g, *tap, channel, feature = index_of(filters.shape)
        return calculus.emit(View(IndexMap(filters.shape, (channel, *tap, g, feature))), sums)

    def __repr__(self) -> str:
        return f"convolution[stride {list(self.stride)}, dilation {list(self.dilation)}]"


@dataclass(frozen=True)
class WinogradTransform(Operation):
    """Multiplies by a small `matrix` along each of `axes`, skipping the matrix's zeros."""

    matrix: tuple[tuple[float, ...], ...]
    axes: tuple[int, ...]

    @staticmethod
    def of(matrix: NDArray[Any], axes: tuple[int, ...]) -> "WinogradTransform":
        return WinogradTransform(tuple(map(tuple, matrix.tolist())), axes)

    @property
    def name(self) -> str:
        return "winograd_transform"

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        fits = all(shape[axis] == len(row) for axis in self.axes for row in self.matrix)
        require(
            kind(dtype) == "f" and fits and all(map(any, self.matrix)), "the matrix does not fit"
        )
        extents = (len(self.matrix) if axis in self.axes else n for axis, n in enumerate(shape))
        return [ArrayType(dtype, tuple(extents))]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        function = writer.define(self.name, _TRANSFORM)
        return f"{function}({operands[0]}, {self.matrix}, {self.axes})"

    def __repr__(self) -> str:
        return f"{self.name}[{len(self.matrix[0])} to {len(self.matrix)} along {list(self.axes)}]"

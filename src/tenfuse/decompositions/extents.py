"""Integers as sizes, and what to do when two sizes may or may not agree at run time."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfuse.decompositions.basics import Array, as_array, broadcast, cast, check, known
from tenfuse.decompositions.ranges import bounds
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Shape,
    Size,
    interval,
    maximum,
    minimum,
    provably_le,
    symbols_in,
)
from tenfuse.ops import Bind, Iota
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.placeholder import DimSymbol
from tenfuse.tracing.trace import current_trace


def upper_bound(size: Size) -> int:
    return int(interval(size)[1])


def longest(extent: Size) -> int:
    """The upper bound of an array's length, which fits an int64 even if a formula's does not."""
    return min(upper_bound(extent), LARGEST_SIZE)


def is_integer(x: Any) -> bool:
    """Whether `x` can be used as one index or size."""
    if isinstance(x, FakeNumber):
        return x.python_type is int
    if isinstance(x, FakeArray | np.ndarray):
        return x.ndim == 0 and x.dtype.kind in "iu"
    return hasattr(type(x), "__index__") and not isinstance(x, bool | np.bool_)


def static_size(x: Any) -> Size | None:
    """An integer in the size algebra, or None if it comes from data."""
    if isinstance(x, FakeNumber) and x.symbolic is not None:
        return x.symbolic
    if not isinstance(x, Fake | np.ndarray):
        return operator.index(x)
    if not is_integer(x):
        raise TypeError("only integer scalars can be converted to an index or a size")
    x = as_array(x)
    node = x.value.node
    return node.op.value if node and isinstance(node.op, Iota) else known(x)


def bind(x: Any, low: Size, high: Size) -> Size:
    """A symbol for a run-time integer that is sure to lie from `low` to `high`."""
    trace, value = current_trace(), cast(x, INT64).value

    def make() -> Size:
        symbol = trace.symbol(low, high)
        trace.emit(Bind(symbol), value)
        return symbol.expr

    return low if low == high else trace.once((Bind, value, low, high), make)


def any_size(x: Any) -> Size:
    """An integer as a size, with the range that can be proved from how it was computed."""
    size = static_size(x)
    return bind(x, *map(int, bounds(cast(x, INT64)))) if size is None else size


def as_size(x: Any, low: Size, high: Size) -> Size:
    """An integer as a size, with a check that it lies from `low` to `high`."""
    size = static_size(x)
    if size is not None and provably_le(low, size) and provably_le(size, high):
        return size
    fits = (x >= number(low)) & (x <= number(high))
    check(fits, ValueError, "{} is not between {} and {}", x, number(low), number(high))
    return bind(x, low, high)


def clamped_size(x: Any, low: int, high: int) -> Size:
    """An integer as a size, for a use in which all values beyond a limit mean the same."""
    size = static_size(x)
    return bind(np.clip(as_array(x), low, high), low, high) if size is None else size


def as_extent(x: Any) -> Size:
    """An integer as the length of a new axis."""
    size = any_size(x)
    require(number(size) >= 0, ValueError, "negative dimensions are not allowed")
    if all(s.typical is not None for s in symbols_in(size)) or upper_bound(size) <= LARGEST_SIZE:
        return maximum(size, 0)
    require_allocatable(number(size))
    return bind(number(size), 0, LARGEST_SIZE)


def require_allocatable(count: Any) -> None:
    """Raises `MemoryError` at run time for a length that no address space holds."""
    check(count <= LARGEST_SIZE, MemoryError, "cannot allocate {:.0f} elements", count)


def as_sequence(x: Any) -> list[Any]:
    """The items of an argument that may also be a single one."""
    many = isinstance(x, list | tuple | range) or getattr(x, "ndim", 0) > 0
    return list(x) if many else [x]


def as_shape(shape: Any) -> Shape:
    return tuple(map(as_extent, as_sequence(shape)))


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """An `axis` argument as non-negative axes; None is all of them."""
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def require(holds: Any, error: type[Exception], message: str, *details: Any) -> None:
    """A condition on sizes: an error now if it is sure to fail, else a run-time check."""
    if holds is False and not any(isinstance(detail, Fake) for detail in details):
        raise error(message.format(*details))
    check(holds, error, message, *details)


def require_of_shapes(holds: Any, message: str, *shapes: Shape) -> None:
    """Like `require`, with a `ValueError` whose message has a `{}` for each shape."""
    holes = (f"({','.join(['{}'] * len(shape))}{',' * (len(shape) == 1)})" for shape in shapes)
    details = (number(extent) for shape in shapes for extent in shape)
    require(holds, ValueError, message.format(*holes), *details)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that these broadcast to."""
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    return tuple(_common_extent(column, shapes) for column in columns)


def _common_extent(extents: Iterable[Size], shapes: Sequence[Shape]) -> Size:
    common: Size = 1
    for extent in extents:
        if common == 1 or extent in (1, common):
            common = extent if common == 1 else common
            continue
        a, b = number(common), number(extent)
        message = "operands could not be broadcast together with shapes " + "{} " * len(shapes)
        require_of_shapes((a == b) | (a == 1) | (b == 1), message, *shapes)
        if (b == 1) is False and (isinstance(b, int) or (a == 1) is not False):
            common = extent
        elif (a == 1) is not False and provably_le(1, common) and provably_le(1, extent):
            common = maximum(common, extent)
        elif (a == 1) is not False and mentions_a_dim(common, extent):
            # A formula, so that it is known when a run begins. Zero wins over one.
            common = maximum(common, extent) * maximum(minimum(minimum(common, extent), 1), 0)
        elif (a == 1) is not False:
            limit = max(longest(common), longest(extent))
            common = bind(np.where(a == 1, b, a), 0, limit)
    return common


def mentions_a_dim(*sizes: Size) -> bool:
    return any(isinstance(symbol, DimSymbol) for symbol in symbols_in(*sizes))


def stretch(x: FakeArray, shape: Shape, message: str | None = None) -> Array:
    """`x` broadcast to `shape`, also where a size may turn out to be one only at run time.

    With no `message`, which has a `{}` for each of the two shapes, they are known to fit.
    """
    pairs = list(zip(x.extents[::-1], shape[::-1]))[::-1]
    if x.ndim <= len(shape) and all(have in (1, want) for have, want in pairs):
        return broadcast(x, shape)
    if message:
        holds: Any = x.ndim <= len(shape)
        for have, want in pairs:
            holds &= (number(have) == number(want)) | (number(have) == 1)
        require_of_shapes(holds, message, x.extents, shape)
    if x.ndim > len(shape):
        raise ValueError("the operand has more dimensions than the shape that it must fit")
    index = (
        i if have == want or (number(have) == 1) is False else minimum(i, maximum(have - 1, 0))
        for i, (have, want) in zip(index_of(shape)[len(shape) - x.ndim :], pairs)
    )
    return x.view_through(IndexMap(shape, tuple(index)))


def stretch_all(arrays: Sequence[FakeArray]) -> list[Array]:
    """The arrays broadcast against each other."""
    shape = common_shape([x.extents for x in arrays])
    return [stretch(x, shape) for x in arrays]


def conform(x: FakeArray, shape: Shape, message: str) -> Array:
    """`x` as having `shape`, which must equal its own at run time."""
    if x.extents == shape:
        return x
    if x.ndim != len(shape):
        raise ValueError(message)
    for have, want in zip(x.extents, shape):
        sizes = number(have), number(want)
        require(sizes[0] == sizes[1], ValueError, message + " (size {} differs from {})", *sizes)
    index = (0 if have == 1 else i for have, i in zip(x.extents, index_of(shape)))
    return x.view_through(IndexMap(shape, tuple(index)))

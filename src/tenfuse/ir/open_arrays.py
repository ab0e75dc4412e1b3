"""Open arrays, in which loops and branches carry what has no size that is known beforehand.

An open array's first extent is the nominal `OPEN`, and only the rows that are used have memory. It
starts as `Empty` or as zeros. Only `Update`, `Accumulate`, `View`, `Length`, loops and branches
take one, and it is never a program's parameter or result.
"""

import math
from collections.abc import Collection, Sequence, Set

from tenfuse.cost_model.fixed import MAX_PADDED_BYTES
from tenfuse.ir.dtypes import DType
from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import IndexMap, axes_of, index_of, packed_strides
from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Shape,
    Size,
    Symbol,
    dot,
    interval,
    maximum,
    symbols_in,
)

OPEN = LARGEST_SIZE + 1  # No real array is this long.


def is_open(shape: Shape) -> bool:
    return shape[:1] == (OPEN,)


def is_modest(dtype: DType, shape: Shape) -> bool:
    """Whether an array is always so small that it may be allocated in full and used in part."""
    count = math.prod(max(interval(extent)[1], 1) for extent in shape)
    return count * dtype.itemsize <= MAX_PADDED_BYTES


def varying_axes(shapes: Sequence[Shape], inner: Set[Symbol]) -> tuple[int, ...]:
    """The axes on which `shapes` differ, or use symbols that end with a region."""
    columns = enumerate(map(set, zip(*shapes)))
    return tuple(k for k, each in columns if len(each) > 1 or inner & symbols_in(*each))


def padded_shape(shapes: Sequence[Shape], varying: Collection[int]) -> Shape:
    """A shape that holds each of `shapes`, with a constant on each `varying` axis."""
    return tuple(
        int(min(max(0, *(interval(n)[1] for n in column)), LARGEST_SIZE))
        if axis in varying
        else column[0]
        for axis, column in enumerate(zip(*shapes))
    )


def carrier_type(dtype: DType, shapes: Sequence[Shape], inner: Set[Symbol]) -> ArrayType:
    """The type of an array that can hold one of any of these shapes, at its `placement`."""
    varying = varying_axes(shapes, inner)
    padded = padded_shape(shapes, varying)
    if not varying or is_modest(dtype, padded):
        return ArrayType(dtype, padded)
    return open_type(dtype, shapes[0], varying)


def open_type(dtype: DType, shape: Shape, varying: Sequence[int]) -> ArrayType:
    """An open array with the rows of `shape` if only their number varies, and else a flat one."""
    return ArrayType(dtype, (OPEN, *shape[1:]) if tuple(varying) == (0,) else (OPEN,))


def placement(carrier: Shape, shape: Shape, start: Size = 0) -> IndexMap:
    """Where an array of `shape` lies in a larger one, from position `start` of the first axis.

    It takes a corner of a carrier of its own rank, and lies in C order in a flat one.
    """
    index = index_of(shape)
    if len(carrier) != len(shape):
        index = (dot(index, packed_strides(shape)),)
    return IndexMap(shape, (start + index[0], *index[1:]) if index else ())


def rows_reached(index_map: IndexMap) -> Size:
    """How many rows of its base include all that a view takes."""
    first = index_map.index[0]
    last = limit_without(first, set(axes_of(index_map.shape)))
    assert last is not None, "every axis has an end"
    return last + 1


def limit_without(size: Size, inner: Set[Symbol]) -> Size | None:
    """An upper limit on `size` that uses none of the `inner` symbols, if it has one."""
    found, unvisited = set[Symbol](), [*symbols_in(size)]
    while unvisited:
        if (symbol := unvisited.pop()) not in found:
            found.add(symbol)
            unvisited += symbols_in(*(n for n in (symbol.low, symbol.high) if n is not None))
    return extreme(size, found - inner, greatest=True)


def common_limit(sizes: Sequence[Size], inner: Set[Symbol]) -> Size:
    """A limit on all of these lengths of arrays, which uses none of the `inner` symbols."""
    most: Size = 0
    for size in sizes:
        limit, greatest = limit_without(size, inner), min(interval(size)[1], LARGEST_SIZE)
        if limit is None or interval(limit)[1] > interval(size)[1]:
            limit = int(greatest)
        if interval(limit)[0] >= LARGEST_SIZE:
            return LARGEST_SIZE
        most = maximum(most, limit)
    return most

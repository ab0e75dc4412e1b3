"""Where a buffer's elements lie, given values for the symbols in its shape and strides."""

from __future__ import annotations

from collections.abc import Iterator

from tenfuse.ir.sizes import Shape, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.verify.integers import Bindings, evaluate


def extents_of(buffer: Buffer) -> Shape:
    """Its shape, but with the rows that it holds at the moment if it grows."""
    if not buffer.capacity or buffer.strides[0] == 0:
        return buffer.shape
    return buffer.capacity.expr // buffer.strides[0], *buffer.shape[1:]


def layout_symbols(buffer: Buffer) -> frozenset[Symbol]:
    """What must have a value wherever `buffer` is used."""
    return symbols_in(*extents_of(buffer), *buffer.strides, *buffer.span)


def axes_by_stride(buffer: Buffer, bindings: Bindings) -> Iterator[tuple[int, int, int]]:
    """Each axis with its extent and its stride, the shortest stride first."""
    shape, strides = (
        [evaluate(n, bindings) for n in sizes] for sizes in (extents_of(buffer), buffer.strides)
    )
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        yield axis, shape[axis], strides[axis]


def may_overlap_itself(buffer: Buffer, bindings: Bindings) -> bool:
    reach = 0
    for _, extent, stride in axes_by_stride(buffer, bindings):
        if extent <= 0:
            return False
        if extent > 1 and abs(stride) <= reach:
            return True
        reach += (extent - 1) * abs(stride)
    return False


def element_at(buffer: Buffer, address: int, bindings: Bindings) -> str:
    """Names the element at `address`, by its index if it has one."""
    index, rest, is_inside = [0] * len(buffer.shape), address, True
    for axis, extent, stride in reversed(list(axes_by_stride(buffer, bindings))):
        if extent > 1 and stride > 0:
            index[axis], rest = divmod(rest, stride)
        is_inside &= 0 <= index[axis] < extent
    return f"element {index} of" if is_inside and not rest else f"address {address} of"

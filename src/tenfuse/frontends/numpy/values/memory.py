"""Addresses and strides of real arrays: which of them overlap, and views of their shared memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tenfuse.capturing.patterns import ArrayLayout
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.plan import SharedBlock
from tenfuse.tracing.layout import repeats_elements as repeats_elements


def strided_view(base: NDArray[Any], start: int, shape: Sequence[int], steps: Sequence[int]) -> Any:
    """A view that begins `start` elements after the first of `base`, with strides in elements."""
    size, writeable = base.itemsize, base.flags.writeable
    strides = [step * size for step in steps]
    if 0 in shape:
        return np.empty(shape, base.dtype)
    offset = sum((extent - 1) * step for extent, step in zip(shape, steps) if step > 0)
    if base.flags.forc and start >= 0 and start + offset < base.size:
        return np.ndarray(shape, base.dtype, base, start * size, strides)
    first = as_strided(base, (2,), (start * size,), writeable=writeable)[1:]
    return as_strided(first, shape, strides, writeable=writeable)


def element_strides(array: NDArray[Any], unit: int | None = None) -> tuple[int, ...]:
    """The strides in elements. An axis of under two elements may have any stride."""
    unit = unit or array.itemsize
    return tuple(
        stride // unit if extent > 1 or not stride % array.itemsize else 0
        for extent, stride in zip(array.shape, array.strides)
    )


def layout_of(array: NDArray[Any]) -> ArrayLayout:
    return ArrayLayout(array.shape, element_strides(array))


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def byte_span(members: Iterable[ValueSource]) -> tuple[int, int]:
    lows, highs = zip(*(byte_bounds(member.value) for member in members))
    return min(lows), max(highs)


def shared_block(members: Sequence[ValueSource]) -> SharedBlock:
    (low, high), dtype = byte_span(members), members[0].value.dtype
    starts = {
        member.path: divmod(address_of(member.value) - low, dtype.itemsize) for member in members
    }
    if any(m.value.dtype != dtype or starts[m.path][1] for m in members):
        raise UnsupportedError(f"{' and '.join(starts)} overlap, but their elements do not line up")
    return SharedBlock(
        (high - low) // dtype.itemsize, {path: at for path, (at, _) in starts.items()}
    )

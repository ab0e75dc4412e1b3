"""Functions of the bits and the divisors of integers."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions.basics import Array, as_array, cast, primitive, reshaped
from tenfuse.decompositions.extents import stretch_all
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.ir.sizes import product
from tenfuse.ops.bits import PackBits, bit_weights
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import emit

_BYTE = np.dtype(np.uint8)


def _magnitude(x: Array) -> Array:
    """As an unsigned integer, so that the most negative one has its own."""
    return cast(abs(x), np.dtype(f"u{x.itemsize}"))


def _euclid(a: Array, b: Array) -> Array:
    def step(_: Any, a: Array, b: Array) -> tuple[Array, list[Array], list[Array]]:
        rest = as_array(a % b)
        return rest != 0, [b, rest], []

    return loop(step, [a, b], None, b != 0)[0][0]


@register_decomposition(np.gcd)
def gcd(a: Array, b: Array) -> Array:
    """Each pair has a loop of its own, so that none waits for the slowest."""
    a, b = stretch_all([_magnitude(a), _magnitude(b)])
    if not a.ndim or 0 in a.extents:
        return a if a.ndim else _euclid(a, b)
    count = product(a.extents)
    first, second = reshaped(a, (count,)), reshaped(b, (count,))
    _, (divisors,) = loop(lambda k: (True, [], [_euclid(first[k], second[k])]), [], count)
    return reshaped(divisors, a.extents)


@register_decomposition(np.lcm)
def lcm(a: Array, b: Array) -> Array:
    return _magnitude(a) // np.maximum(gcd(a, b), 1) * _magnitude(b)


@register_decomposition(np.bitwise_count)
def bitwise_count(x: Array) -> Array:
    """Counts in each pair of bits, each four and each byte. The product adds up the bytes."""
    x = _magnitude(x)
    ones = int(np.iinfo(x.dtype).max) // 0xFF
    x = x - ((x >> 1) & 0x55 * ones)
    x = (x & 0x33 * ones) + ((x >> 2) & 0x33 * ones)
    return np.multiply((x + (x >> 4)) & 0x0F * ones, ones) >> 8 * (x.itemsize - 1)


def _check_order(bitorder: str) -> None:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")


def _axis_last(a: Array, axis: Any) -> tuple[Array, int]:
    a = a.ravel() if axis is None or not a.ndim else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    return np.moveaxis(a, axis, -1), axis


def _axis_back(rows: Array, axis: int, like: Array) -> Array:
    return np.moveaxis(rows, -1, axis).copy("F" if like.is_fortran else "C")


@register_decomposition(np.packbits)
def packbits(a: Array, /, axis: Any = None, bitorder: str = "big") -> Array:
    a = as_array(a)
    if a.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    rows, axis = _axis_last(a, axis)
    _check_order(bitorder)
    op, bits = PackBits(bitorder), rows if rows.itemsize == 1 else as_array(rows != 0)
    if rows.steps[-1] == 1:
        packed = primitive(op, bits)
    else:  # Vectors then run across the rows.
        packed = FakeArray.holding(op.expansion(emit, bits.value))
    return _axis_back(packed, axis, a)


@register_decomposition(np.unpackbits)
def unpackbits(a: Array, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Array:
    a = as_array(a)
    if a.dtype != _BYTE:
        raise TypeError("Expected an input array of unsigned byte data type")
    rows, axis = _axis_last(a, axis)
    *outer, length = rows.shape
    _check_order(bitorder)
    weights = cast(bit_weights(bitorder), _BYTE)
    bits = np.minimum(rows[..., None] & weights, 1).reshape(*outer, 8 * length)
    if count is not None:
        count = 8 * length + count if count < 0 else count
        kept = bits[..., :count]
        bits = np.zeros_like(kept, order="C", shape=(*outer, count))
        bits[..., : kept.shape[-1]] = kept
    return _axis_back(bits, axis, a)

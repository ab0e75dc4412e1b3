"""`argmax`, `argmin` and their NaN forms: a reduction, and then a search for its result."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.cost_model.fixed import MIN_SEARCHED_BLOCKS, SEARCHED_BLOCK_BYTES
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    deliver,
    iota,
    is_inexact,
    primitive,
    reshaped,
)
from tenfuse.decompositions.complex_math import join, parts
from tenfuse.decompositions.extents import as_axes, require
from tenfuse.decompositions.reductions import without_nan
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.estimates import estimate
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, minimum, product
from tenfuse.ops import Gather
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number

_NOWHERE = int(np.iinfo(INT64).max)
_WORST = {"max": -math.inf, "min": math.inf}


def _position_of(
    name: str, a: Array, axis: Any = None, out: Any = None, *, keepdims: bool = False
) -> Array:
    """The first position of the largest or the smallest element, where NaN beats all."""
    a = as_array(a)
    axes = as_axes(None if axis is None else normalize_axis_index(axis, a.ndim), a.ndim)
    count = product(a.extents[n] for n in axes)
    require(number(count) > 0, ValueError, f"attempt to get arg{name} of an empty sequence")
    first = _first(name, a, axes)
    if keepdims:
        first = reshaped(first, tuple(1 if n in axes else m for n, m in enumerate(a.extents)))
    return deliver(FakeArray.holding(first.value), out)


def _extreme(name: str, a: Array, axes: tuple[int, ...]) -> Array:
    """With the axes kept. Imaginary parts decide among the elements whose real part leads."""
    if a.dtype.kind != "c":
        return getattr(a, name)(axes, keepdims=True)
    real, imag = parts(a)
    first = _extreme(name, np.where(np.isnan(imag), imag, real), axes)
    return join(first, _extreme(name, np.where(real == first, imag, _WORST[name]), axes))


def _first(name: str, a: Array, axes: tuple[int, ...]) -> Array:
    count, block = product(a.extents[n] for n in axes), SEARCHED_BLOCK_BYTES // a.itemsize
    is_flat = len(axes) == 1 or a.is_packed("C")
    if not is_flat or a.dtype == BOOL or estimate(count) < MIN_SEARCHED_BLOCKS * block:
        return _first_extreme(name, a, axes)
    kept = [n for n in range(a.ndim) if n not in axes]
    rows = reshaped(a.permuted([*kept, *axes]), (*(a.extents[n] for n in kept), count))
    return _by_blocks(name, rows, block)


def _first_extreme(name: str, a: Array, axes: tuple[int, ...]) -> Array:
    if a.dtype == BOOL:
        first = _first_true(a if name == "max" else ~a, axes)
        return np.where(first == _NOWHERE, 0, first)
    found = a == _extreme(name, a, axes)
    return _first_true(found | np.isnan(a) if is_inexact(a.dtype) else found, axes)


def _first_true(mask: Array, axes: tuple[int, ...]) -> Array:
    place: Size = 0
    for n in axes:
        place = place * mask.extents[n] + index_of(mask.extents)[n]
    return as_array(np.where(mask, iota(mask.extents, place), _NOWHERE).min(axes))


def _by_blocks(name: str, rows: Array, block: int) -> Array:
    """Reads long rows once: only the first block that holds a row's extreme is searched.

    The last block starts early enough to be whole.
    """
    *kept, count = rows.extents
    last, length = len(kept), minimum(block, count)
    shape = (*kept, (count + block - 1) // block, length)
    *own, which, within = index_of(shape)
    blocks = rows.view_through(
        IndexMap(shape, (*own, minimum(which * block, count - length) + within))
    )
    best = _first_extreme(name, _extreme(name, blocks, (last + 1,)).squeeze(-1), (last,))
    places = [iota(best.extents, at) for at in index_of(best.extents)]
    winners = primitive(Gather(), blocks, *places, best)
    start = np.minimum(best * block, number(count - length))
    return as_array(start + _first_extreme(name, winners, (last,)))


def _position_skipping_nan(name: str, a: Array, axis: Any = None, **keywords: Any) -> Array:
    a = as_array(a)
    if is_inexact(a.dtype):
        require(~np.isnan(a).all(axis), ValueError, "All-NaN slice encountered")
    return _position_of(name, without_nan(a, _WORST[name]), axis, **keywords)


for _name in ("max", "min"):
    register_decomposition(f"numpy.arg{_name}")(partial(_position_of, _name))
    register_decomposition(f"numpy.nanarg{_name}")(partial(_position_skipping_nan, _name))

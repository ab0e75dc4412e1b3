"""Sorting, and what is read off sorted data. Every sort is stable, whatever `kind` asks for."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    deliver,
    full,
    iota,
    is_inexact,
    laid_out,
    memory_order,
    primitive,
    python_type,
    reshaped,
    widened,
)
from tenfuse.decompositions.complex_math import parts
from tenfuse.decompositions.extents import as_axes, require, stretch_all
from tenfuse.decompositions.regions import branch
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT64, HALVES, INT64
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import maximum, product, provably_le
from tenfuse.ops import ArgSort, Gather
from tenfuse.ops.sorting import Partition
from tenfuse.tracing.layout import inverse

_UINT8 = np.dtype(np.uint8)


def in_each_row(rows: Array, places: Array) -> Array:
    """`take_along_axis` on the last axis, for places that are known to be in range."""
    outer = (iota(places.extents, i) for i in index_of(places.extents)[:-1])
    return primitive(Gather(), rows, *outer, places)


def _real_keys(key: Array) -> list[Array]:
    """Complex numbers go by their real and then their imaginary parts, with any NaN last."""
    if key.dtype.kind != "c":
        return [key]
    return [key.imag, key.real, as_array(np.isnan(key))]


def _complex_order(z: Array) -> Array:
    """Sorts by imaginary parts only if real ones tie, and for NaN only if there is one."""
    real, imag = parts(z)
    by_real = _order_by([real])
    rising = in_each_row(real, by_real)
    differ, holes = (rising[..., :-1] < rising[..., 1:]).all(), as_array(np.isnan(z))
    (order,) = branch(differ, lambda: [by_real], lambda: [_order_by([imag, real])])
    return branch(
        holes.any(),
        lambda: [in_each_row(order, _order_by([in_each_row(holes, order)]))],
        lambda: [order],
    )[0]


def _complex_at(rows: Array, real: Array, rank: Array) -> Array:
    """The element of one rank in each row, given its real part. NaN is left out."""
    keys, imag = _real_or_nan(rows), parts(rows)[1]
    ties = keys == real
    later = np.maximum(rank - (keys < real).sum(-1, keepdims=True), 0)

    def among_ties() -> list[Array]:
        wanted = in_each_row(_sorted_rows(np.where(ties, imag, math.inf)), later)
        return [((keys == real) & (imag == wanted)).argmax(-1, keepdims=True)]

    is_alone = (ties.sum(-1) <= 1).all()
    (place,) = branch(is_alone, lambda: [(keys == real).argmax(-1, keepdims=True)], among_ties)
    return in_each_row(rows, place)


def _real_or_nan(z: Array) -> Array:
    real, imag = parts(z)
    return np.where(np.isnan(imag), imag, real)


def _order_by(keys: list[Array]) -> Array:
    """The places that sort along the last axis, by the last key first."""
    if len(keys) == 1 and keys[0].dtype.kind == "c":
        return _complex_order(keys[0])
    order = None
    for key in (part for whole in keys for part in _real_keys(whole)):
        key = cast(key, _UINT8) if key.dtype == BOOL else widened(key)
        step = primitive(ArgSort(), key if order is None else in_each_row(key, order))
        order = step if order is None else in_each_row(order, step)
    return order


def _sorted_rows(rows: Array) -> Array:
    keys = cast(rows, _UINT8) if rows.dtype == BOOL else rows
    return cast(in_each_row(keys, _order_by([keys])), rows.dtype)


def _require_known(kind: str | None, stable: bool | None) -> None:
    if kind is not None and (stable is not None or kind[:1].lower() not in tuple("qmhs")):
        raise ValueError(
            "the sort kind must be 'quick', 'heap' or 'stable', if `stable` is not given"
        )


@register_decomposition(np.argsort)
def argsort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    _require_known(kind, stable)
    a = as_array(a)
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    return np.moveaxis(_order_by([np.moveaxis(a, axis, -1)]), -1, axis).copy()


@register_decomposition(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Array:
    rows = [np.moveaxis(as_array(key), axis, -1) for key in keys]
    if len({row.extents for row in rows}) != 1:
        raise ValueError("all keys need to be the same shape")
    return np.moveaxis(_order_by(rows), -1, axis).copy()


@register_decomposition(np.sort)
def sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    _require_known(kind, stable)
    a, axis = (as_array(a).ravel(), 0) if axis is None else (as_array(a), axis)
    result: Array = np.moveaxis(_sorted_rows(np.moveaxis(a, axis, -1)), -1, axis)
    return laid_out(result, memory_order(a))


@register_decomposition("numpy.ndarray.sort")
def sort_in_place(a: Array, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.assign(sort(a, normalize_axis_index(axis, a.ndim), kind, stable=stable))


def _to_partition(a: Array, kth: Any, axis: Any) -> tuple[Array, int]:
    """The array and its axis. What this refuses is a host call that takes any arguments."""
    a, axis = (as_array(a).ravel(), 0) if axis is None else (as_array(a), axis)
    if not (type(kth) is type(axis) is int and a.dtype not in HALVES):
        raise UnsupportedError("a partition takes one fixed `kth` here, and no halves")
    axis = normalize_axis_index(axis, a.ndim)
    if not provably_le(max(kth + 1, -kth), a.extents[axis]):
        raise UnsupportedError("a partition takes a `kth` that is known to be in range here")
    return a, axis


@register_decomposition(np.partition)
def partition(a: Array, kth: Any, axis: Any = -1) -> Array:
    a, axis = _to_partition(a, kth, axis)
    order = memory_order(a)
    return primitive(Partition(kth, order.index(axis)), a.permuted(order)).permuted(inverse(order))


@register_decomposition(np.argpartition)
def argpartition(a: Array, kth: Any, axis: Any = -1) -> Array:
    a, axis = _to_partition(a, kth, axis)
    return primitive(Partition(kth, axis, gives_places=True), a)


class _Ranked:
    """The elements along some axes in rising order, as rows. NaN comes last."""

    def __init__(self, a: Array, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        axes = as_axes(axis, a.ndim)
        kept = [n for n in range(a.ndim) if n not in axes]
        outer, length = tuple(a.extents[n] for n in kept), product(a.extents[n] for n in axes)
        rows = reshaped(a.permuted([*kept, *axes]), (*outer, length))
        self.shape = (
            tuple(1 if n in axes else m for n, m in enumerate(a.extents)) if keepdims else outer
        )
        self.count = (~np.isnan(rows)).sum(-1, keepdims=True) if skips_nan else rows.shape[-1]
        self.undefined = (self.count == 0) | (
            not skips_nan and np.isnan(rows).any(-1, keepdims=True)
        )
        if not provably_le(1, length):  # Even an empty row needs something to read.
            padded: Array = np.pad(rows, [(0, 0)] * len(outer) + [(0, 1)])
            rows = span(padded, -1, 0, maximum(length, 1))
        self.unsorted = rows
        self.rows = _sorted_rows(_real_or_nan(rows) if a.dtype.kind == "c" else rows)

    def at(self, ranks: Any) -> Array:
        """For each row, the elements of the given ranks, which are clamped."""
        places = np.maximum(np.minimum(cast(ranks, INT64), self.count - 1), 0)
        places = stretch_all([self.rows[..., :1], places])[1]
        found = in_each_row(self.rows, places)
        if self.unsorted.dtype.kind != "c":
            return found
        columns = ((found[..., n, None], places[..., n, None]) for n in range(found.shape[-1]))
        return np.concatenate([_complex_at(self.unsorted, *each) for each in columns], -1)

    def pairs_at(self, low: Any, high: Any) -> tuple[Array, Array]:
        """`at` for two sets of ranks in one gather, so that one selection finds both."""
        low, high = stretch_all([as_array(low), as_array(high), full((1,), 0)])[:2]
        both, number = self.at(np.concatenate([low, high], -1)), low.extents[-1]
        return span(both, -1, 0, number), span(both, -1, number, number)

    def finished(self, values: Array, leading: Any = ()) -> Array:
        """A result with a column for each element of the shape `leading`, as NumPy returns it."""
        if is_inexact(values.dtype):
            values = np.where(self.undefined, math.nan, values)
        return reshaped(np.moveaxis(values, -1, 0), (*leading, *self.shape)).copy()


def _median(
    skips_nan: bool,
    a: Array,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,  # This allows the input to change, but does not ask for it.
    keepdims: bool = False,
) -> Array:
    a = as_array(a)
    dtype = a.dtype if is_inexact(a.dtype) else FLOAT64
    ranked = _Ranked(a, axis, keepdims, skips_nan)
    ends = ranked.pairs_at((ranked.count - 1) // 2, ranked.count // 2)
    low, high = (widened(cast(end, dtype)) for end in ends)
    middle = np.where(ranked.count % 2 == 1, low, (low + high) / 2)
    return deliver(ranked.finished(cast(middle, dtype)), out)


_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Array,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    """`whole` is the `q` of the greatest element: 1 for quantiles, and 100 for percentiles."""
    a, is_weak = as_array(a), python_type(q) is not None
    if method not in ("linear", "midpoint", *_ROUNDINGS) or a.dtype == BOOL:
        raise UnsupportedError(f"quantiles of {a.dtype} by the method {method!r} are not supported")
    if a.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    q = as_array(q if whole == 1 else q / whole if is_weak else as_array(q) / whole)
    if not is_inexact(q.dtype) and method == "linear":
        method = "lower"  # The ranks are whole, and NumPy keeps the dtype.
    kind = "Quantiles" if whole == 1 else "Percentiles"
    check((q >= 0) & (q <= 1), ValueError, f"{kind} must be in the range [0, {whole}]")
    ranked = _Ranked(a, axis, keepdims, skips_nan)
    if not skips_nan:
        require(ranked.count > 0, IndexError, "index -1 is out of bounds for axis 0 with size 0")
    ranks = q.ravel() * cast(ranked.count - 1, q.dtype)
    if method in _ROUNDINGS:
        return deliver(ranked.finished(ranked.at(_ROUNDINGS[method](ranks)), q.extents), out)
    below = np.floor(ranks)
    share = ranks - below if method == "linear" else np.where(ranks == below, 0, cast(0.5, q.dtype))
    low, high = ranked.pairs_at(below, below + 1)
    dtype = np.result_type(a.dtype, 1.0 if is_weak else share.dtype)
    gap = high - low
    # Each half starts from its nearer end, so that both ends are exact.
    values = np.where(
        share < 0.5, low + gap * cast(share, dtype), high - gap * cast(1 - share, dtype)
    )
    return deliver(ranked.finished(values, q.extents), out)


for _prefix, _skips_nan in (("numpy.", False), ("numpy.nan", True)):
    register_decomposition(f"{_prefix}median")(partial(_median, _skips_nan))
    register_decomposition(f"{_prefix}quantile")(partial(_quantile, 1, _skips_nan))
    register_decomposition(f"{_prefix}percentile")(partial(_quantile, 100, _skips_nan))

"""Reductions and running reductions of ufuncs, and the functions that are plain cases of them."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    as_dtype,
    cast,
    check,
    deliver,
    full,
    is_inexact,
    laid_out,
    primitive,
    reshaped,
    widened,
)
from tenfuse.decompositions.complex_extremes import extreme_without_nan
from tenfuse.decompositions.complex_math import partwise
from tenfuse.decompositions.extents import as_axes, bind, require, stretch
from tenfuse.decompositions.indexing import unselected
from tenfuse.decompositions.pointwise import LOGICAL_FORMS
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searching import picked
from tenfuse.decompositions.slicing import span
from tenfuse.decompositions.ufuncs import result_order
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, HALVES, INT64, DType
from tenfuse.ir.sizes import maximum, product, provably_le
from tenfuse.ops import Reduce, Scan
from tenfuse.ops.reduction import COMBINERS, identity
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.layout import iteration_order
from tenfuse.tracing.number import number


def _has_primitive(ufunc: np.ufunc, dtype: DType) -> bool:
    name = ufunc.__name__.replace("logical", "bitwise")
    return name in COMBINERS and (dtype.kind != "c" or name == "add")


def _may_mask(ufunc: np.ufunc, dtype: DType) -> bool:
    """Whether a reduction has a neutral element, and takes its elements in any order."""
    return _has_primitive(ufunc, dtype) or ufunc in (np.fmax, np.fmin, np.logaddexp)


def _in_order(ufunc: np.ufunc, rows: Array, first: Array, collects: bool = False) -> Array:
    """Folds `rows` into `first` one at a time, as any ufunc allows. It may collect each total."""

    def step(trip: Any, total: Array) -> tuple[bool, list[Array], list[Array]]:
        total = cast(ufunc(total, picked(rows, as_array(trip))), first.dtype)
        return True, [total], [total] if collects else []

    return loop(step, [first], rows.extents[0])[collects][0]


def _combiner(ufunc: np.ufunc, dtype: DType, method: str) -> str:
    name = ufunc.__name__.replace("logical", "bitwise")
    if not _has_primitive(ufunc, dtype):
        raise UnsupportedError(f"numpy.{ufunc.__name__}.{method} of {dtype} is not supported")
    return LOGICAL_FORMS.get(name, name) if dtype == BOOL else name


def _accumulator(ufunc: np.ufunc, a: FakeArray, dtype: Any, out: Any) -> DType:
    """The dtype in which NumPy reduces."""
    target = None if out is None else np.zeros((), out.dtype)
    if dtype is None and target is not None:
        types = (target.dtype, a.dtype, None)
        return as_dtype(ufunc.resolve_dtypes(types, reduction=True, casting="unsafe")[0])
    return as_dtype(ufunc.reduce(np.zeros(1, a.dtype), dtype=dtype, keepdims=True).dtype)


def _combined(op: Reduce | Scan, x: FakeArray) -> Array:
    return partwise(partial(primitive, op))(x) if x.dtype.kind == "c" else primitive(op, x)


def _with_kept_axes(result: FakeArray, a: FakeArray, axes: tuple[int, ...]) -> Array:
    return reshaped(result, tuple(1 if n in axes else m for n, m in enumerate(a.extents)))


@register_decomposition("numpy.ufunc.reduce")
def reduce(
    ufunc: np.ufunc,
    array: Array,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    a, out = as_array(array), out[0] if isinstance(out, tuple) else out
    axes = () if not a.ndim and axis in (0, -1) else tuple(sorted(as_axes(axis, a.ndim)))
    dtype, name = _accumulator(ufunc, a, dtype, out), ufunc.__name__
    if ufunc.identity is None and initial is None:
        if where is not True:
            raise ValueError(f"reduction operation '{name}' needs 'initial' to use a where mask")
        message = f"zero-size array to reduction operation {name} which has no identity"
        require(number(product(a.extents[n] for n in axes)) > 0, ValueError, message)
    if not _may_mask(ufunc, dtype):
        ufunc.reduce(np.ones((1,) * a.ndim, dtype), axes)  # Only some can take several axes.
        if initial is not None or dtype in HALVES:
            raise UnsupportedError(f"numpy.{name}.reduce with these arguments is not supported")
    x = widened(cast(a, dtype))
    mask = None if where is True else stretch(as_array(where), a.extents, "{} does not fit {}")
    if axes and initial is None and ufunc in (np.fmax, np.fmin) and dtype.kind == "c":
        result = extreme_without_nan(ufunc.__name__[1:], x, axes)
    elif mask is None and axes and _may_mask(ufunc, dtype) and (selection := unselected(x)):
        whole, mask = selection
        result = _reduced(ufunc, whole, tuple(range(whole.ndim)), mask)
    else:
        result = _reduced(ufunc, x, axes, mask)
    if initial is not None:
        result = ufunc(cast(cast(initial, dtype), x.dtype), result)
    kept = [n for n in range(a.ndim) if n not in axes]
    order = [kept.index(n) for n in result_order([a], a.ndim) or kept if n in kept]
    result = laid_out(cast(result, dtype), order)
    return deliver(_with_kept_axes(result, a, axes) if keepdims else result, out)


def _reduced(ufunc: np.ufunc, x: Array, axes: tuple[int, ...], mask: Array) -> Array:
    if ufunc in (np.fmax, np.fmin):
        counted = ~np.isnan(x) if mask is None else mask & ~np.isnan(x)
        extreme = _reduced(np.maximum if ufunc is np.fmax else np.minimum, x, axes, counted)
        return np.where(counted.any(axes), extreme, math.nan) if is_inexact(x.dtype) else extreme
    if ufunc is np.logaddexp:
        x = x if mask is None else np.where(mask, x, -math.inf)
        peak = x.max(axes, keepdims=True, initial=-math.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        with np.errstate(all="ignore"):
            return np.log(np.exp(x - peak).sum(axes)) + peak.squeeze(axes)
    if axes and mask is None and not _has_primitive(ufunc, x.dtype):
        rows = x.permuted([*axes, *(n for n in range(x.ndim) if n not in axes)])
        count = product(rows.extents[: len(axes)])
        rows = reshaped(rows, (count, *rows.extents[len(axes) :]))
        if ufunc.identity is None:
            return _in_order(ufunc, rows[1:], as_array(rows[0]))
        return _in_order(ufunc, rows, full(rows.extents[1:], cast(ufunc.identity, x.dtype)))
    combine = _combiner(ufunc, x.dtype, "reduce")
    if mask is not None:
        if mask.dtype != BOOL:
            raise TypeError("the where mask must hold bools")
        x = np.where(mask, x, identity(combine, x.dtype)[()])
    if not axes:
        return x
    return float_errors.contracted("reduce", partial(_combined, Reduce(combine, axes)), [x], axes)


@register_decomposition("numpy.ufunc.accumulate")
def accumulate(
    ufunc: np.ufunc, array: Array, axis: int = 0, dtype: Any = None, out: Any = None
) -> Array:
    a, out = as_array(array), out[0] if isinstance(out, tuple) else out
    dtype = _accumulator(ufunc, a, dtype, out)
    axis = normalize_axis_index(axis, a.ndim)
    # NumPy keeps a running total of halves as a half, where `Scan` would keep a float32.
    if _has_primitive(ufunc, dtype) and not (dtype in HALVES and ufunc in (np.add, np.multiply)):
        running = partial(_combined, Scan(_combiner(ufunc, dtype, "accumulate"), axis))
    else:
        running = partial(_step_by_step, ufunc, axis)
    result = float_errors.contracted("accumulate", running, [cast(a, dtype)])
    return deliver(laid_out(result, result_order([a], a.ndim) or ()), out)


@register_decomposition("numpy.ufunc.reduceat")
def reduceat(
    ufunc: np.ufunc, array: Array, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Array:
    a, out = as_array(array), out[0] if isinstance(out, tuple) else out
    axis, dtype = normalize_axis_index(axis, a.ndim), _accumulator(ufunc, a, dtype, out)
    starts = as_array(indices).astype(INT64, casting="safe")
    if starts.ndim != 1 or 0 in (*starts.extents, *a.extents):
        raise UnsupportedError("reduceat takes a vector of indices, and elements to reduce, here")
    rows, length = np.moveaxis(a, axis, 0), a.extents[axis]
    message = f"an index is out-of-bounds in {ufunc.__name__}.reduceat [0, {{}})"
    check((starts >= 0) & (starts < number(length)), IndexError, message, number(length))
    stops = full(starts.extents, number(length))
    stops[:-1] = starts[1:]

    def segment(trip: Any) -> tuple[bool, list[Array], list[Array]]:
        start = bind(starts[trip], 0, maximum(length - 1, 0))
        count = bind(np.maximum(stops[trip] - starts[trip], 1), 1, maximum(length, 1))
        return True, [], [as_array(reduce(ufunc, span(rows, 0, start, count), 0, dtype))]

    _, (totals,) = loop(segment, [], starts.extents[0])
    # Only the other axes have a say in the order of the result's memory.
    order = iteration_order(a.ndim, ((*a.steps[:axis], 0, *a.steps[axis + 1 :]),))
    return deliver(laid_out(np.moveaxis(totals, 0, axis), order), out)


def _step_by_step(ufunc: np.ufunc, axis: int, x: Array) -> Array:
    rows: Array = np.moveaxis(x, axis, 0)
    if 0 in rows.extents or rows.extents[0] == 1:
        return x
    totals = rows.copy()
    if not provably_le(1, rows.extents[0]):  # It may be empty, and the loop needs a first row.
        rows = as_array(np.concatenate([rows, full((1, *rows.extents[1:]), cast(0, x.dtype))]))
    later = span(rows, 0, 1, maximum(totals.extents[0] - 1, 0))
    totals[1:] = _in_order(ufunc, later, as_array(rows[0]), collects=True)
    return np.moveaxis(totals, 0, axis)


def _total(ufunc: np.ufunc, a: Array, axis: Any = None, *args: Any, **keywords: Any) -> Array:
    return reduce(ufunc, a, axis, *args, **keywords)


def _extreme(
    ufunc: np.ufunc, a: Array, axis: Any = None, out: Any = None, *args: Any, **keywords: Any
) -> Array:
    return reduce(ufunc, a, axis, None, out, *args, **keywords)


def _running(
    ufunc: np.ufunc, a: Array, axis: Any = None, dtype: Any = None, out: Any = None
) -> Array:
    a = as_array(a)
    return accumulate(ufunc, a.ravel() if axis is None or not a.ndim else a, axis or 0, dtype, out)


def _cumulative(
    ufunc: np.ufunc,
    x: Array,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Array:
    x = np.atleast_1d(as_array(x))
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension axis argument is required.")
    axis = normalize_axis_index(axis or 0, x.ndim)
    if include_initial:
        widths = [(int(n == axis), 0) for n in range(x.ndim)]
        x = np.pad(x, widths, constant_values=ufunc.identity)
    return accumulate(ufunc, x, axis, dtype, out)


def without_nan(a: Array, replacement: float) -> Array:
    a = as_array(a)
    return np.where(np.isnan(a), replacement, a) if is_inexact(a.dtype) else a


def _skipping_nan(function: Any, ufunc: Any, a: Array, *args: Any, **keywords: Any) -> Array:
    return function(ufunc, without_nan(a, ufunc.identity), *args, **keywords)


for _ufunc, _name in ((np.add, "sum"), (np.multiply, "prod")):
    register_decomposition(f"numpy.cumulative_{_name}")(partial(_cumulative, _ufunc))
    for _form, _prefix in ((_total, ""), (_running, "cum")):
        register_decomposition(f"numpy.{_prefix}{_name}")(partial(_form, _ufunc))
        register_decomposition(f"numpy.nan{_prefix}{_name}")(partial(_skipping_nan, _form, _ufunc))
register_decomposition([np.max, np.amax])(partial(_extreme, np.maximum))
register_decomposition([np.min, np.amin])(partial(_extreme, np.minimum))
register_decomposition(np.nanmax)(partial(_extreme, np.fmax))
register_decomposition(np.nanmin)(partial(_extreme, np.fmin))
register_decomposition(np.any)(partial(_extreme, np.logical_or))
register_decomposition(np.all)(partial(_extreme, np.logical_and))


@register_decomposition(np.ptp)
def ptp(a: Array, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    a = as_array(a)
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims), out=out)


@register_decomposition(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return cast(a, BOOL).sum(axis, keepdims=keepdims)


@register_decomposition(np.trace)
def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return as_array(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)

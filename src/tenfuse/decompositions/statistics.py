"""Means, spreads and covariances."""

import math
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    as_dtype,
    cast,
    check,
    deliver,
    full,
    is_inexact,
    reshaped,
    widened,
)
from tenfuse.decompositions.extents import (
    as_axes,
    conform,
)
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.sizes import product
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number


def _count(a: Array, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return number(product(a.extents[n] for n in as_axes(axis, a.ndim)))
    return call(np.broadcast_to, where, a.shape).sum(axis, keepdims=keepdims)


def _floating(a: Array, dtype: Any) -> Array:
    """`a` in the dtype that its mean has."""
    a = as_array(a)
    return cast(
        a, as_dtype(dtype) if dtype is not None else a.dtype if is_inexact(a.dtype) else FLOAT64
    )


def _divided(total: Array, count: Any, dtype: Any) -> Array:
    return cast(total / count, dtype)


@register_decomposition(np.mean)
def mean(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    a = _floating(a, dtype)
    total = widened(a).sum(axis, dtype, keepdims=keepdims, where=where)
    return deliver(_divided(total, _count(a, axis, keepdims, where), a.dtype), out)


@register_decomposition(np.var)
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Array:
    a = as_array(a)
    deviation = a - mean(a, axis, dtype, keepdims=True, where=where)
    squares = deviation.real**2 + deviation.imag**2 if deviation.dtype.kind == "c" else deviation**2
    total = squares.sum(axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return deliver(_divided(total, freedom * (freedom > 0), total.dtype), out)


def _root(variance: Any, *args: Any, **keywords: Any) -> Array:
    result = variance(*args, **keywords)
    return np.sqrt(result, out=result if result.flags.writeable else None)


@register_decomposition(np.nanmean)
def nanmean(a: Array, *args: Any, where: Any = True, **keywords: Any) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return mean(a, *args, where=~np.isnan(as_array(a)) & where, **keywords)


@register_decomposition(np.nanvar)
def nanvar(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Array:
    a = as_array(a)
    if not is_inexact(a.dtype):
        return var(a, axis, dtype, out, ddof, keepdims)
    present = ~np.isnan(a)
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = var(a, axis, dtype, None, ddof, keepdims, where=present)
    return deliver(np.where(present.sum(axis, keepdims=keepdims) > ddof, spread, math.nan), out)


register_decomposition(np.std)(partial(_root, var))
register_decomposition(np.nanstd)(partial(_root, nanvar))


@register_decomposition(np.average)
def average(
    a: Array,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = cast(_count(a, axis, keepdims, True), result.dtype)
    else:
        weights, axes = as_array(weights), as_axes(axis, a.ndim)
        if weights.ndim == a.ndim:
            axes = tuple(range(a.ndim))
        message = "Shape of weights must be consistent with shape of a along specified axis."
        weights = conform(weights, tuple(a.extents[n] for n in axes), message)
        weights = weights.permuted(sorted(range(len(axes)), key=axes.__getitem__))
        weights = reshaped(weights, tuple(m if n in axes else 1 for n, m in enumerate(a.extents)))
        dtype = np.result_type(a.dtype, weights.dtype, *([] if is_inexact(a.dtype) else [FLOAT64]))
        scale = weights.sum(axis, dtype, keepdims=keepdims)
        check(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    return (result, deliver(full(result.extents, scale), None)) if returned else result


@register_decomposition(np.cov)
def cov(
    m: Array,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    groups = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in groups):
        raise ValueError("m has more than 2 dimensions")
    dtype = np.result_type(*(x.dtype for x in groups), FLOAT64) if dtype is None else dtype
    rows = [
        np.atleast_2d(x if rowvar or (n and x.extents[:1] == (1,)) else x.T).astype(dtype)
        for n, x in enumerate(groups)
    ]
    x = np.concatenate(rows) if len(rows) > 1 else rows[0]
    x = x - x.mean(axis=1, keepdims=True)
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    scale = call(np.divide, 1, freedom * (freedom > 0))
    return cast(x @ x.T.conj() * scale, x.dtype).squeeze()


@register_decomposition(np.corrcoef)
def corrcoef(x: Array, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviation = np.sqrt(c.diagonal().real)
    c = c / deviation[:, None] / deviation
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        part.clip(-1, 1, out=part)
    return c

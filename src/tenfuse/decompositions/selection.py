"""Choosing between values element by element, and other pointwise functions that are no ufuncs."""

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    apply,
    as_array,
    as_dtype,
    cast,
    check,
    deliver,
    is_inexact,
    python_type,
    scalar_if_0d,
)
from tenfuse.decompositions.complex_math import partwise
from tenfuse.decompositions.extents import common_shape, static_size
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.series import sine_ratio
from tenfuse.decompositions.shapes import result_type
from tenfuse.decompositions.slopes import with_slopes_of
from tenfuse.decompositions.ufuncs import aligned, call_ufunc, restored, result_order
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.sizes import minimum
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number


def _weak_or_array(x: Any) -> Any:
    return x if python_type(x) else as_array(x)


@register_decomposition(np.where)
def where(condition: Array, /, *choices: Any) -> Any:
    condition = as_array(condition)
    if not choices:
        return np.nonzero(condition)
    x, y = map(_weak_or_array, choices)
    dtype = as_dtype(result_type(x, y))
    if dtype.kind in "iu":  # Here, unlike in a ufunc, a Python int that does not fit wraps.
        x, y = (as_array(z) if python_type(z) and not _fits(z, dtype) else z for z in (x, y))
    arrays = [z for z in (condition, x, y) if isinstance(z, FakeArray)]
    shape = common_shape([z.extents for z in arrays])
    axes = result_order(arrays, len(shape))
    operands = map(cast, (aligned(z, shape, axes) for z in (condition, x, y)), (BOOL, dtype, dtype))
    return restored(apply("where", *operands), shape, axes)


def _fits(x: Any, dtype: Any) -> bool:
    return type(x) is int and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max


@register_decomposition(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    pairs = list(zip(map(as_array, condlist), map(_weak_or_array, choicelist), strict=True))
    if not pairs or any(condition.dtype != BOOL for condition, _ in pairs):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    result = cast(default, as_dtype(result_type(default, *(choice for _, choice in pairs))))
    for condition, choice in reversed(pairs):
        result = where(condition, choice, result)
    return result.copy()


@register_decomposition(np.piecewise)
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **keywords: Any) -> Array:
    x = as_array(x)
    if not isinstance(condlist, list) or not x.ndim:
        raise UnsupportedError("numpy.piecewise takes an array and a list of conditions here")
    conditions = [cast(condition, BOOL) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(operator.or_, conditions))
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **keywords) if callable(piece) else piece
    return result


@register_decomposition(np.choose)
def choose(a: Array, choices: Any, out: Any = None, mode: str = "raise") -> Array:
    a, choices = as_array(a).astype(np.int64, casting="safe"), list(choices)
    if mode == "raise":
        check((a >= 0) & (a < len(choices)), ValueError, "invalid entry in choice array")
    elif mode not in ("wrap", "clip"):
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    a = a % len(choices) if mode == "wrap" else a
    return deliver(select([a <= n for n in range(len(choices))], choices, choices[-1]), out)


@register_decomposition(np.clip)
def clip(
    a: Array,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Array:
    a = as_array(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # A limit beyond the dtype's own does nothing.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    limits = [(f, x) for f, x in ((np.maximum, low), (np.minimum, high)) if x is not None]
    dtype = result_type(a, *(limit for _, limit in limits))
    for function, limit in limits:
        a = call_ufunc(function, a, limit, dtype=dtype)
    return deliver(a if limits else +a, out, "same_kind")


@register_decomposition("numpy.ndarray.clip")
def clip_method(a: Array, min: Any = None, max: Any = None, out: Any = None) -> Array:
    return clip(a, min, max, out)


_ROUND_COPIES_INTEGERS = np.lib.NumpyVersion(np.__version__) >= "2.4.0"


@register_decomposition([np.round, np.around])
def round_(a: Array, decimals: int = 0, out: Any = None) -> Array:
    a = as_array(a)
    if a.dtype.kind == "f" and static_size(decimals) is None:
        return deliver(_rounded_at_run_time(a, decimals), out, "same_kind")
    decimals = operator.index(decimals)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind == "c":
        result = partwise(lambda part: round_(part, decimals))(a)
    elif a.dtype.kind in "iu" and decimals >= 0:
        result = a.copy("K") if _ROUND_COPIES_INTEGERS else a
    elif decimals == 0:
        result = np.rint(a)
    elif a.dtype == BOOL:
        raise TypeError("bools cannot be rounded to decimals")
    else:
        rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
        result = cast(rounded, a.dtype)
    return deliver(result, out, "same_kind")


def _rounded_at_run_time(a: Array, decimals: Any) -> Array:
    powers, size = as_array([10.0**n for n in range(23)]), abs(call(int, decimals))
    check(size < powers.size, UnsupportedError, "rounding to over 22 places is not supported")
    scale, is_fraction = powers[size].item(), decimals >= 0
    whole = np.rint(where(is_fraction, a * scale, a / scale))
    return where(is_fraction, whole / scale, whole * scale)


register_decomposition(np.fix)(lambda x, out=None: call_ufunc(np.trunc, x, out=out))
register_decomposition(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
register_decomposition(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))
register_decomposition(np.iscomplex)(lambda x: as_array(x).imag != 0)
register_decomposition(np.isreal)(lambda x: as_array(x).imag == 0)


@register_decomposition(np.isclose)
def isclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = _weak_or_array(a), _weak_or_array(b)
    if python_type(a) and python_type(b):
        a = as_array(a)
    b = b * 1.0 if python_type(b) else cast(b, result_type(b, 1.0))
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@register_decomposition(np.allclose)
def allclose(a: Array, b: Array, *args: Any, **keywords: Any) -> Any:
    return isclose(a, b, *args, **keywords).all().item()


@register_decomposition(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    fits = reduce(operator.and_, map(operator.eq, a.shape, b.shape), a.ndim == b.ndim)
    if fits is False:
        return False
    if fits is not True:  # The sizes are known only at run time.
        shared = tuple(slice(number(n)) for n in map(minimum, a.extents, b.extents))
        a, b = a[shared], b[shared]
    return fits & (((a == b) | (np.isnan(a) & np.isnan(b))) if equal_nan else a == b).all().item()


@register_decomposition(np.array_equiv)
def array_equiv(a1: Array, a2: Array) -> Any:
    a, b = as_array(a1), as_array(a2)
    if not all(n == m or n == 1 or m == 1 for n, m in zip(a.shape[::-1], b.shape[::-1])):
        return False
    return (a == b).all().item()


@register_decomposition(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    x = call(np.array, x, copy=copy)
    if is_inexact(x.dtype):
        limits = np.finfo(x.dtype)
        for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
            cases = [np.isnan(part), part == math.inf, part == -math.inf]
            high, low = (
                limits.max if posinf is None else posinf,
                limits.min if neginf is None else neginf,
            )
            part.assign(select(cases, [nan, high, low], part))
    return scalar_if_0d(x)


@register_decomposition(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    z = as_array(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@register_decomposition(np.sinc)
def sinc(x: Array) -> Array:
    x = as_array(math.pi * as_array(x))
    # Near zero the series is as exact as the quotient.
    is_small = abs(x) < float(np.finfo(x.dtype).eps) ** 0.25
    small, large = where(is_small, x, 0), where(is_small, 1, x)
    values = where(is_small, 1 - small * small / 6, np.sin(large) / large)
    if x.dtype.kind == "f":
        values = with_slopes_of("numpy.sinc", values, lambda: sine_ratio(x))
    return scalar_if_0d(values)

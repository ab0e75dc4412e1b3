"""Rules for `scipy.interpolate`. An interpolant's twin is a function that takes its calls.

The library still makes each object, and so checks the data. One from outside the derivative gets a
twin from its attributes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check
from tenfuse.frontends.numpy.host.differentiable import splines
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    fixed,
    fixed_shape,
    formula,
    insist,
    rule,
    snapshot,
    twin_of,
    with_derivative_of,
)
from tenfuse.frontends.numpy.host.differentiable.splines import Curve, beside
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject

_HOME = "scipy.interpolate"
_Twin = Callable[..., Array]
_DEGREES = {"linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3}
_ENDS = {"clamped": (1, 0.0), "natural": (2, 0.0), "not-a-knot": (3, None)}
_BEYOND = {0: "extrapolate", 1: "zeros", 2: "raise", 3: "const"}


def _wide(x: Any) -> Array:
    return snapshot(cast(x, np.result_type(as_array(x).dtype, float)))


def _data(y: Any, axis: int) -> Array:
    return np.moveaxis(_wide(y), axis, 0)


def _require_inside(is_outside: Array) -> None:
    check(~is_outside, ValueError, "a point lies outside the range of the interpolant")


def _twin(curve: Curve, span: Array, axis: int, beyond: Any) -> _Twin:
    """`beyond` says what holds outside the `span`: a word, or the values below and above it."""

    def call(x: Any, nu: int = 0) -> Array:
        x, (low, high) = _wide(x), (span[0], span[-1])
        insist(type(nu) is int and nu >= 0 and x.dtype.kind == "f")
        if beyond == "periodic":
            x = low + (x - low) % (high - low)
        elif beyond == "const":
            insist(nu == 0)
            x = np.where(x < low, low, np.where(x > high, high, x))
        elif beyond == "raise":
            _require_inside((x < low) | (x > high))
        y = curve(as_array(x), nu)
        fills = (0.0, 0.0) if beyond == "zeros" else beyond
        if type(fills) is tuple:
            y = np.where(beside(x < low, y), fills[0], np.where(beside(x > high, y), fills[1], y))
        place = axis % (y.ndim - x.ndim + 1)
        return snapshot(np.moveaxis(y, range(x.ndim), range(place, place + x.ndim)))

    return call


def _extrapolating(extrapolate: Any) -> Any:
    insist(extrapolate is None or isinstance(extrapolate, bool | str))
    return {None: "extrapolate", True: "extrapolate", False: (np.nan, np.nan)}.get(
        extrapolate, extrapolate
    )


def _maker(names: str) -> Callable[[Callable[..., _Twin]], Callable[..., _Twin]]:
    """Registers a function from a constructor's arguments to the twin."""

    def register(function: Callable[..., _Twin]) -> Callable[..., _Twin]:
        @rule(_HOME, names, always=True)
        def make(plain: Plain, /, *args: Any, **keywords: Any) -> Any:
            return attach(plain(), function(*args, **keywords))

        return function

    return register


@_maker("BSpline")
def _b_spline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> _Twin:
    t, k = _wide(t), int(fixed(k))
    curve = splines.b_spline(t, _data(c, axis), k)
    return _twin(curve, t[k : t.shape[0] - k], axis, _extrapolating(extrapolate))


@_maker("PPoly")
def _in_powers(c: Any, x: Any, extrapolate: Any = None) -> _Twin:
    c, x = _wide(c), _wide(x)
    pieces = splines.in_powers(x, [c[k] for k in range(fixed_shape(c[:, 0])[0])])

    def curve(at: Array, order: int) -> Array:
        check(x[-1] > x[0], NotImplementedError, "a PPoly on falling knots has no derivative")
        return pieces(at, order)

    return _twin(curve, x, 0, _extrapolating(extrapolate))


def _interpolating(x: Array, y: Array, degree: int) -> Curve:
    if degree == 3:  # This form is quicker to evaluate.
        return splines.hermite(x, y, splines.smooth_slopes(x, y, [_ENDS["not-a-knot"]] * 2))
    return splines.b_spline(*splines.through(x, y, degree), degree)


@_maker("make_interp_spline")
def _through(x: Any, y: Any, k: int = 3, *, axis: int = 0, check_finite: bool = True) -> _Twin:
    return _twin(_interpolating(_wide(x), _data(y, axis), k), _wide(x), axis, "extrapolate")


@_maker("InterpolatedUnivariateSpline")
def _fitpack(x: Any, y: Any, *, k: int = 3, ext: Any = 0, check_finite: bool = False) -> _Twin:
    return _twin(_interpolating(_wide(x), _wide(y), k), _wide(x), 0, _BEYOND.get(ext, ext))


@_maker("UnivariateSpline")
def _unsmoothed(x: Any, y: Any, *, s: Any, **keywords: Any) -> _Twin:
    insist(bool(fixed(s) == 0))
    return _fitpack(x, y, **keywords)


@_maker("CubicHermiteSpline")
def _hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> _Twin:
    curve = splines.hermite(_wide(x), _data(y, axis), _data(dydx, axis))
    return _twin(curve, _wide(x), axis, _extrapolating(extrapolate))


@_maker("PchipInterpolator")
def _pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> _Twin:
    slopes = splines.monotone_slopes(_wide(x), _data(y, axis))
    return _hermite(x, y, np.moveaxis(slopes, 0, axis), axis, extrapolate)


@_maker("CubicSpline")
def _cubic(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> _Twin:
    x, y = _wide(x), _data(y, axis)
    if bc_type == "not-a-knot":
        curve = _interpolating(x, y, min(3, fixed_shape(x)[0] - 1))
    else:
        ends: Any = [bc_type] * 2 if isinstance(bc_type, str) else bc_type
        words = {end for end in ends if isinstance(end, str)}
        insist(words <= _ENDS.keys() and ("not-a-knot" not in words or fixed_shape(x)[0] > 3))
        ends = [_ENDS[end] if isinstance(end, str) else end for end in ends]
        curve = splines.hermite(x, y, splines.smooth_slopes(x, y, ends))
    return _twin(curve, x, axis, _extrapolating(extrapolate))


@_maker("interp1d")
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> _Twin:
    degree = _DEGREES.get(kind, kind)
    insist(type(degree) is int and not any(as_array(z).dtype.char in "efF" for z in (x, y)))
    x, y = _wide(x), _data(y, axis)
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = x[order], y[order]
    beyond = _filling(bounds_error, fill_value)
    curve = _linear(x, y, beyond) if degree == 1 else _interpolating(x, y, degree)
    return _twin(curve, x, axis, beyond)


def _linear(x: Array, y: Array, beyond: Any) -> Curve:
    """SciPy calls `np.interp` where it can, which is exact at a knot whatever its neighbours."""
    if y.ndim == 1 and y.dtype.kind == "f" and beyond != "extrapolate":
        return lambda at, _: as_array(np.interp(at, x, y))
    return splines.linear(x, y)


def _filling(bounds_error: Any, fill_value: Any) -> Any:
    if isinstance(fill_value, str):
        return "extrapolate"
    is_pair = type(fill_value) is tuple and len(fill_value) == 2
    fills = tuple(map(_wide, fill_value if is_pair else [fill_value] * 2))
    return "raise" if bounds_error is None or bounds_error else fills


def _attribute(owner: OpaqueObject, name: str) -> Any:
    insist(owner.source is not None)
    assert owner.source
    return current_context().sources.part(owner.source, f".{name}")


def _from_attributes(owner: OpaqueObject) -> _Twin:
    read = partial(_attribute, owner)
    classes = {cls.__name__ for cls in type(owner.sample).__mro__}
    if "PPoly" in classes:
        insist(read("axis") == 0)
        return _in_powers(*map(read, ("c", "x", "extrapolate")))
    if "BSpline" in classes:
        insist(read("axis") == 0)
        return _b_spline(*map(read, ("t", "c", "k", "extrapolate")))
    if "UnivariateSpline" in classes:
        return partial(_evaluated, tck=read("_eval_args"), ext=read("ext"))
    if "RegularGridInterpolator" in classes:
        return _gridded(*map(read, ("grid", "values", "method", "bounds_error", "fill_value")))
    # `interp1d` has no public name for its kind, and keeps its fill values as arrays.
    x, y, axis, kind = _wide(read("x")), as_array(read("y")), read("axis"), read("_kind")
    insist(kind in ("linear", "spline") and y.dtype.char in "dD")
    beyond: Any = "extrapolate" if read("_extrapolate") else "raise"
    if beyond == "raise" and not read("bounds_error"):
        shape = np.moveaxis(y, axis, 0).shape[1:]
        beyond = tuple(read(f"_fill_value_{side}").reshape(shape) for side in ("below", "above"))
    if kind == "linear":
        return _twin(_linear(x, _data(y, axis), beyond), x, axis, beyond)
    t, c, k = map(partial(_attribute, read("_spline")), "tck")
    return _twin(splines.b_spline(t, c.reshape(_data(y, axis).shape), k), x, axis, beyond)


def _call(plain: Plain, owner: OpaqueObject, /, *args: Any, **keywords: Any) -> Array:
    return (twin_of(owner) or _from_attributes(owner))(*args, **keywords)


def _derivative(plain: Plain, owner: OpaqueObject, /, nu: int = 1) -> Any:
    twin = twin_of(owner) or _from_attributes(owner)
    return attach(plain(), lambda x, more=0: twin(x, nu + more))


for _class in ("PPoly", "BSpline", "UnivariateSpline", "interp1d", "RegularGridInterpolator"):
    rule(_class, "__call__")(_call)
for _class in ("PPoly", "BSpline", "UnivariateSpline"):
    rule(_class, "derivative", always=True)(_derivative)


def _evaluated(x: Any, nu: int = 0, *, tck: Any, ext: int) -> Array:
    t, c, k = _wide(tck[0]), _wide(tck[1]), int(fixed(tck[2]))
    insist(c.ndim == 1)
    return _twin(splines.b_spline(t, c, k), t[k : t.shape[0] - k], 0, _BEYOND[ext])(x, nu)


@formula(_HOME, "splev")
def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Array:
    insist(isinstance(tck, tuple | list) and ext in _BEYOND and der <= int(fixed(tck[2])))
    return _evaluated(x, der, tck=tck, ext=ext)


@rule(_HOME, "splrep", always=True)
def _splrep(plain: Plain, /, x: Any, y: Any, *, k: int = 3, s: Any = 0) -> Any:
    insist(bool(fixed(s) == 0))
    (t, c, _), (knots, coefficients) = plain(), splines.through(_wide(x), _wide(y), k)
    coefficients = np.pad(coefficients, (0, k + 1))
    return with_derivative_of(knots, t), with_derivative_of(coefficients, c), k


@_maker("RegularGridInterpolator")
def _gridded(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> _Twin:
    insist(method == "linear" and as_array(values).dtype.char not in "efF")
    grid, table = [_wide(points[k]) for k in range(len(points))], _wide(values)
    insist(all(fixed_shape(knots)[0] > 1 for knots in grid))

    def call(xi: Any) -> Array:
        if type(xi) is tuple:
            xs = [*np.broadcast_arrays(*map(_wide, xi))]
        else:
            xi = _wide(xi).reshape(-1, len(grid)) if np.ndim(_wide(xi)) == 1 else _wide(xi)
            xs = [xi[..., k] for k in range(fixed_shape(xi[(0,) * (xi.ndim - 1)])[0])]
        y = splines.multilinear(grid, table, xs)
        beyond = [(x < knots.min()) | (x > knots.max()) for x, knots in zip(xs, grid)]
        is_outside = np.any(np.stack(beyond), 0)
        if bounds_error:
            _require_inside(is_outside | np.isnan(np.stack(xs)).any(0))
        elif fill_value is not None:
            y = np.where(beside(is_outside, y), fill_value, y)
        return snapshot(y)

    return call


@rule(_HOME, "interpn")
def _interpn(
    plain: Plain, /, points: Any, values: Any, xi: Any, *args: Any, **keywords: Any
) -> Array:
    result = plain()
    return with_derivative_of(
        _gridded(points, values, *args, **keywords)(xi).reshape(result.shape), result
    )

"""Rules for the statistics of samples, in `scipy.stats`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, check
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    attribute_of,
    inexact,
    insist,
    is_constant,
    rule,
    snapshot,
    twin_of,
    with_derivative_of,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.tracing.dispatch import call

_HOME = "scipy.stats"
_NORMAL_QUARTILE = 0.6744897501960817


def _real(x: Any) -> Array:
    insist(as_array(x).dtype.kind != "c")
    return inexact(x)


def _centred(x: Any, axis: Any = None) -> Array:
    return _real(x) - _real(x).mean(axis, keepdims=True)


def _with_fields(result: Any, *equals: Any) -> Any:
    """A named tuple whose first fields have the derivatives of `equals`."""
    insist(isinstance(result, tuple))
    items = [x if e is None else with_derivative_of(e, x) for e, x in zip(equals, result)]
    made = tuple.__new__(type(result), [*items, *result[len(equals) :]])
    getattr(made, "__dict__", {}).update(getattr(result, "__dict__", {}))
    return made


@rule(_HOME, "entropy")
def _entropy(plain: Plain, pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    given = np.broadcast_arrays(*(_real(x) for x in (pk, qk) if x is not None))
    p, *q = (x / x.sum(axis, keepdims=True) for x in given)
    terms = call("scipy.special.rel_entr", p, *q) if q else call("scipy.special.entr", p)
    return with_derivative_of(terms.sum(axis) / (1 if base is None else np.log(base)), plain())


@rule(_HOME, "zscore")
def _zscore(plain: Plain, a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    spread = _real(a).std(axis, ddof=ddof, keepdims=True)
    return with_derivative_of(_centred(a, axis) / spread, plain())


@rule(_HOME, "gmean")
def _gmean(plain: Plain, a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return with_derivative_of(np.exp(np.average(np.log(_real(a)), axis, weights)), plain())


@rule(_HOME, "hmean")
def _hmean(plain: Plain, a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return with_derivative_of(1 / np.average(1 / _real(a), axis, weights), plain())


@rule(_HOME, "sem")
def _sem(plain: Plain, a: Any, axis: Any = 0, ddof: Any = 1) -> Any:
    return with_derivative_of(_real(a).std(axis, ddof=ddof) / _count(a, axis) ** 0.5, plain())


@rule(_HOME, "variation")
def _variation(plain: Plain, a: Any, axis: Any = 0, *, ddof: Any = 0) -> Any:
    return with_derivative_of(_real(a).std(axis, ddof=ddof) / _real(a).mean(axis), plain())


@rule(_HOME, "median_abs_deviation")
def _median_deviation(plain: Plain, x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Any:
    deviations = abs(_real(x) - np.median(_real(x), axis, keepdims=True))
    divisor = _NORMAL_QUARTILE if isinstance(scale, str) else scale
    return with_derivative_of(np.median(deviations, axis) / divisor, plain())


@rule(_HOME, "iqr")
def _iqr(plain: Plain, x: Any, axis: Any = None) -> Any:
    low, high = np.percentile(_real(x), [25, 75], axis)
    return with_derivative_of(high - low, plain())


@rule(_HOME, "rankdata")
def _ranks(plain: Plain, /, *args: Any, **keywords: Any) -> Any:
    return stop_gradient(plain())


@rule(_HOME, "chisquare")
def _chisquare(plain: Plain, f_obs: Any, f_exp: Any, ddof: Any = 0, axis: Any = 0) -> Any:
    return _with_fields(plain(), ((_real(f_obs) - _real(f_exp)) ** 2 / _real(f_exp)).sum(axis))


def _moment(a: Any, order: int, axis: Any) -> Array:
    return (_centred(a, axis) ** order).mean(axis)


def _count(a: Any, axis: Any) -> Any:
    return as_array(a).size if axis is None else as_array(a).shape[axis]


@rule(_HOME, "moment")
def _central_moment(plain: Plain, a: Any, order: Any = 1, axis: Any = 0) -> Any:
    insist(type(order) is int)
    return with_derivative_of(_moment(a, order, axis), plain())


@rule(_HOME, "skew")
def _skew(plain: Plain, a: Any, axis: Any = 0, bias: Any = True) -> Any:
    n, found = _count(a, axis), _moment(a, 3, axis) / _moment(a, 2, axis) ** 1.5
    if not bias and n > 2:
        found = found * ((n - 1) * n) ** 0.5 / (n - 2)
    return with_derivative_of(found, plain())


@rule(_HOME, "kurtosis")
def _kurtosis(plain: Plain, a: Any, axis: Any = 0, fisher: Any = True, bias: Any = True) -> Any:
    """The conventions differ by constants, which have no slope."""
    n, found = _count(a, axis), _moment(a, 4, axis) / _moment(a, 2, axis) ** 2
    if not bias and n > 3:
        found = found * ((n * n - 1) / ((n - 2) * (n - 3)))
    return with_derivative_of(found, plain())


def _products(x: Any, y: Any) -> tuple[Array, Array, Array]:
    """The sums of squares and of products about the means: xx, xy and yy."""
    u, v = _centred(x), _centred(y)
    insist(u.ndim == v.ndim == 1)
    return (u * u).sum(), (u * v).sum(), (v * v).sum()


@rule(_HOME, "pearsonr")
def _pearsonr(plain: Plain, x: Any, y: Any) -> Any:
    xx, xy, yy = _products(x, y)
    result = _with_fields(plain(), xy / np.sqrt(xx * yy))
    result.correlation = result[0]  # SciPy's other name for the statistic.
    return result


@rule(_HOME, "linregress")
def _linregress(plain: Plain, x: Any, y: Any) -> Any:
    xx, xy, yy = _products(x, y)
    slope, correlation = xy / xx, xy / np.sqrt(xx * yy)
    return _with_fields(plain(), slope, _real(y).mean() - slope * _real(x).mean(), correlation)


@rule(_HOME, "boxcox")
def _boxcox(plain: Plain, x: Any, lmbda: Any) -> Any:
    insist(lmbda is not None)
    return with_derivative_of(call("scipy.special.boxcox", _real(x), lmbda), plain())


@rule(_HOME, "wasserstein_distance")
def _wasserstein(
    plain: Plain, u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None
) -> Any:
    """The area between the distribution functions."""
    u, v = _real(u_values), _real(v_values)
    masses = [
        np.ones_like(x) if w is None else _real(w) for x, w in ((u, u_weights), (v, v_weights))
    ]
    places = np.concatenate([u, v])
    jumps = np.concatenate([masses[0] / masses[0].sum(), -masses[1] / masses[1].sum()])
    order = np.argsort(places)
    area = np.sum(abs(np.cumsum(jumps[order])[:-1]) * np.diff(places[order]))
    return with_derivative_of(area, plain())


class _Density(NamedTuple):
    """The twin of a `gaussian_kde`."""

    dataset: Array  # A column for each point.
    weights: Array
    covariance: Array


@rule(_HOME, "gaussian_kde")
def _kde(plain: Plain, dataset: Any, bw_method: Any = None, weights: Any = None) -> Any:
    data = np.atleast_2d(snapshot(_real(dataset)))
    shares = np.ones_like(data[0]) if weights is None else _real(weights)
    shares, factor = shares / shares.sum(), bw_method
    if bw_method is None or isinstance(bw_method, str):
        rank, effective = data.shape[0], 1 / np.sum(shares**2)
        scale = (rank + 2) / 4 if bw_method == "silverman" else 1
        factor = (scale * effective) ** (-1 / (rank + 4))
    centred = data - (data @ shares)[:, None]
    covariance = (centred * shares) @ centred.T / (1 - np.sum(shares**2))
    return attach(plain(), _Density(data, shares, covariance * as_array(factor) ** 2))


def _log_density(owner: Any, points: Any) -> Array:
    if not (twin := twin_of(owner)):
        insist(is_constant(owner))
        twin = _Density(*(attribute_of(owner, name) for name in _Density._fields))
    evaluate, points = current_context().evaluator.call, np.atleast_2d(_real(points))
    if points.extents[0] != twin.dataset.extents[0]:
        points = points.T  # One point, as a row.
    root = evaluate(np.linalg.cholesky, twin.covariance)
    whitening = evaluate(np.linalg.inv, root)
    gaps = (whitening @ points)[:, :, None] - (whitening @ twin.dataset)[:, None]
    exponents = -0.5 * (gaps * gaps).sum(0)
    check(np.all(twin.weights >= 0), UnsupportedError, "a density with negative weights")
    peak = exponents.max(1)
    scale = np.log(root.diagonal() * math.sqrt(2 * math.pi)).sum()
    return np.log(np.exp(exponents - peak[:, None]) @ twin.weights) + peak - scale


@rule("gaussian_kde", "__call__ evaluate pdf")
def _density(plain: Plain, owner: Any, points: Any) -> Any:
    return with_derivative_of(np.exp(_log_density(owner, points)), plain())


@rule("gaussian_kde", "logpdf")
def _logpdf(plain: Plain, owner: Any, x: Any) -> Any:
    return with_derivative_of(_log_density(owner, x), plain())

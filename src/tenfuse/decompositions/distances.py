"""Distances between points, as in `scipy.spatial.distance`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.tracing.dispatch import call

_HOME = "scipy.spatial.distance"


def _total(terms: Array, w: Any) -> Array:
    if w is None:
        return terms.sum(-1)
    w = cast(w, FLOAT64)
    if w.extents != terms.extents[-1:]:
        raise UnsupportedError("these weights are not supported")
    check(np.all(w >= 0), ValueError, "Input weights should be all non-negative")
    return (w * terms).sum(-1)


def _minkowski(u: Array, v: Array, p: Any = 2.0, w: Any = None) -> Array:
    check(as_array((p > 0) & (p < np.inf)), UnsupportedError, "this order of Minkowski's distance")
    return _total(abs(u - v) ** p, w) ** (1 / p)


def _cosine(u: Array, v: Array) -> Array:
    lengths = np.sqrt((u * u).sum(-1)) * np.sqrt((v * v).sum(-1))
    return 1 - np.clip((u * v).sum(-1) / lengths, -1, 1)


def _centred(u: Array) -> Array:
    return u - u.mean(-1, keepdims=True)


def _mahalanobis(u: Array, v: Array, *, VI: Any) -> Array:
    return np.sqrt(((u - v) @ cast(VI, FLOAT64) * (u - v)).sum(-1))


# Each gives the distances between points that lie along the last axis.
_METRICS: dict[str, Callable[..., Array]] = {
    "sqeuclidean": lambda u, v, w=None: _total(np.square(u - v), w),
    "euclidean": lambda u, v, w=None: np.sqrt(_total(np.square(u - v), w)),
    "cityblock": lambda u, v, w=None: _total(abs(u - v), w),
    "seuclidean": lambda u, v, *, V: np.sqrt((np.square(u - v) / cast(V, FLOAT64)).sum(-1)),
    "minkowski": _minkowski,
    "mahalanobis": _mahalanobis,
    "cosine": _cosine,
    "correlation": lambda u, v: _cosine(_centred(u), _centred(v)),
}


def _metric(name: Any) -> Callable[..., Array]:
    if type(name) is not str or name not in _METRICS:
        raise UnsupportedError("this metric is not supported")
    return _METRICS[name]


def _points(rank: int, *arrays: Any) -> list[Array]:
    """The arrays as float64. Any that SciPy rejects, or treats specially, are refused."""
    found = [*map(as_array, arrays)]
    kinds = "f" if rank == 1 else "fiu"  # A single pair is subtracted in its own dtype.
    are_usual = all(x.ndim == rank and x.dtype.kind in kinds for x in found)
    if not are_usual or len({x.extents[-1] for x in found}) > 1 or found[0].extents[-1] == 0:
        raise UnsupportedError("distances between these points are not supported")
    if rank == 1 and any(x.dtype != FLOAT64 for x in found):
        raise UnsupportedError("the distance between two points takes only float64")
    return [cast(x, FLOAT64) for x in found]


def _pairs_before(row: Array, n: Any) -> Array:
    """Where the pairs whose first point is `row` start, in a condensed matrix."""
    return (row * (2 * n - 1 - row)) >> 1


def _pairs(n: Any) -> tuple[Array, Array]:
    """The two points of each entry of a condensed matrix. These fuse, and so take no memory."""
    count = n * (n - 1) // 2
    entry = call(np.arange, count)
    # From the end, the rows have 1, 2, 3... entries. The root is exact enough below 2**49 entries.
    row = n - 2 - cast((np.sqrt(8.0 * (count - 1 - entry) + 1) - 1) / 2, INT64)
    return row, entry - _pairs_before(row, n) + row + 1


@register_decomposition(f"{_HOME}.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Array:
    a, b = _points(2, XA, XB)
    return call(np.ascontiguousarray, _metric(metric)(a[:, None], b[None], **options))


@register_decomposition(f"{_HOME}.pdist")
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Array:
    (points,) = _points(2, X)
    if points.extents[0] == 0:
        raise UnsupportedError("distances between no points are not supported")
    u, v = (points.take(index, axis=0, mode="clip") for index in _pairs(points.shape[0]))
    return _metric(metric)(u, v, **options)


@register_decomposition(f"{_HOME}.squareform")
def squareform(X: Any, force: Any = "no", checks: Any = True) -> Array:
    given = as_array(X)
    forms = {1: "tomatrix", 2: "tovector"}
    is_usual = given.ndim in forms and force in ("no", forms[given.ndim])
    if not (is_usual and given.is_fixed and 0 not in given.extents):
        raise UnsupportedError(f"{_HOME}.squareform of this array is not supported")
    if given.ndim == 2:
        n = given.shape[0]
        if given.shape[1] != n:
            raise ValueError("The matrix argument must be square.")
        if checks:
            check(np.all(given == given.T), ValueError, "Distance matrix 'X' must be symmetric.")
            message = "Distance matrix 'X' diagonal must be zero."
            check(np.all(given.diagonal() == 0), ValueError, message)
        row, column = _pairs(n)
        return given.take(row * n + column, mode="clip")
    n = int(np.ceil(np.sqrt(2 * given.size)))
    if n * (n - 1) != 2 * given.size:
        raise ValueError("Incompatible vector size.")
    i, j = call(np.arange, n)[:, None], call(np.arange, n)
    row, column = np.minimum(i, j), np.maximum(i, j)
    entries = given.take(_pairs_before(row, n) + column - row - 1, mode="clip")
    return np.where(i == j, given.dtype.type(0), entries)


@register_decomposition("scipy.spatial._kdtree.distance_matrix")
def distance_matrix(x: Any, y: Any, p: Any = 2.0, threshold: Any = None) -> Array:
    if any(as_array(points).dtype != FLOAT64 for points in (x, y)):
        raise UnsupportedError("scipy.spatial.distance_matrix takes only float64")
    is_euclidean = type(p) in (int, float) and p == 2
    return cdist(x, y) if is_euclidean else cdist(x, y, "minkowski", p=p)


def _of_one_pair(name: str, u: Any, v: Any) -> Array:
    return _METRICS[name](*_points(1, u, v))


@register_decomposition(f"{_HOME}.euclidean")
def euclidean(u: Any, v: Any) -> Any:
    """SciPy's own code scales what would overflow or underflow, and rejects what is not finite."""
    first, second = _points(1, u, v)
    check(np.all(np.isfinite(first - second)), ValueError, "array must not contain infs or NaNs")
    return call(float, np.hypot.reduce(abs(first - second)))


for _name in ("sqeuclidean", "cityblock"):
    register_decomposition(f"{_HOME}.{_name}")(partial(_of_one_pair, _name))

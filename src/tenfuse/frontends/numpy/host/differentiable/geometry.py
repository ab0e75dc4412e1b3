"""Rules for `scipy.spatial`: rotations, nearest neighbours, and distances between two points."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    attribute_of,
    insist,
    is_constant,
    rule,
    snapshot,
    twin_of,
    with_derivative_of,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.tracing.dispatch import call

_HOME = "scipy.spatial"
_SMALL = 1e-3  # A square below which four terms of a series are exact in double precision.


def _doubles(x: Any) -> Array:
    insist(as_array(x).dtype.kind != "c")
    return snapshot(cast(x, FLOAT64))


def _squared(v: Array) -> Array:
    return (v * v).sum(-1, keepdims=True)


def _series(x: Array, *coefficients: float) -> Array:
    return reduce(lambda total, c: total * x + c, coefficients[::-1], np.zeros_like(x))


# A rotation's twin is a unit quaternion along the last axis, with its scalar last.


def _quaternion_of(rotation: Any) -> Array:
    if (twin := twin_of(rotation)) is not None:
        return twin
    insist(is_constant(rotation))
    return current_context().evaluator.call(attribute_of(rotation, "as_quat"))


def _composed(p: Array, q: Array) -> Array:
    (u, a), (v, b) = ((x[..., :3], x[..., 3:]) for x in np.broadcast_arrays(p, q))
    scalar = a * b - (u * v).sum(-1, keepdims=True)
    return np.concatenate([a * v + b * u + np.cross(u, v), scalar], -1)


def _inverse(q: Array) -> Array:
    return q * np.array([-1.0, -1.0, -1.0, 1.0])


def _rotated(q: Array, vectors: Array) -> Array:
    axis, vectors = np.broadcast_arrays(q[..., :3], vectors)
    twice = 2 * np.cross(axis, vectors)
    return vectors + q[..., 3:] * twice + np.cross(axis, twice)


def _in_radians(angles: Any, degrees: Any) -> Array:
    return np.deg2rad(_doubles(angles)) if degrees else _doubles(angles)


@rule(_HOME, "from_quat")
def _from_quat(plain: Plain, quat: Any, *, scalar_first: Any = False) -> Any:
    q = np.roll(_doubles(quat), -1, -1) if scalar_first else _doubles(quat)
    return attach(plain(), q / np.sqrt(_squared(q)))


@rule(_HOME, "from_rotvec")
def _from_rotvec(plain: Plain, rotvec: Any, degrees: Any = False) -> Any:
    """Near zero, series in the angle's square keep every derivative right."""
    half = _in_radians(rotvec, degrees) / 2
    square = _squared(half)
    is_small = square < _SMALL
    angle = np.sqrt(np.where(is_small, 1, square))
    sinc = np.where(is_small, _series(square, 1, -1 / 6, 1 / 120, -1 / 5040), np.sin(angle) / angle)
    cosine = np.where(is_small, _series(square, 1, -1 / 2, 1 / 24, -1 / 720), np.cos(angle))
    return attach(plain(), np.concatenate([half * sinc, cosine], -1))


@rule(_HOME, "from_euler")
def _from_euler(plain: Plain, seq: Any, angles: Any, degrees: Any = False) -> Any:
    insist(type(seq) is str)
    half: Array = np.atleast_1d(_in_radians(angles, degrees) / 2)
    if half.extents[-1] != len(seq):
        insist(len(seq) == 1)
        half = half[..., None]
    turns = [
        np.sin(half[..., k, None]) * np.eye(4)["xyz".index(axis)]
        + np.cos(half[..., k, None]) * np.eye(4)[3]
        for k, axis in enumerate(seq.lower())
    ]
    return attach(plain(), reduce(_composed, turns if seq.isupper() else turns[::-1]))


@rule("Rotation", "inv")
def _inv(plain: Plain, rotation: Any) -> Any:
    twin = _inverse(_quaternion_of(rotation))
    return attach(plain(), twin)


@rule("Rotation", "__mul__")
def _product(plain: Plain, left: Any, right: Any) -> Any:
    insist(type(getattr(right, "sample", None)) is type(left.sample))
    twin = _composed(_quaternion_of(left), _quaternion_of(right))
    return attach(plain(), twin)


@rule("Rotation", "__getitem__")
def _item(plain: Plain, rotations: Any, key: Any) -> Any:
    twin = _quaternion_of(rotations)
    insist(twin.ndim == 2 and not isinstance(key, tuple))
    twin = twin[key]
    return attach(plain(), twin)


def _like(equal: Array, result: Any) -> Any:
    """SciPy's releases differ on whether one rotation or vector keeps an axis."""
    return with_derivative_of(equal.reshape(result.shape), result)


@rule("Rotation", "apply")
def _apply(plain: Plain, rotation: Any, vectors: Any, inverse: Any = False) -> Any:
    q = _quaternion_of(rotation)
    return _like(_rotated(_inverse(q) if inverse else q, _doubles(vectors)), plain())


@rule("Rotation", "as_matrix")
def _as_matrix(plain: Plain, rotation: Any) -> Any:
    rows = _rotated(_inverse(_quaternion_of(rotation))[..., None, :], as_array(np.eye(3)))
    return _like(rows, plain())


@rule("Rotation", "as_quat")
def _as_quat(plain: Plain, rotation: Any, canonical: Any = False, scalar_first: Any = False) -> Any:
    q = np.roll(_quaternion_of(rotation), int(scalar_first), -1)
    found = stop_gradient(plain()).reshape(q.shape)
    return _like(q * np.sign((q * found).sum(-1, keepdims=True)), plain())


def _rotation_vector(rotation: Any) -> Array:
    q = _quaternion_of(rotation)
    q = np.where(q[..., 3:] < 0, -q, q)
    square = _squared(q[..., :3])
    is_small = square < _SMALL**2
    sine = np.sqrt(np.where(is_small, 1, square))
    near_zero = _series(square, 1, 1 / 6, 3 / 40, 5 / 112)  # The arcsine over its argument.
    return 2 * q[..., :3] * np.where(is_small, near_zero, np.arctan2(sine, q[..., 3:]) / sine)


@rule("Rotation", "as_rotvec")
def _as_rotvec(plain: Plain, rotation: Any, degrees: Any = False) -> Any:
    vector = _rotation_vector(rotation)
    return _like(np.rad2deg(vector) if degrees else vector, plain())


@rule("Rotation", "magnitude")
def _magnitude(plain: Plain, rotation: Any) -> Any:
    return with_derivative_of(np.sqrt(_squared(_rotation_vector(rotation))[..., 0]), plain())


# A tree's twin is its points.


@rule(_HOME, "KDTree cKDTree")
def _tree(plain: Plain, data: Any, leafsize: Any = None) -> Any:
    return attach(plain(), _doubles(data))


@rule("cKDTree", "query")
def _query(plain: Plain, tree: Any, x: Any, k: Any = 1, *, workers: Any = 1) -> Any:
    """The neighbours stay the same under a small move."""
    if (points := twin_of(tree)) is None:
        insist(is_constant(tree) and attribute_of(tree, "boxsize") is None)
        points = attribute_of(tree, "data")
    (distances, nearest), x = plain(), _doubles(x)
    neighbours = points.take(nearest, axis=0, mode="clip")
    gaps = (x if neighbours.ndim == x.ndim else x[..., None, :]) - neighbours
    is_found = nearest < points.shape[0]
    equal = np.where(is_found, np.sqrt((gaps * gaps).sum(-1)), 0)
    return with_derivative_of(equal, distances), nearest


def _of_two_points(metric: str, options: tuple[str, ...]) -> None:
    @rule(_HOME, metric)
    def distance(plain: Plain, u: Any, v: Any, *given: Any, **named: Any) -> Any:
        insist(len(given) <= len(options))
        named |= dict(zip(options, given))
        equal = call(
            f"{_HOME}.distance.cdist", _doubles(u)[None], _doubles(v)[None], metric, **named
        )
        return with_derivative_of(equal[0, 0], plain())


for _metric, _options in {
    "euclidean": ("w",),
    "sqeuclidean": ("w",),
    "cityblock": ("w",),
    "minkowski": ("p", "w"),
    "seuclidean": ("V",),
    "mahalanobis": ("VI",),
    "cosine": (),
    "correlation": (),
}.items():
    _of_two_points(_metric, _options)


@rule(_HOME, "jensenshannon")
def _jensen_shannon(plain: Plain, p: Any, q: Any, base: Any = None) -> Any:
    p, q = (_doubles(x) / _doubles(x).sum(0) for x in (p, q))
    sides = (call("scipy.special.rel_entr", x, (p + q) / 2).sum(0) for x in (p, q))
    divergence = operator.add(*sides) / (2 if base is None else 2 * np.log(base))
    return with_derivative_of(np.sqrt(divergence), plain())

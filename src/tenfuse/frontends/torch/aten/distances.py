"""Distances between the rows of matrices."""

import math
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_extent
from tenfuse.decompositions.searching import picked
from tenfuse.frontends.torch.aten.backward import transposed
from tenfuse.frontends.torch.aten.conventions import aten


def norm(x: Array, p: float) -> Array:
    """The `p`-norm along the last axis."""
    if p == 0:
        return cast(x != 0, x.dtype).sum(-1)
    return abs(x).max(-1, initial=0) if p == math.inf else (abs(x) ** p).sum(-1) ** (1 / p)


def _norm_backward(gradient: Array, x: Array, p: float, norms: Array) -> Array:
    """The gradient is zero at a kink. With an infinite `p`, each largest element counts fully."""
    shares = abs(x) / widened(norms)[..., None]
    slopes = cast(shares == 1, x.dtype) if p == math.inf else shares ** (p - 1)
    return np.where((x == 0) | (p == 0), 0, np.sign(x) * slopes * widened(gradient)[..., None])


def _across(a: Array, b: Array) -> Array:
    return widened(a)[..., None, :] - widened(b)[..., None, :, :]


@aten("_cdist_forward")
def cdist(a: Array, b: Array, p: float, mode: Any = None) -> Array:
    return norm(_across(a, b), p)


@aten("_cdist_backward")
def cdist_backward(gradient: Array, a: Array, b: Array, p: float, distances: Array) -> Array:
    return _norm_backward(gradient, _across(a, b), p, distances).sum(-2)


def _within(x: Array) -> Array:
    """The difference of each row from each later one."""
    count, rows = x.shape[0], counting(x.extents[0])
    starts = rows * (2 * count - 1 - rows) // 2
    pairs = counting(as_extent(count * (count - 1) // 2))
    first = np.searchsorted(starts, pairs, "right") - 1
    return widened(picked(x, first)) - widened(picked(x, pairs - picked(starts, first) + first + 1))


@aten("_pdist_forward")
def pdist(x: Array, p: float = 2) -> Array:
    return norm(_within(x), p)


@aten("_pdist_backward")
def pdist_backward(gradient: Array, x: Array, p: float, distances: Array) -> Array:
    return transposed(_within, x.shape, _norm_backward(gradient, _within(x), p, distances))

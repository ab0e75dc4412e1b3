"""NumPy's distributions of vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, reshaped
from tenfuse.decompositions.slopes import constant, is_transformed
from tenfuse.frontends.numpy.host.sampling.drawing import (
    Declined,
    Drawer,
    assume,
    ensure,
    may_deoptimise,
    real,
    shape_of,
    whole,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.sizes import product, provably_le
from tenfuse.ops.sampling.source import Api

_TIE = 1e-12  # Variances that differ by less than this share are equal but for rounding.


def _vector(given: Any) -> Array:
    if (x := real(given)).ndim != 1 or not provably_le(1, x.extents[0]):
        raise Declined
    return x


def dirichlet(drawer: Drawer, /, alpha: Any, size: Any = None) -> Array:
    alpha, shape = _vector(alpha), shape_of(size)
    if drawer.api is Api.LEGACY:
        ensure(~(alpha <= 0), ValueError, "alpha <= 0")
    else:
        assume((~(alpha < 0.1)).any(), "an alpha of 0.1 or more, or NumPy breaks sticks")
        ensure(~(alpha < 0), ValueError, "alpha < 0")
    return drawer.draw("dirichlet", FLOAT64, (*shape, *alpha.extents), alpha)


def multinomial(drawer: Drawer, /, n: Any, pvals: Any, size: Any = None) -> Array:
    n, p, shape = whole(n), _vector(pvals), shape_of(size)
    if n.ndim:
        raise Declined
    may_deoptimise()
    ensure((p >= 0) & (p <= 1), ValueError, "pvals < 0, pvals > 1 or pvals contains NaNs")
    ensure(n >= 0, ValueError, "n < 0")
    # NumPy's own sum is compensated, and decides the cases near its limit.
    assume(p[:-1].sum() <= 1.0 + 5e-13, "probabilities that sum to at most 1")
    method = "exported_multinomial" if drawer.has("exported_multinomial", INT64) else "multinomial"
    return drawer.draw(method, INT64, (*shape, *p.extents), n, p)


def multivariate_normal(
    drawer: Drawer, /, mean: Any, cov: Any, size: Any = None, *, method: Any = None
) -> Array:
    if method is not None and (drawer.api is Api.LEGACY or method not in ("svd", "cholesky")):
        raise Declined
    mean, cov, shape = _vector(mean), real(cov), shape_of(size)
    if cov.ndim != 2 or cov.extents != 2 * mean.extents:
        raise Declined
    if not drawer.has("standard_normal", FLOAT64):
        raise Declined
    may_deoptimise()
    # NumPy draws first, so its stream has advanced if the factorisation fails.
    normals = drawer.draw("standard_normal", FLOAT64, (product(shape), *mean.extents))
    call = current_context().evaluator.call
    with np.errstate(all="ignore"):
        if method == "cholesky":
            factor = call(np.linalg.cholesky, cov).T
        else:
            is_tied = _has_ties(constant(cov)) if is_transformed() else None
            # At a tie the factorisation's own derivative is NaN, and must not reach `cov`.
            held = cov if is_tied is None else np.where(is_tied, constant(cov), cov)
            u, s, vh = call(np.linalg.svd, held)
            is_near = abs((vh.T * s) @ vh - cov) <= 0.9e-8 * (1 + abs(cov))
            assume(is_near, "a symmetric, positive semidefinite covariance")
            axes = vh if drawer.api is Api.LEGACY else u.T
            factor = np.sqrt(s)[:, None] * axes
            if is_tied is not None:
                factor = _smooth_at_ties(is_tied, factor, cov, constant(s), constant(axes))
        return reshaped(mean + normals @ factor, (*shape, *mean.extents)).copy()


def _has_ties(cov: Array) -> Array:
    variances = current_context().evaluator.call(np.linalg.svd, cov, compute_uv=False)
    return (-np.diff(variances) <= _TIE * variances[1:]).any() & (variances[-1] > 0)


def _smooth_at_ties(
    is_tied: Array, factor: Array, cov: Array, variances: Array, axes: Array
) -> Array:
    """The principal axes of equal variances have no derivative, so there they are held still.

    The factor then moves as Cholesky's of the whitened covariance does.
    """
    whitening, identity = axes / np.sqrt(variances)[:, None], np.eye(len(cov))
    whitened = whitening @ (cov + cov.T) @ whitening.T / 2
    near_identity = np.where(is_tied, whitened - constant(whitened), 0) + identity
    root = current_context().evaluator.call(np.linalg.cholesky, near_identity)
    return np.where(is_tied, root.T @ constant(factor), factor)

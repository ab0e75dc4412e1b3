"""The density of `scipy.stats.multivariate_normal`, from a Cholesky factor."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import Array, as_array, cast, check, scalar_if_0d
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.tracing.array import FakeArray

_NEGLIGIBLE = 1e6 * 2.0**-52  # SciPy takes an eigenvalue below this share of the largest for zero.


class Normal(NamedTuple):
    """`(x - mean) @ whitening` has the identity for its covariance."""

    mean: Array
    whitening: Array
    log_determinant: Array

    def squared_distance(self, x: Any) -> Array:
        """Mahalanobis's, from the mean."""
        x, size = floats(x), len(self.mean)
        if x.ndim == 1 and size == 1:
            x = x[:, None]
        if x.extents[-1:] not in ((), (1,), (size,)):
            raise UnsupportedError("the points do not have the distribution's size")
        distance = np.square((x - self.mean) @ self.whitening).sum(-1)
        # An infinite coordinate gives NaN where it meets a zero of the factor.
        is_far = (distance != distance) & ~np.isnan(x - self.mean).any(-1)
        return np.where(is_far, math.inf, distance)

    def density(self, name: str, x: Any) -> Array:
        if name not in ("pdf", "logpdf") or float_errors.raised():
            raise UnsupportedError(f"multivariate_normal.{name} is not supported here")
        size, distance = len(self.mean), self.squared_distance(x)
        logarithm = -0.5 * (size * math.log(math.tau) + self.log_determinant + distance)
        values: Array = np.squeeze(np.exp(logarithm) if name == "pdf" else logarithm)
        return scalar_if_0d(FakeArray.holding(values.value))


def floats(x: Any) -> Array:
    x = as_array(current_context().lists.as_operands(x))
    if x.dtype.kind == "c":
        raise UnsupportedError("a complex multivariate_normal is not supported")
    return cast(x, FLOAT64)


def factorised(
    mean: Any = None, cov: Any = 1, allow_singular: Any = False, **others: Any
) -> Normal:
    cov, call = floats(1 if cov is None else cov), current_context().evaluator.call
    mean = floats(
        np.zeros(cov.extents[0] if cov.ndim > 1 and cov.is_fixed else 1) if mean is None else mean
    )
    if others or type(allow_singular) is not bool or not (mean.is_fixed and cov.is_fixed):
        raise UnsupportedError("multivariate_normal is not supported with these arguments")
    mean, size = mean.reshape(1) if mean.size == 1 else mean, mean.size
    if not size or mean.ndim != 1 or cov.extents not in ((), (size,), (size, size)):
        raise UnsupportedError("multivariate_normal is not supported with these shapes")
    check(np.isfinite(cov), ValueError, "array must not contain infs or NaNs")
    is_diagonal = cov.ndim < 2 or size == 1
    if is_diagonal:
        spectrum = np.broadcast_to(cov.ravel(), (size,))
    else:
        spectrum = call(np.linalg.eigvalsh, stop_gradient(cov))
    least, negligible = spectrum.min(), _NEGLIGIBLE * abs(spectrum).max()
    check(least >= -negligible, ValueError, "The input matrix must be positive semidefinite.")
    error = UnsupportedError if allow_singular else np.linalg.LinAlgError
    check(least > negligible, error, "The covariance matrix is singular.")
    if is_diagonal:
        return Normal(mean, np.diag(1 / np.sqrt(spectrum)), np.log(spectrum).sum())
    factor = call(np.linalg.cholesky, cov)
    return Normal(mean, call(np.linalg.inv, factor).T, 2 * np.log(factor.diagonal()).sum())


def density(name: str, /, x: Any = None, *args: Any, **keywords: Any) -> Array:
    if name not in ("pdf", "logpdf") or len(args) > 3:
        raise UnsupportedError(f"multivariate_normal.{name} is not supported here")
    return factorised(*args, **keywords).density(name, x)


def from_outside(source: ValueSource) -> Normal:
    """A frozen distribution's own factorisation, which is read on each call."""
    context, held = current_context(), getattr(source.value, "cov_object", None)
    is_usual = type(source.value).__name__ == "multivariate_normal_frozen" and hasattr(held, "_LP")
    if not (is_usual and type(held).__name__ == "CovViaPSD"):
        raise UnsupportedError(f"{source.path} is not supported")
    context.guards.same(f"type({source}.cov_object)", f"the covariance of {source.path}")
    is_regular = f"bool({source}.cov_object.rank == {source}.dim)"
    if not context.guards.same(is_regular, f"whether {source.path} is regular"):
        raise UnsupportedError(f"{source.path} is singular")
    parts = (".mean", ".cov_object._LP", ".cov_object.log_pdet")
    normal = Normal(*(floats(context.sources.part(source, part)) for part in parts))
    if not normal.mean.is_fixed:
        raise UnsupportedError(f"{source.path} has a run-time size")
    return normal

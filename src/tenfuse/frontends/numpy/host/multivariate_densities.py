"""The densities of the other distributions of vectors and matrices in `scipy.stats`.

They serve under a derivative or `vmap`. Elsewhere SciPy's own are host calls.
"""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, check, scalar_if_0d
from tenfuse.decompositions.slopes import with_slopes_of
from tenfuse.decompositions.special.slopes.tables import sc
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.multivariate_normal import factorised, floats
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call_named


def _student(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Array:
    normal, df = factorised(loc, shape), floats(1 if df is None else df)
    check(df > 0, ValueError, "'df' must be greater than zero.")
    size, distance = len(normal.mean), normal.squared_distance(x)
    power = (df + size) / 2
    factor = sc.gammaln(power) - sc.gammaln(df / 2) - size / 2 * np.log(df * math.pi)
    usual = factor - power * np.log1p(distance / df)
    limit = -(size * math.log(math.tau) + distance) / 2
    return np.squeeze(np.where(df == math.inf, limit, usual) - normal.log_determinant / 2)


def _dirichlet(x: Any, alpha: Any) -> Array:
    x, alpha = floats(x), floats(alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2):
        raise UnsupportedError("dirichlet is not supported with these shapes")
    if len(x) + 1 == len(alpha):
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    check(len(x) == len(alpha), ValueError, "'x' must have as many entries as 'alpha', or one less")
    check(~(alpha <= 0), ValueError, "All parameters must be greater than 0")
    check(~((x < 0) | (x > 1)), ValueError, "Each entry in 'x' must be from zero to one.")
    check(~((x.T == 0) & (alpha < 1)), ValueError, "'x' must be positive where alpha is below 1.")
    check(~(abs(x.sum(0) - 1) > 1e-9), ValueError, "The input vector 'x' must lie in the simplex.")
    log_beta = sc.gammaln(alpha).sum() - sc.gammaln(alpha.sum())
    return np.squeeze(sc.xlogy(alpha - 1, x.T).sum(-1) - log_beta)


def _multinomial(x: Any, n: Any, p: Any) -> Array:
    """SciPy takes the last probability for the rest of the whole, so the derivative does too."""
    x, n, p = floats(x), np.trunc(floats(n)), floats(p)
    if not (x.ndim and p.ndim):
        raise UnsupportedError("multinomial is not supported with these shapes")
    check(x.shape[-1] == p.shape[-1], ValueError, "Size of each quantile should be size of p")
    rest, is_off = 1 - p[..., :-1].sum(-1), abs(1 - p.sum(-1)) > 10 * sys.float_info.epsilon
    last = np.where(is_off, rest if _adjusts_probabilities() else math.nan, p[..., -1])
    last = with_slopes_of("scipy.stats.multinomial", last, lambda: rest)
    p = np.concatenate([p[..., :-1], last[..., None]], -1)
    values = sc.gammaln(n + 1) + (sc.xlogy(x, p) - sc.gammaln(x + 1)).sum(-1)
    is_impossible = ((x != np.trunc(x)) | (x < 0)).any(-1) | (x.sum(-1) != n)
    is_invalid = (n < 0) | ((p < 0) | (p > 1)).any(-1)
    return np.where(is_invalid, math.nan, np.where(is_impossible, -math.inf, values))


def _adjusts_probabilities() -> bool:
    """Whether this release mends probabilities that do not sum to one, rather than give NaN."""
    with warnings.catch_warnings(action="ignore"):
        return not math.isnan(sys.modules["scipy.stats"].multinomial.pmf([1, 0], 1, [0.5, 0.9]))


def _wishart(is_inverse: bool, x: Any, df: Any, scale: Any) -> Array:
    x, df, scale, call = floats(x), floats(df), floats(scale), current_context().evaluator.call
    if not (x.ndim == 2 and x.is_fixed and x.extents == scale.extents and not df.ndim):
        raise UnsupportedError("a Wishart density takes two matrices of a fixed size here")
    size = len(x)
    check(df > size - 1, ValueError, "Degrees of freedom must be greater than the dimension less 1")
    roots = [call(np.linalg.cholesky, each) for each in (x, scale)]
    log_x, log_scale = (np.log(root.diagonal()).sum() for root in roots)
    if is_inverse:
        trace = np.square(call(np.linalg.solve, *roots)).sum()
        powers = df * log_scale - (df + size + 1) * log_x
    else:
        trace = call(np.linalg.solve, roots[1] @ roots[1].T, x).trace()
        powers = (df - size - 1) * log_x - df * log_scale
    volume = call_named("scipy.special.multigammaln", df / 2, size) + df * size * math.log(2) / 2
    return powers - trace / 2 - volume


# Each one's log density, and the attributes that hold a frozen one's parameters.
FAMILIES: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "multivariate_t": (_student, ("loc", "shape", "df")),
    "dirichlet": (_dirichlet, ("alpha",)),
    "multinomial": (_multinomial, ("n", "p")),
    "wishart": (partial(_wishart, False), ("df", "scale")),
    "invwishart": (partial(_wishart, True), ("df", "scale")),
}


def density(family: str, name: str, /, *args: Any, **keywords: Any) -> Array:
    try:
        logarithm = FAMILIES[family][0](*args, **keywords)
    except TypeError as error:
        raise UnsupportedError(f"{family}.{name} is not supported with these arguments") from error
    values = logarithm if name.startswith("log") else np.exp(logarithm)
    return scalar_if_0d(FakeArray.holding(values.value))

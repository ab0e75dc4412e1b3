"""Derivatives of distribution functions, of their inverses, and of the densities in Boost."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.slopes import Slope, mul_no_nan, one, zero
from tenfuse.decompositions.special.slopes.gamma import digamma_rise
from tenfuse.decompositions.special.slopes.incomplete import beta_shape_slopes, gamma_shape_slope
from tenfuse.decompositions.special.slopes.tables import EQUIVALENTS, REAL, sc


def _gamma_density(a: Array, x: Array) -> Array:
    return np.where(x == math.inf, 0, np.exp(sc.xlogy(a - 1, x) - x - sc.gammaln(a)))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(sc.xlogy(a - 1, x) + sc.xlog1py(b - 1, -x) - sc.betaln(a, b))


def _t_density(df: Array, t: Array) -> Array:
    logarithm = -(df + 1) / 2 * np.log1p(t * t / df) - sc.betaln(df / 2, 0.5) - np.log(df) / 2
    return np.where(df == math.inf, np.exp(-t * t / 2) / math.sqrt(math.tau), np.exp(logarithm))


def _t_shift(df: Array, t: Array) -> Array:
    """How a quantile `t` of Student's distribution moves with `df`."""
    x, y = df / (df + t * t), t * t / (df + t * t)
    shift = t * (beta_shape_slopes(df / 2, np.full_like(df, 0.5), x, y)[0] / 4 + 0.5 / df)
    return np.where(np.isinf(df) | np.isinf(t * t), 0, shift)


def _gamma_shift(a: Array, x: Array) -> Array:
    return np.where((x == 0) | (x == math.inf), 0, -x * gamma_shape_slope(a, x))


def _beta_shift(k: int, a: Array, b: Array, x: Array) -> Array:
    return mul_no_nan(-x * (1 - x), beta_shape_slopes(a, b, x, 1 - x)[k])


def _add_family(names: str, density: Callable[..., Array], *shifts: Callable[..., Array]) -> None:
    """The lower and upper tails and their inverses, each of `(*shapes, x)`. A dash names none.

    `shifts` say how a quantile `x` moves with each shape.
    """

    def of_tail(sign: int) -> Sequence[Slope]:
        def along(shift: Callable[..., Array], z: Array, *given: Array) -> Array:
            moved = shift(*given)  # At an end it is zero, where the density may be infinite.
            return -sign * mul_no_nan(moved, density(*given))

        return [*(partial(along, x) for x in shifts), lambda z, *given: sign * density(*given)]

    def of_inverse(sign: int) -> Sequence[Slope]:
        def along(shift: Callable[..., Array], z: Array, *given: Array) -> Array:
            return shift(*given[:-1], z)

        along_shapes = (partial(along, x) for x in shifts)
        return [*along_shapes, lambda z, *given: sign / density(*given[:-1], z)]

    rules = of_tail(1), of_tail(-1), of_inverse(1), of_inverse(-1)
    REAL.update((name, rule) for name, rule in zip(names.split(), rules) if name != "-")


def chi_square_log_density(x: Array, df: Array, nc: Array) -> Array:
    """The noncentral one. For a small `nc * x`, the Bessel function's own series serves."""
    order, root = df / 2 - 1, np.sqrt(nc * x)
    far = order / 2 * np.log(x / nc) - (np.sqrt(x) - np.sqrt(nc)) ** 2 / 2
    series = 1.0
    for k in range(10, 0, -1):
        series = 1 + series * (nc * x / 4) / (k * (order + k))
    near = sc.xlogy(order, x / 2) - (x + nc) / 2 - sc.gammaln(df / 2) + np.log(series)
    return np.where(nc * x < 1, near, far + np.log(sc.ive(order, root))) - math.log(2)


def _chi_square_density(x: Array, df: Array, nc: Array) -> Array:
    return np.exp(chi_square_log_density(x, df, nc))


def _noncentral(sign: int) -> Sequence[Slope]:
    return [
        lambda z, x, df, nc: sign * _chi_square_density(x, df, nc),
        None,
        lambda z, x, df, nc: -sign * _chi_square_density(x, df + 2, nc),
    ]


def _skewed_quantile(sign: int) -> Sequence[Slope]:
    """SciPy's own calls have a location of zero and a scale of one."""

    def density(z: Array, a: Array) -> Array:
        return 2 * np.exp(-z * z / 2) / math.sqrt(math.tau) * sc.ndtr(a * z)

    def along_a(z: Array, q: Array, loc: Array, scale: Array, a: Array) -> Array:
        return np.exp(-z * z * (1 + a * a) / 2) / (math.pi * (1 + a * a) * density(z, a))

    return [lambda z, q, loc, scale, a: sign / density(z, a), None, None, along_a]


def _cauchy(sign: int) -> Sequence[Slope]:
    return [
        lambda z, q, loc, scale: sign * math.pi * (scale + (z - loc) ** 2 / scale),
        one,
        lambda z, q, loc, scale: (z - loc) / scale,
    ]


def _binomial_above(k: Array, n: Array, p: Array) -> Array:
    return np.where((k < 0) | (k >= n), 0, sc.betainc(k + 1, n - k, p))


def _f_quantile(dfn: Array, dfd: Array, p: Array) -> Array:
    return dfd / dfn * sc.betaincinv(dfn / 2, dfd / 2, p) / sc.betainccinv(dfd / 2, dfn / 2, p)


_add_family("gammainc gammaincc gammaincinv gammainccinv", _gamma_density, _gamma_shift)
_add_family(
    "betainc betaincc betaincinv betainccinv",
    _beta_density,
    *(partial(_beta_shift, k) for k in range(2)),
)
_add_family("stdtr - stdtrit -", _t_density, _t_shift)
REAL |= {
    "chndtr": _noncentral(1),
    "_ncx2_cdf": _noncentral(1),
    "_ncx2_sf": _noncentral(-1),
    "_skewnorm_ppf": _skewed_quantile(1),
    "_skewnorm_isf": _skewed_quantile(-1),
    "_cauchy_ppf": _cauchy(1),
    "_cauchy_isf": _cauchy(-1),
    "_binom_pmf": [
        zero,
        lambda z, k, n, p: z * (digamma_rise(n - k + 1, k) + np.log1p(-p)),
        lambda z, k, n, p: z * (mul_no_nan(k, 1 / p) - mul_no_nan(n - k, 1 / (1 - p))),
    ],
    "_nbinom_pmf": [
        zero,
        lambda z, k, n, p: z * (digamma_rise(n, k) + np.log(p)),
        lambda z, k, n, p: z * (n / p - mul_no_nan(k, 1 / (1 - p))),
    ],
    # A quantile of a discrete distribution is a step function.
    **{f"_{name}_{end}": [zero] * 3 for name in ("binom", "nbinom") for end in ("ppf", "isf")},
}
EQUIVALENTS |= {
    "chdtr": lambda df, x: sc.gammainc(df / 2, x / 2),
    "chdtrc": lambda df, x: sc.gammaincc(df / 2, x / 2),
    "chdtri": lambda df, p: 2 * sc.gammainccinv(df / 2, p),
    "gdtr": lambda rate, a, x: sc.gammainc(a, rate * x),
    "gdtrc": lambda rate, a, x: sc.gammaincc(a, rate * x),
    "gdtrix": lambda rate, a, p: sc.gammaincinv(a, p) / rate,
    "pdtr": lambda k, rate: sc.gammaincc(np.floor(k) + 1, rate),
    "pdtrc": lambda k, rate: sc.gammainc(np.floor(k) + 1, rate),
    "fdtr": lambda dfn, dfd, x: sc.betainc(dfn / 2, dfd / 2, dfn * x / (dfd + dfn * x)),
    "fdtrc": lambda dfn, dfd, x: sc.betainc(dfd / 2, dfn / 2, dfd / (dfd + dfn * x)),
    "fdtri": _f_quantile,
    "bdtr": lambda k, n, p: 1 - _binomial_above(np.floor(k), np.trunc(n), p),
    "bdtrc": lambda k, n, p: _binomial_above(np.floor(k), np.trunc(n), p),
    "nbdtr": lambda k, n, p: sc.betainc(np.trunc(n), np.trunc(k) + 1, p),
    "nbdtrc": lambda k, n, p: 1 - sc.betainc(np.trunc(n), np.trunc(k) + 1, p),
    "_binom_cdf": lambda k, n, p: 1 - _binomial_above(k, n, p),
    "_binom_sf": _binomial_above,
    "_nbinom_cdf": lambda k, n, p: sc.betainc(n, k + 1, p),
    "_nbinom_sf": lambda k, n, p: 1 - sc.betainc(n, k + 1, p),
    "_nbinom_mean": lambda n, p: n * (1 - p) / p,
    "_nbinom_variance": lambda n, p: n * (1 - p) / (p * p),
    "_beta_pdf": lambda x, a, b: _beta_density(a, b, x),
    "_beta_cdf": lambda x, a, b: sc.betainc(a, b, x),
    "_beta_sf": lambda x, a, b: 1 - sc.betainc(a, b, x),
    "_beta_ppf": lambda p, a, b: sc.betaincinv(a, b, p),
    "_beta_isf": lambda p, a, b: sc.betainccinv(a, b, p),
    "_ncx2_pdf": _chi_square_density,
}

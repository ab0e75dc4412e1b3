"""Derivatives of the error functions, the exponential integrals and their kin."""

import math

import numpy as np

from tenfuse.decompositions.basics import Array, apply
from tenfuse.decompositions.series import log_ratio, power_series, sine_ratio
from tenfuse.decompositions.special.error_functions import scaled_tail
from tenfuse.decompositions.special.slopes.tables import (
    COMPLEX,
    EQUIVALENTS,
    REAL,
    add_holomorphic,
    sc,
)
from tenfuse.decompositions.special.steps import exp_of_square, size_of

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)
_FAR = 12  # From here on, the asymptotic series of Faddeeva's function reach full precision.
_ODD_PRODUCTS = [float(math.prod(range(1, 2 * k, 2))) for k in range(13)]  # 1, 1, 3, 15, ...


def _normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / _ROOT_TAU


def _density_over_tail(z: Array, x: Array) -> Array:
    """The slope of `log_ndtr`, from the parts of its value. Neither tail underflows."""
    scaled, bell = 0.5 * scaled_tail(size_of(x) * math.sqrt(0.5)), exp_of_square(x, -0.5)
    return np.where(x < 0, 1 / scaled, bell / (1 - scaled * bell)) / _ROOT_TAU


def _far_dawson_slope(x: Array) -> Array:
    """Here the two terms of the differential equation would cancel."""
    inverse = 0.5 / (x * x)
    return -inverse * power_series(inverse, _ODD_PRODUCTS[1:])


def _faddeeva(z: Array, x: Array) -> Array:
    is_far = (abs(x) > _FAR) & (x.imag >= 0)
    return np.where(is_far, _far_dawson_slope(x) * (2j / _ROOT_PI), 2j / _ROOT_PI - 2 * x * z)


def _voigt(x: Array, sigma: Array, gamma: Array) -> Array:
    """Far from the centre it is a series in `sigma`, whose first term is Cauchy's density."""
    point, width = apply("complex", x, gamma), sigma * math.sqrt(2)
    far = (1j / point * power_series((sigma / point) ** 2, _ODD_PRODUCTS)).real / math.pi
    near = sc.wofz(point / width).real / (width * _ROOT_PI)
    is_far = np.hypot(x, gamma) > _FAR * width
    return np.where(is_far, far, near)


def _exponential_integral(z: Array, n: Array, x: Array) -> Array:
    n = np.trunc(n)
    return np.where(n == 0, -z * (1 + 1 / x), -sc.expn(np.maximum(n - 1, 0), x))


add_holomorphic(
    {
        "erfi": [lambda z, x: np.exp(x * x) * (2 / _ROOT_PI)],
        "ndtr": [lambda z, x: _normal_density(x)],
        "expi": [lambda z, x: np.exp(x) / x],
        "exp1": [lambda z, x: -np.exp(-x) / x],
        "sici": [lambda z, x: (sine_ratio(x), np.cos(x) / x)],
        "shichi": [lambda z, x: (sine_ratio(x, is_hyperbolic=True), np.cosh(x) / x)],
        "fresnel": [lambda z, x: (np.sin(math.pi / 2 * x * x), np.cos(math.pi / 2 * x * x))],
    }
)
COMPLEX |= {
    "erf": [lambda z, x: np.exp(-x * x) * (2 / _ROOT_PI)],
    "erfc": [lambda z, x: np.exp(-x * x) * (-2 / _ROOT_PI)],
    "erfcx": [lambda z, x: 1j * _faddeeva(z, 1j * x)],
    "dawsn": [lambda z, x: 1 - 2 * x * z],
    "wofz": [_faddeeva],
}
REAL |= {
    "log_ndtr": [_density_over_tail],
    "ndtri": [lambda z, p: _ROOT_TAU * np.exp(0.5 * z * z)],
    "ndtri_exp": [lambda z, y: 1 / _density_over_tail(y, z)],
    "erfinv": [lambda z, y: _ROOT_PI / 2 * np.exp(z * z)],
    "erfcinv": [lambda z, y: -_ROOT_PI / 2 * np.exp(z * z)],
    "dawsn": [lambda z, x: np.where(abs(x) > _FAR, _far_dawson_slope(x), 1 - 2 * x * sc.dawsn(x))],
    "owens_t": [
        lambda z, h, a: -0.5 * _normal_density(h) * sc.erf(a * h * math.sqrt(0.5)),
        lambda z, h, a: np.exp(-0.5 * h * h * (1 + a * a)) / (math.tau * (1 + a * a)),
    ],
    "expn": [None, _exponential_integral],
    "spence": [lambda z, x: np.where(x < 0.5, np.log(x) / (1 - x), -log_ratio(x - 1))],
}
EQUIVALENTS["voigt_profile"] = _voigt

"""Derivatives of the powers, logarithms, losses and circular functions in `scipy.special`."""

import math

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.series import exp_ratio_slope, log_ratio
from tenfuse.decompositions.slopes import mul_no_nan, zero
from tenfuse.decompositions.special.slopes.tables import (
    COMPLEX,
    EQUIVALENTS,
    REAL,
    add_holomorphic,
    sc,
)

_DEGREE = math.pi / 180


def _box_cox_along_power(logarithm: Array, power: Array) -> Array:
    """The transform is `logarithm * exprel(power * logarithm)`, and `-1 / power` at zero."""
    usual = logarithm * logarithm * exp_ratio_slope(power * logarithm)
    return np.where(power * logarithm == -math.inf, 1 / (power * power), usual)


def _huber(delta: Array, r: Array) -> Array:
    return np.where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))


def _pseudo_huber_along_delta(z: Array, delta: Array, r: Array) -> Array:
    radius = np.hypot(delta, r)
    return (r * r / (radius + delta)) ** 2 / radius


add_holomorphic({"wrightomega": [lambda z, x: z / (1 + z)]})
COMPLEX |= {
    "_lambertw": [lambda z, x, k, tolerance: np.exp(-z) / (1 + z), None, zero],
    "expm1": [lambda z, x: np.exp(x)],
    "log1p": [lambda z, x: 1 / (1 + x)],
}
REAL |= {
    "exprel": [lambda z, x: exp_ratio_slope(x)],
    "exp10": [lambda z, x: z * math.log(10)],
    "cosm1": [lambda z, x: -np.sin(x)],
    "round": [zero],
    "powm1": [
        lambda z, x, y: mul_no_nan(y, x ** (y - 1)),
        lambda z, x, y: mul_no_nan(x**y, np.log(x)),
    ],
    "boxcox": [lambda z, x, p: x ** (p - 1), lambda z, x, p: _box_cox_along_power(np.log(x), p)],
    "boxcox1p": [
        lambda z, x, p: (1 + x) ** (p - 1),
        lambda z, x, p: _box_cox_along_power(np.log1p(x), p),
    ],
    "pseudo_huber": [_pseudo_huber_along_delta, lambda z, d, r: r / np.sqrt(1 + (r / d) ** 2)],
    "sindg": [lambda z, x: _DEGREE * sc.cosdg(x)],
    "cosdg": [lambda z, x: -_DEGREE * sc.sindg(x)],
    "tandg": [lambda z, x: _DEGREE * (1 + z * z)],
    "cotdg": [lambda z, x: -_DEGREE * (1 + z * z)],
    "_log1pmx": [lambda z, x: -x / (1 + x)],
    "_log1mexp": [lambda z, x: -1 / np.expm1(-x)],
}
EQUIVALENTS |= {
    "inv_boxcox": lambda y, power: np.exp(y * log_ratio(power * y)),
    "inv_boxcox1p": lambda y, power: np.expm1(y * log_ratio(power * y)),
    "huber": _huber,
    "radian": lambda degrees, minutes, seconds: _DEGREE * (degrees + minutes / 60 + seconds / 3600),
}

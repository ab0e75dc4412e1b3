"""Derivatives of the elliptic integrals and of Jacobi's functions, whose parameter is `m`."""

import math
from itertools import pairwise

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.series import power_series
from tenfuse.decompositions.special.slopes.tables import EQUIVALENTS, REAL, sc

_NEAR = 0.05  # Within this, a quotient by `m` is replaced by its series.
_ROOT_TERMS = [math.comb(2 * k, k) / 4**k for k in range(17)]  # Those of `(1 - m) ** -0.5`.


def _complete_gap(m: Array, first: Array) -> Array:
    """`(K - E) / m`, where `first` is K."""
    terms = [math.pi / 2 * a * b for a, b in pairwise(_ROOT_TERMS)]
    return np.where(abs(m) < _NEAR, power_series(m, terms), (first - sc.ellipe(m)) / m)


def _gap(angle: Array, m: Array) -> Array:
    """`(F - E) / m`. Its series holds the integrals of the even powers of the sine."""
    sine, terms = np.sin(angle), []
    integral, edge = angle, sine * np.cos(angle)
    for k, coefficient in enumerate(_ROOT_TERMS[:-1], 1):
        integral, edge = ((2 * k - 1) * integral - edge) / (2 * k), edge * sine * sine
        terms.append(coefficient * integral)
    far = (sc.ellipkinc(angle, m) - sc.ellipeinc(angle, m)) / m
    return np.where(abs(m) < _NEAR, power_series(m, terms), far)


def _delta(angle: Array, m: Array) -> Array:
    return np.sqrt(1 - m * np.sin(angle) ** 2)


def _first_kind_along_m(z: Array, angle: Array, m: Array) -> Array:
    return (z - _gap(angle, m) - np.sin(2 * angle) / (2 * _delta(angle, m))) / (2 * (1 - m))


def _jacobi_along_u(z: Array, u: Array, m: Array) -> tuple[Array, ...]:
    sn, cn, dn, _ = sc.ellipj(u, m)
    return cn * dn, -sn * dn, -m * sn * cn, dn


def _jacobi_along_m(z: Array, u: Array, m: Array) -> tuple[Array, ...]:
    """The amplitude moves so that its integral of the first kind stays `u`."""
    sn, cn, dn, angle = sc.ellipj(u, m)
    turn = -dn * _first_kind_along_m(u, angle, m)
    return cn * turn, -sn * turn, -sn * (sn / 2 + m * cn * turn) / dn, turn


REAL |= {
    "ellipk": [lambda z, m: (z - _complete_gap(m, sc.ellipk(m))) / (2 * (1 - m))],
    "ellipe": [lambda z, m: -_complete_gap(m, sc.ellipk(m)) / 2],
    "ellipkm1": [
        lambda z, p: (
            np.where(
                p < 0.5,
                (p * z - sc.ellipe(1 - p)) / (1 - p),
                _complete_gap(1 - p, sc.ellipkm1(p)) - z,
            )
            / (2 * p)
        )
    ],
    "ellipkinc": [lambda z, angle, m: 1 / _delta(angle, m), _first_kind_along_m],
    "ellipeinc": [lambda z, angle, m: _delta(angle, m), lambda z, angle, m: -_gap(angle, m) / 2],
    "ellipj": [_jacobi_along_u, _jacobi_along_m],
}
EQUIVALENTS["agm"] = lambda a, b: math.pi / 4 * (a + b) / sc.ellipkm1(4 * a * b / (a + b) ** 2)

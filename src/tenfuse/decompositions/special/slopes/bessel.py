"""Slopes of Bessel functions and their kin, by the recurrences between neighbouring orders."""

import math
from functools import partial

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.series import bessel_ratio
from tenfuse.decompositions.special.slopes.orders import log_i_slope, log_k_slope
from tenfuse.decompositions.special.slopes.tables import COMPLEX, REAL, add_holomorphic, sc


def _neighbours(name: str, sign: int, z: Array, order: Array, x: Array) -> Array:
    below, above = (getattr(sc, name)(order + step, x) for step in (-1, 1))
    return (below + sign * above) * 0.5


def _real_i(name: str, z: Array, order: Array, x: Array) -> Array:
    """An order of -1 or less has no slope of its own, so the recurrence takes its place."""
    below, above = (getattr(sc, name)(order + step, x) for step in (-1, 1))
    return np.where((order <= 0) & (x != 0), above + order / x * z, (below + above) * 0.5)


def _lower_k(name: str, z: Array, order: Array, x: Array) -> Array:
    """K is even in its order. With a positive one, both terms have the same sign."""
    order = np.where(order < 0, -order, order)
    return -getattr(sc, name)(order - 1, x) - order / x * z


def _spherical(name: str, signs: tuple[int, int], z: Array, n: Array, x: Array) -> Array:
    below, above = (getattr(sc, name)(order, x) for order in (np.maximum(n - 1, 0), n + 1))
    return (signs[0] * n * below + signs[1] * (n + 1) * above) / (2 * n + 1)


def _struve(name: str, sign: int, z: Array, order: Array, x: Array) -> Array:
    rest = (x / 2) ** order * sc.rgamma(order + 1.5) / (2 * math.sqrt(math.pi))
    return _neighbours(name, sign, z, order, x) + rest


def _airy(z: Array, x: Array) -> tuple[Array, ...]:
    ai, ai_slope, bi, bi_slope = sc.airy(x)
    return ai_slope, x * ai, bi_slope, x * bi


def _scaled_airy(z: Array, x: Array) -> tuple[Array, ...]:
    (ai, ai_slope, bi, bi_slope), rate = sc.airye(x), np.where(x > 0, np.sqrt(x), 0)
    falling = ai_slope + rate * ai, x * ai + rate * ai_slope
    return *falling, bi_slope - rate * bi, x * bi - rate * bi_slope


for _name in ("jv", "yv", "hankel1", "hankel2"):
    add_holomorphic({_name: [None, partial(_neighbours, _name, -1)]})
for _kind, _signs in {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}.items():
    for _name in (f"_spherical_{_kind}n", f"_spherical_{_kind}n_d"):
        add_holomorphic({_name: [None, partial(_spherical, _name, _signs)]})
add_holomorphic({"airy": [_airy]})
COMPLEX |= {
    "iv": [None, partial(_neighbours, "iv", 1)],
    "kv": [None, partial(_lower_k, "kv")],
    "kve": [None, lambda z, v, x: _lower_k("kve", z, v, x) + z],
    "hankel1e": [None, lambda z, v, x: _neighbours("hankel1e", -1, z, v, x) - 1j * z],
    "hankel2e": [None, lambda z, v, x: _neighbours("hankel2e", -1, z, v, x) + 1j * z],
}
REAL |= {
    "j0": [lambda z, x: -sc.j1(x)],
    "j1": [lambda z, x: sc.j0(x) - bessel_ratio(x, z, is_modified=False)],
    "y0": [lambda z, x: -sc.y1(x)],
    "y1": [lambda z, x: sc.y0(x) - z / x],
    "i0": [lambda z, x: sc.i1(x)],
    "i1": [lambda z, x: sc.i0(x) - bessel_ratio(x, z, is_modified=True)],
    "k0": [lambda z, x: -sc.k1(x)],
    "k1": [lambda z, x: -sc.k0(x) - z / x],
    "yn": [None, lambda z, n, x: _neighbours("yn", -1, z, np.trunc(n), x)],
    "kn": [None, lambda z, n, x: _lower_k("kn", z, np.trunc(n), x)],
    "jve": [None, partial(_neighbours, "jve", -1)],
    "yve": [None, partial(_neighbours, "yve", -1)],
    "iv": [lambda z, v, x: z * log_i_slope(v, x), partial(_real_i, "iv")],
    "ive": [
        lambda z, v, x: z * log_i_slope(v, x),
        lambda z, v, x: _real_i("ive", z, v, x) - np.sign(x) * sc.ive(v, x),
    ],
    **{name: [lambda z, v, x: z * log_k_slope(v, x), COMPLEX[name][1]] for name in ("kv", "kve")},
    "airye": [_scaled_airy],
    "struve": [None, partial(_struve, "struve", -1)],
    "modstruve": [None, partial(_struve, "modstruve", 1)],
    "ber": [lambda z, x: sc.berp(x)],
    "bei": [lambda z, x: sc.beip(x)],
    "ker": [lambda z, x: sc.kerp(x)],
    "kei": [lambda z, x: sc.keip(x)],
    "berp": [lambda z, x: -sc.bei(x) - z / x],
    "beip": [lambda z, x: sc.ber(x) - z / x],
    "kerp": [lambda z, x: -sc.kei(x) - z / x],
    "keip": [lambda z, x: sc.ker(x) - z / x],
    "itj0y0": [lambda z, x: (sc.j0(x), sc.y0(x))],
    "iti0k0": [lambda z, x: (sc.i0(x), sc.k0(x))],
}

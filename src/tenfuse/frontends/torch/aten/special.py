"""`torch.special`. Each function is computed in float64, and then rounded."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.extents import stretch_all
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.special import bessel, error_functions, gamma_functions
from tenfuse.frontends.torch.aten.conventions import aten, promoted
from tenfuse.ir.dtypes import FLOAT64


def _precisely(function: Callable[..., Array], *operands: Any) -> Array:
    return function(*(cast(x, FLOAT64) for x in promoted(*operands, inexact=True)))


@aten("polygamma")
def polygamma(n: int, x: Array) -> Array:
    if not n:
        return _precisely(gamma_functions.digamma, x)
    return _precisely(gamma_functions.zeta, n + 1, x) * ((-1) ** (n + 1) * math.gamma(n + 1))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "lgamma": gamma_functions.lgamma,
    "digamma": gamma_functions.digamma,
    "erfinv": error_functions.erfinv,
    "igamma": lambda a, x: gamma_functions.incomplete_gammas(a, x)[0],
    "igammac": lambda a, x: gamma_functions.incomplete_gammas(a, x)[1],
    "i0 special_modified_bessel_i0": partial(bessel.i, 0),
    "special_i1 special_modified_bessel_i1": partial(bessel.i, 1),
    "special_erfcx": error_functions.erfcx,
    "special_log_ndtr": error_functions.log_ndtr,
    "special_ndtri": error_functions.ndtri,
    "special_zeta": gamma_functions.zeta,
    "special_spherical_bessel_j0": lambda x: np.where(
        np.isinf(x), 0, np.where(x == 0, 1, np.sin(x) / x)
    ),
}
for _order in (0, 1):
    _FUNCTIONS |= {
        f"special_i{_order}e": partial(bessel.scaled_i, _order),
        f"special_bessel_j{_order}": partial(bessel.j, _order),
        f"special_bessel_y{_order}": partial(bessel.y, _order),
        f"special_modified_bessel_k{_order}": partial(bessel.k, _order),
        f"special_scaled_modified_bessel_k{_order}": partial(bessel.scaled_k, _order),
    }
for _names, _function in _FUNCTIONS.items():
    aten(_names)(partial(_precisely, _function))


def _orthogonal(first: Any, following: Any, shifted: bool, x: Any, degree: Any) -> Array:
    """`following(x, n, p, before)` gives the polynomial after `p`, whose degree is `n`."""
    x, degree = stretch_all(promoted(x, degree, inexact=True))
    x, degree = x + x - 1 if shifted else x, np.where(np.isfinite(degree), np.trunc(degree), -1)

    def step(trip: Array, before: Array, p: Array) -> tuple[Array, list[Array], list[Array]]:
        goes_on = (trip + 1 < degree) & (p == p)
        after = np.where(goes_on, following(x, trip + 1, p, before), p)
        return goes_on.any(), [p, after], []

    (_, p), _ = loop(step, [np.ones_like(x), first(x)], None)
    return np.where(degree < 0, 0, np.where(degree == 0, 1, p))


def _chebyshev(x: Array, n: Array, p: Array, before: Array) -> Array:
    return 2 * x * p - before


_CHEBYSHEV: dict[str, Any] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
_RECURRENCES: dict[str, Any] = {
    **{f"chebyshev_polynomial_{kind}": (first, _chebyshev) for kind, first in _CHEBYSHEV.items()},
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, n, p, q: 2 * x * p - 2 * n * q),
    "hermite_polynomial_he": (lambda x: x, lambda x, n, p, q: x * p - n * q),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, n, p, q: ((2 * n + (1 - x)) * p - n * q) / (n + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda x, n, p, q: ((2 * n + 1) * x * p - n * q) / (n + 1),
    ),
}
for _name, (_first, _following) in _RECURRENCES.items():
    aten(f"special_{_name}")(partial(_orthogonal, _first, _following, False))
    if _following is _chebyshev:
        aten(f"special_shifted_{_name}")(partial(_orthogonal, _first, _following, True))

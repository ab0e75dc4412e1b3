"""Slopes of the hypergeometric functions and the orthogonal polynomials, along their variable."""

from collections.abc import Callable, Sequence

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.slopes import Slope
from tenfuse.decompositions.special.slopes.tables import EQUIVALENTS, REAL, add_holomorphic, sc


def _unless_flat(degree: Array, slope: Array) -> Array:
    """At degree zero the function is a constant, and its neighbour below may not be defined."""
    return np.where(degree == 0, 0, slope)


def _lowered(count: int, slope: Callable[..., Array]) -> Sequence[Slope]:
    """For a function of a degree, `count` parameters and the variable."""
    return [*[None] * (1 + count), lambda z, n, *rest: _unless_flat(n, slope(n, *rest))]


def _legendre(n: Array, x: Array) -> Array:
    n = np.where(n < 0, -1 - n, n)
    return _unless_flat(n, sc.eval_gegenbauer(n - 1, 1.5, x))


def _second_chebyshev(n: Array, x: Array) -> Array:
    degree = np.where(n < -1, -2 - n, n)
    slope = np.where(n < -1, -2, 2) * sc.eval_gegenbauer(degree - 1, 2.0, x)
    return _unless_flat(degree * (degree + 1), slope)


def _jacobi(n: Array, a: Array, b: Array, x: Array) -> Array:
    return (n + a + b + 1) / 2 * sc.eval_jacobi(n - 1, a + 1, b + 1, x)


def _associated_legendre(z: Array, m: Array, n: Array, x: Array) -> Array:
    """Order zero has a form of its own, which holds at the poles too."""
    general = ((n + 1) * x * z - (n - m + 1) * sc.lpmv(m, n + 1, x)) / ((1 - x) * (1 + x))
    return np.where(m == 0, _legendre(n, x), general)


def _cylinder(name: str, potential: Callable[..., Array]) -> Sequence[Slope]:
    """For a solution of `w'' = potential * w`, which SciPy gives with its slope."""

    def slopes(z: Array, order: Array, x: Array) -> tuple[Array, Array]:
        value, slope = getattr(sc, name)(order, x)
        return slope, potential(order, x) * value

    return [None, slopes]


add_holomorphic(
    {
        "hyp0f1": [None, lambda z, b, x: sc.hyp0f1(b + 1, x) / b],
        "hyp1f1": _lowered(1, lambda a, b, x: a / b * sc.hyp1f1(a + 1, b + 1, x)),
        "hyp2f1": _lowered(
            2, lambda a, b, c, x: _unless_flat(b, a * b / c * sc.hyp2f1(a + 1, b + 1, c + 1, x))
        ),
    }
)
REAL |= {
    "hyperu": _lowered(1, lambda a, b, x: -a * sc.hyperu(a + 1, b + 1, x)),
    "wright_bessel": [None, None, lambda z, a, b, x: sc.wright_bessel(a, a + b, x)],
    "pbdv": _cylinder("pbdv", lambda v, x: x * x / 4 - v - 0.5),
    "pbvv": _cylinder("pbvv", lambda v, x: x * x / 4 - v - 0.5),
    "pbwa": _cylinder("pbwa", lambda a, x: a - x * x / 4),
    "lpmv": [None, None, _associated_legendre],
    "eval_legendre": _lowered(0, _legendre),
    "eval_chebyt": _lowered(0, lambda n, x: abs(n) * sc.eval_chebyu(abs(n) - 1, x)),
    "eval_chebyu": _lowered(0, _second_chebyshev),
    "eval_gegenbauer": _lowered(1, lambda n, a, x: 2 * a * sc.eval_gegenbauer(n - 1, a + 1, x)),
    "eval_jacobi": _lowered(2, _jacobi),
    "eval_laguerre": _lowered(0, lambda n, x: -sc.eval_genlaguerre(n - 1, 1.0, x)),
    "eval_genlaguerre": _lowered(1, lambda n, a, x: -sc.eval_genlaguerre(n - 1, a + 1, x)),
    "eval_hermite": _lowered(0, lambda n, x: 2 * n * sc.eval_hermite(n - 1, x)),
    "eval_hermitenorm": _lowered(0, lambda n, x: n * sc.eval_hermitenorm(n - 1, x)),
}
EQUIVALENTS |= {
    "eval_chebyc": lambda n, x: 2 * sc.eval_chebyt(n, x / 2),
    "eval_chebys": lambda n, x: sc.eval_chebyu(n, x / 2),
    "eval_sh_chebyt": lambda n, x: sc.eval_chebyt(n, 2 * x - 1),
    "eval_sh_chebyu": lambda n, x: sc.eval_chebyu(n, 2 * x - 1),
    "eval_sh_legendre": lambda n, x: sc.eval_legendre(n, 2 * x - 1),
    "eval_sh_jacobi": lambda n, p, q, x: (
        sc.eval_jacobi(n, p - q, q - 1, 2 * x - 1) / sc.binom(2 * n + p - 1, n)
    ),
}

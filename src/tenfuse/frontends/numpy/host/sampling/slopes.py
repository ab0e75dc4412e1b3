"""How a draw moves with its parameters while the generator's bits stay as they are.

Each slope is worked out from the draw itself, which so keeps the library's own rounding. A shape
that a rejection sampler takes, such as a gamma distribution's, has none.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.slopes import Slope, mul_no_nan, one, with_slopes
from tenfuse.ops.sampling.source import Api


def _of_root(z: Array, a: Array) -> Array:
    """For a draw that is a root, of degree `a`, of a standard one."""
    return -mul_no_nan(z, np.log(z)) / a


def _triangular(k: int, z: Array, left: Array, mode: Array, right: Array) -> Array:
    """The draw's distance from one end is a geometric mean of the base and of that end's side."""
    is_rising = (z < mode) == (left < right)
    end, other = np.where(is_rising, left, right), np.where(is_rising, right, left)
    along_mode, along_other = ((z - end) / (2 * (x - end)) for x in (mode, other))
    along_end = 1 - along_mode - along_other
    return along_mode if k == 1 else np.where(is_rising == (k == 0), along_end, along_other)


def _pythons_triangular(k: int, z: Array, low: Array, high: Array, mode: Array) -> Array:
    return _triangular(k, z, low, mode, high)


_LOGNORMAL = (lambda z, mean, sigma: z, lambda z, mean, sigma: z * (np.log(z) - mean) / sigma)
_NUMPYS: dict[str, Sequence[Slope]] = {
    **dict.fromkeys(("laplace", "gumbel", "logistic"), (one, lambda z, loc, s: (z - loc) / s)),
    "lognormal": _LOGNORMAL,
    "rayleigh": [lambda z, scale: z / scale],
    "pareto": [lambda z, a: -(1 + z) * np.log1p(z) / a],
    "weibull": [_of_root],
    "power": [_of_root],
    "vonmises": [one, None],
    "triangular": [partial(_triangular, k) for k in range(3)],
    # `scale * (z - mean) ** 2 / (mean ** 2 * z)` is the square of a standard normal draw.
    "wald": [
        lambda z, mean, scale: 2 * z * z / (mean * (z + mean)),
        lambda z, mean, scale: z * (mean - z) / (scale * (z + mean)),
    ],
}
_PYTHONS: dict[str, Sequence[Slope]] = {
    "lognormvariate": _LOGNORMAL,
    "paretovariate": [_of_root],
    "gammavariate": [None, lambda z, shape, scale: z / scale],
    "weibullvariate": [lambda z, scale, a: z / scale, lambda z, s, a: s * _of_root(z / s, a)],
    "triangular": [partial(_pythons_triangular, k) for k in (0, 2, 1)],
}


def differentiable(label: str, api: Api, drawn: Array, parameters: Sequence[Any]) -> Array:
    slopes = (_PYTHONS if api is Api.PYTHON else _NUMPYS).get(label.rpartition(".")[2])
    return with_slopes(label, drawn, parameters, slopes) if slopes else drawn

"""A fixed double exponential rule, for an integral from zero up whose integrand falls from one.

A fixed rule needs no loop, so it is vector code, and it may be differentiated again.
"""

import math

import numpy as np

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.decompositions.slopes import constant

# The trapezoidal rule in `t`, where the variable is `exp(t - exp(-t))`.
_STEP = 2 / 17
_T = [_STEP * k for k in range(-28, 36)]
_NODES = [math.exp(t - math.exp(-t)) for t in _T]
_WEIGHTS = [_STEP * u * (1 + math.exp(-t)) for t, u in zip(_T, _NODES)]


def falling_rule(rate: Array, curvature: Array) -> tuple[Array, Array]:
    """Nodes and weights along a new last axis, given how the integrand's logarithm starts."""
    scale = constant(1 / (rate + np.sqrt(curvature)))[..., None]
    return scale * as_array(_NODES), scale * as_array(_WEIGHTS)

"""Slopes of the incomplete gamma and beta functions along their shapes, by a fixed quadrature.

Each is an integral over the tail that leads away from the mode, in the logarithm of the variable
or of its odds. There the integrand falls from one, and a double exponential rule converges for
shapes of any size. The results leave out a factor that may underflow, and that an inverse would
divide by.
"""

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.special.quadrature import falling_rule
from tenfuse.decompositions.special.slopes.gamma import digamma_rise
from tenfuse.decompositions.special.slopes.tables import sc


def gamma_shape_slope(a: Array, x: Array) -> Array:
    """The slope of `gammainc(a, x)` along `a`, over `x ** a * exp(-x) / gamma(a)`.

    The lower tail's first term is taken out, so that the rest falls fast for a small `a` too.
    """
    is_lower = x < a + 1
    shape, side = np.where(is_lower, a + 1, a), np.where(is_lower, -1.0, 1.0)
    nodes, weights = falling_rule(abs(x - shape), x)
    s = side[..., None] * nodes
    terms = np.exp(shape[..., None] * s - x[..., None] * np.expm1(s)) * weights
    offset = np.log(x) - sc.psi(shape)
    integral = (terms * (offset[..., None] + s)).sum(-1)
    return np.where(is_lower, (offset + x * integral) / a, -integral)


def beta_shape_slopes(a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The slopes of `betainc(a, b, x)` along `a` and `b`, over `x ** a * y ** b / beta(a, b)`.

    `y` is `1 - x`, which the caller may know more precisely.
    """
    is_lower = x * (b + 1) < y * (a + 1)
    pairs = (a, b), (b, a), (x, y), (y, x)
    near, far = _lower_slopes(*(np.where(is_lower, *pair) for pair in pairs))
    return np.where(is_lower, near, -far), np.where(is_lower, far, -near)


def _lower_slopes(a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Below the mode. One term is taken out, which leaves the integral for `a + 1`."""
    total = a + b + 1
    u, weights = falling_rule(abs(a + 1 - total * x), total * x * y)
    # At a node, `1 - x` has grown by this logarithm, and `x` by that less `u`.
    growth = -np.log(y[..., None] + x[..., None] * np.exp(-u))
    growth = np.where(x[..., None] < 0.5, -np.log1p(x[..., None] * np.expm1(-u)), growth)
    terms = np.exp(total[..., None] * growth - (a + 1)[..., None] * u) * weights
    mass, of_growth, of_u = ((terms * each).sum(-1) for each in (1, growth, u))
    log_x, log_y = (np.where(p < 0.5, np.log(p), np.log1p(-q)) for p, q in ((x, y), (y, x)))
    along_a = log_x + digamma_rise(a + 1, b - 1)
    along_b = log_y + digamma_rise(b, a)
    rest = x * (a + b)  # The integral's factor, beside the first term's.
    shared = x * mass + rest * of_growth
    return (
        (along_a * (1 + rest * mass) + shared - rest * of_u) / a,
        (along_b * (1 + rest * mass) + shared) / a,
    )

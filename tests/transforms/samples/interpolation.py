"""SciPy's interpolants and its integrals of samples, along knots, values and points."""

from functools import partial

import numpy as np
from scipy import integrate, interpolate
from support.rule_samples import composite

KNOTS, POINTS = np.arange(6.0) ** 1.2, [[-0.5, 0.3], [4.1, 9.0]]
TABLE = interpolate.interp1d(KNOTS, np.sin(KNOTS), "cubic", bounds_error=False, fill_value=(1, 2))
AKIMA = interpolate.Akima1DInterpolator(KNOTS, np.sin(KNOTS))


def through(make, *args, shape=(6,), **keywords):
    return composite(lambda x, y, at: make(x, y, *args, **keywords)(at), KNOTS, shape, POINTS)


def gridded(x, values, points):
    return interpolate.interpn((x, x[::-1]), values, points, "linear", False, 1.0)


SAMPLES = {
    "linear": through(interpolate.interp1d, fill_value="extrapolate", shape=(2, 6)),
    "quadratic": through(interpolate.interp1d, "quadratic", bounds_error=False, fill_value=0),
    "cubic": through(interpolate.CubicSpline, shape=(6, 2)),
    "clamped": through(interpolate.CubicSpline, bc_type=("clamped", (2, 0.4))),
    "splev": composite(lambda y: interpolate.splev(1.5, interpolate.splrep(KNOTS, y), 1), (6,)),
    "pchip": through(interpolate.PchipInterpolator, 1, shape=(3, 6)),
    "b_spline": through(interpolate.BSpline, 2, "periodic", shape=(3,)),
    "grid": composite(gridded, KNOTS, (6, 6), [[0.3, 4.1], [9.0, 2.0]]),
    "outside": composite(lambda x: (TABLE(x), AKIMA(x[1, 0], 1)), POINTS),
    "trapezoid": composite(integrate.trapezoid, (2, 6), KNOTS),
    "cumulative": composite(partial(integrate.cumulative_trapezoid, initial=0), (6,), KNOTS),
    "simpson": composite(lambda y, x: integrate.simpson(y, x=x), (2, 6), KNOTS),
    "simpson_odd": composite(lambda y, h: integrate.simpson(y, dx=h, axis=0), (5, 2), 0.7),
}

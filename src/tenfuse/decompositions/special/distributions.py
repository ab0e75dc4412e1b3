"""The densities and distribution functions of `scipy.stats`.

A distribution's own formulas, such as `_pdf`, are elementwise NumPy, so they run on fake arrays.
SciPy gives them only the elements inside the support. Here they get NaN for the others, and a
`where` puts in what SciPy does.
"""

import math
import sys
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import Array, as_array, cast, scalar_if_0d
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.special.formulas import Formulas
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT64
from tenfuse.tracing.array import FakeArray

# Those whose formulas are known to be elementwise, and to change nothing.
CONTINUOUS = """norm expon uniform gamma beta t chi2 lognorm laplace logistic cauchy f chi
    halfnorm halfcauchy invgamma weibull_min weibull_max rayleigh maxwell pareto lomax
    genpareto gumbel_r gumbel_l loguniform nakagami gompertz fisk levy truncnorm skewnorm
    genextreme vonmises exponnorm invgauss wald gennorm rice ncx2 triang truncexpon burr
    burr12 betaprime loggamma gengamma exponweib invweibull johnsonsu johnsonsb fatiguelife moyal
    hypsecant genlogistic laplace_asymmetric halflogistic arcsine""".split()  # noqa: SIM905
DISCRETE = "poisson binom bernoulli geom nbinom betabinom skellam zipf logser planck".split()  # noqa: SIM905
_LISTED = {*CONTINUOUS, *DISCRETE}

# What each function gives below the support, and above it.
_DENSITIES = {"pdf": 0.0, "pmf": 0.0, "logpdf": -math.inf, "logpmf": -math.inf}
_TAILS = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-math.inf, 0), "logsf": (0, -math.inf)}
METHODS = (*_DENSITIES, *_TAILS, "ppf", "isf")
PRIVATE_METHODS = tuple(f"_{name}" for name in METHODS)
SUMMARIES = ("mean", "var", "std", "entropy")


def stock_of(distribution: Any) -> Any:
    """SciPy's own distribution of the same class and name, if it compiles; else None."""
    name = getattr(distribution, "name", None)
    if not (type(name) is str and name.replace("reciprocal", "loguniform") in _LISTED):
        return None
    stock = getattr(sys.modules.get("scipy.stats"), name, None)
    return stock if type(stock) is type(distribution) else None


class _Standardised:
    """A distribution with its parameters, as arrays."""

    def __init__(self, distribution: Any, args: Any, keywords: Any) -> None:
        shapes, loc, scale = distribution._parse_args(*args, **keywords)
        self.formulas, self.is_discrete = Formulas(distribution), hasattr(distribution, "pmf")
        self.loc, self.scale, *self.shapes = map(_real, (loc, scale, *shapes))
        self.is_valid = cast(self.formulas._argcheck(*self.shapes), BOOL) & (self.scale > 0)
        self.low, self.high = self.formulas._get_support(*self.shapes)

    def _inside(self, name: str, x: Array, is_inside: Array) -> Array:
        formula = getattr(self.formulas, f"_{name}")
        values = formula(np.where(self.is_valid & is_inside, x, math.nan), *self.shapes)
        if name in ("pmf", "cdf", "sf") and self.is_discrete:  # `np.clip` halves slopes at a tie.
            return np.where(values < 0, 0, np.where(values > 1, 1, values))
        return values

    def _standard(self, x: Array) -> Array:
        return cast(x - self.loc if self.is_discrete else (x - self.loc) / self.scale, FLOAT64)

    def density(self, name: str, x: Array) -> Array:
        z = self._standard(x)
        if self.is_discrete:
            is_inside = (z >= self.low) & (z <= self.high) & (np.floor(z) == z)
            values = self._inside(name, z, is_inside)
        else:
            is_inside = self.formulas._support_mask(z, *self.shapes)
            values = self._inside(name, z, is_inside)
            values = values / self.scale if name == "pdf" else values - np.log(self.scale)
        return np.where(
            self.is_valid & (z == z), np.where(is_inside, values, _DENSITIES[name]), np.nan
        )

    def tail(self, name: str, x: Array) -> Array:
        z, (below, above) = self._standard(x), _TAILS[name]
        is_inside = (z >= self.low if self.is_discrete else z > self.low) & (z < self.high)
        if self.is_discrete and name in ("cdf", "sf"):
            is_inside = is_inside & (z > -math.inf)
        outside = np.where(z >= self.high, above, below)
        values = np.where(is_inside, self._inside(name, z, is_inside), outside)
        is_defined = self.is_valid & (z == z)
        if self.is_discrete and name == "logcdf":  # Above the support, it ignores the parameters.
            is_defined = is_defined | (z >= self.high)
        return np.where(is_defined, values, math.nan)

    def quantile(self, name: str, q: Array) -> Array:
        def placed(z: Any) -> Array:
            return z + self.loc if self.is_discrete else z * self.scale + self.loc

        ends = placed(self.low - 1 if self.is_discrete else self.low), placed(self.high)
        at_zero, at_one = ends if name == "ppf" else ends[::-1]
        is_inside = (q > 0) & (q < 1)
        outside = np.where(q == 0, at_zero, np.where(q == 1, at_one, math.nan))
        values = np.where(is_inside, placed(self._inside(name, q, is_inside)), outside)
        return np.where(self.is_valid, values, math.nan)

    def summary(self, name: str) -> Array:
        if name == "entropy":
            values = self.formulas._entropy(*self.shapes) + np.log(self.scale)
        elif self.formulas.name == "genextreme":  # Its formulas are flat around a shape of zero.
            raise UnsupportedError("the moments of genextreme are left to SciPy")
        else:
            wanted = {"moments": "mv"} if self.formulas._stats_has_moments else {}
            mean, variance, *_ = self.formulas._stats(*self.shapes, **wanted)
            mean = self.formulas._munp(1, *self.shapes) if mean is None else mean
            if variance is None and name != "mean":
                square = self.formulas._munp(2, *self.shapes)
                variance = np.where(np.isinf(mean), math.inf, square - mean**2)
            values = mean * self.scale + self.loc if name == "mean" else variance * self.scale**2
        is_defined = self.is_valid & (self.loc == self.loc)
        return np.where(is_defined, np.sqrt(values) if name == "std" else values, math.nan)


def _real(x: Any) -> Array:
    x = as_array(x)
    if x.dtype.kind not in "biuf":
        raise UnsupportedError(f"a distribution of {x.dtype} is not supported")
    return x


def _evaluate(name: str, distribution: Any, /, *args: Any, **keywords: Any) -> Array:
    if float_errors.raised():
        raise UnsupportedError("scipy.stats is not supported while np.errstate raises")
    try:
        if name in PRIVATE_METHODS:  # The formula itself, which checks nothing.
            values = getattr(Formulas(distribution), name)(*map(_real, args), **keywords)
            return scalar_if_0d(FakeArray.holding(as_array(values).value))
        if name in SUMMARIES:
            values = _Standardised(distribution, args, keywords).summary(name)
        else:
            given = _Standardised(distribution, args[1:], keywords)
            method = given.tail if name in _TAILS else given.quantile
            values = (given.density if name in _DENSITIES else method)(name, _real(args[0]))
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        # The input is bad, or the formula is not for fake arrays. SciPy's own call tells which.
        raise UnsupportedError(f"{distribution.name}.{name} is not supported here") from error
    return scalar_if_0d(FakeArray.holding(cast(values, FLOAT64).value))


for _name in (*METHODS, *PRIVATE_METHODS, *SUMMARIES):
    register_decomposition(f"scipy.stats.{_name}")(partial(_evaluate, _name))

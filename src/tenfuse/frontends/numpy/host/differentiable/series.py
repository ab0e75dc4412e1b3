"""Rules for the classes of `np.polynomial`, and for SciPy's own test polynomial."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    attribute_of,
    inexact,
    insist,
    is_constant,
    rule,
    snapshot,
    twin_of,
    with_derivative_of,
)
from tenfuse.frontends.numpy.values.current import current_context

# For each class, its module and how the names of that module's functions begin.
_BASES = {
    "Polynomial": ("polynomial", "poly"),
    "Chebyshev": ("chebyshev", "cheb"),
    "Legendre": ("legendre", "leg"),
    "Laguerre": ("laguerre", "lag"),
    "Hermite": ("hermite", "herm"),
    "HermiteE": ("hermite_e", "herme"),
}


class _Series(NamedTuple):
    """The twin of a series. Its argument is mapped from `domain` to `window`."""

    coef: Array
    domain: Array
    window: Array

    @property
    def scale(self) -> Array:
        return (self.window[1] - self.window[0]) / (self.domain[1] - self.domain[0])


def _series_of(owner: Any) -> _Series:
    if twin := twin_of(owner):
        return twin  # type: ignore[no-any-return]
    insist(is_constant(owner))
    return _Series(*(attribute_of(owner, name) for name in _Series._fields))


def _in_basis(kind: str, suffix: str, *args: Any) -> Any:
    module, prefix = _BASES[kind]
    function = getattr(getattr(np.polynomial, module), prefix + suffix)
    return current_context().evaluator.call(function, *args)


def _made(kind: str, plain: Plain, coef: Any, domain: Any = None, window: Any = None) -> Any:
    cls = getattr(np.polynomial, kind)
    parts = coef, cls.domain if domain is None else domain, cls.window if window is None else window
    return attach(plain(), _Series(*(np.atleast_1d(snapshot(inexact(x))) for x in parts)))


def _value(kind: str, plain: Plain, owner: Any, arg: Any) -> Any:
    series = _series_of(owner)
    mapped = series.window[0] + (inexact(arg) - series.domain[0]) * series.scale
    return with_derivative_of(_in_basis(kind, "val", mapped, series.coef), plain())


def _derivative(kind: str, plain: Plain, owner: Any, m: Any = 1) -> Any:
    series = _series_of(owner)
    coef = _in_basis(kind, "der", series.coef, m) * series.scale**m
    return attach(plain(), series._replace(coef=coef))


@rule("scipy.optimize", "rosen")
def _rosenbrock(plain: Plain, x: Any) -> Any:
    x = inexact(x)
    return with_derivative_of(
        (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(0), plain()
    )


for _kind in _BASES:
    rule("numpy.polynomial", _kind)(partial(_made, _kind))
    rule(_kind, "__call__")(partial(_value, _kind))
    rule(_kind, "deriv")(partial(_derivative, _kind))

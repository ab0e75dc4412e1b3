"""The rule for `quad`, which integrates the derivative of the integrand."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.frontends.numpy.host.differentiable.closures import (
    Closure,
    a_float,
    doubles,
    given,
    on_host,
    require_no_jump,
    split_like,
    unit_tangents,
)
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    insist,
    may_be_active,
    rule,
    with_rule,
)

_HOME = "scipy.integrate"
_TOLERANCE = 1e-10
_MOST_INTERVALS = 200
_OFF_CENTRE = 0.5073  # Halving from a cut at this share of an interval meets no round number.
# The estimate of an error may be this much of the largest integral, or SciPy's usual tolerance.
_ACCEPTED = 1e-6, 1.5e-8


def _integrate(integrand: Closure, limits: Any, points: Any, *captures: Any) -> list[Any]:
    """At run time. Each element gets its own `quad`, and all share the integrand's values."""
    shape: Any = integrand.graph.results[0].shape
    function, quad = cache(integrand.bound(captures)), importlib.import_module(_HOME).quad
    settings = {"epsabs": 0, "epsrel": _TOLERANCE, "limit": _MOST_INTERVALS + len(points)}
    inner = points if len(points) and np.isfinite(limits).all() else None
    totals, errors = np.zeros((2, int(np.prod(shape))))
    for k in range(totals.size):
        found = quad(
            lambda x, k: function(x).item(k), *limits, (k,), True, points=inner, **settings
        )
        totals[k], errors[k] = found[:2]
    if (errors > _ACCEPTED[0] * abs(totals).max(initial=0) + _ACCEPTED[1]).any():
        raise RuntimeError("the integral of an integrand's derivative does not converge")
    return [totals.reshape(shape)]


def _integral(
    integrand: Closure, captures: list[Array], limits: Array, points: Array, total: Any = None
) -> Any:
    """The integral, with its derivative. `total` is the library's, if it has been asked already."""
    shape, limits_move = integrand.graph.results[0].shape, may_be_active(limits.value)
    points_move = may_be_active(points.value)
    integrate: Callable[..., Array] = partial(
        on_host, "quad", partial(_integrate, integrand), shape
    )

    def pullback(seed: Any, _: Any, limits: Array, points: Array, *given: Array) -> Any:
        seed, captures, found, of_limits = as_array(seed), integrand.settled(given), [], None
        if moving := integrand.moving(captures):

            def slopes(x: Any) -> Array:
                units = dict(zip(integrand.active, unit_tangents(moving)))
                return integrand.tangents([x, *captures], units)

            jacobian = _integral(*Closure.of(slopes, a_float()), limits, points)
            found = split_like((jacobian * seed).sum(tuple(range(1, jacobian.ndim))), moving)
            if integrand.may_jump:
                # A jump next to a cut lies between the nodes, where its move would go unseen.
                cuts = _OFF_CENTRE * limits[:1] + (1 - _OFF_CENTRE) * limits[1:]
                cuts = cuts if points_move else np.concatenate([points, cuts])
                require_no_jump(
                    lambda moved: integrate(limits, cuts, *integrand.placed(moved, captures)),
                    moving,
                    jacobian,
                    _TOLERANCE,
                )
        if limits_move:
            ends = [np.sum(seed * integrand(limits[k], *captures)) for k in range(2)]
            of_limits = np.where(np.isfinite(limits), np.stack([-ends[0], ends[1]]), 0)
        return of_limits, None, *integrand.placed(found, [None] * len(captures))

    total = integrate(limits, points, *captures) if total is None else total
    return with_rule(total, pullback, limits, points, *captures)


@rule(_HOME, "quad quad_vec", always=True)
def _quad(plain: Plain, /, func: Any, a: Any, b: Any, *rest: Any, **settings: Any) -> Any:
    insist(len(rest) <= 1 and all(isinstance(x, tuple) for x in rest))
    insist(settings.get("weight") is None and not settings.get("complex_func"))
    total, *others = plain()
    function = given(func, rest[0] if rest else settings.get("args", ()))
    closure = Closure.of(lambda x: as_array(function(x)).reshape(np.shape(total)), a_float())
    points = doubles(np.zeros(0) if settings.get("points") is None else settings["points"])
    return _integral(*closure, doubles([a, b]), points, total), *others

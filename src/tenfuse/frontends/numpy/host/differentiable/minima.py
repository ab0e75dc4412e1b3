"""Rules for `minimize` and `minimize_scalar`, without constraints.

A minimiser is a root of the gradient. The minimum has the slope of the objective with the minimiser
held still, by the envelope theorem, which also holds within fixed bounds.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, check, full
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.autodiff.tangents import values_in
from tenfuse.frontends.numpy.host.differentiable.closures import Closure, a_float, doubles, given
from tenfuse.frontends.numpy.host.differentiable.roots import implicit
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    attribute_of,
    fixed_shape,
    insist,
    may_be_active,
    positions,
    rule,
    with_rule,
)
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.opaque import OpaqueObject

_HOME = "scipy.optimize"
_STEP = 1e-3, 1e-5  # How far from a minimiser to look for a kink: relatively, and absolutely.


def _minimum(result: Any, function: Any, like: Any, bounds: Any) -> Any:
    insist(not any(isinstance(x, OpaqueObject) and not x.source for x in leaves(bounds)))
    insist(not may_be_active(*values_in(bounds)))
    objective, captures = Closure.of(lambda x: as_array(function(x)).reshape(()), like)

    def minimiser(x: Any, *captures: Array) -> Any:
        if bounds is not None:
            return with_rule(x, _refuse, *objective.moving(captures))

        def gradient(x: Any) -> Array:
            return objective.adjoints([x, *captures], [0], as_array(1.0))[0]

        return implicit(gradient, like, not np.ndim(as_array(like)))(x)

    def pullback(seed: Any, _: Any, x: Any, has_converged: Any, *given: Array) -> Any:
        message = "a minimum has no derivative, as its search has not converged"
        check(as_array(has_converged), RuntimeError, message)
        captures = objective.settled(given)
        _require_no_kink(objective, stop_gradient(x), stop_gradient(captures), like)
        operands = [minimiser(x, *captures), *captures]
        found = objective.adjoints(operands, objective.active, doubles(seed))
        return None, None, *objective.placed(found, [None] * len(captures))

    def value(fun: Any) -> Any:
        x, has_converged = (attribute_of(result, name) for name in ("x", "success"))
        return with_rule(fun, pullback, stop_gradient(x), has_converged, *captures)

    return attach(result, {"x": lambda x: minimiser(x, *captures), "fun": value})


def _require_no_kink(objective: Closure, x: Any, captures: list[Array], like: Any) -> None:
    """The envelope theorem fails at a kink that moves, where the slopes along the captures jump.

    A smooth change shrinks with the step, and a jump does not.
    """

    def slopes(x: Any) -> Array:
        found = objective.adjoints([x, *captures], objective.active, as_array(1.0))
        return np.concatenate([y.ravel() for y in found])

    function, held = Closure.of(slopes, like)
    if function.may_jump:
        x = doubles(x)
        step = (_STEP[0] * abs(x) + _STEP[1]) * (1 + np.sin(positions(x.size).reshape(x.shape)) / 2)
        found = function.over([np.stack([x + k * step for k in (-1, 1, -10, 10)])], held)
        near, far = abs(found[1] - found[0]).max(), abs(found[3] - found[2]).max()
        message = "a minimum has no derivative here, as it lies on a kink that moves"
        check(~as_array(near > far / 2 + _STEP[0] * abs(found).max()), ValueError, message)


def _refuse(*_: Any) -> NoReturn:
    raise UnsupportedError(
        "a minimiser within bounds has no derivative, though the minimum has one"
    )


@rule(_HOME, "minimize", always=True)
def _minimize(plain: Plain, /, fun: Any, x0: Any, args: Any = (), **settings: Any) -> Any:
    insist(not settings.get("constraints") and settings.get("jac") is not True)
    like = full(fixed_shape(as_array(x0).ravel()), 0.0)
    return _minimum(plain(), given(fun, args), like, settings.get("bounds"))


@rule(_HOME, "minimize_scalar", always=True)
def _scalar(plain: Plain, /, fun: Any, bracket: Any = None, **settings: Any) -> Any:
    function = given(fun, settings.get("args", ()))
    return _minimum(plain(), function, a_float(), settings.get("bounds"))

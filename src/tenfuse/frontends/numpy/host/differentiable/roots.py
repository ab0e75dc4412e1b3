"""Rules for SciPy's root finders. A root moves so as to keep its function at zero."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, check, full, primitive
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host.differentiable.closures import (
    Closure,
    a_float,
    doubles,
    given,
    unit_tangents,
)
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    attribute_of,
    fixed_shape,
    insist,
    positions,
    rule,
    with_rule,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ops import MulNoNan

_HOME = "scipy.optimize"
_NEAR = 1e-2, 1e-6  # How far a result may be from a root: relatively, and absolutely.


def implicit(
    residual: Callable[[Any], Any], like: Any, is_elementwise: bool
) -> Callable[[Any], Any]:
    """A function that gives a root its derivative. `residual` takes arrays `like` this."""
    shape = fixed_shape(as_array(like))

    def of_shape(x: Any) -> Any:
        return current_context().evaluator.call(np.asarray, residual(x)).reshape(shape)

    example = full(shape, 0.0) if shape else a_float()
    function, captures = Closure.of(of_shape, example)

    def pullback(seed: Any, root: Any, *captures: Array) -> Any:
        seed, operands = doubles(seed), [doubles(root), *captures]
        solve = _divided if is_elementwise else _solved
        found = function.adjoints(operands, function.active, -solve(function, operands, seed))
        return tuple(function.placed(found, [None] * len(captures)))

    def with_derivative(root: Any) -> Any:
        insist(as_array(root).dtype.kind == "f" and np.shape(root) == shape)
        return with_rule(root, pullback, *captures)

    return with_derivative


def _divided(function: Closure, operands: list[Array], seed: Array) -> Array:
    (slopes,) = function.adjoints(operands, [0], np.ones_like(seed))
    if function.may_jump:
        allowed = abs(slopes) * (_NEAR[0] * abs(operands[0]) + _NEAR[1])
        is_jump = (abs(function(*operands)) > allowed) | (slopes == 0)
        check(
            ~is_jump, ValueError, "a root has no derivative here, as its function jumps or is flat"
        )
    if seed.ndim:
        probe = 2 + np.sin(positions(seed.size).reshape(seed.shape))
        (probed,) = function.adjoints(operands, [0], probe)
        is_diagonal = np.isclose(probed, slopes * probe, atol=0, equal_nan=True)
        check(is_diagonal, ValueError, "newton has a derivative only for an elementwise function")
    return primitive(MulNoNan(), seed, as_array(1 / slopes))


def _solved(function: Closure, operands: list[Array], seed: Array) -> Array:
    """A search that has ended far from a root, by the measure of a Newton step, gives NaN."""
    root, solve = operands[0], partial(current_context().evaluator.call, np.linalg.solve)
    turned = function.tangents(operands, {0: unit_tangents([root])[0]}).reshape(root.size, -1)
    step = solve(*stop_gradient((turned.T, function(*operands).ravel())))
    is_root = abs(step).max() <= _NEAR[0] * abs(root).max() + _NEAR[1]
    seed = primitive(MulNoNan(), seed, as_array(np.where(is_root, 1.0, np.nan)))
    return solve(turned, seed.ravel()).reshape(root.shape)


def _on_first(result: Any, with_derivative: Callable[[Any], Any]) -> Any:
    """With `full_output`, a root comes first in a tuple."""
    is_full = type(result) is tuple
    return (with_derivative(result[0]), *result[1:]) if is_full else with_derivative(result)


@rule(_HOME, "brentq brenth bisect ridder toms748", always=True)
def _bracketed(plain: Plain, /, f: Any, a: Any, b: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    return _on_first(plain(), implicit(given(f, args), 0.0, True))


@rule(_HOME, "newton", always=True)
def _newton(
    plain: Plain, /, func: Any, x0: Any, fprime: Any = None, args: Any = (), *_: Any, **__: Any
) -> Any:
    return _on_first(plain(), implicit(given(func, tuple(args)), x0, True))


@rule(_HOME, "fsolve", always=True)
def _fsolve(plain: Plain, /, func: Any, x0: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    return _on_first(plain(), implicit(given(func, args), as_array(x0).ravel(), False))


@rule(_HOME, "fixed_point", always=True)
def _fixed_point(plain: Plain, /, func: Any, x0: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    root, step = plain(), given(func, tuple(args))
    return implicit(lambda x: as_array(step(x)) - x, x0, False)(root)


@rule(_HOME, "root", always=True)
def _root(plain: Plain, /, fun: Any, x0: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    return attach(plain(), {"x": implicit(given(fun, args), np.atleast_1d(as_array(x0)), False)})


@rule(_HOME, "root_scalar", always=True)
def _root_scalar(plain: Plain, /, f: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    result = plain()
    with_derivative = implicit(given(f, args), 0.0, True)

    def if_converged(seed: Any, _: Any, root: Any, has_converged: Any) -> Any:
        message = "a root has no derivative, as its search has not converged"
        check(as_array(has_converged), RuntimeError, message)
        return seed, None

    def root(x: Any) -> Any:
        x = with_derivative(x)
        return with_rule(x, if_converged, x, attribute_of(result, "converged"))

    return attach(result, {"root": root})

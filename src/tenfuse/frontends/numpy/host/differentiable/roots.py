"""Rules for SciPy's root finders. A root moves so as to keep its function at zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check, full, primitive
from tenfuse.decompositions.extents import conform
from tenfuse.frontends.numpy.host.differentiable.closures import Closure, given, unit_tangents
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    insist,
    positions,
    rule,
    with_rule,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ops import MulNoNan
from tenfuse.tracing.number import FakeNumber

_HOME = "scipy.optimize"


def _implicit(
    residual: Callable[[Any], Any], like: Any, is_elementwise: bool
) -> Callable[[Any], Any]:
    """A function that gives a root its derivative. `residual` takes arrays `like` this."""
    shape = np.shape(like)

    def of_shape(x: Any) -> Any:
        return current_context().evaluator.call(np.asarray, residual(x)).reshape(shape)

    example = full(as_array(like).extents, 0.0) if shape else FakeNumber(as_array(0.0).value)
    function, captures = Closure.of(of_shape, example)

    def pullback(seed: Any, root: Any, *captures: Array) -> Any:
        seed, root = (
            conform(cast(x, FLOAT64), as_array(example).extents, "") for x in (seed, root)
        )
        operands = [root, *captures]
        solve = _divided if is_elementwise else _solved
        found = function.adjoints(operands, function.active, -solve(function, operands, seed))
        return tuple(map(dict(zip(function.active, found)).get, range(1, len(operands))))

    def with_derivative(root: Any) -> Any:
        insist(as_array(root).dtype.kind == "f" and np.shape(root) == shape)
        return with_rule(root, pullback, *captures)

    return with_derivative


def _divided(function: Closure, operands: list[Array], seed: Array) -> Array:
    (slopes,) = function.adjoints(operands, [0], np.ones_like(seed))
    if seed.ndim:
        probe = 2 + np.sin(positions(seed.size).reshape(seed.shape))
        is_diagonal = np.isclose(
            *function.adjoints(operands, [0], probe), slopes * probe, 1e-5, 0, True
        )
        check(is_diagonal, ValueError, "newton has a derivative only for an elementwise function")
    return primitive(MulNoNan(), seed, as_array(1 / slopes))


def _solved(function: Closure, operands: list[Array], seed: Array) -> Array:
    transposed = function.tangents(operands, {0: unit_tangents([seed])[0]})
    matrix = transposed.reshape(seed.size, seed.size)
    solution = current_context().evaluator.call(np.linalg.solve, matrix, seed.ravel())
    return solution.reshape(seed.shape)


def _on_first(result: Any, with_derivative: Callable[[Any], Any]) -> Any:
    """With `full_output`, a root comes first in a tuple."""
    is_full = type(result) is tuple
    return (with_derivative(result[0]), *result[1:]) if is_full else with_derivative(result)


@rule(_HOME, "brentq brenth bisect ridder toms748", always=True)
def _bracketed(plain: Plain, /, f: Any, a: Any, b: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    return _on_first(plain(), _implicit(given(f, args), 0.0, True))


@rule(_HOME, "newton", always=True)
def _newton(
    plain: Plain, /, func: Any, x0: Any, fprime: Any = None, args: Any = (), *_: Any, **__: Any
) -> Any:
    return _on_first(plain(), _implicit(given(func, args), x0, True))


@rule(_HOME, "fsolve", always=True)
def _fsolve(plain: Plain, /, func: Any, x0: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    return _on_first(plain(), _implicit(given(func, args), as_array(x0).ravel(), False))


@rule(_HOME, "fixed_point", always=True)
def _fixed_point(plain: Plain, /, func: Any, x0: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    root, step = plain(), given(func, args)
    return _implicit(lambda x: as_array(step(x)) - x, x0, False)(root)


@rule(_HOME, "root", always=True)
def _root(plain: Plain, /, fun: Any, x0: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    return attach(plain(), {"x": _implicit(given(fun, args), np.atleast_1d(as_array(x0)), False)})


@rule(_HOME, "root_scalar", always=True)
def _root_scalar(plain: Plain, /, f: Any, args: Any = (), *_: Any, **__: Any) -> Any:
    return attach(plain(), {"root": _implicit(given(f, args), 0.0, True)})

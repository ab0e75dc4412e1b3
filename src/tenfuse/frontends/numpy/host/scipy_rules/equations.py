"""The rules for SciPy's matrix equations and matrix functions.

The adjoint of an equation's solution solves a linear equation of the same order.
"""

from functools import partial
from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_KRONECKER_ORDER
from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.factorisations import exponential
from tenfuse.decompositions.lapack.derivatives.matrices import (
    conj,
    dagger,
    identity,
    inexact,
    is_finite,
    product,
)
from tenfuse.decompositions.lapack.derivatives.rules import Rule, constant, like, with_pullback
from tenfuse.decompositions.lapack.derivatives.solves import solved
from tenfuse.decompositions.lapack.gufuncs import common_dtype, expect, operand, square
from tenfuse.decompositions.slicing import span
from tenfuse.frontends.numpy.host.scipy_rules.calls import scipy_call


def _matrices(*given: Any) -> list[Array]:
    """SciPy takes a number for a matrix of one element."""
    arrays: list[Array] = [np.atleast_2d(operand(x, 0)) for x in given]
    return [cast(x, common_dtype(*arrays)) for x in arrays]


def _kron(a: Array, b: Array) -> Array:
    terms = a[..., :, None, :, None] * b[..., None, :, None, :]
    return terms.reshape(*terms.shape[:-4], *[a.shape[-1] * b.shape[-1]] * 2)


def _by_elements(operator: Array, q: Array) -> Array:
    """Solves an equation that is written out for the elements of its unknown."""
    x = solved(operator, q.reshape(*q.shape[:-2], operator.shape[-1], 1))
    return x.reshape(*x.shape[:-2], *q.shape[-2:])


def _is_small(q: Array) -> bool:
    return all(isinstance(n, int) and n <= MAX_KRONECKER_ORDER for n in q.extents[-2:])


def _on_host(name: str, *operands: Array) -> Array:
    """SciPy would raise for a right-hand side that is not finite."""
    *matrices, q = _matrices(*operands)
    x = scipy_call(name, *matrices, np.where(is_finite(q), q, 0))
    return x * np.where(is_finite(q), 1, cast(np.nan, x.real.dtype))


def _sylvester(a: Array, b: Array, q: Array) -> Array:
    """The `x` of `a @ x + x @ b = q`."""
    if _is_small(q):
        return _by_elements(_kron(a, identity(b)) + _kron(identity(a), b.mT), q)
    return _on_host("solve_sylvester", a, b, q)


def _stein(a: Array, q: Array) -> Array:
    """The `x` of `x = a @ x @ dagger(a) + q`."""
    if _is_small(q):
        return _by_elements(identity(both := _kron(a, conj(a))) - both, q)
    return _on_host("solve_discrete_lyapunov", a, q)


def solve_sylvester(x: Array, a: Any, b: Any, q: Any) -> Array:
    def pullback(seed: Array, x: Array, a: Array, b: Array, _: Array) -> list[Array]:
        y = _sylvester(dagger(a), dagger(b), seed)
        return [-product(y, dagger(x), seed=0), -product(dagger(x), y, seed=1), y]

    return with_pullback(x, pullback, *_matrices(a, b, q))


def solve_continuous_lyapunov(x: Array, a: Any, q: Any) -> Array:
    a, q = _matrices(a, q)
    return solve_sylvester(x, a, dagger(a), q)


def solve_discrete_lyapunov(x: Array, a: Any, q: Any, method: Any = None) -> Array:
    def pullback(seed: Array, x: Array, a: Array, _: Array) -> list[Array]:
        y = _stein(dagger(a), seed)
        return [product(y, a @ dagger(x), seed=0) + product(dagger(y), a @ x, seed=0), y]

    expect(x.ndim >= 2)
    return with_pullback(x, pullback, *_matrices(a, q))


def _riccati(
    is_discrete: bool,
    x: Array,
    a: Any,
    b: Any,
    q: Any,
    r: Any,
    e: Any = None,
    s: Any = None,
    balanced: bool = True,
) -> Array:
    """The gain is optimal, so its own change has no effect of the first order.

    SciPy wants `q` and `r` Hermitian, and so are their adjoints.
    """

    def pullback(seed: Array, x: Array, a: Array, b: Array, q: Array, r: Array, s: Array) -> Any:
        seed, r = ((m + dagger(m)) * 0.5 for m in (seed, r))
        if is_discrete:
            gain = solved(r + dagger(b) @ x @ b, dagger(b) @ x @ a + dagger(s))
            y = _stein(closed := a - b @ gain, seed)
            of_a = 2 * x @ closed @ y
        else:
            gain = solved(r, dagger(b) @ x + dagger(s))
            y = _sylvester(closed := a - b @ gain, dagger(closed), -seed)
            of_a = 2 * x @ y
        return of_a, -of_a @ dagger(gain), y, gain @ y @ dagger(gain), -2 * y @ dagger(gain)

    expect(e is None)
    a, b, q, r = _matrices(a, b, q, r)
    return with_pullback(
        x, pullback, a, b, q, r, np.zeros_like(b) if s is None else _matrices(s)[0]
    )


def expm(x: Array, A: Any) -> Array:
    return like(x, exponential(inexact(square(A))))


def sqrtm(x: Array, A: Any) -> Array:
    def pullback(seed: Array, x: Array, _: Array) -> list[Array]:
        return [_sylvester(dagger(x), dagger(x), seed)]

    return with_pullback(x, pullback, inexact(square(A)))


def logm(x: Array, A: Any) -> Array:
    """The logarithm of `[[a, e], [0, a]]` holds that of `a`, differentiated along `e`."""

    def pullback(seed: Array, _: Array, a: Array) -> list[Array]:
        a, e = _matrices(a.mT, conj(seed))
        size, largest = (abs(constant(m)).max((-2, -1), keepdims=True) for m in (a, e))
        scale = np.where(largest > 0, largest / size, 1)
        e = np.where(is_finite(e), e / scale, 0)
        rows = np.concatenate([a, e], -1), np.concatenate([np.zeros_like(a), a], -1)
        whole, n = scipy_call("logm", np.concatenate(rows, -2)), a.extents[-1]
        corner = span(span(whole, a.ndim - 2, 0, n), a.ndim - 1, n, n)
        return [conj(corner) * np.where(np.isfinite(largest), scale, np.nan)]

    return with_pullback(x, pullback, inexact(square(A)))


RULES: dict[str, Rule] = {
    **{
        f.__name__: f for f in (solve_sylvester, solve_continuous_lyapunov, solve_discrete_lyapunov)
    },
    **{f.__name__: f for f in (expm, sqrtm, logm)},
    "solve_discrete_are": partial(_riccati, True),
    "solve_continuous_are": partial(_riccati, False),
}

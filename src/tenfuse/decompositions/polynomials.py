"""Polynomials as arrays of coefficients, highest power first."""

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    full,
    laid_out,
    memory_order,
    scalar_if_0d,
)
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import bind
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.ir.sizes import maximum, provably_le
from tenfuse.tracing.number import number


def _vector(p: Any) -> Array:
    p = np.atleast_1d(as_array(p))
    if p.ndim != 1:
        raise UnsupportedError("polynomials are compiled one at a time: pass a vector")
    return p


def _from_first(kept: Array, p: Array) -> Array:
    """The view of `p` from the first element that is `kept`, or else of its last."""
    (length,) = p.extents
    start = bind(np.where(kept, counting(length), number(length - 1)).min(), 0, length - 1)
    return span(p, 0, start, length - start)


def without_leading_zeros(p: Array) -> Array:
    """Zeros that only a run finds deoptimise: dropping them would drop their gradients too."""
    if p.extents == (0,):
        return full((1,), cast(0, p.dtype))
    if p.contents is not None:
        return p[min([*np.flatnonzero(p.contents).tolist(), p.size - 1]) :]
    if p.extents != (1,):
        message = "a polynomial whose first coefficient is zero is not supported: use np.polyval"
        check(p[:1].any(), UnsupportedError, message)
    return p[...]


@register_decomposition(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    p, x = as_array(p), as_array(x)
    if not p.ndim or isinstance(p.extents[0], int):
        return reduce(lambda total, coefficient: total * x + coefficient, p, np.zeros_like(x))
    if not provably_le(1, _vector(p).extents[0]):
        check(p.size > 0, UnsupportedError, "a polynomial with no coefficients is not supported")
    first, steps = as_array(np.zeros_like(x) * x + p[0]), maximum(p.extents[0] - 1, 0)
    (total,), _ = loop(lambda k, y: (True, [y * x + p[k + 1]], []), [first], steps)
    return laid_out(total, memory_order(first)) if total.ndim else scalar_if_0d(total)


def _termwise(combine: Any, a1: Any, a2: Any) -> Array:
    pair = _vector(a1), _vector(a2)
    length = number(maximum(*(p.extents[0] for p in pair)))
    return combine(*(np.pad(p, (length - p.size, 0)) for p in pair))


register_decomposition(np.polyadd)(partial(_termwise, operator.add))
register_decomposition(np.polysub)(partial(_termwise, operator.sub))


@register_decomposition(np.polymul)
def polymul(a1: Any, a2: Any) -> Array:
    return np.convolve(*(without_leading_zeros(_vector(p)) for p in (a1, a2)))


@register_decomposition(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    u, v = _vector(u) + 0.0, _vector(v) + 0.0
    dtype, scale, count = (u[0] + v[0]).dtype, 1.0 / v[0], u.extents[0] - v.extents[0] + 1

    def step(k: Any, quotient: Array, rest: Array) -> tuple[bool, list[Array], list[Array]]:
        quotient[k] = term = scale * rest[k]
        rest[k : k + v.size] -= term * v
        return True, [quotient, rest], []

    state = [full((maximum(count, 1),), cast(0, dtype)), u.astype(dtype)]
    quotient, rest = state if provably_le(count, 0) else loop(step, state, maximum(count, 0))[0]
    return quotient, _from_first(~np.isclose(rest, 0, rtol=1e-14), rest)


@register_decomposition(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    zeros = _vector(seq_of_zeros)
    if zeros.dtype.kind == "c" or not (isinstance(zeros.size, int) and zeros.size):
        raise UnsupportedError("numpy.poly of these roots is not supported")
    zeros = zeros.astype(np.mintypecode(zeros.dtype.char))

    def step(k: Any, p: Array) -> tuple[bool, list[Array], list[Array]]:
        # Coefficients past the degree so far stay zero, even for an infinite root.
        p[1:] += np.where(counting(zeros.extents[0]) <= k, -zeros[k] * p[:-1], 0)
        return True, [p], []

    one = cast(counting(zeros.extents[0] + 1) == 0, zeros.dtype)
    return loop(step, [one], zeros.extents[0])[0][0]

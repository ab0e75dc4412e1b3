"""Kernels for the eigenvalues and singular values of small real matrices, by Jacobi's method.

Its rotations have no branches that depend on a matrix, so each lane can have one. A lane that has
converged turns by exactly nothing, and so gets what it would get alone.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.routines.linalg.dense import is_modest
from tenfuse.backends.cpu.routines.linalg.lanes import Index, Kernel, Local, Strided
from tenfuse.ir.dtypes import INT64

_MOST_SWEEPS = 16  # Convergence is quadratic, and takes about six.
_EPSILON = float(np.finfo(float).eps)
_RANGE = 1e50  # Within this of one, fourth powers of what matters neither overflow nor underflow.

# Of two indices: the symmetric 2x2 matrix whose off-diagonal element is to go, as (pp, pq, qq).
_Block = Callable[[Index, Index], tuple[Vec, Vec, Vec]]


class _Rotation:
    """The smaller rotation that makes a block diagonal."""

    def __init__(self, is_needed: Vec, pp: Vec, pq: Vec, qq: Vec) -> None:
        half = (qq - pp) * 0.5
        root = half.fma(half, pq * pq).intrinsic("sqrt").intrinsic("copysign", half)
        self.is_needed, self.tangent = is_needed, is_needed.select(pq / (half + root), 0)
        self.cosine = 1 / self.tangent.fma(self.tangent, 1).intrinsic("sqrt")
        self.sine = self.tangent * self.cosine

    def apply(self, m: Local, one: Any, other: Any) -> None:
        a, b = m[one], m[other]
        m[one] = self.cosine.fma(a, -(self.sine * b))
        m[other] = self.cosine.fma(b, self.sine * a)


def _sweeps(
    k: Kernel, n: Index, block: _Block, tolerance: float, has_converged: Local
) -> Iterator[tuple[Index, Index, _Rotation]]:
    """Each pair of indices in turn, with its rotation, until no lane needs one."""
    with k.function.loop(0, _MOST_SWEEPS) as loop:
        has_converged[()] = True
        for p in k.span(0, n):
            for q in k.span(p + 1, n):
                pp, pq, qq = block(p, q)
                is_needed = ~(pq * pq <= abs(pp * qq) * tolerance**2)
                with k.function.branch(is_needed.any()):
                    has_converged[()] &= ~is_needed
                    yield p, q, _Rotation(is_needed, pp, pq, qq)
        loop.leave_if(~(~has_converged[()]).any())


def _places(k: Kernel, values: Local, n: Index) -> Iterator[tuple[Index, Vec]]:
    """Each index, with its value's place in ascending order."""
    for j in k.span(0, n):
        place = k.variable(k.number(0, INT64))
        for i in k.span(0, j):
            place[()] += (values[i] <= values[j]).convert("zext", INT64)
        for i in k.span(j + 1, n):
            place[()] += (values[i] < values[j]).convert("zext", INT64)
        yield j, place[()]


def _are_clear_of_zero(k: Kernel, values: Local, n: Index) -> Vec:
    """A value that may be nothing but rounding is left to LAPACK, since it decides a rank."""
    total = k.variable(k.number(0))
    for j in k.span(0, n):
        total[()] += abs(values[j])
    holds = k.variable((total[()] < _RANGE) & (total[()] > 1 / _RANGE))
    for j in k.span(0, n):
        holds[()] &= is_modest(total[()] / abs(values[j]))
    return holds[()]


def eigenvalues(k: Kernel, a: Strided, values: Strided) -> Vec:
    """Of a symmetric matrix, from its lower triangle."""
    n, m, diagonal, has_converged = a.shape[0], k.array(2), k.array(1), k.flag()
    is_in_range = k.flag()
    for i in k.span(0, n):
        diagonal[i] = a.load(i, i)
        for j in k.span(0, i):
            m[i, j] = element = a.load(i, j)
            is_in_range[()] &= abs(element) < _RANGE

    def block(p: Index, q: Index) -> tuple[Vec, Vec, Vec]:
        return diagonal[p], m[q, p], diagonal[q]

    for p, q, rotation in _sweeps(k, n, block, _EPSILON, has_converged):
        shift = rotation.tangent * m[q, p]
        diagonal[p] -= shift
        diagonal[q] += shift
        m[q, p] = rotation.is_needed.select(0, m[q, p])
        for i in k.span(0, p):
            rotation.apply(m, (p, i), (q, i))
        for i in k.span(p + 1, q):
            rotation.apply(m, (i, p), (q, i))
        for i in k.span(q + 1, n):
            rotation.apply(m, (i, p), (i, q))
    for j, place in _places(k, diagonal, n):
        values.store(diagonal[j], place)
    return is_in_range[()] & has_converged[()] & _are_clear_of_zero(k, diagonal, n)


def singular_values(k: Kernel, a: Strided, *results: Strided) -> Vec:
    """Turns columns until they are orthogonal. The results are the values, or `u, values, vh`."""
    values, vectors = results[len(results) // 2], results[::2] if len(results) > 1 else ()
    if a.shape[0] < a.shape[1]:
        a, vectors = a.transposed, tuple(x.transposed for x in reversed(vectors))
    (rows, n), m, v, lengths, has_converged = a.shape, k.array(2), k.array(2), k.array(1), k.flag()
    for j in k.span(0, n):
        for i in k.span(0, rows):
            m[i, j] = a.load(i, j)
        for i in k.span(0, n) if vectors else ():
            v[i, j] = 0
    for j in k.span(0, n) if vectors else ():
        v[j, j] = 1

    def dot(p: Index, q: Index) -> Vec:
        total = k.variable(k.number(0))
        for i in k.span(0, rows):
            total[()] = m[i, p].fma(m[i, q], total[()])
        return total[()]

    def block(p: Index, q: Index) -> tuple[Vec, Vec, Vec]:
        return dot(p, p), dot(p, q), dot(q, q)

    for p, q, rotation in _sweeps(k, n, block, k.order * _EPSILON, has_converged):
        for i in k.span(0, rows):
            rotation.apply(m, (i, p), (i, q))
        for i in k.span(0, n) if vectors else ():
            rotation.apply(v, (i, p), (i, q))
    for j in k.span(0, n):
        lengths[j] = dot(j, j).intrinsic("sqrt")
    for j, ascending in _places(k, lengths, n):
        values.store(lengths[j], place := n - 1 - ascending)
        for i in k.span(0, rows) if vectors else ():
            vectors[0].store(m[i, j] / lengths[j], i, place)
        for i in k.span(0, n) if vectors else ():
            vectors[1].store(v[i, j], place, i)
    return has_converged[()] & _are_clear_of_zero(k, lengths, n)

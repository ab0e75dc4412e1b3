"""Kernels for QR factors of small real matrices, by Householder's method with LAPACK's signs."""

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.routines.linalg.dense import is_modest
from tenfuse.backends.cpu.routines.linalg.lanes import Index, Kernel, Local, Strided, lesser

_RANGE = 1e200  # Within this of one, a sum of squares has lost nothing to underflow.


def _squares(k: Kernel, m: Local, column: Index, start: Index, stop: Index) -> Vec:
    total = k.variable(k.number(0))
    for i in k.span(start, stop):
        total[()] = m[i, column].fma(m[i, column], total[()])
    return total[()]


def _reflect(
    k: Kernel, vectors: Local, j: Index, scale: Vec, m: Local, column: Index, rows: Index
) -> None:
    """Applies reflection `j`, whose vector has a one on the diagonal and the rest below it."""
    total = k.variable(m[j, column])
    for i in k.span(j + 1, rows):
        total[()] = vectors[i, j].fma(m[i, column], total[()])
    share = -(scale * total[()])
    m[j, column] += share
    for i in k.span(j + 1, rows):
        m[i, column] = share.fma(vectors[i, j], m[i, column])


def factor(k: Kernel, a: Strided, factors: Strided, scales: Strided) -> Vec:
    """R, with the reflections below it.

    A row of R changes sign with its head, and also if its tail is just zero. So a matrix is not
    trusted if either may be nothing but rounding.
    """
    (rows, columns), m, sizes, is_trusted = a.shape, k.loaded(a), k.array(1), k.flag()
    for j in k.span(0, columns):
        sizes[j] = size = _squares(k, m, j, 0, rows)
        is_trusted[()] &= (size < _RANGE) & (size > 1 / _RANGE)
    for j in k.span(0, scales.shape[0]):
        scales.store(0, j)
    for j in k.span(0, lesser(columns, rows - 1)):
        head, tail = m[j, j], _squares(k, m, j, j + 1, rows)
        is_trusted[()] &= is_modest((sizes[j] / tail + sizes[j] / (head * head)).intrinsic("sqrt"))
        m[j, j] = top = head.fma(head, tail).intrinsic("sqrt").intrinsic("copysign", -head)
        scale, reciprocal = (top - head) / top, 1 / (head - top)
        scales.store(scale, j)
        for i in k.span(j + 1, rows):
            m[i, j] *= reciprocal
        for column in k.span(j + 1, columns):
            _reflect(k, m, j, scale, m, column, rows)
    k.store(m, factors)
    return is_trusted[()]


def multiply_out(k: Kernel, factors: Strided, scales: Strided, q: Strided) -> Vec:
    """The first columns of the product of the reflections."""
    (rows, columns), vectors, m, is_trusted = q.shape, k.loaded(factors), k.array(2), k.flag()
    for j in k.span(0, columns):
        for i in k.span(0, rows):
            m[i, j] = 0
        m[j, j] = 1
    for step in k.span(0, scales.shape[0]):
        scale = scales.load(j := scales.shape[0] - 1 - step)
        is_trusted[()] &= is_modest(abs(scale))
        for column in k.span(j, columns):
            _reflect(k, vectors, j, scale, m, column, rows)
    k.store(m, q)
    return is_trusted[()]

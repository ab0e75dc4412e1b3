"""Kernels for small matrices: elimination with partial pivoting, and for real ones Cholesky's.

Each adds up its *losses*: the factors by which its pivots are smaller than the numbers that they
came from. A pivot that another order of rounding would make zero has lost nearly all its digits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from tenfuse.backends.cpu.elementwise import apply
from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.routines.linalg.lanes import (
    Index,
    Kernel,
    Local,
    Strided,
    as_vec,
    is_exactly,
    lesser,
    looping,
)
from tenfuse.backends.cpu.routines.linalg.numbers import Complex, Number, select
from tenfuse.ir.dtypes import INT64


def is_modest(loss: Vec) -> Vec:
    """Whether over half of the digits are left. It is false for NaN."""
    return loss < float(np.finfo(loss.dtype).eps ** -0.4)


def _is_finite(x: Number) -> Vec:
    return abs(x) < np.inf


class _Factors(NamedTuple):
    matrix: Local  # L below the diagonal, and U.
    reciprocals: Local  # Of U's diagonal.
    rows: Local  # The row that each came from.
    sign: Vec  # Of that permutation.
    is_trusted: Vec


def _eliminate(k: Kernel, a: Strided) -> _Factors:
    n, zero = a.shape[0], k.number(0, INT64)
    m, scales, reciprocals, rows = (
        k.loaded(a),
        k.array(1, k.number(0)),
        k.array(1),
        k.array(1, zero),
    )
    for j in k.span(0, n):
        rows[j], scale = j, k.variable(k.number(0))
        for i in k.span(0, n):
            size, old = abs(m[i, j]), scale[()]
            scale[()] = (size > old).select(size, old)
        scales[j] = scale[()]
    sign, loss = k.variable(k.number(1)), k.variable(k.number(0))
    for j in k.span(0, n):
        largest, pivot = k.variable(abs(m[j, j])), k.variable(zero + j)
        for i in k.span(j + 1, n):
            size, old = abs(m[i, j]), largest[()]
            largest[()] = (size > old).select(size, old)
            pivot[()] = (size > old).select(i, pivot[()])
        for i in k.span(j + 1, n):
            _exchange(k, pivot[()].eq(i), m, rows, i, j, n)
        sign[()] *= pivot[()].eq(j).select(1, k.number(-1))
        reciprocals[j] = reciprocal = 1 / m[j, j]
        loss[()] += abs(reciprocal) * scales[j]
        for i in k.span(j + 1, n):
            m[i, j] = multiplier = m[i, j] * reciprocal
            for column in k.span(j + 1, n):
                m[i, column] = (-multiplier).fma(m[j, column], m[i, column])
    return _Factors(m, reciprocals, rows, sign[()], is_modest(loss[()]))


def _exchange(k: Kernel, where: Vec, m: Local, rows: Local, i: Index, j: Index, n: Index) -> None:
    """Exchanges two rows in some lanes. A branch on several lanes is hard to predict."""

    def swap(array: Local, one: Any, other: Any) -> None:
        a, b = array[one], array[other]
        array[one] = select(where, b, a) if k.lanes > 1 else b
        array[other] = select(where, a, b) if k.lanes > 1 else a

    with nullcontext() if k.is_unrolled and k.lanes > 1 else k.function.branch(where.any()):
        swap(rows, i, j)
        for column in k.span(0, n):
            swap(m, (i, column), (j, column))


class Triangle(NamedTuple):
    """A triangular matrix. With no `reciprocals`, its diagonal counts as ones."""

    element: Callable[[Index, Index], Number]
    is_lower: bool
    reciprocals: Local | None = None


def _column_groups(k: Kernel, count: Index) -> Iterator[list[Index]]:
    """The columns to solve for together: a vector of them, unless the batch fills the lanes."""
    width = k.function.target.vector_bytes // k.number(0).dtype.itemsize
    if k.lanes > 1 or is_exactly(count, 1):
        width = 1
    while isinstance(count, int) and width >= 2 * count > 0:
        width //= 2
    for first in looping(k.function, 0, count, width):
        if isinstance(count, int) and count >= width:  # The last group overlaps the one before.
            yield [lesser(first, count - width) + lane for lane in range(width)]
        else:
            yield [lesser(first + lane, count - 1) for lane in range(width)]


def substitute(
    k: Kernel, triangles: Sequence[Triangle], b: Callable[[Index, list[Index]], Number], x: Strided
) -> Vec:
    """Solves with each triangle in turn for `b(row, columns)`. Gives the lanes that are finite."""
    (n, count), is_finite = x.shape, k.flag()
    divides = is_exactly(count, 1) and k.dtype.kind == "f"  # As LAPACK does. It rounds just once.
    for columns in _column_groups(k, count):
        y = k.array(1, k.zero(len(columns)))
        for i in k.span(0, n):
            y[i] = b(i, columns)
        for element, is_lower, reciprocals in triangles:
            for step in k.span(0, n):
                j = step if is_lower else n - 1 - step
                if reciprocals:
                    y[j] = y[j] / element(j, j) if divides else y[j] * reciprocals[j]
                found = -y[j]
                for i in k.span(j + 1, n) if is_lower else k.span(0, j):
                    y[i] = found.fma(element(i, j), y[i])
        # The element that is found last depends on all others.
        is_bad = ~_is_finite(y[n - 1 if triangles[-1].is_lower else 0])
        is_finite[()] &= ~(is_bad if k.lanes > 1 else is_bad.any())
        target = x.transposed.parts([[column] for column in columns])
        for i in k.span(0, n):
            target.store(y[i], i)
    return is_finite[()]


def _in_columns(b: Strided, row: Index, columns: list[Index]) -> Number:
    return b.transposed.parts([[column] for column in columns]).load(row)


def _solved(k: Kernel, a: Strided, b: Callable[[Vec, list[Index]], Number], x: Strided) -> Vec:
    m, reciprocals, rows, _, is_trusted = _eliminate(k, a)
    triangles = Triangle(lambda *at: m[at], True), Triangle(lambda *at: m[at], False, reciprocals)
    return is_trusted & substitute(k, triangles, lambda i, columns: b(rows[i], columns), x)


def solve(k: Kernel, a: Strided, b: Strided, x: Strided) -> Vec:
    return _solved(k, a, lambda row, columns: _in_columns(b, row, columns), x)


def invert(k: Kernel, a: Strided, inverse: Strided) -> Vec:
    def identity(row: Vec, columns: list[Index]) -> Vec:
        # The last lanes may repeat a column, but the others count up from the first.
        lanes = as_vec(k.function, columns[0]) + k.function.vector(range(len(columns)))
        return row.eq(lanes.intrinsic("smin", columns[-1])).select(1, k.number(0))

    return _solved(k, a, identity, inverse)


def determinant(k: Kernel, a: Strided, *results: Strided) -> Vec:
    """Gives the determinant, or with two `results` its sign and logarithm."""
    m, _, _, sign, is_trusted = _eliminate(k, a)
    product, is_normal = k.variable(k.zero()), k.variable(is_trusted)
    product[()] = sign
    for j in k.span(0, a.shape[0]):
        product[()] *= m[j, j]
        is_normal[()] &= abs(product[()]) >= float(np.finfo(k.dtype).tiny / np.finfo(k.dtype).eps)
    det = product[()]
    if len(results) == 1:
        results[0].store(det)
    elif isinstance(det, Complex):
        small, square, size = det.scaled()
        results[0].store(small * (1 / square.intrinsic("sqrt")))
        results[1].store(apply("log", size * square.intrinsic("sqrt")))
    else:
        results[0].store((det < 0).select(-1, k.number(1)))
        results[1].store(apply("log", abs(det)))
    return is_normal[()] & _is_finite(det)


def cholesky(k: Kernel, a: Strided, factor: Strided, keeps_upper: bool = False) -> Vec:
    """The lower factor, from the lower triangle. Above it are zeros, or what `a` has there."""
    n, m, loss = a.shape[0], k.array(2), k.variable(k.number(0))
    for i in k.span(0, n):
        for j in k.span(0, i + 1):
            m[i, j] = a.load(i, j)
    originals = k.array(1)
    for j in k.span(0, n):
        originals[j] = m[j, j]
    for j in k.span(0, n):
        m[j, j] = root = m[j, j].intrinsic("sqrt")
        reciprocal = 1 / root
        loss[()] += originals[j] * reciprocal * reciprocal
        for i in k.span(j + 1, n):
            m[i, j] = multiplier = m[i, j] * reciprocal
            for column in k.span(j + 1, i + 1):
                m[i, column] = (-multiplier).fma(m[column, j], m[i, column])
    for i in k.span(0, n):
        for j in k.span(0, i + 1):
            factor.store(m[i, j], i, j)
        for j in k.span(i + 1, n):
            factor.store(a.load(i, j) if keeps_upper else 0, i, j)
    return is_modest(loss[()])


def solve_triangular(
    k: Kernel, triangles: Sequence[tuple[Strided, bool]], is_unit: bool, b: Strided, x: Strided
) -> Vec:
    """Solves in turn with matrices that share a diagonal, each lower if its flag says so."""
    reciprocals, is_regular = None if is_unit else k.array(1), k.flag()
    if reciprocals:
        for j in k.span(0, x.shape[0]):
            reciprocals[j] = reciprocal = 1 / triangles[0][0].load(j, j)
            is_regular[()] &= _is_finite(reciprocal)
    steps = [Triangle(a.load, is_lower, reciprocals) for a, is_lower in triangles]
    return is_regular[()] & substitute(k, steps, lambda i, columns: _in_columns(b, i, columns), x)

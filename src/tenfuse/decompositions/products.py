"""Matrix products and the other contractions, over the `MatMul` primitive."""

from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    as_dtype,
    cast,
    deliver,
    laid_out,
    memory_order,
    primitive,
    reshaped,
    scalar_if_0d,
    widened,
)
from tenfuse.decompositions.bool_products import any_term, bool_matrix_product
from tenfuse.decompositions.complex_products import complex_matrix_product
from tenfuse.decompositions.extents import (
    as_axes,
    common_shape,
    conform,
    stretch,
)
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.sizes import product
from tenfuse.ops import MatMul
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray

_NOT_ALIGNED = "matmul: the operands have a mismatch in their core dimension"


def _matrix_product(a: FakeArray, b: FakeArray) -> Array:
    """For operands of one dtype that fit `MatMul`'s shapes."""
    if a.dtype.kind == "c":
        return complex_matrix_product(a, b)
    if a.dtype == BOOL:
        return bool_matrix_product(a, b)
    return primitive(MatMul(), a, b)


@register_decomposition(np.matmul)
def matmul(a: Array, b: Array) -> Array:
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand does not have enough dimensions")
    if b.ndim == 1:
        if a.ndim == 1:
            return sum_of_products(a, b)
        return _without_axis(matmul(a, b[:, None]), -1)
    if a.ndim == 1:
        return _without_axis(matmul(a[None], b), -2)
    (rows, depth), columns = a.extents[-2:], b.extents[-1]
    b = conform(b, (*b.extents[:-2], depth, columns), _NOT_ALIGNED)
    tall = (product(a.extents[:-1]), depth)
    if b.ndim == 2 < a.ndim and layout.reshapes_in_place(a.extents, a.steps, tall):
        result = _matrix_product(reshaped(a, tall), b)
        return FakeArray.holding(reshaped(result, (*a.extents[:-1], columns)).value)
    batch = common_shape([a.extents[:-2], b.extents[:-2]])
    a, b, rank = stretch(a, (*batch, rows, depth)), stretch(b, (*batch, depth, columns)), len(batch)
    # As for any ufunc, the result's batch axes lie in memory as the operands' do.
    order = (*layout.iteration_order(rank, (a.steps[:rank], b.steps[:rank])), rank, rank + 1)
    if order == tuple(range(rank + 2)):
        return _matrix_product(a, b)
    return _matrix_product(a.permuted(order), b.permuted(order)).permuted(layout.inverse(order))


def _without_axis(x: Array, axis: int) -> Array:
    return FakeArray.holding(x.squeeze(axis).value)


def sum_of_products(a: Array, b: Array) -> Array:
    """Sums of products along the last axis. As a reduction, it fuses with its neighbours."""
    if not (a.ndim and b.ndim):
        raise ValueError("an operand does not have enough dimensions")
    b = conform(b, (*b.extents[:-1], a.extents[-1]), _NOT_ALIGNED)
    terms = widened(a) * widened(b)
    if terms.dtype == BOOL:  # A short sum shows the result's order in memory, at no cost.
        return laid_out(any_term(terms), memory_order(as_array(terms[..., :1].sum(-1))))
    return cast(terms.sum(-1, terms.dtype), a.dtype)


register_decomposition(np.vecdot)(lambda a, b: sum_of_products(a.conj(), b))


@register_decomposition("numpy.matvec")
def matvec(matrix: Array, vector: Array) -> Array:
    if matrix.ndim < 2:
        raise ValueError("matvec: an operand does not have enough dimensions")
    if matrix.dtype.kind == "c" and matrix.ndim == 2 and vector.ndim == 1:
        return matmul(matrix, vector)  # This need not take the matrix's parts apart.
    return sum_of_products(matrix, np.expand_dims(vector, -2))


register_decomposition("numpy.vecmat")(lambda vector, matrix: matvec(matrix.mT, vector.conj()))


def promoted(*operands: Any) -> list[Array]:
    arrays = list(map(as_array, operands))
    dtype = as_dtype(np.result_type(*(x.dtype for x in arrays)))
    return [cast(x, dtype) for x in arrays]


def contract(a: Array, b: Array, batch: int, summed: int) -> Array:
    """`[*batch, *left, *summed]` with `[*batch, *summed, *right]`, to `[*batch, *left, *right]`."""
    outer, left = a.extents[:batch], a.extents[batch : a.ndim - summed]
    depth, right = a.extents[a.ndim - summed :], b.extents[batch + summed :]
    b = conform(b, (*outer, *depth, *right), "shape-mismatch for sum")
    if not summed:
        a = reshaped(a, a.extents + (1,) * len(right))
        return np.multiply(a, reshaped(b, (*outer, *(1,) * len(left), *right)), order="C")
    if not (left or right):
        return sum_of_products(*(reshaped(x, (*outer, product(depth))) for x in (a, b)))
    a = reshaped(a, (*outer, product(left), product(depth)))
    result = _matrix_product(a, reshaped(b, (*outer, product(depth), product(right))))
    return FakeArray.holding(reshaped(result, (*outer, *left, *right)).value)


@register_decomposition(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = promoted(a, b)
    if isinstance(axes, int | np.integer):
        axes = (range(-axes, 0), range(axes))
    of_a, of_b = (as_axes(x, y.ndim) for x, y in zip(axes, (a, b), strict=True))
    if len(of_a) != len(of_b):
        raise ValueError("shape-mismatch for sum")
    a = a.permuted([*(n for n in range(a.ndim) if n not in of_a), *of_a])
    b = b.permuted([*of_b, *(n for n in range(b.ndim) if n not in of_b)])
    compute = partial(contract, batch=0, summed=len(of_a))
    return FakeArray.holding(float_errors.contracted("dot", compute, [a, b]).value)


@register_decomposition(np.dot)
def dot(a: Array, b: Array, out: Any = None) -> Array:
    a, b = promoted(a, b)
    result = tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b
    return deliver(result, out, "no")


@register_decomposition(np.inner)
def inner(a: Array, b: Array, /) -> Array:
    a, b = promoted(a, b)
    return scalar_if_0d(tensordot(a, b, (-1, -1))) if a.ndim and b.ndim else a * b


@register_decomposition(np.vdot)
def vdot(a: Array, b: Array, /) -> Array:
    return dot(as_array(a).ravel().conj(), as_array(b).ravel())


@register_decomposition(np.outer)
def outer(a: Array, b: Array, out: Any = None) -> Array:
    return np.multiply(as_array(a).ravel()[:, None], as_array(b).ravel(), out)


@register_decomposition(np.kron)
def kron(a: Array, b: Array) -> Array:
    a, b = promoted(a, b)
    rank = max(a.ndim, b.ndim)
    a, b = (reshaped(x, (1,) * (rank - x.ndim) + x.extents) for x in (a, b))
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape)])


@register_decomposition(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if a.extents[-1] != 3 or b.extents[-1] != 3:
        raise UnsupportedError("numpy.cross of vectors whose length is not 3 is not supported")
    pairs = ((1, 2), (2, 0), (0, 1))
    components = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs]
    return np.moveaxis(np.stack(components, -1).copy(), -1, axisc)


@register_decomposition(np.vander)
def vander(x: Array, N: Any = None, increasing: bool = False) -> Array:
    x = as_array(x)
    (rows,) = x.shape
    factors = np.ones_like(
        x, np.promote_types(x.dtype, INT64), shape=(rows, rows if N is None else N)
    )
    factors[:, 1:] = x[:, None]
    return factors.cumprod(1)[:, :: 1 if increasing else -1].copy()

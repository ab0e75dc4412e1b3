"""The products, masks and tolerances that the pullbacks share."""

from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_MULTIPLIED_INVERSE
from tenfuse.decompositions.basics import Array, apply, as_array, cast, primitive
from tenfuse.decompositions.creation import diagonal_numbers
from tenfuse.decompositions.extents import common_shape, conform, stretch, stretch_all
from tenfuse.decompositions.lapack.gufuncs import common_dtype
from tenfuse.ir.dtypes import part_dtype
from tenfuse.ir.sizes import provably_le
from tenfuse.ops import MatMulNoNan, MulNoNan


def inexact(a: Any, *others: Array) -> Array:
    """`a`, with the dtype that a solve with the others would have."""
    return cast(a := as_array(a), common_dtype(a, *others))


def is_complex(a: Array) -> bool:
    return bool(a.dtype.kind == "c")


def is_tiny(a: Array) -> bool:
    return provably_le(a.extents[-1], MAX_MULTIPLIED_INVERSE)


def conj(a: Array) -> Array:
    return a.conj() if is_complex(a) else a


def dagger(a: Array) -> Array:
    """The conjugate transposes."""
    return conj(a).mT


def offsets(a: Array) -> Array:
    """For each element of one matrix, how far above the diagonal it is."""
    return diagonal_numbers(*a.shape[-2:])


def identity(a: Array) -> Array:
    return cast(offsets(a) == 0, a.dtype)


def diagonal(a: Array) -> Array:
    return np.diagonal(a, 0, -2, -1)


def triangle(a: Array, lower: bool, unit: bool = False) -> Array:
    """The triangle of `a` that a routine reads, with ones on the diagonal if it is `unit`."""
    a = np.tril(a) if lower else np.triu(a)
    return np.where(offsets(a) == 0, 1, a) if unit else a


def symmetric(a: Array, lower: bool) -> Array:
    """The symmetric matrices that one triangle of `a` stands for."""
    return np.where(offsets(a) <= 0 if lower else offsets(a) >= 0, a, a.mT)


def hermitian(a: Array, lower: bool) -> Array:
    """The Hermitian matrices that one triangle of `a` stands for."""
    if not is_complex(a):
        return symmetric(a, lower)
    both = np.where(offsets(a) < 0 if lower else offsets(a) > 0, a, dagger(a))
    return np.where(offsets(a) == 0, a.real, both)


def is_finite(a: Array) -> Array:
    return np.isfinite(a).all((-2, -1), keepdims=True)


def or_identity(keeps: Array, a: Array) -> Array:
    return np.where(keeps, a, identity(a))


def nan_if(fails: Array, x: Any, dtype: Any) -> Array:
    return np.where(fails, np.nan, cast(x, part_dtype(dtype)))


def resolution(x: Array) -> float:
    """The share of a scale below which a divisor would leave a quotient with under three digits."""
    return float(np.finfo(x.dtype).eps ** 0.8)


def weighted(seed: Array, weights: Array) -> Array:
    """`seed * weights`, but zero wherever the seed is."""

    def real(seed: Array, weights: Array) -> Array:
        return primitive(MulNoNan(), *stretch_all([seed, cast(weights, seed.dtype)]))

    return _by_parts(real, seed, weights)


def product(a: Array, b: Array, seed: int) -> Array:
    """`a @ b`, in which data that meets only zeros of operand number `seed` counts as zero."""
    batch, dtype = common_shape([a.extents[:-2], b.extents[:-2]]), part_dtype(common_dtype(a, b))
    b = conform(b, (*b.extents[:-2], a.extents[-1], b.extents[-1]), "the matrices do not fit")

    def real(*factors: Array) -> Array:
        whole = (stretch(cast(x, dtype), (*batch, *x.extents[-2:])) for x in factors)
        return primitive(MatMulNoNan(seed), *whole)

    return _by_parts(real, a, b)


def _by_parts(real: Any, a: Array, b: Array) -> Array:
    """A product of arrays that may be complex, from `real`, which multiplies real ones."""
    if is_complex(a) and is_complex(b):
        re = real(a.real, b.real) - real(a.imag, b.imag)
        return apply("complex", re, real(a.real, b.imag) + real(a.imag, b.real))
    if is_complex(a):
        return apply("complex", real(a.real, b), real(a.imag, b))
    return apply("complex", real(a, b.real), real(a, b.imag)) if is_complex(b) else real(a, b)

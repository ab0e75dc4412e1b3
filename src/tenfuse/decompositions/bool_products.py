"""Matrix products of bools: whether any term is true."""

import numpy as np

from tenfuse.cost_model.fixed import LEADING_TERMS
from tenfuse.decompositions.basics import Array, cast, primitive
from tenfuse.decompositions.regions import branch
from tenfuse.ir.dtypes import FLOAT32
from tenfuse.ir.sizes import provably_le
from tenfuse.ops import MatMul
from tenfuse.tracing.array import FakeArray


def bool_matrix_product(a: FakeArray, b: FakeArray) -> Array:
    """For operands that fit `MatMul`'s shapes. The result is in C order."""
    if 1 in (a.extents[-2], b.extents[-1]):  # A search can stop at the first true term.
        terms: Array = np.expand_dims(a, -2) & np.expand_dims(np.swapaxes(b, -1, -2), -3)
        return any_term(terms)
    # Floats have the fastest product, and no rounding brings a sum of ones back to zero.
    return primitive(MatMul(), cast(a, FLOAT32), cast(b, FLOAT32)) != 0


def any_term(terms: Array) -> Array:
    """A search down columns cannot stop by itself, so the first terms are tried alone."""

    def found(some: Array) -> list[Array]:
        return [FakeArray.holding(some.any(-1).value)]

    if not provably_le(4 * LEADING_TERMS, terms.extents[-1]):
        return found(terms)[0]
    (early,) = found(terms[..., :LEADING_TERMS])
    return branch(early.all(), lambda: [early], lambda: found(terms))[0]

"""Matrix products of bools: whether any term is true."""

import numpy as np

from tenfuse.decompositions.basics import Array, cast, primitive
from tenfuse.ir.dtypes import FLOAT32
from tenfuse.ops import MatMul
from tenfuse.tracing.array import FakeArray


def bool_matrix_product(a: FakeArray, b: FakeArray) -> Array:
    """For operands that fit `MatMul`'s shapes. The result is in C order."""
    if 1 in (a.extents[-2], b.extents[-1]):  # A search can stop at the first true term.
        terms: Array = np.expand_dims(a, -2) & np.expand_dims(np.swapaxes(b, -1, -2), -3)
        return FakeArray.holding(terms.any(-1).value)
    # Floats have the fastest product, and no rounding brings a sum of ones back to zero.
    return primitive(MatMul(), cast(a, FLOAT32), cast(b, FLOAT32)) != 0

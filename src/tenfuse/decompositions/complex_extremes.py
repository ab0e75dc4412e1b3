"""`nanmax` and `nanmin` of complex numbers, as a reduction of each part in turn."""

import math

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, iota, primitive, reshaped
from tenfuse.decompositions.complex_math import join, parts
from tenfuse.decompositions.regions import branch
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import product
from tenfuse.ops import Gather


def extreme_without_nan(name: str, z: Array, axes: tuple[int, ...]) -> Array:
    """The first "max" or "min" among the elements that have no NaN, or else the first element."""
    kept = [n for n in range(z.ndim) if n not in axes]
    outer, count = tuple(z.extents[n] for n in kept), product(z.extents[n] for n in axes)
    rows = reshaped(z.permuted([*kept, *axes]), (*outer, count))
    worst = -math.inf if name == "max" else math.inf

    def best(part: Array, counts: Array) -> Array:
        return as_array(getattr(np.where(counts, part, worst), name)(axes))

    x, y = parts(z)
    real = best(x, ~np.isnan(z))
    imag = best(y, (x == np.expand_dims(real, axes)) & (y == y))

    def first_equal() -> list[Array]:
        place = as_array((rows == join(real, imag)[..., None]).argmax(-1))
        return [primitive(Gather(), rows, *(iota(outer, at) for at in index_of(outer)), place)]

    # Only the element itself tells the sign of a zero, or whether there was any without NaN.
    is_unsure = ((real == 0) | (imag == 0) | (real == worst)).any()
    return branch(as_array(is_unsure), first_equal, lambda: [join(real, imag)])[0]

"""Direct correlation in any number of dimensions, with SciPy's ways of extending an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, primitive, reshaped
from tenfuse.decompositions.complex_math import join
from tenfuse.decompositions.windows import padded
from tenfuse.ir.sizes import Size
from tenfuse.ops.convolution import Convolution
from tenfuse.tracing.number import number


def correlated(
    x: Array, weights: Array, margins: Sequence[tuple[Size, Size]], mode: str, fill: Any = 0
) -> Array:
    """Sums of `weights` times each window of `x`, once that is padded in `np.pad`'s `mode`."""
    dtype = np.result_type(x.dtype, weights.dtype)
    x, weights = cast(x, dtype), cast(weights, dtype)
    if mode == "constant":
        x = padded(x, margins, fill)
    else:
        x = np.pad(x, [tuple(map(number, pair)) for pair in margins], mode)  # type: ignore[call-overload]
    if dtype.kind != "c":
        return _real(x, weights)
    (a, b), (c, d) = (x.real, x.imag), (weights.real, weights.imag)
    return join(_real(a, c) - _real(b, d), _real(a, d) + _real(b, c))


def _real(x: Array, weights: Array) -> Array:
    ones = (1,) * x.ndim
    operands = (reshaped(each, (1, *each.extents, 1, 1)) for each in (x, weights))
    return primitive(Convolution(ones, ones), *operands)[0, ..., 0, 0]

"""Keeps every digit of a number that shares a variable with numbers of other types."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tenfuse.decompositions.basics import as_array, cast, check, is_inexact, python_type
from tenfuse.decompositions.ranges import bounds
from tenfuse.errors import LimitError
from tenfuse.ir.dtypes import DType
from tenfuse.ir.sizes import interval
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake


class UnknownNumber(FakeNumber):
    """A placeholder for a phi's input, of which only the type is known."""


def holds_exactly(dtype: DType, value: Any) -> bool:
    """Whether a Python number is sure to keep its value in `dtype`."""
    if isinstance(value, UnknownNumber) or python_type(value) is bool:
        return True
    if isinstance(value, FakeNumber):
        low, high = _exact_integers(dtype)
        span = interval(value.symbolic) if value.symbolic is not None else (-np.inf, np.inf)
        return bool(low <= span[0] and span[1] <= high)
    if type(value) is int:
        return _exact_integers(dtype)[0] <= value <= _exact_integers(dtype)[1]
    with np.errstate(all="ignore"):
        return bool(value != value or np.asarray(value).astype(dtype).item() == value)


def _exact_integers(dtype: DType) -> tuple[int, int]:
    """The range in which `dtype` has every integer."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    limit = 2 ** (int(ml_dtypes.finfo(dtype).nmant) + 1)  # type: ignore[no-untyped-call]
    return -limit, limit


def exactly(value: Any, dtype: DType) -> Any:
    """Casts to the wider `dtype`. A run deoptimises if an integer would lose digits there."""
    array = FakeArray.holding(value.value) if isinstance(value, Fake) else None
    if is_inexact(dtype) and (type(value) is int or as_array(value).dtype.kind in "iu"):
        low, high = _exact_integers(dtype)
        least, most = (value, value) if array is None else bounds(array)
        if least < low or most > high:
            fits = array is not None and (array >= low) & (array <= high)
            check(
                fits, LimitError, "an int shares a variable with a float, and is too long for one"
            )
    return cast(value if array is None else array, dtype)

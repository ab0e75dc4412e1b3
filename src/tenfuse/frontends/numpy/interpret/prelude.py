"""Python's and NumPy's functions that loop, written so that a capture can keep the loop a loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.union_ops import dtype_of

REWRITE_AS_USER_CODE = True  # Unlike the rest of the compiler, these functions get hooks.


def fold(function: Callable[[Any, Any], Any], items: Any, total: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def collect(element: Callable[[Any], Any], test: Callable[[Any], Any], items: Any) -> list[Any]:
    found = []
    for item in items:
        if test(item):
            found.append(element(item))
    return found


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def vectorized(function: Callable[..., Any], otypes: Any, /, *args: Any) -> Any:
    """`np.vectorize`. As in NumPy, an extra call on NumPy's own scalars finds the dtype."""
    arrays = np.broadcast_arrays(*args)
    dtype = otypes[0] if otypes else dtype_of(function(*[array.flat[0] for array in arrays]))
    result = np.empty(arrays[0].shape, dtype)
    for index in np.ndindex(result.shape):
        item = function(*[array[index].item() for array in arrays])
        if np.ndim(item):
            raise UnsupportedError("numpy.vectorize of a function with several results")
        result[index] = item
    return result


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **keywords: Any
) -> Any:
    rows = np.moveaxis(arr, axis, -1)
    places = np.ndindex(rows.shape[:-1])
    start = next(places)
    first = func1d(rows[start], *args, **keywords)
    result = np.empty(rows.shape[:-1] + np.shape(first), dtype_of(first))
    result[start] = first
    for index in places:
        result[index] = np.asarray(func1d(rows[index], *args, **keywords))
    new = range(np.ndim(first))
    return np.moveaxis(
        result, [rows.ndim - 1 + n for n in new], [axis % rows.ndim + n for n in new]
    )


def gcd(a: int, b: int) -> int:
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a

"""Which calls to a library write to no argument, by its own documentation."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.values import libraries
from tenfuse.tracing.array import FakeArray

# The random draws that take an `out`, and those that shuffle, as `permutation` does an empty array.
_WRITING_DRAWS = {
    *("random", "standard_normal", "standard_exponential", "standard_gamma", "permuted"),
    *("shuffle", "permutation"),
}
# Methods of sparse matrices, which time loops call on large arrays.
_READING_METHODS = {"__matmul__", "__rmatmul__", "__mul__", "__rmul__", "dot"}
# These packages write only where an `overwrite` flag allows it, or to one of `_OUTPUTS`.
_DOCUMENTED = ("scipy.linalg", "scipy.ndimage")
_OUTPUTS = ("output", "distances", "indices")
_DETERMINISTIC = (
    *("numpy.", "scipy.linalg.", "scipy.special.", "scipy.signal.", "scipy.ndimage."),
    *("scipy.fftpack.", "scipy.spatial.distance.", "scipy.integrate.", "scipy.interpolate."),
)
_RANDOMISED = (
    *("scipy.linalg.interpolative.", "scipy.linalg.clarkson_woodruff_transform"),
    *("numpy.random.", "scipy.integrate.qmc_quad"),
    *("scipy.linalg.logm", "scipy.linalg.fractional_matrix_power"),  # They estimate norms.
)


def is_pure(label: str, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    home, _, name = label.rpartition(".")
    if "out" in keywords:
        return False
    if isinstance(function, np.ufunc):
        return len(args) == function.nin
    if libraries.is_fortran(function):
        return _keeps_its_arrays(function, args, keywords)
    if home == "random" or name in _READING_METHODS:
        return True
    if home.startswith("numpy.random"):
        return name not in _WRITING_DRAWS
    if home in _DOCUMENTED and inspect.isfunction(function):
        named = inspect.signature(function).bind(*args, **keywords)
        named.apply_defaults()
        given = {**named.arguments, **keywords}
        return not (_overwrites(given) or any(type(given.get(n)) is FakeArray for n in _OUTPUTS))
    return label.startswith("numpy.")


def is_deterministic(label: str) -> bool:
    """Whether a function uses nothing but its arguments: no random numbers, for one."""
    return label.startswith(_DETERMINISTIC) and not label.startswith(_RANDOMISED)


def _overwrites(arguments: Mapping[str, Any]) -> bool:
    flags = (flag for name, flag in arguments.items() if name.startswith("overwrite"))
    return not all(isinstance(flag, int) and not flag for flag in flags)


def _keeps_its_arrays(routine: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether f2py copies every array. It promises so for `a` only if `overwrite_a` is off."""
    names = re.findall(r"\w+", routine.__doc__.partition("(")[2].partition(")")[0])
    named = dict(zip(names, args)) | dict(keywords)
    copied = re.findall(r"overwrite_(\w+) : input int, optional\s+Default: 0", routine.__doc__)
    arrays = [name for name, value in named.items() if type(value) is FakeArray]
    return not _overwrites(named) and set(arrays) <= set(copied)

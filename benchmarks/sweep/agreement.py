"""Whether a compiled call's results are NumPy's."""

from typing import Any

import numpy as np

from benchmarks.sweep.cases import Case

# By the bits of a float. An error is relative to the largest element, as a long sum's is.
_TOLERANCES = {16: 1e-2, 32: 1e-3, 64: 1e-9}
_KTH = 10  # Where the calls partition.


def settled(case: Case, result: Any, arguments: list[Any]) -> Any:
    """`result`, less what NumPy leaves open, such as the order of equal elements."""
    axis = 0 if "axis=0" in case.call else -1
    if case.name == "unique_values":
        return np.sort(result)
    if case.name == "partition":
        parts = np.split(result, [_KTH, _KTH + 1], axis)
        return [np.sort(part, axis) for part in parts]
    if case.name in ("argsort", "argpartition"):
        values = np.take_along_axis(arguments[0], result, axis)
        plain = Case(case.name.removeprefix("arg"), case.call, case.dtype, case.size)
        return np.sort(result, axis), settled(plain, values, arguments)
    return result


def agree(got: Any, expected: Any) -> bool:
    if type(got) is not type(expected):
        return False
    if isinstance(expected, tuple | list):
        return len(got) == len(expected) and all(map(agree, got, expected))
    if not isinstance(expected, np.ndarray | np.generic):
        return bool(got == expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if np.array_equal(got, expected):
        return True
    if expected.dtype.kind not in "fc":
        return False
    tolerance = _TOLERANCES[np.finfo(expected.dtype).bits]
    largest = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    return np.allclose(got, expected, tolerance, tolerance * largest, equal_nan=True)

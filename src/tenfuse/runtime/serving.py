"""Describes host calls to the native code that makes them, and handles what that leaves.

The table has 64-bit words: `PyArray_NewFromDescr`, `PyArray_CopyInto`, `np.ndarray`, the bytes of
an object's header, and a pointer to each call's words. Those are the function, the numbers of
operands and of results, and for each of these its dtype, rank and item size, and two types whose
instances hold such an element right after their header.
"""

import ctypes
import importlib
import sys
from collections.abc import Sequence
from ctypes import POINTER, PYFUNCTYPE, c_int, c_void_p, py_object
from functools import cache
from typing import Any, NoReturn, Protocol

import numpy as np

from tenfuse.runtime.failures import raise_at
from tenfuse.runtime.host import HostFunction, specialised, store_results
from tenfuse.runtime.program import Array, HostArray, HostCallInfo

# Places in NumPy's C API table.
_COPY_INTO, _NEW_FROM_DESCR, _SET_BASE_OBJECT = 50, 94, 282
_MIN_ADOPTED_BYTES = 1 << 15  # A smaller result is copied sooner than it is examined.
_NUMBERS = {np.dtype(float): float, np.dtype(complex): complex}


class Loan(Protocol):
    """The memory of the run that is under way."""

    @property
    def outputs(self) -> list[Array]: ...

    def arrays(self) -> list[Array]:
        """What keeps it mapped."""


class HostServer:
    def __init__(
        self,
        calls: Sequence[HostCallInfo],
        functions: Sequence[HostFunction],
        loan: Loan,
    ) -> None:
        self._calls, self._loan = calls, loan
        self._functions = [
            _adopting(specialised(f, call), call, loan) for f, call in zip(functions, calls)
        ]
        self._rows = list(map(_row, self._functions, calls))
        api = _numpy_api()
        header = api[_NEW_FROM_DESCR], api[_COPY_INTO], id(np.ndarray), object.__basicsize__
        self._table = np.array([*header, *(row.ctypes.data for row in self._rows)], np.uintp)
        self.table = self._table.ctypes.data

    def finish(
        self,
        number: int,
        operands: Sequence[Array],
        results: Sequence[Array | None],
        returned: object,
    ) -> None:
        """Converts and checks results that are not yet arrays of the right types."""
        try:
            store_results(self._calls[number], returned, results)
        except BaseException as error:
            self.fail(number, [*operands, *(x for x in results if x is not None)], error)

    def fail(self, number: int, borrowed: Sequence[Array], error: BaseException) -> NoReturn:
        """The traceback holds the `borrowed` arrays, so they must keep their memory from now on."""
        set_base = PYFUNCTYPE(c_int, py_object, py_object)(_numpy_api()[_SET_BASE_OBJECT])
        memory = self._loan.arrays()
        for array in borrowed:
            ctypes.pythonapi.Py_IncRef(py_object(memory))
            set_base(array, memory)
        raise_at(self._calls[number].source, error)


def _adopting(function: HostFunction, call: HostCallInfo, loan: Loan) -> HostFunction:
    """`function`, with a large new result taking the place of the output that it would fill.

    Native code is given that output, and so has nothing to copy.
    """
    passed_on = [(k, each.output) for k, each in enumerate(call.results) if each.output is not None]

    def adopt(*operands: Array) -> Sequence[Any]:
        results, outputs = function(*operands), loan.outputs
        for k, position in passed_on if type(results) is list else ():
            blank = outputs[position]
            if blank.nbytes >= _MIN_ADOPTED_BYTES and _can_replace(results, k, blank):
                outputs[position], results[k] = results[k], blank  # type: ignore[index]
        return results

    return adopt if passed_on else function


def _can_replace(results: Sequence[Any], k: int, blank: Array) -> bool:
    # One reference is the list's, and one the call's.
    if k >= len(results) or sys.getrefcount(results[k]) != 2 or type(results[k]) is not np.ndarray:
        return False
    array = results[k]
    is_own = array.flags.owndata and array.flags.carray and array.strides == blank.strides
    return bool(is_own and (array.dtype, array.shape) == (blank.dtype, blank.shape))


def _row(function: HostFunction, call: HostCallInfo) -> Array:
    kinds = (word for array in (*call.operands, *call.results) for word in _kind(array))
    return np.array([id(function), len(call.operands), len(call.results), *kinds], np.uintp)


def _kind(array: HostArray) -> tuple[int, ...]:
    dtype = array.dtype
    is_boxed = array.rank == 0 and dtype.kind in "biufc"
    boxes = (id(dtype.type), id(_NUMBERS.get(dtype, dtype.type))) if is_boxed else (0, 0)
    return id(dtype), array.rank, dtype.itemsize, *boxes


@cache
def _numpy_api() -> Sequence[int]:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    unwrap = PYFUNCTYPE(POINTER(c_void_p), py_object, c_void_p)
    table: Sequence[int] = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return table

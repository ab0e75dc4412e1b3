"""What native code knows of Python's and NumPy's objects, checked against this interpreter."""

import ctypes
import importlib
from ctypes import PYFUNCTYPE, c_int32, c_int64, c_void_p, py_object
from functools import cache

import numpy as np

from tenfuse.errors import EngineError
from tenfuse.runtime.program import DType

HEADER_BYTES = object.__basicsize__  # The header ends with the object's type.

# Places in the table of NumPy's C API.
_NUMPY_API = {"PyArray_Resize": 80, "PyArray_NewFromDescr": 94, "PyDataMem_SetHandler": 304}


class ArrayFields(ctypes.Structure):
    """What follows an array's header in NumPy's ABI."""

    _fields_ = (
        ("data", c_void_p),
        ("rank", c_int32),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
    )


def require_known_layout() -> None:
    """Raises `EngineError` rather than let native code misread an array."""
    probe = np.empty((2, 3, 5), np.int16)[:, ::2]
    fields = ArrayFields.from_address(id(probe) + HEADER_BYTES)
    kind = c_void_p.from_address(id(probe) + HEADER_BYTES - ctypes.sizeof(c_void_p)).value
    found = kind, fields.data, fields.rank, fields.dtype, fields.flags
    wanted = id(np.ndarray), probe.ctypes.data, probe.ndim, id(probe.dtype), probe.flags.num
    if found != wanted or (probe.shape, probe.strides) != tuple(
        tuple((c_int64 * probe.ndim).from_address(at)) for at in (fields.shape, fields.strides)
    ):
        raise EngineError(f"the arrays of NumPy {np.__version__} have an unknown layout")


def numpy_function(name: str) -> int:
    """The address of a function of NumPy's C API, found as an extension module would find it."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    unwrap = PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_void_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return int(table[_NUMPY_API[name]])


@cache
def scalar_types(dtype: DType) -> tuple[type | None, type | None, type | None]:
    """The types that may stand for a 0-d array of `dtype`: NumPy's, Python's float, and its int.

    The value of one of the first two follows its header. Each is None if there is no such type.
    """
    probe = np.array(3).astype(dtype.name)
    numpy, python = (
        type(x) if _holds(x, probe.tobytes()) else None for x in (probe[()], probe.item())
    )
    is_inexact = dtype in (np.float64, np.complex128)
    whole = int if dtype == np.int64 else bool if dtype == np.bool_ else None
    return numpy, python if is_inexact else None, whole


def _holds(scalar: object, value: bytes) -> bool:
    has_room = type(scalar).__basicsize__ >= HEADER_BYTES + len(value)
    return has_room and ctypes.string_at(id(scalar) + HEADER_BYTES, len(value)) == value

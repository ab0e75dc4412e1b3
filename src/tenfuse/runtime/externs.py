"""Finds the native functions of NumPy and SciPy that compiled code calls, with no Python between.

An extern's name is its symbol in the object file, and says where it is:

- `ufunc:MODULE:NAME:TYPES` is two pointers: the inner loop of a ufunc or gufunc for TYPES, as its
  `types` spells them, and the `data` that the loop takes.
- `capsule:MODULE:NAME` is a function that a Cython module offers in `__pyx_capi__`.
- `export:MODULE:NAME` is a symbol that an extension module's shared library exports, or
  takes from another. NAME may list several with `|`, of which the first that exists counts.
"""

import ctypes
import importlib
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object
from functools import cache
from types import ModuleType

import numpy as np

from tenfuse.errors import EngineError

_LIBRARIES = ("numpy", "scipy")


class _UfuncFields(ctypes.Structure):
    """What follows the object's header in NumPy's public `PyUFuncObject`."""

    _fields_ = (
        ("nin_nout_nargs_identity", c_int * 4),
        ("functions", POINTER(c_void_p)),
        ("data", POINTER(c_void_p)),
    )


@cache
def address_of(extern: str) -> int:
    """Raises `EngineError` if the installed library has no such function."""
    kind, home, name, *types = extern.split(":")
    if home.partition(".")[0] not in _LIBRARIES:
        raise EngineError(f"an engine may not call {home}.{name}")
    try:
        module = importlib.import_module(home)
        if kind == "ufunc":
            return ctypes.addressof(_inner_loop(getattr(module, name), *types))
        return _in_capsule(module, name) if kind == "capsule" else _exported(module, name)
    except (ImportError, AttributeError, LookupError, ValueError) as error:
        raise EngineError(f"the engine calls {home}.{name}, which is not installed") from error


def exists(extern: str) -> bool:
    try:
        return bool(address_of(extern))
    except EngineError:
        return False


@cache  # This keeps the pair alive.
def _inner_loop(ufunc: object, types: str) -> "ctypes.Array[c_void_p]":
    if not isinstance(ufunc, np.ufunc):
        raise ValueError(f"{ufunc} is no ufunc")
    fields, k = (
        _UfuncFields.from_address(id(ufunc) + object.__basicsize__),
        ufunc.types.index(types),
    )
    if not (fields.functions and fields.functions[k]):
        raise ValueError(f"{ufunc} has no plain loop for {types}")
    return (c_void_p * 2)(fields.functions[k], fields.data[k] if fields.data else None)


def _in_capsule(module: ModuleType, name: str) -> int:
    capsule = module.__pyx_capi__[name]
    signature = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    unwrap = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(unwrap(capsule, signature))


def _exported(module: ModuleType, name: str) -> int:
    library = ctypes.CDLL(module.__file__)
    found = [getattr(library, each) for each in name.split("|") if hasattr(library, each)]
    return ctypes.cast(found[0], c_void_p).value or 0

"""Tells the user's code, which a capture follows, from libraries, whose meaning it must know."""

import inspect
import sys
import threading
from abc import ABCMeta
from argparse import Namespace
from collections.abc import Callable
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tenfuse import capturing, decompositions, frontends, tracing
from tenfuse.frontends.numpy.values.containers import is_namedtuple
from tenfuse.frontends.numpy.values.special_methods import BINARY_METHODS, OTHER_METHODS
from tenfuse.tracing.dispatch import call

# These packages are written for fake values, so a capture calls their functions as they are.
_NATIVE_PACKAGES = {each.__name__ for each in (tracing, decompositions, capturing, frontends)}

# The attributes of these packages are taken never to change, and so need no guards.
_STABLE = {"numpy", "scipy", "ml_dtypes", "builtins", "math", "cmath", "operator", "_operator"}
_STABLE |= {"itertools", "functools", "_functools", "collections", "dataclasses", "copy", "typing"}
_LITERALS = (type(None), type(...), int, float, complex, str, bytes, range, np.generic, np.dtype)
_HEAP_TYPE = 1 << 9
_SPECIAL = frozenset(BINARY_METHODS + OTHER_METHODS) - {"__str__", "__format__"}

# For each function given to `register_fake`, by id: the function, its rule, and what it writes.
FAKE_RULES: dict[int, tuple[Any, Callable[..., Any], tuple[int | str, ...]]] = {}


class Wrapper:
    """A compiled function. Inside a capture, it is the function that it wraps."""

    __wrapped__: Callable[..., Any]


def unwrapped(function: Any) -> Any:
    """The plain function inside any number of compiled ones."""
    while isinstance(function, Wrapper):
        function = function.__wrapped__
    return function


def is_native(function: Any) -> bool:
    """Whether `function` is a part of the compiler, which a capture calls and does not rewrite.

    A module of the compiler opts out by setting `REWRITE_AS_USER_CODE`.
    """
    if not isinstance(function, FunctionType) or function.__globals__.get("REWRITE_AS_USER_CODE"):
        return False
    return ".".join(module_of(function).split(".")[:2]) in _NATIVE_PACKAGES


def module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    own = (
        getattr(value, "__module__", None)
        if isinstance(value, type | BuiltinFunctionType)
        else None
    )
    return own or type(value).__module__


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def is_stable(value: Any) -> bool:
    return package_of(value) in _STABLE


def is_users(value: FunctionType | type) -> bool:
    """Whether a capture should follow this function or class into its source."""
    module = sys.modules.get(package_of(value))
    file = getattr(module, "__file__", None) or sys.base_prefix
    standard = package_of(value) in sys.stdlib_module_names and file.startswith(sys.base_prefix)
    return not (standard or is_stable(value))


def is_fortran(value: Any) -> bool:
    """Whether `value` is a routine that f2py wrapped, as SciPy's BLAS and LAPACK are."""
    return type(value).__name__ == "fortran" and type(value).__module__ == "builtins"


def is_literal(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(is_literal, value))
    return isinstance(value, (*_LITERALS, Enum, type))


def is_fixed(value: Any) -> bool:
    """Whether a capture may hold `value` itself, since nothing about it can change."""
    if id(value) in FAKE_RULES or is_native(value) or is_fortran(value):
        return True
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, type(None) | ModuleType | type | np.ufunc)
    if isinstance(value, FunctionType):
        return not is_users(value)
    if type(value) is frozenset:
        return is_literal(value)
    if type(value) is inspect.Signature:
        return all(map(is_fixed, value.parameters.values()))
    if type(value) is inspect.Parameter:
        return is_literal(value.default)
    if type(value) is type(np.random.default_rng):  # A function that Cython has compiled.
        return getattr(np.random, getattr(value, "__name__", ""), None) is value
    if type(value).__module__ == "uarray":  # The functions of `scipy.fft`.
        return str(value.__module__).startswith("scipy.fft.")
    dispatcher = type(value) is type(np.sum) or id(value) in _MAKERS
    return dispatcher or isinstance(value, ModuleType | np.ufunc | np.finfo | np.iinfo)


def is_plain(cls: type) -> bool:
    """Whether objects of this class are just attributes, reached in ways that a capture knows."""
    if cls in (SimpleNamespace, Namespace, threading.local):
        return True
    own = [base for base in cls.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    custom = {"__getattribute__", "__new__", "__array__"}
    if any(vars(base).get("__slots__") for base in own) or not cls.__dictoffset__:
        custom.add("__getattr__")  # A guard that reads an empty slot would call it.
    return (
        bool(own)
        and _only_makes_classes(type(cls))
        and not issubclass(cls, Wrapper)
        and all(base.__flags__ & _HEAP_TYPE and is_users(base) for base in own)
        and all(custom.isdisjoint(vars(base)) for base in own)
    )


def _only_makes_classes(metaclass: type) -> bool:
    """Whether a class behaves as any other does, once this metaclass has made it."""
    return all(
        name in ("__new__", "__init__", "__prepare__", "__dict__", "__weakref__")
        or (name.startswith("__") and not hasattr(member, "__get__"))
        or name.startswith("__annotate")
        for base in metaclass.__mro__
        if base not in (object, type, ABCMeta)
        for name, member in vars(base).items()
    )


def has_no_operators(cls: type) -> bool:
    """Whether a named tuple's class leaves construction and all operators as they are."""
    assert is_namedtuple(cls)
    generated = module_of(cls.__new__).startswith("namedtuple_")
    return generated and all(_SPECIAL.isdisjoint(vars(base)) for base in cls.__mro__[:-2])


class _IndexedMaker:
    """Stands for `np.mgrid` and the like, which would make real arrays."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getitem__(self, key: Any) -> Any:
        return call(self.name, key)


_MAKERS = {id(vars(np)[n]): _IndexedMaker(f"numpy.{n}") for n in ("mgrid", "ogrid", "r_", "c_")}


def guarded(value: Any) -> Any:
    """`value`, or a proxy if it is one of NumPy's objects that make real arrays when indexed."""
    return _MAKERS.get(id(value), value)

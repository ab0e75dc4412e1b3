"""Runs the formulas of SciPy's distributions on fake arrays.

They use a few helpers that need real data. So each function runs as a copy, whose globals have
stand-ins for those helpers.
"""

import math
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast


class Formulas:
    """A distribution, whose methods take fake arrays."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._distribution, name)
        is_own = isinstance(found, MethodType) and found.__self__ is self._distribution
        return MethodType(_adapted(found.__func__), self) if is_own else found


def _as_array(x: Any, dtype: Any = None) -> Array:
    return as_array(x) if dtype is None else cast(as_array(x), np.dtype(dtype))


def _apply_where(
    condition: Array, args: Any, then: Any, otherwise: Any = None, *, fill_value: Any = None
) -> Array:
    """Both functions run everywhere. A NaN for the first operand keeps the unused one quick."""
    first, *rest = args if isinstance(args, tuple | list) else (args,)

    def applied(function: Callable[..., Array], is_used: Array) -> Array:
        is_float = as_array(first).dtype.kind == "f"
        return function(np.where(is_used, first, math.nan) if is_float else first, *rest)

    condition = as_array(condition)
    other = fill_value if otherwise is None else applied(otherwise, ~condition)
    return np.where(condition, applied(then, condition), other)


def _lazy_where(cond: Array, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Array:
    """What SciPy has for `apply_where` before 1.16."""
    return _apply_where(cond, arrays, f, f2, fill_value=fillvalue)


_STAND_INS = {
    "np": SimpleNamespace(**vars(np) | {"asarray": _as_array}),
    "asarray": _as_array,
    "xpx": SimpleNamespace(apply_where=_apply_where),
    "_lazywhere": _lazy_where,
}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _adapted(function: Any) -> Callable[..., Any]:
    """A copy of a function of `scipy.stats` that reaches stand-ins, and other such copies."""

    def call(*args: Any, **keywords: Any) -> Any:
        own, code = function.__globals__, function.__code__
        names = {name: _stand_in(name, own[name]) for name in _names_in(code) if name in own}
        copy = FunctionType(code, names, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy(*args, **keywords)

    return call


def _stand_in(name: str, value: Any) -> Any:
    if name in _STAND_INS:
        return _STAND_INS[name]
    if isinstance(value, FunctionType):
        return _adapted(value) if value.__module__.startswith("scipy.stats.") else value
    return Formulas(value) if type(value).__name__.endswith("_gen") else value

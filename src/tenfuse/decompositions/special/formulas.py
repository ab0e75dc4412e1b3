"""Runs the formulas of SciPy's distributions on fake arrays.

They use a few helpers that need real data. So each function runs as a copy, whose globals have
stand-ins for those helpers.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast
from tenfuse.decompositions.slopes import with_slopes_of
from tenfuse.decompositions.special.own_formulas import REPLACEMENTS, SMOOTH_FORMS, on_floats


class Formulas:
    """A distribution, whose methods take fake arrays."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._distribution, name)
        is_own = isinstance(found, MethodType) and found.__self__ is self._distribution
        if not is_own:
            return found
        label = f"{self._distribution.name}.{name}"
        if label in REPLACEMENTS:
            return partial(on_floats, REPLACEMENTS[label])
        method = MethodType(_adapted(found.__func__), self)
        return partial(_smoothed, label, method) if label in SMOOTH_FORMS else method

    def rvs(self, *shapes: Any, size: Any, random_state: Any) -> Array:
        """One distribution's formula may draw from another."""
        return self._rvs(*shapes, size=size, random_state=random_state)


def _smoothed(label: str, method: Callable[..., Array], *operands: Any) -> Array:
    smooth = partial(on_floats, SMOOTH_FORMS[label], *operands)
    return with_slopes_of(f"scipy.stats.{label}", as_array(method(*operands)), smooth)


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


def _lazy_select(conditions: Any, functions: Any, arrays: Any, default: Any = 0) -> Array:
    """The last condition that holds chooses the function."""
    for condition, function in zip(conditions, functions):
        default = _apply_where(condition, arrays, function, fill_value=default)
    return default


_STAND_INS = {
    "np": SimpleNamespace(**vars(np) | {"asarray": _as_array}),
    "asarray": _as_array,
    "xpx": SimpleNamespace(apply_where=_apply_where),
    "_lazywhere": _lazy_where,
    "_lazyselect": _lazy_select,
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

"""Runs a function eagerly, skipping the calls with effects that its compiled run has made."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.syntax.interception import intercepting

_HIGHER_ORDER = (map, filter, sorted, min, max, partial, functools.reduce, itertools.starmap)
_HIGHER_ORDER += (np.vectorize, np.apply_along_axis)  # type: ignore[assignment]


def skipping_recorded_calls(functions: Iterable[FunctionType]) -> AbstractContextManager[None]:
    """A context in which the calls that `functions` make go through the current transaction."""
    return intercepting(functions, _intercepted)


def _intercepted(function: Any) -> Any:
    transaction = TRANSACTION.get()
    if transaction is None:  # Another thread is calling the instrumented function.
        return function
    if transaction.history.is_ahead(function):
        return lambda *args, **keywords: (
            transaction.once(function, args, keywords)
            if transaction.history.is_ahead(function)
            else function(*args, **keywords)
        )
    if type(function) is partial and (inner := _intercepted(function.func)) is not function.func:
        return partial(inner, *function.args, **function.keywords)
    if any(function is known for known in _HIGHER_ORDER):
        return lambda *args, **keywords: function(
            *map(_intercepted, args), **{name: _intercepted(x) for name, x in keywords.items()}
        )
    return function

"""Run-time checks for the floating-point errors that `np.errstate` says to raise.

Compiled code has no status flags to read, so an error is told from its effect: an infinity or a NaN
in a result whose operands had none.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, check, is_inexact
from tenfuse.errors import UnsupportedError
from tenfuse.tracing.operand import Fake

_WORDS = {"divide": "divide by zero", "over": "overflow", "invalid": "invalid value"}
_DIVISIONS = ("divide", "floor_divide", "remainder", "fmod", "divmod", "reciprocal")
_LOGARITHMS = ("log", "log2", "log10", "log1p", "arctanh")


def raised() -> list[str]:
    """The kinds of error that must raise now."""
    modes = {kind: mode for kind, mode in np.geterr().items() if mode not in ("ignore", "warn")}
    for kind, mode in modes.items():
        if mode != "raise" or kind not in _WORDS:
            raise UnsupportedError(f"np.errstate({kind}={mode!r}) is not supported")
    return list(modes)


def settings_of(name: str) -> AbstractContextManager[Any]:
    """The settings that the ufunc of this full name obeys. SciPy's have their own."""
    if not name.startswith("scipy."):
        return nullcontext()
    modes = sys.modules["scipy.special"].geterr()
    if any(mode != "ignore" for kind, mode in modes.items() if kind != "memory"):
        raise UnsupportedError("scipy.special.errstate is not supported")
    return np.errstate(all="ignore")


def elementwise(
    name: str, compute: Callable[..., Any], operands: Sequence[Array], live: Array = None
) -> tuple[Array, ...]:
    """The results of a ufunc, with checks on the elements that are `live`."""
    kinds = raised()
    if not kinds:
        return _several(compute(*operands))
    with np.errstate(all="ignore"):
        results = _several(compute(*operands))
        for kind, happened in _errors(name, operands, results[0]).items():
            if kind in kinds:
                _report(kind, name, happened if live is None else happened & live)
    return results


def contracted(
    name: str, compute: Callable[..., Any], operands: Sequence[Array], axis: Any = None
) -> Array:
    """The result of sums or products of many elements, along `axis` if that is known."""
    kinds = raised()
    with np.errstate(all="ignore"):
        result = compute(*operands)
        if kinds and is_inexact(result.dtype):
            finite = reduce(np.logical_and, (np.isfinite(x).all(axis) for x in operands))
            numbers = reduce(np.logical_and, (~np.isnan(x).any(axis) for x in operands))
            if "over" in kinds:
                _report("over", name, finite & ~np.isfinite(result))
            if "invalid" in kinds:
                _report("invalid", name, numbers & np.isnan(result))
    return result


def converted(source: Any, result: Array) -> Array:
    """The `result` of casting `source`."""
    if isinstance(source, Fake) and source is not result and raised():
        source = as_array(source)
        if is_inexact(source.dtype) and result.dtype.kind in "iu":
            raise UnsupportedError("a cast to integers while np.errstate raises is not supported")
        elementwise("cast", lambda _: result, [source])
    return result


def _several(results: Any) -> tuple[Array, ...]:
    return results if isinstance(results, tuple) else (results,)


def _report(kind: str, name: str, happened: Array) -> None:
    if happened is not False:
        check(~happened, FloatingPointError, f"{_WORDS[kind]} encountered in {name}")


def _errors(name: str, operands: Sequence[Array], result: Array) -> dict[str, Array]:
    """Where each kind of error happened, in the order in which NumPy reports them."""
    first, last = operands[0], operands[-1]
    if not is_inexact(result.dtype):
        if name not in _DIVISIONS:
            return {}
        wraps = name in ("floor_divide", "divmod") and first.dtype.kind == "i"
        overflow = wraps and (first == np.iinfo(first.dtype).min) & (last == -1)
        return {"divide": last == 0, "over": overflow}
    infinite = reduce(np.logical_and, map(np.isfinite, operands), np.isinf(result))
    pole = name in _LOGARITHMS
    if name in _DIVISIONS:
        pole = last == 0
    elif name in ("power", "float_power"):
        pole = first == 0
    return {
        "divide": infinite & pole,
        "over": infinite & np.logical_not(pole),
        "invalid": reduce(np.logical_and, (~np.isnan(x) for x in operands), np.isnan(result)),
    }

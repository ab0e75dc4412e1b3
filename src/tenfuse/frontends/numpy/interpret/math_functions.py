"""The `math` module on run-time values, with the errors that Python raises."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import apply, as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret.scalars import check, converted
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake


def _real(x: Any) -> Any:
    if isinstance(x, FakeArray) and x.dtype.kind == "c":
        raise UnsupportedError("a math function of a complex number")
    return FakeScalar.holding(as_array(converted(float, x)).value)


def _float_function(
    compute: Callable[..., Any], is_outside_domain: Any, overflows: bool, *args: Any
) -> Any:
    """Applies `compute` to floats, raising Python's domain and range errors."""
    operands = list(map(_real, args))
    with np.errstate(all="ignore"):
        if is_outside_domain:
            check(~is_outside_domain(*operands), ValueError, "math domain error")
        result = compute(*operands)
        if overflows:
            finite = reduce(operator.and_, map(np.isfinite, operands))
            check(~(finite & np.isinf(result)), OverflowError, "math range error")
    return FakeNumber(result.value)


def _log(x: Any, base: Any = None) -> Any:
    natural = _float_function(np.log, lambda x: x <= 0, False, x)
    return (
        natural
        if base is None
        else natural / (_log(base) if isinstance(base, Fake) else math.log(base))
    )


def _pow_domain_error(x: Any, y: Any) -> Any:
    fractional = np.isfinite(x) & (x < 0) & (np.floor(y) != y)
    return np.isfinite(y) & (fractional | ((x == 0) & (y < 0)))


def _rounded(ufunc: np.ufunc, x: Any) -> Any:
    whole = as_array(x).dtype.kind in "biu"
    return call(int, x if whole else ufunc(_real(x)))


def _predicate(ufunc: np.ufunc, x: Any) -> Any:
    return FakeNumber(ufunc(_real(x)).value)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    a, b = _real(a), _real(b)
    with np.errstate(all="ignore"):
        near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
        return FakeNumber(((a == b) | (near & np.isfinite(a) & np.isfinite(b))).value)


_FLOAT_FUNCTIONS: dict[str, tuple[Callable[..., Any], Any, bool]] = {
    "sqrt": (np.sqrt, lambda x: x < 0, False),
    "log2": (np.log2, lambda x: x <= 0, False),
    "log10": (np.log10, lambda x: x <= 0, False),
    "log1p": (np.log1p, lambda x: x <= -1, False),
    "asin": (np.arcsin, lambda x: abs(x) > 1, False),
    "acos": (np.arccos, lambda x: abs(x) > 1, False),
    "acosh": (np.arccosh, lambda x: x < 1, False),
    "atanh": (np.arctanh, lambda x: abs(x) >= 1, False),
    "pow": (np.power, _pow_domain_error, True),
    "fmod": (np.fmod, lambda x, y: (np.isinf(x) | (y == 0)) & (x == x) & (y == y), False),
    "hypot": (lambda first, *rest: reduce(np.hypot, rest, abs(first)), None, False),
    **{name: (vars(np)[name], np.isinf, False) for name in ("sin", "cos", "tan")},
    **{name: (vars(np)[name], None, True) for name in ("exp", "exp2", "expm1", "sinh", "cosh")},
    **{name: (partial(apply, name), None, False) for name in ("erf", "erfc")},
    **{
        name: (vars(np)[name], None, False)
        for name in (
            "atan",
            "atan2",
            "asinh",
            "tanh",
            "cbrt",
            "fabs",
            "copysign",
            "degrees",
            "radians",
        )
    },
}
MATH: dict[Any, Callable[..., Any]] = {
    **{
        vars(math)[name]: partial(_float_function, *rule) for name, rule in _FLOAT_FUNCTIONS.items()
    },
    **{vars(math)[name]: partial(_rounded, vars(np)[name]) for name in ("floor", "ceil", "trunc")},
    **{vars(math)[n]: partial(_predicate, vars(np)[n]) for n in ("isnan", "isinf", "isfinite")},
    math.log: _log,
    math.isclose: _isclose,
}

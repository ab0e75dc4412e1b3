"""The `math` and `cmath` modules on run-time values, with the errors that Python raises."""

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfuse.decompositions import integers
from tenfuse.decompositions.basics import apply, as_array, cast
from tenfuse.decompositions.slopes import with_slopes_of
from tenfuse.decompositions.special.gamma_functions import gamma, is_pole, lgamma
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.rule_calls import by_rule
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.scalars import check, converted
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.frontends.numpy.values.unions import is_number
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


def _pair(ufunc: np.ufunc, second: type, x: Any) -> tuple[Any, Any]:
    first, other = ufunc(_real(x))
    return FakeNumber(first.value), converted(second, other)


def _ldexp(x: Any, i: Any) -> Any:
    if type_of(i) not in (int, bool):
        raise TypeError("Expected an int as second argument to ldexp.")
    return _float_function(lambda x: np.ldexp(x, as_array(i).astype(int)), None, True, x)


def _remainder(x: Any, y: Any) -> Any:
    """The distance to the nearest multiple of `y`, which at a tie is the even one."""
    size = abs(y)
    below = np.fmod(abs(x), size)
    above, is_odd = size - below, np.fmod(abs(x), 2 * size) >= size
    rounds_up = (above < below) | ((above == below) & is_odd)
    return np.where(rounds_up, -above, below) * np.copysign(1.0, x)


def _ulp(x: Any) -> Any:
    x, largest = abs(x), np.finfo(float).max
    return np.where(np.isinf(x), x, np.spacing(np.minimum(x, largest * 0.75)))


def _vector(items: Any) -> Any:
    calls = current_interpreter().calls
    items = items if isinstance(items, FakeArray) else calls.call(list, items)
    vector = as_array(calls.call(np.asarray, items))
    if vector.ndim != 1 or vector.dtype.kind == "c":
        raise UnsupportedError("this sequence is not supported here: pass a vector of real numbers")
    return cast(vector, np.dtype(float))


def _dist(p: Any, q: Any, /) -> Any:
    p, q = _vector(p), _vector(q)
    check(p.size == q.size, ValueError, "both points must have the same number of dimensions")
    with np.errstate(all="ignore"):
        gaps = abs(p - q)
        longest = np.fmax.reduce(gaps, initial=0.0)
        scale = np.where((longest > 0) & (longest < math.inf), longest, 1.0)
        distance = np.sqrt(((gaps / scale) ** 2).sum()) * scale
    return FakeNumber(as_array(np.where(np.isinf(longest), longest, distance)).value)


def _fsum(items: Any, /) -> Any:
    """Its exact partial sums are a list of any length, so Python keeps them."""
    vector = _vector(items)
    if vector.contents is not None:
        return math.fsum(vector.contents)
    exact = by_rule(math.fsum, lambda _: FakeNumber(as_array(0.0).value), (), vector)
    return FakeNumber(with_slopes_of("math.fsum", as_array(exact), vector.sum).value)


def _complex(z: Any) -> Any:
    return as_array(converted(complex, z))[()]


def _finite(result: Any) -> Any:
    """`cmath` has its own errors and special values, which a run leaves to Python."""
    check(np.isfinite(result), UnsupportedError, "a result of cmath is not finite: use NumPy's")
    return FakeNumber(result.value)


def _complex_function(compute: Callable[..., Any], z: Any, /) -> Any:
    with np.errstate(all="ignore"):
        return _finite(compute(_complex(z)))


def _complex_log(z: Any, base: Any = None, /) -> Any:
    natural = _complex_function(np.log, z)
    return natural if base is None else natural / _complex_function(np.log, base)


def _rect(r: Any, phi: Any, /) -> Any:
    r, phi = _real(r), _real(phi)
    with np.errstate(all="ignore"):
        return _finite(apply("complex", r * np.cos(phi), r * np.sin(phi)))


def _unless_constant(function: Any, rule: Any, /, *args: Any, **keywords: Any) -> Any:
    if not any(isinstance(x, Fake) for x in leaves((args, keywords))):
        return function(*args, **keywords)
    if rule is None:
        raise UnsupportedError(f"cmath.{function.__name__} of a run-time value: use NumPy's")
    return rule(*args, **keywords)


def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if not any(isinstance(x, Fake) for x in (base, exp, mod)):
        return pow(base, exp, mod)
    if any(type_of(x) is not int for x in (base, exp, mod)):
        raise UnsupportedError("pow() with a modulus takes Python ints here: use int()")
    return integers.modular_power(base, exp, mod)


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
    "remainder": (_remainder, lambda x, y: (np.isinf(x) | (y == 0)) & (x == x) & (y == y), False),
    "gamma": (gamma, is_pole, True),
    "lgamma": (lgamma, lambda x: is_pole(x) & np.isfinite(x), True),
    "ulp": (_ulp, None, False),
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
    **{vars(math)[n]: vars(integers)[n] for n in ("factorial", "comb", "perm", "isqrt", "lcm")},
    math.log: _log,
    math.isclose: _isclose,
    math.modf: partial(_pair, np.modf, float),
    math.frexp: partial(_pair, np.frexp, int),
    math.ldexp: _ldexp,
    math.nextafter: lambda x, y, /: _float_function(np.nextafter, None, False, x, y),
}
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_CMATH: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_complex_function, vars(np)[name])
        for name in (
            "exp",
            "sqrt",
            "log10",
            *_TRIGONOMETRIC,
            *(f"a{name}" for name in _TRIGONOMETRIC),
        )
    },
    **{
        name: partial(lambda test, z: FakeNumber(test(_complex(z)).value), vars(np)[name])
        for name in ("isnan", "isinf", "isfinite")
    },
    "log": _complex_log,
    "phase": partial(_complex_function, np.angle),
    "polar": lambda z: (_complex_function(abs, z), _complex_function(np.angle, z)),
    "rect": _rect,
}
# Unlike the rules in `MATH`, these take constant arguments too.
NUMERIC_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        function: partial(_unless_constant, function, _CMATH.get(name))
        for name, function in vars(cmath).items()
        if isinstance(function, type(cmath.sin))
    },
    math.dist: partial(_unless_constant, math.dist, _dist),
    math.fsum: _fsum,
    pow: _power,
    np.finfo: lambda dtype: np.finfo(type_of(dtype) if is_number(dtype) else dtype),
}

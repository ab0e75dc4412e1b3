"""Python's functions of numbers, and the `math` module, on run-time values."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfuse.backends.python import to_function
from tenfuse.decompositions import basics
from tenfuse.decompositions.basics import apply, as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.phi import Slots, as_value, is_number, scalar_form
from tenfuse.frontends.numpy.values.proxies import GrowingList, OrNone, session
from tenfuse.ir.graph import Graph, Node
from tenfuse.ir.sizes import maximum, minimum
from tenfuse.ops import Elementwise
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.trace import emit

_MOST_FOLDED = 64  # Nodes that are evaluated during the capture to give Python a number.
_LARGEST_FOLDED = 4096


def check(holds: Any, error: type[Exception], message: str) -> None:
    if holds is False:
        raise error(message)
    basics.check(holds, error, message)


def constant(fake: Fake) -> Any:
    """The real array behind `fake` if it comes from a few small constants alone; else None."""
    nodes: dict[Node, None] = {}

    def gather(node: Node | None, depth: int) -> bool:
        if node in nodes:
            return True
        if not node or node.regions or node.symbols or node.has_effect or depth > _MOST_FOLDED:
            return False
        small = all(math.prod(value.shape) <= _LARGEST_FOLDED for value in node.outputs)  # type: ignore[operator]
        if not (small and all(gather(value.node, depth + 1) for value in node.inputs)):
            return False
        nodes[node] = None
        return len(nodes) <= _MOST_FOLDED

    if isinstance(fake, FakeNumber) and fake.symbolic is not None:
        return None
    value = fake.value
    return to_function(Graph([], list(nodes), [value]))()[0] if gather(value.node, 0) else None


def converted(kind: type, *args: Any) -> Any:
    """`bool`, `int`, `float` or `complex` of a value."""
    if not any(isinstance(x, Fake) for x in args):
        return kind(*args)
    if kind is int and len(args) == 1 and (known := constant(args[0])) is not None:
        return kind(known)
    return call(kind, *args)


def truth(value: Any) -> Any:
    """A bool, real or fake."""
    if isinstance(value, Fake):
        return call(bool, value)
    if isinstance(value, OrNone):
        return session().flow.choose(value.flag, lambda: truth(value.value), lambda: False)
    if isinstance(value, GrowingList):
        return value.length > 0
    special = session().objects.special(value, "__bool__")
    return truth(special()) if special else bool(value)


def select(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, for values that are already computed."""
    if isinstance(test, bool) or not (is_number(a) and is_number(b)):
        return session().flow.choose(test, lambda: a, lambda: b)
    form = scalar_form([a, b])
    pairs = zip(*(map(as_value, form.flatten(x, Slots())) for x in (a, b)))
    return form.build((emit(Elementwise("where"), test.value, *pair) for pair in pairs), Slots())


def pick(better: Callable[[Any, Any], Any], best: Any, rival: Any) -> Any:
    """One step of `min` or `max`: the first operand wins a tie, and against a NaN."""
    sizes = [x if type(x) is int else getattr(x, "symbolic", None) for x in (best, rival)]
    if sizes[0] is not None and sizes[1] is not None:
        return number((minimum if better is operator.lt else maximum)(sizes[0], sizes[1]))
    return select(truth(better(rival, best)), rival, best)


def _real(x: Any) -> Any:
    if isinstance(x, FakeArray) and x.dtype.kind == "c":
        raise UnsupportedError("a math function of a complex number")
    return FakeScalar.holding(as_array(converted(float, x)).value)


def _float_function(compute: Callable[..., Any], outside: Any, overflows: bool, *args: Any) -> Any:
    """`outside` tells where Python raises its domain error."""
    operands = list(map(_real, args))
    with np.errstate(all="ignore"):
        if outside:
            check(~outside(*operands), ValueError, "math domain error")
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


def _outside_pow(x: Any, y: Any) -> Any:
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
    "pow": (np.power, _outside_pow, True),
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

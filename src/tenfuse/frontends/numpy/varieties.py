"""Operators on a number whose type depends on the path taken, as after `t = 0` and `t += 0.5`.

Such a number is held in the widest of its types. The result of an operator notes in turn which
type it would have had.
"""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array
from tenfuse.fake.array import FakeArray, FakeScalar
from tenfuse.fake.number import FakeNumber
from tenfuse.fake.operand import Fake
from tenfuse.frontends.numpy.forms import Conflict, Variety, is_number, variety_of
from tenfuse.ir.dtypes import DType

_UFUNC = "numpy.ufunc.__call__"
_NAMES = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift neg pos invert"
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"operator.{name}": getattr(operator, name) for name in _NAMES.split()},
    "builtins.abs": abs,
}


def dtype_of(value: Any) -> DType:
    """That of `np.asarray(value)`, if it is the same on every path."""
    dtypes = (
        {*map(np.dtype, variety_of(value).types)} if is_number(value) else {as_array(value).dtype}
    )
    if len(dtypes) > 1:
        raise Conflict("an array whose dtype depends on the type that a number has at run time")
    return dtypes.pop()


def tracking(table: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """The table's operators, made to keep track of types."""
    tracked: dict[str, Callable[..., Any]] = {
        name: partial(_operate, table[name], eager)
        for name, eager in _OPERATORS.items()
        if name in table
    }
    return tracked | {_UFUNC: partial(_call_ufunc, table[_UFUNC])} if _UFUNC in table else tracked


def _call_ufunc(rule: Callable[..., Any], ufunc: np.ufunc, /, *args: Any, **keywords: Any) -> Any:
    if keywords or len(args) != ufunc.nin or ufunc.nout > 1 or ufunc.signature:
        return rule(ufunc, *args, **keywords)
    return _operate(partial(rule, ufunc), ufunc, *args)


def _operate(rule: Callable[..., Any], eager: Callable[..., Any], *operands: Any) -> Any:
    result = rule(*operands)
    if not any(isinstance(x, Fake) and "variety" in vars(x) for x in operands):
        return result
    if not all(is_number(x) or isinstance(x, FakeArray) for x in operands):
        return result
    try:
        with np.errstate(all="ignore"):
            outcomes = [eager(*samples) for samples in product(*map(_samples, operands))]
    except (TypeError, OverflowError) as error:
        raise Conflict(f"an operator on a number of varying type may fail: {error}") from None
    if not is_number(result):
        if any(outcome.dtype != result.dtype for outcome in outcomes):
            raise Conflict("an array whose dtype depends on the type that a number has at run time")
        return result
    types = tuple(sorted(set(map(type, outcomes)), key=repr))
    if len(types) == 1 or not isinstance(result, Fake):
        return result
    case: Any = 0
    for kinds, which in map(variety_of, operands):
        case = case * len(kinds) + which
    which = np.where(case == 0, types.index(type(outcomes[0])), 0)
    for position, outcome in enumerate(outcomes[1:], 1):
        which = np.where(case == position, types.index(type(outcome)), which)
    result = (FakeNumber if isinstance(result, FakeNumber) else FakeScalar.holding)(result.value)
    vars(result)["variety"] = Variety(types, FakeNumber(as_array(which).value))
    return result


def _samples(operand: Any) -> list[Any]:
    """A real operand of each type that this one may have."""
    if not is_number(operand):
        return [np.ones((1,) * min(operand.ndim, 1), operand.dtype)]
    return [kind(1) for kind in variety_of(operand).types]

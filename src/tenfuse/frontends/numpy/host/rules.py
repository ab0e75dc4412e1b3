"""`fake` and `register_fake`: how users describe a function that cannot be captured."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tenfuse.capturing.signature import dtype_named
from tenfuse.decompositions.extents import as_sequence, static_size
from tenfuse.frontends.numpy.values.libraries import FAKE_RULES
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import Expr, Size
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.placeholder import DimSymbol, Placeholder

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def fake(shape: int | Dim | Sequence[int | Dim], dtype: Any = np.float64) -> Any:
    """An array with no data. Its sizes are ints or `Dim`s, and its dtype NumPy's or PyTorch's."""
    extents: Any = tuple(map(_extent, as_sequence(shape)))
    if any(extent is None or (isinstance(extent, int) and extent < 0) for extent in extents):
        raise ValueError(f"{shape} is not a shape: its sizes must be known, and not negative")
    array = Placeholder.holding(Value(ArrayType(dtype_named(dtype), extents)))
    array.library = "torch" if type(dtype).__module__ == "torch" else "numpy"
    return array


def _extent(size: Any) -> Size | None:
    if isinstance(size, Dim):
        return size.min if size.min == size.max else DimSymbol(size).expr
    if isinstance(size, FakeNumber):
        return static_size(size)
    return size if isinstance(size, Expr) else operator.index(size)


def register_fake(op: Any, *, writes: Iterable[int | str] = ()) -> Callable[[_Rule], _Rule]:
    """Decorates a rule for the function `op`, so that compiled code can call `op` on the host.

    The rule gets the call's arguments, with fakes for arrays, and returns fakes for its results.
    It says which arguments `op` changes by writing to them, or `writes` names or numbers them.
    """
    if not callable(op):
        raise TypeError(f"register_fake takes a function, not a {type(op).__name__}")

    def register(rule: _Rule) -> _Rule:
        FAKE_RULES[id(op)] = op, rule, (writes,) if isinstance(writes, str) else tuple(writes)
        return rule

    return register

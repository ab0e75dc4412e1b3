"""`fake` and `register_fake`: how users describe a function that cannot be captured."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tenfuse.decompositions.basics import as_dtype
from tenfuse.decompositions.extents import as_sequence, static_size
from tenfuse.fake.array import FakeArray
from tenfuse.fake.number import FakeNumber
from tenfuse.frontends.numpy.libraries import FAKE_RULES
from tenfuse.ir.graph import ArrayType, Value

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def fake(shape: int | Sequence[int], dtype: Any = np.float64) -> Any:
    """An array with a shape and a dtype, and no data."""
    extents: Any = tuple(
        static_size(n) if isinstance(n, FakeNumber) else operator.index(n)
        for n in as_sequence(shape)
    )
    if any(extent is None or (isinstance(extent, int) and extent < 0) for extent in extents):
        raise ValueError(f"{shape} is not a shape: its sizes must be known, and not negative")
    return FakeArray.holding(Value(ArrayType(as_dtype(dtype), extents)))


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

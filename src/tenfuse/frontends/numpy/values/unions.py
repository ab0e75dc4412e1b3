"""Numbers whose type depends on the path taken, as after `t = 0` and a loop with `t += 0.5`.

Such a number is a tagged union: its value is held exactly in one wide type, and a run-time tag says
which type it has eagerly. `union_ops` has the operations on it.
"""

from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import python_type
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.graph import Value
from tenfuse.tracing.array import FakeScalar
from tenfuse.tracing.number import FakeNumber


class NumberUnion(NamedTuple):
    """The types that a number has on different paths. `tag` is the index of this run's."""

    types: tuple[type, ...]
    tag: Any


class UnionValue:
    """A number with several possible types."""

    union: NumberUnion


class UnionNumber(UnionValue, FakeNumber):
    """A union that is held as one of Python's numbers."""


class UnionScalar(UnionValue, FakeScalar):
    """A union that is held as one of NumPy's scalars."""


def tagged(value: Value, union: NumberUnion, weak: bool) -> UnionValue:
    number = UnionNumber(value) if weak else UnionScalar.holding(value)
    number.union = union
    return number


def union_of(value: Any) -> NumberUnion:
    """The types that `value` may have. All but a `UnionValue` have just one."""
    return value.union if isinstance(value, UnionValue) else NumberUnion((type_of(value),), 0)


def converted_back(kind: Any, number: Any) -> Any:
    """A real number in the type that it had before it was promoted."""
    return kind(number if issubclass(kind, complex | np.complexfloating) else number.real)


def is_number(value: Any) -> bool:
    is_numpys = isinstance(value, FakeScalar | np.generic) and not isinstance(value, str | bytes)
    return bool(python_type(value)) or is_numpys

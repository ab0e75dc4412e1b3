"""Forms: what compiled code assumes about the result of an operation that Python makes.

Nothing can be tried out beforehand, since the operation may have effects. So the first run that
gets there reports the form, and any later run that finds another one reports that.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from tenfuse.frontends.numpy.host.results import is_fresh
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import is_namedtuple
from tenfuse.ir.dtypes import SUPPORTED

LONGEST_TUPLE = 32  # A longer one stays an object.


class Memory(IntEnum):
    FRESH = 0
    LENT = 1  # Python can still reach it.
    OPERAND = 2


@dataclass(frozen=True)
class ConstantForm:
    kind: type
    key: Any  # It differs for any two values that a program can tell apart.
    value: Any = field(compare=False)


@dataclass(frozen=True)
class NumberForm:
    kind: type


@dataclass(frozen=True)
class ArrayForm:
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None is any extent.
    is_fortran: bool
    memory: Memory
    kind = np.ndarray


@dataclass(frozen=True)
class TupleForm:
    kind: type
    items: tuple[Form, ...]


@dataclass(frozen=True)
class ObjectForm:
    kind: type | None  # None is any class.


Form: TypeAlias = ConstantForm | NumberForm | ArrayForm | TupleForm | ObjectForm


def form_of(holder: list[Any], operands: list[Any]) -> tuple[Form, Any]:
    """The form of the list's one item, and that item. The list must have the only name for it."""
    kind = type(holder[0])
    is_named = is_namedtuple(kind) and kind.__init__ is object.__init__ and not kind.__dictoffset__
    if (kind is tuple or is_named) and len(holder[0]) <= LONGEST_TUPLE:
        holders = [[item] for item in holder.pop()]
        found = [form_of(each, operands) for each in holders]
        return TupleForm(kind, tuple(x for x, _ in found)), tuple.__new__(
            kind, (x for _, x in found)
        )
    if kind is not np.ndarray or holder[0].dtype not in SUPPORTED:
        return _plain_form(holder[0]), holder[0]
    memory, array = Memory.FRESH if is_fresh(holder) else Memory.LENT, holder[0]
    if memory and any(np.may_share_memory(array, x) for x in operands):
        memory = Memory.OPERAND
    return ArrayForm(array.dtype, array.shape, array.flags.fnc, memory), array


def _plain_form(value: Any) -> Form:
    kind = type(value)
    if kind in (float, complex) or (issubclass(kind, np.generic) and value.dtype in SUPPORTED):
        return NumberForm(kind)
    if kind in (bool, str, bytes) or (kind is int and -(2**63) <= value < 2**63):
        return ConstantForm(kind, value, value)
    if value is None or kind in (FunctionType, np.ufunc, type(np.sum)) or issubclass(kind, type):
        return ConstantForm(kind, id(value), value)
    is_literal = libraries.is_literal(value) and not issubclass(kind, int | float | tuple)
    return ConstantForm(kind, repr(value), value) if is_literal else ObjectForm(kind)


def merged(old: Form, new: Form) -> Form:
    """The narrowest form that covers both."""
    if old == new:
        return old
    if old.kind is not new.kind:
        return ObjectForm(None)
    match old, new:
        case ConstantForm() | NumberForm(), ConstantForm() if old.kind in (bool, int):
            return NumberForm(old.kind)
        case ArrayForm(), ArrayForm() if (old.dtype, len(old.shape)) == (new.dtype, len(new.shape)):
            shape = tuple(n if n == m else None for n, m in zip(old.shape, new.shape))
            return replace(old, shape=shape, memory=max(old.memory, new.memory))
        case TupleForm(), TupleForm() if len(old.items) == len(new.items):
            return TupleForm(old.kind, tuple(map(merged, old.items, new.items)))
    return ObjectForm(old.kind)


def without_text(form: Form) -> Form:
    """`form`, with objects for the constants from which a program could read a float."""
    if isinstance(form, TupleForm):
        return TupleForm(form.kind, tuple(map(without_text, form.items)))
    is_text = isinstance(form, ConstantForm) and form.kind not in (bool, int, type(None))
    return ObjectForm(form.kind) if is_text else form


def leaves_of(form: Form, value: Any = None) -> Iterator[tuple[Form, Any]]:
    """Each form in `form` that is no tuple's, with its part of `value` if that is given."""
    if isinstance(form, TupleForm):
        for position, item in enumerate(form.items):
            yield from leaves_of(item, None if value is None else value[position])
    else:
        yield form, value

"""Proxies: what a captured program holds in place of real objects, which it must not touch."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenfuse.decompositions.basics import check
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.special_methods import ARITHMETIC, BINARY_METHODS, OTHER_METHODS
from tenfuse.frontends.numpy.values.variants import Variant
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.wrapper import ArrayWrapper

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.values.phi import Phi
    from tenfuse.frontends.numpy.values.sources import NamespaceProxy
    from tenfuse.ir.graph import Value
    from tenfuse.ir.sizes import Size

_METHOD_TYPES = (type(list.pop), type(list.__len__))
_LONGEST_UNPACKED = 1024
_NOT_FOR_NONE = ("neg", "pos", "abs", "invert", "len", "iter", "getitem", "setitem")


class ObjectProxy:
    """An object of one of the user's classes, whose methods are captured like any function.

    `fields` is a dict for an object that the program made, and else a proxy for the real one's
    attributes.
    """

    def __init__(self, cls: type, fields: dict[str, Any] | NamespaceProxy) -> None:
        self.cls, self.fields = cls, fields


# Arguments of these types can run the user's code.
CALLBACKS = (FunctionType, MethodType, partial, ObjectProxy)


@dataclass(frozen=True, eq=False)
class ListChunk:
    """`count` items of a list, held in the first rows of `buffers`. `item` is the phi of each."""

    item: Phi
    samples: tuple[Any, ...]  # The items that the phi was made from.
    buffers: tuple[Value, ...]
    count: Size
    is_private: bool  # Whether each of its arrays is sure to have memory of its own.


def length_of(entries: list[Any]) -> Size:
    return sum((x.count if isinstance(x, ListChunk) else 1 for x in list.__iter__(entries)), 0)


class DynamicContainer:
    """A container whose items may be counted, and found, only at run time."""

    @property
    def length(self) -> Any:
        """`len(self)`, as a real or a fake int."""
        raise NotImplementedError

    @property
    def is_indexable(self) -> bool:
        """Whether a loop over it should stay a loop."""
        raise NotImplementedError

    def indexed(self) -> tuple[Size, Callable[[Size], Any]]:
        """For a loop over it: the number of trips, and a function that gives each one's item."""
        raise NotImplementedError


class GrowingList(DynamicContainer, list[Any]):
    """A list that the program appends to. It is an ordinary one until it holds a `ListChunk`."""

    _stands_for = list

    @property
    def has_chunks(self) -> bool:
        return ListChunk in map(type, list.__iter__(self))

    @property
    def length(self) -> Any:
        return number(length_of(self))

    @property
    def is_indexable(self) -> bool:
        return self.has_chunks

    def indexed(self) -> tuple[Size, Callable[[Size], Any]]:
        # Python's own loop would see items that are appended during it.
        current_context().undo_log.freeze(self)
        return length_of(self), lambda index: self[number(index)]

    def refuse(self) -> NoReturn:
        raise UnsupportedError("this use of a list that grows at run time is not supported")

    def __getitem__(self, index: Any) -> Any:
        return (
            current_context().lists.item(self, index)
            if self.has_chunks
            else super().__getitem__(index)
        )

    def __len__(self) -> int:
        return operator.index(self.length) if self.has_chunks else super().__len__()

    def __iter__(self) -> Iterator[Any]:
        if not self.has_chunks:
            return super().__iter__()
        if len(self) > _LONGEST_UNPACKED:
            self.refuse()
        return map(self.__getitem__, range(len(self)))

    def __radd__(self, other: Any) -> Any:
        """Python tries this before a plain list's `+` and `+=`, which would copy the chunks."""
        return self.refuse() if self.has_chunks and isinstance(other, list) else NotImplemented


class ListProxy(list[Any]):
    """A real list, read lazily. Appending does not read it, so a growing log breaks no guard."""

    _stands_for = list

    def __init__(self, load: Callable[[], list[Any]]) -> None:
        self.load = load
        self.appended = GrowingList()
        self.original: list[Any] | None = None  # The items, once they have been read.

    def open(self) -> None:
        if self.original is None:
            self.original = self.load()
            current_context().undo_log.reopen(self.appended, self, self.original)

    def append(self, item: Any) -> None:
        list.append(self.appended if self.original is None else self, item)

    def extend(self, items: Any) -> None:
        for item in list(items):
            self.append(item)

    def __radd__(self, other: Any) -> Any:
        self.open()
        return NotImplemented


@dataclass(frozen=True, eq=False)
class DeferredString:
    """A string made from run-time values, by `function(*args)` once they are known."""

    function: Callable[..., str]
    args: tuple[Any, ...]
    _stands_for = str

    def __add__(self, other: Any) -> DeferredString:
        return DeferredString(str.__add__, (self, other))

    def __radd__(self, other: Any) -> DeferredString:
        return DeferredString(str.__add__, (other, self))

    def refuse(self, *operands: Any) -> NoReturn:
        raise UnsupportedError("text made from run-time values can only be printed or raised")


@dataclass(frozen=True, eq=False)
class MaybeUnbound:
    """A variable that has a value only if `flag` holds."""

    flag: Any
    value: Any


@dataclass(frozen=True, eq=False)
class MaybeNone:
    """`value` if `flag` holds, and else None."""

    flag: Any
    value: Any

    __array_ufunc__ = None  # This makes NumPy's arrays leave their operators to this class.

    def present(self, error: type[Exception] = TypeError) -> Any:
        """The value, after a run-time check that it is not None."""
        check(self.flag, error, "the operation is not supported for None")
        return self.value

    def refuse(self, *operands: Any) -> NoReturn:
        raise UnsupportedError("this use of a value that may be None is not supported")


def type_of(value: Any) -> type:
    """The type that `value` has when the program runs eagerly."""
    match value:
        case FakeNumber():
            return value.python_type
        case FakeScalar():
            return value.dtype.type
        case FakeArray():
            return np.ndarray
        case ObjectProxy():
            return value.cls
        case ArrayWrapper():
            return value.eager_type
        case OpaqueObject():
            return type(value.sample)
        case MaybeNone() | Variant():
            value.refuse()
    return vars(type(value)).get("_stands_for", type(value))  # type: ignore[no-any-return]


def same_view(a: FakeArray, b: FakeArray) -> bool:
    """Whether two arrays show the same elements of one storage, in the same way."""
    same_flags = (a.writeable, a.part) == (b.writeable, b.part)
    return a.storage is b.storage and a.index_map == b.index_map and same_flags


def contents_of(container: Any) -> Any:
    """The fields of an object. Any other container holds its items itself."""
    return container.fields if isinstance(container, ObjectProxy) else container


def _special(name: str) -> Callable[..., Any]:
    return lambda self, *operands: current_context().evaluator.call_special(self, name, *operands)


def _unless_none(name: str) -> Callable[..., Any]:
    stem = name.strip("_")
    if stem in ("eq", "ne") or (name in OTHER_METHODS and stem not in _NOT_FOR_NONE):
        return MaybeNone.refuse
    reflected = stem.startswith("r") and stem[1:] in ARITHMETIC.split()
    plain = stem[1:] if reflected else stem
    function = getattr(operator, f"__{plain}__", None) or getattr(builtins, plain, MaybeNone.refuse)
    return lambda self, *others: function(*(self.present(), *others)[:: -1 if reflected else 1])


def _opening(name: str) -> Callable[..., Any]:
    def method(*operands: Any, **keywords: Any) -> Any:
        for operand in operands:
            if isinstance(operand, ListProxy):
                operand.open()
            elif isinstance(operand, GrowingList) and operand.has_chunks:
                operand.refuse()
        return getattr(list, name)(*operands, **keywords)

    return method


for _name in BINARY_METHODS + OTHER_METHODS:
    setattr(ObjectProxy, _name, _special(_name))
    setattr(MaybeNone, _name, _unless_none(_name))
    if _name not in ("__add__", "__radd__", "__iadd__"):
        setattr(DeferredString, _name, DeferredString.refuse)
for _name, _method in vars(list).items():
    if isinstance(_method, _METHOD_TYPES) and _name not in {*vars(ListProxy), "__getattribute__"}:
        setattr(ListProxy, _name, _opening(_name))
for _name, _method in vars(list).items():
    _own = {*vars(GrowingList), "__getattribute__", "__init__", "append", "extend", "__iadd__"}
    if isinstance(_method, _METHOD_TYPES) and _name not in _own:
        setattr(GrowingList, _name, _opening(_name))

"""Proxies: what a captured program holds in place of real objects, which it must not touch."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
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
from tenfuse.tracing.trace import current_region
from tenfuse.tracing.wrapper import ArrayWrapper

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.values.guards import ValueSource
    from tenfuse.frontends.numpy.values.list_heap import Heap
    from tenfuse.frontends.numpy.values.list_inputs import RealList
    from tenfuse.frontends.numpy.values.phi import Phi
    from tenfuse.frontends.numpy.values.sources import NamespaceProxy
    from tenfuse.ir.graph import Value
    from tenfuse.ir.sizes import Size

_METHOD_TYPES = (type(list.pop), type(list.__len__))
LONG = 32  # A longer list of like items is held as data.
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
    buffers: tuple[Value, ...]
    count: Size
    is_private: bool  # Whether each of its arrays is sure to have memory of its own.
    source: ValueSource | None = None  # The real list, if these are all of its items.
    held: frozenset[Any] = frozenset()  # The storages and records of which it has copies.

    def __post_init__(self) -> None:
        current_context().lists.chunks.add(self)


def length_of(entries: Sequence[Any]) -> Size:
    stored = list.__iter__(entries) if isinstance(entries, list) else entries
    return sum((x.count if isinstance(x, ListChunk) else 1 for x in stored), 0)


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

    def contains(self, item: Any) -> Any:
        """`item in self`, as a real or a fake bool."""
        raise NotImplementedError

    @property
    def parts(self) -> Sequence[GrowingList]:
        """The lists in which it keeps what it holds, unless it is one itself."""
        return ()

    def refuse(self, *operands: Any) -> NoReturn:
        raise UnsupportedError(
            f"this use of a {type_of(self).__name__} whose contents are known only at run time is "
            "not supported: index it, or loop over it"
        )

    def __len__(self) -> int:
        return operator.index(self.length)

    def __contains__(self, item: Any) -> bool:
        return bool(self.contains(item))

    def __iter__(self) -> Iterator[Any]:
        count, item = self.indexed()
        yield from map(item, range(count if isinstance(count, int) else self.refuse()))
        if self.indexed()[0] != count:
            self.refuse()

    __repr__ = __eq__ = __reduce_ex__ = refuse


class Collection(DynamicContainer):
    """A dict, a set or a deque that is made of lists."""

    original: list[list[Any]] | None = None  # What the parts held, once a real one has been read.

    is_joined = False  # Whether it stands for another on some runs.

    def joined(self, parts: Sequence[GrowingList]) -> Collection:
        """One of the same kind, which a phi has made of these `parts`."""
        self.refuse()

    def discover(self) -> None:
        self.original = [items.entries for items in self.parts]
        for items in self.parts:
            current_context().undo_log.discover_list(items)

    def leaving(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """The function that makes the real container, and its arguments."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and hasattr(type_of(self), name):
            raise UnsupportedError(f"{type_of(self).__name__}.{name} is not supported")
        raise AttributeError(f"{type_of(self).__name__!r} object has no attribute {name!r}")


class GrowingList(DynamicContainer, list[Any]):
    """A program's list. Each of its *entries* is an item, or a `ListChunk` of like items."""

    _stands_for: type = list
    site: Hashable = None  # The expression that made it.

    @property
    def entries(self) -> list[Any]:
        return list.copy(self)

    def replace(self, entries: Sequence[Any]) -> None:
        list.__setitem__(self, slice(None), entries)

    def located(self, at: Size) -> tuple[GrowingList, Size]:
        """The list that holds the item at this position, and its position there."""
        return self, at

    @property
    def has_chunks(self) -> bool:
        return ListChunk in map(type, self.entries)

    @property
    def extent(self) -> Size:
        """The length in the size algebra."""
        return length_of(self.entries)

    @property
    def length(self) -> Any:
        return number(self.extent)

    @property
    def is_indexable(self) -> bool:
        return bool(self._apply("is_indexable"))

    def indexed(self) -> tuple[Size, Callable[[Size], Any]]:
        return self._apply("indexed")  # type: ignore[no-any-return]

    def contains(self, item: Any) -> Any:
        return self._apply("contains", item)

    def _apply(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        return current_context().lists.methods[name](self, *args, **keywords)

    def stand_in(self) -> list[Any]:
        if self.has_chunks:
            self.refuse()
        return [x.stand_in() if hasattr(type(x), "stand_in") else x for x in self]

    def __len__(self) -> int:
        return self._apply("fixed_length") if self.has_chunks else list.__len__(self)

    def __iter__(self) -> Iterator[Any]:
        """Python's own iterator would hand out the chunks that the list gains during a loop."""
        at, stored, has_chunks = 0, -1, False
        while True:
            if stored != (stored := list.__len__(self)) or stored <= LONG or at >= stored - 1:
                has_chunks, stored = self.has_chunks, list.__len__(self)
            if has_chunks and at and not isinstance(self.extent, int):
                current_context().lists.hold_as_worklist(self)
            if at >= (len(self) if has_chunks else stored):
                return
            yield self[at] if has_chunks else list.__getitem__(self, at)
            at += 1

    def __reversed__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self))[::-1] if at < len(self))

    def __contains__(self, item: Any) -> bool:
        return bool(self.contains(item)) if self.has_chunks else list.__contains__(self, item)


class LongTuple(GrowingList):
    """A tuple that is held as data."""

    _stands_for = tuple

    def __getattribute__(self, name: str) -> Any:
        if name in vars(list) and name not in vars(tuple) and not name.startswith("__"):
            raise AttributeError(f"'tuple' object has no attribute {name!r}")
        return super().__getattribute__(name)

    def __setitem__(self, *operands: Any) -> NoReturn:
        raise TypeError("'tuple' object does not support item assignment")

    __delitem__ = __setitem__
    __iadd__ = __imul__ = lambda self, other: NotImplemented  # type: ignore[assignment]
    __hash__ = __repr__ = __lt__ = __le__ = __gt__ = __ge__ = GrowingList.refuse  # type: ignore[assignment]


class ListProxy(GrowingList):
    """A real list, read lazily. Appending does not read it, so a growing log breaks no guard."""

    _stands_for: type = list

    def __init__(self, real: RealList) -> None:
        self.real = real
        self.appended = GrowingList()
        self.original: list[Any] | None = None  # Its entries, once they have been read.
        self._grew_in: set[Any] = set()  # The savepoints that were open at an append.

    def open(self, by_data: bool = False) -> None:
        if self.original is not None:
            return
        context = current_context()
        if any(x in self._grew_in and not x.runs_once for x in context.undo_log.savepoints):
            context.lists.hold_as_data(context.lists.site_of(self))
            raise UnsupportedError(
                "a list grows, and is read, in a loop or branch on run-time values"
            )
        self.original = self.real.entries(by_data)
        context.undo_log.reopen(self.appended, self, self.original)

    @property
    def entries(self) -> list[Any]:
        self.open()
        return list.copy(self)

    def replace(self, entries: Sequence[Any]) -> None:
        self.open()
        super().replace(entries)

    @property
    def extent(self) -> Size:
        is_lazy = self.original is None and self.real.may_be_data
        return self.real.count + self.appended.extent if is_lazy else length_of(self.entries)

    def append(self, item: Any) -> None:
        self._grew_in.update(current_context().undo_log.savepoints)
        list.append(self.appended if self.original is None else self, item)


class TupleProxy(LongTuple, ListProxy):
    """A long real tuple, read lazily."""

    _stands_for = tuple


class HeapList(GrowingList):
    """One of the lists of a `heap`, which `row` picks. Several such objects may be one list."""

    _stands_for = list
    has_chunks = True

    def __init__(self, heap: Heap, row: Any) -> None:
        self.heap, self.row = heap, row

    @property
    def entries(self) -> list[Any]:
        return self.heap.entries(self)

    def replace(self, entries: Sequence[Any]) -> None:
        self.heap.replace(self, list(entries))

    def located(self, at: Size) -> tuple[GrowingList, Size]:
        return self.heap.pool, self.heap.describe(self)[0] + at

    @property
    def extent(self) -> Size:
        return self.heap.describe(self)[1]

    def append(self, item: Any) -> None:
        self.heap.append(self, item)


def entries_of(items: Any) -> list[Any]:
    """The entries of any list or tuple."""
    return items.entries if isinstance(items, GrowingList) else list(items)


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


def _list_method(name: str) -> Callable[..., Any]:
    """Its rule during a capture, and else Python's own method, which must not see a chunk."""

    def method(items: GrowingList, /, *args: Any, **keywords: Any) -> Any:
        if current_region() is not None and name in current_context().lists.methods:
            return items._apply(name, *args, **keywords)
        for operand in (items, *args):
            if isinstance(operand, GrowingList) and operand.has_chunks:
                operand.refuse()
        return vars(list).get(name, lambda *_: NotImplemented)(items, *args, **keywords)

    method.__name__ = name
    return method


for _name in BINARY_METHODS:
    setattr(Collection, _name, Collection.refuse)
for _name in BINARY_METHODS + OTHER_METHODS:
    setattr(ObjectProxy, _name, _special(_name))
    setattr(MaybeNone, _name, _unless_none(_name))
    if _name not in ("__add__", "__radd__", "__iadd__"):
        setattr(DeferredString, _name, DeferredString.refuse)
for _name in [name for name, x in vars(list).items() if isinstance(x, _METHOD_TYPES)] + [
    "__radd__"
]:
    if _name not in {*vars(GrowingList), "__getattribute__", "__init__", "append"}:
        setattr(GrowingList, _name, _list_method(_name))

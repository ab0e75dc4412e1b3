"""The mutable parts of Python objects, each read as a dict and written back from one."""

from __future__ import annotations

import array
import io
import random
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, ClassVar

import numpy as np

Contents = dict[Any, Any]
# How to get a copy of an object's inner state, which compares with `==`, and how to put one back.
Accessors = tuple[Callable[[Any], Any], Callable[[Any, Any], object]]


@dataclass(eq=False)
class Holder:
    """One mutable part of `owner`. `path` is how the user would name that object."""

    owner: Any
    path: str
    is_keyed: ClassVar[bool] = True  # Whether each item has a name of its own.

    def read(self) -> Contents:
        raise NotImplementedError

    def write(self, contents: Contents) -> None:
        raise NotImplementedError

    def path_to(self, key: Any) -> str:
        return f"{self.path}.{key}" if self.path else str(key)


class Items(Holder):
    """A dict's items. A subclass's own methods may do anything, so they are bypassed."""

    def table(self) -> Any:
        return self.owner

    def read(self) -> Contents:
        table = self.table()
        return dict((OrderedDict if isinstance(table, OrderedDict) else dict).items(table))

    def write(self, contents: Contents) -> None:
        table = self.table()
        base: Any = OrderedDict if isinstance(table, OrderedDict) else dict
        if [key for key in self.read() if key in contents] != list(contents):
            base.clear(table)
        for key in self.read().keys() - contents.keys():
            base.__delitem__(table, key)
        for key, value in contents.items():
            base.__setitem__(table, key, value)

    def path_to(self, key: Any) -> str:
        owner, _, last = self.path.rpartition(".")
        if last in ("_modules", "_parameters", "_buffers"):  # A PyTorch module's attributes.
            return f"{owner}.{key}"
        return f"{self.path}[{key!r}]" if isinstance(key, str | int) else f"{self.path}[...]"


class Attributes(Items):
    path_to = Holder.path_to

    def table(self) -> Any:
        if isinstance(self.owner, threading.local):
            return vars(self.owner)
        return object.__getattribute__(self.owner, "__dict__")


class Variables(Items):
    """A dict of values that the user knows by their keys alone."""

    path_to = Holder.path_to


@dataclass(eq=False)
class Globals(Holder):
    """Those of a module's variables that some code names. Other threads may own the rest."""

    names: set[str] = field(default_factory=set)

    def read(self) -> Contents:
        return {name: self.owner[name] for name in sorted(self.names) if name in self.owner}

    def write(self, contents: Contents) -> None:
        for name in self.read().keys() - contents.keys():
            del self.owner[name]
        self.owner.update(contents)


class ClassAttributes(Holder):
    def read(self) -> Contents:
        items = vars(self.owner).items()
        # Python itself adds a few, such as `__annotations__`, when they are first asked for.
        return {name: x for name, x in items if not name.startswith("__") or callable(x)}

    def write(self, contents: Contents) -> None:
        now = self.read()
        for name in now.keys() - contents.keys():
            type.__delattr__(self.owner, name)
        for name, value in contents.items():
            if name not in now or now[name] is not value:
                type.__setattr__(self.owner, name, value)


class SlotAttributes(Holder):
    def read(self) -> Contents:
        contents = {}
        for name, slot in slots_of(type(self.owner)).items():
            with suppress(AttributeError):
                contents[name] = slot.__get__(self.owner)
        return contents

    def write(self, contents: Contents) -> None:
        slots = slots_of(type(self.owner))
        for name in self.read().keys() - contents.keys():
            slots[name].__delete__(self.owner)
        for name, value in contents.items():
            slots[name].__set__(self.owner, value)


def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    members = (x for base in cls.__mro__ if "__slots__" in vars(base) for x in vars(base).items())
    return {name: x for name, x in members if isinstance(x, MemberDescriptorType)}


class Defaults(Holder):
    def read(self) -> Contents:
        return {"__defaults__": self.owner.__defaults__, "defaults": self.owner.__kwdefaults__}

    def write(self, contents: Contents) -> None:
        self.owner.__defaults__, self.owner.__kwdefaults__ = contents.values()

    def path_to(self, key: Any) -> str:
        return f"{self.path}'s defaults"


class Unnamed(Holder):
    is_keyed = False

    def path_to(self, key: Any) -> str:
        return self.path


class Collection(Unnamed):
    """A list, a deque or a set."""

    @property
    def base(self) -> Any:
        return next(cls for cls in (list, deque, set) if isinstance(self.owner, cls))

    def read(self) -> Contents:
        items = self.base.__iter__(self.owner)
        return {id(x): x for x in items} if self.base is set else dict(enumerate(items))

    def write(self, contents: Contents) -> None:
        self.base.clear(self.owner)
        (set.update if self.base is set else self.base.extend)(self.owner, contents.values())

    def path_to(self, key: Any) -> str:
        return self.path if self.base is set else f"{self.path}[{key}]"


class Cell(Unnamed):
    def read(self) -> Contents:
        try:
            return {"": self.owner.cell_contents}
        except ValueError:
            return {}

    def write(self, contents: Contents) -> None:
        self.owner.cell_contents = contents.get("")
        if not contents:
            del self.owner.cell_contents


class ContextVariable(Unnamed):
    def read(self) -> Contents:
        try:
            return {"": self.owner.get()}
        except LookupError:
            return {}

    def write(self, contents: Contents) -> None:
        if contents:  # Only the token from `set` can unset a context variable.
            self.owner.set(contents[""])


@dataclass(eq=False)
class OpaqueState(Unnamed):
    """State that is made of no objects: an array's bytes, or a generator's position."""

    accessors: Accessors

    def read(self) -> Contents:
        return {"": self.accessors[0](self.owner)}

    def write(self, contents: Contents) -> None:
        self.accessors[1](self.owner, contents[""])


@dataclass(frozen=True)
class Saved:
    """A copy of some state, with a `key` to compare it by."""

    key: Any
    state: Any = field(compare=False, repr=False)


def _saved(state: dict[str, Any]) -> Saved:
    def key(item: Any) -> Any:
        if isinstance(item, dict):
            return tuple(map(key, item.values()))
        return item.tobytes() if isinstance(item, np.ndarray) else item

    return Saved(key(state), state)


def _bytes_of(target: Any) -> bytes | None:
    plain = np.asarray(target)
    return plain.tobytes() if plain.flags.writeable and not plain.dtype.hasobject else None


def _fill(target: Any, data: bytes | None) -> None:
    plain = np.asarray(target)
    if data is not None and plain.flags.writeable:
        plain[...] = np.frombuffer(data, plain.dtype).reshape(plain.shape)


def _position(file: Any) -> int | None:
    with suppress(OSError, ValueError):
        return int(file.tell())
    return None


ACCESSORS: Mapping[Any, Accessors] = {
    np.ndarray: (_bytes_of, _fill),
    bytearray | array.array: (lambda x: x[:], lambda x, old: x.__setitem__(slice(None), old)),
    np.random.BitGenerator: (lambda x: _saved(x.state), lambda x, s: setattr(x, "state", s.state)),
    np.random.RandomState: (
        lambda x: _saved(x.get_state(legacy=False)),
        lambda x, saved: x.set_state(saved.state),
    ),
    random.SystemRandom: (lambda x: None, lambda x, state: None),
    random.Random: (random.Random.getstate, random.Random.setstate),
    io.BufferedReader: (_position, lambda file, position: file.seek(position)),
}


def containers_in(value: Any, path: str) -> Iterator[Holder]:
    """The holders that `value` has because of its built-in type."""
    cls = type(value)
    if issubclass(cls, dict):
        yield Items(value, path)
    elif issubclass(cls, list | deque | set):
        yield Collection(value, path)
    elif cls is CellType:
        yield Cell(value, path)
    elif cls is ContextVar:
        yield ContextVariable(value, path)
    elif cls is FunctionType and (value.__defaults__ or value.__kwdefaults__):
        yield Defaults(value, path)


def attributes_of(value: Any, path: str) -> Iterator[Holder]:
    cls = type(value)
    if cls.__dictoffset__ or issubclass(cls, threading.local):
        yield Attributes(value, path)
    if slots_of(cls):
        yield SlotAttributes(value, path)

"""Takes a program's state apart into arrays, numbers and the structure around them, and back.

The state is what lies in the holders that calls change. It ends at any object that was there before
the first call, since that object's own holders are watched too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfuse.capturing.state import holders, libraries
from tenfuse.capturing.state.holders import Contents, Holder
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.patches import VolatileNumber

_Builder: TypeAlias = Callable[[Iterator[Any]], Any]  # Takes as many leaves as it needs.

_VALUES = (
    type(None),
    bool,
    str,
    bytes,
    range,
    complex,
    np.generic,
    np.dtype,
    Enum,
    type,
    ModuleType,
)
_TORCH_VALUES = ("torch.device", "torch.dtype", "torch.layout", "torch.memory_format")


class Structure(NamedTuple):
    """States with equal `key`s differ only in their `leaves`, which are by path."""

    key: Hashable
    leaves: dict[str, Any]
    builders: Sequence[_Builder]
    objects: Container[int]  # The ids of the new objects in it.

    def install(self, leaves: Iterable[Any]) -> None:
        """Puts this state, with other leaves, in the program's own objects."""
        remaining = iter(leaves)
        for build in self.builders:
            build(remaining)


def take_apart(
    contents: Mapping[Holder, Contents], is_leaf: Callable[[Any], bool], original: Container[int]
) -> Structure:
    """The state in which each holder has those `contents`. `original` has the old objects' ids."""
    walker = _Walker(is_leaf, original)
    parts = [walker.holder(holder, held) for holder, held in contents.items()]
    key, builders = tuple(part for part, _ in parts), [build for _, build in parts]
    return Structure(key, walker.leaves, builders, walker.seen)


class _Walker:
    def __init__(self, is_leaf: Callable[[Any], bool], original: Container[int]) -> None:
        self._is_leaf, self._original = is_leaf, original
        self.leaves: dict[str, Any] = {}
        self._paths: Counter[str] = Counter()
        self.seen: dict[int, int] = {}

    def holder(self, holder: Holder, contents: Contents) -> tuple[Hashable, _Builder]:
        if isinstance(holder.owner, set):
            members = frozenset(self._name(item, holder.path) for item in contents.values())
            return members, lambda _: holder.write(contents)
        parts = {key: self._value(item, holder.path_to(key)) for key, item in contents.items()}

        def build(leaves: Iterator[Any]) -> None:
            holder.write({key: make(leaves) for key, (_, make) in parts.items()})

        return tuple(
            (self._name(key, holder.path), part) for key, (part, _) in parts.items()
        ), build

    def _name(self, value: Any, path: str) -> Hashable:
        """Tells apart the values that are kept as they are."""
        cls: Any = type(value)
        if issubclass(cls, tuple):
            return tuple(self._name(item, path) for item in value)
        if issubclass(cls, (int, float, *_VALUES)) or cls is frozenset:
            return cls, id(value) if isinstance(value, type) else repr(value)
        if f"{cls.__module__}.{cls.__name__}" in _TORCH_VALUES:
            return repr(value)
        if id(value) in self._original:
            return id(value)
        if cls is VolatileNumber:  # It refuses any use that matters.
            return cls
        raise StateError([path], f"an engine cannot keep a {cls.__name__}")

    def _value(self, value: Any, path: str) -> tuple[Hashable, _Builder]:
        cls: Any = type(value)
        if cls in (int, float) or self._is_leaf(value):
            self.leaves[path + "'" * self._paths[path]] = value
            self._paths[path] += 1
            return "leaf", next
        if issubclass(cls, tuple):
            items = [self._value(item, f"{path}[{n}]") for n, item in enumerate(value)]
            key = cls, *(part for part, _ in items)
            return key, lambda leaves: _tuple_like(value, [make(leaves) for _, make in items])
        if id(value) in self.seen:
            return ("again", self.seen[id(value)]), lambda _: value
        if id(value) in self._original or not (found := _holders_of(value, path)):
            return self._name(value, path), lambda _: value
        self.seen[id(value)] = len(self.seen)
        parts = [self.holder(holder, holder.read()) for holder in found]

        def build(leaves: Iterator[Any]) -> Any:
            for _, fill in parts:
                fill(leaves)
            return value

        return (cls, getattr(value, "maxlen", None), *(part for part, _ in parts)), build


def _holders_of(value: Any, path: str) -> list[Holder]:
    """The holders of a new object, if they are all that there is to it."""
    cls: Any = type(value)
    if issubclass(cls, (*_VALUES, VolatileNumber, *holders.ACCESSORS)):
        return []
    found = list(holders.containers_in(value, path))
    if callable(value) and not libraries.is_followed(cls.__module__):
        return []  # A closure may hold anything.
    if libraries.has_followed_objects(cls.__module__):
        found += holders.attributes_of(value, path)
    return found


def _tuple_like(example: Any, items: list[Any]) -> Any:
    if all(new is old for new, old in zip(items, example)):
        return example
    return example._make(items) if hasattr(example, "_make") else type(example)(items)

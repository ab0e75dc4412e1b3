"""Takes apart, and puts together again, the containers that hold a program's values."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.proxies import (
    DeferredString,
    DynamicContainer,
    GrowingList,
    ListChunk,
    ObjectProxy,
    type_of,
)
from tenfuse.pytree import Registry
from tenfuse.tracing.trace import current_region
from tenfuse.tracing.wrapper import ArrayWrapper

DICTS = (dict, OrderedDict)


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


class ContainerSpec(NamedTuple):
    """A container without its items."""

    kind: type
    size: int
    # A dict's keys, an object's attribute names, or a `DeferredString`'s function.
    keys: Any = None

    def matches(self, other: ContainerSpec) -> bool:
        """Equality, except that the keys `1`, `1.0` and `True` differ."""
        return self == other and repr(self.keys) == repr(other.keys)

    @property
    def is_mutable(self) -> bool:
        return not issubclass(self.kind, tuple | slice | DeferredString | ArrayWrapper)

    def build(self, items: Sequence[Any]) -> Any:
        """The container as the captured program holds it."""
        if issubclass(self.kind, ArrayWrapper):
            return self.kind(*self.keys, *items)
        if self.kind is DeferredString:
            return DeferredString(self.keys, tuple(items))
        if self.keys is not None and self.kind not in DICTS:
            return ObjectProxy(self.kind, dict(zip(self.keys, items)))
        is_captured = self.kind is list and current_region() is not None
        return GrowingList(items) if is_captured else self.realise(*items)

    def realisable(self) -> ContainerSpec:
        """Refuses a container that holds more than its items, as SciPy's result tuples do."""
        if is_namedtuple(self.kind) and self.kind.__init__ is not object.__init__:  # type: ignore[misc]
            raise UnsupportedError(f"a {self.kind.__name__} cannot leave compiled code")
        return self

    def realise(self, *items: Any) -> Any:
        """Builds the real container, as the caller or a host call gets it."""
        kind: Any = self.kind
        if kind is DeferredString:
            return self.keys(*items)
        if issubclass(kind, ArrayWrapper):
            return kind.realised(*self.keys, *items)
        if kind is slice:
            return slice(*items)
        if is_namedtuple(kind):
            return tuple.__new__(kind, items)
        if self.keys is None:
            return kind(items)
        if kind in DICTS:
            return kind(zip(self.keys, items))
        instance = kind() if kind in (SimpleNamespace, threading.local) else object.__new__(kind)
        store = setattr if kind is threading.local else object.__setattr__
        for name, item in zip(self.keys, items):
            if item is not MISSING:
                store(instance, name, item)
        return instance


def split_container(value: Any) -> tuple[ContainerSpec, list[Any]] | None:
    """The spec and the items of a container; None for anything else."""
    kind, keys = type(value), None
    if isinstance(value, GrowingList) and not value.has_chunks:
        kind, items = type_of(value), value.entries
    elif kind in (tuple, list, set) or is_namedtuple(kind):
        items = list(value)
    elif kind in DICTS:
        keys, items = tuple(value), list(value.values())
    elif kind is slice:
        items = [value.start, value.stop, value.step]
    elif isinstance(value, ArrayWrapper):
        keys, items = (value.description,), value.contents
    elif kind is DeferredString:
        keys, items = value.function, list(value.args)
    elif kind is ObjectProxy and isinstance(value.fields, dict):
        kind, keys, items = value.cls, tuple(value.fields), list(value.fields.values())
    else:
        return None
    return ContainerSpec(kind, len(items), keys), items


CONTAINERS: Registry[ContainerSpec] = Registry(split_container, ContainerSpec.build)
leaves, map_leaves = CONTAINERS.leaves, CONTAINERS.map


def refuse_chunks(value: Any) -> None:
    """Refuses a list that has grown, for a use of `value` that must see every item in it."""
    for leaf in leaves(value):
        if isinstance(leaf, DynamicContainer | ListChunk):
            (GrowingList() if isinstance(leaf, ListChunk) else leaf).refuse()

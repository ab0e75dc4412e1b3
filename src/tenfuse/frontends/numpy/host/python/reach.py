"""Finds what Python could read or change once it is given a real object."""

from __future__ import annotations

import dis
import gc
import io
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.host.emit import RANDOM
from tenfuse.frontends.numpy.host.python.closures import nested_codes
from tenfuse.frontends.numpy.values import libraries

# Compiled code keeps no copy of these objects' state, so it and Python may both use them.
SHARED = (*RANDOM, io.IOBase, logging.Logger, logging.LoggerAdapter)
_TRANSPARENT = (tuple, frozenset, MethodType, BuiltinFunctionType, property)
_TRANSPARENT += (staticmethod, classmethod)  # type: ignore[assignment]
_IsOwn = Callable[[Any], bool]  # Whether a function, a class or a module is the program's.
_CELL = "cell_contents"


@dataclass(eq=False)
class Reach:
    """All that lies behind one object. The code of libraries is not read."""

    objects: dict[int, Any] = field(default_factory=dict)  # The mutable ones, but for arrays.
    # Each array, and whether only a library's object leads to it.
    arrays: list[tuple[Any, bool]] = field(default_factory=list)
    namespaces: set[int] = field(default_factory=set)  # Of globals, classes, functions and cells.
    names: set[str] = field(default_factory=set)  # What the code in it mentions.
    stored: set[tuple[int | None, str]] = field(default_factory=set)  # None for any namespace.
    has_stream: bool = False

    def may_store(self, namespace: Any, name: str) -> bool:
        is_any = id(namespace) in self.namespaces and (None, name) in self.stored
        return is_any or (id(namespace), name) in self.stored

    def may_read(self, namespace: Any, name: str) -> bool:
        return id(namespace) in self.namespaces and (name in self.names or name == _CELL)


def reach_of(root: Any, is_own: _IsOwn) -> Reach:
    reach, seen, waiting = Reach(), dict[int, Any](), [(root, False)]
    for item, is_inside_library in waiting:
        if id(item) in seen:
            continue
        seen[id(item)] = item
        cls = type(item)
        if issubclass(cls, np.ndarray):
            reach.arrays.append((item, is_inside_library))
        else:
            is_inside_library |= cls.__module__ != "builtins" and not is_own(cls)
            parts = _parts(item, reach, is_own)
            waiting += ((x, is_inside_library) for x in parts if type(x) not in (int, float, str))
    return reach


def _parts(item: Any, reach: Reach, is_own: _IsOwn) -> Iterable[Any]:
    """Notes `item` in `reach`, and returns what it leads to."""
    cls = type(item)
    if cls is FunctionType:
        return _named_by(item, reach, is_own) if is_own(item) else ()
    if issubclass(cls, type):
        reach.namespaces.add(id(item))
        return [*vars(item).values(), *item.__bases__] if is_own(item) else ()
    if issubclass(cls, libraries.Wrapper):
        return [item.__wrapped__]
    if issubclass(cls, SHARED):
        reach.has_stream |= issubclass(cls, io.IOBase)
        return ()
    if issubclass(cls, _TRANSPARENT) or cls is CellType:
        return gc.get_referents(item)
    is_namespace = cls is dict and "__builtins__" in item
    if is_namespace or cls in (FrameType, CodeType) or _is_constant(item):
        return ()
    reach.objects[id(item)] = item
    return gc.get_referents(item)


def _is_constant(item: Any) -> bool:
    is_distribution = libraries.is_stable(item) and type(item).__name__.endswith("_gen")
    return is_distribution or libraries.is_literal(item) or libraries.is_fixed(item)


def _named_by(function: FunctionType, reach: Reach, is_own: _IsOwn) -> Iterator[Any]:
    """The globals that a function mentions, also those of the user's other modules."""
    codes = list(nested_codes(function.__code__))
    names = {name for code in codes for name in code.co_names}
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    for step in (x for code in codes for x in dis.get_instructions(code)):
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            home = id(function.__globals__) if step.opname == "STORE_GLOBAL" else None
            reach.stored.add((home, step.argval))
        elif step.opname == "STORE_DEREF" and step.argval in cells:
            reach.stored.add((id(cells[step.argval]), _CELL))
    reach.names |= names
    reach.namespaces |= {id(function), *map(id, cells.values())}
    yield from (*cells.values(), *vars(function).values(), function.__defaults__)
    yield from (function.__kwdefaults__ or {}).values()
    namespaces = [function.__globals__]
    for namespace in namespaces:
        reach.namespaces.add(id(namespace))
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                yield value
            elif is_own(value) and all(vars(value) is not known for known in namespaces):
                namespaces.append(vars(value))

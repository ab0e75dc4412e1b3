"""Finds what Python could read or change once it is given a real object."""

from __future__ import annotations

import dis
import gc
import io
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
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
IsOwn = Callable[[Any], bool]  # Whether a function, a class or a module is the program's.
_CELL = "cell_contents"
_CODE = (FunctionType, BuiltinFunctionType, type, ModuleType)
# A quick search enters the objects of no other libraries, and takes a long container by its start.
_HOLDERS, _FEW_ITEMS = ("builtins", "collections", "functools", "types", "argparse"), 32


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
    codes: set[CodeType] = field(default_factory=set)  # Of the program's functions.
    modules: set[str] = field(default_factory=set)  # Of the libraries whose code it names.
    classes: set[str] = field(default_factory=set)  # The modules of the libraries' objects in it.

    def may_store(self, namespace: Any, name: str) -> bool:
        is_any = id(namespace) in self.namespaces and (None, name) in self.stored
        return is_any or (id(namespace), name) in self.stored

    def may_read(self, namespace: Any, name: str) -> bool:
        return id(namespace) in self.namespaces and (name in self.names or name == _CELL)


def reach_of(root: Any, is_own: IsOwn, is_quick: bool = False) -> Reach:
    reach, seen, waiting = Reach(), dict[int, Any](), [(root, False)]
    for item, is_inside_library in waiting:
        if id(item) in seen:
            continue
        seen[id(item)] = item
        cls = type(item)
        if issubclass(cls, np.ndarray):
            reach.arrays.append((item, is_inside_library))
            if issubclass(cls, np.memmap):
                reach.has_stream = True
                reach.names.add("memmap")
            continue
        is_librarys = cls.__module__ != "builtins" and not is_own(cls)
        is_holder = not is_librarys or libraries.package_of(cls) in _HOLDERS
        if not is_inside_library:
            _note_library(item, reach, is_librarys, is_own)
        if is_quick and not is_holder:
            if not (issubclass(cls, SHARED) or _is_constant(item)):
                reach.objects[id(item)] = item
            continue
        parts = _parts(item, reach, is_own, is_quick)
        is_inside_library |= is_librarys and cls is not partial
        waiting += ((x, is_inside_library) for x in parts if type(x) not in (int, float, str))
    return reach


def _note_library(item: Any, reach: Reach, is_librarys: bool, is_own: IsOwn) -> None:
    if issubclass(type(item), _CODE):
        if not is_own(item):
            reach.modules.add(libraries.module_of(item))
            reach.names |= set() if isinstance(item, ModuleType) else {item.__name__}
    elif is_librarys:
        reach.classes.add(type(item).__module__)


def _parts(item: Any, reach: Reach, is_own: IsOwn, is_quick: bool) -> Iterable[Any]:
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
    if is_quick and cls in (list, tuple, deque, set, dict) and len(item) > _FEW_ITEMS:
        reach.objects[id(item)] = item
        return [*islice(item.values() if cls is dict else item, _FEW_ITEMS)]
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


@lru_cache(1024)
def _mentions(outer: CodeType) -> tuple[set[str], list[dis.Instruction]]:
    """The names in a function, and its stores and imports."""
    codes = list(nested_codes(outer))
    steps = (step for code in codes for step in dis.get_instructions(code))
    kept = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF", "IMPORT_NAME")
    return {x for code in codes for x in code.co_names}, [x for x in steps if x.opname in kept]


def _named_by(function: FunctionType, reach: Reach, is_own: IsOwn) -> Iterator[Any]:
    """The globals that a function mentions, also those of the user's other modules."""
    names, steps = _mentions(function.__code__)
    reach.codes.add(function.__code__)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    for step in steps:
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            home = id(function.__globals__) if step.opname == "STORE_GLOBAL" else None
            reach.stored.add((home, step.argval))
        elif step.opname == "STORE_DEREF" and step.argval in cells:
            reach.stored.add((id(cells[step.argval]), _CELL))
        elif step.opname == "IMPORT_NAME":
            reach.modules.add(step.argval)
    reach.names |= names
    reach.namespaces |= {id(function), *map(id, cells.values())}
    yield from (*cells.values(), *vars(function).values(), function.__defaults__)
    yield from (function.__kwdefaults__ or {}).values()
    namespaces = [function.__globals__]
    for namespace in namespaces:
        reach.namespaces.add(id(namespace))
        for value in (namespace[name] for name in names if name in namespace):
            if not (isinstance(value, ModuleType) and is_own(value)):
                yield value
            elif all(vars(value) is not known for known in namespaces):
                namespaces.append(vars(value))

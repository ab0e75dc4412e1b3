"""All the mutable objects that a program can reach, and what each held at one moment."""

from __future__ import annotations

import functools
import gc
import hashlib
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial, partialmethod
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from tenfuse.capturing.state import holders, libraries
from tenfuse.capturing.state.holders import Accessors, Contents, Holder

ABSENT: Any = object()
BOUND = (MethodType, BuiltinMethodType, MethodWrapperType)
_ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes, range])
MEMO = type(functools.cache(len))
_ALWAYS_CALLED = ("forward", "__call__", "__get", "__set", "__iter__", "__next__", "__e")


class Change(NamedTuple):
    holder: Holder
    path: str
    new: Any  # For a holder whose items have no names, all of its contents.
    stored: list[Any]  # The objects that were not there before.


class Snapshot:
    """Follows containers, attributes, classes, closures and the globals that code names.

    `accessors` adds kinds of object with state inside them. Those are searched no further.
    Nor are the globals that have `ignored` names.
    """

    def __init__(self, accessors: Mapping[Any, Accessors], ignored: Container[str] = ()) -> None:
        self._accessors, self._ignored = {**accessors, **holders.ACCESSORS}, ignored
        self.saved: dict[Holder, Contents] = {}
        self.objects: dict[int, tuple[Any, str]] = {}  # Each object and its path, by its id.
        self.own_code: set[CodeType] = set()  # The user's code, without installed packages.
        self.code: set[CodeType] = set()
        self._roots: list[dict[str, Any]] = []
        self._queue: deque[tuple[Any, str]] = deque()
        self._holders: defaultdict[int, list[Holder]] = defaultdict(list)
        self._globals: dict[int, holders.Globals] = {}
        self._memos: list[tuple[Any, list[int]]] = []
        self._memo_tables: set[int] = set()
        self.unlimited: dict[int, Any] = {}  # Unbounded copies of empty `lru_cache`s, by id.
        self._names: set[str] = set()
        self._uncalled: defaultdict[str, list[tuple[Any, str]]] = defaultdict(list)

    def add(self, roots: dict[str, Any]) -> None:
        """Adds the objects that these variables reach."""
        self._roots.append(roots)
        for name, root in self._hold(holders.Variables(roots, "")).items():
            self._reach(root, name)
        while self._queue:
            self._visit(*self._queue.popleft())

    def again(self) -> Snapshot:
        """A new snapshot of the same roots, as they are now."""
        later = Snapshot(self._accessors, self._ignored)
        later.unlimited = self.unlimited
        for roots in self._roots:
            later.add(roots)
        return later

    def changes(self) -> Iterator[Change]:
        for holder, old, new in self._changed():
            if id(holder.owner) in self._memo_tables and set(map(type, new.values())) <= _ATOMS:
                continue  # A memo of numbers and strings only saves time.
            if not holder.is_keyed:
                stored = [x for key, x in new.items() if x is not old.get(key, ABSENT)]
                yield Change(holder, holder.path, new, stored)
                continue
            for key in {**old, **new}:
                if not _is_same(old.get(key, ABSENT), value := new.get(key, ABSENT)):
                    yield Change(holder, holder.path_to(key), value, [value])

    def keep_registrations(self, modules: Container[str]) -> None:
        """Takes what these new modules have put in registries as having been there all along.

        They are imported only once, and so would not put it back.
        """

        def is_theirs(value: Any) -> bool:
            owner = value if type(value) is FunctionType or isinstance(value, type) else type(value)
            return owner.__module__ in modules

        for _, old, new in list(self._changed()):
            old.update((key, x) for key, x in new.items() if key not in old and is_theirs(x))

    def restore(self) -> None:
        for holder, old, _ in list(self._changed()):
            holder.write(old)
        for memo, held in self._memos:
            if list(map(id, _cache_entries(memo))) != held:
                memo.cache_clear()  # A bounded `lru_cache` cannot forget only some entries.

    def _changed(self) -> Iterator[tuple[Holder, Contents, Contents]]:
        for holder, old in self.saved.items():
            new = holder.read()
            if isinstance(holder, holders.OpaqueState):
                if new != old:
                    yield holder, old, new
            elif len(new) != len(old) or not all(
                map(_is_same, (*new, *new.values()), (*old, *old.values()))
            ):
                yield holder, old, new

    def summary(self, change: Change, before: Snapshot, leaf: Callable[[Any], Any]) -> Hashable:
        """Tells apart the values that a change may store. This snapshot is from after it.

        `leaf` summarises a library's own objects, and gives None for any other.
        """
        seen: dict[int, int] = {}

        def of_contents(holder: Holder, contents: Contents) -> Hashable:
            if isinstance(holder, holders.OpaqueState):
                return leaf(holder.owner) or hashlib.sha256(repr(contents).encode()).digest()
            if isinstance(holder.owner, set):
                return frozenset(map(of, contents.values()))
            return tuple((of(key), of(item)) for key, item in contents.items())

        def of(value: Any) -> Hashable:
            if type(value) in _ATOMS:
                return repr(value)
            if id(value) in before.objects and not isinstance(value, tuple):
                return before.objects[id(value)][1]
            if (known := leaf(value)) is not None:
                return (known,)
            if id(value) in seen:
                return seen[id(value)]
            seen[id(value)] = len(seen)
            held = [of_contents(each, self.saved[each]) for each in self._holders[id(value)]]
            parts = [of(part) for part, _ in _immutable_parts(value, "")]
            text = getattr(value, "__qualname__", "") if held or parts else repr(value)
            return type(value).__qualname__, text if " at 0x" not in text else "", *held, *parts

        return of(change.new) if change.holder.is_keyed else of_contents(change.holder, change.new)

    def _reach(self, value: Any, path: str) -> None:
        if type(value) not in _ATOMS and id(value) not in self.objects:
            self.objects[id(value)] = value, path
            self._queue.append((value, path))

    def _hold(self, holder: Holder) -> Contents:
        contents = self.saved[holder] = holder.read()
        self._holders[id(holder.owner)].append(holder)
        return contents

    def _visit(self, value: Any, path: str) -> None:
        cls = type(value)
        if issubclass(cls, type):
            return self._visit_class(value)
        if issubclass(cls, ModuleType):
            is_own = not libraries.is_installed(name := vars(value).get("__name__"))
            names = list(vars(value)) if is_own and libraries.is_followed(name) else []
            return self._visit_globals(vars(value), [n for n in names if n[:2] != "__"], path)
        for kind, accessors in self._accessors.items():
            if issubclass(cls, kind):
                self._hold(holders.OpaqueState(value, path, accessors))
                return None
        found = list(holders.containers_in(value, path))
        if cls is FunctionType:
            path = self._visit_code(value, path)
        elif cls is MEMO:
            self._visit_memo(value, path)
        if cls is FunctionType or libraries.has_followed_objects(cls.__module__):
            found += holders.attributes_of(value, path)
            self._reach(cls, cls.__name__)
        for holder in found:
            for key, item in self._hold(holder).items():
                if type(item) not in _ATOMS:
                    self._reach(item, holder.path_to(key))
                if type(key) not in _ATOMS:
                    self._reach(key, holder.path_to(key))
        for part, part_path in _immutable_parts(value, path):
            self._reach(part, part_path)
        return None

    def _visit_memo(self, memo: Any, path: str) -> None:
        """An unbounded `lru_cache` is a dict that can be restored, so it replaces an empty one."""
        settings = memo.cache_parameters()
        if settings["maxsize"] is None:
            self._memo_tables.update(id(x) for x in _cache_entries(memo) if type(x) is dict)
            return
        self._memos.append((memo, list(map(id, _cache_entries(memo)))))
        if settings["maxsize"] and not memo.cache_info().currsize:
            unlimited = lru_cache(None, settings["typed"])(memo.__wrapped__)
            self._reach(self.unlimited.setdefault(id(memo), unlimited), path)

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__[1:]:
            self._reach(base, base.__name__)
        if not (libraries.is_followed(cls.__module__) and isinstance(cls.__module__, str)):
            return
        holder = holders.ClassAttributes(cls, cls.__name__)
        for name, item in self._hold(holder).items():
            # Most of a large package is out of reach, behind methods that nothing calls.
            is_called = name in self._names or name.startswith(_ALWAYS_CALLED)
            if is_called or not libraries.is_installed(cls.__module__):
                self._reach(item, holder.path_to(name))
            else:
                self._uncalled[name].append((item, holder.path_to(name)))

    def _visit_code(self, function: FunctionType, path: str) -> str:
        """Returns the name that the function is best known by."""
        module = function.__globals__.get("__name__")
        if not libraries.is_followed(module):
            return path
        code, names = _nested_code(function.__code__)
        self.code.update(code)
        self.own_code.update(() if libraries.is_installed(module) else code)
        for name in set(names) - self._names:
            self._names.add(name)
            for item, item_path in self._uncalled.pop(name, ()):
                self._reach(item, item_path)
        self._visit_globals(function.__globals__, names, "")
        cells = (holders.Cell(cell, "").read().get("") for cell in function.__closure__ or ())
        for held in (*cells, *map(sys.modules.get, names)):  # Its code may import modules.
            if issubclass(type(held), ModuleType):
                self._visit_globals(vars(held), names, vars(held)["__name__"])
        return path if function.__name__ == "<lambda>" else function.__name__

    def _visit_globals(
        self, namespace: dict[str, Any], names: Iterable[str], path: str, around: int = 0
    ) -> None:
        """`names` are variables, or attributes of the modules that those hold."""
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = holders.Globals(namespace, path)
            self.saved[self._globals[id(namespace)]] = {}
        holder = self._globals[id(namespace)]
        is_followed = libraries.is_followed(namespace.get("__name__"))
        has_sources = namespace.get("__name__") in libraries.SOURCES_OF_NUMBERS
        saved, count = self.saved[holder], len(holder.names)
        for name in names:
            if name in self._ignored:
                continue
            value = namespace.get(name, ABSENT)
            if issubclass(type(value), ModuleType):
                if around < 2:
                    self._visit_globals(vars(value), names, holder.path_to(name), around + 1)
            elif name not in holder.names and (is_followed or (has_sources and callable(value))):
                holder.names.add(name)
                if value is not ABSENT:
                    saved[name] = value
                    self._reach(value, holder.path_to(name))
        if len(holder.names) > count:
            self.saved[holder] = dict(sorted(saved.items()))


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in _ATOMS and repr(old) == repr(new))


@lru_cache(maxsize=8192)
def _nested_code(code: CodeType) -> tuple[tuple[CodeType, ...], tuple[str, ...]]:
    """The code with all that is nested in it, and the names that they use."""
    inner = [_nested_code(each) for each in code.co_consts if isinstance(each, CodeType)]
    names = dict.fromkeys([*code.co_names, *(name for _, names in inner for name in names)])
    return (code, *(each for codes, _ in inner for each in codes)), tuple(names)


def _immutable_parts(value: Any, path: str) -> Iterable[tuple[Any, str]]:
    """The parts of an object that cannot be replaced, each with its path."""
    cls = type(value)
    if issubclass(cls, tuple | frozenset):
        items = tuple.__iter__(value) if issubclass(cls, tuple) else value
        return [(item, f"{path}[{n}]") for n, item in enumerate(items)]
    if cls is FunctionType:
        return zip(value.__closure__ or (), value.__code__.co_freevars)
    parts: Iterable[Any] = ()
    if cls in BOUND:
        parts = value.__self__, getattr(value, "__func__", None)
    elif cls in (partial, partialmethod):
        parts = value.func, value.args, value.keywords
    elif cls in (staticmethod, classmethod):
        parts = (value.__func__,)
    elif issubclass(cls, property):
        parts = value.fget, value.fset
    elif issubclass(cls, cached_property):
        parts = (value.func,)
    elif cls is weakref.ref:
        parts = (value(),)
    elif cls is MappingProxyType:
        parts = gc.get_referents(value)
    elif cls is np.random.Generator:
        parts = (value.bit_generator,)
    elif cls is MEMO:
        parts = _cache_entries(value)
    return [(part, path) for part in parts if not issubclass(type(part), ModuleType)]


def _cache_entries(memo: Any) -> list[Any]:
    """The objects in an `lru_cache`. One with no limit keeps them in a plain dict."""

    def is_links(held: Any) -> bool:
        return type(held) is dict and any("lru_list" in type(x).__name__ for x in held.values())

    held = [x for x in gc.get_referents(memo) if type(x) not in _ATOMS and x is not vars(memo)]
    if memo.cache_parameters()["maxsize"] is None:
        return held
    kept = (x for x in held if not (is_links(x) or isinstance(x, type) or _is_empty_or_plain(x)))
    return sorted(kept, key=id)


def _is_empty_or_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(type(x) in _ATOMS or isinstance(x, type) for x in value)
    return type(value) is dict and not value

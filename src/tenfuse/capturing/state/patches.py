"""Patches, for the length of one call, the objects that a snapshot cannot judge or undo.

Clocks and random draws give numbers that refuse to be used, iterators refuse to advance, and lists
that grow note whether they are read.
"""

from __future__ import annotations

import dis
import io
import operator
import os
import random
import secrets
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from functools import cached_property, partial, wraps
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from tenfuse.capturing.state.holders import Collection, Holder, OpaqueState
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.size_keys import SizeKeys
from tenfuse.capturing.state.snapshot import BOUND, MEMO, Snapshot

_CLOCKS = [
    getattr(time, name + unit)
    for name in ("time", "perf_counter", "monotonic", "process_time")
    for unit in ("", "_ns")
]
_SEEDS = [random.seed, random.setstate, np.random.seed, np.random.set_state]
# The range of one draw, from the same arguments as the function takes.
_DRAWS: list[tuple[Any, Callable[..., tuple[Any, Any]]]] = [
    (random.random, lambda: (0.0, 1 - 2**-53)),
    (random.uniform, lambda a, b: (min(a, b), max(a, b))),
    (random.randint, lambda a, b: (a, b)),
    (random.randrange, lambda *limits: (min(range(*limits)[:1]), max(range(*limits)[-1:]))),
    (np.random.rand, lambda: (0.0, 1 - 2**-53)),
    (np.random.random, lambda: (0.0, 1 - 2**-53)),
    (np.random.uniform, lambda low=0.0, high=1.0: (float(low), float(high))),
]
_RANGES = {id(function): limits for function, limits in _DRAWS}
_WRAPPED = {*_RANGES, *map(id, _CLOCKS), *map(id, _SEEDS)}
# These can give new numbers on each call, and change nothing that a snapshot holds.
_ENTROPY = {
    *map(id, (np.random.default_rng, np.random.RandomState, np.random.Generator, random.Random)),
    *map(id, (random.SystemRandom, os.urandom, uuid.uuid4, secrets.randbelow, date, datetime)),
}
_ADDING = {"append", "appendleft", "extend", "add", "update", "__iadd__"}
_NOT_READING = {"__class__", "__new__", "__init__", "__hash__", "__getattribute__", "__setattr__"}


class StatePatches:
    """The patches for the calls that start from one snapshot.

    `logs` has the ids of lists that have grown. What a call adds to such a log is dropped, unless
    the call reads the log too. So no call may read a log that another has dropped from: `read` and
    `dropped` collect their paths.
    """

    def __init__(
        self, snapshot: Snapshot, logs: frozenset[int], read: set[str], dropped: set[str]
    ) -> None:
        self._snapshot, self._logs = snapshot, logs
        self._read, self._dropped = read, dropped
        self._proxies: dict[int, Any] = {}
        self._refusal: StateError | None = None
        self._is_seeded = False
        self._size_keys: SizeKeys | None = None

    @cached_property
    def entropy(self) -> list[str]:
        """The names by which the user's own code could ask for unrepeatable numbers."""
        named = {name for code in self._snapshot.own_code for name in code.co_names}
        paths = (path for key, (_, path) in self._snapshot.objects.items() if key in _ENTROPY)
        return [path for path in paths if path.rpartition(".")[2] in named]

    def refuse(self, path: str, kind: type[StateError] = StateError) -> NoReturn:
        self._refusal = kind([path])  # It is raised again on exit, in case the program catches it.
        raise self._refusal

    @contextmanager
    def installed(self, size_keys: SizeKeys | None = None) -> Iterator[None]:
        """With `size_keys`, caches and tables take run-time sizes as keys."""
        self._size_keys = size_keys
        self._proxies, self._is_seeded, self._refusal = {}, False, None
        wanted = {key for key, (x, _) in self._snapshot.objects.items() if self._proxy(x) is not x}
        holders = [
            holder
            for holder, contents in (self._snapshot.saved.items() if wanted else ())
            if not (
                isinstance(holder, OpaqueState) or wanted.isdisjoint(map(id, contents.values()))
            )
        ]
        originals = {id(self._proxies[key]): self._snapshot.objects[key][0] for key in wanted}
        for holder in holders:
            _replace(holder, self._proxies)
        try:
            yield
        finally:
            if size_keys:
                size_keys.write_back()
            for key in wanted & self._logs:
                self._write_back(*self._snapshot.objects[key])
            for holder in holders:
                _replace(holder, originals)
            if self._refusal:
                raise self._refusal

    def _write_back(self, log: Any, path: str) -> None:
        watched = self._proxies[id(log)]
        contents = Collection(watched, path).read()
        if watched.was_read:
            self._read.add(path)
            Collection(log, path).write(contents)
        elif watched.has_grown:
            self._dropped.add(path)
        if path in self._read & self._dropped:
            self._refusal = StateError([path])

    def _proxy(self, value: Any) -> Any:
        if id(value) in self._proxies:
            return self._proxies[id(value)]
        cls, made = type(value), value
        if id(value) in _WRAPPED:
            made = self._wrapped(value)
        elif cls is MEMO and self._size_keys:
            cached = self._snapshot.unlimited.get(id(value), value)
            made = self._size_keys.memo(cached, value, self._path(value))
        elif issubclass(cls, dict) and self._size_keys:
            made = self._size_keys.table(value, self._path(value))
        elif cls in (staticmethod, classmethod) and type(value.__func__) is MEMO:
            made = cls(self._proxy(value.__func__))
        elif id(value) in self._snapshot.unlimited:
            made = self._snapshot.unlimited[id(value)]
        elif id(value) in self._logs and cls in _WATCHED:
            made = _WATCHED[cls](value, *([value.maxlen] if cls is deque else []))
        elif _is_opaque_iterator(cls) or cls is random.SystemRandom:
            made = _RefusingProxy(partial(self.refuse, self._path(value)))
        elif cls in BOUND and (owner := self._proxy(value.__self__)) is not value.__self__:
            made = getattr(owner, value.__name__)
        elif cls is tuple and any(self._proxy(item) is not item for item in value):
            made = tuple(map(self._proxy, value))
        elif cls is partial:
            function, args = self._proxy(value.func), self._proxy(value.args)
            if function is not value.func or args is not value.args:
                made = partial(function, *args, **value.keywords)
        if made is not value:
            self._proxies[id(value)] = made
        return made

    def _path(self, value: Any) -> str:
        return self._snapshot.objects.get(id(value), (None, "an iterator"))[1]

    def _wrapped(self, function: Any) -> Callable[..., Any]:
        """A number that the program draws but does not depend on must not count as state."""
        snapshot, refuse = self._snapshot, partial(self.refuse, f"{self._path(function)}()")
        callers = snapshot.own_code if function in _CLOCKS else snapshot.code

        @wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            if sys._getframe(1).f_code not in callers:
                return function(*args, **keywords)
            if function in _CLOCKS:
                return VolatileNumber(refuse, function())
            self._is_seeded |= function in _SEEDS
            try:
                low, high = _RANGES[id(function)](*args, **keywords)
            except (KeyError, TypeError, ValueError):
                return function(*args, **keywords)
            if self._is_seeded:
                return function(*args, **keywords)
            return low if low == high else VolatileNumber(refuse, low, low, high)

        return call


def _replace(holder: Holder, replacements: dict[int, Any]) -> None:
    holder.write({key: replacements.get(id(x), x) for key, x in holder.read().items()})


def _is_opaque_iterator(cls: type) -> bool:
    """Whether `cls` is a native iterator. One written in Python has its position in attributes."""
    advance = getattr(cls, "__next__", None)
    return not (advance is None or isinstance(advance, FunctionType) or issubclass(cls, io.IOBase))


class _RefusingProxy:
    def __init__(self, refuse: Callable[[], NoReturn]) -> None:
        self._refuse = refuse

    def __next__(self, *args: Any, **keywords: Any) -> NoReturn:
        self._refuse()

    def __iter__(self) -> _RefusingProxy:
        return self

    def __getattr__(self, name: str) -> Any:
        return self.__next__


class VolatileNumber:
    """A number from `low` to `high` that differs from call to call. It may be stored or printed."""

    __array_ufunc__ = None

    def __init__(
        self, refuse: Callable[[], NoReturn], shown: Any, low: Any = -np.inf, high: Any = np.inf
    ) -> None:
        self.refuse, self._shown, self._limits = refuse, shown, (low, high)

    def _needed(self, *args: Any, **keywords: Any) -> NoReturn:
        self.refuse()

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operands = [*args, *(kwargs or {}).values()]
        nested = (x for each in operands if isinstance(each, list | tuple) for x in each)
        next(x for x in (*operands, *nested) if isinstance(x, cls)).refuse()

    def _compared(self, compare: Callable[[Any, Any], bool], other: Any) -> bool:
        answers = {compare(n, other) for n in self._limits if isinstance(other, int | float)}
        return answers.pop() if len(answers) == 1 else self.refuse()

    def _combined(self, combine: Callable[[Any, Any], Any], other: Any) -> VolatileNumber:
        if not isinstance(other := getattr(other, "_shown", other), int | float):
            self.refuse()
        return VolatileNumber(self.refuse, combine(self._shown, other))

    def __round__(self, digits: int | None = None) -> VolatileNumber:
        return VolatileNumber(self.refuse, round(self._shown, digits))

    def __float__(self) -> float:
        """Serves `"%f" % number`, and refuses any other conversion."""
        caller = sys._getframe(1)
        steps = dis.get_instructions(caller.f_code)
        is_format = any(x.offset == caller.f_lasti and x.argrepr == "%" for x in steps)
        return float(self._shown) if is_format else self.refuse()

    def __format__(self, specification: str) -> str:
        return format(self._shown, specification)

    def __str__(self) -> str:
        return str(self._shown)

    __repr__ = __str__

    __bool__ = __int__ = __index__ = __len__ = __getitem__ = __array__ = __eq__ = __neg__ = _needed
    __mod__ = __floordiv__ = __pow__ = __rpow__ = __abs__ = __hash__ = _needed


def _define_operators() -> None:
    def comparing(compare: Any) -> Any:
        return lambda self, other: self._compared(compare, other)

    def combining(combine: Any) -> Any:
        return lambda self, other: self._combined(combine, other)

    for name in ("lt", "le", "gt", "ge"):
        setattr(VolatileNumber, f"__{name}__", comparing(getattr(operator, name)))
    for name in ("add", "sub", "mul", "truediv"):
        function = getattr(operator, name)
        setattr(VolatileNumber, f"__{name}__", combining(function))
        setattr(
            VolatileNumber, f"__r{name}__", combining(partial(lambda f, a, b: f(b, a), function))
        )


_define_operators()


def _watching(base: type) -> type:
    """A subclass of a collection that notes how it is used."""

    def noting(method: Any, flag: str) -> Any:
        def noted(self: Any, *args: Any, **keywords: Any) -> Any:
            setattr(self, flag, True)
            return method(self, *args, **keywords)

        return noted

    methods = {
        name: noting(method, "has_grown" if name in _ADDING else "was_read")
        for name, method in vars(base).items()
        if callable(method) and name not in _NOT_READING
    }
    return type(base.__name__, (base,), {**methods, "was_read": False, "has_grown": False})


_WATCHED: dict[type, Any] = {base: _watching(base) for base in (list, deque, set)}

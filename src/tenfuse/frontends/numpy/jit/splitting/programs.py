"""A function that is compiled in parts, together with the helpers that its Python calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from tenfuse.driver.compiler import compiling
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.jit.refusals import Refusal
from tenfuse.frontends.numpy.jit.splitting.driver import START, driver_code
from tenfuse.frontends.numpy.jit.splitting.frames import Frame
from tenfuse.frontends.numpy.jit.splitting.outline import Outline
from tenfuse.frontends.numpy.jit.splitting.regions import RegionSettings
from tenfuse.frontends.numpy.jit.splitting.splits import Source, Split
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.user_lines import is_installed

_MOST_PROGRAMS = 64
_MOST_PARTS = 32  # Of a container or an object, that a call is classified by.
_IS_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_Key = tuple[int, int]  # The ids of a function's code and globals.


class SplitPrograms:
    """A program for each kind of call, since types and sizes decide what is best compiled."""

    def __init__(self, settings: RegionSettings) -> None:
        self._settings = settings
        self._programs: dict[Hashable, SplitProgram] = {}
        self._sources: dict[_Key, tuple[Any, Source | None]] = {}

    def known(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> SplitProgram | None:
        return self._programs.get(_kind_of_call(args, kwargs)) if self._programs else None

    def add(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> SplitProgram:
        program, kept = SplitProgram(self._source_of), list(self._programs.items())
        self._programs = dict([*kept[-_MOST_PROGRAMS:], (_kind_of_call(args, kwargs), program)])
        return program

    def discard(self, program: SplitProgram) -> None:
        self._programs = {key: x for key, x in self._programs.items() if x is not program}

    def _source_of(self, function: FunctionType) -> Source | None:
        key, profiler = (id(function.__code__), id(function.__globals__)), self._settings.profiler
        if key not in self._sources:
            source = None
            with suppress(UnsupportedError), profiler.compiling() if profiler else compiling:
                outline = Outline(function)
                source = Source(outline, driver_code(outline), self._settings)
            if profiler and source:
                profiler.watch(source.driver, is_generated=True)
                profiler.watch_crossing(Frame.resumed.__code__)
            self._sources[key] = (function.__code__, function.__globals__), source
        return self._sources[key][1]


class SplitProgram:
    def __init__(self, source_of: Callable[[FunctionType], Source | None]) -> None:
        self.refusals: list[Refusal] = []
        self.reported = 0  # How many of them have been passed on.
        self.volatile = ""  # The name of an argument that would have every call compile again.
        self.calls = 0
        self._source_of, self._package = source_of, ""
        self._splits: dict[_Key, tuple[Any, Split | None]] = {}

    def note(self, refusal: Refusal) -> None:
        self.refusals.append(refusal)

    def start(self, function: Any) -> Any:
        """What to call in place of the outermost function."""
        self.calls += 1
        if self.calls > 1:
            return self.routed(function, set())
        self._package = libraries.package_of(
            inspect.unwrap(getattr(function, "__func__", function))
        )
        routed = self.routed(function, splits := set[Split]())
        for split in splits:
            split.marks.python.update(split.readers(self.volatile, split.statements))
            for refusal in self.refusals:
                split.inherit(refusal)
        return routed

    def routed(self, function: Any, helpers: set[Split]) -> Any:
        """`function`, or a driver for it. Its split is added to `helpers`."""
        kind = type(function)
        if kind is FunctionType:
            if split := self._split_of(function):
                helpers.add(split)
                return function if split.is_idle else _driver(function, split)
            is_solver = libraries.package_of(function) == "scipy"
            return partial(self._solve, function, helpers) if is_solver else function
        if kind is MethodType:
            return MethodType(self.routed(function.__func__, helpers), function.__self__)
        if kind is partial:
            return partial(self.routed(function.func, helpers), *function.args, **function.keywords)
        if kind is type and function.__new__ is object.__new__:
            initialise = inspect.getattr_static(function, "__init__")
            if type(initialise) is FunctionType and self._split_of(initialise):
                return partial(_construct, function, self.routed(initialise, helpers))
        elif type(call := vars(kind).get("__call__")) is FunctionType and self._split_of(call):
            return MethodType(self.routed(call, helpers), function)
        return function

    def _solve(self, solver: Any, helpers: set[Split], /, *args: Any, **keywords: Any) -> Any:
        """Calls a function of SciPy's with drivers for its callbacks, unless it may pickle them."""

        def callback(x: Any) -> Any:
            is_users = type(x) is FunctionType and self._split_of(x) and "workers" not in keywords
            return self.routed(x, helpers) if is_users else x

        return solver(*map(callback, args), **{name: callback(x) for name, x in keywords.items()})

    def _split_of(self, function: FunctionType) -> Split | None:
        code = function.__code__
        key = id(code), id(function.__globals__)
        if key not in self._splits:
            package = libraries.package_of(function)
            is_own = package == self._package or not is_installed(code.co_filename)
            is_users = is_own and libraries.is_users(function) and package != "tenfuse"
            source = (
                self._source_of(function) if is_users and not code.co_flags & _IS_ASYNC else None
            )
            self._splits[key] = (
                (code, function.__globals__),
                Split(source, self) if source else None,
            )
        return None if id(function) in libraries.FAKE_RULES else self._splits[key][1]


def _driver(function: FunctionType, split: Split) -> FunctionType:
    code, start = split.source.driver, CellType(partial(Frame, split))
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    closure = tuple([start if name == START else cells[name] for name in code.co_freevars])
    driver = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    driver.__kwdefaults__, driver.__dict__ = function.__kwdefaults__, function.__dict__
    return driver


def _construct(cls: type, initialise: Any, /, *args: Any, **keywords: Any) -> Any:
    instance: Any = object.__new__(cls)
    if (result := initialise(instance, *args, **keywords)) is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


def _kind_of_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    return *kwargs, *[_kind_of(x, True) for x in (*args, *kwargs.values())]


def _kind_of(value: Any, opens: bool = False) -> Any:
    """A value's type and rough size, and if it `opens` the same for the arrays that it holds."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.ndim, value.size.bit_length() // 3
    if kind is int:
        return kind, value.bit_length() // 4
    if kind is FunctionType:
        return value.__code__
    parts = value.values() if kind is dict else value if kind in (list, tuple) else None
    if parts is None and kind.__dictoffset__:
        parts = getattr(value, "__dict__", {}).values()
    if not (opens and parts):
        return kind
    return kind, *{_kind_of(x) for x in islice(parts, _MOST_PARTS) if type(x) is np.ndarray}

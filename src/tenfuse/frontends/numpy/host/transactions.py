"""Lets a call that has failed half-way run again from its start, with no effect happening twice.

The engine puts the arrays back, and attributes and containers change only when a run has ended.
That leaves random generators, which are rewound, and calls such as `print`, which are skipped.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import BuiltinMethodType, MethodType, ModuleType, NoneType
from typing import Any, TypeAlias

import numpy as np

from tenfuse.frontends.numpy.host.sampling.states import GENERATORS, set_state, state_of
from tenfuse.frontends.numpy.host.sampling.streams import GLOBAL, OpenStreams, bits_of, stream_of
from tenfuse.runtime.contracts import leaves_of
from tenfuse.runtime.program import Array

# The transaction of the compiled call that is running, or that is being run again.
TRANSACTION: ContextVar[Transaction | None] = ContextVar("transaction", default=None)

MOST_RECORDED_BYTES = 2**29
BYTES_PER_RECORD = 512  # An estimate of a record's size without its arrays.
_BYTES_PER_STATE = 2500  # A Mersenne Twister's.

_Restorer: TypeAlias = Callable[[], None]
_METHODS, _NO_INSTANCES = (MethodType, BuiltinMethodType), (ModuleType, NoneType)
_IMMUTABLE = (float, int, complex, np.number, np.bool_, NoneType)
_LEAVES = (np.ndarray, *_IMMUTABLE)


@dataclass(slots=True)
class _Record:
    """What a call did. Where `result` held an array argument, it has a marker from `arguments`."""

    result: Any = None
    # If set, it makes the result of a repeated call from that call's arguments.
    remake: Callable[..., Any] | None = None
    arguments: Sequence[object] = ()
    written: Sequence[tuple[int, Array]] = ()
    generators: Sequence[_Restorer] = ()
    # How it left the generators among its arguments, which a second run may make anew.
    states: Sequence[Any] = ()
    error: Exception | None = None


def _key(function: Any) -> Hashable:
    """What identifies a function in every run. A bound method is a new object each time."""
    if type(function) in _METHODS and not isinstance(function.__self__, _NO_INSTANCES):
        return id(function.__self__), getattr(function, "__name__", None)
    return id(function)


@dataclass
class History:
    """The calls with effects that have been made, by the `_key` of their function."""

    made: dict[Hashable, int] = field(default_factory=dict)
    # How many of each function's calls the present run has come to.
    reached: dict[Hashable, int] = field(default_factory=dict)
    records: dict[tuple[Hashable, int], _Record] = field(default_factory=dict)
    nbytes: int = 0
    # What to close if the call raises in the end, such as progress bars, by their `id`.
    unclosed: dict[int, Any] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return self.nbytes <= MOST_RECORDED_BYTES

    def is_ahead(self, function: Any) -> bool:
        """Whether the present run's next call of `function` has been made already."""
        key = _key(function)
        return self.reached.get(key, 0) < self.made.get(key, 0)

    def reach(self, function: Any) -> tuple[tuple[Hashable, int], bool]:
        """Counts a call. Returns the key of its record, and whether it has been made already."""
        key = _key(function)
        number = self.reached.get(key, 0)
        self.reached[key] = number + 1
        if not (is_repeat := number < self.made.get(key, 0)):
            self.made[key] = number + 1
        return (key, number), is_repeat


class Transaction:
    """One compiled call. `objects` are those that its host calls use, by their slots."""

    # Most calls need few of the attributes, so each is made at its first use.
    depth = 0  # How many runs have been taken back.
    # Code that unwinds sets this as it raises. It stores the state at that point.
    unwind: Callable[[dict[str, Any]], None] | None = None
    streams: OpenStreams | None = None  # The generators that native code draws from.
    _start: Iterable[tuple[Hashable, int]] = ()

    def __init__(self, objects: dict[int, Any]) -> None:
        self.objects = objects
        self._generators: dict[int, tuple[Any, _Restorer]] = {}
        if outer := TRANSACTION.get():
            self.history, self.depth = outer.history, outer.depth + 1
            self._start = list(self.history.reached.items())

    @cached_property
    def history(self) -> History:
        return History()

    @cached_property
    def watched(self) -> set[Hashable]:
        return set()

    @cached_property
    def entered(self) -> list[Any]:
        """The context managers that the run is inside, which a second run enters for itself."""
        return []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, *_: object) -> None:
        """If the call raises, closes what the eager call's `with` and `for` statements would."""
        if self.streams:
            self.streams.close()
        if kind is not None:
            self._leave_managers()
            while self.history.unclosed and not self.depth:
                self.history.unclosed.popitem()[1].close()

    def _leave_managers(self) -> None:
        while self.entered:
            self.entered.pop().__exit__(None, None, None)

    def watch(self, call: Hashable, generators: Iterable[Any]) -> None:
        """Notes the states of the generators that `call` is about to draw from."""
        self.watched.add(call)
        for generator in generators:
            if id(generator) not in self._generators:
                self._generators[id(generator)] = generator, restorer(generator)

    def open_outer(self, generator: Any) -> Array:
        """Lets native code draw from a generator from outside. Returns its record's address."""
        stream, self.streams = stream_of(generator), self.streams or OpenStreams()
        self.streams.open(stream, stream)
        if id(generator) not in self._generators:
            self._generators[id(generator)] = generator, stream.restorer()
        return stream.address

    def once(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        keywords: dict[str, Any],
        written: Sequence[Array] = (),
    ) -> Any:
        """Makes a call that changes the arrays `written`, or repeats what it did the first time."""
        if self.streams and self.streams.held:
            with self.streams.released():
                return self.once(function, args, keywords, written)
        history = self.history
        key, is_repeat = history.reach(function)
        if is_repeat:
            return _repeated(history.records.get(key, _Record()), args, keywords)
        try:
            result = _outside(function, args, keywords)
        except Exception as error:
            history.records[key] = replace(self._record(None, args, keywords, written), error=error)
            raise
        if history.is_whole:
            history.records[key] = self._record(result, args, keywords, written)
        return result

    def effect(
        self,
        function: Any,
        args: Sequence[Any],
        keywords: dict[str, Any],
        through: Callable[..., Any] | None = None,
        remake: Callable[..., Any] | None = None,
    ) -> Any:
        """`once`, for a call that changes no array and no generator. It keeps only the result.

        `through` makes the call in the place of `function`. A repeated call gives the result
        itself, or else `remake(result, *args, **keywords)`.
        """
        history = self.history
        key, is_repeat = history.reach(function)
        if is_repeat:
            return _repeated(history.records.get(key, _Record()), args, keywords)
        try:
            result = _outside(through or function, args, keywords)
        except Exception as error:
            history.records[key] = _Record(error=error)
            raise
        if result is not None and history.is_whole:
            history.nbytes += BYTES_PER_RECORD
            history.records[key] = _Record(result, remake)
        return result

    def _record(
        self, result: Any, args: Sequence[Any], keywords: dict[str, Any], written: Sequence[Array]
    ) -> _Record:
        history = self.history
        given = _among(GENERATORS, args, keywords)
        history.nbytes += BYTES_PER_RECORD + _BYTES_PER_STATE * (len(given) + len(self._generators))
        is_number = isinstance(result, _IMMUTABLE)
        if written or not is_number:
            history.nbytes += sum(x.nbytes for x in _among(np.ndarray, [result, written], {}))
        if not history.is_whole:
            history.records.clear()
        if is_number and not (written or given or self._generators):
            return _Record(result)
        arrays, changed = _among(np.ndarray, args, keywords), set(map(id, written))
        markers = {id(array): object() for array in arrays}
        return _Record(
            _copied(result, dict(markers)),
            None,
            [markers[id(array)] for array in arrays],
            [(n, array.copy()) for n, array in enumerate(arrays) if id(array) in changed],
            [restorer(generator) for generator, _ in self._generators.values()],
            [state_of(generator) for generator in given],
        )

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Rewinds the generators and the history, for a second run inside this context."""
        self._leave_managers()
        if self.streams:
            self.streams.close()
        for _, restore in reversed(self._generators.values()):
            restore()
        self.history.reached = dict(self._start)
        token = TRANSACTION.set(self)
        try:
            yield
        finally:
            TRANSACTION.reset(token)


def _outside(function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Makes a call that no transaction covers, since it is not made again."""
    token = TRANSACTION.set(None)
    try:
        return function(*args, **keywords)
    finally:
        TRANSACTION.reset(token)


def generators_released() -> AbstractContextManager[None]:
    """A context for Python that may use the run's generators, or wait for a thread that does."""
    transaction = TRANSACTION.get()
    return transaction.streams.released() if transaction and transaction.streams else nullcontext()


def _among(kinds: Any, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """The arguments, and the items in them, that are of these classes."""
    found = []
    for item in (*args, *keywords.values()):
        if isinstance(item, kinds):
            found.append(item)
        elif not isinstance(item, _LEAVES):
            found += [x for x in leaves_of(item) if isinstance(x, kinds)]
    return found


def _copied(result: Any, replacements: dict[int, Any]) -> Any:
    """A deep copy, except of an exception, whose constructor a copy would run again."""
    if type(result) is np.ndarray and not (result.dtype.hasobject or id(result) in replacements):
        return result.copy("K")
    return result if isinstance(result, BaseException) else copy.deepcopy(result, replacements)


def _repeated(record: _Record, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if record.remake:
        return record.remake(record.result, *args, **keywords)
    arrays = _among(np.ndarray, args, keywords)
    for position, contents in record.written:
        arrays[position][...] = contents
    for restore in record.generators:
        restore()
    for generator, state in zip(_among(GENERATORS, args, keywords), record.states):
        set_state(generator, state)
    if record.error:
        raise record.error
    return _copied(record.result, dict(zip(map(id, record.arguments), arrays)))


def restorer(generator: Any) -> _Restorer:
    """A function that gives `generator` its present state back. The global one is `np.random`.

    The module `warnings` stands for its filters, which are rewound in the same way.
    """
    if generator is warnings:
        return partial(_set_filters, list(warnings.filters))
    generator = GLOBAL if generator is np.random else generator
    if bits_of(generator):
        return stream_of(generator).restorer()
    if isinstance(generator, np.random.SeedSequence):
        return partial(generator.__setstate__, generator.__reduce__()[2])  # type: ignore[attr-defined]
    return partial(set_state, generator, state_of(generator))


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()  # It also makes Python forget the warnings that it has shown.
    warnings.filters.extend(filters)  # type: ignore[attr-defined]

"""Lets a call that has failed half-way run again from its start, with no effect happening twice.

The engine puts the arrays back, and attributes and containers change only when a run has ended.
That leaves random generators, which are rewound, and calls such as `print`, which are skipped.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfuse.runtime.contracts import leaves_of
from tenfuse.runtime.program import Array

# The transaction of the compiled call that is running, or that is being run again.
TRANSACTION: ContextVar[Transaction | None] = ContextVar("transaction", default=None)

MOST_RECORDED_BYTES = 2**29
BYTES_PER_RECORD = 512  # An estimate of a record's size without its arrays.

_Restorer: TypeAlias = Callable[[], None]


class _Record(NamedTuple):
    """What a call did. Where `result` held an array argument, it has a marker from `arguments`."""

    result: Any = None
    arguments: Sequence[object] = ()
    written: Sequence[tuple[int, Array]] = ()
    generators: Sequence[_Restorer] = ()
    error: Exception | None = None


@dataclass
class History:
    """The calls with effects that have been made, by the `id` of their function."""

    made: Counter[int] = field(default_factory=Counter)
    # How many of each function's calls the present run has come to.
    reached: Counter[int] = field(default_factory=Counter)
    records: dict[tuple[int, int], _Record] = field(default_factory=dict)
    nbytes: int = 0

    @property
    def is_whole(self) -> bool:
        return self.nbytes <= MOST_RECORDED_BYTES

    def is_ahead(self, function: Any) -> bool:
        """Whether the present run's next call of `function` has been made already."""
        return self.reached[id(function)] < self.made[id(function)]


class Transaction:
    """One compiled call. `objects` are those that its host calls use, by their slots."""

    def __init__(self, objects: dict[int, Any]) -> None:
        self.objects, outer = objects, TRANSACTION.get()
        self.history: History = outer.history if outer else History()
        self.depth: int = outer.depth + 1 if outer else 0  # How many runs have been taken back.
        # Code that unwinds sets this as it raises. It stores the state at that point.
        self.unwind: Callable[[dict[str, Any]], None] | None = None
        self.watched: set[Hashable] = set()
        self._start = dict(self.history.reached)
        self._generators: dict[int, tuple[Any, _Restorer]] = {}

    def watch(self, call: Hashable, generators: Iterable[Any]) -> None:
        """Notes the states of the generators that `call` is about to draw from."""
        self.watched.add(call)
        for generator in generators:
            if id(generator) not in self._generators:
                self._generators[id(generator)] = generator, _restorer(generator)

    def once(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        keywords: dict[str, Any],
        written: Sequence[Array] = (),
    ) -> Any:
        """Makes a call that changes the arrays `written`, or repeats what it did the first time."""
        history, key = self.history, (id(function), self.history.reached[id(function)])
        is_repeat = history.is_ahead(function)
        history.reached[id(function)] += 1
        if is_repeat:
            return _repeated(history.records.get(key, _Record()), _arrays_in(args, keywords))
        history.made[id(function)] += 1
        token = TRANSACTION.set(None)
        try:
            result = function(*args, **keywords)
        except Exception as error:
            history.records[key] = self._record(None, args, keywords, written)._replace(error=error)
            raise
        finally:
            TRANSACTION.reset(token)
        if function is not print and history.is_whole:
            history.records[key] = self._record(result, args, keywords, written)
        return result

    def _record(
        self, result: Any, args: Sequence[Any], keywords: dict[str, Any], written: Sequence[Array]
    ) -> _Record:
        arrays, changed = _arrays_in(args, keywords), set(map(id, written))
        markers = {id(array): object() for array in arrays}
        self.history.nbytes += BYTES_PER_RECORD
        self.history.nbytes += sum(x.nbytes for x in _arrays_in([result, written], {}))
        if not self.history.is_whole:
            self.history.records.clear()
        return _Record(
            _copied(result, dict(markers)),
            [markers[id(array)] for array in arrays],
            [(n, array.copy()) for n, array in enumerate(arrays) if id(array) in changed],
            [_restorer(generator) for generator, _ in self._generators.values()],
        )

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Rewinds the generators and the history, for a second run inside this context."""
        for _, restore in reversed(self._generators.values()):
            restore()
        self.history.reached = Counter(self._start)
        token = TRANSACTION.set(self)
        try:
            yield
        finally:
            TRANSACTION.reset(token)


def _arrays_in(args: Sequence[Any], keywords: dict[str, Any]) -> list[Array]:
    return [x for x in leaves_of([args, keywords]) if isinstance(x, np.ndarray)]


def _copied(result: Any, replacements: dict[int, Any]) -> Any:
    """A deep copy, except of an exception, whose constructor a copy would run again."""
    return result if isinstance(result, BaseException) else copy.deepcopy(result, replacements)


def _repeated(record: _Record, arrays: Sequence[Array]) -> Any:
    for position, contents in record.written:
        arrays[position][...] = contents
    for restore in record.generators:
        restore()
    if record.error:
        raise record.error
    return _copied(record.result, dict(zip(map(id, record.arguments), arrays)))


def _restorer(generator: Any) -> _Restorer:
    """A function that gives `generator` its present state back. The global one is `np.random`."""
    if isinstance(generator, np.random.SeedSequence):
        return partial(generator.__setstate__, generator.__reduce__()[2])  # type: ignore[attr-defined]
    if hasattr(generator, "get_state"):
        return partial(generator.set_state, generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return partial(setattr, bits, "state", bits.state)

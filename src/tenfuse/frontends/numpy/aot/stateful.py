"""A NumPy program whose state the engine keeps.

A capture finds the state of its phase in the program's own objects, and leaves its stores in
proxies. Those are then made in the real objects, for the state machine to see, and undone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from tenfuse.capturing.state import holders
from tenfuse.capturing.state.holders import Contents, Holder
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.machine import Library, Restart, StateMachine, Step
from tenfuse.capturing.state.snapshot import Snapshot
from tenfuse.decompositions.basics import cast
from tenfuse.frontends.numpy.aot.generators import keep_generators
from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
from tenfuse.frontends.numpy.values.containers import split_container
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.libraries import is_fixed, is_literal
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import DeferredString, MaybeNone, MaybeUnbound
from tenfuse.frontends.numpy.values.unions import UnionValue
from tenfuse.ir.graph import Value
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake
from tenfuse.weights.folding import contents

_Answers = Mapping[Hashable, bool]
_Change = Callable[[Contents], Contents]


def _is_leaf(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biufc"
    return isinstance(value, Fake)


def _memory(array: Any) -> Hashable | None:
    if not isinstance(array, np.ndarray):
        return None
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array)


class FunctionState:
    def __init__(self, function: Any) -> None:
        self.snapshot = snapshot = Snapshot({})
        snapshot.add({"self": getattr(function, "__self__", function), "function": function})
        library = Library(_is_leaf, lambda array: array, _memory)
        self.machine = StateMachine(snapshot, frozenset(snapshot.objects), library)
        self.used: dict[int, Any] = {}  # The arrays that calls use, by id.
        self.written: dict[int, ValueSource] = {}  # Those that they write in place.
        # The ids of the lists that some call reads. What is appended to any other is dropped.
        self.read_lists: set[int] = set()

    def require_apart(self) -> None:
        """Refuses an array that is written, if a call uses another with the same memory."""
        for source, other in product(self.written.values(), self.used.values()):
            if other is not source.value and np.shares_memory(other, source.value):
                raise StateError([source.path], "it shares its memory with another array")


class _UndecidedError(Exception):
    """What a call stores has a type that depends on `flag`."""

    def __init__(self, question: Hashable, flag: Any) -> None:
        self.question, self.flag = question, flag


class NumpyStep:
    """Runs one capture of a phase in an interpreter."""

    def __init__(self, state: FunctionState, step: Step, context: Interpreter) -> None:
        self._state, self._step, self._context = state, step, context

    @contextmanager
    def running(self) -> Iterator[None]:
        """The program must run inside this, and `end` be called there."""
        self._context.inputs.contents_of_frozen = self._contents_of_frozen
        try:
            self._step.begin(lambda fake, example: fake, self._memory)
            yield
        except Exception:
            self._note([])  # It may have failed on the old contents of an array that it writes.
            raise
        finally:
            self._state.snapshot.restore()

    def _contents_of_frozen(self, source: ValueSource, constant: Value) -> Value:
        if id(source.value) not in self._state.written:
            return constant
        return self._step.kept(id(source.value), source.path, contents(constant))

    def _memory(self, leaf: Any) -> Hashable | None:
        if type(leaf) is not FakeArray:
            return _memory(leaf)
        frozen = self._context.inputs.frozen
        reals = (_memory(source.value) for source, storage, _ in frozen if storage is leaf.storage)
        return next(reals, leaf.storage)

    def _contents(self, leaf: Any) -> Any:
        if id(leaf) not in self._state.written:
            return leaf
        path = self._state.written[id(leaf)].path
        return self._context.sources.lift(self._context.guards.fixed(leaf, path))

    def _written(self) -> list[tuple[ValueSource, Value, Value]]:
        frozen = self._context.inputs.frozen
        return [(x, first, each.value) for x, each, first in frozen if each.value is not first]

    def _note(self, changed: list[Holder]) -> None:
        state = self._state
        new = [source for source, _, _ in self._written() if id(source.value) not in state.written]
        state.written.update((id(source.value), source) for source in new)
        state.used.update((id(x.value), x.value) for x, _, _ in self._context.inputs.frozen)
        state.require_apart()
        state.machine.note(changed, [_memory(source.value) for source in new])
        if new:
            raise Restart

    def end(self) -> None:
        state, sources = self._state, self._context.sources
        self._note([])
        lists = (sources.source_of(items) for items in sources.lists if items.original is not None)
        read = {id(source.value) for source in lists if source}
        if new := (read & state.snapshot.objects.keys()) - state.read_lists:
            state.read_lists |= new
            raise Restart
        for _, parameter, final in self._written():
            self._step.write(parameter, final)
        keep_generators(self._context, self._step)
        self._end_given({})

    def _end_given(self, answers: _Answers) -> None:
        try:
            stores = list(self._stores(_Realiser(self._context, answers)))
        except _UndecidedError as open_:
            cases = ({**answers, open_.question: truth} for truth in (True, False))
            return self._step.fork(open_.flag, *(partial(self._end_given, each) for each in cases))
        for holder, change in stores:
            holder.write(change(holder.read()))
        self._note([change.holder for change in self._state.snapshot.changes()])
        return self._step.end(Library(_is_leaf, self._contents, self._memory))

    def _stores(self, real: Callable[[Any, str], Any]) -> Iterator[tuple[Holder, _Change]]:
        """What the call has stored, by holder."""
        sources = self._context.sources
        for fields in sources.namespaces:
            changes = {} if fields.owner.is_argument else dict(fields.changes())
            values = {name: real(new, fields.label(name)) for name, new in changes.items()}
            for name, value in values.items():
                holder, key = self._holder_of(fields.owner, name, fields.label(name))
                yield holder, partial(_with_item, key, value)
        for now, before in sources.dicts:
            owner = sources.source_of(now)
            is_same = [*now] == [*before] and all(now[key] is before[key] for key in now)
            if owner and not (owner.is_argument or is_same):
                items = {key: real(x, f"{owner.path}[{key!r}]") for key, x in now.items()}
                present = {key: x for key, x in items.items() if x is not MISSING}
                yield holders.Items(self._known(owner), owner.path), partial(_instead, present)
        for proxy in sources.lists:
            owner = sources.source_of(proxy)
            if not owner or owner.is_argument:
                continue
            known, is_touched = id(owner.value), proxy.original is not None or proxy.appended
            is_log = known in self._state.snapshot.objects and known not in self._state.read_lists
            if is_touched and not is_log:
                proxy.open()
                if [*map(id, list.__iter__(proxy))] == [*map(id, proxy.original or ())]:
                    continue
                entries = {n: real(x, owner.path) for n, x in enumerate(list.__iter__(proxy))}
                yield holders.Collection(self._known(owner), owner.path), partial(_instead, entries)

    def _known(self, owner: ValueSource) -> Any:
        """The object, which must be one whose changes are seen and undone."""
        if not self._step.watches(owner.value):
            raise StateError([owner.path], "it lies in a library")
        return owner.value

    def _holder_of(self, owner: ValueSource, name: str, path: str) -> tuple[Holder, str]:
        value = owner.value
        for holder in self._state.snapshot.saved:
            if holder.owner is value and name in getattr(holder, "names", ()):
                return holder, name
        self._known(owner)
        if isinstance(value, type):
            return holders.ClassAttributes(value, path), name
        if isinstance(value, dict):
            raise StateError([path], "it lies in a library")
        if name == "cell_contents" and not hasattr(value, "__dict__"):
            return holders.Cell(value, path), ""
        is_slot = name in holders.slots_of(type(value))
        return (holders.SlotAttributes if is_slot else holders.Attributes)(value, path), name


def _with_item(key: str, value: Any, old: Contents) -> Contents:
    return {name: x for name, x in (old | {key: value}).items() if x is not MISSING}


def _instead(new: Contents, old: Contents) -> Contents:
    return new


class _Realiser:
    """Gives real objects for the proxies of a capture. Fake arrays and numbers stay."""

    def __init__(self, context: Interpreter, answers: _Answers) -> None:
        self._sources, self._answers = context.sources, answers
        self._made: dict[int, Any] = {}

    def _holds(self, question: Hashable, flag: Any) -> bool:
        if question not in self._answers:
            raise _UndecidedError(question, flag)
        return self._answers[question]

    def __call__(self, value: Any, path: str) -> Any:
        source = value.source if isinstance(value, OpaqueObject) else self._sources.source_of(value)
        if source and not source.is_argument:
            return source.value
        if isinstance(value, MaybeNone | MaybeUnbound):
            absent = None if isinstance(value, MaybeNone) else MISSING
            return self(value.value, path) if self._holds(id(value.flag), value.flag) else absent
        if isinstance(value, UnionValue):
            return self._narrowed(value)
        if value is MISSING or _is_leaf(value) or is_literal(value) or is_fixed(value):
            return value
        if isinstance(value, DeferredString) or not (parts := split_container(value)):
            raise StateError([path], "an engine cannot keep such a value")
        if id(value) not in self._made:
            self._made[id(value)] = MISSING
            self._made[id(value)] = parts[0].realise(*(self(item, path) for item in parts[1]))
        if self._made[id(value)] is MISSING:
            raise StateError([path], "it holds itself")
        return self._made[id(value)]

    def _narrowed(self, number: Any) -> Any:
        types, tag = number.union
        others = enumerate(types[:-1])
        kind = next((t for n, t in others if self._holds((id(tag), n), tag == n)), types[-1])
        wide = FakeScalar.holding(number.value)
        narrow = cast(wide if np.dtype(kind).kind == "c" else wide.real, np.dtype(kind)).value
        return FakeScalar.holding(narrow) if issubclass(kind, np.generic) else FakeNumber(narrow)

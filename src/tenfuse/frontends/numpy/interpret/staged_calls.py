"""Captures a recursive function's body once, with a `Call` wherever it calls itself.

As with a loop, the body is captured again until its phis stop widening. What it changes outside
itself is threaded through each call. The arguments have phis on the way in, and the result on the
way out. A path goes no further than a call whose types are not settled yet.

An array that is neither the same in all calls nor a slice of one is passed as a copy. If the
function writes it, it comes back as a further result, and the caller stores that.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

from tenfuse.decompositions.basics import check
from tenfuse.errors import CaughtError, UnsupportedError
from tenfuse.frontends.numpy.interpret.branches import Jump
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.values.aliases import AliasLink, AliasTarget
from tenfuse.frontends.numpy.values.joins import (
    IncomingState,
    Join,
    Relation,
    equal_sizes_of,
    with_flags,
)
from tenfuse.frontends.numpy.values.list_phi import GrowingListPhi
from tenfuse.frontends.numpy.values.locations import (
    DEAD,
    ContainerContents,
    Location,
    StorageContents,
    temporary,
)
from tenfuse.frontends.numpy.values.phi import ArrayPhi, as_value
from tenfuse.frontends.numpy.values.window_phi import WindowPhi
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import OPEN
from tenfuse.ir.sizes import LARGEST_SIZE, Symbol
from tenfuse.ops.calls import Call, Function
from tenfuse.passes.recursion import call_as_loop
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.storage import Storage

_MOST_PASSES = 24
_TOO_DEEP = "maximum recursion depth exceeded"
_CAUGHT = "a recursion is too deep inside a try statement: limit its depth yourself"


class Abandon(BaseException):
    """Gives up the present way of capturing the outermost call of `function`."""

    def __init__(self, function: FunctionType, obstacle: Exception | None = None) -> None:
        self.function, self.obstacle = function, obstacle


@dataclass
class _Crossing:
    """The way into the function, or out of it."""

    join: Join
    relations: list[Relation] = field(default_factory=list)
    paths: list[IncomingState] = field(default_factory=list)
    types: tuple[ArrayType, ...] | None = None

    def flatten(self, state: Mapping[Location, Any]) -> tuple[list[Value], bool]:
        """The values that carry `state`, and whether all that was known of them still holds."""
        path, equal_sizes = self.join.flatten(state), self.paths and equal_sizes_of(self.paths)
        new = [relation for relation in path.flags if relation not in self.relations]
        self.relations += new
        self.paths.append(path)
        values = list(map(as_value, with_flags(path, self.relations)))
        holds = self.types is not None and not new and equal_sizes == equal_sizes_of(self.paths)
        self.types = tuple(value.type for value in values)
        return values, holds

    def build(self, values: Sequence[Value]) -> list[FakeArray]:
        return self.join.build(values, self.relations, equal_sizes_of(self.paths))


class StagedRecursion:
    def __init__(
        self,
        function: FunctionType,
        roots: Sequence[Location],
        limit: Any,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> None:
        self.interpreter, self.function, self.limit = current_interpreter(), function, limit
        self.source = self.interpreter.locate()
        self.signature = inspect.signature(function, follow_wrapped=False)
        self.names, given = self._bound(args, keywords)
        names = [*self.signature.parameters, *["an argument"] * len(given)]
        self.arguments: list[Location] = [
            temporary(name, value) for name, value in zip(names, given)
        ]
        self.result = temporary("the result")
        # Where each argument's last contents come back, should it be a copy that is written.
        self.lasts = {x: temporary(name) for name, x in zip(names, self.arguments)}
        self.own = [*self.arguments, self.result, *self.lasts.values()]
        self.roots = [*roots, *self.own]
        self.threaded: dict[Location, list[Any]] = {}  # The values of each location that changes.
        self.given: dict[Location, list[Any]] = {x: [x.get()] for x in self.arguments}
        self.returned: list[Any] = []
        # For each path, the argument that it returns, or None if that is another value.
        self.handed_back: set[Location | None] = set()
        # For each copy that is written, the location and the values of its last contents.
        self.written: dict[Location, Location] = {}
        self.contents: dict[Location, list[Any]] = {}
        self.lent: set[Storage] = set()  # What the arrays that are passed as copies lie in.
        self.borrows: set[int] = set()  # The arrays on the way out that may be among those.
        self.first_symbol = len(self.interpreter.symbols)
        self.inner: set[Symbol] = set()  # The symbols that mean nothing in another call.

    def _bound(self, args: Any, keywords: Any) -> tuple[list[str], list[Any]]:
        bound = self.signature.bind(*args, **keywords)
        bound.apply_defaults()
        return list(bound.kwargs), [*bound.args, *bound.kwargs.values()]

    def run(self, must_be_exact: bool) -> Any:
        """Makes the outermost call. If it `must_be_exact`, its result may be no unknown view."""
        self.savepoint = self.interpreter.undo_log.open(self.roots)
        try:
            return self._converge(must_be_exact)
        except Exception as error:
            raise Abandon(self.function, error) from None
        finally:
            self.savepoint.release()

    def _converge(self, must_be_exact: bool) -> Any:
        before = self.savepoint.before
        self.entry, self.exit = map(_Crossing, self._joins())
        for _ in range(_MOST_PASSES):
            operands, _ = self._enter(before)
            self.is_settled = True
            self._pass()
            if self.is_settled:
                break
            entry, exit_ = self._joins()
            if (entry, exit_) != (self.entry.join, self.exit.join):
                self.entry, self.exit = _Crossing(entry), _Crossing(exit_)
                self.borrows.clear()
        else:
            raise UnsupportedError("the types of its arguments or results keep changing")
        if any(StorageContents(storage) in self.threaded for storage in self.lent):
            raise UnsupportedError("it writes an array, and passes on a part that is no slice")
        lent = self._storages_of([before[argument] for argument in self.written])
        if not {storage.value for storage in lent}.isdisjoint(self.staged.body.captures()):
            raise UnsupportedError("it writes an argument that it also reads by another name")
        if self.written and self.interpreter.inputs.plan.unwinds is not None:
            raise UnsupportedError("an exception cannot be unwound through it")
        targets = (target for _, target in self.exit.relations if isinstance(target, AliasTarget))
        is_unknown = any(target.index_map is None for target in targets)
        if must_be_exact and (is_unknown or (self.written and self.borrows)):
            raise Abandon(self.function)
        interpreter = self.interpreter
        region, source = interpreter.region, self.source
        outputs = call_as_loop(self.staged, operands, region, source, interpreter.symbol)
        return self._leave(outputs, before, lent)

    def _joins(self) -> tuple[Join, Join]:
        """A phi may depend on the running line, and these must be the same at every call."""
        locate, self.interpreter.locate = self.interpreter.locate, lambda: self.source
        try:
            return self._joins_here()
        finally:
            self.interpreter.locate = locate

    def _joins_here(self) -> tuple[Join, Join]:
        interpreter, savepoint, inner = self.interpreter, self.savepoint, self.inner
        inner.update(interpreter.symbols[self.first_symbol :])
        inner.difference_update(node.op.defines for node in interpreter.graph.nodes)
        threaded = Join.of(savepoint, [], self.threaded, *inner).phis
        for location, phi in threaded.items():
            if isinstance(phi, GrowingListPhi):
                threaded[location] = replace(phi, least=0, most=LARGEST_SIZE, rows=OPEN)
        given = Join.of(savepoint, [], self.given, *inner).phis
        for location, phi in given.items():
            if isinstance(phi, ArrayPhi):
                given[location] = WindowPhi.of(self.given[location], savepoint, inner) or phi
        results = [None] if self._returned_argument else self.returned
        returned = Join.of(savepoint, [], {self.result: results, **self.contents}, *inner).phis
        return Join(savepoint, inner, threaded | given), Join(savepoint, inner, threaded | returned)

    @property
    def _returned_argument(self) -> Location | None:
        """The argument that every path returns, if there is one."""
        return next(iter(self.handed_back)) if len(self.handed_back) == 1 else None

    def _pass(self) -> None:
        interpreter, aliases = self.interpreter, self.interpreter.aliases
        body, links, slots = interpreter.undo_log.region(), aliases.links, len(interpreter.slots)
        body.parameters = [Value(type_) for type_ in self.entry.types or ()]
        self.staged = Function(body, interpreter.symbol(1, LARGEST_SIZE), self._threaded_leaves())
        self.frames, aliases.links = len(interpreter.flow.frames), list(links)
        try:
            with interpreter.inside(body):
                self._capture(body)
        finally:
            aliases.written.clear()
            self.savepoint.roll_back()
            aliases.links = links
        # Such an object has one slot, which all the calls under way would share.
        if any(opaque.source is None for opaque in interpreter.slots[slots:]):
            raise UnsupportedError("it makes an object of a library's")

    def _threaded_leaves(self) -> int:
        with self.interpreter.scratch():
            phis = {location: self.entry.join.phis[location] for location in self.threaded}
            return len(replace(self.entry.join, phis=phis).flatten(self.savepoint.before).leaves)

    def _capture(self, body: Graph) -> None:
        copies = {x.storage: x.storage.value for x in self.entry.build(body.parameters)}
        given = [argument.get() for argument in self.arguments]
        count = len(given) - len(self.names)

        def call() -> None:
            self.result.set(self.function(*given[:count], **dict(zip(self.names, given[count:]))))

        exit_ = self.interpreter.flow.run(call, conditional=True)
        arrays = {name: x for name, x in zip(self.arguments, given) if type(x) is FakeArray}
        if self._finds_writes(arrays, copies):
            return
        result = self.result.get() if exit_ else DEAD
        if exit_:
            self.returned.append(result)
            self.handed_back.add(next((name for name, x in arrays.items() if x is result), None))
        state = {**self._state(), self.result: None if self._returned_argument else result}
        for argument, last in self.written.items():
            state[last] = _detached(arrays[argument])
            self.contents[last].append(state[last])
        if not self._fits():
            return
        body.results, holds = self.exit.flatten(state)
        borrows = {
            position
            for position, array in enumerate(self.exit.paths[-1].merged.arrays)
            if array is not None and not self._storages_of([array]).isdisjoint(copies)
        }
        self.is_settled &= holds and borrows <= self.borrows
        self.borrows |= borrows

    def _finds_writes(
        self, arrays: Mapping[Location, FakeArray], copies: Mapping[Storage, Value]
    ) -> bool:
        """Notes the copies that the body has written. If one is new, the capture starts afresh."""
        changed = {storage for storage, value in copies.items() if storage.value is not value}
        if not changed.issubset(array.storage for array in arrays.values()):
            raise UnsupportedError("it writes an array that it replaces, or that a tuple holds")
        new = [
            x for x, array in arrays.items() if array.storage in changed and x not in self.written
        ]
        for argument in new:
            self.written[argument] = last = self.lasts[argument]
            self.contents[last] = []
            self.threaded, self.returned, self.handed_back, self.lent = {}, [], set(), set()
            self.is_settled = False
        return bool(new)

    def call(self, /, *args: Any, **keywords: Any) -> Any:
        """A call from within the body."""
        self.signature.bind(*args, **keywords)  # Its `TypeError` is the program's own.
        try:
            return self._call(*self._bound(args, keywords))
        except UnsupportedError as error:  # No loop around the call should be unrolled for it.
            raise Abandon(self.function, error) from None

    def _call(self, names: list[str], given: list[Any]) -> Any:
        interpreter = self.interpreter
        if names != self.names or len(given) != len(self.arguments):
            raise UnsupportedError("the number of its arguments changes")
        frames = max(len(interpreter.flow.frames) - self.frames, 1)
        clauses = (x for catcher in interpreter.exceptions.catchers for x in catcher.clauses)
        is_caught = any(issubclass(RecursionError, clause.classes) for clause in clauses)
        fits = number(self.staged.depth.expr * frames) < self.limit
        check(fits, *((CaughtError, _CAUGHT) if is_caught else (RecursionError, _TOO_DEEP)))
        for argument, value in zip(self.arguments, given):
            self.given[argument].append(value)
        state = self._state() | dict(zip(self.arguments, given))
        fits = self._fits()
        operands, holds = self._enter(state) if fits else ([], False)
        if not holds or self.exit.types is None:
            self.is_settled = False
            raise self._dead_end()
        arrays = [*self.entry.paths[-1].merged.arrays, *(state[x] for x in self.written)]
        own = [
            storage for storage in self._storages_of(arrays) if not self.savepoint.predates(storage)
        ]
        node = interpreter.emit(Call(self.staged, self.exit.types), *operands)
        return self._leave(node.outputs, state, own)

    def _state(self) -> dict[Location, Any]:
        """Notes what the locations outside the function hold now."""
        self.interpreter.aliases.propagate_writes()
        for location in self.savepoint.changes():
            if location not in self.own:
                self.threaded.setdefault(location, [self.savepoint.before[location]])
        for location, values in self.threaded.items():
            values.append(location.get())
        return {location: values[-1] for location, values in self.threaded.items()}

    def _fits(self) -> bool:
        fits = self._joins() == (self.entry.join, self.exit.join)
        self.is_settled &= fits
        return fits

    def _enter(self, state: Mapping[Location, Any]) -> tuple[list[Value], bool]:
        detached = {argument: _detached(state[argument]) for argument in self.written}
        operands, holds = self.entry.flatten({**state, **detached})
        merged = self.entry.paths[-1].merged
        contents = {id(state[x]) for x in self.threaded if isinstance(x, ContainerContents)}
        if any(id(container) not in contents for container in merged.containers):
            raise UnsupportedError("it passes a new list, dict or object to itself")
        lent = self._storages_of(merged.arrays)
        for array in (state[argument] for argument in self.written):
            if not (array.writeable and lent.isdisjoint(storages := self._storages_of([array]))):
                raise UnsupportedError("it writes an argument that is read-only, or that is shared")
            lent |= storages
        self.lent |= lent
        return operands, holds

    def _leave(
        self, outputs: Sequence[Value], state: Mapping[Location, Any], lent: Collection[Storage]
    ) -> Any:
        """The result of a call on `state`, which may share memory with what is `lent`."""
        interpreter = self.interpreter
        for location in self.threaded:
            if isinstance(location, StorageContents):
                interpreter.before_write(location.holder)
            else:
                for savepoint in interpreter.undo_log.savepoints:
                    if savepoint.time > self.savepoint.time:
                        savepoint.before.setdefault(location, location.get())
        arrays, result = self.exit.build(outputs), self.result.get()
        self.result.set(DEAD)
        if result is DEAD:
            raise self._dead_end()
        for argument, last in self.written.items():
            whole = IndexMap.identity(state[argument].extents)
            state[argument].store(last.get().view_through(whole).value)
            last.set(DEAD)
        interpreter.aliases.propagate_writes()
        interpreter.aliases.links += [
            AliasLink(arrays[position].storage, AliasTarget(storage, None), True, object())
            for position in self.borrows
            for storage in lent
        ]
        return state[self._returned_argument] if self._returned_argument else result

    def _dead_end(self) -> Jump:
        check(False, RecursionError, _TOO_DEEP)
        return Jump({})

    def _storages_of(self, arrays: Sequence[FakeArray | None]) -> set[Storage]:
        aliases = self.interpreter.aliases
        return {target.storage for x in arrays if x is not None for target, _, _ in aliases.of(x)}


def _detached(array: FakeArray) -> FakeArray:
    """An array with the same contents and layout, that shares memory with no other."""
    storage = replace(array.storage, region=None)
    return FakeArray(storage, array.index_map, array.writeable, array.part)

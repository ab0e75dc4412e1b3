"""Sends an exception of compiled code to the `try` or `with` statement that catches it.

A check, a `raise` or a host call whose error a clause names becomes a branch that escapes to that
statement. Such branches keep loops from being vectorised, and a clause that catches everything
seldom runs. So there the error deoptimises the run, and only then gets its branch.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from tenfuse.decompositions.basics import check, known
from tenfuse.errors import CaughtError, EngineError, UnsupportedError
from tenfuse.frontends.numpy import host
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.host.emit import emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.interpret.branches import Escape, Jump, Landing
from tenfuse.frontends.numpy.values.libraries import is_literal
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import ObjectProxy, type_of
from tenfuse.frontends.numpy.values.user_lines import blame
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Node, Primitive, SourceLine, Value
from tenfuse.ops import Check, HostCall, Routine
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

_OURS = (UnsupportedError, EngineError, RecursionError)  # No clause of the program's sees these.
_DEEPEST = 32  # Under more open branches than this, a further error deoptimises at first.
_CAUGHT = "an exception is raised where compiled code cannot catch it: test for its cause instead"
_READ_ONLY = "assignment destination is read-only"  # This check comes after the write.
# The errors of duck typing: a number or None is no sequence, and an object has no such attribute.
_SCALAR = r"'(bool|int|float|complex|NoneType|FakeNumber)'"
_LACKS = re.compile(
    rf"object of type {_SCALAR} has no len\(\)|len\(\) of unsized object"
    rf"|{_SCALAR} object is not (iterable|subscriptable)"
    r"|a Python number has no attribute '[a-z]\w*'"
    rf"|{_SCALAR} object has no attribute '[a-z]\w*'"
)


class Clause(NamedTuple):
    classes: tuple[type, ...]
    needs_error: bool  # Whether its block looks at the exception, or raises it again.

    @property
    def catches_all(self) -> bool:
        return issubclass(Exception, self.classes)


@dataclass(eq=False)
class Catcher(Landing):
    """The landing of a statement's exceptions. `caught` has each escape's clause and exception.

    An exception that is made from run-time values, or by a host call, is an opaque object.
    """

    clauses: Sequence[Clause] = ()
    caught: dict[Hashable, tuple[int, Any]] = field(default_factory=dict)

    def position(self, cls: type) -> int | None:
        """Which clause catches `cls`."""
        matches = (n for n, clause in enumerate(self.clauses) if issubclass(cls, clause.classes))
        return None if issubclass(cls, _OURS) else next(matches, None)


class Exceptions:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter, self.flow = interpreter, interpreter.flow
        self.handled: list[Any] = []  # The exceptions whose clauses are running.
        self.uncaught: set[Node] = set()  # The checks that the handlers around them have passed.
        # The lines with a caught `FloatingPointError`, which NumPy raises after it has written.
        self.late_lines: set[SourceLine | None] = set()

    @property
    def catchers(self) -> list[Catcher]:
        """Innermost first."""
        return [landing for landing in self.flow.landings[::-1] if isinstance(landing, Catcher)]

    def catcher_of(self, cls: type) -> tuple[Catcher, int] | None:
        positions = ((catcher, catcher.position(cls)) for catcher in self.catchers)
        return next(((catcher, n) for catcher, n in positions if n is not None), None)

    # Exceptions that Python raises during the capture

    def route(self, error: Exception, is_conditional: bool) -> None:
        """Jumps to the statement that catches `error`. Returns if there is none."""
        if not (found := self.catcher_of(type(error))):
            return
        if error is not self.flow.raised and not _is_programs(error):
            if found[0].clauses[found[1]].catches_all:
                return
            message = f"a try statement around this call, which may not really raise {error!r}"
            raise UnsupportedError(message).with_traceback(error.__traceback__) from error
        line = blame(error) or self.interpreter.locate()
        if is_conditional and self._deoptimises(*found, line):
            check(False, CaughtError, _CAUGHT)
            self.interpreter.region.nodes[-1].source = line
            raise Jump({})
        if isinstance(type(error).__init__, FunctionType):
            message = f"a try statement that catches {type(error).__name__}, which has an __init__"
            raise UnsupportedError(message).with_traceback(error.__traceback__)
        raise self.flow.escape(self._escape(*found, type(error), error))

    def raise_again(self, error: Any) -> NoReturn:
        """Raises an exception that a clause has caught."""
        cls = type_of(error)
        if (found := self.catcher_of(cls)) and self.flow.reaches(found[0]):
            raise self.flow.escape(self._escape(*found, cls, error))
        if not isinstance(error, OpaqueObject):
            self.flow.raised = error
            raise error
        operands = Operands(error)
        emit_call("raise", lambda *arrays: _throw(operands.real(arrays)), operands, ())
        raise Jump({})

    # Nodes that raise at run time

    def emit(self, op: Primitive, inputs: Sequence[Value], emit: Callable[..., Node]) -> Node:
        """Records, through `emit`, an effect inside a statement that may catch its error."""
        if isinstance(op, HostCall):
            return self._host_call(op, inputs, emit)
        if not (isinstance(op, Check) and (found := self.catcher_of(op.error))):
            return emit(op, *inputs)
        line = self.interpreter.locate()
        if op.message == _READ_ONLY or self._deoptimises(*found, line):
            return emit(Check(CaughtError, _CAUGHT), inputs[0])
        if op.error is FloatingPointError:
            self.late_lines.add(line)

        def fail() -> NoReturn:
            message = effects.text(op.message.format, *map(FakeScalar.holding, inputs[1:]))
            error = effects.exception(op.error, *[message] if op.message else [])
            raise self.flow.escape(self._escape(*found, op.error, error))

        holds = known(FakeArray.holding(inputs[0]))
        self.flow.jump_unless(FakeNumber(inputs[0]) if holds is None else holds, fail)
        return Node(op, inputs)

    def _host_call(self, op: HostCall, inputs: Sequence[Value], emit: Callable[..., Node]) -> Node:
        """The call, with a further result that says which of the expected errors it has raised."""
        clauses = [clause for catcher in self.catchers for clause in catcher.clauses]
        line, plan = self.interpreter.locate(), self.interpreter.inputs.plan
        named = [c for x in clauses if op.results and not x.catches_all for c in x.classes]
        seen = sorted((cls for at, cls in plan.caught if at == line), key=repr)
        expected = {
            cls: found
            for cls in (*named, *seen)
            if issubclass(cls, Exception) and (found := self.catcher_of(cls))
            if self.flow.reaches(found[0]) and _fails_cleanly(op)
        }
        catchable = tuple(cls for clause in clauses for cls in clause.classes)
        latest = OpaqueObject(Exception(), None)
        slot = self.interpreter.slot_of(latest) if expected else None
        function = _Guarded(op, catchable, tuple(expected), slot, Operands(()).objects)
        results = (*op.results, ArrayType(INT64, ())) if expected else op.results
        node = emit(replace(op, function=function, results=results, is_plain=False), *inputs)
        for number, (cls, found) in enumerate(expected.items(), 1):

            def fail(cls: type = cls, found: tuple[Catcher, int] = found) -> NoReturn:
                raise self.flow.escape(self._escape(*found, cls, latest))

            self.flow.jump_unless(FakeNumber(node.outputs[-1]) != number, fail)
        seen_by_caller = Node(op, inputs)
        seen_by_caller.outputs = node.outputs[: len(op.results)]
        return seen_by_caller

    def require_caught(self, catcher: Catcher, nodes: Iterable[Node]) -> None:
        """Refuses nodes that have been copied into a statement's body, and so have no branches."""
        for node in nodes:
            if isinstance(node.op, Check):
                is_missed = (
                    node not in self.uncaught and catcher.position(node.op.error) is not None
                )
            else:
                is_missed = node.op.has_effect and not isinstance(node.op, HostCall | Routine)
            if is_missed:
                raise UnsupportedError(
                    f"a try or with statement around {node.source}, which raises"
                )
            for region in node.regions:
                self.require_caught(catcher, region.nodes)

    def _deoptimises(self, catcher: Catcher, position: int, line: SourceLine | None) -> bool:
        plan, depth = self.interpreter.inputs.plan, len(self.interpreter.undo_log.savepoints)
        is_expected = not catcher.clauses[position].catches_all and depth < _DEEPEST
        has_happened = any(at == line for at, _ in plan.caught)
        return not (self.flow.reaches(catcher) and (is_expected or has_happened or plan.frozen))

    def _escape(self, catcher: Catcher, position: int, cls: Any, error: Any) -> Escape:
        """The way to a clause. Each exception that its block could tell apart has its own."""
        self.interpreter.effects += 1
        is_stored = isinstance(error, OpaqueObject)
        label: Hashable
        if not catcher.clauses[position].needs_error:
            label, kept = position, None
        elif not is_stored and is_literal(error.args):
            label, kept = (cls, repr(error.args)), error
        else:
            label, kept = cls, OpaqueObject(cls.__new__(cls), None)
        escape = Escape(catcher, label)
        kept = catcher.caught.setdefault(escape, (position, kept))[1]
        if isinstance(kept, OpaqueObject):
            self._store(kept, error if is_stored else (cls, *error.args))
        return escape

    def _store(self, kept: OpaqueObject, error: Any) -> None:
        """Gives `kept` its real exception: another opaque one, or a class and its arguments."""
        operands, slot = Operands(error), self.interpreter.slot_of(kept)

        def store(*arrays: Any) -> None:
            real = operands.real([np.array(array) for array in arrays])
            operands.objects()[slot] = real[0](*real[1:]) if isinstance(real, tuple) else real

        with self.flow.outside([]):
            emit_call("except", store, operands, ())


@dataclass(frozen=True, eq=False)
class _Guarded:
    """A host call's function, which leaves an `expected` error in `slot`, and gives its number."""

    call: HostCall
    catchable: tuple[type, ...]
    expected: tuple[type, ...]
    slot: int | None
    objects: Callable[[], dict[Any, Any]]

    def __call__(self, *arrays: Any) -> Any:
        try:
            results = self.call.function(*arrays)
        except Exception as error:
            if isinstance(error, _OURS) or not isinstance(error, self.catchable):
                raise
            if type(error) not in self.expected:
                raise CaughtError(_CAUGHT) from error
            self.objects()[self.slot] = error
            unused = (np.zeros(shape, dtype) for dtype, shape in self.call.results)  # type: ignore[type-var]
            return [*unused, np.int64(self.expected.index(type(error)) + 1)]
        if not self.expected:
            return results
        return [*(results if self.call.results else ()), np.int64(0)]


def _fails_cleanly(call: HostCall) -> bool:
    """Whether a call that raises has written no operand, and zeros can stand for its results."""
    is_fixed = all(isinstance(n, int) for result in call.results for n in result.shape)
    return is_fixed and (call.label.startswith(("numpy.", "scipy.")) or not call.results)


def _is_programs(error: Exception) -> bool:
    """Whether the eager call would raise `error` too: no proxy's limit or trial has caused it."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    in_trial = any(module.startswith(host.__name__) for module in modules)
    if isinstance(error, AttributeError) and isinstance(error.obj, ObjectProxy):
        cls = error.obj.cls
        return not hasattr(cls, str(error.name)) and str(error).startswith(repr(cls.__name__))
    if isinstance(error, TypeError | AttributeError):
        return not in_trial and bool(_LACKS.fullmatch(str(error)))
    return not in_trial


def _throw(error: BaseException) -> NoReturn:
    raise error

"""Records an operation that Python makes, as host calls, and keeps Python's objects its own."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import check, laid_out
from tenfuse.decompositions.extents import bind
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.autodiff.python_flows import (
    EXCEPTIONS,
    FILES,
    Channels,
    PythonRefusal,
    Step,
    StepFunction,
)
from tenfuse.frontends.numpy.host import library_calls
from tenfuse.frontends.numpy.host.call_sites import from_users_line
from tenfuse.frontends.numpy.host.python import forms, helpers, outside, series
from tenfuse.frontends.numpy.host.python.forms import Form, Memory
from tenfuse.frontends.numpy.host.python.objects import Access, PythonObject, PythonOperands
from tenfuse.frontends.numpy.host.python.ownership import Ownership
from tenfuse.frontends.numpy.host.python.running import Operation, Outcome, Stopped
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.context import TracingContext
from tenfuse.frontends.numpy.values.locations import Location, StorageContents
from tenfuse.frontends.numpy.values.python_notes import PythonNotes, Reason, Site
from tenfuse.frontends.numpy.values.user_lines import blame, is_users
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType, SourceLine, Value
from tenfuse.ir.sizes import LARGEST_SIZE
from tenfuse.ops import HostCall
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber

# These give integers that stand for a float, or by which a cache finds what was made of one.
_EXACT = ("as_integer_ratio", "numerator", "denominator", "hash", "crc32", "adler32")
_LOOKS = (getattr, operator.getitem, helpers.few_items, helpers.Cursor, helpers.Cursor.advance)
_CALL_OUTSIDE = ": call it outside the compiled function"
_NOTHING = Outcome(forms.ConstantForm(type(None), id(None), None))


def site_of(label: str) -> Site:
    frames: list[tuple[int, int]] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        frames += [(id(frame.f_code), frame.f_lasti)] if is_users(frame) else []
        frame = frame.f_back
    return Site(label, tuple(frames))


class PythonCalls:
    """The operations that one capture leaves to Python."""

    def __init__(
        self, context: TracingContext, notes: PythonNotes, may_end: Callable[[], bool]
    ) -> None:
        """`may_end` tells whether a run that stops at the present point can report an outcome."""
        self.context, self.notes, self._may_end = context, notes, may_end
        self.ownership = Ownership(context, notes, partial(PythonObject, self))
        context.sources.stand_in = self.ownership.stand_in
        self.reasons: dict[SourceLine, str] = {}  # For each line with such an operation.
        # Each operation that an error has passed through, and whether that may be of our making.
        self.failures: list[tuple[BaseException, Site, bool]] = []
        self.open: list[Site] = []  # The calls that are being followed.
        self.begun: set[Site] = set()  # Those that have held such an operation.
        self.is_printing = False
        self.has_unknown = False  # Whether some path ends at an operation of unknown outcome.

    def refusal_as_exit(self, error: UnsupportedError) -> Exception | None:
        """What an arm of a branch raises at run time, if Python cannot take over its refusal."""
        savepoints = self.context.undo_log.savepoints
        if isinstance(error, PythonRefusal) or not (savepoints and savepoints[-1].is_branch):
            return None
        site = site_of(f"the arm with {blame(error)}")
        if reason := self.notes.refused.get(site):
            return PythonRefusal(f"{reason.where}: {reason.cause}")
        self.failures.append((error, site, False))
        return None

    def ends_path(self, error: Exception) -> bool:
        if is_stop := self.has_unknown and self._may_end() and blame(error) in self.notes.stops:
            check(False, Stopped, "a run has got further than its capture")
        return is_stop

    def note_output(self, written: Sequence[PythonObject], values: Sequence[Value]) -> None:
        """Shows a derivative that compiled code writes these objects and values to a file."""
        reads = frozenset[Hashable]().union(*(x.access.reads for x in written))
        step = Step(Reason(self.line, "it writes a file"), reads, frozenset([FILES]))
        self.context.emit(HostCall("write", StepFunction(step, lambda *_: []), ()), *values)

    @property
    def line(self) -> SourceLine:
        return self.context.locate() or SourceLine("<unknown>", 0)

    def close_on_error(self, entered: PythonObject, closes: bool) -> None:
        """Says whether a call that raises from here on must leave a context manager."""
        slot = self.context.slot_of(entered)

        def note() -> list[Any]:
            transaction = TRANSACTION.get()
            assert transaction
            real, unclosed = transaction.objects[slot], transaction.history.unclosed
            unclosed[id(real)] = real
            if not closes:
                del unclosed[id(real)]
            return []

        self.context.emit(HostCall("with", note, ()))

    def operate(
        self,
        function: Any,
        /,
        *args: Any,
        keywords: dict[str, Any] | None = None,
        label: str = "",
        is_pure: bool = False,
        form: Form | None = None,
        is_discarded: bool = False,
    ) -> Any:
        """Records `function(*args, **keywords)`, whose result has the `form` if that is given.

        One that `is_pure` neither changes nor keeps its operands.
        """
        context, keywords = self.context, keywords or {}
        if compiled := series.meaning(function, args, keywords):
            return compiled()
        context.aliases.propagate_writes()
        operands = PythonOperands((function, args, keywords))
        site, given = site_of(label := label or function.__name__), [*leaves((function, args))]
        key = site, *(x for x in given if type(x) is str), len(operands.fakes)
        is_call = not (is_pure or any(function is each for each in _LOOKS))
        access = self._access(label, operands, is_call)
        step = Step(
            self._reason(site, given), access.reads, frozenset() if is_pure else access.writes
        )
        step.is_exact = label in _EXACT
        containers = [x for x in operands.containers if x.holder is not keywords]
        known = _NOTHING if is_discarded else form and Outcome(form)
        operation = Operation(
            *(step, key, operands, operands.strides(), self.notes.outcomes),
            expected=self.notes.outcomes.expected.get(key, known),
            caller=self.notes.callers.setdefault(site, lambda make, *generators: make()),
            through=from_users_line(),
            is_discarded=is_discarded,
            has_containers=bool(containers),
        )
        if operation.expected is None and not self._may_end():
            raise FinalRefusal("Python cannot give a value to a callback, pullback or recursion")
        self.begun.update(self.open)
        self.ownership.watch(operation, access, is_pure)
        # An object that it gives may share anything with its operands, and has its own channel.
        own = frozenset([site])
        inherited = Access(access.reads | {step} | own, step.writes | own, access.reaches)
        self._emit(operation, label, operation.perform, (), [*operands.values, *operands.tokens])
        if operation.expected is None:  # The run ends here, and reports the outcome.
            self.has_unknown = True
            operands.release()
            check(False, UnsupportedError, "a run has gone past an operation of unknown outcome")
            context.evaluator.call(library_calls.unreachable)
        result = self._fetched(operation, label, operands.fakes, inherited)
        if not is_pure:
            self._note_kept(operation, label, containers, inherited.writes)
        operands.release()
        return result

    def _note_kept(
        self, operation: Operation, label: str, containers: list[Location], holders: Channels
    ) -> None:
        """Python may keep its copies of the operands, where eagerly it would share them."""
        assert operation.expected
        fakes = operation.operands.fakes
        kept = {n: fakes[n].storage for n in operation.expected.kept if _is_array(fakes[n])}
        self.ownership.hold(holders, [*map(StorageContents, kept.values()), *containers])
        for position, storage in kept.items():
            key = operation.key, "kept", position
            self.ownership.lend(key, storage, holders, f"an array that {label} has kept")

    def _reason(self, site: Site, given: list[Any]) -> Reason:
        used = (f"it uses {x.description}" for x in given if isinstance(x, PythonObject))
        where = self.line
        reason = self.notes.refused.get(site) or Reason(where, next(used, f"it calls {site.label}"))
        reason = reason._replace(cause=reason.cause.removesuffix(_CALL_OUTSIDE))
        cause = reason.cause if reason.where == where else f"{reason.where}: {reason.cause}"
        self.reasons.setdefault(where, cause)
        return reason

    def _access(self, label: str, operands: PythonOperands, is_call: bool) -> Access:
        access = Access()
        for each in (
            *map(self.ownership.access_to, operands.outer),
            *(x.access for x in operands.made),
        ):
            access |= each
        reads, writes = outside.channels(label, access.reaches, is_call)
        reads |= {EXCEPTIONS for x in operands.opaque if isinstance(x.sample, Exception)}
        return access | Access(reads, writes)

    def _emit(
        self, operation: Operation, label: str, function: Any, types: Any, inputs: Sequence[Value]
    ) -> Iterator[Value]:
        op = HostCall(label, StepFunction(operation.step, function), tuple(types))
        return iter(self.context.emit(op, *inputs).outputs)

    def _fetched(self, operation: Operation, label: str, fakes: list[Any], access: Access) -> Any:
        """Takes the result from the operation, and stores what that has written to its operands."""
        expected, label = operation.expected, f"results of {label}"
        assert expected
        if operation.is_discarded and not expected.written:
            return None
        parts = [form for form, _ in forms.leaves_of(expected.form)]
        count = sum(x.shape.count(None) for x in parts if isinstance(x, forms.ArrayForm))
        sizes = [ArrayType(INT64, ())] * count
        extents = self._emit(operation, label, operation.extents, sizes, ()) if count else iter(())
        types = [
            _type_of(x, extents) for x in parts if isinstance(x, forms.ArrayForm | forms.NumberForm)
        ]
        if types:
            self.ownership.require_current(operation)
        written = sorted(expected.written)
        operation.operands.require_apart(label, written)
        # The spare result tells a derivative that it must not run this code again.
        types += [*(fakes[n].value.type for n in written), ArrayType(BOOL, ())]
        values = self._emit(operation, label, operation.fetch, types, operation.operands.values)
        positions = iter(range(len(parts)))

        def built(form: Form) -> Any:
            if isinstance(form, forms.TupleForm):
                return tuple.__new__(form.kind, map(built, form.items))
            key = operation.key, next(positions)
            if isinstance(form, forms.ArrayForm):
                return self._array(form, next(values), key, fakes, access, label)
            if isinstance(form, forms.NumberForm):
                is_numpys = issubclass(form.kind, np.generic)
                return (FakeScalar.holding if is_numpys else FakeNumber)(next(values))
            if isinstance(form, forms.ConstantForm):
                is_function = isinstance(form.value, FunctionType)
                return self.context.sources.lift_function(form.value) if is_function else form.value
            is_text = form.kind is str
            made = PythonObject(
                self, form.kind, None, Access(frozenset([operation.step])) if is_text else access
            )
            operation.slots.append(self.context.slot_of(made))
            return made

        result = built(expected.form)
        for position, value in zip(written, values):
            fakes[position].store(value)
        return result

    def _array(
        self,
        form: forms.ArrayForm,
        value: Value,
        key: Hashable,
        fakes: list[Any],
        access: Access,
        label: str,
    ) -> FakeArray:
        array = FakeArray.holding(value)
        array = laid_out(array, range(array.ndim)[::-1]) if form.is_fortran else array
        if form.memory is not Memory.FRESH:
            shared = (
                [array, *filter(_is_array, fakes)] if form.memory is Memory.OPERAND else [array]
            )
            self.context.borrowed |= {x.storage: f"the {label}" for x in shared}
            self.ownership.lend(key, array.storage, access.reads, f"the {label}")
        return array


def _is_array(fake: Any) -> bool:
    return type(fake) is FakeArray


def _type_of(form: forms.ArrayForm | forms.NumberForm, extents: Iterator[Value]) -> ArrayType:
    if isinstance(form, forms.NumberForm):
        return ArrayType(np.dtype(form.kind), ())
    shape = (
        bind(FakeNumber(next(extents)), 0, LARGEST_SIZE) if n is None else n for n in form.shape
    )
    return ArrayType(form.dtype, tuple(shape))

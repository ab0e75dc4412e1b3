"""What a run does for an operation that Python makes: the call, just once, and its checks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.python_flows import FlowsThroughPython, PythonRefusal, Step
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.python import forms
from tenfuse.frontends.numpy.host.python.forms import ArrayForm, Form, NumberForm, ObjectForm
from tenfuse.frontends.numpy.host.sampling.states import GENERATORS
from tenfuse.frontends.numpy.host.transactions import TRANSACTION, Transaction
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.locations import contents_differ
from tenfuse.frontends.numpy.values.python_notes import Outcomes
from tenfuse.runtime.contracts import differ, laid_out

# How often an outcome that differs between calls is compiled for anew, before one covers them all.
_MOST_REPLACEMENTS = 3


class Outcome(NamedTuple):
    """What an operation does. `written` and `kept` have the positions of array operands."""

    form: Form
    written: frozenset[int] = frozenset()
    kept: frozenset[int] = frozenset()

    def merged(self, other: Outcome) -> Outcome:
        form = forms.merged(self.form, other.form)
        return Outcome(form, self.written | other.written, self.kept | other.kept)


class NewOutcome(UnsupportedError):
    """An operation has done what the code was not compiled for. `Outcomes` now allows for it."""


class Stopped(NewOutcome):
    """A run has reached one of the `stops` in its notes."""


@dataclass
class _Made:
    """A call that has been made. A second run gets this very object, and so the same `result`."""

    outcome: Outcome
    result: Any
    contents: dict[int, Any]  # What the arrays in the result held then, by their ids.
    written: dict[int, Any]  # The operands that it has changed, by position.
    kept: dict[int, Any]  # The copies of operands that Python holds on to, by position.
    changed: set[Hashable]  # The keys of the `watched` arrays that it has written.

    def __deepcopy__(self, _: Any) -> _Made:
        return self


@dataclass(eq=False)
class Operation:
    """`operands` are a function, its arguments and its keywords. `key` names it in `outcomes`."""

    step: Step
    key: Hashable
    operands: Operands
    strides: list[list[int]]
    outcomes: Outcomes
    expected: Outcome | None
    caller: Callable[..., Any]
    through: Callable[..., Any]
    is_discarded: bool
    has_containers: bool  # Whether the operands hold any that are built for each call.
    slots: list[int] = field(default_factory=list)  # Where each object in the result goes.
    # The keys, among the run's objects, of real arrays that it can reach and compiled code copies.
    watched: list[Hashable] = field(default_factory=list)
    # Those of them that compiled code reads later, each with a description.
    needed: dict[Hashable, str] = field(default_factory=dict)

    def perform(self, *given: Any) -> list[Any]:
        transaction = TRANSACTION.get()
        if transaction is None:
            raise UnsupportedError(f"{self.step.reason.where}: an engine alone cannot run Python")
        objects: dict[Any, Any] = transaction.objects
        arrays = [laid_out(x, steps, copy=True) for x, steps in zip(given, self.strides)]
        call = self.operands.real(arrays)
        real = [objects[slot] for slot in self.operands.slots]
        make = partial(self._make, call, arrays, given, real, transaction)
        made = transaction.once(
            self.caller, (make, *(x for x in real if isinstance(x, GENERATORS))), {}
        )
        for key in made.changed & self.needed.keys():
            raise self.refusal(f"changes {self.needed[key]}, which compiled code reads: copy that")
        expected = self._require_expected(made.outcome, objects)
        objects |= {(self.key, "kept", n): array for n, array in made.kept.items()}
        slots, outputs = iter(self.slots), []
        for position, (form, leaf) in enumerate(forms.leaves_of(expected.form, made.result)):
            if isinstance(form, ObjectForm):
                objects[next(slots)] = leaf
            elif isinstance(form, ArrayForm | NumberForm):
                outputs.append(made.contents.get(id(leaf), leaf))
                objects[self.key, position] = leaf
        objects[self] = outputs + [
            made.written.get(n, given[n]).copy() for n in sorted(expected.written)
        ]
        return []

    def extents(self) -> list[Any]:
        """The result's open extents."""
        assert self.expected
        taken = (x for x, _ in forms.leaves_of(self.expected.form))
        pairs = zip((x for x in taken if isinstance(x, ArrayForm | NumberForm)), self._outputs)
        shapes = (zip(x.shape, array.shape) for x, array in pairs if isinstance(x, ArrayForm))
        return [n for shape in shapes for known, n in shape if known is None]

    def fetch(self, *_: Any) -> list[Any]:
        """The result's arrays and numbers, the operands that were written, and a spare flag."""
        return [*self._outputs, True]

    @property
    def _outputs(self) -> list[Any]:
        return self.operands.objects()[self]  # type: ignore[index,no-any-return]

    def _make(
        self,
        call: Any,
        arrays: list[Any],
        given: Sequence[Any],
        real: list[Any],
        transaction: Transaction,
    ) -> _Made:
        (function, args, keywords), objects = call, transaction.objects
        contents = partial(_contents, call if self.has_containers else None, set(map(id, real)))
        before = list(contents())
        watched: dict[Hashable, Any] = {key: objects[key] for key in self.watched if key in objects}
        copies, counts = {key: x.copy() for key, x in watched.items()}, _references(arrays)
        with self._protecting([*arrays, *watched.values()]):
            holder = [self.through(function, *args, **keywords)]
        if self.is_discarded:
            holder[0] = None
        kept = frozenset(n for n, count in enumerate(_references(arrays)) if count > counts[n])
        if contents_differ(list(contents()), before):
            raise self.refusal("changes a list, dict or object that compiled code has made")
        written = {n: x for n, x in enumerate(arrays) if differ(x, given[n])}
        for array in arrays:  # Compiled code would not see a later write to one that is kept.
            array.flags.writeable = False
        form, result = forms.form_of(holder, arrays)
        is_object = isinstance(form, ObjectForm | forms.TupleForm)
        outcome = Outcome(form, frozenset(written), kept if real or is_object else frozenset())
        changed = {key for key, copy in copies.items() if differ(watched[key], copy)}
        found = {
            id(x): x.copy("K")
            for each, x in forms.leaves_of(form, result)
            if isinstance(each, ArrayForm)
        }
        transaction.history.nbytes += sum(x.nbytes for x in (*found.values(), *written.values()))
        return _Made(outcome, result, found, written, {n: arrays[n] for n in outcome.kept}, changed)

    @contextmanager
    def _protecting(self, arrays: list[Any]) -> Iterator[None]:
        """Comparing cannot show that a differentiated value has replaced an equal constant."""
        floats = (x for x in arrays if x.dtype.kind in "fc" and x.flags.writeable)
        frozen = list(floats) if self.step.is_tainted else []
        for array in frozen:
            array.flags.writeable = False
        try:
            yield
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            if frozen:
                raise FlowsThroughPython(self.step.reason) from error
            raise self.refusal("writes to an array that compiled code holds: copy it") from error
        finally:
            for array in sorted(frozen, key=lambda x: x.base is not None):
                array.flags.writeable = True

    def _require_expected(self, found: Outcome, objects: dict[Any, Any]) -> Outcome:
        expected, outcomes, is_first = self.expected, self.outcomes, self.key not in objects
        objects[self.key] = None
        both = expected.merged(found) if expected else found
        if both == expected:
            return both
        # Compiled code could not compute with an object that stood for arrays of unlike dtypes.
        would_hide = isinstance(both.form, ObjectForm) and isinstance(
            found.form, ArrayForm | NumberForm
        )
        if (
            expected
            and is_first
            and (would_hide or outcomes.replaced[self.key] < _MOST_REPLACEMENTS)
        ):
            outcomes.replaced[self.key] += 1
            both = both._replace(form=found.form)
        outcomes.expected[self.key] = both
        raise NewOutcome(f"{self.step.reason.where}: Python gives results of ever new kinds here")

    def refusal(self, problem: str) -> UnsupportedError:
        where, cause = self.step.reason
        return PythonRefusal(f"{where}: this statement runs in Python ({cause}), and {problem}")


def _references(arrays: list[Any]) -> list[int]:
    return [sys.getrefcount(x) + (x.base is not None and sys.getrefcount(x.base)) for x in arrays]


def _contents(item: Any, real: set[int]) -> Iterator[Any]:
    """Everything in the containers that were built for a call. `real` has the ids of the others."""
    if id(item) in real or isinstance(item, np.ndarray) or libraries.is_literal(item):
        return
    if isinstance(item, dict):
        parts = [*item, *item.values()]
    elif isinstance(item, tuple | list | set):
        parts = list(item)
    elif isinstance(item, FunctionType):
        parts = [*getattr(item, "variables", {}).values(), item.__defaults__]
    else:
        parts = [*getattr(item, "__dict__", {}).values()] if libraries.is_plain(type(item)) else []
    for part in parts:
        yield part
        yield from _contents(part, real)

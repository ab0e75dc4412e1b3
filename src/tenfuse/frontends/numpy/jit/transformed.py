"""What a transformation returns: a compiled function that has no eager form to fall back on.

If it cannot be compiled whole, it leaves single operations to Python, as host calls.
"""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from tenfuse import transforms
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.python_flows import PythonRefusal
from tenfuse.frontends.numpy.host.python.running import NewOutcome, Stopped
from tenfuse.frontends.numpy.host.transactions import Transaction
from tenfuse.frontends.numpy.jit.capture import MISS, CaptureAttempt, capture_call
from tenfuse.frontends.numpy.jit.dispatch import Compiled
from tenfuse.frontends.numpy.jit.profiling import Profiler
from tenfuse.frontends.numpy.jit.recovery import Recovery
from tenfuse.frontends.numpy.jit.refusals import Refusal
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.python_notes import Outcomes, PythonNotes, Reason
from tenfuse.runtime.contracts import ContractError

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]
_Arguments = tuple[Any, ...]

_SHORTER_TAPES = "with checkpoint=True, a loop's tape grows only as the square root of its trips"
_WHEN_STRICT = "Without strict=True, Python runs a statement that no derivative flows through"


class Derivative(Compiled):
    _recompile_limit = math.inf
    _most_reruns = 100  # Each operation of Python's that gives a value takes one.

    def __init__(
        self,
        function: Callable[..., Any],
        device: str | None = None,
        recipe: Recipe | None = None,
        strict: bool = False,
        profiler: Profiler | None = None,
    ) -> None:
        """`recipe` has a function and its arguments, which make this again when it is unpickled."""
        super().__init__(function, True, device, profiler)
        self._made_by, self._allows_python, self._outcomes = recipe, not strict, Outcomes()

    def _recipe(self) -> Recipe:
        plain = self.__wrapped__, self._device, None, not self._allows_python
        return self._made_by or (Derivative, plain)

    def _twin(self, profiler: Profiler) -> Compiled:
        return Derivative(self.__wrapped__, self._device, profiler=profiler)

    def _fall_back(self, captured: CaptureAttempt, args: _Arguments, kwargs: Any) -> Any:
        if _is_from_a_transform(captured):
            raise captured.explained(self.__wrapped__)
        if self._allows_python:
            return self._with_python(CapturePlan(python=PythonNotes(self._outcomes)), args, kwargs)
        error = captured.explained(self.__wrapped__)
        if isinstance(error, UnsupportedError):
            error.args = (f"{error}. {_WHEN_STRICT}",)
        raise error

    def _with_python(self, known: CapturePlan, args: _Arguments, kwargs: Any) -> Any:
        """Compiles the call with what runs of it have shown, which is `known`, and makes it."""

        def attempt(plan: CapturePlan) -> CaptureAttempt:
            plan = replace(known, varying=plan.varying, floats_vary=plan.floats_vary)
            return capture_call(self.__wrapped__, args, kwargs, plan)

        with self._compiling():
            captured = self._settled(partial(self._most_general, attempt))
            if not (engine := self._engine(captured)):
                raise _final_error(captured, self.__wrapped__)
            entry, python = self._add(captured, engine).entry, captured.context.python
        assert python
        python.notes.begun |= python.begun
        if (result := entry(args, kwargs)) is MISS:  # Another thread has changed what it reads.
            return self(*args, **kwargs)
        self._warn([Refusal(*pair) for pair in python.reasons.items()])
        return result

    def _settled(self, capture: Callable[[], CaptureAttempt]) -> CaptureAttempt:
        """Captures until that succeeds, each time leaving more to Python."""
        while (captured := capture()).error and _learn(captured, self.__wrapped__):
            pass
        return captured

    def _recover(self, recovery: Recovery, error: Exception, variables: dict[str, Any]) -> Any:
        if isinstance(error, MemoryError) and recovery.has_loops:
            error.args = (f"{error}; {_SHORTER_TAPES}",)
        if isinstance(error, PythonRefusal):
            raise UnsupportedError(str(error)).with_traceback(
                error.__traceback__
            ) from error.__cause__
        if not (isinstance(error, NewOutcome) and (notes := recovery.plan.python)):
            return super()._recover(recovery, error, variables)
        transaction: Transaction = variables["transaction"]
        args, kwargs = variables["args"], variables["kwargs"]
        with self._compiling():
            notes.reached |= notes.stops if isinstance(error, Stopped) else set()
            notes.stops.clear()
            self._variants = [x for x in self._variants if x.matcher(args, kwargs) is MISS]
            self._refinements = []
        if transaction.depth >= self._most_reruns or not transaction.history.is_whole:
            raise UnsupportedError(str(error))
        with transaction.rewound():
            return self._with_python(replace(recovery.plan, blocks=()), args, kwargs)

    def _failed_after(self, error: Exception, captured: CaptureAttempt) -> None:
        # A capture ends at a call that no trial can make, so what follows that is refused only now.
        if isinstance(error, ContractError) and captured.error:
            explain = _final_error if captured.context.python else CaptureAttempt.explained
            raise explain(captured, self.__wrapped__)

    def _deoptimised(self, refusal: Refusal, error: Exception) -> NoReturn:
        raise UnsupportedError(str(refusal)) from error

    def _eager(self, error: Exception, args: Any, kwargs: Any) -> NoReturn:
        raise error


def _is_from_a_transform(captured: CaptureAttempt) -> bool:
    """Whether the capture has failed over a missing rule, which Python could not supply."""
    assert captured.error
    frames = (frame for frame, _ in traceback.walk_tb(captured.error.__traceback__))
    return any(x.f_globals.get("__name__", "").startswith(transforms.__name__) for x in frames)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _reasons(captured: CaptureAttempt) -> list[Reason]:
    """Why the operations that a capture's error has passed through were left to Python."""
    python, causes = captured.context.python, list(_causes(captured.error))
    assert python
    sites = (site for error, site, _ in python.failures if error in causes)
    return list(filter(None, map(python.notes.refused.get, sites)))


def _learn(captured: CaptureAttempt, function: Any) -> bool:
    """Leaves to Python the innermost operation that a capture has failed in, if there is one."""
    python, causes = captured.context.python, list(_causes(captured.error))
    if not python or isinstance(captured.error, PythonRefusal) or _is_from_a_transform(captured):
        return False
    if python.ownership.has_claimed:
        return True
    refusal, notes = Refusal.of(captured, function), python.notes
    failures = [(site, is_ours) for error, site, is_ours in python.failures if error in causes]
    may_stop = python.has_unknown and refusal.where not in notes.stops | notes.reached
    if refusal.may_be_bad_input:
        failures = [(site, is_ours) for site, is_ours in failures[:1] if is_ours]
    site = next((site for site, _ in failures if site not in notes.refused), None)
    if may_stop and (site is None or refusal.may_be_bad_input):
        notes.stops.add(refusal.where)
        return True
    if site is None or site in notes.begun:
        return False
    notes.refused[site] = next(iter(_reasons(captured)), Reason(refusal.where, refusal.cause))
    return True


def _final_error(captured: CaptureAttempt, function: Any) -> Exception:
    """If Python could not take an operation over, the cause is what was wrong with it at first."""
    error = captured.error
    assert error
    if isinstance(error, PythonRefusal):
        return UnsupportedError(str(error)).with_traceback(error.__traceback__)
    if (reasons := _reasons(captured)) and str(error) not in reasons[0].cause:
        message = f"{reasons[0].where}: {reasons[0].cause}; nor can Python run it: {error}"
        return UnsupportedError(message).with_traceback(error.__traceback__)
    explained, python = captured.explained(function), captured.context.python
    if python and python.notes.owned and isinstance(explained, UnsupportedError):
        owned = ", ".join(sorted(python.notes.owned))
        explained.args = (f"{explained}; statements that run in Python can reach {owned}",)
    return explained

"""Keeps a compiled variant of a function for each set of assumptions that its calls have met."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from tenfuse.cache import carrying
from tenfuse.capturing.specialisation import SpecialisationPolicy
from tenfuse.driver.compiler import compile_graph, compiling
from tenfuse.errors import EngineError, UnsupportedError
from tenfuse.frontends.numpy.host.transactions import Transaction
from tenfuse.frontends.numpy.jit.attempts import first_line, fixing_numbers_if_needed
from tenfuse.frontends.numpy.jit.capture import (
    MISS,
    CaptureAttempt,
    Entry,
    capture_call,
)
from tenfuse.frontends.numpy.jit.generalising import generalisation_for, metered
from tenfuse.frontends.numpy.jit.native_guards import native_dispatch
from tenfuse.frontends.numpy.jit.profiling import Profiler
from tenfuse.frontends.numpy.jit.recovery import (
    Recovery,
    line_of,
    may_outgrow_its_history,
    refinement_key,
)
from tenfuse.frontends.numpy.jit.refusals import EndlessRecompiling, Refusal
from tenfuse.frontends.numpy.jit.specialising import Specialiser
from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.frontends.numpy.values.inputs import ArraySignature
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.runtime import Engine, system
from tenfuse.runtime.native import Support, load_support

_MOST_VARIANTS = 256


@dataclass(eq=False)
class Variant:
    entry: Entry
    matcher: Entry
    guards: Guards
    signature: list[ArraySignature]
    numbers: dict[str, Any]
    engine: Engine | None = None


class Dispatcher:
    """Subclasses say what happens to a call that cannot be compiled."""

    # Python finds this as it would a method. It holds native code once there is an engine.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    # The most variants for the same array types.
    _recompile_limit: float = 32
    _most_reruns = 16  # How often one call may be run again, each time by a more refined variant.

    def __init__(
        self,
        function: Callable[..., Any],
        strict: bool,
        device: str | None,
        code: dict[str, bytes],
        profiler: Profiler | None,
    ) -> None:
        self.__wrapped__, self._strict, self._device = function, strict, device
        self._code, self._profiler = code, profiler  # `code` has the variants' cache entries.
        self._support: Support | None = None
        self._variants = []
        # The variants that were compiled after a run failed, each with its `refinement_key`.
        self._refinements: list[tuple[Hashable, Variant]] = []
        self._specialiser = Specialiser()
        self._policy = SpecialisationPolicy()

    @property
    def _variants(self) -> list[Variant]:
        """The list is replaced and never changed in place, so calls need no lock."""
        return self._listed

    @_variants.setter
    def _variants(self, variants: list[Variant]) -> None:
        entries = [variant.entry for variant in variants]
        otherwise = partial(self._on_guard_miss, tried=variants)
        if self._support:
            call = native_dispatch(self._support, entries, MISS, otherwise)
        else:
            call = partial(_first_hit, entries, otherwise)
        # In this order, a call that sees the old variants knows that they are old.
        self._listed, self.__call__ = variants, call

    def engine(self, /, *args: Any, **kwargs: Any) -> Engine:
        """The engine that serves these arguments, compiled if need be. Nothing is run."""
        with compiling:
            matching = (v for v in self._variants if v.matcher(args, kwargs) is not MISS)
            variant = next(matching, None)
            if variant is None:
                captured, engine = self._compile(args, kwargs)
                if engine is None:
                    raise captured.explained(self.__wrapped__)
                variant = self._add(captured, engine)
        assert variant.engine
        return variant.engine

    def _on_guard_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: list[Variant]
    ) -> Any:
        with self._compiling():
            captured, engine = None, None
            if tried is self._variants:  # Otherwise another thread has just compiled a variant.
                captured, engine = self._compile(args, kwargs)
                if engine:
                    entry = self._add(captured, engine).entry
        if captured is None:
            return self(*args, **kwargs)
        if engine is None:
            return self._fall_back(captured, args, kwargs)
        result = entry(args, kwargs)
        # A guard can fail at once if another thread changes what the function reads.
        return self(*args, **kwargs) if result is MISS else result

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        with compiling, self._profiler.compiling() if self._profiler else nullcontext():
            yield

    def _fall_back(
        self, captured: CaptureAttempt, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Makes a call for which `captured` has given no engine."""
        raise NotImplementedError

    def _deoptimised(self, refusal: Refusal, error: Exception) -> None:
        """Learns that a run, which has been taken back, is to be made again by Python."""
        raise NotImplementedError

    def _recover(self, recovery: Recovery, error: Exception, variables: dict[str, Any]) -> Any:
        """Finishes a call whose compiled run has raised `error`, and has changed no array."""
        transaction: Transaction = variables.get("transaction") or Transaction({})
        # The eager call may need less memory.
        deoptimises = isinstance(error, UnsupportedError) or (
            isinstance(error, MemoryError) and (not self._strict or recovery.may_be_spurious(error))
        )
        if transaction.unwind and not deoptimises:
            transaction.unwind(recovery.scope(variables))
            raise error
        is_final = isinstance(error, EngineError | MemoryError) or not recovery.has_side_effects
        if (is_final and not deoptimises) or not transaction.history.is_whole:
            raise error
        args, kwargs = variables["args"], variables["kwargs"]
        with transaction.rewound():
            plan = recovery.better_plan(error, variables)
            if plan and transaction.depth < self._most_reruns:
                variant = self._refined(plan, args, kwargs, error)
                if variant and deoptimises:
                    self._put_first(variant)
                if variant and (result := variant.entry(args, kwargs)) is not MISS:
                    return result
            where = line_of(error) or first_line(self.__wrapped__)
            if deoptimises:
                self._deoptimised(Refusal(where, str(error)), error)
            eager = partial(self._eager, error, args, kwargs)
            result = recovery.replay(eager, transaction, variables)
        if not deoptimises:
            self._deoptimised(Refusal(where, f"only the compiled code raises {error!r}"), error)
        return result

    def _eager(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def _uncompiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def _refined(
        self, plan: CapturePlan, args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception
    ) -> Variant | None:
        """A variant for the `plan` that `error` has refined, if the program compiles under it."""
        with self._compiling():
            key = refinement_key(plan)
            matching = (variant for known, variant in self._refinements if known == key)
            variant = next((v for v in matching if v.matcher(args, kwargs) is not MISS), None)
            if variant is None:
                if len(self._refinements) >= self._recompile_limit:
                    return None
                attempt = partial(capture_call, self.__wrapped__, args, kwargs)
                captured = self._settled(partial(fixing_numbers_if_needed, attempt, plan))
                variant = self._variant(captured, self._engine(captured))
                if not variant.engine:
                    self._failed_after(error, captured)
                self._refinements = [(key, variant), *self._refinements[:_MOST_VARIANTS]]
            return variant if variant.engine else None

    def _settled(self, capture: Callable[[], CaptureAttempt]) -> CaptureAttempt:
        """Makes a refined capture. A subclass may learn from its failure, and make it again."""
        return capture()

    def _failed_after(self, error: Exception, captured: CaptureAttempt) -> None:
        """Learns that the capture which `error` has led to gives no engine."""

    def _put_first(self, variant: Variant) -> None:
        with compiling:
            others = [other for other in self._variants if other is not variant]
            self._variants = [variant, *others[:_MOST_VARIANTS]]

    def _variant(self, captured: CaptureAttempt, engine: Engine | None) -> Variant:
        """The variant for a capture. With no engine, it runs the function eagerly."""
        guards, inputs = captured.context.guards, captured.context.inputs
        matcher = captured.matcher()

        def eager(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return MISS if matcher(args, kwargs) is MISS else self._uncompiled(args, kwargs)

        entry: Entry = eager
        if engine:
            run = self._profiler.timed(engine, captured.graph) if self._profiler else engine.run
            if general := captured.generalisation:
                run = metered(run, general, [each.source.path for each in captured.inputs])
            recover = partial(self._recover, self._recovery(captured))
            is_native = system.is_native_object(library := engine.program.support)
            support = load_support(library) if is_native else None
            self._support = support or self._support
            entry = captured.entry(run, recover, support)
            entry = self._profiler.untraced(entry) if self._profiler else entry
        guards.release()
        return Variant(entry, matcher, guards, inputs.signature, inputs.numbers, engine)

    def _add(self, captured: CaptureAttempt, engine: Engine | None) -> Variant:
        variant, others = self._variant(captured, engine), self._variants[:_MOST_VARIANTS]
        self._variants = [variant, *others] if engine else [*others, variant]
        return variant

    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[CaptureAttempt, Engine | None]:
        failure = self._variants[0].guards.first_failure(args, kwargs) if self._variants else None
        reason = failure or "its arrays do not overlap"
        if self._variants and os.environ.get("TENFUSE_DEBUG"):
            message = f"tenfuse: recompiling {self.__wrapped__!r}, which assumed that {reason}"
            print(message, file=sys.stderr)
        captured = self._most_general(partial(capture_call, self.__wrapped__, args, kwargs))
        if not captured.error and self._is_endless(captured):
            captured.error = EndlessRecompiling(reason, self._variants[0].guards)
        if captured.error:
            return captured, None
        if general := self._for_any_size(captured, args, kwargs):
            return general
        if self._unwinds_at_once(captured):
            plan = Recovery(captured).unwinding_plan()
            unwinding = capture_call(self.__wrapped__, args, kwargs, plan)
            captured = captured if unwinding.error else unwinding
        return captured, self._engine(captured)

    def _engine(self, captured: CaptureAttempt) -> Engine | None:
        try:
            return None if captured.error else self._compile_engine(captured)
        except UnsupportedError as error:
            captured.error = error
            return None

    def _compile_engine(self, captured: CaptureAttempt) -> Engine:
        convention = captured.context.inputs.convention(captured.inputs)
        with carrying(self._code):
            return compile_graph(
                captured.graph,
                captured.strides,
                device=self._device,
                convention=convention,
                atomic=True,
            )

    def _for_any_size(
        self, specialised: CaptureAttempt, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[CaptureAttempt, Engine] | None:
        """The same call with run-time sizes, if it is time for that and the program allows it."""
        if not (general := generalisation_for(self._policy, specialised.context.inputs)):
            return None

        def attempt(plan: CapturePlan) -> CaptureAttempt:
            plan = replace(plan, patterns=general.patterns)
            return capture_call(self.__wrapped__, args, kwargs, plan)

        started = perf_counter()
        captured = self._most_general(attempt)
        read = {entry.source.path for entry in captured.inputs}
        if read.issuperset(general.patterns) and (engine := self._engine(captured)):
            general.compiled(perf_counter() - started)
            captured.generalisation = general
            return captured, engine
        if os.environ.get("TENFUSE_DEBUG"):
            where, cause = captured.failure_line(self.__wrapped__), captured.cause()
            print(f"tenfuse: each shape needs its own engine: {where}: {cause}", file=sys.stderr)
        general.give_up()
        return None

    def _is_endless(self, captured: CaptureAttempt) -> bool:
        signature = captured.context.inputs.signature
        return sum(v.signature == signature for v in self._variants) >= self._recompile_limit

    def _unwinds_at_once(self, captured: CaptureAttempt) -> bool:
        return captured.has_side_effects and may_outgrow_its_history(captured)

    def _recovery(self, captured: CaptureAttempt) -> Recovery:
        return Recovery(captured)

    def _most_general(self, attempt: Callable[[CapturePlan], CaptureAttempt]) -> CaptureAttempt:
        def earlier_numbers(captured: CaptureAttempt) -> list[dict[str, Any]]:
            types = _for_any_index(captured.context.inputs.signature)
            return [v.numbers for v in self._variants if _for_any_index(v.signature) == types]

        return self._specialiser.most_general(attempt, earlier_numbers)


def _for_any_index(signature: list[ArraySignature]) -> list[ArraySignature]:
    """An index that changes picks another array of a list, which is no new kind of call."""
    return [x._replace(path=re.sub(r"\[[^\]]*\]", "[]", x.path)) for x in signature]


def _first_hit(entries: list[Entry], otherwise: Entry, /, *args: Any, **kwargs: Any) -> Any:
    for entry in entries:
        if (result := entry(args, kwargs)) is not MISS:
            return result
    return otherwise(args, kwargs)

"""`jit`: a function that keeps a compiled variant for each set of assumptions that it has met."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, update_wrapper
from time import perf_counter
from types import FunctionType, MethodType
from typing import Any, overload

from tenfuse.cache import carrying
from tenfuse.capturing.specialisation import SpecialisationPolicy
from tenfuse.driver.compiler import compile_graph, compiling
from tenfuse.errors import EngineError, FallbackWarning, UnsupportedError
from tenfuse.frontends.numpy.host.transactions import Transaction
from tenfuse.frontends.numpy.interpret.branches import ConditionalError
from tenfuse.frontends.numpy.jit.attempts import first_line, fixing_numbers_if_needed
from tenfuse.frontends.numpy.jit.capture import (
    MISS,
    CaptureAttempt,
    Entry,
    capture_call,
)
from tenfuse.frontends.numpy.jit.generalising import generalisation_for, metered
from tenfuse.frontends.numpy.jit.listing import source_of
from tenfuse.frontends.numpy.jit.pickling import is_named, main_sources, renamed, supply_sources
from tenfuse.frontends.numpy.jit.recovery import (
    Recovery,
    line_of,
    may_outgrow_its_history,
    refinement_key,
)
from tenfuse.frontends.numpy.jit.specialising import Specialiser
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import Guards, GuardStep
from tenfuse.frontends.numpy.values.inputs import ArraySignature
from tenfuse.frontends.numpy.values.libraries import Wrapper
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.ir.graph import SourceLine
from tenfuse.runtime import Engine
from tenfuse.tracing.trace import current_region

_MOST_VARIANTS = 256
_MOST_RERUNS = 16  # How often one call may be run again, each time by a more refined variant.
_DECORATED: weakref.WeakKeyDictionary[Any, Callable[[], Any]] = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class _Variant:
    entry: Entry
    matcher: Entry
    guards: Guards
    signature: list[ArraySignature]
    numbers: dict[str, Any]
    engine: Engine | None = None
    cause: str = ""  # Why there is no engine, if there is none.


class Compiled(Wrapper):
    """A NumPy function that is compiled at its first call, and again when an assumption fails."""

    # The most variants for the same array types. After that the function falls back.
    _recompile_limit: float = 32

    def __init__(self, function: Callable[..., Any], strict: bool, device: str | None) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not a {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._strict, self._device = strict, device
        # The list is replaced and never changed in place, so calls need no lock.
        self._variants: list[_Variant] = []
        # The variants that were compiled after a run failed, each with its `refinement_key`.
        self._refinements: list[tuple[Hashable, _Variant]] = []
        self._code: dict[str, bytes] = {}  # The cache's entries for the variants.
        self._specialiser = Specialiser()
        self._warned: set[SourceLine] = set()
        self._policy = SpecialisationPolicy()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for variant in (tried := self._variants):
            result = variant.entry(args, kwargs)
            if result is not MISS:
                return result
        return self._on_guard_miss(args, kwargs, tried)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _BoundMethod(self, instance)

    def __reduce__(self) -> Any:
        """A pickle carries the machine code, so that another process has only to capture again."""
        state = dict(self._code), self._specialiser, main_sources(self.__wrapped__)
        return *self._recipe(), state

    def _recipe(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        decorates = is_named(self) and isinstance(self.__wrapped__, FunctionType)
        function = self._picklable if decorates else self.__wrapped__
        return _unpickled, (function, self._strict, self._device)

    @cached_property
    def _picklable(self) -> FunctionType:
        """The function, in a form that `pickle` finds by name and `cloudpickle` may take whole."""
        copy = renamed(self.__wrapped__, "._picklable")  # type: ignore[arg-type]
        _DECORATED[copy] = weakref.ref(self)
        return copy

    def __setstate__(self, state: tuple[Any, ...]) -> None:

        code, specialiser, texts = state
        self._code.update(code)
        self._specialiser.varying = self._specialiser.varying | specialiser.varying
        self._specialiser.needed = self._specialiser.needed | specialiser.needed
        supply_sources(texts)

    def __repr__(self) -> str:
        return f"tenfuse.jit({self.__wrapped__!r})"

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
        if variant.engine is None:
            raise UnsupportedError(variant.cause)
        return variant.engine

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The function, for arguments like these, as Python that needs only NumPy."""
        return source_of(self.__wrapped__, args, kwargs)

    def _on_guard_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: list[_Variant]
    ) -> Any:
        # A rule or a callback is calling this function during another capture.
        if current_region() is not None:
            return current_context().evaluator.call(self.__wrapped__, *args, **kwargs)
        with compiling:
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

    def _fall_back(
        self, captured: CaptureAttempt, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        function, error = self.__wrapped__, captured.error
        # Any other error most likely comes of bad input, and then NumPy's own is the one to raise.
        refused = isinstance(error, UnsupportedError) and not isinstance(error, ConditionalError)
        result = MISS if refused else function(*args, **kwargs)
        where, cause = captured.failure_line(function), captured.cause()
        self._report(where, cause, error)
        with compiling:
            self._add(captured, None).cause = f"{where}: {cause}"
        return function(*args, **kwargs) if refused else result

    def _report(self, where: SourceLine, cause: str, error: Exception | None) -> None:
        if self._strict:
            raise UnsupportedError(f"{where}: {cause}") from error
        if where not in self._warned:
            self._warned.add(where)
            name = getattr(self, "__qualname__", repr(self.__wrapped__))
            warnings.warn_explicit(
                f"{where}: {cause}; {name} runs eagerly", FallbackWarning, *where
            )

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
            if plan and transaction.depth < _MOST_RERUNS:
                variant = self._refined(plan, args, kwargs)
                if variant and deoptimises:
                    self._put_first(variant)
                if variant and (result := variant.entry(args, kwargs)) is not MISS:
                    return result
            where = line_of(error) or first_line(self.__wrapped__)
            if deoptimises:
                self._report(where, str(error), error)
            eager = partial(self._eager, error, args, kwargs)
            result = recovery.replay(eager, transaction, variables)
        self._report(where, f"only the compiled code raises {error!r}", error)
        return result

    def _eager(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def _refined(
        self, plan: CapturePlan, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Variant | None:
        """A variant for the refined `plan`, if the program can be compiled under it."""
        with compiling:
            key = refinement_key(plan)
            matching = (variant for known, variant in self._refinements if known == key)
            variant = next((v for v in matching if v.matcher(args, kwargs) is not MISS), None)
            if variant is None:
                if len(self._refinements) >= self._recompile_limit:
                    return None
                attempt = partial(capture_call, self.__wrapped__, args, kwargs)
                captured = fixing_numbers_if_needed(attempt, plan)
                variant = self._variant(captured, self._engine(captured))
                self._refinements = [(key, variant), *self._refinements[:_MOST_VARIANTS]]
            return variant if variant.engine else None

    def _put_first(self, variant: _Variant) -> None:
        with compiling:
            others = [other for other in self._variants if other is not variant]
            self._variants = [variant, *others[:_MOST_VARIANTS]]

    def _variant(self, captured: CaptureAttempt, engine: Engine | None) -> _Variant:
        """The variant for a capture. With no engine, it runs the function eagerly."""
        guards, inputs = captured.context.guards, captured.context.inputs
        function, matcher = self.__wrapped__, captured.matcher()

        def eager(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return MISS if matcher(args, kwargs) is MISS else function(*args, **kwargs)

        entry: Entry = eager
        if engine:
            run = engine.run
            if general := captured.generalisation:
                run = metered(run, general, [each.source.path for each in captured.inputs])
            recover = partial(self._recover, Recovery(captured))
            entry = captured.entry(run, recover)
        guards.release()
        return _Variant(entry, matcher, guards, inputs.signature, inputs.numbers, engine)

    def _add(self, captured: CaptureAttempt, engine: Engine | None) -> _Variant:
        variant, others = self._variant(captured, engine), self._variants[:_MOST_VARIANTS]
        self._variants = [variant, *others] if engine else [*others, variant]
        return variant

    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[CaptureAttempt, Engine | None]:
        reason = self._variants and self._variants[0].guards.first_failure(args, kwargs)
        reason = reason or "its arrays do not overlap"
        if self._variants and os.environ.get("TENFUSE_DEBUG"):
            message = f"tenfuse: recompiling {self.__wrapped__!r}, which assumed that {reason}"
            print(message, file=sys.stderr)
        captured = self._most_general(partial(capture_call, self.__wrapped__, args, kwargs))
        if len(self._alike(captured)) >= self._recompile_limit:
            endless = UnsupportedError(f"it keeps being recompiled, having assumed that {reason}")
            captured.error = captured.error or endless
            captured.context.guards.steps[:] = [GuardStep(None, "True", "")]
        if captured.error:
            return captured, None
        if general := self._for_any_size(captured, args, kwargs):
            return general
        if captured.has_side_effects and may_outgrow_its_history(captured):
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

    def _alike(self, captured: CaptureAttempt) -> list[_Variant]:
        return [v for v in self._variants if v.signature == captured.context.inputs.signature]

    def _most_general(self, attempt: Callable[[CapturePlan], CaptureAttempt]) -> CaptureAttempt:
        return self._specialiser.most_general(
            attempt, lambda captured: [variant.numbers for variant in self._alike(captured)]
        )


def _unpickled(function: Any, strict: bool, device: str | None) -> Any:
    """Reuses one `Compiled` for a function, since a worker may get it with each of its tasks."""
    if not isinstance(function, FunctionType):
        return Compiled(function, strict, device)
    return _DECORATED[function]() if function in _DECORATED else _shared(function, strict, device)


_shared = lru_cache(maxsize=64)(Compiled)


class _BoundMethod(Wrapper):
    """A compiled function bound to an object."""

    def __init__(self, function: Compiled, instance: Any) -> None:
        self.__func__, self.__self__ = function, instance

    @property
    def __wrapped__(self) -> Callable[..., Any]:  # type: ignore[override]
        return MethodType(self.__func__.__wrapped__, self.__self__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def engine(self, /, *args: Any, **kwargs: Any) -> Engine:
        return self.__func__.engine(self.__self__, *args, **kwargs)

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        return source_of(self.__wrapped__, args, kwargs)


@overload
def jit(fn: Callable[..., Any], *, strict: bool = False, device: str | None = None) -> Compiled: ...
@overload
def jit(
    *, strict: bool = False, device: str | None = None
) -> Callable[[Callable[..., Any]], Compiled]: ...
def jit(fn: Any = MISS, *, strict: bool = False, device: str | None = None) -> Any:
    """Compiles an unmodified NumPy function at its first call.

    What cannot be compiled runs eagerly, with one `FallbackWarning`; with `strict` it raises
    `UnsupportedError` instead. `device` is "cpu" or "cuda".
    """
    if fn is MISS:
        return partial(jit, strict=strict, device=device)
    return Compiled(fn, strict, device)

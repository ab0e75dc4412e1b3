"""`jit`: a function that is compiled whole if it can be, and else in parts."""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Callable
from functools import cached_property, lru_cache, partial, update_wrapper
from types import FunctionType, MethodType
from typing import Any, overload

from tenfuse.driver.compiler import compiling
from tenfuse.errors import FallbackWarning, UnsupportedError
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.jit.capture import (
    MISS,
    CaptureAttempt,
)
from tenfuse.frontends.numpy.jit.copying import faithful_copy
from tenfuse.frontends.numpy.jit.explaining import Explanation, explained
from tenfuse.frontends.numpy.jit.listing import source_of
from tenfuse.frontends.numpy.jit.pickling import is_named, main_sources, renamed, supply_sources
from tenfuse.frontends.numpy.jit.profiling import Profiler
from tenfuse.frontends.numpy.jit.refusals import EndlessRecompiling, Refusal
from tenfuse.frontends.numpy.jit.splitting.programs import SplitProgram, SplitPrograms
from tenfuse.frontends.numpy.jit.splitting.regions import Allowance, RegionSettings
from tenfuse.frontends.numpy.jit.variants import Dispatcher, Variant
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.libraries import Wrapper
from tenfuse.ir.graph import SourceLine
from tenfuse.runtime import Engine
from tenfuse.tracing.trace import current_region

_DECORATED: weakref.WeakKeyDictionary[Any, Callable[[], Any]] = weakref.WeakKeyDictionary()


class Compiled(Dispatcher, Wrapper):
    """A NumPy function that is compiled at its first call, and again when an assumption fails."""

    def __init__(
        self,
        function: Callable[..., Any],
        strict: bool,
        device: str | None,
        profiler: Profiler | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not a {type(function).__name__}")
        update_wrapper(self, function, updated=())
        super().__init__(function, strict, device, {}, profiler)
        self._programs = SplitPrograms(RegionSettings(Allowance(), device, self._code, profiler))
        self._refusals: dict[SourceLine, Refusal] = {}  # Those that a warning has named.

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        bound = _BoundMethod()  # An `__init__` would cost as much as a short run.
        bound.__call__ = MethodType(self, instance)
        return bound

    @property
    def __signature__(self) -> inspect.Signature | None:
        """`getfullargspec` does not follow `__wrapped__`, and cannot read a native `__call__`."""
        try:
            return inspect.signature(self.__wrapped__)
        except ValueError:
            return None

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

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The function, for arguments like these, as Python that needs only NumPy."""
        return source_of(self.__wrapped__, args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Runs once on copies of the arguments, and reports how each line ran and for how long."""
        twin = self._twin(profiler := Profiler(self.__wrapped__))
        args, kwargs = faithful_copy((args, kwargs))
        return explained(twin, args, kwargs, profiler, twin._refusals)

    def _twin(self, profiler: Profiler) -> Compiled:
        """The same function with no variants, which is not strict and reports to `profiler`."""
        return Compiled(self.__wrapped__, False, self._device, profiler)

    def _on_guard_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: list[Variant]
    ) -> Any:
        # A rule or a callback is calling this function during another capture.
        if current_region() is not None:
            return current_context().evaluator.call(self.__wrapped__, *args, **kwargs)
        if program := self._programs.known(args, kwargs):
            return self._run_in_parts(program, args, kwargs)
        return super()._on_guard_miss(args, kwargs, tried)

    def _fall_back(
        self, captured: CaptureAttempt, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        function, error = self.__wrapped__, captured.error
        refusal = Refusal.of(captured, function)
        if self._strict:
            if refusal.may_be_bad_input:  # Then NumPy's own error is the one to raise.
                function(*args, **kwargs)
            raise UnsupportedError(refusal.when_strict) from error
        program = self._programs.add(args, kwargs)
        if isinstance(error, EndlessRecompiling):
            program.volatile = error.name
        program.note(refusal)
        return self._run_in_parts(program, args, kwargs)

    def _run_in_parts(
        self, program: SplitProgram, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        known = len(program.refusals)
        try:
            return program.start(self.__wrapped__)(*args, **kwargs)
        except Exception:
            if any(x.may_be_bad_input for x in program.refusals[program.reported :]):
                self._programs.discard(program)
                program.refusals[:] = [x for x in program.refusals if not x.may_be_bad_input]
            raise
        finally:
            if known > program.reported or len(program.refusals) > known:
                self._warn(program.refusals[program.reported :])
                program.reported = len(program.refusals)

    def _deoptimised(self, refusal: Refusal, error: Exception) -> None:
        if self._strict:
            raise UnsupportedError(refusal.when_strict) from error
        self._warn([refusal])

    def _eager(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """After a deoptimisation, only the statement that has caused it needs Python."""
        if not isinstance(error, UnsupportedError):
            return super()._eager(error, args, kwargs)
        program = self._programs.known(args, kwargs) or self._programs.add(args, kwargs)
        if (transaction := TRANSACTION.get()) and transaction.history.made:
            # Only a replay can skip the effects that have been made. Later calls run in parts.
            with compiling:
                self._variants = [v for v in self._variants if v.matcher(args, kwargs) is MISS]
            return super()._eager(error, args, kwargs)
        token = TRANSACTION.set(None)
        try:
            return self._run_in_parts(program, args, kwargs)
        finally:
            TRANSACTION.reset(token)

    def _warn(self, refusals: list[Refusal]) -> None:
        new = {x.where: x for x in reversed(refusals) if x.where not in self._refusals}
        self._refusals |= new
        if new and not self._profiler:
            name = getattr(self, "__qualname__", repr(self.__wrapped__))
            lines = "".join(f"\n  {refusal}" for refusal in sorted(new.values()))
            message = f"{name} runs in Python where it cannot be compiled:{lines}"
            warnings.warn_explicit(message, FallbackWarning, *refusals[0].where)


def _unpickled(function: Any, strict: bool, device: str | None) -> Any:
    """Reuses one `Compiled` for a function, since a worker may get it with each of its tasks."""
    if not isinstance(function, FunctionType):
        return Compiled(function, strict, device)
    return _DECORATED[function]() if function in _DECORATED else _shared(function, strict, device)


_shared = lru_cache(maxsize=64)(Compiled)


class _BoundMethod(Wrapper):
    """A compiled function bound to an object."""

    __slots__ = ("__call__",)  # Python finds this as it would a method.
    __call__: MethodType

    @property
    def __func__(self) -> Compiled:
        return self.__call__.__func__  # type: ignore[return-value]

    @property
    def __self__(self) -> Any:
        return self.__call__.__self__

    @property
    def __wrapped__(self) -> Callable[..., Any]:  # type: ignore[override]
        return MethodType(self.__func__.__wrapped__, self.__self__)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __reduce__(self) -> Any:
        return Compiled.__get__, (self.__func__, self.__self__)

    def engine(self, /, *args: Any, **kwargs: Any) -> Engine:
        return Compiled.engine(self.__func__, self.__self__, *args, **kwargs)

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        return source_of(self.__wrapped__, args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        return Compiled.explain(self.__func__, self.__self__, *args, **kwargs)


@overload
def jit(fn: Callable[..., Any], *, strict: bool = False, device: str | None = None) -> Compiled: ...
@overload
def jit(
    *, strict: bool = False, device: str | None = None
) -> Callable[[Callable[..., Any]], Compiled]: ...
def jit(fn: Any = MISS, *, strict: bool = False, device: str | None = None) -> Any:
    """Compiles an unmodified NumPy function at its first call.

    Statements that cannot be compiled run in Python, in their place, with one `FallbackWarning`;
    with `strict` they raise `UnsupportedError` instead. `device` is "cpu" or "cuda".
    """
    if fn is MISS:
        return partial(jit, strict=strict, device=device)
    return Compiled(fn, strict, device)

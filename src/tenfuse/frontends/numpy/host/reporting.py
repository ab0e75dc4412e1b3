"""Host calls that report on a program: clocks, logs, warnings, streams and saved arrays."""

from __future__ import annotations

import io
import logging
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.host.call_sites import from_users_line
from tenfuse.frontends.numpy.host.emit import effect_once, emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import DeferredString
from tenfuse.ir.graph import ArrayType
from tenfuse.runtime.contracts import laid_out
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
_LONGEST_TEXT = 256  # In bytes.
_Meaning = Callable[..., Any]


def report(
    label: str,
    callee: Any,
    args: Any,
    keywords: Any,
    *,
    result: type | None = None,
    caller: _Meaning | None = None,
) -> Any:
    """Emits a call that is made once, and gives a number of type `result`, or None.

    `callee` is a function, or an opaque object and the name of its method. It gets copies of
    arrays, laid out as they are eagerly, since a log may keep them and a file records their order.
    """
    owner, name = callee if type(callee) is tuple else (None, "")
    operands = Operands((owner, args, keywords))
    strides, function = operands.strides(), None if name else callee

    def run(*given: Any) -> list[Any]:
        arrays = [
            laid_out(x, steps, True) if x.ndim else x.copy() for x, steps in zip(given, strides)
        ]
        owner, args, keywords = operands.real(arrays)
        real = function or getattr(owner, name)
        return [effect_once(real, args, keywords, caller and partial(caller, real))]

    outputs = emit_call(label, run, operands, [ArrayType(np.dtype(result), ())] if result else [])
    return FakeNumber(outputs[0]) if result else None


def _reporting(label: str, callee: Any, result: type | None = None) -> _Meaning:
    return lambda *args, **keywords: report(label, callee, args, keywords, result=result)


def _clock_text(function: Callable[..., str], /, *args: Any) -> DeferredString:
    """The text is carried as bytes, so that it can pass through loops and branches."""
    operands = Operands(args)

    def run(*arrays: Any) -> list[Any]:
        data = effect_once(function, operands.real(arrays), {}).encode()
        if len(data) > _LONGEST_TEXT:
            raise UnsupportedError(
                f"time.{function.__name__} gives a long text: shorten its format"
            )
        return [np.frombuffer(data.ljust(_LONGEST_TEXT, b"\0"), np.uint8)]

    types = [ArrayType(np.dtype(np.uint8), (_LONGEST_TEXT,))]
    (data,) = emit_call(f"time.{function.__name__}", run, operands, types)
    return DeferredString(_decoded, (FakeArray.holding(data),))


def _decoded(data: Any) -> str:
    return bytes(data).rstrip(b"\0").decode()


# Logging


def _root() -> OpaqueObject:
    return _get_logger(None)


def _get_logger(name: Any = None) -> OpaqueObject:
    """A logger lives as long as the process, so it is looked up while compiling."""
    if not isinstance(name, str | None):
        raise FinalRefusal("a logger's name is made at run time: get the logger outside")
    logger = logging.getLogger(name)
    return OpaqueObject(logger, current_context().guards.fixed(logger, f"the logger {logger.name}"))


def _assumed(logger: OpaqueObject, question: str) -> Any:
    """The answer to a question about a logger's settings, which is guarded to stay the same."""
    context = current_context()
    if context.sets_log_levels:
        raise FinalRefusal(
            "a logger's level is set and then read: configure logging outside the compiled function"
        )
    assert logger.source
    context.assumes_log_levels = True
    code = question.format(logger.source)
    return context.guards.same(code, question.format(logger.source.path))


def _is_off(logger: OpaqueObject, level: int) -> bool:
    """Whether the logger ignores this level throughout the call. Other calls ask for themselves."""
    context, question = current_context(), f"{{}}.isEnabledFor({level})"
    if context.sets_log_levels:
        return False
    if logger.sample.isEnabledFor(level):  # Nothing relies on this guard but a later call's speed.
        context.guards.same(question.format(logger.source), f"whether level {level} is logged")
        return False
    return not _assumed(logger, question)


def _is_enabled(logger: OpaqueObject, level: Any) -> Any:
    if current_context().sets_log_levels or type(level) is not int:
        return report("logging.isEnabledFor", (logger, "isEnabledFor"), [level], {}, result=bool)
    return _assumed(logger, f"{{}}.isEnabledFor({level})")


def _log(name: str, callee: Any, /, *args: Any, **keywords: Any) -> None:
    if keywords.get("exc_info") or keywords.get("stack_info"):
        raise FinalRefusal("compiled code has no traceback to log: leave out exc_info, stack_info")
    caller = from_users_line(keywords.get("stacklevel", 1))
    report(f"logging.{name}", callee, args, keywords, caller=caller)


def _log_by_method(logger: OpaqueObject, name: str, /, *args: Any, **keywords: Any) -> None:
    if not (name in _LEVELS and _is_off(logger, _LEVELS[name])):
        _log(name, (logger, name), *args, **keywords)


def _log_by_function(name: str, /, *args: Any, **keywords: Any) -> None:
    """At any level, such a function first gives the root logger a handler if it has none."""
    if not (name in _LEVELS and _is_off(root := _root(), _LEVELS[name])):
        _log(name, getattr(logging, name), *args, **keywords)
    elif not logging.root.handlers or not _assumed(root, "bool({}.handlers)"):
        effects.first_time_only(partial(effects.effect, "logging.basicConfig", logging.basicConfig))


def _configure(label: str, callee: Any, /, *args: Any, **keywords: Any) -> None:
    context = current_context()
    if context.assumes_log_levels:
        raise FinalRefusal(
            "logging is configured after it is used: configure it first, "
            "or outside the compiled function"
        )
    context.sets_log_levels = True
    report(label, callee, args, keywords)


def _of_logger(logger: OpaqueObject, name: str) -> _Meaning | None:
    if name in (*_LEVELS, "log"):
        return partial(_log_by_method, logger, name)
    if name == "isEnabledFor":
        return partial(_is_enabled, logger)
    if name == "getEffectiveLevel":
        return partial(_assumed, logger, "{}.getEffectiveLevel()")
    return partial(_configure, "logging.setLevel", (logger, name)) if name == "setLevel" else None


# Warnings


def _warn(message: Any, category: Any = None, stacklevel: int = 1, *rest: Any, **more: Any) -> None:
    args, caller = (message, category, stacklevel, *rest), from_users_line(max(stacklevel, 1))
    report("warnings.warn", warnings.warn, args, more, caller=caller)


def _require_harmless(action: Any) -> None:
    if action == "error":
        raise FinalRefusal(
            "compiled code gives no floating-point warnings to turn into errors: "
            'use np.errstate(all="raise")'
        )


def _filter(function: _Meaning, /, action: Any, *args: Any, **keywords: Any) -> None:
    """Filters are rewound with the run, so a second run sets them again."""
    _require_harmless(action)
    operands = Operands(((action, *args), keywords))

    def run(*arrays: Any) -> None:
        if (transaction := TRANSACTION.get()) and not transaction.entered:
            transaction.watch(warnings, [warnings])
        args, keywords = operands.real(arrays)
        function(*args, **keywords)

    emit_call(f"warnings.{function.__name__}", run, operands, ())


def _catch_warnings(**settings: Any) -> OpaqueObject:
    if settings.get("record"):
        raise FinalRefusal(
            "compiled code gives no floating-point warnings to record: "
            "put catch_warnings around the compiled function"
        )
    _require_harmless(settings.get("action"))
    manager, operands = OpaqueObject(warnings.catch_warnings(), None), Operands(settings)
    slot = current_context().slot_of(manager)

    def run(*arrays: Any) -> None:
        operands.objects()[slot] = warnings.catch_warnings(**operands.real(arrays))

    emit_call("warnings.catch_warnings", run, operands, ())
    return manager


def _cross(manager: OpaqueObject, name: str, *_: None) -> None:
    """Enters or leaves a `catch_warnings`."""
    operands = Operands(manager)

    def run() -> None:
        real, transaction = operands.real(()), TRANSACTION.get()
        entered = transaction.entered if transaction else [real]
        if name == "__enter__":
            real.__enter__()
            entered.append(real)
        else:
            entered.pop().__exit__(None, None, None)

    emit_call(f"warnings.catch_warnings.{name}", run, operands, ())


def method_of(owner: OpaqueObject, name: str) -> _Meaning | None:
    """The meaning of a method of a logger, a stream or a `catch_warnings`; else None."""
    sample = owner.sample
    if isinstance(sample, logging.Logger | logging.LoggerAdapter):
        is_own = getattr(getattr(sample, name, None), "__module__", None) == "logging"
        return _of_logger(owner, name) if is_own else None
    if isinstance(sample, io.IOBase) and name in ("write", "flush"):
        return _reporting(name, (owner, name), int if name == "write" else None)
    if type(sample) is warnings.catch_warnings and name in ("__enter__", "__exit__"):
        return None if owner.source else partial(_cross, owner, name)
    return None


FUNCTIONS: dict[Any, _Meaning] = {
    **{
        clock: _reporting(f"time.{name}{suffix}", clock, kind)
        for name in _CLOCKS
        for suffix, kind in (("", float), ("_ns", int))
        if (clock := getattr(time, name + suffix, None))
    },
    **{text: partial(_clock_text, text) for text in (time.strftime, time.ctime, time.asctime)},
    time.sleep: _reporting("time.sleep", time.sleep),
    **{
        save: _reporting(f"numpy.{save.__name__}", save)
        for save in (np.save, np.savez, np.savez_compressed, np.savetxt)
    },
    os.path.join: partial(effects.text, os.path.join),
    **{getattr(logging, name): partial(_log_by_function, name) for name in (*_LEVELS, "log")},
    logging.getLogger: _get_logger,
    logging.basicConfig: partial(_configure, "logging.basicConfig", logging.basicConfig),
    logging.disable: partial(_configure, "logging.disable", logging.disable),
    warnings.warn: _warn,
    warnings.simplefilter: partial(_filter, warnings.simplefilter),
    warnings.filterwarnings: partial(_filter, warnings.filterwarnings),
    warnings.catch_warnings: _catch_warnings,
}

"""`logging`. A call at a level that is off is dropped, under a guard that it stays off."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.host.call_sites import from_users_line
from tenfuse.frontends.numpy.host.reporting import report
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
_Meaning = Callable[..., Any]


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


def method_of(logger: OpaqueObject, name: str) -> _Meaning | None:
    """The meaning of a logger's method; None for any other, and for one that a subclass defines."""
    is_logger = isinstance(logger.sample, logging.Logger | logging.LoggerAdapter)
    if not is_logger or getattr(getattr(logger.sample, name, None), "__module__", 0) != "logging":
        return None
    if name in (*_LEVELS, "log"):
        return partial(_log_by_method, logger, name)
    if name == "isEnabledFor":
        return partial(_is_enabled, logger)
    if name == "getEffectiveLevel":
        return partial(_assumed, logger, "{}.getEffectiveLevel()")
    return partial(_configure, "logging.setLevel", (logger, name)) if name == "setLevel" else None


FUNCTIONS: dict[Any, _Meaning] = {
    **{getattr(logging, name): partial(_log_by_function, name) for name in (*_LEVELS, "log")},
    logging.getLogger: _get_logger,
    logging.basicConfig: partial(_configure, "logging.basicConfig", logging.basicConfig),
    logging.disable: partial(_configure, "logging.disable", logging.disable),
}

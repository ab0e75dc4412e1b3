"""`warnings`: a warning is given once, and filters are rewound with a run that is rolled back."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host.call_sites import from_users_line
from tenfuse.frontends.numpy.host.emit import emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.reporting import report
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject

_Meaning = Callable[..., Any]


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
    """The meaning of a method of a `catch_warnings` that the program has made; else None."""
    is_own = type(owner.sample) is warnings.catch_warnings and not owner.source
    return partial(_cross, owner, name) if is_own and name in ("__enter__", "__exit__") else None


FUNCTIONS: dict[Any, _Meaning] = {
    warnings.warn: _warn,
    warnings.simplefilter: partial(_filter, warnings.simplefilter),
    warnings.filterwarnings: partial(_filter, warnings.filterwarnings),
    warnings.catch_warnings: _catch_warnings,
}

"""Host calls that are made only for their effect: printing, warning and raising."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import check, full
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.emit import effect_once, emit_call, once
from tenfuse.frontends.numpy.host.operands import Operands, runs_python
from tenfuse.frontends.numpy.values.containers import CONTAINERS, leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import DeferredString, GrowingList, ObjectProxy
from tenfuse.frontends.numpy.values.user_lines import blame
from tenfuse.ir.graph import Graph
from tenfuse.ops import Check, Constant
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake


def effect(label: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    """Emits a call that returns nothing, and writes none of its arguments."""
    operands = Operands((args, keywords))
    emit_call(label, lambda *arrays: effect_once(function, *operands.real(arrays)), operands, ())


def first_time_only(block: Callable[[], None]) -> None:
    """Captures `block` so that a run skips it once it has passed here."""
    context = current_context()
    with context.inside(context.graph):
        is_first = full((), np.True_)

    def run() -> None:
        block()
        is_first[...] = False

    context.evaluator.choose(FakeNumber(is_first.value), run, lambda: None)


def _is_late(tree: Any) -> bool:
    return any(
        isinstance(leaf, Fake | OpaqueObject | ObjectProxy | GrowingList) for leaf in leaves(tree)
    )


def text(function: Callable[..., str], /, *args: Any, **keywords: Any) -> Any:
    """The string that `function` makes of the arguments, deferred if any is a run-time value."""
    args, keywords = map_leaves(lambda x: x.copy() if type(x) is FakeArray else x, (args, keywords))
    if not _is_late((args, keywords)) and not any(map(_holds_objects, args)):
        return function(*args, **keywords)
    return DeferredString(lambda args, keywords: function(*args, **keywords), (args, keywords))


def _holds_objects(value: Any) -> bool:
    subtrees = (*CONTAINERS.containers(value), *leaves(value))
    return any(isinstance(subtree, ObjectProxy) for subtree in subtrees)


def exception(cls: type[BaseException], /, *args: Any, **keywords: Any) -> BaseException:
    """An exception with its arguments, made without running any of the user's code."""
    if keywords:
        raise UnsupportedError("an exception with keyword arguments is not supported")
    if runs_python(cls):  # The constructor has not run, so no `try` may catch this exception.
        current_context().effects += 1
    error = cls.__new__(cls)
    error.args = args
    return error


def _throw(cls: type[BaseException], *args: Any) -> None:
    raise once(cls, args, {}) if runs_python(cls) else cls(*args)


def raise_later(error: Exception) -> None:
    """Records that the current path raises `error`, at the line of its `raise`."""
    context, args = current_context(), error.args
    # Only a check can be saved in an engine, but a replay would run its exception's constructor
    # again.
    may_check = context.inputs.plan.frozen or not runs_python(type(error))
    if len(args) == 1 and isinstance(args[0], str) and args[0] and may_check:
        check(False, type(error), args[0].replace("{", "{{").replace("}", "}}"))
    elif not args and type(error).__module__ == "builtins":
        check(False, type(error), "")
    else:
        operands = Operands((type(error), *args))
        emit_call("raise", lambda *arrays: _throw(*operands.real(arrays)), operands, ())
    context.region.nodes[-1].source = blame(error)


def as_check(failing: Graph, holds: Any) -> bool:
    """Records a region that does nothing but raise as a check that `holds`, if that is possible."""
    *others, last = failing.nodes
    if not (isinstance(last.op, Check) and all(isinstance(n.op, Constant) for n in others)):
        return False
    current_context().emit(last.op, holds.value).source = last.source
    return True

"""Calls from compiled code out to Python: printing, raising, and functions with a rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, as_dtype, check, laid_out, memory_order
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import leaves, mapped, taken_apart
from tenfuse.frontends.numpy.values.proxies import Foreign, Instance, Text, session, type_of
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ops import Check, Constant, HostCall
from tenfuse.runtime import contracts
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake

RANDOM = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)


def once(function: Any, args: Any, keywords: Any, written: Sequence[Any] = ()) -> Any:
    """Makes a call that must not be made again if the compiled call is."""
    transaction = TRANSACTION.get()
    if transaction is None:
        return function(*args, **keywords)
    return transaction.once(function, args, keywords, written)


def emit_call(label: str, run: Any, operands: Operands, types: Any, is_plain: bool = False) -> Any:
    operands.fakes = []  # The engine would keep the whole capture alive.
    return session().emit(HostCall(label, run, tuple(types), is_plain), *operands.values).outputs


def effect(label: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    """A call that returns nothing, and writes none of its arguments."""
    operands = Operands((args, keywords))
    emit_call(label, lambda *arrays: once(function, *operands.real(arrays)), operands, ())


def by_rule(
    function: Any,
    rule: Callable[..., Any],
    writes: Sequence[int | str],
    /,
    *args: Any,
    **keywords: Any,
) -> Any:
    """A call of a function given to `register_fake`."""
    capture, operands = session(), Operands((args, keywords))
    label, strides = getattr(function, "__name__", "host call"), operands.strides()
    with capture.scratch() as journal:
        results = rule(*args, **keywords)
        changed = [place.holder for place in journal.changes()]
    named = inspect.signature(rule).bind(*args, **keywords).arguments
    listed = [args[key] if isinstance(key, int) else named.get(key) for key in writes]
    declared = {operands.position(leaf) for leaf in leaves(listed) if type(leaf) is FakeArray}
    targets = {
        position: x
        for position, x in enumerate(operands.fakes)
        if type(x) is FakeArray and (x.storage in changed or position in declared)
    }
    written, types = list(targets), list(map(result_type, leaves(results)))
    is_opaque = id(function) in libraries.FAKE_RULES
    capture.opaque |= {label} if is_opaque else set()

    def run(*given: Any) -> list[Any]:
        arrays = [
            contracts.laid_out(array, steps, position in written)
            for position, (array, steps) in enumerate(zip(given, strides))
        ]
        args, keywords = operands.real(arrays)
        outputs = [arrays[position] for position in written]
        result = (
            once(function, args, keywords, outputs) if is_opaque else function(*args, **keywords)
        )
        return [*_as_ruled(label, types, result), *outputs]

    kept = [*filter(None, types), *(operands.values[position].type for position in written)]
    values = iter(emit_call(label, run, operands, kept))

    def stand_in(output: Any) -> Any:
        if type_of(output) is np.ndarray:
            return laid_out(FakeArray.holding(next(values)), memory_order(as_array(output)))
        return None if output is None else number_like(output, next(values))

    results = mapped(stand_in, results)
    for target, value in zip(targets.values(), values):
        target.store(value)
    return results


def _as_ruled(label: str, types: Sequence[ArrayType | None], result: Any) -> list[Any]:
    """The arrays and numbers in `result`. The program may have read the type of an unused one."""
    found = list(leaves(result))
    if any(types) and len(found) != len(types):
        raise UnsupportedError(f"{label} gave {len(found)} results, and its rule {len(types)}")
    pairs = [(np.asarray(x), type_) for x, type_ in zip(found, types) if type_]
    for array, (dtype, shape) in pairs:
        differs = any(isinstance(n, int) and n != m for n, m in zip(shape, array.shape))
        if differs or (array.dtype, array.ndim) != (dtype, len(shape)):
            raise UnsupportedError(
                f"{label} gave {array.dtype} of shape {array.shape}, "
                f"and its rule {dtype} of shape {shape}"
            )
    return [array for array, _ in pairs]


def result_type(output: Any) -> ArrayType | None:
    """The type of one result of a host call; None if it is not carried in the graph."""
    if isinstance(output, FakeArray):
        return ArrayType(output.dtype, output.extents)
    if isinstance(output, FakeNumber):
        return ArrayType(np.dtype(output.python_type), ())
    if output is None or isinstance(output, RANDOM):
        return None
    if type(output) is not np.ndarray and not contracts.is_number(output):
        raise UnsupportedError(
            f"a host call that returns a {type(output).__name__} is not supported"
        )
    return ArrayType(as_dtype(np.asarray(output).dtype), np.shape(output))


def number_like(output: Any, value: Value) -> Any:
    return (FakeScalar.holding if issubclass(type_of(output), np.generic) else FakeNumber)(value)


def _is_late(tree: Any) -> bool:
    return any(isinstance(leaf, Fake | Foreign | Instance) for leaf in leaves(tree))


def text(function: Callable[..., str], /, *args: Any, **keywords: Any) -> Any:
    """A string that `function` makes of the arguments as they are now."""
    args, keywords = mapped(lambda x: x.copy() if type(x) is FakeArray else x, (args, keywords))
    if not _is_late((args, keywords)) and not any(map(_holds_objects, args)):
        return function(*args, **keywords)
    return Text(lambda args, keywords: function(*args, **keywords), (args, keywords))


def _holds_objects(value: Any) -> bool:
    parts = taken_apart(value)
    return isinstance(value, Instance) or bool(parts and any(map(_holds_objects, parts[1])))


def exception(cls: type[BaseException], /, *args: Any, **keywords: Any) -> BaseException:
    """An exception with its arguments, made without running any of the user's code."""
    if keywords:
        raise UnsupportedError("an exception with keyword arguments is not supported")
    if _runs_python(cls):  # Until that has run, no handler may see it.
        session().effects += 1
    error = cls.__new__(cls)
    error.args = args
    return error


def _throw(cls: type[BaseException], *args: Any) -> None:
    raise once(cls, args, {}) if _runs_python(cls) else cls(*args)


def _runs_python(cls: type) -> bool:
    return isinstance(cls.__init__, FunctionType)  # type: ignore[misc]


def raise_later(error: Exception) -> None:
    """Records that the current path raises `error`, at the line of its `raise`."""
    capture, args = session(), error.args
    # A check can be saved in an engine, but would make the exception again in a replay.
    may_check = capture.inputs.plan.frozen or not _runs_python(type(error))
    if len(args) == 1 and isinstance(args[0], str) and args[0] and may_check:
        check(False, type(error), args[0].replace("{", "{{").replace("}", "}}"))
    elif not args and type(error).__module__ == "builtins":
        check(False, type(error), "")
    else:
        operands = Operands((type(error), *args))
        emit_call("raise", lambda *arrays: _throw(*operands.real(arrays)), operands, ())
    capture.region.nodes[-1].source = capture.blame(error)


def as_check(failing: Graph, holds: Any) -> bool:
    """Records a region that only raises as a check that `holds`, if it is so simple."""
    *others, last = failing.nodes
    if not (isinstance(last.op, Check) and all(isinstance(n.op, Constant) for n in others)):
        return False
    session().emit(last.op, holds.value).source = last.source
    return True

"""Calls of NumPy's functions: decomposed, constant-folded, or followed into their source."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors, register_decomposition
from tenfuse.decompositions.basics import memory_order, python_type
from tenfuse.decompositions.extents import is_integer, mentions_a_dim, require
from tenfuse.decompositions.shapes import read_only
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import differentiable, effects, library_calls
from tenfuse.frontends.numpy.interpret import scalars, sequences
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.values import libraries, wrappers
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import (
    CALLBACKS,
    DeferredString,
    GrowingList,
    MaybeNone,
    type_of,
)
from tenfuse.frontends.numpy.values.sharing import shares_memory
from tenfuse.tracing import dispatch
from tenfuse.tracing.array import FakeArray, FlatIterator
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake

METHODS = (MethodType, BuiltinMethodType, MethodWrapperType)

# The functions and methods that a capture must never run, since it matters when they are called.
_IMPURE = {
    # Files and printed output.
    *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"),
    *("save", "savetxt", "savez", "savez_compressed", "tofile", "dump", "load_library"),
    *("info", "show_config", "show_runtime", "print_assert_equal"),
    # Tools that run other code, or measure the process.
    *("test", "run_main", "rundocs", "runstring", "measure", "jiffies", "memusage"),
    # Global settings, and the clock.
    *("geterr", "seterr", "geterrcall", "seterrcall", "getbufsize", "setbufsize"),
    *("printoptions", "get_printoptions", "set_default_printstyle"),
    *("array2string", "array_repr", "array_str"),
    *("get_state", "set_state", "get_bit_generator", "set_bit_generator", "datetime64"),
    # Addresses, memory that belongs to another object, and changes to an array's description.
    *("frombuffer", "from_dlpack", "getfield"),
    *("setfield", "setflags", "set_fill_value"),
    # It wraps the user's code in a ufunc, which hides that code from the capture.
    "frompyfunc",
}
# These can make a large array from a few numbers, so they are compiled and not folded.
_ARRAY_MAKERS = {
    *("zeros", "ones", "empty", "full", "ndarray", "arange", "eye", "identity", "indices"),
    *("tri", "linspace", "tile", "repeat", "broadcast_to", "meshgrid"),
}
# Only NumPy's own code leaves the elements in NumPy's order.
_ONLY_ON_THE_HOST = ("numpy.partition", "numpy.argpartition")


def call_numpy(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Captures a call of one of NumPy's functions. Constant operands give a constant result."""
    if args and isinstance(args[0], GrowingList) and args[0].has_chunks:
        return current_interpreter().lists.given_to_numpy(function, *args, **keywords)
    args, keywords = current_interpreter().lists.as_operands((args, keywords))
    if meaning := wrappers.meaning(function, args, keywords):
        return meaning()
    if own := _OWN_MEANINGS.get(id(function)):
        return own(*args, **keywords)
    args = tuple(map(_as_operand, args))
    operands = list(leaves((args, keywords)))
    for operand in operands:
        if isinstance(operand, OpaqueObject | DeferredString | MaybeNone | GrowingList):
            operand.refuse()
    name, label = getattr(function, "__name__", ""), dispatch.name_of(function)
    if label.startswith("numpy.testing.") and name.startswith("assert_"):
        return effects.effect(f"numpy.testing.{name}", function, *args, **keywords)
    maker = getattr(function, "__self__", function)
    if isinstance(maker, type) and maker.__module__.startswith("numpy.polynomial."):
        plain = partial(library_calls.by_trial, label, function, args, keywords)
        return differentiable.call(label, args, keywords, plain)  # It gives an object.
    # A decorator of NumPy's, or `frompyfunc`, can hide the user's code under another name.
    is_numpys = isinstance(function, METHODS) or label.startswith("numpy.")
    if name in _IMPURE or not (is_numpys or dispatch.lookup(label)):
        raise FinalRefusal(f"{label} is not supported: call it outside the compiled function")
    runs_the_program = any(isinstance(x, CALLBACKS) for x in operands)
    # `ufunc.at` writes even to a read-only array, so folding would lose the write.
    is_pure = is_numpys and not runs_the_program and name != "at"
    fakes = [x for x in operands if isinstance(x, Fake)]
    if is_pure and (proxies := [x for x in operands if _is_proxy(x)]):
        kind = type_of(proxies[0]).__name__
        raise UnsupportedError(f"{label} of this {kind} is not supported: pass a list or an array")
    if is_pure and not fakes and name not in _ARRAY_MAKERS:
        return _folded(function, args, keywords)
    contents = [(x.storage, x.storage.value) for x in fakes if isinstance(x, FakeArray)]
    try:
        return _compiled(function, args, keywords, fakes if is_pure else None)
    except UnsupportedError as refusal:
        has_written = any(storage.value is not value for storage, value in contents)
        if has_written or not (is_pure and _suits_the_host(function, fakes)):
            raise
        try:
            return library_calls.by_trial(label, function, args, keywords)
        except Exception:  # Its trial on samples may raise anything.
            raise refusal from refusal.__cause__


def _as_operand(value: Any) -> Any:
    """The array that NumPy would make of `ndarray.flat`, or of a range with run-time bounds."""
    if isinstance(value, FlatIterator):
        return value.base.ravel()
    if not isinstance(value, sequences.SymbolicRange):
        return value
    length, first = number(value.length), value.item(0)
    require(length > 0, UnsupportedError, "NumPy makes floats of an empty range: use np.arange")
    return dispatch.call(np.arange, length) * (value.item(1) - first) + first


def _is_proxy(value: Any) -> bool:
    """Whether real NumPy would take `value` for an object of no meaning, and not for its data."""
    is_ours = type(value).__module__.startswith("tenfuse.")
    return is_ours and not isinstance(value, Fake | FlatIterator)


def _suits_the_host(function: Any, fakes: list[Any]) -> bool:
    """Whether a host call is the best that is left, since no fixed integer or size would help."""
    if any(isinstance(x, FakeArray) and mentions_a_dim(*x.extents) for x in fakes):
        return False
    label = dispatch.name_of(function)
    has_integers = any(is_integer(x) or python_type(x) is bool for x in fakes)
    if has_integers and label not in _ONLY_ON_THE_HOST:
        return False
    is_public = label.startswith("numpy.") and not label.rpartition(".")[2].startswith("_")
    # A callee neither sees the program's `np.errstate` nor gets the very arrays.
    is_faithful = not (float_errors.raised() or label.startswith("numpy.lib.stride_tricks"))
    return is_public and is_faithful and not isinstance(function, type)


def _compiled(function: Any, args: Any, keywords: Any, foldable: list[Fake] | None) -> Any:
    """Decomposes the call. Failing that, it is folded if `foldable` are constant, or followed."""
    try:
        if isinstance(owner := getattr(function, "__self__", None), np.generic):
            scalar = FakeArray.holding(current_interpreter().faked(np.asarray(owner)).value)[()]
            return getattr(scalar, function.__name__)(*args, **keywords)
        has_callbacks = any(isinstance(x, CALLBACKS) for x in leaves((args, keywords)))
        given = map_leaves(_callback, (args, keywords)) if has_callbacks else (args, keywords)
        return dispatch.call(function, *given[0], **given[1])
    except UnsupportedError:
        known = {id(x): scalars.constant(x) for x in foldable or ()}
        if foldable is None or "out" in keywords or any(x is None for x in known.values()):
            if not _is_only_python(function):
                raise
            return _followed(function, args, keywords)
    for array in known.values():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    args, keywords = map_leaves(lambda x: known.get(id(x), x), (args, keywords))
    return _folded(function, args, keywords)


def _followed(function: Any, args: Any, keywords: Any) -> Any:
    """Much of NumPy is plain Python over the rest, which a capture follows like any other."""
    try:
        return current_interpreter().calls.follow(_implementation(function))(*args, **keywords)
    except (UnsupportedError, AttributeError, TypeError) as error:
        message = f"{dispatch.name_of(function)} is not supported here"
        raise UnsupportedError(message).with_traceback(error.__traceback__) from error


def _folded(function: Any, args: Any, keywords: Any) -> Any:
    """Makes the real call now, and gives its result as a constant."""
    given = [x for x in leaves((args, keywords)) if isinstance(x, np.ndarray)]

    def lifted(value: Any) -> Any:
        is_array = type(value) is np.ndarray
        is_new = is_array and not any(np.may_share_memory(value, x) for x in given)
        if is_new or libraries.is_literal(value):
            return current_interpreter().faked(value)
        raise UnsupportedError(f"the result of {dispatch.name_of(function)} is not supported")

    return map_leaves(lifted, function(*args, **keywords))


def _callback(value: Any) -> Any:
    is_code = isinstance(value, FunctionType | MethodType | partial)
    return current_interpreter().calls.callee(value) if is_code else value


def _implementation(function: Any) -> Any:
    """What a function of NumPy's runs once no `__array_function__` has taken the call."""
    return getattr(function, "_implementation", function)


def _is_only_python(function: Any) -> bool:
    is_python = isinstance(_implementation(function), FunctionType)
    label = dispatch.name_of(function)
    return is_python and not dispatch.lookup(label) and label not in _ONLY_ON_THE_HOST


def _from_iterable(iter: Any, dtype: Any, count: Any = -1) -> Any:
    call = current_interpreter().calls.call
    array = call(np.array, iter if isinstance(iter, FakeArray) else call(list, iter), dtype)
    if array.ndim != 1:
        raise UnsupportedError("numpy.fromiter of anything but numbers is not supported")
    message = "numpy.fromiter with a count that is not the number of items is not supported"
    require((count < 0) | (count == array.size), UnsupportedError, message)
    return array


def _elements(op: Any, flags: Any = None, op_flags: Any = None, order: str = "K") -> Any:
    """`np.nditer` of one array, as an iterator over 0-d views."""
    access = list(leaves(op_flags or ["readonly"]))
    is_plain = type(op) is FakeArray and not flags and access in (["readonly"], ["readwrite"])
    if not (is_plain and order in ("C", "F", "K") and op.is_fixed and op.as_seen is op):
        raise UnsupportedError("numpy.nditer takes one array and no flags here: use np.ndindex")
    if op.size == 0:
        raise ValueError("Iteration of zero-sized operands is not enabled")
    if order == "K" and min(op.steps, default=1) <= 0 and not op.is_packed("C"):
        raise UnsupportedError("numpy.nditer of such a view is not supported: pass order='C'")
    if access == ["readwrite"]:
        op.require_writeable("operand array with iterator write flag set")
    line = FlatIterator(op.permuted(memory_order(op, order))).line
    line = line if access == ["readwrite"] else read_only(line)
    return sequences.IndexedIterator(line.extents[0], lambda index: line[number(index), ...])


# These methods are registered here, and not with their kin, since they need host calls.
register_decomposition("numpy.ndarray.argpartition")(partial(call_numpy, np.argpartition))


@register_decomposition("numpy.ndarray.partition")
def _partition_in_place(a: FakeArray, kth: Any, axis: int = -1) -> None:
    a.assign(call_numpy(np.partition, a, kth, operator.index(axis)))


_OWN_MEANINGS: dict[int, Callable[..., Any]] = {
    id(np.shares_memory): partial(shares_memory, np.shares_memory),
    id(np.may_share_memory): partial(shares_memory, np.may_share_memory),
    id(np.fromiter): _from_iterable,
    id(np.nditer): _elements,
    id(np.set_printoptions): partial(effects.effect, "numpy.set_printoptions", np.set_printoptions),
}

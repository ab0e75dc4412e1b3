"""Calls of NumPy's functions: decomposed, constant-folded, or followed into their source."""

from __future__ import annotations

from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host import library_calls
from tenfuse.frontends.numpy.interpret import scalars
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.values import libraries, wrappers
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import CALLBACKS, DeferredString, GrowingList, MaybeNone
from tenfuse.frontends.numpy.values.sharing import shares_memory
from tenfuse.tracing import dispatch
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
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
    *("printoptions", "get_printoptions", "set_printoptions", "set_default_printstyle"),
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


def call_numpy(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Captures a call of one of NumPy's functions. Constant operands give a constant result."""
    if args and isinstance(args[0], GrowingList) and args[0].has_chunks:
        return current_interpreter().lists.given_to_numpy(function, *args, **keywords)
    args, keywords = current_interpreter().lists.as_operands((args, keywords))
    operands = list(leaves((args, keywords)))
    if meaning := wrappers.meaning(function, args, keywords):
        return meaning()
    if function is np.shares_memory or function is np.may_share_memory:
        return shares_memory(function, *args, **keywords)
    for operand in operands:
        if isinstance(operand, OpaqueObject | DeferredString | MaybeNone | GrowingList):
            operand.refuse()
    has_callbacks = any(isinstance(x, CALLBACKS) for x in operands)
    name = getattr(function, "__name__", "")
    # A decorator of NumPy's, or `frompyfunc`, can hide the user's code under another name.
    is_numpys = isinstance(function, METHODS) or dispatch.name_of(function).startswith("numpy.")
    is_harmless = is_numpys and name not in _IMPURE
    # `ufunc.at` writes even to a read-only array, so folding would lose the write.
    is_pure = is_harmless and not has_callbacks and name != "at"
    fakes = [x for x in operands if isinstance(x, Fake)]
    if is_pure and not fakes and name not in _ARRAY_MAKERS:
        return _folded(function, args, keywords)
    contents = [(x.storage, x.storage.value) for x in fakes if isinstance(x, FakeArray)]
    try:
        return _compiled(function, args, keywords, is_harmless)
    except UnsupportedError as refusal:
        has_written = any(storage.value is not value for storage, value in contents)
        if has_written or not (is_pure and _suits_the_host(function, fakes)):
            raise
        try:
            return library_calls.by_trial(dispatch.name_of(function), function, args, keywords)
        except Exception:  # Its trial on samples may raise anything.
            raise refusal from refusal.__cause__


def _suits_the_host(function: Any, fakes: list[Fake]) -> bool:
    """Whether a host call is the best that is left. Knowing an integer might compile the call."""
    has_integers = any(isinstance(x, FakeNumber) and x.python_type in (bool, int) for x in fakes)
    name = dispatch.name_of(function)
    is_public = name.startswith("numpy.") and not name.rpartition(".")[2].startswith("_")
    # A callee neither sees the caller's `np.errstate` nor gets the very arrays.
    is_faithful = not (float_errors.raised() or name.startswith("numpy.lib.stride_tricks"))
    return is_public and is_faithful and not (has_integers or isinstance(function, type))


def _compiled(function: Any, args: Any, keywords: Any, is_harmless: bool) -> Any:
    operands, name = list(leaves((args, keywords))), getattr(function, "__name__", "")
    has_callbacks = any(isinstance(x, CALLBACKS) for x in operands)
    is_pure = is_harmless and not has_callbacks and name != "at"
    fakes = [x for x in operands if isinstance(x, Fake)]
    try:
        if isinstance(owner := getattr(function, "__self__", None), np.generic):
            scalar = FakeArray.holding(current_interpreter().faked(np.asarray(owner)).value)[()]
            return getattr(scalar, name)(*args, **keywords)
        given = map_leaves(_callback, (args, keywords)) if has_callbacks else (args, keywords)
        return dispatch.call(function, *given[0], **given[1])
    except UnsupportedError:
        known = {id(x): scalars.constant(x) for x in fakes} if is_pure else {}
        if not is_pure or "out" in keywords or any(value is None for value in known.values()):
            if not (is_harmless and _is_only_python(function)):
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
    return is_python and not dispatch.lookup(dispatch.name_of(function))

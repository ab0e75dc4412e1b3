"""Functions under Numba's decorators, which are compiled from their Python source.

Numba is never imported here: a program that has such a function has imported it already.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.interpret import numba_arithmetic as arithmetic
from tenfuse.frontends.numpy.interpret import prelude
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.hooks import Hooks
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.unions import is_number, union_of
from tenfuse.ir.dtypes import DType
from tenfuse.tracing.array import FakeArray


class NumbaHooks(Hooks):
    """Wraps the ints that Python folds, which no operator's rule sees."""

    def named(self, value: Any, name: str) -> Any:
        return super().named(arithmetic.wrapped(value), name)

    def modulo(self, left: Any, right: Any) -> Any:
        return super().modulo(arithmetic.wrapped(left), right)


def is_prange(function: Any) -> bool:
    return function is getattr(sys.modules.get("numba"), "prange", is_prange)


def meaning_of(function: OpaqueObject) -> Callable[..., Any] | None:
    """What a call of one of Numba's objects means; None for any other object."""
    kind = type(function.sample)
    if not (function.source and kind.__module__.startswith("numba.")):
        return None
    if (dtype := _as_dtype(function)) is not function:
        return lambda x: arithmetic.plain(arithmetic.typed(x, dtype))
    meaning = {"CPUDispatcher": _jitted, "DUFunc": _vectorized}.get(kind.__name__)
    return meaning and partial(meaning, function.source)


def _as_dtype(x: Any) -> Any:
    """NumPy's dtype for one of Numba's types of numbers; anything else as it is."""
    is_numbas = type(x) is OpaqueObject and type(x.sample).__module__.startswith("numba.")
    if not (is_numbas and x.source and _declared_dtype(x.sample) is not None):
        return x
    return _declared_dtype(current_interpreter().guards.same_object(x.source))


def with_dtypes(args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """A call's arguments, as in `np.zeros(n, numba.int32)`."""
    return tuple(map(_as_dtype, args)), {name: _as_dtype(x) for name, x in keywords.items()}


def refuse_overloaded(function: ValueSource) -> None:
    """Under `numba.extending.overload`, a function's own source is not what Numba runs."""
    registry = sys.modules["numba.core.typing.templates"].builtin_registry
    types = (type_ for value, type_ in registry.globals if value is function.value)
    for template in (x for type_ in types for x in type_.templates):
        if "register_jitable" not in template._overload_func.__qualname__:
            raise FinalRefusal(
                f"Numba runs an overload in the place of {function.path}: put it under njit instead"
            )


def math_function(ufunc: Any, /, *args: Any) -> Any:
    if len(args) != ufunc.nin:
        raise FinalRefusal(f"under Numba, {ufunc.__name__} takes {ufunc.nin} arguments: pass those")
    kinds = (arithmetic.dtype_of(x).kind for x in args)
    floats = [
        arithmetic.typed(x, None if k == "f" else np.dtype(float)) for x, k in zip(args, kinds)
    ]
    with np.errstate(all="ignore"):
        return arithmetic.plain(current_interpreter().calls.call(ufunc, *floats))


@contextmanager
def _under_numba(raises: bool) -> Iterator[None]:
    interpreter = current_interpreter()
    outer, interpreter.dialect = interpreter.dialect, partial(arithmetic.operate, raises)
    try:
        yield
    finally:
        interpreter.dialect = outer


def _options_of(dispatcher: Any) -> tuple[Any, ...]:
    """All that gives a dispatcher its meaning, beside its source. Fixed signatures are last."""
    options = dispatcher.targetoptions
    fixed = () if dispatcher._can_compile else tuple(dispatcher.nopython_signatures)
    return options.get("forceobj"), options.get("error_model"), bool(dispatcher.locals), fixed


def _jitted(source: ValueSource, /, *args: Any, **keywords: Any) -> Any:
    interpreter = current_interpreter()
    guards, is_nested = interpreter.guards, interpreter.dialect is not None
    # Reading the signatures takes microseconds, so the guard is on the dispatcher itself.
    is_python, error_model, has_locals, signatures = _options_of(guards.same_object(source))
    function = interpreter.sources.lift(guards.fixed(source.value.py_func, f"{source.path} "))
    if is_python:
        return interpreter.calls.call(function, *args, **keywords)
    if has_locals:
        raise FinalRefusal(f"{source.path} declares the types of its locals to Numba: remove them")
    signature = None
    if signatures:
        bound = inspect.signature(source.value.py_func).bind(*args, **keywords)
        bound.apply_defaults()
        signature = _chosen(source.path, signatures, bound.args)
        args, keywords = tuple(map(_as_declared, bound.args, signature.args)), {}
    with _under_numba(raises=error_model != "numpy"):
        result = interpreter.calls.call(function, *map(arithmetic.plain, args), **keywords)
    result = _as_declared(result, signature.return_type) if signature else result
    return _unified(result) if is_nested else arithmetic.returned(result)


def _unified(x: Any) -> Any:
    is_union = is_number(x) and len(union_of(x).types) > 1
    return arithmetic.plain(arithmetic.typed(x)) if is_union else x


def _declared_dtype(declared: Any) -> DType | None:
    is_number = type(declared).__name__ in ("Integer", "Float", "Complex", "Boolean")
    return np.dtype(declared.name) if is_number else None


def _chosen(path: str, signatures: Sequence[Any], args: Sequence[Any]) -> Any:
    """The signature that Numba picks, where there can be no doubt of it."""

    def fits(x: Any, declared: Any, exactly: bool) -> bool:
        if is_number(x):
            dtype, own = _declared_dtype(declared), arithmetic.dtype_of(x)
            is_castable = own.kind != "c" and not exactly
            return dtype is not None and (dtype == own or is_castable)
        if type(x) is tuple and "Tuple" in type(declared).__name__:
            return len(x) == len(declared) and all(map(partial(fits, exactly=exactly), x, declared))
        if type(x) is not FakeArray or type(declared).__name__ != "Array":
            return False
        is_laid_out = declared.layout == "A" or x.as_seen.is_packed(declared.layout)
        same_type = (x.dtype, x.ndim) == (_declared_dtype(declared.dtype), declared.ndim)
        return same_type and is_laid_out and (x.writeable or not declared.mutable)

    for exactly in (True, False):
        check = partial(fits, exactly=exactly)
        found = [
            s for s in signatures if len(s.args) == len(args) and all(map(check, args, s.args))
        ]
        if len(found) == 1:
            return found[0]
    raise FinalRefusal(
        f"no one signature that {path} declares to Numba fits these arguments: remove them"
    )


def _as_declared(x: Any, declared: Any) -> Any:
    if type(x) is tuple and "Tuple" in type(declared).__name__:
        return tuple(map(_as_declared, x, declared))
    dtype = _declared_dtype(declared) if is_number(x) else None
    if dtype is None or (union_of(x).types == (int,) and dtype == np.int64):
        return x
    return arithmetic.plain(arithmetic.typed(x, dtype))


def _vectorized(source: ValueSource, /, *args: Any, **keywords: Any) -> Any:
    """`numba.vectorize`. As in any ufunc, the first loop that the arguments fit safely is used."""
    interpreter = current_interpreter()
    ufunc = interpreter.guards.same_object(source)
    if keywords or len(args) != ufunc.nin:
        raise FinalRefusal(f"{source.path} is given an output or a keyword: assign its result")
    function = interpreter.sources.part(source, "._dispatcher.py_func", " ")
    interpreter.guards.same(f"{source}.types", f"the list of loops of {source.path}")
    arrays = [x if type(x) is FakeArray else interpreter.calls.call(np.asarray, x) for x in args]
    inputs, output = [x.dtype for x in arrays], None
    kinds = (union_of(x).types[0] if is_number(x) else None for x in args)
    given = [kind if kind in (int, float, complex) else d for kind, d in zip(kinds, inputs)]
    try:
        *inputs, output = ufunc.ufunc.resolve_dtypes((*given, None))
    except TypeError:  # With no signatures, Numba compiles a loop for the arguments' own types.
        if ufunc._frozen:
            raise

    def kernel(*items: Any) -> Any:
        with _under_numba(raises=False):
            typed = [arithmetic.plain(arithmetic.typed(x, d)) for x, d in zip(items, inputs)]
            return arithmetic.typed(interpreter.calls.call(function, *typed), output)

    outer, interpreter.dialect = interpreter.dialect, None
    try:
        result = interpreter.calls.call(prelude.vectorized, kernel, None, (), *arrays)
    finally:
        interpreter.dialect = outer
    return result if result.ndim else result[()]

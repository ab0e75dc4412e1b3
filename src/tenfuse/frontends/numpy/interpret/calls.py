"""Decides what a call means: follow it, decompose it, leave it to the host, or refuse it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from enum import Enum
from functools import partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host import effects, library_calls, linalg
from tenfuse.frontends.numpy.interpret import scalars
from tenfuse.frontends.numpy.interpret.builtins import FUNCTIONS
from tenfuse.frontends.numpy.interpret.hooks import Hooks
from tenfuse.frontends.numpy.syntax.rewrite import HOOKS, rewritten
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import DICTS, is_namedtuple, leaves, mapped
from tenfuse.frontends.numpy.values.proxies import (
    Foreign,
    GrowingList,
    Instance,
    OrNone,
    Text,
    type_of,
)
from tenfuse.tracing import dispatch
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Session

_METHODS = (MethodType, BuiltinMethodType, MethodWrapperType)
_VALUES = (str, bytes, int, float, complex, tuple, list, set, frozenset, slice, range, *DICTS)
# NumPy's functions that touch files, the clock, global state or addresses: a capture runs none.
_IMPURE = (
    *("load", "save", "from", "gen", "set", "get", "memmap", "info", "show", "print", "test"),
    *("datetime64", "shares_memory", "may_share_memory"),
)
_UNDER_ERRSTATE = np.errstate()(len).__code__
_PURE = ("fromfunction", "fromiter", "setdiff1d", "setxor1d")


class Calls:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._followed: dict[FunctionType, FunctionType] = {}

    @property
    def followed(self) -> list[FunctionType]:
        """The user's functions that the capture has entered."""
        return list(self._followed)

    def callee(self, function: Any) -> Callable[..., Any]:
        return partial(self.call, function)

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        result = self._meaning(function)(*args, **keywords)
        self.session.aliases.settle()
        return self.session.faked(result)

    def _meaning(self, function: Any) -> Callable[..., Any]:
        if isinstance(function, Instance):
            return self.session.objects.special(function, "__call__") or type_of(function).__call__
        if isinstance(function, Foreign):
            return function.refuse
        if id(function) in libraries.FAKE_RULES:
            return partial(effects.by_rule, *libraries.FAKE_RULES[id(function)])
        if isinstance(function, partial):
            return partial(self.call, function.func, *function.args, **function.keywords)
        if isinstance(function, _METHODS) and (meaning := self._of_method(function)):
            return meaning
        if isinstance(function, Hashable) and function in FUNCTIONS:
            return FUNCTIONS[function]
        if isinstance(function, FunctionType):
            if HOOKS in function.__globals__ or libraries.is_native(function):
                return function
            if libraries.is_users(function):
                return self._follow(function)
            if function.__code__ is _UNDER_ERRSTATE:
                return self._under_errstate(function)
            if libraries.module_of(function) == "collections":  # The methods of named tuples.
                return function
        if isinstance(function, type) and (meaning := self._of_class(function)):
            return meaning
        if isinstance(function, MethodDescriptorType | WrapperDescriptorType):
            name = function.__name__
            return lambda owner, *args, **keywords: self.call(
                getattr(owner, name), *args, **keywords
            )
        if label := library_calls.label_of(function):
            return partial(self._decomposed_or_host, label, function)
        home = function.__self__ if isinstance(function, _METHODS) else function
        if libraries.package_of(function if home is None else home) in ("numpy", "ml_dtypes"):
            return partial(self._numpy, function)
        if not callable(function):
            raise TypeError(f"{type_of(function).__name__!r} object is not callable")
        raise UnsupportedError(
            f"{dispatch.name_of(function)} cannot be compiled (see tenfuse.register_fake)"
        )

    def _of_method(self, method: Any) -> Callable[..., Any] | None:
        owner = method.__self__
        if isinstance(method, MethodType) and not library_calls.label_of(method):
            if isinstance(method.__func__, FunctionType) and not libraries.is_stable(
                method.__func__
            ):
                return partial(self.call, method.__func__, owner)
            if isinstance(owner, Instance | tuple):
                return partial(self.call, method.__func__, owner)
        if isinstance(owner, str) and method.__name__ in ("format", "join"):
            listed = method.__name__ == "join"
            return lambda *args, **keywords: effects.text(
                method, *map(list, args) if listed else args, **keywords
            )
        if isinstance(owner, list) and method.__name__ == "sort":
            return lambda **order: owner.__setitem__(slice(None), self.call(sorted, owner, **order))
        is_value = isinstance(owner, _VALUES) and not isinstance(owner, np.generic)
        return (
            method if is_value or (isinstance(owner, type) and issubclass(owner, _VALUES)) else None
        )

    def _of_class(self, cls: type) -> Callable[..., Any] | None:
        if issubclass(cls, BaseException):
            return partial(effects.exception, cls)
        if libraries.is_plain(cls):
            return partial(self.session.objects.construct, cls)
        if issubclass(cls, Enum) or (is_namedtuple(cls) and libraries.has_no_operators(cls)):
            return cls
        return None

    def _follow(self, function: FunctionType) -> Callable[..., Any]:
        """The user's function with hooks in it."""
        code, outside = function.__code__, self.session.outside
        if code.co_filename == "<string>" and code.co_name == "__init__":
            return partial(self.session.objects.initialise_dataclass, function)
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise UnsupportedError("an async function is not supported")
        if function not in self._followed:
            source = outside.origin(function) or outside.guards.fixed(function, code.co_name)
            followed = FunctionType(rewritten(function), {HOOKS: Hooks(self.session, source)})
            followed.__qualname__ = code.co_qualname
            with self.session.inputs.fixed_at_first():
                if function.__defaults__:
                    followed.__defaults__ = outside.part(source, ".__defaults__", " default")
                if function.__kwdefaults__:
                    followed.__kwdefaults__ = outside.part(source, ".__kwdefaults__", " default")
            self._followed[function] = followed
        return self._followed[function]

    def _under_errstate(self, function: FunctionType) -> Callable[..., Any]:
        """A function that `np.errstate` decorates."""
        held = inspect.getclosurevars(function).nonlocals.values()
        settings = next(x for x in held if isinstance(x, np.errstate))
        source = self.session.guards.fixed(function, function.__name__)
        return settings(self.callee(self.session.outside.part(source, ".__wrapped__")))

    def _decomposed_or_host(self, label: str, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if dispatch.lookup(label) or dispatch.lookup(dispatch.name_of(function)):
            try:
                return self._numpy(function, *args, **keywords)
            except UnsupportedError:
                pass
        return linalg.host_call(label, function, args, keywords)

    def _numpy(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """A decomposition. Python gets a real number where it gave only real ones."""
        if args and isinstance(args[0], GrowingList) and args[0].has_runs:
            return self.session.lists.given_to_numpy(function, *args, **keywords)
        operands = list(leaves((args, keywords)))
        for operand in operands:
            if isinstance(operand, Foreign | Text | OrNone | GrowingList):
                operand.refuse()
        callbacks = any(
            isinstance(x, FunctionType | MethodType | partial | Instance) for x in operands
        )
        name = getattr(function, "__name__", "")
        # A decorator of NumPy's, or `frompyfunc`, can hide the user's code under another name.
        own = isinstance(function, _METHODS) or dispatch.name_of(function).startswith("numpy.")
        harmless = own and (name in _PURE or not name.startswith(_IMPURE))
        pure = harmless and not callbacks and name != "at"  # Which writes even to read-only arrays.
        fakes = [x for x in operands if isinstance(x, Fake)]
        if pure and not fakes and not _makes_arrays(name):
            return self._evaluated(function, args, keywords)
        try:
            if isinstance(owner := getattr(function, "__self__", None), np.generic):
                return getattr(
                    FakeArray.holding(self.session.faked(np.asarray(owner)).value)[()], name
                )(*args, **keywords)
            given = mapped(self._callback, (args, keywords)) if callbacks else (args, keywords)
            return dispatch.call(function, *given[0], **given[1])
        except UnsupportedError:
            known = {id(x): scalars.constant(x) for x in fakes} if pure else {}
            if not pure or "out" in keywords or any(value is None for value in known.values()):
                if not (harmless and _is_only_python(function)):
                    raise
                return self._as_numpy_wrote_it(function, args, keywords)
        for array in known.values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        args, keywords = mapped(lambda x: known.get(id(x), x), (args, keywords))
        return self._evaluated(function, args, keywords)

    def _as_numpy_wrote_it(self, function: Any, args: Any, keywords: Any) -> Any:
        """Much of NumPy is plain Python over the rest, which a capture follows like any other."""
        try:
            return self._follow(_implementation(function))(*args, **keywords)
        except (UnsupportedError, AttributeError, TypeError) as error:
            message = f"{dispatch.name_of(function)} is not supported here"
            raise UnsupportedError(message).with_traceback(error.__traceback__) from error

    def _evaluated(self, function: Any, args: Any, keywords: Any) -> Any:
        given = [x for x in leaves((args, keywords)) if isinstance(x, np.ndarray)]

        def lifted(value: Any) -> Any:
            is_new = type(value) is np.ndarray and not any(
                np.may_share_memory(value, x) for x in given
            )
            if is_new or libraries.is_literal(value):
                return self.session.faked(value)
            raise UnsupportedError(f"the result of {dispatch.name_of(function)} is not supported")

        return mapped(lifted, function(*args, **keywords))

    def _callback(self, value: Any) -> Any:
        is_code = isinstance(value, FunctionType | MethodType | partial)
        return self.callee(value) if is_code else value


def _implementation(function: Any) -> Any:
    """What a function of NumPy's runs once no `__array_function__` has taken the call."""
    return getattr(function, "_implementation", function)


def _is_only_python(function: Any) -> bool:
    is_python = isinstance(_implementation(function), FunctionType)
    return is_python and not dispatch.lookup(dispatch.name_of(function))


def _makes_arrays(name: str) -> bool:
    """Whether NumPy's function of this name can make a large array from a few numbers."""
    makers = ("zeros", "ones", "empty", "full", "ndarray", "arange", "eye", "identity", "indices")
    return name in (*makers, "tri", "linspace", "tile", "repeat", "broadcast_to", "meshgrid")

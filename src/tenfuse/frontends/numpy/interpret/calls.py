"""Decides what a call means: follow it, decompose it, leave it to the host, or refuse it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from enum import Enum
from functools import partial
from types import (
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.capturing.state.snapshot import MEMO
from tenfuse.decompositions.shapes import read_only
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import (
    differentiable,
    distributions,
    draws,
    effects,
    library_calls,
    linalg,
    logs,
    objects,
    reporting,
    solvers,
    warning_calls,
)
from tenfuse.frontends.numpy.host.object_phi import object_phi
from tenfuse.frontends.numpy.host.rule_calls import by_rule
from tenfuse.frontends.numpy.interpret import numba_arithmetic, numba_functions, progress, scalars
from tenfuse.frontends.numpy.interpret.branches import Jump
from tenfuse.frontends.numpy.interpret.builtins import FUNCTIONS
from tenfuse.frontends.numpy.interpret.hooks import Hooks
from tenfuse.frontends.numpy.interpret.numpy_calls import METHODS, call_numpy
from tenfuse.frontends.numpy.interpret.python_hooks import PythonHooks
from tenfuse.frontends.numpy.interpret.recursion import Recursion
from tenfuse.frontends.numpy.syntax.nodes import HOOKS
from tenfuse.frontends.numpy.syntax.rewrite import rewritten
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import DICTS, is_namedtuple, leaves, map_leaves
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import ObjectProxy, type_of
from tenfuse.tracing import dispatch
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter


_MAPPINGS = (*DICTS, MappingProxyType)
_VALUES = (str, bytes, int, float, complex, tuple, list, set, frozenset, slice, range, *_MAPPINGS)
_REPORTING = reporting.FUNCTIONS | logs.FUNCTIONS | warning_calls.FUNCTIONS
_UNDER_ERRSTATE = np.errstate()(len).__code__  # The wrapper that `np.errstate` decorates with.


class Calls:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self._followed: dict[FunctionType, FunctionType] = {}
        interpreter.constant_of, interpreter.object_phi = scalars.constant, object_phi
        self._depth = 0  # How many calls are running.
        self._recursion = Recursion(interpreter)

    @property
    def followed(self) -> list[FunctionType]:
        """The user's functions that the capture has entered."""
        return list(self._followed)

    def callee(self, function: Any) -> Callable[..., Any]:
        return partial(self.call, function)

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        # A decomposition may call back into the user's code, whose operators are outermost again.
        depth, self.interpreter.operator_depth = self.interpreter.operator_depth, 0
        if self.interpreter.dialect:
            args, keywords = numba_functions.with_dtypes(args, keywords)
        self._depth += 1
        try:
            result = self._meaning(function)(*args, **keywords)
            while self._depth == 1 and self.interpreter.at_end:
                self.interpreter.at_end.pop()()
        finally:
            self._depth -= 1
            self.interpreter.operator_depth = depth
        self.interpreter.aliases.propagate_writes()
        return self.interpreter.faked(result)

    def _meaning(self, function: Any) -> Callable[..., Any]:
        if isinstance(function, ObjectProxy):
            return (
                self.interpreter.attributes.special(function, "__call__")
                or type_of(function).__call__
            )
        if isinstance(function, ArrayWrapper):
            return function.__call__  # type: ignore[no-any-return,operator]
        if meaning := distributions.meaning_of(function):
            return meaning
        if isinstance(function, OpaqueObject):
            if type(function.sample) is MEMO and function.source:
                return partial(self._memoised, function)
            return numba_functions.meaning_of(function) or objects.attribute(function, "__call__")
        if function is library_calls.unreachable:
            raise Jump({})
        if id(function) in libraries.FAKE_RULES:
            return partial(by_rule, *libraries.FAKE_RULES[id(function)])
        if isinstance(function, partial):
            return partial(self.call, function.func, *function.args, **function.keywords)
        if isinstance(function, METHODS) and (meaning := self._of_method(function)):
            return meaning
        if isinstance(function, Hashable) and (meaning := self._listed(function)):
            return meaning
        if isinstance(function, FunctionType):
            if HOOKS in function.__globals__:
                return self._recursion.watched(function, function)
            if libraries.is_native(function):
                return function
            if libraries.module_of(function).startswith("namedtuple_"):
                return partial(_new_named_tuple, function)
            if libraries.is_users(function):
                return self._recursion.watched(self.follow(function), function)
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
            if label.startswith(("numpy.random.", "random.")):
                return partial(draws.call_function, label, function)
            return partial(self._decomposed_or_host, label, function)
        home = function.__self__ if isinstance(function, METHODS) else function
        if libraries.package_of(function if home is None else home) in ("numpy", "ml_dtypes"):
            return partial(call_numpy, function)
        if not callable(function):
            raise TypeError(f"{type_of(function).__name__!r} object is not callable")
        raise _unknown(function)

    def _listed(self, function: Any) -> Callable[..., Any] | None:
        if self.interpreter.dialect and function in numba_arithmetic.MATH:
            return partial(numba_functions.math_function, numba_arithmetic.MATH[function])
        if function is enumerate or function is zip:
            return partial(progress.through_bar, FUNCTIONS[function])
        known = range if numba_functions.is_prange(function) else function
        return _REPORTING.get(known) or FUNCTIONS.get(known)

    def _of_method(self, method: Any) -> Callable[..., Any] | None:
        owner = method.__self__
        if isinstance(owner, OpaqueObject) and not libraries.is_native(method.__func__):
            return self.callee(self.interpreter.attributes.get(owner, method.__name__))
        if progress.is_bar_class(owner):
            return progress.method_of(owner, method.__name__)
        if isinstance(method, MethodType) and not library_calls.label_of(method):
            inner = method.__func__
            is_python = isinstance(inner, FunctionType) and not libraries.is_stable(inner)
            if is_python or isinstance(owner, ObjectProxy | tuple):
                return partial(self.call, inner, owner)
        if isinstance(owner, str) and method.__name__ in ("format", "join"):
            listed = method.__name__ == "join"
            return lambda *args, **keywords: effects.text(
                method, *map(list, args) if listed else args, **keywords
            )
        if isinstance(owner, list) and method.__name__ == "sort":
            return lambda **order: owner.__setitem__(slice(None), self.call(sorted, owner, **order))
        is_value = isinstance(owner, _VALUES) and not isinstance(owner, np.generic)
        is_value_class = isinstance(owner, type) and issubclass(owner, _VALUES)
        return method if is_value or is_value_class else None

    def _of_class(self, cls: type) -> Callable[..., Any] | None:
        if issubclass(cls, BaseException):
            return partial(effects.exception, cls)
        if progress.is_bar_class(cls):
            return partial(progress.ProgressBar, cls)
        if libraries.is_plain(cls):
            return partial(self.interpreter.attributes.construct, cls)
        if issubclass(cls, Enum) or (is_namedtuple(cls) and libraries.has_no_operators(cls)):
            return cls
        if is_namedtuple(cls) and cls.__init__ is object.__init__:
            return partial(self.call, self.interpreter.attributes.get(cls, "__new__"), cls)
        return None

    def _memoised(self, cache: OpaqueObject, /, *args: Any, **keywords: Any) -> Any:
        """A call through `lru_cache`. Python makes it if it can, since the cache may save time."""
        assert cache.source
        is_pure = cache.sample.__wrapped__ is inspect.signature
        # A cached result would carry no derivative from the arguments.
        varies = any(isinstance(x, Fake) for x in leaves((args, keywords)))
        if not (is_pure or (self.interpreter.transformations and varies)):
            cache.refuse()
        function = self.interpreter.sources.part(cache.source, ".__wrapped__")
        if is_pure:
            return self.call(function, *args, **keywords)
        result = self.interpreter.size_caches.call_memoised(
            function, cache.source.path, args, keywords
        )
        # A write would have to stay in the cache.
        return map_leaves(lambda x: read_only(x) if type(x) is FakeArray else x, result)

    def follow(self, function: FunctionType) -> Callable[..., Any]:
        """The user's function, rewritten with hooks in it."""
        code, sources = function.__code__, self.interpreter.sources
        if code.co_filename == "<string>" and code.co_name == "__init__":  # Made by `dataclass`.
            return partial(self.interpreter.attributes.initialise_dataclass, function)
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise FinalRefusal("an async function is not supported")
        if function not in self._followed:
            source = sources.source_of(function) or sources.guards.fixed(function, code.co_name)
            if self.interpreter.dialect:
                numba_functions.refuse_overloaded(source)
            hooks = numba_functions.NumbaHooks if self.interpreter.dialect else Hooks
            python = self.interpreter.python
            if python and hooks is Hooks and python.ownership.is_own(function):
                hooks = PythonHooks
            followed = FunctionType(rewritten(function), {HOOKS: hooks(self.interpreter, source)})
            followed.__qualname__ = code.co_qualname
            with self.interpreter.inputs.fixed_at_first():
                if function.__defaults__:
                    followed.__defaults__ = sources.part(source, ".__defaults__", " default")
                if function.__kwdefaults__:
                    followed.__kwdefaults__ = sources.part(source, ".__kwdefaults__", " default")
            self._followed[function] = followed
        return self._followed[function]

    def _under_errstate(self, function: FunctionType) -> Callable[..., Any]:
        """The meaning of a function that `np.errstate` decorates."""
        held = inspect.getclosurevars(function).nonlocals.values()
        settings = next(x for x in held if isinstance(x, np.errstate))
        source = self.interpreter.guards.fixed(function, function.__name__)
        return settings(self.callee(self.interpreter.sources.part(source, ".__wrapped__")))

    def _decomposed_or_host(self, label: str, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if dispatch.lookup(label) or dispatch.lookup(dispatch.name_of(function)):
            try:
                return call_numpy(function, *args, **keywords)
            except UnsupportedError:
                pass
        home = solvers if label.startswith(solvers.PACKAGES) else linalg
        plain = partial(home.host_call, label, function, args, keywords)
        return differentiable.call(label, args, keywords, plain)


def _new_named_tuple(generated: Any, cls: Any, /, *args: Any, **keywords: Any) -> Any:
    """One with special methods of the user's is an object, so that the capture follows them."""
    made = generated(cls, *args, **keywords)
    if libraries.has_no_operators(cls):
        return made
    return ObjectProxy(cls, dict(zip(cls._fields, tuple.__iter__(made))))


def _unknown(function: Any) -> FinalRefusal:
    """A rule can describe only a function that takes and gives arrays and numbers."""
    is_method = not isinstance(getattr(function, "__self__", None), ModuleType | None)
    way_out = (
        "describe its results with tenfuse.register_fake"
        if libraries.is_users(function) and not (is_method or isinstance(function, type))
        else "call it outside the compiled function"
    )
    return FinalRefusal(f"{dispatch.name_of(function)} cannot be compiled: {way_out}")

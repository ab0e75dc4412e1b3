"""Decides which of a derivative's calls and attributes are left to Python."""

from __future__ import annotations

import io
import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.python import helpers, series
from tenfuse.frontends.numpy.host.python.calls import site_of
from tenfuse.frontends.numpy.host.python.objects import PythonObject
from tenfuse.frontends.numpy.interpret.branches import Block
from tenfuse.frontends.numpy.interpret.hooks import Hooks
from tenfuse.frontends.numpy.syntax.nodes import HOOKS
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import CONTAINERS
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import (
    DeferredString,
    DynamicContainer,
    ListProxy,
    MaybeNone,
    ObjectProxy,
    type_of,
)
from tenfuse.frontends.numpy.values.variants import for_each_option
from tenfuse.tracing.operand import Fake

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

_PURE = (len, str, repr, format, float, int, bool, isinstance, type, hasattr)
# These look into the caller's frame, or change how the compiled statements after them must run.
_NOT_ALONE: tuple[Any, ...] = (globals, locals, eval, exec, breakpoint, np.seterr, np.errstate)
_NOT_ALONE += (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings)
_REPORTS = (print, np.save, np.savez, np.savez_compressed, np.savetxt)
# A real list is not read just to see what it holds.
_OPERANDS = CONTAINERS.until(lambda x: isinstance(x, ListProxy | series.Series))


def holds(kinds: Any, *operands: Any) -> bool:
    present = (x.value if isinstance(x, MaybeNone) else x for x in _OPERANDS.leaves(operands))
    return any(isinstance(x, kinds) for x in present)


def _is_among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is each for each in functions)  # An opaque callee has no `==`.


class _Deferred(partial[Any]):
    """A method that Python looks up when it calls it."""


class PythonCallHooks(Hooks):
    def __init__(self, interpreter: Interpreter, function: ValueSource) -> None:
        super().__init__(interpreter, function)
        assert interpreter.python
        self.python, self.operate = interpreter.python, interpreter.python.operate
        # The owner and the name of each method that has been looked up, by the method's id.
        self._methods: dict[int, tuple[Any, str, Any]] = {}
        self.method = partial(self._attribute, self.method)

    def either_way(
        self,
        label: str,
        compiled: Block,
        in_python: Block,
        is_pythons: bool,
        operands: Any,
        is_foreign: bool = False,
    ) -> Any:
        """Makes an operation by `in_python` if it `is_pythons` or has been refused before.

        If its code `is_foreign` or its operands are opaque, any error may be due to the proxies.
        """
        python, site = self.python, site_of(label)
        python.open.append(site)
        try:
            return in_python() if is_pythons or site in python.notes.refused else compiled()
        except Exception as error:
            is_doubtful = is_foreign or holds(OpaqueObject, operands) or _has_text(operands)
            python.failures.append((error, site, is_doubtful))
            raise
        finally:
            python.open.pop()

    # Calls

    def callee(self, function: Any) -> Callable[..., Any]:
        return partial(self._call, function, False)

    def discarding(self, function: Any) -> Callable[..., Any]:
        return partial(self._call, function, True)

    def applied(self, function: Any, items: Any) -> Any:
        if function is zip and isinstance(items, DynamicContainer):
            return super().applied(function, items)
        return self.callee(function)(*items)

    def _call(self, function: Any, is_discarded: bool, /, *args: Any, **keywords: Any) -> Any:
        if isinstance(function, PythonObject):
            function = self._method_of(function, "__call__") or function
        if isinstance(function, MethodType) and isinstance(function.__self__, PythonObject):
            function, args = function.__func__, (function.__self__, *args)
        owner, name, _ = self._methods.get(id(function), (MISSING, "", None))
        if series.is_distribution(owner) or series.is_distribution(function):
            args, keywords = series.as_values(args, keywords)
        compiled = partial(super().callee(function), *args, **keywords)
        plain = function.__func__ if isinstance(function, MethodType) else function
        is_ours = libraries.is_native(plain) or isinstance(plain, _Deferred)
        if (is_ours and owner is MISSING) or _is_among(function, _NOT_ALONE):
            return compiled()
        if name in ("query", "eval") and any(type(x) is str and "@" in x for x in args):
            raise FinalRefusal(f"{name} cannot see the variables of compiled code")
        given, takes_any = (function, args, keywords), self._takes_any_object(plain, owner, name)
        if _reports(function, owner) and not isinstance(keywords.get("file"), PythonObject):
            is_shown = function is print and _is_console(keywords.get("file"))
            compiled = partial(self._report, compiled, () if is_shown else args, function is print)
            takes_any = True
        package = libraries.package_of(plain)
        is_pythons = isinstance(owner, PythonObject) or package in self.python.notes.packages
        is_pythons = is_pythons or (not takes_any and holds(PythonObject, given))
        if name == "append" and self.interpreter.sources.source_of(owner):
            # A loop cannot carry such items, but it can hand each one over at once.
            is_pythons = is_pythons or holds(PythonObject, args) or _has_text(args)
        label = name or ("a call" if isinstance(plain, OpaqueObject) else _name_of(plain))
        callee = (function,) if owner is MISSING else (helpers.call_method, owner, name)
        traits: Any = {"is_pure": _is_among(function, _PURE), "is_discarded": is_discarded}

        def operate(*args: Any, **keywords: Any) -> Any:
            return self.operate(*callee, *args, keywords=keywords, label=label, **traits)

        in_python = partial(for_each_option, operate, *args, **keywords)
        is_foreign = not (takes_any or package == "numpy" or isinstance(owner, Fake))
        return self.either_way(label, compiled, in_python, is_pythons, given, is_foreign)

    def _takes_any_object(self, function: Any, owner: Any, name: str) -> bool:
        """Whether the callee has these hooks too, or does no more than store its arguments."""
        if owner is not MISSING:
            return isinstance(owner, list | dict) and name in ("append", "insert", "setdefault")
        if isinstance(function, type):
            return libraries.is_plain(function) or issubclass(function, BaseException)
        if isinstance(function, FunctionType):
            return HOOKS in function.__globals__ or self.python.ownership.is_own(function)
        return isinstance(function, ObjectProxy | partial)

    def _report(self, call: Block, written: Any, is_print: bool) -> Any:
        """A report stays the same host call whatever it shows, so that it is never made twice."""
        objects = [x for x in _OPERANDS.leaves(written) if isinstance(x, PythonObject)]
        self.python.is_printing = True
        try:
            values = Operands(written).values if is_print else []
            if objects or values:
                self.python.note_output(objects, values)
            return call()
        finally:
            self.python.is_printing = False

    # Attributes

    def attribute(self, owner: Any, name: str) -> Any:
        return self._attribute(super().attribute, owner, name)

    def _attribute(self, get: Callable[[Any, str], Any], owner: Any, name: str) -> Any:
        if isinstance(owner, MaybeNone) and isinstance(owner.value, PythonObject):
            owner = owner.present(AttributeError)

        def in_python() -> Any:
            if isinstance(owner, Fake) and not callable(getattr(type_of(owner), name, None)):
                raise FinalRefusal(f"Python would see the {name} of a copy")
            return self._method_of(owner, name) or self.operate(getattr, owner, name, label=name)

        is_pythons = isinstance(owner, PythonObject) or self._is_package_state(owner, name)
        found = self.either_way(name, partial(get, owner, name), in_python, is_pythons, owner)
        is_followed = isinstance(found, MethodType) and isinstance(owner, PythonObject)
        is_method = isinstance(found, partial | BuiltinMethodType | MethodType) and not is_followed
        is_holder = isinstance(owner, ObjectProxy | type | ModuleType)
        if (is_method or libraries.is_native(found)) and not is_holder:
            self._methods[id(found)] = owner, name, found
        return found

    def _is_package_state(self, owner: Any, name: str) -> bool:
        if not (
            isinstance(owner, ModuleType)
            and libraries.package_of(owner) in self.python.notes.packages
        ):
            return False
        return not isinstance(vars(owner).get(name), FunctionType | type | ModuleType)

    def _method_of(self, owner: Any, name: str) -> Any:
        """A method that is known from the owner's class alone; else None."""
        kind = owner.kind if isinstance(owner, PythonObject) else type_of(owner)
        home = next((cls for cls in getattr(kind, "__mro__", ()) if name in vars(cls)), None)
        found = vars(home)[name] if home else None
        if not (home and isinstance(found, FunctionType | MethodDescriptorType)):
            return None
        if isinstance(owner, PythonObject) and self.python.ownership.is_own(found):
            return MethodType(self.interpreter.sources.of_class(home).get(name), owner)

        def call(*args: Any, **keywords: Any) -> Any:
            given = helpers.call_method, owner, name, *args
            return self.operate(*given, keywords=keywords, label=name)

        return None if name == "__call__" else _Deferred(call)


def _is_console(file: Any) -> bool:
    return not isinstance(file, OpaqueObject) or file.sample in (sys.stdout, sys.stderr)


def _has_text(operands: Any) -> bool:
    return any(type(x) is DeferredString for x in _OPERANDS.containers(operands))


def _name_of(function: Any) -> str:
    return getattr(function, "__name__", "a call")


def _reports(function: Any, owner: Any) -> bool:
    if type(owner) is OpaqueObject and not isinstance(function, _Deferred):
        return isinstance(owner.sample, io.IOBase | logging.Logger)
    is_logging = libraries.package_of(function) in ("logging", "_warnings")
    return is_logging or _is_among(function, _REPORTS)

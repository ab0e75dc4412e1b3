"""The hooks of a derivative's own code, once some of its operations are to be left to Python.

An operation is Python's if it is on an object of Python's, or if an earlier capture was refused in
it. Its operands are still compiled, so `df["y"].to_numpy() - model(x)` differentiates.
"""

from __future__ import annotations

import inspect
import io
import logging
import operator
from collections.abc import Callable, Hashable
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host import reporting
from tenfuse.frontends.numpy.host.python import forms, helpers
from tenfuse.frontends.numpy.host.python.calls import PythonCalls, site_of
from tenfuse.frontends.numpy.host.python.objects import PythonObject
from tenfuse.frontends.numpy.host.python.reach import is_own
from tenfuse.frontends.numpy.interpret import handlers, python_prelude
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
    ObjectProxy,
    type_of,
)
from tenfuse.frontends.numpy.values.user_lines import is_installed
from tenfuse.frontends.numpy.values.variants import for_each_option
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

_ORDERS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_ORDERS |= {"Is": "is_", "IsNot": "is_not"}
_PURE = (len, str, repr, format, float, int, bool, isinstance, type, hasattr)
_SEE_THE_FRAME = (globals, locals, eval, exec, breakpoint)
_TEXT = forms.ObjectForm(str)
# A real list is not read just to see what it holds.
_OPERANDS = CONTAINERS.until(lambda x: isinstance(x, ListProxy))


def is_programs(python: PythonCalls, function: FunctionType) -> bool:
    """Whether `function` is the program's own. Python takes a call of any other as a whole."""
    if HOOKS in function.__globals__:
        return True
    if function.__globals__.get("REWRITE_AS_USER_CODE") or libraries.is_native(function):
        return False
    python.package = python.package or libraries.package_of(function)
    is_near = not is_installed(function.__code__.co_filename)
    return libraries.is_users(function) and (
        is_near or libraries.package_of(function) == python.package
    )


def _reports(function: Any, owner: Any) -> bool:
    if type(owner) is OpaqueObject:
        return isinstance(owner.sample, io.IOBase | logging.Logger) and not isinstance(
            function, _Deferred
        )
    is_listed = isinstance(function, Hashable) and function in reporting.FUNCTIONS
    is_saver = is_listed and libraries.package_of(function) == "numpy"
    return (
        function is print or is_saver or libraries.package_of(function) in ("logging", "_warnings")
    )


def _holds(kinds: Any, *operands: Any) -> bool:
    return any(isinstance(x, kinds) for x in _OPERANDS.leaves(operands))


class PythonHooks(Hooks):
    def __init__(self, interpreter: Interpreter, function: ValueSource) -> None:
        super().__init__(interpreter, function)
        assert interpreter.python
        self._python, self._operate = interpreter.python, interpreter.python.operate
        # The owner and the name of each method that has been looked up, by the method's id.
        self._methods: dict[int, tuple[Any, str, Any]] = {}
        item, items, truth, method = self.item, self.items, self.truth, self.method
        self.item = partial(self._item, item)
        self.items = lambda owner: _Target(self, items(owner), owner, "item")  # type: ignore[assignment,misc]
        self.method = partial(self._attribute, method)
        self.truth = lambda x: truth(
            self._operate(bool, x, is_pure=True) if isinstance(x, PythonObject) else x
        )
        generated, comprehended = self.generated, self.comprehended
        self.generated = lambda element, x: generated(element, self._iterable(x))  # type: ignore[assignment,misc]
        self.comprehended = lambda a, b, x, c: comprehended(a, b, self._iterable(x), c)  # type: ignore[assignment]

    def either_way(
        self, label: str, compiled: Block, in_python: Block, is_pythons: bool, operands: Any
    ) -> Any:
        """Makes an operation by `in_python` if it `is_pythons` or has been refused before."""
        python, site = self._python, site_of(label)
        is_pythons = is_pythons or site in python.notes.refused
        python.open.append(site)
        try:
            return in_python() if is_pythons else compiled()
        except Exception as error:
            python.failures.append((error, site, _holds(OpaqueObject | DeferredString, operands)))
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
        if function is zip and _holds(Fake, args):
            args = tuple(map(self._iterable, args))
        compiled = partial(super().callee(function), *args, **keywords)
        plain = function.__func__ if isinstance(function, MethodType) else function
        is_followed = isinstance(plain, FunctionType) and is_programs(self._python, plain)
        owner, name, _ = self._methods.get(id(function), (MISSING, "", None))
        if _reports(function, owner) and not isinstance(keywords.get("file"), PythonObject):
            shown = [x for x in _OPERANDS.leaves(args) if isinstance(x, PythonObject)]
            compiled = partial(self._report, compiled, [] if function is print else shown)
            is_followed = True
        is_ours = owner is MISSING and (libraries.is_native(plain) or isinstance(plain, _Deferred))
        if is_ours or any(function is x for x in _SEE_THE_FRAME):
            return compiled()
        # These only store their arguments.
        is_followed |= isinstance(function, ObjectProxy | partial) and owner is MISSING
        is_followed |= isinstance(owner, list | dict) and name in ("append", "insert", "setdefault")
        is_followed |= isinstance(function, type) and (
            libraries.is_plain(function) or issubclass(function, BaseException)
        )
        given = function, args, keywords
        is_pythons = isinstance(owner, PythonObject) or (
            not is_followed and _holds(PythonObject, given)
        )
        label = (
            name or getattr(function, "__name__", "")
            if not isinstance(function, OpaqueObject)
            else "a call"
        )
        if name in ("query", "eval") and any(type(x) is str and "@" in x for x in args):
            raise FinalRefusal(f"{name} cannot see the variables of compiled code")
        callee = (function,) if owner is MISSING else (helpers.call_method, owner, name)
        is_pure = any(function is x for x in _PURE)
        operate = partial(
            self._operate, label=label or "a call", is_pure=is_pure, is_discarded=is_discarded
        )

        def in_python() -> Any:
            return for_each_option(
                lambda *xs, **named: operate(*callee, *xs, keywords=named), *args, **keywords
            )

        is_foreign = (
            not is_followed
            and libraries.package_of(function) != "numpy"
            and not isinstance(owner, Fake)
        )
        operands = (OpaqueObject(None, None), given) if is_foreign else given
        return self.either_way(label or "a call", compiled, in_python, is_pythons, operands)

    def _report(self, call: Block, written: list[PythonObject]) -> Any:
        """A report stays the same host call whatever it shows, so that it is never made twice."""
        if written:
            self._python.note_output(written)
        self._python.is_printing = True
        try:
            return call()
        finally:
            self._python.is_printing = False

    # Attributes and items

    def attribute(self, owner: Any, name: str) -> Any:
        return self._attribute(super().attribute, owner, name)

    def _attribute(self, get: Callable[[Any, str], Any], owner: Any, name: str) -> Any:
        def in_python() -> Any:
            if isinstance(owner, Fake) and not callable(getattr(type_of(owner), name, None)):
                raise FinalRefusal(f"Python would see the {name} of a copy")
            return self._method_of(owner, name) or self._operate(getattr, owner, name, label=name)

        found = self.either_way(
            name, partial(get, owner, name), in_python, isinstance(owner, PythonObject), owner
        )
        is_method = isinstance(
            found, partial | BuiltinMethodType | MethodType | _Deferred
        ) or libraries.is_native(found)
        is_holder = isinstance(owner, ObjectProxy | type) or inspect.ismodule(owner)
        is_followed = isinstance(found, MethodType) and isinstance(owner, PythonObject)
        if is_method and not (is_holder or is_followed):
            self._methods[id(found)] = owner, name, found
        return found

    def _method_of(self, owner: Any, name: str) -> Any:
        """A method that is known from the owner's class alone; else None."""
        kind = owner.kind if isinstance(owner, PythonObject) else type_of(owner)
        home = next((cls for cls in getattr(kind, "__mro__", ()) if name in vars(cls)), None)
        found = vars(home)[name] if home else None
        if (
            home
            and isinstance(found, FunctionType)
            and is_own(found)
            and isinstance(owner, PythonObject)
        ):
            return MethodType(self.interpreter.sources.of_class(home).get(name), owner)
        is_method = isinstance(found, FunctionType | type(list.pop)) and name != "__call__"
        return _Deferred(self._operate, owner, name) if is_method else None

    def attributes(self, owner: Any) -> Any:
        return _Target(self, super().attributes(owner), owner, "attr")

    def _item(self, get: Callable[[Any, Any], Any], owner: Any, key: Any) -> Any:
        if type(owner) is FakeArray:
            return get(owner, self.as_array(key))
        in_python = partial(self._operate, operator.getitem, owner, key)
        is_pythons = isinstance(owner, PythonObject) or _holds(PythonObject, key)
        return self.either_way("getitem", partial(get, owner, key), in_python, is_pythons, owner)

    # Operators and text

    def both(self, first: Any, second: Block) -> Any:
        if not isinstance(first, PythonObject):
            return super().both(first, second)
        return self.choose(self.truth(first), second, lambda: first)

    def either(self, first: Any, second: Block) -> Any:
        if not isinstance(first, PythonObject):
            return super().either(first, second)
        return self.choose(self.truth(first), lambda: first, second)

    def _compared(self, operation: str, left: Any, right: Any) -> Any:
        def in_python() -> Any:
            if operation in _ORDERS:
                return self._operate(
                    getattr(operator, _ORDERS[operation]), left, right, is_pure=True
                )
            return self._operate(operator.contains, right, left, is_pure=True) ^ (
                operation == "NotIn"
            )

        if (
            operation in ("Is", "IsNot")
            and right is None
            and getattr(left, "kind", None)
            and isinstance(left, PythonObject)
        ):
            return operation == "IsNot"
        compiled, given = partial(super()._compared, operation, left, right), (left, right)
        is_pythons = isinstance(left, PythonObject) or isinstance(right, PythonObject)
        return self.either_way(operation, compiled, in_python, is_pythons, given)

    def formatted(self, value: Any, conversion: int, spec: Any) -> Any:
        compiled = partial(super().formatted, value, conversion, spec)
        in_python = partial(
            self._operate, helpers.formatted, value, conversion, spec, is_pure=True, form=_TEXT
        )
        return self.either_way("formatted", compiled, in_python, _holds(PythonObject, value), value)

    def modulo(self, left: Any, right: Any) -> Any:
        if isinstance(left, str) and _holds(PythonObject, right):
            return self._operate(operator.mod, left, right, is_pure=True, form=_TEXT)
        return super().modulo(left, right)

    def updated(self, operation: str, target: Any, operand: Any) -> Any:
        operand = self.as_array(operand) if type(target) is FakeArray else operand
        return super().updated(operation, target, operand)

    def as_array(self, operand: Any) -> Any:
        """An index of an array, or what is stored into one, as NumPy converts it."""
        if type(operand) is tuple:
            return tuple(map(self.as_array, operand))
        is_pythons = isinstance(operand, PythonObject) and operand.kind is not slice
        return self._operate(helpers.as_array, operand, is_pure=True) if is_pythons else operand

    # Loops and `with`

    def _iterable(self, items: Any) -> Any:
        """What a loop runs over in place of an opaque object: a few items, or a generator."""
        if not (isinstance(items, PythonObject) or (type(items) is OpaqueObject and items.source)):
            return items
        is_sized = hasattr(getattr(items, "kind", None), "__len__")
        if is_sized and type(few := self._operate(helpers.few_items, items)) is tuple:
            return few
        cursor = self._operate(helpers.Cursor, items, form=forms.ObjectForm(helpers.Cursor))
        return self.interpreter.call(
            python_prelude.items,
            lambda: self._operate(helpers.Cursor.advance, cursor, form=forms.NumberForm(bool)),
            lambda: self._operate(getattr, cursor, "item", is_pure=False),
        )

    def for_loop(self, items: Any, *statement: Any) -> None:
        super().for_loop(self._iterable(items), *statement)

    def listed(self, element: Any, test: Any, items: Any, role: str) -> Any:
        return super().listed(element, test, self._iterable(items), role)

    def with_block(self, manager: Any, body: Callable[[Any], None], *dead: Any) -> None:
        if not (
            isinstance(manager, PythonObject) or (type(manager) is OpaqueObject and manager.source)
        ):
            return super().with_block(manager, body, *dead)
        entered = self._operate(helpers.Entered, manager, form=forms.ObjectForm(helpers.Entered))
        self._python.close_on_error(entered, True)

        def leave() -> None:
            self._python.close_on_error(entered, False)
            self._operate(helpers.Entered.leave, entered, is_discarded=True)

        target = self._operate(getattr, entered, "target")
        return handlers.try_finally(lambda: body(target), leave, handlers.Dead(*dead), False)


class _Deferred(partial[Any]):
    """A method that Python looks up when it calls it."""

    def __new__(cls, operate: Callable[..., Any], owner: Any, name: str) -> _Deferred:
        def call(*args: Any, **keywords: Any) -> Any:
            return operate(helpers.call_method, owner, name, *args, keywords=keywords, label=name)

        return super().__new__(cls, call)


class _Target:
    """The target of a store or a deletion. `kind` is "item" or "attr"."""

    def __init__(self, hooks: PythonHooks, compiled: Any, owner: Any, kind: str) -> None:
        self._hooks, self._compiled, self._owner, self._kind = hooks, compiled, owner, kind

    def __getitem__(self, key: Any) -> Any:
        get = self._hooks.item if self._kind == "item" else self._hooks.attribute
        return get(self._owner, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._change(operator.setitem, setattr, key, value)

    def __delitem__(self, key: Any) -> None:
        self._change(operator.delitem, delattr, key)

    def _change(self, for_item: Any, for_attribute: Any, key: Any, *value: Any) -> None:
        hooks, owner = self._hooks, self._owner
        function = for_item if self._kind == "item" else for_attribute
        if type(owner) is FakeArray:
            key, *value = map(hooks.as_array, (key, *value))  # type: ignore[assignment]
            return for_item(self._compiled, key, *value)  # type: ignore[no-any-return]
        compiled = partial(for_item, self._compiled, key, *value)
        in_python = partial(hooks._operate, function, owner, key, *value, is_discarded=True)
        is_pythons = isinstance(owner, PythonObject) or _holds(PythonObject, key)
        hooks.either_way(function.__name__, compiled, in_python, is_pythons, owner)

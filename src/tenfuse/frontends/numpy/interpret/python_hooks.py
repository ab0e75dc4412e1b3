"""The hooks of a derivative's own code, once some of its operations are to be left to Python.

An operation is Python's if it is on an object of Python's, or if an earlier capture was refused in
it. Its operands are still compiled, so `df["y"].to_numpy() - model(x)` differentiates.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from tenfuse.frontends.numpy.host.python import forms, helpers
from tenfuse.frontends.numpy.host.python.objects import PythonObject
from tenfuse.frontends.numpy.interpret import handlers, python_prelude
from tenfuse.frontends.numpy.interpret.branches import Block
from tenfuse.frontends.numpy.interpret.python_call_hooks import PythonCallHooks, holds
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

_ORDERS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_ORDERS |= {"Is": "is_", "IsNot": "is_not"}
_TEXT = forms.ObjectForm(str)


class PythonHooks(PythonCallHooks):
    def __init__(self, interpreter: Interpreter, function: ValueSource) -> None:
        super().__init__(interpreter, function)
        item, items, truth = self.item, self.items, self.truth
        generated, comprehended = self.generated, self.comprehended
        self.item, self.truth = partial(self._item, item), partial(self._truth, truth)
        self.items = lambda owner: _Target(self, items(owner), owner, "item")  # type: ignore[assignment,return-value]
        self.generated = lambda element, x: generated(element, self._iterable(x))  # type: ignore[misc]
        self.comprehended = lambda a, b, x, c: comprehended(a, b, self._iterable(x), c)  # type: ignore[assignment]

    def callee(self, function: Any) -> Callable[..., Any]:
        call = super().callee(function)
        if function is not zip:
            return call
        # Python must not get the other operands, through which a derivative may flow.
        return lambda *args, **keywords: call(
            *(map(self._iterable, args) if holds(Fake, args) else args), **keywords
        )

    def _truth(self, compiled: Callable[[Any], Any], value: Any) -> Any:
        is_pythons = isinstance(value, PythonObject)
        return compiled(self.operate(bool, value, is_pure=True) if is_pythons else value)

    # Items and stores

    def attributes(self, owner: Any) -> Any:
        return _Target(self, super().attributes(owner), owner, "attr")

    def _item(self, get: Callable[[Any, Any], Any], owner: Any, key: Any) -> Any:
        if type(owner) is FakeArray:
            return get(owner, self.as_array(key))
        in_python = partial(self.operate, operator.getitem, owner, key)
        is_pythons = isinstance(owner, PythonObject) or holds(PythonObject, key)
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
                return self.operate(
                    getattr(operator, _ORDERS[operation]), left, right, is_pure=True
                )
            return self.operate(operator.contains, right, left, is_pure=True) ^ (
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
            self.operate, helpers.formatted, value, conversion, spec, is_pure=True, form=_TEXT
        )
        return self.either_way("formatted", compiled, in_python, holds(PythonObject, value), value)

    def modulo(self, left: Any, right: Any) -> Any:
        if isinstance(left, str) and holds(PythonObject, right):
            return self.operate(operator.mod, left, right, is_pure=True, form=_TEXT)
        return super().modulo(left, right)

    def updated(self, operation: str, target: Any, operand: Any) -> Any:
        operand = self.as_array(operand) if type(target) is FakeArray else operand
        return super().updated(operation, target, operand)

    def as_array(self, operand: Any) -> Any:
        """An index of an array, or what is stored into one, as NumPy converts it."""
        if type(operand) is tuple:
            return tuple(map(self.as_array, operand))
        is_pythons = isinstance(operand, PythonObject) and operand.kind is not slice
        return self.operate(helpers.as_array, operand, is_pure=True) if is_pythons else operand

    # Loops and `with`

    def _iterable(self, items: Any) -> Any:
        """What a loop runs over in place of an opaque object: a few items, or a generator."""
        if not (isinstance(items, PythonObject) or (type(items) is OpaqueObject and items.source)):
            return items
        is_sized = hasattr(getattr(items, "kind", None), "__len__")
        if is_sized and type(few := self.operate(helpers.few_items, items)) is tuple:
            return few
        cursor = self.operate(helpers.Cursor, items, form=forms.ObjectForm(helpers.Cursor))
        return self.interpreter.call(
            python_prelude.items,
            lambda: self.operate(helpers.Cursor.advance, cursor, form=forms.NumberForm(bool)),
            lambda: self.operate(getattr, cursor, "item", is_pure=False),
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
        entered = self.operate(helpers.Entered, manager, form=forms.ObjectForm(helpers.Entered))
        self.python.close_on_error(entered, True)

        def leave() -> None:
            self.python.close_on_error(entered, False)
            self.operate(helpers.Entered.leave, entered, is_discarded=True)

        target = self.operate(getattr, entered, "target")
        return handlers.try_finally(lambda: body(target), leave, handlers.Dead(*dead), False)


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
        in_python = partial(hooks.operate, function, owner, key, *value, is_discarded=True)
        is_pythons = isinstance(owner, PythonObject) or holds(PythonObject, key)
        hooks.either_way(function.__name__, compiled, in_python, is_pythons, owner)

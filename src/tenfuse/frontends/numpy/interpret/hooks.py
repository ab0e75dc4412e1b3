"""What rewritten code calls. Each function that a capture follows has its own `Hooks`."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.interpret import prelude, sequences
from tenfuse.frontends.numpy.interpret.attributes import assigned
from tenfuse.frontends.numpy.interpret.branches import Block, Jump
from tenfuse.frontends.numpy.interpret.loops import LoopStatement
from tenfuse.frontends.numpy.interpret.scalars import truth
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.proxies import (
    GrowingList,
    MaybeNone,
    ObjectProxy,
    OpaqueObject,
    type_of,
)
from tenfuse.ir.sizes import provably_le
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
    from tenfuse.frontends.numpy.values.sources import NamespaceProxy

_LONGEST_UNROLLED_COMPREHENSION = 8
_UPDATES = {
    "Add": "iadd",
    "Sub": "isub",
    "Mult": "imul",
    "Div": "itruediv",
    "FloorDiv": "ifloordiv",
    "Mod": "imod",
    "Pow": "ipow",
    "MatMult": "imatmul",
    "LShift": "ilshift",
    "RShift": "irshift",
    "BitAnd": "iand",
    "BitOr": "ior",
    "BitXor": "ixor",
}
_COMPARISONS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class OuterScope:
    """The names that a function takes from its closure, its module or the built-ins."""

    def __init__(self, interpreter: Interpreter, function: ValueSource) -> None:
        self.sources, self.function = interpreter.sources, function
        self.globals = self.sources.of_globals(function.value.__globals__)
        self.cells: dict[str, NamespaceProxy] = {}

    def _home(self, name: str) -> tuple[NamespaceProxy, str]:
        free = self.function.value.__code__.co_freevars
        if name not in free:
            return self.globals, name
        if name not in self.cells:
            self.cells[name] = self.sources.of_cell(self.function, free.index(name))
        return self.cells[name], "cell_contents"

    def __getitem__(self, name: str) -> Any:
        fields, key = self._home(name)
        value = fields.get(key, vars(builtins).get(name, MISSING))
        if value is MISSING:
            raise NameError(f"name {name!r} is not defined")
        return assigned(value, name)

    def __setitem__(self, name: str, value: Any) -> None:
        fields, key = self._home(name)
        fields[key] = value


class _AttributeItems:
    """An object's attributes as items, so that Python's own assignments can store them."""

    def __init__(self, interpreter: Interpreter, owner: Any) -> None:
        self.attributes, self.owner = interpreter.attributes, owner

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.attributes.set(self.owner, name, value)


class Hooks:
    """Rewritten code reaches these attributes by name, through `_hook` in `syntax.rewrite`."""

    growing = GrowingList
    # The program's `except` clauses never see these. The last two may come from a proxy's limits.
    signals = (Jump, UnsupportedError, RecursionError, TypeError, AttributeError)

    def __init__(self, interpreter: Interpreter, function: ValueSource) -> None:
        self.interpreter, self.outer = interpreter, OuterScope(interpreter, function)
        self.attribute, self.callee = interpreter.attributes.get, interpreter.calls.callee
        self.function, self.jump = interpreter.flow.function, interpreter.flow.jump
        self.branch, self.choose = interpreter.flow.branch, interpreter.flow.choose
        self.stored, self.truth, self.generated = (
            interpreter.aliases.propagate_writes,
            truth,
            sequences.map_,
        )

    def refuse(self, construct: str) -> NoReturn:
        raise UnsupportedError(f"{construct} is not supported")

    # Names and stores

    def read(self, value: Any) -> Any:
        return assigned(value, "a variable")

    def named(self, value: Any, name: str) -> Any:
        """Names the graph value after the variable that it is about to be assigned to."""
        value = self.interpreter.faked(value)
        if isinstance(value, FakeArray):
            if value.index_map.is_identity(value.storage.value.shape):
                value.storage.value.name = value.storage.value.name or name
        elif isinstance(value, FakeNumber) and value.symbolic is None:
            value.value.name = value.value.name or name
        return value

    def attributes(self, owner: Any) -> _AttributeItems:
        return _AttributeItems(self.interpreter, self.target(owner))

    def target(self, owner: Any) -> Any:
        """The object of a store, brought up to date with the statement's earlier stores."""
        self.stored()
        return owner

    def updated(self, operation: str, target: Any, operand: Any) -> Any:
        result = getattr(operator, _UPDATES[operation])(target, operand)
        self.stored()
        return result

    def imported(self, module: str, level: int, name: str) -> Any:
        namespace = self.outer.function.value.__globals__
        return self.attribute(__import__(module, namespace, None, [name], level), name)

    # Expressions

    def negated(self, test: Any) -> Any:
        return test ^ True

    def both(self, first: Any, second: Block) -> Any:
        return self.choose(truth(first), second, lambda: _known(first, False))

    def either(self, first: Any, second: Block) -> Any:
        return self.choose(truth(first), lambda: _known(first, True), second)

    def compare(self, operations: Sequence[str], left: Any, right: Any, *others: Block) -> Any:
        result = self._compared(operations[0], left, right)
        if not others:
            return result
        return self.both(
            result, lambda: self.compare(operations[1:], right, others[0](), *others[1:])
        )

    def _compared(self, operation: str, left: Any, right: Any) -> Any:
        if operation in ("Is", "IsNot"):
            return self._same(left, right) ^ (operation == "IsNot")
        if operation in ("In", "NotIn"):
            return self._contains(right, left) ^ (operation == "NotIn")
        if operation in ("Eq", "NotEq") and type(left) is type(right) is FunctionType:
            return self._same(left, right) ^ (operation == "NotEq")
        are_like_tuples = type(left) is type(right) is tuple and len(left) == len(right)
        if operation in ("Eq", "NotEq") and are_like_tuples:
            equal = (a is b or truth(self._compared("Eq", a, b)) for a, b in zip(left, right))
            return reduce(operator.and_, equal, True) ^ (operation == "NotEq")
        return getattr(operator, _COMPARISONS[operation])(left, right)

    def _same(self, a: Any, b: Any) -> Any:
        for optional, other in ((a, b), (b, a)):
            if isinstance(optional, MaybeNone) and other is None:
                return optional.flag ^ True
        if a is b or type_of(a) is not type_of(b):
            return a is b
        if type_of(a) is bool:
            return a == b
        linked = {link.copy for link in self.interpreter.aliases.links}
        if isinstance(a, Fake) and (type(a) is not FakeArray or linked & {a.storage, b.storage}):
            raise UnsupportedError("`is` on values that are chosen at run time is not supported")
        first, second = map(self.interpreter.sources.source_of, (a, b))
        if first and second:
            self.interpreter.guards.same(
                f"({first} is {second})", f"`{first.path} is {second.path}`"
            )
            return first.value is second.value
        if isinstance(a, OpaqueObject):
            a.refuse()
        return self.interpreter.identities.are_same(a, b)

    def _contains(self, items: Any, item: Any) -> Any:
        if isinstance(items, FakeArray):
            return truth((items == item).any())
        if isinstance(item, Fake) and isinstance(items, range) and items.step == 1:
            return truth((item >= items.start) & (item < items.stop) & (item % 1 == 0))
        if isinstance(items, tuple | list | set | frozenset) and any(
            isinstance(leaf, Fake | FunctionType) for leaf in leaves((item, items))
        ):
            equal = (x is item or truth(self._compared("Eq", item, x)) for x in items)
            return reduce(operator.or_, equal, False)
        return item in items

    def modulo(self, left: Any, right: Any) -> Any:
        return effects.text(operator.mod, left, right) if isinstance(left, str) else left % right

    def formatted(self, value: Any, conversion: int, spec: Any) -> Any:
        if conversion in _CONVERSIONS:
            value = effects.text(_CONVERSIONS[conversion], value)
        return effects.text(format, value, spec)

    def joined(self, *parts: Any) -> Any:
        return effects.text("".join, parts)

    # Statements

    def unrolled(self, items: Any) -> Iterator[Any]:
        """The items of a comprehension, or of a loop in a generator."""
        return sequences.as_indexed(items) or self._counted(iter(items))

    def listed(self, element: Any, test: Any, items: Any, is_nested: bool) -> Any:
        """A list comprehension with one `for`. If it `is_nested`, its elements are new lists."""
        indexed = sequences.as_indexed(items)
        is_short = not indexed or provably_le(indexed.length, _LONGEST_UNROLLED_COMPREHENSION)
        if is_short or not self.interpreter.inputs.plan.lists_grow:
            source = indexed or self._counted(iter(items))
            return [element(item) for item in source if test(item)]
        rows = (
            (lambda item: self.interpreter.lists.stacked(element(item))) if is_nested else element
        )
        return self.interpreter.calls.call(prelude.collect, rows, test, indexed)

    def _counted(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            self.interpreter.count_trip()
            yield item

    def for_loop(self, items: Any, *statement: Any) -> None:
        LoopStatement(*statement).run_for(items)

    def while_loop(self, test: Block, *statement: Any) -> None:
        LoopStatement(*statement, test).run_while()  # type: ignore[call-arg]

    def raising(self, error: Any) -> Any:
        self.interpreter.flow.raised = self.callee(error)() if isinstance(error, type) else error
        return self.interpreter.flow.raised

    def check(self, test: Any, *message: Block) -> None:
        def fail() -> NoReturn:
            raise self.raising(effects.exception(AssertionError, *(part() for part in message)))

        self.choose(test, lambda: None, fail)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Surrounds a `try`, and refuses it if compiled code could raise or jump inside."""
        effects, forks = self.interpreter.effects, len(self.interpreter.flow.forks)
        try:
            yield
        finally:
            if self.interpreter.effects > effects or len(self.interpreter.flow.forks) > forks:
                self.refuse("a try statement around code that can raise or jump at run time")

    def context(self, manager: Any) -> AbstractContextManager[Any]:
        if isinstance(manager, ObjectProxy | OpaqueObject) or not isinstance(
            manager, np.errstate | nullcontext
        ):
            self.refuse(f"a with statement on a {type_of(manager).__name__}")
        return manager


def _known(value: Any, outcome: bool) -> Any:
    """`value` on the path where its truth is `outcome`."""
    return outcome if isinstance(value, FakeNumber) and value.python_type is bool else value

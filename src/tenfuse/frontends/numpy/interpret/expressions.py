"""The hooks for expressions: tests, comparisons, text and comprehensions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, KeysView, Sequence
from functools import partial, reduce
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tenfuse.decompositions.basics import check
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.interpret import containers, sequences
from tenfuse.frontends.numpy.interpret.branches import Block
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.scalars import truth
from tenfuse.frontends.numpy.values import list_methods, list_prelude
from tenfuse.frontends.numpy.values.characters import code_points, is_character
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.libraries import is_literal
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import (
    LONG,
    Collection,
    DynamicContainer,
    GrowingList,
    HeapList,
    MaybeNone,
    type_of,
)
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

_LONGEST_UNROLLED_COMPREHENSION = 8
_COMPARISONS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class ExpressionHooks:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter, self.choose = interpreter, interpreter.flow.choose
        self.truth, self.generated = truth, sequences.map_
        self.item, self.items = containers.item, containers.Items
        self.method, self.displayed = containers.method, containers.displayed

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
        if is_character(left) or is_character(right):
            codes = code_points(left), code_points(right)
            if all(is_character(x) or (type(x) is str and len(x) == 1) for x in (left, right)):
                left, right = codes
            elif operation in ("Eq", "NotEq") and any(map(is_literal, (left, right))):
                return operation == "NotEq"
        are_like_tuples = containers.are_like_tuples(left, right)
        if operation in ("Eq", "NotEq") and are_like_tuples:
            equal = (a is b or truth(self._compared("Eq", a, b)) for a, b in zip(left, right))
            return reduce(operator.and_, equal, True) ^ (operation == "NotEq")
        return containers.compared(getattr(operator, _COMPARISONS[operation]), left, right)

    def _same(self, a: Any, b: Any) -> Any:
        for optional, other in ((a, b), (b, a)):
            if isinstance(optional, MaybeNone) and other is None:
                return optional.flag ^ True
        if a is b or type_of(a) is not type_of(b):
            return a is b
        if isinstance(a, HeapList) or isinstance(b, HeapList):
            if getattr(a, "heap", None) is getattr(b, "heap", None):
                return a.row == b.row
            if any(map(self.interpreter.sources.source_of, (a, b))):
                a.refuse()
        if any(isinstance(x, Collection) and x.is_joined for x in (a, b)):
            a.refuse()
        lists = self.interpreter.lists
        if any(id(x) in lists.records or id(x) in lists.reads for x in (a, b)):
            raise UnsupportedError(
                "`is` on an item of a long list is not supported: compare indices"
            )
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
        if isinstance(a, OpaqueObject | ArrayWrapper):
            a.refuse()
        return self.interpreter.identities.are_same(a, b)

    def _contains(self, items: Any, item: Any) -> Any:
        if isinstance(items, FakeArray):
            return truth((items == item).any())
        if isinstance(items, str) and is_character(item):
            items = tuple(items)
        items, item = containers.by_code_points(items, item)
        if isinstance(items, DynamicContainer):
            if not isinstance(items, list) or items.has_chunks or items.is_indexable:  # type: ignore[attr-defined]
                return items.contains(item)
        elif type(items) is not set or len(items) > LONG:
            containers.note_key(items, item)
        if isinstance(item, Fake) and isinstance(items, range) and items.step == 1:
            return truth((item >= items.start) & (item < items.stop) & (item % 1 == 0))
        if isinstance(items, tuple | list | set | frozenset | KeysView) and any(
            isinstance(leaf, Fake | FunctionType) for leaf in leaves((item, items))
        ):
            equal = (x is item or truth(self._compared("Eq", item, x)) for x in items)
            return reduce(operator.or_, equal, False)
        return item in items

    def unpacked(self, items: Any, count: int) -> Any:
        """The value of an assignment to `count` targets."""
        if isinstance(items, FakeArray) and items.ndim and not isinstance(items.extents[0], int):
            length = items.shape[0]
            check(length <= count, ValueError, f"too many values to unpack (expected {count})")
            message = f"not enough values to unpack (expected {count}, got {{}})"
            check(length >= count, ValueError, message, length)
            return [items[position] for position in range(count)]
        is_data = isinstance(items, GrowingList) and items.has_chunks
        return list_methods.unpacked(items, count) if is_data else items

    def modulo(self, left: Any, right: Any) -> Any:
        return effects.text(operator.mod, left, right) if isinstance(left, str) else left % right

    def formatted(self, value: Any, conversion: int, spec: Any) -> Any:
        if conversion in _CONVERSIONS:
            value = effects.text(_CONVERSIONS[conversion], value)
        return effects.text(format, value, spec)

    def joined(self, *parts: Any) -> Any:
        return effects.text("".join, parts)

    def unrolled(self, items: Any) -> Iterator[Any]:
        """The items of a comprehension, or of a loop in a generator."""
        return sequences.as_indexed(items) or self._counted(iter(items))

    def growing(self, items: list[Any]) -> Any:
        """A list display."""
        return self.interpreter.lists.new(items)

    def spread(self, items: Any) -> Any:
        """What `*items` puts in a list display."""
        return list_methods.entries_from(items)

    def applied(self, function: Any, items: Any) -> Any:
        """`function(*items)`."""
        if function is zip and isinstance(items, GrowingList) and items.has_chunks:
            return iter(list_methods.transposed(items))
        return self.interpreter.call(function, *items)

    def keyed(self, kind: str, entries: Any) -> Any:
        """A dict of these pairs, or a set of these keys."""
        return containers.new_keyed(dict if kind == "dict" else set, entries)

    def listed(self, element: Any, test: Any, items: Any, role: str) -> Any:
        """A list comprehension. Its `role` is one of those that the rewriter describes."""
        lists = self.interpreter.lists
        found = lists.collector()
        add = found.extend if role == "outer" else found.append
        longest = LONG if role == "keyed" else _LONGEST_UNROLLED_COMPREHENSION
        indexed = sequences.as_indexed(items)
        is_short = indexed and isinstance(indexed.length, int) and indexed.length <= longest
        if indexed and (is_short or not self.interpreter.inputs.plan.lists_grow):
            items, indexed = self._counted(indexed), None
        if indexed and role == "rows":
            element = partial(_stacked, element)
        if is_short:
            for item in items:
                self._add_if(test(item), add, element, item)
        else:
            self.interpreter.call(list_prelude.collect, add, element, test, indexed or items)
        return found if role in ("keyed", "inner") else lists.new(found.entries)

    def _add_if(self, holds: Any, add: Any, element: Any, item: Any) -> None:
        self.choose(holds, lambda: add(element(item)), lambda: None)

    def _counted(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            self.interpreter.count_trip()
            yield item


def _stacked(element: Callable[[Any], Any], item: Any) -> Any:
    return current_interpreter().lists.stacked(element(item))


def _known(value: Any, outcome: bool) -> Any:
    """`value` on the path where its truth is `outcome`."""
    return outcome if isinstance(value, FakeNumber) and value.python_type is bool else value

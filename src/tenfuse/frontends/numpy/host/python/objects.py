"""An object that only Python touches, and the operands of an operation that Python makes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.autodiff.python_flows import Channels
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.python import closures, helpers
from tenfuse.frontends.numpy.host.python.reach import Reach
from tenfuse.frontends.numpy.syntax.nodes import HOOKS
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.library_objects import LibraryObject
from tenfuse.frontends.numpy.values.locations import ContainerContents, Location, variables_of
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import MaybeNone, ObjectProxy, contents_of
from tenfuse.frontends.numpy.values.special_methods import ARITHMETIC
from tenfuse.tracing.operand import Fake

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.host.python.calls import PythonCalls


@dataclass(frozen=True)
class Access:
    """What an operation can get at by way of its operands."""

    reads: Channels = frozenset()
    writes: Channels = frozenset()
    reaches: frozenset[Reach] = frozenset()

    def __or__(self, other: Access) -> Access:
        return Access(
            self.reads | other.reads, self.writes | other.writes, self.reaches | other.reaches
        )


class PythonObject(OpaqueObject):
    """Every operation on it is Python's. `kind` is its class, unless that varies.

    Its `sample` is blank, so that nothing can mistake it for an object with a compiled meaning.
    """

    def __init__(
        self, calls: PythonCalls, kind: type | None, source: ValueSource | None, access: Access
    ) -> None:
        name = f"a {libraries.package_of(kind)}.{kind.__name__}" if kind else "an object"
        super().__init__(object(), source, name := name.replace("builtins.", ""))
        self.description = self.description if source else name
        self.calls, self.kind, self.access = calls, kind, access

    def before_use(self) -> None:
        """Any other host call would hide from a derivative what it does with the object."""
        if not (self.kind is str or self.calls.is_printing):
            self.refuse()

    def __bool__(self) -> bool:
        return bool(self.calls.operate(bool, self))

    def __iter__(self) -> Any:
        items = self.calls.operate(tuple, self)
        return iter(items) if type(items) is tuple else self.refuse()

    __hash__ = OpaqueObject.refuse


def _forward(function: Callable[..., Any], is_pure: bool) -> Callable[..., Any]:
    return lambda self, *others: self.calls.operate(function, self, *others, is_pure=is_pure)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.calls.operate(function, other, self, is_pure=True)


for _name in ARITHMETIC.split():
    setattr(PythonObject, f"__r{_name}__", _reflected(getattr(operator, f"__{_name}__", divmod)))
    if _name != "divmod":
        setattr(PythonObject, f"__i{_name}__", _forward(getattr(operator, f"__i{_name}__"), False))
for _name in f"{ARITHMETIC} eq ne lt le gt ge neg pos abs invert".split():
    setattr(PythonObject, f"__{_name}__", _forward(getattr(operator, f"__{_name}__", divmod), True))


class PythonOperands(Operands):
    """An object from outside is given as it is. One that the program has made is built anew."""

    def __init__(self, tree: Any) -> None:
        self.made: list[PythonObject] = []  # By earlier operations.
        self.outer: list[Any] = []  # The real objects, functions and classes.
        self.containers: list[Location] = []  # The contents of those that are built anew.
        self._open: list[FunctionType] = []  # The closures whose variables are being taken.
        super().__init__(tree)

    def _expression(self, item: Any) -> str:
        context = current_context()
        if isinstance(item, MaybeNone):
            return f"({self._expression(item.value)} if {self._expression(item.flag)} else None)"
        if isinstance(item, MethodType):
            return self._call(MethodType, *map(self._expression, (item.__func__, item.__self__)))
        if isinstance(item, LibraryObject) and type(item.sample) is not str:
            raise FinalRefusal(f"{item.description} cannot be given to a statement in Python")
        is_copied = isinstance(item, Fake) or type(item) is tuple or libraries.is_fixed(item)
        source = None if is_copied else context.sources.source_of(item)
        if source or isinstance(item, PythonObject):
            given = item if isinstance(item, OpaqueObject) else OpaqueObject(None, source)
            if given.source:
                self.outer.append(given.source.value)
            else:
                self.made.append(item)
            self.slots.append(context.slot_of(given, is_leaving=False))
            return f"objects[{self.slots[-1]}]"
        if type(item) is partial:
            parts = map(self._expression, (item.func, item.args, item.keywords))
            return "{}({}, *{}, **{})".format(self._name(partial), *parts)
        if libraries.module_of(item) == helpers.__name__:
            return self._name(item)
        if isinstance(item, FunctionType) and HOOKS in item.__globals__ and item not in self._open:
            return self._closure(item)
        if libraries.is_native(item) or (isinstance(item, FunctionType) and item in self._open):
            raise FinalRefusal("a function that compiled code makes cannot be given to Python")
        if isinstance(item, type) or libraries.is_fixed(item):
            self.outer.append(item)
        elif isinstance(item, list | dict | set | ObjectProxy):
            self.containers.append(ContainerContents(contents_of(item)))
            self.outer += [item.cls] if isinstance(item, ObjectProxy) else []
        return super()._expression(item)

    def _closure(self, made: FunctionType) -> str:
        outer: ValueSource = made.__globals__[HOOKS].outer.function
        code = closures.original_code(made, outer.value)
        self.outer.append(closures.rebuilt(code, outer.value, {}))
        self.slots.append(slot := current_context().slot_of(OpaqueObject(None, outer)))
        variables = {x.name: x.get() for x in variables_of(made) if x.name in code.co_freevars}
        self._open.append(made)
        parts = [*map(self._expression, (variables, made.__defaults__, made.__kwdefaults__))]
        self._open.pop()
        return self._call(closures.rebuilt, self._name(code), f"objects[{slot}]", *parts)

    def release(self) -> None:
        super().release()
        self.made, self.outer, self.containers = [], [], []

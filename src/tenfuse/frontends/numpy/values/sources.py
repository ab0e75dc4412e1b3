"""Lifts arguments, globals, closures and attributes into a capture, each with its guards.

Arrays and numbers become the graph's parameters. Containers and objects get proxies, so that the
program changes nothing real while it is being captured.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from tenfuse.capturing.state.size_keys import may_have_sizes_as_keys
from tenfuse.capturing.state.snapshot import MEMO
from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.syntax.source import copy_function
from tenfuse.frontends.numpy.values import libraries, wrappers
from tenfuse.frontends.numpy.values.containers import DICTS, is_namedtuple
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import MISSING, Guards, ValueSource
from tenfuse.frontends.numpy.values.inputs import GraphInputs
from tenfuse.frontends.numpy.values.list_inputs import LONGEST_ITEMISED, RealList, is_data
from tenfuse.frontends.numpy.values.locations import ContainerContents, Field
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.picks import Picks
from tenfuse.frontends.numpy.values.proxies import (
    LONG,
    Collection,
    ListProxy,
    ObjectProxy,
    TupleProxy,
)
from tenfuse.frontends.numpy.values.queues import Queue
from tenfuse.frontends.numpy.values.table_inputs import RealTable
from tenfuse.frontends.numpy.values.tables import TABLES
from tenfuse.frontends.numpy.values.text_keys import TextKey, TextKeys
from tenfuse.tracing.operand import Fake

_SINGLETONS = (type(None), type(...), bool, type, ModuleType, Enum, MemberDescriptorType)
_COMPARED = (str, bytes, range, np.dtype, np.bool_)
# NumPy keeps its error settings in a context variable, which is far faster to read than `geterr`.
ERROR_STATE = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]


@dataclass(eq=False)
class NamespaceProxy:
    """A real namespace, read name by name. Stores are side effects, which the epilogue makes."""

    sources: Sources
    owner: ValueSource
    # For a name, code with holes for the owner and the name. `setter` has one for the value too.
    getter: Callable[[str], str]
    setter: str
    label: Callable[[str], str]
    loaded: dict[str, Any] = field(default_factory=dict)
    current: dict[str, Any] = field(default_factory=dict)

    def get(self, name: str, default: Any = MISSING) -> Any:
        if name not in self.current:
            guards = self.sources.guards
            code = self.getter(name).format(owner=self.owner, name=guards.constant(name))
            value = self.sources.lift(guards.read(code, self.label(name), self.owner.is_argument))
            self.loaded[name] = self.current[name] = value
            current_context().undo_log.discover(Field(self.current, name))
        return default if self.current[name] is MISSING else self.current[name]

    def __setitem__(self, name: str, value: Any) -> None:
        # The old value is needed, since another path may keep it.
        if current_context().undo_log.savepoints:
            self.get(name)
        if self.current.get(name) is MISSING:  # A new name comes last, whenever it was looked for.
            del self.current[name]
        self.current[name] = value
        current_context().undo_log.discover(Field(self.current, name))

    def changes(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.current.items():
            if value is not self.loaded.get(name, MISSING):
                yield name, value


class Sources:
    """The real objects that a capture has lifted, each with its proxy."""

    def __init__(self, guards: Guards, inputs: GraphInputs) -> None:
        self.guards, self.inputs = guards, inputs
        self.picks, self.texts = Picks(self), TextKeys(guards, inputs)
        self.namespaces: list[NamespaceProxy] = []
        self._error_state = ERROR_STATE.get()
        self.lists: list[ListProxy] = []
        # Gives what stands for an object that is left to Python; the flag says that it is opaque.
        self.stand_in: Callable[[ValueSource, bool], Any] = lambda source, is_opaque: None
        self.collections: list[Collection] = []
        # Each dict's proxy, with a copy of what it held at first.
        self.dicts: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        self._origins: dict[int, tuple[ValueSource, Any]] = {}  # Keyed by the id of the proxy.
        # One proxy for each real object, keyed by that object's id and the proxy's role.
        self._shared: dict[tuple[int, str], tuple[ValueSource, Any]] = {}

    @property
    def lifted(self) -> list[tuple[ValueSource, Any]]:
        """Each real object that has a proxy, with that proxy."""
        return list(self._origins.values())

    def source_of(self, value: Any) -> ValueSource | None:
        """The source that `value` was lifted from; None if the program made it."""
        return self._origins.get(id(value), (None,))[0]

    def lift(self, source: ValueSource) -> Any:
        """The proxy, fake or constant that stands for a real object. Adds the guards it needs."""
        value, guards = source.value, self.guards
        if isinstance(value, Fake):  # An input of a program that is built ahead of time.
            return value
        if value is MISSING or isinstance(value, _SINGLETONS) or libraries.is_fixed(value):
            return libraries.guarded(guards.same_object(source))
        if type(value) is str and source.is_argument:
            if isinstance(text := self.texts.lift(source), TextKey):
                self._origins[id(text)] = source, text
            return text
        if isinstance(value, _COMPARED):
            return guards.same_value(source)
        if self.inputs.is_number(value):
            return self.inputs.number(source)
        guards.same_type(source)
        lifted = self.stand_in(source, False)
        if lifted is not None:
            pass
        elif type(value) is np.ndarray and source.is_argument and self.inputs.plan.frozen:
            # Examples may repeat an array by chance, so each gets its own parameter.
            lifted = self.inputs.array(source)
        elif wrappers.is_wrapped(value) and not self.inputs.plan.frozen:
            lifted = self._once(source, "value", lambda: wrappers.lifted(self, source))
        elif self._is_collection(source):
            lifted = self._once(source, "value", lambda: self._collection(source))
        elif type(value) in (list, np.ndarray, *DICTS) or libraries.is_plain(type(value)):
            lifted = self._once(source, "value", lambda: self._mutable(source))
        # Functions are compared by identity, so each needs a single proxy.
        elif type(value) in (FunctionType, partial):
            lifted = self._once(source, "value", lambda: self._immutable(source))
        else:
            lifted = self._immutable(source)
        if type(lifted) is OpaqueObject and (made := self.stand_in(source, True)) is not None:
            lifted = made
        if lifted is not value or isinstance(value, FunctionType):
            self._origins.setdefault(id(lifted), (source, lifted))
        if isinstance(lifted, ListProxy) and current_context().lists.group_of(source.path):
            lifted.open(by_data=True)
        return lifted

    def lift_function(self, function: Any) -> Any:
        """Lifts the function that a capture starts from, which is the same on every call."""
        name = getattr(function, "__name__", "the function")
        return self.lift(self.guards.fixed(function, name))

    def part(self, source: ValueSource, code: str, path: str | None = None) -> Any:
        """Lifts an attribute or an item, which `code` selects."""
        path = source.path + (path or code)
        is_argument = source.is_argument and not callable(source.value)
        return self.lift(self.guards.read(f"{source}{code}", path, is_argument))

    def _once(self, source: ValueSource, role: str, make: Callable[[], Any]) -> Any:
        """One proxy for each real object, however many sources lead to it."""
        key = id(source.value), role
        if key not in self._shared:
            self._shared[key] = source, make()
        first, made = self._shared[key]
        if first.name != source.name:
            self.guards.require(f"{source} is {first}", f"{source.path} is {first.path}")
        return made

    def keep_distinct(self, changed: ValueSource) -> None:
        """Guards that an object that the program changes is not also another that it has read."""
        for other, _ in self._shared.values():
            if type(other.value) is type(changed.value) and other.value is not changed.value:
                claim = f"{changed.path} is not {other.path}"
                self.guards.require(f"{changed} is not {other}", claim)

    def _mutable(self, source: ValueSource) -> Any:
        value = source.value
        if isinstance(value, np.ndarray):
            return self.inputs.array(source)
        if isinstance(value, list):
            return self._list(ListProxy, source)
        if not isinstance(value, dict):
            return ObjectProxy(type(value), self.of_object(source))
        if len(value) > LONGEST_ITEMISED or not all(map(libraries.is_literal, value)):
            return OpaqueObject(value, source, "a dict that is too long or has objects for keys")
        # The copy is registered before its items are read, in case one of them leads back to it.
        copy: dict[Any, Any] = type(value)()
        if self.inputs.plan.hashes_sizes and may_have_sizes_as_keys(value):
            copy = current_context().size_caches.table(type(value), source.path)
        self._shared[id(value), "value"] = source, copy
        for key in self.guards.same_keys(source):
            copy[key] = self.part(source, f"[{self.guards.constant(key)}]", f"[{key!r}]")
        self.dicts.append((copy, dict(copy)))
        current_context().undo_log.discover(ContainerContents(copy))
        return copy

    def _list(self, kind: type[ListProxy], source: ValueSource) -> ListProxy:
        self.lists.append(kind(RealList(self, source)))
        current_context().undo_log.discover_list(self.lists[-1].appended)
        return self.lists[-1]

    def _is_collection(self, source: ValueSource) -> bool:
        """Whether a real container is held as data, or at least read only where it is used."""
        value, plan = source.value, self.inputs.plan
        if plan.frozen or not plan.lists_grow:
            return False
        if type(value) in DICTS:
            is_known = (id(value), "value") in self._shared
            wanted = len(value) > LONG or current_context().lists.group_of(source.path)
            return bool(wanted and not is_known)
        if type(value) is tuple:
            return len(value) > LONG and is_data(value)
        return type(value) in (*TABLES, deque)

    def _collection(self, source: ValueSource) -> Any:
        value = source.value
        if type(value) is tuple:
            return self._list(TupleProxy, source)
        made: Any
        if type(value) is deque:

            def load() -> list[Any]:
                items = self.guards.read(f"list({source})", f"list({source.path})")
                return RealList(self, items).entries()

            made = Queue(load, self.part(source, ".maxlen"), is_real=True)
        else:
            made = TABLES[type(value)](RealTable(self, source))
        if type(value) is defaultdict:
            made.default_factory = self.part(source, ".default_factory")
        self.collections.append(made)
        return made

    def _items(self, source: ValueSource) -> list[Any]:
        if len(source.value) > LONGEST_ITEMISED:
            reason = f"a sequence of over {LONGEST_ITEMISED} items that are not alike"
            OpaqueObject(source.value, source, reason).refuse()
        length = self.guards.same(f"len({source})", f"the length of {source.path}")
        return [self.part(source, f"[{position}]") for position in range(length)]

    def _immutable(self, source: ValueSource) -> Any:
        value, kind = source.value, type(source.value)
        if kind is tuple or (is_namedtuple(kind) and libraries.has_no_operators(kind)):
            return tuple.__new__(kind, self._items(source))
        if kind is slice:
            return slice(*(self.part(source, name) for name in (".start", ".stop", ".step")))
        if kind is FunctionType:
            # The guard is not on identity, since a lambda or a closure is often made anew for each
            # call.
            for code in ("__code__", "__globals__"):
                known = self.guards.constant(getattr(value, code))
                self.guards.require(f"{source}.{code} is {known}", f"{source.path} is unchanged")
            return copy_function(value)  # A new object, so that it has a source of its own.
        if kind is MethodType and isinstance(value.__func__, FunctionType):
            owner = self.guards.read(f"{source}.__self__", "self")
            return MethodType(self.part(source, ".__func__"), self.lift(owner))
        if kind in (MethodType, BuiltinMethodType) and hasattr(value, "__self__"):
            name = self.guards.same(f"{source}.__name__", f"the name of {source.path}")
            return current_context().evaluator.get_attribute(self.part(source, ".__self__"), name)
        if kind is partial:
            func, args, keywords = (
                self.part(source, f".{n}") for n in ("func", "args", "keywords")
            )
            return partial(func, *args, **keywords)
        if kind is np.vectorize:
            excluded = self.guards.same(f"tuple({source}.excluded)", f"what {source.path} excludes")
            settings = {
                n: self.part(source, f".{n}") for n in ("pyfunc", "otypes", "signature", "cache")
            }
            return current_context().evaluator.call(np.vectorize, excluded=excluded, **settings)
        if kind in (staticmethod, classmethod):
            return kind(self.part(source, ".__func__"))
        if kind is property:
            return property(self.part(source, ".fget"), self.part(source, ".fset"))
        if kind is cached_property:
            made = cached_property(self.part(source, ".func"))
            made.attrname = self.guards.same(f"{source}.attrname", f"the name of {source.path}")
            return made
        if kind is MEMO and self.inputs.plan.frozen:
            function, caches = self.part(source, ".__wrapped__"), current_context().size_caches
            # A function, unlike a `partial`, can be a method.
            return lambda *args, **named: caches.call_memoised(function, source.path, args, named)
        if isinstance(value, libraries.Wrapper):
            return self.part(source, ".__wrapped__")
        return OpaqueObject(value, source)

    # Namespaces

    def _fields(
        self,
        owner: ValueSource,
        getter: str | Callable[[str], str],
        setter: str,
        label: Callable[[str], str],
    ) -> Any:
        def make() -> NamespaceProxy:
            code = (lambda _: getter) if isinstance(getter, str) else getter
            self.namespaces.append(NamespaceProxy(self, owner, code, setter, label))
            return self.namespaces[-1]

        return self._once(owner, "fields", make)

    def of_object(self, source: ValueSource) -> Any:
        cls = type(source.value)

        # Python has ruled out properties before it looks here, so only slots and the dict are left.
        def getter(name: str) -> str:
            if isinstance(getattr(cls, name, None), MemberDescriptorType):
                return _GET_ATTRIBUTE
            return _IN_DICT if hasattr(source.value, "__dict__") else "MISSING"

        # The capture has followed a `__setattr__` of the user's, so that must not run again.
        has_own = isinstance(cls.__setattr__, FunctionType)
        setter = f"object.__setattr__{_OPERANDS}" if has_own else _SET_ATTRIBUTE
        return self._fields(source, getter, setter, lambda name: f"{source.path}.{name}")

    def of_function(self, source: ValueSource) -> Any:
        return self._fields(
            source, _GET_ATTRIBUTE, _SET_ATTRIBUTE, lambda name: f"{source.path}.{name}"
        )

    def of_globals(self, namespace: Mapping[str, Any]) -> NamespaceProxy:
        owner = self.guards.fixed(namespace, str(namespace.get("__name__")))
        getter, setter = "{owner}.get({name}, MISSING)", "{owner}[{name}] = {value}"
        return self._fields(owner, getter, setter, str)  # type: ignore[no-any-return]

    def of_class(self, cls: type) -> NamespaceProxy:
        owner = self.guards.fixed(cls, cls.__name__)
        return self._fields(owner, _IN_DICT, _SET_ATTRIBUTE, lambda name: f"{cls.__name__}.{name}")  # type: ignore[no-any-return]

    def of_error_modes(self) -> NamespaceProxy:
        """What `np.geterr` reads and `np.seterr` writes."""
        if ERROR_STATE.get() is not self._error_state:
            raise FinalRefusal("numpy.seterr inside np.errstate is not supported")
        getter, setter = "{owner}.geterr()[{name}]", "{owner}.seterr(**{{{name}: {value}}})"
        owner = self.guards.fixed(np, "numpy")
        return self._fields(owner, getter, setter, lambda name: f"the error mode for {name}")  # type: ignore[no-any-return]

    def of_cell(self, function: ValueSource, position: int) -> NamespaceProxy:
        """A variable of a closure, as a namespace whose one name is `cell_contents`."""
        name = function.value.__code__.co_freevars[position]
        cell = self.guards.read(f"{function}.__closure__[{position}]", f"the cell of {name}")
        getter = "{owner}.cell_contents"  # If it is empty by then, the guards fail.
        if _in_cell(cell.value) is MISSING:
            getter = f"{self.guards.constant(_in_cell)}({{owner}})"
        return self._fields(cell, getter, _SET_ATTRIBUTE, lambda _: name)  # type: ignore[no-any-return]


_IN_DICT = "{owner}.__dict__.get({name}, MISSING)"
_GET_ATTRIBUTE = "getattr({owner}, {name}, MISSING)"
_OPERANDS = "({owner}, {name}, {value})"
_SET_ATTRIBUTE = f"setattr{_OPERANDS}"


def _in_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING

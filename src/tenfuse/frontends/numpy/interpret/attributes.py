"""Python's rules for finding and storing attributes, on proxies, modules and classes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cached_property, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from tenfuse.capturing.state.snapshot import MEMO
from tenfuse.decompositions.basics import check
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import distributions, logs, objects, reporting, warning_calls
from tenfuse.frontends.numpy.host.emit import RANDOM
from tenfuse.frontends.numpy.interpret import progress
from tenfuse.frontends.numpy.interpret.reflection import InstanceDict
from tenfuse.frontends.numpy.syntax.nodes import HOOKS
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import is_namedtuple
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import (
    DeferredString,
    MaybeNone,
    MaybeUnbound,
    ObjectProxy,
    contents_of,
    type_of,
)
from tenfuse.frontends.numpy.values.special_methods import BINARY_METHODS
from tenfuse.frontends.numpy.values.union_ops import dtype_of
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

_CLASS_FACTS = ("__name__", "__qualname__", "__module__", "_fields", "_make", "_asdict", "_replace")
_TUPLE_METHODS = ("_make", "_asdict", "_replace", "index", "count")


class Super(NamedTuple):
    cls: type
    instance: Any


class AttributeAccess:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter, self.sources = interpreter, interpreter.sources
        self._dicts: dict[int, InstanceDict] = {}

    def get(self, owner: Any, name: str) -> Any:
        value = self._find(owner, name)
        if value is MISSING:
            raise AttributeError(f"{type_of(owner).__name__!r} object has no attribute {name!r}")
        return assigned(value, name, AttributeError)

    def _find(self, owner: Any, name: str) -> Any:
        if name == "__class__":
            return type_of(owner)
        if isinstance(owner, progress.ProgressBar):
            return owner.attribute(name)
        if isinstance(owner, OpaqueObject):
            homes = (distributions, logs, progress, reporting, warning_calls)
            methods = (home.method_of(owner, name) for home in homes)
            return next(filter(None, methods), None) or objects.attribute(owner, name)
        if isinstance(owner, ArrayWrapper):
            return owner.attribute(name)
        if isinstance(owner, MaybeNone):
            return self._find(owner.present(AttributeError), name)
        if isinstance(owner, FakeArray) and name in ("dtype", "itemsize", "nbytes"):
            dtype_of(owner)  # Refuses a number whose dtype depends on the path.
        if type(owner) is FakeArray and name == "setflags":
            return lambda write=None: self._set_writeable(owner, write)
        if isinstance(owner, DeferredString):
            owner.refuse()
        if isinstance(owner, Super):
            instance = owner.instance
            classes = (instance if isinstance(instance, type) else type_of(instance)).__mro__
            found = self._in_classes(classes[classes.index(owner.cls) + 1 :], name)
            return (lambda: None) if found is object.__init__ else self._bound(found, instance)
        if isinstance(owner, ObjectProxy):
            return self.dict_of(owner) if name == "__dict__" else self._of_instance(owner, name)
        if isinstance(owner, ModuleType) and not libraries.is_stable(owner):
            if "__getattr__" in vars(owner):  # A lazy package defines a name when it is first used.
                getattr(owner, name, None)
            return self.sources.of_globals(vars(owner)).get(name)
        if isinstance(owner, FunctionType) and (
            name != "__name__" or self.sources.source_of(owner)
        ):
            if self._is_own_attribute(owner, name):
                return vars(owner).get(name, MISSING)
            return self._namespace(owner).get(name)
        if isinstance(owner, tuple) and isinstance(getattr(owner, "__dict__", {}).get(name), Fake):
            return vars(owner)[name]  # One of SciPy's results has this besides its fields.
        cls = owner if isinstance(owner, type) else type(owner)
        if (libraries.is_plain(cls) and cls is owner) or (is_namedtuple(cls) and cls is not Super):
            if name not in (*_CLASS_FACTS, *getattr(cls, "_fields", ())):
                return self._bound(self._in_classes(cls.__mro__, name), owner)
        elif (
            isinstance(owner, Enum | type) and libraries.is_users(cls) and name not in _CLASS_FACTS
        ):
            guards = self.sources.guards
            source, key = guards.fixed(owner, str(owner)), guards.constant(name)
            return self.sources.lift(guards.read(f"getattr({source}, {key})", name))
        if isinstance(value := getattr(owner, name), RANDOM):  # Such as NumPy's global generator.
            return self.sources.lift(self.sources.guards.fixed(value, name))
        return libraries.guarded(value)

    def _of_instance(self, owner: ObjectProxy, name: str) -> Any:
        found = self._in_classes(owner.cls.__mro__, name)
        takes_stores = any(self._of_descriptor(found, x) for x in ("__set__", "__delete__"))
        comes_first = takes_stores and self._of_descriptor(found, "__get__")
        own = (
            MISSING
            if comes_first or isinstance(found, property)
            else owner.fields.get(name, MISSING)
        )
        if isinstance(own, MaybeUnbound) and isinstance(found, cached_property):
            return self.interpreter.choose(
                own.flag, lambda: own.value, lambda: self._bound(found, owner)
            )
        if isinstance(own, MaybeUnbound) and hasattr(owner.cls, "__getattr__"):
            raise UnsupportedError(f"{name!r} comes from __getattr__ on some paths only")
        if own is not MISSING:
            return own
        if issubclass(owner.cls, tuple) and name in _TUPLE_METHODS:
            raise UnsupportedError(f"{name} of a {owner.cls.__name__} is not supported")
        try:
            value = self._bound(found, owner)
        except AttributeError as error:
            if hasattr(owner.cls, "__getattr__"):  # The error may be a proxy's, not the program's.
                raise UnsupportedError(f"__getattr__ after an AttributeError: {error}") from error
            raise
        if value is MISSING and (fallback := self.special(owner, "__getattr__")):
            return fallback(name)
        return value

    def _of_descriptor(self, found: Any, name: str) -> Callable[..., Any] | None:
        """A descriptor's method, if a class's attribute is an object of the user's that has it."""
        return self.special(found, name) if isinstance(found, ObjectProxy) else None

    def _is_own_attribute(self, function: Any, name: str) -> bool:
        """Whether this is an attribute that the program may give a function that it has made."""
        is_made = isinstance(function, FunctionType) and HOOKS in function.__globals__
        return is_made and not name.startswith("__")

    def dict_of(self, owner: Any) -> InstanceDict:
        """An object's `__dict__`, which is the same object each time."""
        return self._dicts.setdefault(id(owner), InstanceDict(owner))

    def _in_classes(self, classes: Sequence[type], name: str) -> Any:
        for cls in classes:
            fields: Any = self.sources.of_class(cls) if libraries.is_users(cls) else vars(cls)
            if (found := fields.get(name, MISSING)) is not MISSING:
                return found
        return MISSING

    def _bound(self, found: Any, owner: Any) -> Any:
        """What a class's attribute gives when it is read through `owner`, an object or a class."""
        if isinstance(found, staticmethod):
            return found.__func__
        if isinstance(found, classmethod):
            return MethodType(found.__func__, owner if isinstance(owner, type) else type_of(owner))
        if getter := self._of_descriptor(found, "__get__"):
            return getter(None, owner) if isinstance(owner, type) else getter(owner, type_of(owner))
        if isinstance(found, OpaqueObject) and hasattr(type(found.sample), "__get__"):
            if type(found.sample) is not MEMO:
                found.refuse()
            return found if isinstance(owner, type) else MethodType(found, owner)  # type: ignore[arg-type]
        if isinstance(owner, type) or not hasattr(type(found), "__get__"):
            return found
        if isinstance(found, property):
            return self.interpreter.calls.call(found.fget, owner)
        if isinstance(found, cached_property):
            value = self.interpreter.calls.call(found.func, owner)
            InstanceDict(owner)[found.attrname] = value
            return value
        return MISSING if isinstance(found, MemberDescriptorType) else MethodType(found, owner)

    def _namespace(self, owner: Any) -> Any:
        if isinstance(owner, ObjectProxy):
            return owner.fields
        if isinstance(owner, ModuleType) and not libraries.is_stable(owner):
            return self.sources.of_globals(vars(owner))
        if isinstance(owner, type) and libraries.is_plain(owner):
            return self.sources.of_class(owner)
        if isinstance(owner, FunctionType) and (origin := self.sources.source_of(owner)):
            return self.sources.of_function(origin)
        raise UnsupportedError(f"an attribute of a {type_of(owner).__name__} is not supported here")

    def set(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, ArrayWrapper):
            return owner.set_attribute(name, value)
        if isinstance(owner, OpaqueObject):
            raise FinalRefusal(f"an attribute of {owner.description} is set: make a new object")
        # No undo log has such an attribute, so it must be set where the function is made.
        is_new = all(id(owner) not in each.known for each in self.interpreter.undo_log.savepoints)
        if self._is_own_attribute(owner, name) and is_new and libraries.is_literal(value):
            return setattr(owner, name, value)
        if type(owner) is FakeArray and name == "shape":
            return self._reshape(owner, value)
        if isinstance(owner, FakeArray) and name in ("real", "imag", "flat"):
            return setattr(owner, name, value)
        if isinstance(owner, ObjectProxy):
            if getattr(getattr(owner.cls, "__dataclass_params__", None), "frozen", False):
                raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
            is_own = self._in_classes(owner.cls.__mro__[:-1], "__setattr__") is not MISSING
            if is_own and isinstance(owner.cls.__setattr__, FunctionType):
                return self.special(owner, "__setattr__")(name, value)  # type: ignore[misc,no-any-return]
        return self.set_plainly(owner, name, value)

    def set_plainly(self, owner: Any, name: str, value: Any) -> None:
        """`object.__setattr__`, which runs a descriptor but not the class's own `__setattr__`."""
        if isinstance(owner, ObjectProxy):
            if issubclass(owner.cls, tuple) or name in ("__dict__", "__class__"):
                raise UnsupportedError(f"setting {name} of a {owner.cls.__name__} is not supported")
            found = self._in_classes(owner.cls.__mro__, name)
            if isinstance(found, property):
                return self.interpreter.calls.call(found.fset, owner, value)  # type: ignore[no-any-return]
            if setter := self._of_descriptor(found, "__set__"):
                return setter(owner, value)  # type: ignore[no-any-return]
            if self._of_descriptor(found, "__delete__"):
                raise AttributeError("__set__")
            if isinstance(found, OpaqueObject) and hasattr(type(found.sample), "__set__"):
                found.refuse()
        return self.store(owner, name, value)

    def _is_new(self, array: FakeArray) -> bool:
        """Whether the array's description may change, which no undo log or epilogue would see."""
        savepoints = self.interpreter.undo_log.savepoints
        return not (self.sources.source_of(array) or any(id(array) in x.known for x in savepoints))

    def _set_writeable(self, array: FakeArray, write: Any) -> None:
        if write is not array.writeable and not (write is False and self._is_new(array)):
            raise UnsupportedError("setflags is supported only to make a new array read-only")
        array.writeable = write

    def _reshape(self, array: FakeArray, shape: Any) -> None:
        if not self._is_new(array):
            raise UnsupportedError("assigning to this array's shape is not supported: use reshape")
        view = array.reshape(shape)
        if view.storage is not array.storage:
            raise AttributeError("Incompatible shape for in-place modification")
        array.index_map = view.index_map

    def store(self, owner: Any, name: str, value: Any) -> None:
        self._namespace(owner)[name] = value

    def special(self, value: Any, name: str) -> Callable[..., Any] | None:
        """A special method that the user's class defines, bound to `value`."""
        if isinstance(value, progress.ProgressBar) and name == "__bool__":
            return value.is_true
        if isinstance(value, OpaqueObject):
            return objects.special(value, name)
        if not isinstance(value, ObjectProxy):
            return None
        found = self._in_classes(value.cls.__mro__[:-1], name)
        if found is MISSING:
            return None
        if found is vars(tuple).get(name, MISSING):
            if name not in ("__len__", "__iter__", "__getitem__"):
                raise UnsupportedError(f"{name} of a {value.cls.__name__} is not supported")
            return getattr(tuple(contents_of(value).values()), name)  # type: ignore[no-any-return]
        return partial(self.interpreter.calls.call, self._bound(found, value))

    def call_special(self, instance: ObjectProxy | OpaqueObject, name: str, *operands: Any) -> Any:
        if isinstance(instance, OpaqueObject):
            return objects.operate(instance, name, *operands)
        if method := self.special(instance, name):
            return method(*operands)
        if name == "__bool__":
            return not self.special(instance, "__len__") or len(instance) > 0  # type: ignore[arg-type]
        if name in BINARY_METHODS and name not in ("__eq__", "__ne__"):
            return NotImplemented
        raise UnsupportedError(f"{name} of a {instance.cls.__name__} is not supported")

    def construct(self, cls: type, /, *args: Any, **keywords: Any) -> ObjectProxy:
        if inspect.isabstract(cls):
            raise TypeError(f"{cls.__name__} is abstract")
        instance = ObjectProxy(cls, {})
        # `SimpleNamespace` and its kin only store keywords.
        if not libraries.is_users(cls):
            instance.fields = dict(*args, **keywords)
        elif initialise := self.special(instance, "__init__"):
            initialise(*args, **keywords)
        elif args or keywords:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        return instance

    def initialise_dataclass(
        self, init: FunctionType, instance: ObjectProxy, /, *args: Any, **keywords: Any
    ) -> None:
        """What the `__init__` that `dataclass` generated does. It has no source to follow."""
        given = inspect.signature(init).bind(instance, *args, **keywords).arguments
        cls = next(
            c
            for c in instance.cls.__mro__
            if getattr(vars(c).get("__init__"), "__code__", None) is init.__code__
        )
        fields, guards = dataclasses.fields(cls), self.sources.guards
        if set(inspect.signature(init).parameters) - {"self", *(field.name for field in fields)}:
            raise UnsupportedError("a dataclass with an InitVar is not supported")
        store = self.set_plainly if vars(cls)["__dataclass_params__"].frozen else self.set
        for field in fields:
            source = guards.fixed(field, field.name)
            if field.name in given:
                store(instance, field.name, given[field.name])
            elif field.default is not dataclasses.MISSING:
                store(instance, field.name, self.sources.part(source, ".default"))
            elif field.default_factory is not dataclasses.MISSING:
                factory = self.sources.part(source, ".default_factory")
                store(instance, field.name, self.interpreter.calls.call(factory))
        if finish := self.special(instance, "__post_init__"):
            finish()


def assigned(value: Any, name: str, error: type[Exception] = UnboundLocalError) -> Any:
    """A variable's value, with a run-time check if only some paths have given it one."""
    if not isinstance(value, MaybeUnbound):
        return value
    check(value.flag, error, f"{name!r} is read on a path that has not assigned it")
    return value.value

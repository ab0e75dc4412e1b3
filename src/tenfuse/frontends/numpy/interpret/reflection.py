"""What a program may ask about its own objects and functions: `vars`, `dir` and signatures."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any, NoReturn

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.proxies import (
    MaybeUnbound,
    ObjectProxy,
    type_of,
)
from tenfuse.frontends.numpy.values.tables import DictTable


def _keys(code: str, path: str) -> list[str]:
    """The names in a real object's or class's `__dict__`, which are guarded."""
    guards = current_interpreter().guards
    return guards.same_keys(guards.read(f"{code}.__dict__", f"{path}.__dict__"))


def has_only_a_dict(cls: type) -> bool:
    """Whether all that an object of this class holds is in its `__dict__`."""
    members = (x for base in cls.__mro__ if libraries.is_users(base) for x in vars(base).values())
    has_slots = any(isinstance(x, MemberDescriptorType) for x in members)
    return bool(cls.__dictoffset__) and not (has_slots or issubclass(cls, tuple))


class InstanceDict(DictTable):
    """An object's `__dict__`. A real object's attributes are lifted only as they are read."""

    _stands_for = dict
    is_indexable = False

    def __init__(self, owner: Any) -> None:
        if not (isinstance(owner, ObjectProxy) and has_only_a_dict(owner.cls)):
            raise UnsupportedError(f"the __dict__ of a {type_of(owner).__name__} is not supported")
        self._owner = owner

    @property
    def parts(self) -> Sequence[Any]:
        return (self._owner,)

    @property
    def length(self) -> int:
        return len(self.keys())

    def refuse(self, *operands: Any) -> NoReturn:
        raise UnsupportedError("this use of an object's __dict__ is not supported: copy() it")

    @property
    def _table(self) -> NoReturn:
        """Every method of a table that this class does not define comes here."""
        self.refuse()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def get(self, name: Any, default: Any = None, /) -> Any:
        if type(name) is not str:
            self.refuse()
        value = self._owner.fields.get(name, MISSING)
        if isinstance(value, MaybeUnbound):
            raise UnsupportedError(f"a __dict__ that has {name!r} only on some paths")
        return default if value is MISSING else value

    def contains(self, item: Any) -> bool:
        return self.get(item, MISSING) is not MISSING

    def __getitem__(self, name: Any) -> Any:
        if not self.contains(name):
            raise KeyError(name)
        return self.get(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        # The epilogue's store into a real object would run a descriptor of this name.
        members = (vars(cls).get(name) for cls in self._owner.cls.__mro__)
        if type(name) is not str or any(map(inspect.isdatadescriptor, members)):
            self.refuse()
        self._owner.fields[name] = value

    def update(self, items: Any = (), /, **named: Any) -> None:
        for name, value in current_interpreter().call(dict, items, **named).items():
            self[name] = value

    def _names(self) -> list[str]:
        fields = self._owner.fields
        if isinstance(fields, dict):
            return [name for name in fields if self.contains(name)]
        real = _keys(fields.owner.name, fields.owner.path)
        return real + [name for name in fields.current if name not in real and self.contains(name)]

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in self._names()}

    def keys(self) -> Any:
        return dict.fromkeys(self._names()).keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()


def _dir(owner: Any) -> Any:
    if not isinstance(owner, ObjectProxy) or isinstance(owner.cls.__dir__, FunctionType):
        raise UnsupportedError(f"dir of a {type_of(owner).__name__} is not supported")
    interpreter, names = current_interpreter(), {*InstanceDict(owner).keys()}
    for cls in owner.cls.__mro__:
        is_open = libraries.is_users(cls)
        names.update(
            _keys(interpreter.guards.constant(cls), cls.__name__) if is_open else vars(cls)
        )
        if is_open:
            names.update(name for name, _ in interpreter.sources.of_class(cls).changes())
    return interpreter.lists.new(sorted(names))


def _signature(function: Any) -> inspect.Signature:
    interpreter = current_interpreter()
    source = interpreter.sources.source_of(function)
    if source and type(source.value) is FunctionType and not _keys(source.name, source.path):
        defaults = interpreter.guards.read(f"{source}.__defaults__", f"{source.path}'s defaults")
        interpreter.guards.same_object(defaults)
        if libraries.is_fixed(found := inspect.signature(source.value)):
            return found
    raise UnsupportedError("the signature of this function is not supported")


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    vars: lambda owner: current_interpreter().attributes.dict_of(owner),
    dir: _dir,
    inspect.signature: _signature,
    inspect.isclass: lambda value: issubclass(type_of(value), type),
}

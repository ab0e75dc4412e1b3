"""Results that are neither arrays nor numbers, such as a dtype or an enum's member, as JSON.

Classes are known by name, and are looked for only in modules that are already imported.
"""

import sys
from collections.abc import Callable
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from tenfuse.runtime.archive import dtype_named

# For each class, the arguments that make an equal value. No other class is ever called.
_ARGUMENTS: dict[str, Callable[[Any], list[Any]]] = {
    **{f"builtins:{name}": lambda x: [x.start, x.stop, x.step] for name in ("slice", "range")},
    **{
        f"builtins:{name}": lambda x: [list(x)]
        for name in ("tuple", "set", "frozenset", "bytes", "bytearray")
    },
    "builtins:dict": lambda x: [[*map(list, x.items())]],
    "builtins:complex": lambda x: [x.real, x.imag],
    **{name: lambda x: [str(x)] for name in ("fractions:Fraction", "decimal:Decimal")},
    "torch:device": lambda x: [str(x)],
}


def is_literal(value: Any) -> bool:
    return type(value) in (type(None), bool, int, float, str)


def name_of(value: Any) -> str:
    """The name by which `named` finds a class, a function or a member. Raises `LookupError`."""
    if value is ...:
        return "builtins:Ellipsis"
    if isinstance(value, Enum):
        name = f"{name_of(type(value))}.{value.name}"
    elif type(value).__module__ == "torch":  # Its dtypes print as their names.
        name = repr(value).replace(".", ":", 1)
    else:
        name = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    if named(name) is not value:
        raise LookupError(name)
    return name


def named(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        return reduce(getattr, path.split("."), sys.modules[module])
    except AttributeError:
        raise LookupError(name) from None


def is_plain_class(cls: type) -> bool:
    """Whether its instances are no more than their `__dict__`s."""
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return cls.__new__ is object.__new__ and not has_slots and not hasattr(cls, "__del__")  # type: ignore[comparison-overlap]


def instance_of(cls: Any, fields: dict[str, Any]) -> Any:
    if issubclass(cls, tuple):
        return cls._make(fields.values())
    instance = object.__new__(cls)
    vars(instance).update(fields)
    return instance


def encode(value: Any, around: tuple[int, ...] = ()) -> Any:
    """`value` as JSON. Raises `LookupError` if it has no such form."""
    if id(value) in around:
        raise LookupError("it holds itself")
    cls, around = type(value), (*around, id(value))
    if is_literal(value):
        return value
    if cls is list:
        return [encode(item, around) for item in value]
    if isinstance(value, np.dtype) and not value.fields:
        return {"dtype": value.name if value.kind == "V" else value.str}
    if arguments := _ARGUMENTS.get(name := f"{cls.__module__}:{cls.__qualname__}"):
        return {"call": name, "arguments": encode(arguments(value), around)}
    if is_plain_class(cls) and hasattr(value, "__dict__"):
        return {"class": name_of(cls), "fields": encode(vars(value), around)}
    return {"name": name_of(value)}


def decode(encoded: Any) -> Any:
    """The inverse of `encode`. Raises `LookupError` if a class's module is not imported."""
    match encoded:
        case list():
            return list(map(decode, encoded))
        case {"dtype": name}:
            return dtype_named(name)
        case {"call": name, "arguments": arguments} if name in _ARGUMENTS:
            return named(name)(*decode(arguments))
        case {"class": name, "fields": fields}:
            return instance_of(named(name), decode(fields))
        case {"name": name}:
            return named(name)
    return encoded

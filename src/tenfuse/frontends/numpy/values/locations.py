"""What a loop or a branch can change: variables, fields, and the contents of arrays and lists."""

from __future__ import annotations

from types import CellType
from typing import Any

from tenfuse.frontends.numpy.values.guards import MISSING

DEAD: Any = object()  # The value of a variable that nothing will read.


class Location:
    """Something whose value can be replaced. Two are equal if holder and name are the same."""

    def __init__(self, holder: Any, name: str | None = None) -> None:
        self.holder, self.name = holder, name

    def __hash__(self) -> int:
        return id(self.holder)

    def __eq__(self, other: Any) -> bool:
        return (
            isinstance(other, Location) and self.holder is other.holder and self.name == other.name
        )

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def differs(self, old: Any) -> bool:
        return self.get() is not old


class Variable(Location):
    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        self.holder.cell_contents = value
        if value is MISSING:
            del self.holder.cell_contents


class Field(Location):
    def get(self) -> Any:
        return self.holder[self.name]

    def set(self, value: Any) -> None:
        self.holder[self.name] = value


class StorageContents(Location):
    def get(self) -> Any:
        return self.holder.value

    def set(self, value: Any) -> None:
        self.holder.value = value


class ContainerContents(Location):
    """All of a list, dict or set. Its value is a shallow copy."""

    def get(self) -> Any:
        return shallow_copy(self.holder)

    def set(self, value: Any) -> None:
        if isinstance(value, list):
            list.__setitem__(self.holder, slice(None), list.copy(value))
        else:
            type(value).clear(self.holder)
            self.holder.update(value)

    def differs(self, old: Any) -> bool:
        return contents_differ(self.get(), old)


def shallow_copy(container: Any) -> Any:
    """Copies a list as it is stored, without expanding its chunks."""
    return list.copy(container) if isinstance(container, list) else container.copy()


def contents_differ(new: Any, old: Any) -> bool:
    if isinstance(old, dict):
        new, old = [*new, *new.values()], [*old, *old.values()]
    return len(new) != len(old) or any(a is not b for a, b in zip(new, old))


def variables_of(*functions: Any) -> list[Variable]:
    return [
        Variable(cell, name)
        for function in functions
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
    ]


def temporary(name: str, value: Any = DEAD) -> Variable:
    return Variable(CellType(value), name)

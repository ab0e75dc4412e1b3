"""Tables from operators' names to the plain functions that decompose them.

A name with no overload, a packet, stands for each overload that has no entry of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, TypeVar

from tenfuse.errors import UnsupportedError
from tenfuse.tracing.dispatch import name_of, packet_of

Table: TypeAlias = dict[str, Callable[..., Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

_CORE: Table = {}


@dataclass(frozen=True)
class Borrowed:
    """A decomposition that is written in its own library's operators, and not with NumPy calls."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)


def _removed(*args: Any, **keywords: Any) -> NoReturn:
    """The entry of an overload that its packet is not to stand for."""
    raise UnsupportedError("its decomposition was removed from the table")


def register_decomposition(op: Any, table: Table | None = None) -> Callable[[Function], Function]:
    """Decorates a function, written with NumPy calls, that does the work of `op`.

    `op` is a name, an operator or a list of them. With no `table` it joins the core table, where
    it may take the place of a borrowed one.
    The function for a ufunc gets operands that are already promoted, and no keywords.
    """
    entries = _CORE if table is None else table
    names = names_of(op)

    def register(function: Function) -> Function:
        taken = _covered(entries, names)
        for name in taken:
            yields = table is None and isinstance(entries[name], Borrowed)
            if not yields and entries[name] is not _removed:
                raise ValueError(f"{name} already has a decomposition in this table")
        for name in taken:
            del entries[name]
        entries.update(dict.fromkeys(names, function))
        return function

    return register


def core_decompositions() -> Table:
    """A fresh copy of the core table."""
    return dict(_CORE)


def get_decompositions(ops: Any) -> Table:
    """A new table with the core decompositions of `ops`. One that has none is left out."""
    names = names_of(ops)
    found = {name: _CORE[packet_of(name)] for name in names if packet_of(name) in _CORE}
    return found | {name: _CORE[name] for name in _covered(_CORE, names)}


def remove_decompositions(table: Table, ops: Any) -> None:
    """Takes `ops`, with all their overloads, out of `table`."""
    names = names_of(ops)
    for name in _covered(table, names):
        del table[name]
    table.update({name: _removed for name in names if packet_of(name) in table})


def completed(table: Table | None) -> Table:
    """The table for a build. One that did not start as the core table is laid over that."""
    if table is not None and "operator.getitem" in table:
        return table
    whole = core_decompositions()
    remove_decompositions(whole, list(table or ()))
    return whole | (table or {})


def names_of(ops: Any) -> list[str]:
    return [name_of(op) for op in (ops if isinstance(ops, list | tuple | set) else [ops])]


def _covered(table: Table, names: list[str]) -> list[str]:
    """The entries of `names` and of their overloads."""
    prefixes = tuple(f"{name}." for name in names if packet_of(f"{name}.default") == name)
    overloads = [name for name in table if name.startswith(prefixes)] if prefixes else []
    return list(dict.fromkeys([*(name for name in names if name in table), *overloads]))

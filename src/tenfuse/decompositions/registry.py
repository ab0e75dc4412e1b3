"""Tables from operators' names to the plain functions that decompose them."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from tenfuse.fake.dispatch import name_of, packet_of

Table: TypeAlias = dict[str, Callable[..., Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

_CORE: Table = {}


def register_decomposition(op: Any, table: Table | None = None) -> Callable[[Function], Function]:
    """Decorates a function, written with NumPy calls, that does the work of `op`.

    `op` is a name, an operator or a list of them. With no `table` it joins the core table.
    The function for a ufunc gets operands that are already promoted, and no keywords.
    """
    entries = _CORE if table is None else table
    names = _names(op)

    def register(function: Function) -> Function:
        for name in names:
            if name in entries:
                raise ValueError(f"{name} already has a decomposition in this table")
        entries.update(dict.fromkeys(names, function))
        return function

    return register


def core_decompositions() -> Table:
    """A fresh copy of the core table."""
    return dict(_CORE)


def get_decompositions(ops: Any) -> Table:
    """A new table with the core decompositions of `ops`. One that has none is left out."""
    found = {name: _CORE[name] for name in _covered(_CORE, ops)}
    packets = {name: packet_of(name) for name in _names(ops) if name not in found}
    return found | {name: _CORE[packet] for name, packet in packets.items() if packet in _CORE}


def remove_decompositions(table: Table, ops: Any) -> None:
    """Takes `ops`, with all their overloads, out of `table`."""
    for name in _covered(table, ops):
        del table[name]


def _names(ops: Any) -> list[str]:
    return [name_of(op) for op in (ops if isinstance(ops, list | tuple | set) else [ops])]


def _covered(table: Table, ops: Any) -> list[str]:
    wanted = set(_names(ops))
    return [name for name in table if name in wanted or packet_of(name) in wanted]

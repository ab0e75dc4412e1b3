"""What statements read, and copies of them with other expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from tenfuse.ir.sizes import Size, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Datum, Load, Scalar, Substituter, in_order, position
from tenfuse.loopir.statements import Assert, For, If, Let, Nest, Stmt, Store, walk

Names: TypeAlias = set[Buffer | Symbol]


def names_in(*roots: Scalar) -> Names:
    """The buffers and the symbols that the expressions read, through their indices too."""
    names = Names()
    for scalar in in_order(roots):
        names.update(s for s in symbols_in(*scalar.sizes) if not isinstance(s, Datum))
        if isinstance(scalar, Load):
            names.add(scalar.buffer)
    return names


def names_in_sizes(*sizes: Size) -> Names:
    return names_in(*map(position, sizes))


def operands_of(store: Store) -> list[Scalar]:
    return [*map(position, store.index), store.value]


def roots_of(stmt: Stmt) -> list[Scalar]:
    """All that `stmt` itself evaluates, its indices and its limits included."""
    match stmt:
        case Nest():
            return [root for store in stmt.stores for root in operands_of(store)]
        case For(start=start, stop=stop, proceed=proceed):
            limits = [position(size) for size in (start, stop) if size is not None]
            return [*limits, proceed] if proceed else limits
        case If(root) | Let(value=root):
            return [root]
        case Assert(condition, details):
            return [condition, *details]
    return []


def stores_in(stmts: Sequence[Stmt]) -> list[Store]:
    return [store for stmt in walk(stmts) if isinstance(stmt, Nest) for store in stmt.stores]


def assignments(pairs: Iterable[tuple[Buffer, Scalar]]) -> list[Stmt]:
    """One nest that gives scalar buffers their values, or none if there are none."""
    stores = tuple(Store(buffer, (), value) for buffer, value in pairs)
    return [Nest((), stores)] if stores else []


def rewritten(stmt: Stmt, by: Substituter, inner: Callable[[list[Stmt]], list[Stmt]]) -> Stmt:
    """A copy of `stmt`, which is no call, with the blocks that `inner` makes of its own."""
    match stmt:
        case Nest():
            stores = (
                s._replace(
                    index=by.sizes(s.index), value=by.scalar(s.value), guards=by.sizes(s.guards)
                )
                for s in stmt.stores
            )
            return replace(stmt, stores=tuple(stores))
        case Let(symbol, value):
            return Let(symbol, by.scalar(value))
        case For(counter, start, stop, body, proceed, in_order):
            end = None if stop is None else by.sizes([stop])[0]
            test = proceed and by.scalar(proceed)
            return For(counter, by.sizes([start])[0], end, inner(body), test, in_order)
        case If(condition, then, otherwise):
            return If(by.scalar(condition), inner(then), inner(otherwise))
    assert isinstance(stmt, Assert)
    details = tuple(map(by.scalar, stmt.details))
    return replace(stmt, condition=by.scalar(stmt.condition), details=details)

"""Makes all of a program's checks before it writes to an argument, so that nothing need be saved.

That takes checks whose conditions do not depend on those writes. The program stays as it is unless
every check can move.

    for i from 0 to n:                      for i from 0 to n:
      assert at[i] < m              =>        assert at[i] < m
      counts[at[i]] += 1                    for i from 0 to n:
                                              counts[at[i]] += 1
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import Size, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    OpaqueCall,
    ParallelFor,
    Stmt,
    SwapBuffers,
    blocks_of,
    scalars_of,
    users_of,
    walk,
)

_Names: TypeAlias = set[Buffer | Symbol]


def hoist_asserts(program: LoopProgram, arguments: Collection[Buffer]) -> None:
    stmts, users = program.body, users_of(program.body)
    writers = (at for at, stmt in enumerate(stmts) if not _defined([stmt]).isdisjoint(arguments))
    first = next(writers, len(stmts))
    if any(isinstance(stmt, OpaqueCall | Allocate) for stmt in walk(stmts[first:])):
        return
    early: list[Stmt] = []
    late: list[Stmt] = []
    read_early, written_early = _Names(), _Names()
    for stmt in reversed(stmts[first:]):
        defined = _defined([stmt])
        if isinstance(stmt, Assert) or defined & read_early:
            if not defined.isdisjoint(arguments):
                return
            hoisted = [stmt]
        else:
            checks = _checks_of(stmt, users)
            if checks is None or written_early & (defined | _read([stmt])):
                return
            hoisted = checks
            late.insert(0, _without_checks(stmt) if checks else stmt)
        early[:0] = hoisted
        read_early |= _read(hoisted) - (_defined(hoisted) if hoisted != [stmt] else set())
        written_early |= defined if hoisted == [stmt] else set()
    stmts[first:] = [*early, *late]


def _checks_of(stmt: Stmt, users: dict[Buffer, set[Stmt]]) -> list[Stmt] | None:
    """A copy of `stmt` that only makes its checks; None if they need its lasting stores."""
    inside = list(walk([stmt]))
    if not any(isinstance(inner, Assert) for inner in inside):
        return []
    if any(isinstance(inner, ParallelFor | SwapBuffers) for inner in inside):
        return None
    needed = _Names()
    while not (read := _read(copy := _sliced([stmt], needed))) <= needed:
        needed |= read
    changing = (name for name in needed & _defined([stmt]) if isinstance(name, Buffer))
    is_own = all(not b.shape and b.is_temporary and users[b] <= set(inside) for b in changing)
    return copy if is_own else None


def _sliced(block: Sequence[Stmt], needed: _Names) -> list[Stmt]:
    """The checks in `block`, and what defines the names that are `needed`."""
    kept: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Assert) or (isinstance(stmt, Let) and stmt.symbol in needed):
            kept.append(replace(stmt))
        elif isinstance(stmt, Nest):
            stores = tuple(store for store in stmt.stores if store.buffer in needed)
            kept += [replace(stmt, stores=stores)] if stores else []
        elif any(blocks := [_sliced(inner, needed) for inner in blocks_of(stmt)]):
            kept.append(_with_blocks(stmt, blocks))
    return kept


def _without_checks(stmt: Stmt) -> Stmt:
    blocks = [
        [_without_checks(inner) for inner in block if not isinstance(inner, Assert)]
        for block in blocks_of(stmt)
    ]
    return _with_blocks(stmt, blocks) if blocks else stmt


def _with_blocks(stmt: Stmt, blocks: Sequence[list[Stmt]]) -> Stmt:
    if isinstance(stmt, If):
        return If(stmt.condition, *blocks)
    assert isinstance(stmt, For)
    return replace(stmt, body=blocks[0])


def _defined(stmts: Sequence[Stmt]) -> _Names:
    """The buffers that `stmts` write, and the symbols that they define."""
    names = _Names()
    for stmt in walk(stmts):
        if isinstance(stmt, Nest):
            names.update(store.buffer for store in stmt.stores)
        elif isinstance(stmt, SwapBuffers):
            names |= {stmt.first, stmt.second}
        elif isinstance(stmt, Let):
            names.add(stmt.symbol)
    return names


def _read(stmts: Sequence[Stmt]) -> _Names:
    names = _Names()
    for stmt in walk(stmts):
        scalars = scalars_of(stmt)
        sizes: list[Size] = [size for scalar in scalars for size in scalar.sizes]
        if isinstance(stmt, Nest):
            sizes += [*stmt.extents, *stmt.integers]
        elif isinstance(stmt, For):
            sizes += [stmt.start, *([] if stmt.stop is None else [stmt.stop])]
        elif isinstance(stmt, ParallelFor):
            sizes += [stmt.count, stmt.surplus]
        names.update(scalar.buffer for scalar in scalars if isinstance(scalar, Load))
        names.update(symbol for symbol in symbols_in(*sizes) if not isinstance(symbol, Axis))
    return names

"""Makes all of a program's checks before it writes to an argument, so that nothing need be saved.

That takes checks whose conditions do not depend on those writes.

    for i in range(n):                  for i in range(n):
        check(at[i] < m)       =>           check(at[i] < m)
        counts[at[i]] += 1              for i in range(n):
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
    Assert,
    CallHost,
    For,
    If,
    Let,
    Nest,
    ParallelFor,
    Program,
    Stmt,
    SwapBuffers,
    blocks_of,
    scalars_of,
    users_of,
    walk,
)

_Names: TypeAlias = set[Buffer | Symbol]


def check_first(program: Program, arguments: Collection[Buffer]) -> None:
    """It changes nothing unless every check can move."""
    steps, users = program.steps, users_of(program.steps)
    writers = (at for at, step in enumerate(steps) if not _defined([step]).isdisjoint(arguments))
    first = next(writers, len(steps))
    if any(isinstance(step, CallHost) for step in walk(steps[first:])):
        return
    early: list[Stmt] = []
    late: list[Stmt] = []
    read_early, written_early = _Names(), _Names()
    for step in reversed(steps[first:]):
        defined = _defined([step])
        if isinstance(step, Assert) or defined & read_early:
            if not defined.isdisjoint(arguments):
                return
            prefetch = [step]
        else:
            checks = _checks_of(step, users)
            if checks is None or written_early & (defined | _read([step])):
                return
            prefetch = checks
            late.insert(0, _without_checks(step) if checks else step)
        early[:0] = prefetch
        read_early |= _read(prefetch) - (_defined(prefetch) if prefetch != [step] else set())
        written_early |= defined if prefetch == [step] else set()
    steps[first:] = [*early, *late]


def _checks_of(step: Stmt, users: dict[Buffer, set[Stmt]]) -> list[Stmt] | None:
    """A copy of `step` that only makes its checks; None if they need what it computes for good."""
    inside = list(walk([step]))
    if not any(isinstance(inner, Assert) for inner in inside):
        return []
    if any(isinstance(inner, ParallelFor | SwapBuffers) for inner in inside):
        return None
    needed = _Names()
    while not (read := _read(copy := _sliced([step], needed))) <= needed:
        needed |= read
    changing = (name for name in needed & _defined([step]) if isinstance(name, Buffer))
    is_own = all(not b.shape and b.is_temporary and users[b] <= set(inside) for b in changing)
    return copy if is_own else None


def _sliced(block: Sequence[Stmt], needed: _Names) -> list[Stmt]:
    """The checks in `block`, and what defines the names that are `needed`."""
    kept: list[Stmt] = []
    for step in block:
        if isinstance(step, Assert) or (isinstance(step, Let) and step.symbol in needed):
            kept.append(replace(step))
        elif isinstance(step, Nest):
            stores = tuple(store for store in step.stores if store.buffer in needed)
            kept += [replace(step, stores=stores)] if stores else []
        elif any(blocks := [_sliced(inner, needed) for inner in blocks_of(step)]):
            kept.append(_with_blocks(step, blocks))
    return kept


def _without_checks(step: Stmt) -> Stmt:
    blocks = [
        [_without_checks(inner) for inner in block if not isinstance(inner, Assert)]
        for block in blocks_of(step)
    ]
    return _with_blocks(step, blocks) if blocks else step


def _with_blocks(step: Stmt, blocks: Sequence[list[Stmt]]) -> Stmt:
    if isinstance(step, If):
        return If(step.condition, *blocks)
    assert isinstance(step, For)
    return replace(step, body=blocks[0])


def _defined(steps: Sequence[Stmt]) -> _Names:
    """The buffers that `steps` write, and the symbols that they define."""
    names = _Names()
    for step in walk(steps):
        if isinstance(step, Nest):
            names.update(store.buffer for store in step.stores)
        elif isinstance(step, SwapBuffers):
            names |= {step.first, step.second}
        elif isinstance(step, Let):
            names.add(step.symbol)
    return names


def _read(steps: Sequence[Stmt]) -> _Names:
    names = _Names()
    for step in walk(steps):
        scalars = scalars_of(step)
        sizes: list[Size] = [size for scalar in scalars for size in scalar.sizes]
        if isinstance(step, Nest):
            sizes += [*step.extents, *step.integers]
        elif isinstance(step, For):
            sizes += [step.start, *([] if step.stop is None else [step.stop])]
        elif isinstance(step, ParallelFor):
            sizes.append(step.count)
        names.update(scalar.buffer for scalar in scalars if isinstance(scalar, Load))
        names.update(symbol for symbol in symbols_in(*sizes) if not isinstance(symbol, Axis))
    return names

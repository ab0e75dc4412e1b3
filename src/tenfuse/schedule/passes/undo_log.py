"""Saves the elements of an argument that a run overwrites before a statement that may fail.

The runtime then puts them back, so that a failed run changes nothing. A log takes single elements
until it is full, and then a copy of the whole argument, so saving never costs much more than the
run's own work.

    x[i] = a                                save x at i
    assert j < n                    =>      x[i] = a
    x[j] = b                                assert j < n
                                            x[j] = b
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tenfuse.cost_model.cpu import UndoCosts
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import Index, axes_of, index_of
from tenfuse.ir.sizes import (
    Shape,
    Size,
    Symbol,
    interval,
    maximum,
    minimum,
    product,
    provably_le,
    terms,
)
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Substituter, apply, literal, load, position
from tenfuse.loopir.statements import (
    IS_COPIED,
    Assert,
    CallHost,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Save,
    Stmt,
    Store,
    SwapBuffers,
    WriteLog,
    blocks_of,
    walk,
)


def costly_to_log(
    program: LoopProgram, arguments: Sequence[Buffer], costs: UndoCosts
) -> list[Buffer]:
    """The `arguments` whose copying would show in the time of a run."""
    points = sum(_least_points(stmt, frozenset()) for stmt in program.body)
    long = (argument for argument in arguments if _length(argument) > costs.always_copied)
    return [a for a in long if not provably_le(costs.points_hiding_a_copy * _length(a), points)]


def _length(buffer: Buffer) -> int:
    return buffer.nbytes // buffer.dtype.itemsize


def log_writes(program: LoopProgram, arguments: Sequence[Buffer], costs: UndoCosts) -> None:
    for argument in arguments:
        length = _length(argument)
        entries = 0 if length <= costs.always_copied else length // costs.elements_per_entry
        log = WriteLog(
            argument,
            state=Buffer(INT64, (2,), (1,)),
            addresses=Buffer(INT64, (entries,), (1,)),
            values=Buffer(argument.dtype, (entries,), (1,)),
            copy=Buffer(argument.dtype, (length,), (1,)),
        )
        if _Logger(log, costs).protect(program.body, frozenset(), fails_later=False):
            emptying = tuple(Store(log.state, (k,), literal(0, INT64)) for k in range(2))
            program.body.insert(0, Nest((), emptying))
            program.undo_logs.append(log)


class _Footprint(NamedTuple):
    """The elements `index` at all points of a box. They include all that a statement writes."""

    extents: Shape
    index: Index  # type: ignore[assignment]


class _Logger:
    def __init__(self, log: WriteLog, costs: UndoCosts) -> None:
        self.log, self.argument, self.costs = log, log.argument, costs
        self.is_logging = apply("equal", load(log.state, (IS_COPIED,)), literal(0, INT64))

    def protect(self, block: list[Stmt], bound: frozenset[Symbol], fails_later: bool) -> bool:
        """Adds saves to `block`, where the symbols `bound` have values. Returns whether it did."""
        failing = [at for at, stmt in enumerate(block) if _may_fail(stmt)]
        end = len(block) if fails_later else max(failing, default=-1) + 1
        stmts: list[Stmt] = []
        added = False
        for at, stmt in enumerate(block[:end]):
            if isinstance(stmt, Let):
                bound |= {stmt.symbol}
            elif self._writes(stmt):
                is_exposed = fails_later or at < end - 1
                rest = sum(_least_points(later, frozenset()) for later in block[at:])
                if self._repays_copy(rest) and not isinstance(stmt, If):
                    block[:] = [*stmts, self._unless_copied([Save(self.log)]), *block[at:]]
                    return True
                if (footprints := self._footprints(stmt, bound)) is not None:
                    stmts.append(self._unless_copied([*map(self._saving, footprints)]))
                    added = True
                elif isinstance(stmt, For):
                    is_exposed |= at in failing
                    added |= self.protect(stmt.body, bound | {stmt.counter}, is_exposed)
                else:
                    for arm in blocks_of(stmt):
                        added |= self.protect(arm, bound, is_exposed)
            stmts.append(stmt)
        block[:end] = stmts
        return added

    def _writes(self, stmt: Stmt) -> bool:
        return bool(self._indices(stmt))

    def _indices(self, stmt: Stmt) -> list[Index]:
        """Where `stmt` stores. After a swap, a store to any buffer may reach the argument."""
        found: dict[Index, None] = {}
        for inner in walk([stmt]):
            if isinstance(inner, Nest):
                found |= {s.index: None for s in inner.stores if s.buffer is self.argument}
            elif isinstance(inner, SwapBuffers) and self.argument in (inner.first, inner.second):
                return [index_of(self.argument.shape)]
        return list(found)

    def _footprints(self, stmt: Stmt, bound: frozenset[Symbol]) -> list[_Footprint] | None:
        """What to save before `stmt`, or None if those inside it should save for themselves."""
        if isinstance(stmt, Nest):
            return [_Footprint(stmt.extents, index) for index in self._indices(stmt)]
        if isinstance(stmt, If):
            return None
        boxes = list(dict.fromkeys(self._box(index, bound) for index in self._indices(stmt)))
        points = self.costs.elements_per_entry * _least_points(stmt, bound)
        is_dense = all(provably_le(product(box.extents), points) for box in boxes)
        return boxes if is_dense or not isinstance(stmt, For) else None

    def _box(self, index: Index, bound: frozenset[Symbol]) -> _Footprint:
        corner, extents = [], []
        for at, length in zip(index, self.argument.shape):
            low, high = (_extreme(at, bound, greatest) for greatest in (False, True))
            corner.append(0 if low is None else maximum(low, 0))
            end = length if high is None else minimum(high + 1, length)
            extents.append(maximum(end - corner[-1], 0))
        offsets = index_of(tuple(extents))
        return _Footprint(tuple(extents), tuple(a + b for a, b in zip(corner, offsets)))

    def _saving(self, footprint: _Footprint) -> Stmt:
        extents, index = footprint
        if provably_le(self.log.addresses.shape[0] + 1, product(extents)):
            return Save(self.log)
        counters = [Symbol(f"saved{axis}", 0, n - 1) for axis, n in enumerate(extents)]
        at = Substituter({a: c.expr for a, c in zip(axes_of(extents), counters)}).sizes(index)
        # Where its guards fail, a store's index may lie outside.
        inside = tuple(minimum(maximum(i, 0), n - 1) for i, n in zip(at, self.argument.shape))
        stmt: Stmt = Save(self.log, position(self.argument.address(inside)))
        for counter, extent in reversed(list(zip(counters, extents))):
            stmt = For(counter, 0, extent, [stmt], self.is_logging)
        return stmt

    def _unless_copied(self, stmts: list[Stmt]) -> Stmt:
        return If(self.is_logging, stmts)

    def _repays_copy(self, points: Size) -> bool:
        """Whether copying the argument takes no longer than computing so many points."""
        length, costs = _length(self.argument), self.costs
        return length <= costs.always_copied or provably_le(
            length, costs.elements_per_entry * points
        )


def _may_fail(stmt: Stmt) -> bool:
    return any(isinstance(inner, Assert | CallHost) for inner in walk([stmt]))


def _least_points(stmt: Stmt, bound: frozenset[Symbol]) -> Size:
    """How many points `stmt` is sure to compute, in terms of the symbols `bound`."""

    def least(sizes: Sequence[Size]) -> Size:
        return product(maximum(_or_zero(_extreme(size, bound, False)), 0) for size in sizes)

    match stmt:
        case Nest():
            return least(stmt.extents)
        case ParallelFor():
            return max(
                (least(nest.extents) for nest in stmt.nests),
                key=lambda n: interval(n)[0],
                default=0,
            )
        case For(stop=stop, proceed=None) if stop is not None:
            return least([stop - stmt.start]) * sum(_least_points(s, bound) for s in stmt.body)
    return 0


def _or_zero(size: Size | None) -> Size:
    return 0 if size is None else size


def _extreme(size: Size, bound: frozenset[Symbol], greatest: bool) -> Size | None:
    """A limit on `size` in terms of the symbols `bound`, if it has one."""
    while moving := [atom for atom in terms(size) if not atom.symbols <= bound]:
        atom = max(moving, key=lambda atom: (atom.depth, atom.key))
        factor = terms(size)[atom]
        upper = (factor > 0) == greatest
        limit = (atom.high if upper else atom.low) if isinstance(atom, Symbol) else None
        if limit is None:
            if math.isinf(end := atom.interval[upper]):
                return None
            limit = int(end)
        size += (limit - atom.expr) * factor
    return size

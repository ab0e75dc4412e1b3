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

from collections.abc import Sequence
from typing import NamedTuple

from tenfuse.cost_model.cpu import UndoCosts
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import at_typical, estimate, usual_interval
from tenfuse.ir.extremes import extreme
from tenfuse.ir.indexing import Index, axes_of, index_of
from tenfuse.ir.sizes import (
    Shape,
    Size,
    Symbol,
    maximum,
    minimum,
    product,
    provably_le,
    symbols_in,
)
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Substituter, apply, holds, literal, load, position
from tenfuse.loopir.statements import (
    IS_COPIED,
    Allocate,
    Assert,
    CallHost,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    OpaqueCall,
    ParallelFor,
    Save,
    Stmt,
    Store,
    SwapBuffers,
    WriteLog,
    blocks_of,
    walk,
    written_by,
)


def costly_to_log(
    program: LoopProgram, arguments: Sequence[Buffer], costs: UndoCosts
) -> list[Buffer]:
    """The `arguments` whose copying would show in the time of a run."""
    points = sum(_least_points(stmt, program.variables) for stmt in program.body)
    long = (argument for argument in arguments if estimate(argument.length) > costs.always_copied)
    return [a for a in long if not _usually_le(costs.points_hiding_a_copy * a.length, points)]


def _usually_le(a: Size, b: Size) -> bool:
    return provably_le(at_typical(a), at_typical(b))


def log_writes(
    program: LoopProgram, arguments: Sequence[Buffer], costs: UndoCosts, atomic: bool = True
) -> None:
    """Unless the program is `atomic`, only a lack of memory puts the arguments back."""
    failures = (Allocate, Assert, CallHost) if atomic else (Allocate,)
    for argument in arguments:
        length = argument.length
        is_short = provably_le(length, costs.always_copied)
        entries = 0 if is_short else length // costs.elements_per_entry
        log = WriteLog(
            argument,
            state=Buffer(INT64, (2,), (1,)),
            addresses=Buffer(INT64, (entries,), (1,)),
            values=Buffer(argument.dtype, (entries,), (1,)),
            copy=Buffer(argument.dtype, (length,), (1,)),
        )
        logger = _Logger(log, costs, failures, program.variables)
        if logger.protect(program.body, program.variables, fails_later=False):
            emptying = tuple(Store(log.state, (k,), literal(0, INT64)) for k in range(2))
            program.body.insert(0, Nest((), emptying))
            program.undo_logs.append(log)


class _Footprint(NamedTuple):
    """The elements `index` at all points of a box. They include all that a statement writes."""

    extents: Shape
    index: Index  # type: ignore[assignment]


class _Logger:
    def __init__(
        self,
        log: WriteLog,
        costs: UndoCosts,
        failures: tuple[type, ...],
        variables: frozenset[Symbol],
    ) -> None:
        self.log, self.argument, self.costs = log, log.argument, costs
        self.failures, self.variables = failures, variables
        self.is_logging = apply("equal", load(log.state, (IS_COPIED,)), literal(0, INT64))

    def protect(self, block: list[Stmt], bound: frozenset[Symbol], fails_later: bool) -> bool:
        """Adds saves to `block`, where the symbols `bound` have values. Returns whether it did."""
        failing = [at for at, stmt in enumerate(block) if self._may_fail(stmt)]
        end = len(block) if fails_later else max(failing, default=-1) + 1
        stmts: list[Stmt] = []
        added = False
        for at, stmt in enumerate(block[:end]):
            if isinstance(stmt, Let):
                bound |= {stmt.symbol}
            elif self._writes(stmt):
                is_exposed = fails_later or at < end - 1
                rest = sum(_least_points(later, self.variables) for later in block[at:])
                is_piecemeal = isinstance(stmt, If) or self._is_small_and_last(block[at:end])
                if self._repays_copy(rest) and not is_piecemeal:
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
            elif isinstance(inner, SwapBuffers | OpaqueCall) and self.argument in written_by(inner):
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
        is_dense = all(_usually_le(product(box.extents), points) for box in boxes)
        return boxes if is_dense or not isinstance(stmt, For) else None

    def _box(self, index: Index, bound: frozenset[Symbol]) -> _Footprint:
        corner, extents = [], []
        for at, length in zip(index, self.argument.shape):
            low, high = (extreme(at, bound, greatest) for greatest in (False, True))
            corner.append(0 if low is None else maximum(low, 0))
            end = length if high is None else minimum(high + 1, length)
            extents.append(maximum(end - corner[-1], 0))
        offsets = index_of(tuple(extents))
        return _Footprint(tuple(extents), tuple(a + b for a, b in zip(corner, offsets)))

    def _saving(self, footprint: _Footprint) -> Stmt:
        extents, index = footprint
        entries = self.log.addresses.shape[0]
        if provably_le(entries + 1, product(extents)):
            return Save(self.log)
        counters = [Symbol(f"saved{axis}", 0, n - 1) for axis, n in enumerate(extents)]
        at = Substituter({a: c.expr for a, c in zip(axes_of(extents), counters)}).sizes(index)
        # Where its guards fail, a store's index may lie outside.
        inside = tuple(minimum(maximum(i, 0), n - 1) for i, n in zip(at, self.argument.shape))
        stmt: Stmt = Save(self.log, position(self.argument.address(inside)))
        for counter, extent in reversed(list(zip(counters, extents))):
            stmt = For(counter, 0, extent, [stmt], self.is_logging)
        if isinstance(entries, int) or not extents:
            return stmt
        return If(holds(entries - product(extents)), [stmt], [Save(self.log)])

    def _unless_copied(self, stmts: list[Stmt]) -> Stmt:
        return If(self.is_logging, stmts)

    def _repays_copy(self, points: Size) -> bool:
        """Whether copying the argument takes no longer than computing so many points."""
        length, costs = self.argument.length, self.costs
        is_short = provably_le(length, costs.always_copied)
        # A fixed amount of work hides no copy of an argument that may have any size.
        grows = symbols_in(length) <= symbols_in(points)
        return is_short or (grows and _usually_le(length, costs.elements_per_entry * points))

    def _is_small_and_last(self, stmts: Sequence[Stmt]) -> bool:
        """Whether only the first of `stmts` writes, and maybe little, as an append does."""
        first, length = stmts[0], self.argument.length
        if not isinstance(first, Nest) or provably_le(length, self.costs.always_copied):
            return False
        is_large = provably_le(length, self.costs.elements_per_entry * product(first.extents))
        return not (is_large or any(map(self._writes, stmts[1:])))

    def _may_fail(self, stmt: Stmt) -> bool:
        return any(isinstance(inner, self.failures) for inner in walk([stmt]))


def _least_points(stmt: Stmt, bound: frozenset[Symbol]) -> Size:
    """How many points `stmt` is sure to compute, in terms of the symbols `bound`."""

    def least(sizes: Sequence[Size]) -> Size:
        return product(maximum(_or_zero(extreme(size, bound, False)), 0) for size in sizes)

    match stmt:
        case Nest():
            return least(stmt.extents)
        case ParallelFor():
            return max(
                (least(nest.extents) for nest in stmt.nests),
                key=lambda n: usual_interval(n)[0],
                default=0,
            )
        case For(stop=stop, proceed=None) if stop is not None:
            return least([stop - stmt.start]) * sum(_least_points(s, bound) for s in stmt.body)
    return 0


def _or_zero(size: Size | None) -> Size:
    return 0 if size is None else size

"""What has been worked out about each statement, kept for as long as it stays the same."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Datum
from tenfuse.loopir.statements import (
    Allocate,
    For,
    Nest,
    OpaqueCall,
    ParallelFor,
    Stmt,
    buffers_of,
    scalars_of,
    walk,
)
from tenfuse.loopir.verify.bounds import Bound, check_bounds, unproved_bounds
from tenfuse.loopir.verify.integers import Bindings, evaluate
from tenfuse.loopir.verify.layouts import layout_symbols
from tenfuse.loopir.verify.races import Rivals, rivals_in
from tenfuse.loopir.verify.references import Reference, references_of


class StmtFacts:
    """About `stmt` itself, leaving aside the statements inside it."""

    def __init__(self, stmt: Stmt) -> None:
        self.stmt = stmt
        self.buffers = list(dict.fromkeys(buffers_of(stmt)))
        self.signature = self.current_signature()
        self.is_well_typed = False
        self.outcomes: dict[Hashable, Any] = {}  # Of running a parallel loop.
        self._can_run: dict[tuple[int, ...], bool] = {}  # By `outer_symbols`' values.

    def current_signature(self) -> Hashable:
        """Everything that a pass can change in place, apart from the plan of the arena."""
        layouts = tuple([_layout(buffer) for buffer in self.buffers])
        if isinstance(self.stmt, Nest):
            return layouts
        fields = vars(self.stmt).values()
        return layouts, *(tuple(each) if isinstance(each, list) else each for each in fields)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that it and its buffers use, with the axes of a nest."""
        stmt = self.stmt
        sizes: list[Size] = [size for scalar in scalars_of(stmt) for size in scalar.sizes]
        match stmt:
            case Nest():
                sizes += [*stmt.extents, *(address for _, address in stmt.prefetch)]
                sizes += [size for store in stmt.stores for size in (*store.index, *store.guards)]
            case For(_, start, stop):
                sizes += [start] if stop is None else [start, stop]
            case ParallelFor():
                sizes += [stmt.count, stmt.surplus]
            case Allocate():
                sizes.append(stmt.nbytes)
            case OpaqueCall(operands, results):
                for place in filter(None, (*operands, *results)):
                    sizes += [place.start, *place.type.shape, *place.strides]
        used = symbols_in(*sizes).union(*map(layout_symbols, self.buffers))
        return frozenset(each for each in used if not isinstance(each, Datum))

    @cached_property
    def outer_symbols(self) -> frozenset[Symbol]:
        return frozenset(symbol for symbol in self.symbols if not isinstance(symbol, Axis))

    @cached_property
    def references(self) -> list[Reference]:
        return references_of(self.stmt)

    @cached_property
    def _bounds(self) -> list[Bound]:
        return unproved_bounds(self.stmt, self.references)

    @cached_property
    def _rivals(self) -> list[Rivals]:
        return rivals_in(self.stmt, self.references) if isinstance(self.stmt, Nest) else []

    def check_accesses(self, bindings: Bindings) -> bool:
        """The checks that need no other statement: bounds, and the independence of points.

        Returns whether a run can get here, which it cannot if a buffer is larger than any memory.
        """
        key = tuple([bindings[symbol.key] for symbol in self.outer_symbols])
        if key not in self._can_run:
            fits = all(evaluate(each.length, bindings) <= LARGEST_SIZE for each in self.buffers)
            if fits:
                check_bounds(self.stmt, self._bounds, bindings)
                for rivals in self._rivals:
                    rivals.check(bindings)
            self._can_run[key] = fits
        return self._can_run[key]


def _layout(buffer: Buffer) -> Hashable:
    return buffer.dtype, buffer.shape, buffer.strides, buffer.space, buffer.capacity


def facts_of(stmts: Sequence[Stmt], earlier: Mapping[Stmt, StmtFacts]) -> dict[Stmt, StmtFacts]:
    """Facts for `stmts` and all inside them. What is unchanged keeps its `earlier` ones."""
    facts = {}
    for stmt in walk(stmts):
        known = earlier.get(stmt)
        is_current = known is not None and known.signature == known.current_signature()
        facts[stmt] = known if known and is_current else StmtFacts(stmt)
    return facts

"""The rules that need no values: types, scopes, and which statements and buffers may be where."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.expressions import Apply, Load, Scalar, in_order
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    CallHost,
    For,
    If,
    Kind,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Save,
    Stmt,
    Store,
    SwapBuffers,
    blocks_of,
    scalars_of,
    written_by,
)
from tenfuse.loopir.verify.facts import StmtFacts
from tenfuse.loopir.verify.faults import Violation
from tenfuse.loopir.verify.references import is_reduction, is_register
from tenfuse.ops.reduction import COMBINERS


def check_structure(program: LoopProgram, facts: Mapping[Stmt, StmtFacts]) -> None:
    declared = {
        **dict.fromkeys(program.inputs, Space.INPUT),
        **dict.fromkeys(program.outputs, Space.OUTPUT),
        **dict.fromkeys(program.constants, Space.CONSTANT),
    }
    for buffer, space in declared.items():
        if buffer.space is not space:
            raise Violation(buffer, f"is listed as {space.name.lower()}, but is in another space")

    def visit(block: Sequence[Stmt], scope: frozenset[Symbol], is_task: bool) -> frozenset[Symbol]:
        for stmt in block:
            own = facts[stmt]
            if not own.is_well_typed:
                _check_types(stmt, own.symbols)
                own.is_well_typed = True
            for symbol in own.outer_symbols - scope:
                raise Violation(f"the symbol {symbol} is used where it has no value", at=[stmt])
            if is_task and isinstance(stmt, ParallelFor | SwapBuffers | CallHost | Save):
                raise Violation("only the main thread can run this statement", at=[stmt])
            if is_task and isinstance(stmt, Allocate) and stmt.buffer.space is not Space.PRIVATE:
                raise Violation(stmt.buffer, "is allocated by a task, but is shared", at=[stmt])
            for buffer in own.buffers:
                if not (buffer.is_temporary or buffer in declared):
                    raise Violation(buffer, "is not one of the program's buffers", at=[stmt])
                may_be_private = is_task or is_register(buffer) or isinstance(stmt, Allocate)
                if buffer.space is Space.PRIVATE and not may_be_private:
                    raise Violation(buffer, "is private, but used outside any task", at=[stmt])
            defined = _defined_by(stmt)
            # In a task, one tiled product after another may bind the same names.
            for symbol in () if is_task else scope.intersection(defined):
                raise Violation(f"the symbol {symbol} is defined twice", at=[stmt])
            if isinstance(stmt, Let):
                scope = scope.union(defined)
            for inner in blocks_of(stmt):
                visit(inner, scope.union(defined), is_task or isinstance(stmt, ParallelFor))
        return scope

    capacities = (b.capacity for each in facts.values() for b in each.buffers if b.capacity)
    at_end = visit(program.body, program.variables.union(capacities), is_task=False)
    for symbol in symbols_in(*(n for type_ in program.result_types for n in type_.shape)) - at_end:
        raise Violation(f"the symbol {symbol}, in a result's shape, has no value")


def check_written_arguments(old: Iterable[Stmt], new: Iterable[Stmt]) -> None:
    before, after = (
        {buffer for stmt in stmts for buffer in written_by(stmt) if buffer.space is Space.INPUT}
        for stmts in (old, new)
    )
    for buffer in before ^ after:
        change = "is now written" if buffer in after else "is no longer written"
        raise Violation("the argument", buffer, change)


def _defined_by(stmt: Stmt) -> tuple[Symbol, ...]:
    match stmt:
        case Let(symbol) | For(symbol):
            return (symbol,)
        case ParallelFor(_, begin, end):
            return begin, end
    return ()


def _check_types(stmt: Stmt, symbols: frozenset[Symbol]) -> None:
    def require(condition: bool, rule: str) -> None:
        if not condition:
            raise Violation(rule, at=[stmt])

    axes = {symbol for symbol in symbols if isinstance(symbol, Axis)}
    require(axes.issubset(stmt.axes if isinstance(stmt, Nest) else ()), "an axis is another nest's")
    for scalar in scalars_of(stmt):
        require(_is_well_typed(scalar), "an expression's operands have the wrong dtypes or rank")
    for buffer in written_by(stmt):
        if buffer.space is Space.CONSTANT:
            raise Violation("the constant", buffer, "is written", at=[stmt])
    match stmt:
        case Nest():
            require(bool(stmt.stores), "a nest has no stores")
            require(_has_valid_axes(stmt), "a nest's `along` axes do not suit its kind")
            for store in stmt.stores:
                require(len(store.index) == len(store.buffer.shape), "a store has the wrong rank")
                require(store.value.dtype == store.buffer.dtype, "a store has the wrong dtype")
                require(
                    _combines_rightly(stmt, store), "a store's `combine` does not suit its nest"
                )
                require(_keeps_to_kept_axes(stmt, store), "a store moves along a reduced axis")
        case Let(value=number) | Save(address=Scalar() as number):
            require(number.dtype == INT64, "a symbol or an address is not an int64")
        case If(condition) | For(proceed=Scalar() as condition):
            require(condition.dtype == BOOL, "a condition is not a bool")
        case Assert(condition, details):
            require(condition.dtype == BOOL, "a condition is not a bool")
            require(all(d.dtype in (INT64, FLOAT64) for d in details), "a detail is not 64 bits")
        case Allocate(buffer, rows):
            require(buffer.space not in (Space.INPUT, Space.CONSTANT), "this buffer has its memory")
            require(
                (rows is None) == (buffer.capacity is None), "only a buffer that grows has rows"
            )
        case SwapBuffers(a, b):
            is_alike = (a.dtype, a.shape, a.strides) == (b.dtype, b.shape, b.strides)
            is_alike &= (a.capacity is None) == (b.capacity is None)
            require(is_alike and a is not b, "a swap needs two buffers of one layout")
            require(Space.OUTPUT not in (a.space, b.space), "an output is swapped")


def _is_well_typed(scalar: Scalar) -> bool:
    if isinstance(scalar, Load) and len(scalar.index) != len(scalar.buffer.shape):
        return False
    dtypes = [operand.dtype for operand in scalar.operands]
    if not isinstance(scalar, Apply):
        is_current = not isinstance(scalar, Load) or scalar.dtype == scalar.buffer.dtype
        return is_current and all(dtype == INT64 for dtype in dtypes)
    if scalar.function == "where":
        return dtypes == [BOOL, scalar.dtype, scalar.dtype]
    return len(set(dtypes)) == 1


def _has_valid_axes(nest: Nest) -> bool:
    rank, count = len(nest.extents), len(nest.along)
    if any(isinstance(symbol, Axis) for symbol in symbols_in(*nest.extents)):
        return False
    if is_reduction(nest):
        return count > 0 and nest.along == tuple(range(rank - count, rank))
    if nest.kind is Kind.SCAN:
        return count == 1 and 0 <= nest.along[0] < rank
    return nest.along == (tuple(range(rank)) if nest.kind is Kind.SCATTER else ())


def _combines_rightly(nest: Nest, store: Store) -> bool:
    first = nest.stores[0]
    if is_register(first.buffer) and store is not first:  # The stores of an epilogue.
        return is_reduction(nest) and store.combine is None
    if nest.kind is Kind.MAP:
        return store.combine is None
    return store.combine in (*COMBINERS, *((None, "attend") if nest.kind is Kind.SCATTER else ()))


def _keeps_to_kept_axes(nest: Nest, store: Store) -> bool:
    if not is_reduction(nest):
        return True
    sizes = list(store.index)
    if not store.combine:
        sizes += [*store.guards, *(n for scalar in in_order([store.value]) for n in scalar.sizes)]
    return symbols_in(*sizes).isdisjoint(nest.axes[axis] for axis in nest.along)

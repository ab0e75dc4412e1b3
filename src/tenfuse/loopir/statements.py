"""The statements of the loop IR: nests over buffers, and the control flow that orders them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND
from tenfuse.ir.estimates import estimate, estimated_count, usual_interval
from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import ArrayType, Node
from tenfuse.ir.indexing import Axis, Index, axes_of
from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Shape,
    Size,
    Symbol,
    interval,
    maximum,
    product,
    provably_le,
    symbols_in,
    terms,
)
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Load, Scalar, Substituter, data_in, in_order, load
from tenfuse.ops import Routine

LOG_LENGTH, IS_COPIED = range(2)  # The fields of a write log's state.


class Store(NamedTuple):
    """`buffer[index] = value`, at the points where all `guards` are zero or more."""

    buffer: Buffer
    index: Index  # type: ignore[assignment]
    value: Scalar
    guards: tuple[Size, ...] = ()
    combine: str | None = None  # The elementwise function by which a nest's `Kind` combines values.
    fused: bool = False  # Whether the value, a product, may be added without being rounded.
    repeated: bool = False  # Whether other points or threads may store the same value there too.
    # If the store may go past the cache: the part of the buffer's rows that is not just padding.
    streamed: range | None = None


class Access(NamedTuple):
    buffer: Buffer
    index: Index  # type: ignore[assignment]
    writes: bool


class Kind(Enum):
    MAP = auto()  # The points are independent.
    REDUCE = auto()  # A store gets its values combined over the `along` axes, which come last.
    SCAN = auto()  # A store gets the running combination along the one `along` axis.
    SCATTER = auto()  # Points run in order; with `combine`, a value joins what is already there.


@dataclass(frozen=True, eq=False)
class Nest:
    """Stores made at every point of a box, whose coordinates are `axes_of(extents)`.

    At one point, all loads happen before any store. In a reduction, guards say which points
    count, and the store itself is always made. `nodes` are the graph's nodes computed here.
    """

    extents: Shape
    stores: tuple[Store, ...]
    kind: Kind = Kind.MAP
    along: tuple[int, ...] = ()
    nodes: frozenset[Node] = frozenset()
    blocked: bool = False  # Whether a reduction's vectors are to run along its last kept axis.
    in_bounds: bool = False  # A promise that every load is inside its buffer, so needs no mask.
    prefetch: tuple[tuple[Buffer, Size], ...] = ()  # Addresses that each point asks the cache for.
    stays_apart: bool = False  # Whether it is not to be fused, so that equal nests can share code.

    @property
    def axes(self) -> tuple[Axis, ...]:
        return axes_of(self.extents)

    @cached_property
    def scalars(self) -> list[Scalar]:
        """The body, in an order in which it can be computed."""
        return in_order(s for store in self.stores for s in (*data_in(*store.index), store.value))

    @cached_property
    def accesses(self) -> list[Access]:
        loads = [Access(s.buffer, s.index, False) for s in self.scalars if isinstance(s, Load)]
        return loads + [Access(store.buffer, store.index, True) for store in self.stores]

    @cached_property
    def accesses_to(self) -> dict[Buffer, list[Access]]:
        grouped: dict[Buffer, list[Access]] = {}
        for access in self.accesses:
            grouped.setdefault(access.buffer, []).append(access)
        return grouped

    @property
    def integers(self) -> list[Size]:
        """Every address and other integer in the body. Not cached, as strides may yet change."""
        return [
            *(buffer.address(index) for buffer, index, _ in self.accesses),
            *(size for s in self.scalars if not isinstance(s, Load) for size in s.sizes),
            *(guard for store in self.stores for guard in store.guards),
            *(address for _, address in self.prefetch),
        ]

    @property
    def symbols(self) -> frozenset[Symbol]:
        """All that its code may need the values of, and its own axes."""
        indices = (at for access in self.accesses for at in access.index)
        layouts = (buffer.symbols for buffer in self.accesses_to)
        return symbols_in(*self.extents, *self.integers, *indices).union(*layouts)

    @cached_property
    def points(self) -> int:
        """An estimate of their number."""
        return estimated_count(self.extents)

    @cached_property
    def cost(self) -> int:
        """Rough time of one point, in additions."""
        return sum(scalar.cost for scalar in self.scalars) + len(self.stores)

    @property
    def work(self) -> int:
        return self.points * self.cost

    @property
    def exact_work(self) -> Size:
        return product(self.extents) * self.cost

    def over(
        self,
        extents: Shape,
        index: Index,
        guards: Sequence[Size] = (),
        fetch: Callable[[Buffer, Index], Scalar] = load,
        values: Mapping[Symbol, Size] | None = None,
        **changes: Any,
    ) -> Nest:
        """The same body in another box, whose points are this nest's points `index`.

        `values` replace other symbols too.
        """
        axes: dict[Symbol, Size] = dict(zip(self.axes, index, strict=True))
        rewriter = Substituter({**axes, **(values or {})}, fetch)
        stores = []
        for store in self.stores:
            conditions = dict.fromkeys([*rewriter.sizes(store.guards), *guards])
            stores.append(
                store._replace(
                    index=rewriter.sizes(store.index),
                    value=rewriter.scalar(store.value),
                    guards=tuple(guard for guard in conditions if not provably_le(0, guard)),
                )
            )
        prefetch = tuple(
            (buffer, rewriter.sizes([address])[0]) for buffer, address in self.prefetch
        )
        return replace(self, extents=extents, stores=tuple(stores), prefetch=prefetch, **changes)


@dataclass(eq=False)
class Let:
    """Gives `symbol` a value for the statements that follow."""

    symbol: Symbol
    value: Scalar


@dataclass(eq=False)
class For:
    """Runs `body` for `counter` from `start` up to `stop`, testing `proceed` before each trip."""

    counter: Symbol
    start: Size
    stop: Size | None
    body: list[Stmt]
    proceed: Scalar | None = None
    in_order: bool = False  # Whether the passes must leave this loop serial, as it is.


@dataclass(eq=False)
class If:
    condition: Scalar
    then: list[Stmt]
    otherwise: list[Stmt] = field(default_factory=list)


@dataclass(eq=False)
class Assert:
    """Ends the run unless `condition` holds. `node` is the graph's `Check`."""

    condition: Scalar
    details: tuple[Scalar, ...]  # Each an int64 or a float64.
    node: Node


class Place(NamedTuple):
    """An array in a buffer. `start` counts the buffer's elements, and `strides` the array's."""

    type: ArrayType
    buffer: Buffer
    start: Size
    strides: Shape

    @staticmethod
    def whole(type_: ArrayType, buffer: Buffer) -> Place:
        parts = 2 if type_.dtype.kind == "c" else 1
        strides = tuple(stride // parts for stride in buffer.strides[: len(type_.shape)])
        return Place(type_, buffer, 0, strides)


@dataclass(eq=False)
class OpaqueCall:
    """A call that may read all of its `operands`, and writes all of its `results`."""

    operands: tuple[Place, ...]
    results: tuple[Place | None, ...]
    node: Node


class CallHost(OpaqueCall):
    """`node` is the graph's `HostCall`; a result that nothing uses has no place."""


class CallRoutine(OpaqueCall):
    """`node` is the graph's `Routine`. Its scratch arrays follow its results."""

    @property
    def routine(self) -> Routine:
        assert isinstance(self.node.op, Routine)
        return self.node.op

    @property
    def exact_work(self) -> Size:
        return self.routine.work(*(place.type for place in self.operands))


@dataclass(eq=False)
class Allocate:
    """Gives `buffer` memory, or ends the run for lack of it. It may still have enough from before.

    A buffer that grows gets room for at least `rows` along its first axis, and keeps its contents.
    """

    buffer: Buffer
    rows: Size | None = None

    @property
    def nbytes(self) -> Size:
        buffer = self.buffer
        if self.rows is None:
            return buffer.nbytes
        return self.rows * buffer.strides[0] * buffer.dtype.itemsize


@dataclass(eq=False)
class SwapBuffers:
    """Two buffers of one layout swap their memory, and so their contents, from here on."""

    first: Buffer
    second: Buffer


@dataclass(eq=False)
class ParallelFor:
    """`count` tasks that threads share: each thread runs `body` once, for `begin` up to `end`.

    `nests` are the untiled nests that the body computes, from which its size is reported. While
    `surplus` is negative there is too little work to share, and one thread runs all the tasks.

    If a task allocates more than its thread has, all tasks run again with more. So such a loop
    must read nothing that it writes, but for its private buffers.
    """

    count: Size
    begin: Symbol
    end: Symbol
    body: list[Stmt]
    nests: list[Nest]
    surplus: Size = 0


def undecided(surplus: Size) -> Size:
    """The `surplus` for a parallel loop, which is tested only if the test can go either way."""
    low, high = interval(surplus)
    # A huge factor stands for a loop with no limit, and could make the test overflow.
    is_credible = all(abs(factor) <= MAX_CREDIBLE_BOUND for factor in terms(surplus).values())
    return surplus if low < 0 <= high and is_credible else 0


class WriteLog(NamedTuple):
    """An argument's old contents: `values` at some `addresses`, and then perhaps a `copy` of all.

    `state` has the number of entries, and whether the copy has been made.
    """

    argument: Buffer
    state: Buffer
    addresses: Buffer
    values: Buffer
    copy: Buffer


@dataclass(eq=False)
class Save:
    """Logs the element at `address`. With no address, or with the log full, it makes the copy."""

    log: WriteLog
    address: Scalar | None = None


Stmt: TypeAlias = (
    Nest | Let | For | If | Assert | OpaqueCall | Allocate | SwapBuffers | ParallelFor | Save
)


@dataclass(eq=False)
class LoopProgram:
    """A scheduled graph. If any result has extents that depend on data, a last output lists them.

    A run begins by giving each symbol of the `layout` its value, in order. Those are for the places
    and the sizes in the arena. It refuses arguments at which one of them, or one of the
    `wide_sizes`, would pass 64 bits.
    """

    result_types: list[ArrayType]
    inputs: list[Buffer]
    outputs: list[Buffer]
    constants: dict[Buffer, NDArray[Any]]
    body: list[Stmt]
    layout: dict[Symbol, Size] = field(default_factory=dict)
    wide_sizes: list[Size] = field(default_factory=list)
    shared_bytes: Size = 0
    private_bytes: Size = 0
    undo_logs: list[WriteLog] = field(default_factory=list)

    @property
    def variables(self) -> frozenset[Symbol]:
        """The inputs' sizes and strides, which have their values when a run begins."""
        return symbols_in(*(n for each in self.inputs for n in (*each.shape, *each.strides)))


def blocks_of(stmt: Stmt) -> list[list[Stmt]]:
    if isinstance(stmt, If):
        return [stmt.then, stmt.otherwise]
    return [stmt.body] if isinstance(stmt, For | ParallelFor) else []


def walk(stmts: Sequence[Stmt]) -> Iterator[Stmt]:
    """Every statement, each followed by those inside it."""
    for stmt in stmts:
        yield stmt
        for block in blocks_of(stmt):
            yield from walk(block)


def scalars_of(stmt: Stmt) -> list[Scalar]:
    """What `stmt` itself computes, leaving aside the statements inside it."""
    match stmt:
        case Nest():
            return stmt.scalars
        case Let(value=root) | If(condition=root) | For(proceed=Scalar() as root):
            return in_order([root])
        case Assert():
            return in_order([stmt.condition, *stmt.details])
        case Save(address=Scalar() as address):
            return in_order([address])
    return []


def buffers_of(stmt: Stmt) -> list[Buffer]:
    """What `stmt` itself reads or writes, leaving aside the statements inside it."""
    if isinstance(stmt, Nest):
        return [access.buffer for access in stmt.accesses]
    if isinstance(stmt, SwapBuffers):
        return [stmt.first, stmt.second]
    if isinstance(stmt, Allocate):
        return [stmt.buffer]
    if isinstance(stmt, OpaqueCall):
        return [place.buffer for place in (*stmt.operands, *stmt.results) if place]
    loaded = [scalar.buffer for scalar in scalars_of(stmt) if isinstance(scalar, Load)]
    return [*stmt.log, *loaded] if isinstance(stmt, Save) else loaded


def defined_in(stmts: Sequence[Stmt]) -> set[Symbol]:
    """The counters of the loops among `stmts`, and the symbols of their `Let`s."""
    defining = (stmt for stmt in walk(stmts) if isinstance(stmt, For | Let))
    return {stmt.counter if isinstance(stmt, For) else stmt.symbol for stmt in defining}


def allocated_in(stmts: Sequence[Stmt]) -> set[Buffer]:
    return {stmt.buffer for stmt in walk(stmts) if isinstance(stmt, Allocate)}


def written_by(stmt: Stmt) -> list[Buffer]:
    """The buffers whose contents `stmt` itself changes."""
    match stmt:
        case Nest():
            return [store.buffer for store in stmt.stores]
        case OpaqueCall(results=results):
            return [place.buffer for place in results if place]
        case SwapBuffers(first, second):
            return [first, second]
        case Save(log):
            return [log.state, log.addresses, log.values, log.copy]
    return []


def users_of(stmts: Sequence[Stmt]) -> dict[Buffer, set[Stmt]]:
    users: dict[Buffer, set[Stmt]] = {}
    for stmt in walk(stmts):
        for buffer in buffers_of(stmt):
            users.setdefault(buffer, set()).add(stmt)
    return users


def escaping_buffers(stmts: Sequence[Stmt]) -> set[Buffer]:
    """The buffers that are used other than by loads and stores, and so must stay as they are."""
    handlers = (s for s in walk(stmts) if isinstance(s, OpaqueCall | SwapBuffers | Allocate))
    return {buffer for stmt in handlers for buffer in buffers_of(stmt)}


def loaded_buffers(stmts: Sequence[Stmt]) -> set[Buffer]:
    scalars = (scalar for stmt in walk(stmts) for scalar in scalars_of(stmt))
    return {scalar.buffer for scalar in scalars if isinstance(scalar, Load)}


def work(stmt: Stmt) -> float:
    """Rough time at typical sizes, in additions of one element."""
    if isinstance(stmt, Nest):
        return stmt.work
    if isinstance(stmt, CallRoutine):
        return estimate(stmt.exact_work)
    inside = 1 + sum(work(inner) for block in blocks_of(stmt) for inner in block)
    if not isinstance(stmt, For):
        return inside
    trips = math.inf if stmt.stop is None else usual_interval(stmt.stop - stmt.start)[1]
    return max(trips, 1) * inside


def most_work(stmt: Stmt, known: Set[Symbol] = frozenset()) -> Size:
    """Roughly the longest that `stmt` can take, in terms of the `known` symbols."""

    def most(size: Size | None) -> Size:
        limit = None if size is None else extreme(size, known, greatest=True)
        if limit is None:
            return LARGEST_SIZE
        return limit if interval(limit)[0] > 0 else maximum(limit, 1)

    if isinstance(stmt, Nest):
        return product(map(most, stmt.extents)) * stmt.cost
    if isinstance(stmt, CallRoutine):
        return most(stmt.exact_work)
    inside = sum((most_work(inner, known) for block in blocks_of(stmt) for inner in block), 1)
    if not isinstance(stmt, For):
        return inside
    return most(None if stmt.stop is None else stmt.stop - stmt.start) * inside

"""Tracks which buffer holds each value while a graph is lowered, and keeps overwriting safe.

Values that are not stored stay lazy: they read their operands' buffers when they are finally
used. So just before a buffer is overwritten, whatever is still needed and reads the elements
about to change is computed into memory of its own.

    t = a * 2                               map i < n:  t[i] = multiply(a[i], 2)
    a[0] = 0                        =>      map:        a[0] = 0
    return t + a                            map i < n:  out[i] = add(t[i], a[i])
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tenfuse.cost_model.common import LoweringCosts
from tenfuse.ir.dtypes import DType
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import Index, IndexMap, axes_of, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Shape, substitute, symbolic_slope, symbols_in
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.dependence import may_overlap, varies
from tenfuse.loopir.expressions import Load, Scalar, in_order, load
from tenfuse.loopir.statements import Nest, Place, Stmt, Store
from tenfuse.ops import Empty, Update
from tenfuse.schedule.lower.elements import Elements, parts_of
from tenfuse.schedule.lower.layout import choose_strides
from tenfuse.schedule.lower.open_buffers import OpenBuffers
from tenfuse.schedule.lower.swaps import Swaps
from tenfuse.schedule.nests import in_memory_order


@dataclass
class Scope:
    """The state of one region while it is being lowered."""

    buffers: ChainMap[Value, Buffer]
    last_use: dict[Value, int]
    stmts: list[Stmt] = field(default_factory=list)
    now: int = 0  # The position of the node that is being lowered.
    # The buffers that may be overwritten here, each with the values that are read from it.
    contents: dict[Buffer, list[Value]] = field(default_factory=dict)
    # The buffers that must end up holding a particular value: arguments and a region's state.
    reserved: set[Buffer] = field(default_factory=set)
    repeats: bool = False  # Whether this is inside a loop.


class Bufferizer:
    """`pinned` are the values that may take over a reserved buffer."""

    def __init__(self, graph: Graph, pinned: set[Value], costs: LoweringCosts) -> None:
        self.scope = Scope(ChainMap(), _last_uses(graph))
        self.swaps, self.open_buffers = Swaps(), OpenBuffers(graph)
        self.may_fail = False  # Whether the outermost loop can end the run half-way.
        self._pinned, self._costs = pinned, costs
        self._lazy_users: defaultdict[Value, list[Value]] = defaultdict(list)
        self._serials: dict[Value, int] = {}
        self._strides = choose_strides(graph)

    def new_buffer(self, value: Value, dtype: DType | None = None) -> Buffer:
        type_ = ArrayType(dtype or value.dtype, value.shape)
        if is_open(value.shape):
            return self.open_buffers.new(type_, self.scope.stmts)
        return Buffer.holding(type_, strides=self._strides.get(value))

    def defer(self, value: Value, operands: Iterable[Value]) -> None:
        """Notes that `value` will be computed from `operands` wherever it is read."""
        self._serials[value] = len(self._serials)
        for operand in operands:
            self._lazy_users[operand].append(value)

    def elements(self) -> Elements:
        return Elements(self.scope.buffers.get)

    def emit(self, extents: Shape, stores: Sequence[Store], nodes: Iterable[Node] = ()) -> None:
        if 0 not in extents:
            nest = Nest(extents, tuple(stores), nodes=frozenset(nodes))
            self.scope.stmts.append(in_memory_order(nest))

    def bind(self, value: Value, buffer: Buffer) -> Buffer:
        self.scope.buffers[value] = buffer
        self.scope.contents.setdefault(buffer, []).append(value)
        return buffer

    def materialise(self, value: Value) -> Buffer:
        """Moves `value` to a new buffer."""
        buffer = self.new_buffer(value)
        self.copy(value, buffer, IndexMap.identity(value.shape))
        return self.bind(value, buffer)

    def copy(self, value: Value, buffer: Buffer, index_map: IndexMap, *nodes: Node) -> None:
        """`buffer[index_map] = value`, through a temporary if that reads what it overwrites."""
        if is_open(value.shape):
            self.open_buffers.copy(self.scope.buffers[value], buffer, self.scope.stmts)
            return
        if self.overwrites_source(value, buffer, index_map):
            self.materialise(value)
        elements, extents, index = self.elements(), value.shape, index_of(value.shape)
        target = index_map.index
        if filled := _filled_part(value):
            extents, index, target = filled.shape, filled.index, index_map.at(filled.index)
            buffer.may_hold_garbage = True
        stores = [
            Store(buffer, target + part, elements.at(value, index, part))
            for part in parts_of(value)
        ]
        self.emit(extents, stores, elements.nodes.union(nodes))

    def place(self, value: Value) -> Place:
        """Where `value` lies in memory, storing it first unless it is a view of something there."""
        elements, axes = self.elements(), axes_of(value.shape)
        parts = [elements.at(value, index_of(value.shape), part) for part in parts_of(value)]
        first = parts[0]
        if isinstance(first, Load) and (len(parts) == 1 or _is_pair(first, parts[1])):
            address = first.buffer.address(first.index)
            steps = [symbolic_slope(address, axis) for axis in axes]
            start = substitute(address, dict.fromkeys(axes, 0))
            if not any(step is None or varies(step) for step in (start, *steps)):
                strides = tuple(step // len(parts) for step in steps if step is not None)
                return Place(value.type, first.buffer, start, strides)
        self.materialise(value)
        return self.place(value)

    def is_free(self, base: Value, successor: Value) -> bool:
        """Whether `successor` can take over the buffer of `base`."""
        buffer = self.scope.buffers.get(base)
        if buffer in self.scope.reserved:
            return successor in self._pinned
        return buffer in self.scope.contents and self.scope.last_use[base] <= self.scope.now

    def reuse(self, base: Value | None, successor: Value, taken: Sequence[Buffer] = ()) -> Buffer:
        """A buffer for `successor` that starts as `base`: the buffer of `base`, if it is free."""
        if base and self.is_free(base, successor) and self.scope.buffers[base] not in taken:
            return self.scope.buffers[base]
        buffer = self.new_buffer(successor)
        if base:
            self.copy(base, buffer, IndexMap.identity(base.shape))
        self.scope.contents[buffer] = []
        return buffer

    def reserve(self, buffers: Iterable[Buffer], values: Iterable[Value | None]) -> None:
        for buffer, value in zip(buffers, values, strict=True):
            self.scope.reserved.add(buffer)
            self.scope.contents[buffer] = []
            if value:
                self.bind(value, buffer)

    def evict(self, buffer: Buffer, index: Index | None, keep: Iterable[Value] = ()) -> None:
        """Saves whatever is needed later, or is in `keep`, and reads `buffer` at `index`."""
        scope, keep = self.scope, set(keep)
        needed: set[Value] = set()
        remaining = []
        for value in scope.contents[buffer]:
            if scope.buffers[value] is buffer:
                readers = self._lazy_readers(value)
                live = {v for v in readers if scope.last_use.get(v, -1) > scope.now or v in keep}
                needed |= live
                remaining += [value] if live else []
        scope.contents[buffer] = remaining
        for value in sorted(needed, key=lambda value: self._serials.get(value, -1)):
            read = self._indices_read(value, buffer)
            if any(index is None or may_overlap(index, other) for other in read):
                self.materialise(value)

    def assign(self, buffers: Sequence[Buffer], values: Sequence[Value]) -> None:
        """Puts each value in its buffer, as if all at once."""
        for done, (buffer, value) in enumerate(zip(buffers, values, strict=True), start=1):
            whole, swaps = IndexMap.identity(value.shape), self.can_swap(buffer)
            if swaps and self.overwrites_source(value, buffer, whole):
                self.materialise(value)
            current = self.scope.buffers.get(value)
            if current is buffer:
                continue
            if swaps and current and current not in buffers[:done] and self.can_swap(current):
                self.swap(buffer, current)
            else:
                self.evict(buffer, None, keep=values[done:])
                self.copy(value, buffer, whole)

    def can_swap(self, buffer: Buffer) -> bool:
        # A run that fails must leave the arguments as far on as the eager program would have.
        must_stay = buffer.space is Space.INPUT and self.may_fail
        allowed = self.scope.repeats and buffer in self.scope.contents
        is_large = bool(buffer.capacity) or buffer.usual_bytes >= self._costs.min_swapped_bytes
        return allowed and not must_stay and is_large and buffer.is_packed

    def swap(self, a: Buffer, b: Buffer) -> None:
        scope = self.scope
        if a.capacity:
            self.open_buffers.swap(a, b, scope.stmts)
        else:
            scope.stmts += self.swaps.swap(a, b)
        moved = {old: [v for v in scope.contents[old] if scope.buffers[v] is old] for old in (a, b)}
        scope.contents |= {a: [], b: []}
        for old, new in ((a, b), (b, a)):
            for value in moved[old]:
                self.bind(value, new)

    @contextmanager
    def inside(self, region: Graph) -> Iterator[list[Stmt]]:
        outer = self.scope
        self.scope = Scope(outer.buffers.new_child(), _last_uses(region), repeats=outer.repeats)
        yield self.scope.stmts
        self.scope = outer

    def overwrites_source(self, value: Value, buffer: Buffer, index_map: IndexMap) -> bool:
        """Whether `buffer[index_map] = value` would store at one point what it loads at another."""
        written = [index_map.index + part for part in parts_of(value)]
        read = self._indices_read(value, buffer)
        return any(may_overlap(a, b) for a in read if a not in written for b in written)

    def _indices_read(self, value: Value, buffer: Buffer) -> list[Index]:
        if buffer not in self.scope.contents:
            return []
        elements, index = self.elements(), index_of(value.shape)
        scalars = in_order(elements.at(value, index, part) for part in parts_of(value))
        return [s.index for s in scalars if isinstance(s, Load) and s.buffer is buffer]

    def _lazy_readers(self, value: Value) -> set[Value]:
        found, stack = {value}, [value]
        while stack:
            for user in self._lazy_users[stack.pop()]:
                if user not in found and user not in self.scope.buffers:
                    found.add(user)
                    stack.append(user)
        return found


def _filled_part(value: Value) -> IndexMap | None:
    """All that is worth copying, if `value` is a blank array with only a corner in use."""
    if value.node and isinstance(op := value.node.op, Update) and symbols_in(*op.index_map.shape):
        blank = value.node.inputs[0].node
        return op.index_map if blank and isinstance(blank.op, Empty) else None
    return None


def _is_pair(real: Load, imag: Scalar) -> bool:
    """Whether two loads are the parts of one complex number in memory."""
    buffer = real.buffer
    paired = buffer.strides[-1:] == (1,) and all(step % 2 == 0 for step in buffer.strides[:-1])
    return paired and real.index[-1] == 0 and imag is load(buffer, (*real.index[:-1], 1))


def _last_uses(graph: Graph) -> dict[Value, int]:
    """The position of the last node that uses each value; results are used just past the end."""
    uses = {value: now for now, node in enumerate(graph.nodes) for value in node.operands()}
    return uses | dict.fromkeys([*graph.results, *graph.writes.values()], len(graph.nodes))

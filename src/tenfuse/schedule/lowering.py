"""Turns the pure graph into nests that write buffers, in the order of the program.

Values that are not stored stay lazy: they read their operands' buffers when they are finally
used. An update is a store into its base's buffer, so just before it, whatever is still needed
and reads the elements about to change is computed into memory of its own.
"""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tenfuse.ir.dtypes import FLOAT32, FLOAT64, HALVES, INT64, kind
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import Index, IndexMap, axes_of, index_of
from tenfuse.ir.sizes import Expr, Shape, slope, substitute
from tenfuse.ops import (
    Bind,
    Branch,
    Check,
    Constant,
    Empty,
    HostCall,
    Loop,
    MatMul,
    Reduce,
    Scan,
    Scatter,
    Update,
)
from tenfuse.schedule.buffers import Buffer, Space, capacity
from tenfuse.schedule.dependence import may_overlap, varies
from tenfuse.schedule.elements import Elements, is_invertible, is_unrolled, parts_of
from tenfuse.schedule.exchanges import Exchanges, is_worth_exchanging
from tenfuse.schedule.inlining import Inlining, origin
from tenfuse.schedule.loops import (
    CallHost,
    Choose,
    Kind,
    Let,
    Nest,
    Place,
    Program,
    Repeat,
    Require,
    Step,
    Store,
)
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.nests import in_memory_order, in_parts
from tenfuse.schedule.scalars import (
    Load,
    Scalar,
    apply,
    as_size,
    cast,
    in_order,
    literal,
    load,
    position,
)


def lower(graph: Graph, strides: Sequence[tuple[int, ...] | None], machine: Machine) -> Program:
    return _Lowering(graph, machine).program(graph, strides)


@dataclass
class _Scope:
    """The state of one region while it is being lowered."""

    homes: ChainMap[Value, Buffer]
    last_use: dict[Value, int]
    steps: list[Step] = field(default_factory=list)
    now: int = 0
    # The buffers that may be overwritten here, each with the values that are read from it.
    tenants: dict[Buffer, list[Value]] = field(default_factory=dict)
    # Those of them that must end up holding a particular value.
    reserved: set[Buffer] = field(default_factory=set)
    repeats: bool = False  # Whether this is inside a loop.


class _Lowering:
    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.machine = machine
        self.inlining = Inlining(graph, machine.store_cost)
        self.result = Program([value.type for value in graph.results], [], [], {}, [])
        self.scope = _Scope(ChainMap(), _last_uses(graph))
        self.lazy_users: defaultdict[Value, list[Value]] = defaultdict(list)
        self.serials: dict[Value, int] = {}
        self.exchanges = Exchanges()
        self.may_fail = False  # Whether the outermost loop can end the run half-way.

    def program(self, graph: Graph, strides: Sequence[tuple[int, ...] | None]) -> Program:
        for parameter, layout in zip(graph.parameters, strides, strict=True):
            buffer = Buffer.holding(parameter.type, Space.INPUT, layout)
            self.result.inputs.append(buffer)
            self.scope.homes[parameter] = buffer
        written = [self.scope.homes[parameter] for parameter in graph.writes]
        self._reserve(written, graph.writes)
        self._lower_nodes(graph)
        self.result.outputs += map(self._output, graph.results)
        self._deliver(written, list(graph.writes.values()))
        if extents := [n for value in graph.results for n in value.shape if isinstance(n, Expr)]:
            listing = Buffer.holding(ArrayType(INT64, (len(extents),)), Space.OUTPUT)
            self.result.outputs.append(listing)
            self._emit((), [Store(listing, (k,), position(n)) for k, n in enumerate(extents)])
        self.result.steps = self.scope.steps
        return self.result

    def _output(self, value: Value) -> Buffer:
        buffer = self.scope.homes.get(value)
        if not (buffer and buffer.space is Space.SHARED) or buffer in self.exchanges.ever:
            buffer = Buffer.holding(value.type)
            self._copy(value, buffer, IndexMap.identity(value.shape))
        buffer.space = Space.OUTPUT
        return buffer

    def _lower_nodes(self, graph: Graph) -> None:
        for self.scope.now, node in enumerate(graph.nodes):
            self._lower(node)
        self.scope.now = len(graph.nodes)

    def _lower(self, node: Node) -> None:
        match node.op:
            case Constant() as constant if node.outputs[0] in self.inlining.stored:
                buffer = Buffer.holding(constant.type, Space.CONSTANT)
                self.result.constants[buffer] = constant.array
                self.scope.homes[node.outputs[0]] = buffer
            case Empty(type_):
                buffer = self._settle(node.outputs[0], Buffer.holding(type_))
                # Later passes take a buffer's life to begin at its first store.
                mark = Store(buffer, (0,) * len(buffer.shape), literal(0, buffer.dtype))
                self._emit((min(buffer.nbytes, 1),), [mark])
            case Update(window) if self._updates_in_place(node):
                self._update(node, window)
            case Scatter():
                self._scatter(node, node.op)
            case Reduce() | Scan() | MatMul() if not is_unrolled(node):
                self._combine(node)
            case Bind(symbol):
                self.scope.steps.append(Let(symbol, self._scalar(node.inputs[0])))
            case Check():
                condition, *details = map(self._scalar, node.inputs)
                wide = [cast(d, FLOAT64 if kind(d.dtype) == "f" else INT64) for d in details]
                self.scope.steps.append(Require(condition, tuple(wide), node))
            case HostCall():
                self._call_host(node)
            case Loop():
                self._loop(node, node.op)
            case Branch():
                self._branch(node)
            case _:
                (value,) = node.outputs
                self.serials[value] = len(self.serials)
                for operand in node.inputs:
                    self.lazy_users[operand].append(value)
                if value in self.inlining.stored:
                    self._materialise(value)

    # Nests

    def _elements(self) -> Elements:
        return Elements(self.scope.homes.get)

    def _scalar(self, value: Value) -> Scalar:
        return self._elements().at(value, ())

    def _emit(self, extents: Shape, stores: Sequence[Store], nodes: Iterable[Node] = ()) -> None:
        if 0 not in extents:
            nest = Nest(extents, tuple(stores), nodes=frozenset(nodes))
            self.scope.steps.append(in_memory_order(nest))

    def _settle(self, value: Value, buffer: Buffer) -> Buffer:
        self.scope.homes[value] = buffer
        self.scope.tenants.setdefault(buffer, []).append(value)
        return buffer

    def _materialise(self, value: Value) -> Buffer:
        """Moves `value` to a new buffer."""
        buffer = Buffer.holding(value.type)
        self._copy(value, buffer, IndexMap.identity(value.shape))
        return self._settle(value, buffer)

    def _copy(self, value: Value, buffer: Buffer, window: IndexMap, *nodes: Node) -> None:
        """`buffer[window] = value`, through a temporary if that reads what it overwrites."""
        if self._overwrites_source(value, buffer, window):
            self._materialise(value)
        elements, index = self._elements(), index_of(value.shape)
        stores = [
            Store(buffer, window.index + part, elements.at(value, index, part))
            for part in parts_of(value)
        ]
        self._emit(value.shape, stores, elements.nodes.union(nodes))

    def _overwrites_source(self, value: Value, buffer: Buffer, window: IndexMap) -> bool:
        """Whether `buffer[window] = value` would store at one point what it loads at another."""
        written = [window.index + part for part in parts_of(value)]
        read = self._indices_read(value, buffer)
        return any(may_overlap(a, b) for a in read if a not in written for b in written)

    def _indices_read(self, value: Value, buffer: Buffer) -> list[Index]:
        if buffer not in self.scope.tenants:
            return []
        elements, index = self._elements(), index_of(value.shape)
        scalars = in_order(elements.at(value, index, part) for part in parts_of(value))
        return [s.index for s in scalars if isinstance(s, Load) and s.buffer is buffer]

    def _combine(self, node: Node) -> None:
        (value,) = node.outputs
        wide = FLOAT32 if value.dtype in HALVES else value.dtype
        elements, operand = self._elements(), node.inputs[0]
        if isinstance(node.op, Reduce | Scan):
            combine, extents = node.op.combine, operand.shape
            along = node.op.axes if isinstance(node.op, Reduce) else (node.op.axis,)
            term = cast(elements.at(operand, index_of(extents)), wide)
        else:
            combine, extents, along = "add", (*value.shape, operand.shape[-1]), (len(value.shape),)
            *batch, row, column, inner = index_of(extents)
            left = elements.at(operand, (*batch, row, inner))
            right = elements.at(node.inputs[1], (*batch, inner, column))
            term = apply("multiply", cast(left, wide), cast(right, wide))
        scans = isinstance(node.op, Scan)
        index = tuple(at for axis, at in enumerate(index_of(extents)) if scans or axis not in along)
        buffer = Buffer.holding(ArrayType(wide, value.shape))
        store = Store(buffer, index, term, combine=combine)
        nodes = frozenset([node, *elements.nodes])
        if 0 not in value.shape:
            nest = Nest(extents, (store,), Kind.SCAN if scans else Kind.REDUCE, along, nodes)
            nest = in_memory_order(nest)
            # Partial sums of a true matrix product would be larger than its operands.
            whole = isinstance(node.op, MatMul) and 1 not in value.shape[-2:]
            self.scope.steps += [nest] if whole else in_parts(nest, self.machine)
        if wide != value.dtype:
            index, totals, buffer = index_of(value.shape), buffer, Buffer.holding(value.type)
            self._emit(value.shape, [Store(buffer, index, cast(load(totals, index), value.dtype))])
        self._settle(value, buffer)

    # Writing in place

    def _updates_in_place(self, node: Node) -> bool:
        (value,), base = node.outputs, node.inputs[0]
        if value in self.inlining.in_place:
            return True
        return value in self.inlining.stored and self._is_free(base, value)

    def _is_free(self, base: Value, heir: Value) -> bool:
        """Whether `heir` can take over the buffer of `base`."""
        buffer = self.scope.homes.get(base)
        if buffer in self.scope.reserved:
            return heir in self.inlining.pinned
        return buffer in self.scope.tenants and self.scope.last_use[base] <= self.scope.now

    def _inherit(self, base: Value | None, heir: Value, taken: Sequence[Buffer] = ()) -> Buffer:
        """A buffer for `heir` that starts with the contents of `base`: its own, if possible."""
        if base and self._is_free(base, heir) and self.scope.homes[base] not in taken:
            return self.scope.homes[base]
        buffer = Buffer.holding(heir.type)
        if base:
            self._copy(base, buffer, IndexMap.identity(base.shape))
        self.scope.tenants[buffer] = []
        return buffer

    def _evict(self, buffer: Buffer, index: Index | None, keep: Iterable[Value] = ()) -> None:
        """Saves whatever is needed later, or is in `keep`, and reads `buffer` at `index`."""
        scope, keep = self.scope, set(keep)
        needed: set[Value] = set()
        remaining = []
        for tenant in scope.tenants[buffer]:
            if scope.homes[tenant] is buffer:
                readers = self._lazy_readers(tenant)
                live = {v for v in readers if scope.last_use.get(v, -1) > scope.now or v in keep}
                needed |= live
                remaining += [tenant] if live else []
        scope.tenants[buffer] = remaining
        for value in sorted(needed, key=lambda value: self.serials.get(value, -1)):
            read = self._indices_read(value, buffer)
            if any(index is None or may_overlap(index, other) for other in read):
                self._materialise(value)

    def _lazy_readers(self, value: Value) -> set[Value]:
        found, stack = {value}, [value]
        while stack:
            for user in self.lazy_users[stack.pop()]:
                if user not in found and user not in self.scope.homes:
                    found.add(user)
                    stack.append(user)
        return found

    def _update(self, node: Node, window: IndexMap) -> None:
        (value,), (base, piece) = node.outputs, node.inputs
        whole = window.is_identity(base.shape) and not self._is_free(base, value)
        buffer = self._inherit(None if whole else base, value)
        mostly = 1.4 * math.prod(map(capacity, piece.shape)) >= math.prod(map(capacity, base.shape))
        may_rebuild = mostly and is_invertible(window) and self._can_exchange(buffer)
        if may_rebuild and self._overwrites_source(piece, buffer, window):
            self._exchange(buffer, self._materialise(value))
            return
        self._evict(buffer, window.index)
        self._copy(piece, buffer, window, node)
        self._settle(value, buffer)

    def _can_exchange(self, buffer: Buffer) -> bool:
        # A run that fails must leave the arguments as far on as the eager program would have.
        settled = buffer.space is Space.INPUT and self.may_fail
        allowed = self.machine.exchanges and self.scope.repeats and buffer in self.scope.tenants
        return allowed and not settled and is_worth_exchanging(buffer)

    def _exchange(self, a: Buffer, b: Buffer) -> None:
        scope = self.scope
        scope.steps += self.exchanges.exchange(a, b)
        moved = {old: [v for v in scope.tenants[old] if scope.homes[v] is old] for old in (a, b)}
        scope.tenants |= {a: [], b: []}
        for old, new in ((a, b), (b, a)):
            for value in moved[old]:
                self._settle(value, new)

    def _scatter(self, node: Node, op: Scatter) -> None:
        (value,), (base, piece, *indices) = node.outputs, node.inputs
        buffer = self._inherit(base, value)
        self._evict(buffer, None, keep=node.inputs[1:])
        elements, index, rank = self._elements(), index_of(piece.shape), len(indices[0].shape)
        picked = [as_size(elements.at(array, index[:rank])) for array in indices]
        target = op.window.at((*picked, *index[rank:]))
        stores = tuple(
            Store(buffer, target + part, elements.at(piece, index, part), combine=op.combine)
            for part in parts_of(piece)
        )
        if 0 not in piece.shape:
            nodes = frozenset([node, *elements.nodes])
            nest = Nest(piece.shape, stores, Kind.SCATTER, tuple(range(len(index))), nodes)
            self.scope.steps.append(in_memory_order(nest))
        self._settle(value, buffer)

    def _reserve(self, buffers: Iterable[Buffer], values: Iterable[Value | None]) -> None:
        for buffer, value in zip(buffers, values, strict=True):
            self.scope.reserved.add(buffer)
            self.scope.tenants[buffer] = []
            if value:
                self._settle(value, buffer)

    def _deliver(self, buffers: Sequence[Buffer], values: Sequence[Value]) -> None:
        """Puts each value in its buffer, as if all at once."""
        for done, (buffer, value) in enumerate(zip(buffers, values, strict=True), start=1):
            whole, exchanges = IndexMap.identity(value.shape), self._can_exchange(buffer)
            if exchanges and self._overwrites_source(value, buffer, whole):
                self._materialise(value)
            home = self.scope.homes.get(value)
            if home is buffer:
                continue
            if exchanges and home and home not in buffers[:done] and self._can_exchange(home):
                self._exchange(buffer, home)
            else:
                self._evict(buffer, None, keep=values[done:])
                self._copy(value, buffer, whole)

    # Regions and host calls

    @contextmanager
    def _inside(self, region: Graph) -> Iterator[list[Step]]:
        outer = self.scope
        self.scope = _Scope(outer.homes.new_child(), _last_uses(region), repeats=outer.repeats)
        yield self.scope.steps
        self.scope = outer

    def _loop(self, node: Node, op: Loop) -> None:
        (body,), (proceed, *initial) = node.regions, node.inputs
        flags = []
        if not (_is_true(proceed) and _is_true(body.results[0])):
            flags.append(Buffer.holding(proceed.type))
            self._copy(proceed, flags[0], IndexMap.identity(()))
        state: list[Buffer] = []
        for first, last in zip(initial, node.outputs):
            state.append(self._inherit(first, last, state))
        for buffer in state:
            self._evict(buffer, None, keep=body.captures())
        if not self.scope.repeats:
            self.may_fail = node.has_effect
        with self._inside(body) as steps:
            self.scope.repeats = True
            self._reserve([*state, *flags], [*body.parameters, *[None] * len(flags)])
            self._lower_nodes(body)
            self._deliver([*flags, *state], body.results[1 - len(flags) :])
        test = load(flags[0], ()) if flags else None
        loop: list[Step] = [Repeat(op.counter, 0, op.trips, steps, test)]
        self.scope.steps += loop if self.scope.repeats else self.exchanges.around(loop)
        for value, buffer in zip(node.outputs, state):
            self._settle(value, buffer)

    def _branch(self, node: Node) -> None:
        buffers: list[Buffer] = []
        for value in node.outputs:
            base = origin(value)
            free = base and self._is_free(base, value) and self.scope.homes[base] not in buffers
            buffers.append(self._inherit(base if free else None, value))
        before = {buffer: list(self.scope.tenants[buffer]) for buffer in buffers}
        for buffer in buffers:
            self._evict(buffer, None)
        condition, arms = self._scalar(node.inputs[0]), []
        for region in node.regions:
            with self._inside(region) as steps:
                self.scope.reserved.update(buffers)
                self.scope.tenants = {buffer: list(before[buffer]) for buffer in buffers}
                self._lower_nodes(region)
                self._deliver(buffers, region.results)
            arms.append(steps)
        self.scope.steps.append(Choose(condition, *arms))
        for value, buffer in zip(node.outputs, buffers):
            self._settle(value, buffer)

    def _call_host(self, node: Node) -> None:
        operands = tuple(map(self._place, node.inputs))
        used = [value for value in node.outputs if value in self.scope.last_use]
        for value in used:
            self._settle(value, Buffer.holding(value.type))
        results = tuple(self._place(value) if value in used else None for value in node.outputs)
        self.scope.steps.append(CallHost(operands, results, node))

    def _place(self, value: Value) -> Place:
        """Where `value` lies in memory, storing it first unless it is a view of something there."""
        elements, axes = self._elements(), axes_of(value.shape)
        parts = [elements.at(value, index_of(value.shape), part) for part in parts_of(value)]
        first = parts[0]
        if isinstance(first, Load) and (len(parts) == 1 or _is_pair(first, parts[1])):
            address = first.buffer.address(first.index)
            steps = [slope(address, axis) for axis in axes]
            start = substitute(address, dict.fromkeys(axes, 0))
            if None not in steps and not varies(start):
                strides = tuple(step // len(parts) for step in steps if step is not None)
                return Place(value.type, first.buffer, start, strides)
        self._materialise(value)
        return self._place(value)


def _is_true(flag: Value) -> bool:
    op = flag.node and flag.node.op
    return isinstance(op, Constant) and bool(op.array)


def _is_pair(real: Load, imag: Scalar) -> bool:
    """Whether two loads are the parts of one complex number in memory."""
    buffer = real.buffer
    paired = buffer.strides[-1:] == (1,) and not any(step % 2 for step in buffer.strides[:-1])
    return paired and real.index[-1] == 0 and imag is load(buffer, (*real.index[:-1], 1))


def _last_uses(graph: Graph) -> dict[Value, int]:
    """The position of the last node that uses each value; results are used just past the end."""
    uses = {value: now for now, node in enumerate(graph.nodes) for value in node.operands()}
    return uses | dict.fromkeys([*graph.results, *graph.writes.values()], len(graph.nodes))

"""Turns the pure graph into nests that write buffers, in the order of the program.

Each value that `inlining` stores gets a nest, and the others become expressions in their readers'
nests. An update is a store into its base's buffer. Nothing is fused, tiled or placed yet.

    %2 = view(a, i + 1)
    %3 = add(%2, b)                 =>      map i < 999:
    %4 = update(a, %3, i + 1)                 a[i + 1] = add(a[i + 1], b[i])
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tenfuse.cost_model.model import CostModel
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, HALVES, INT64, kind
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Expr, Shape, Size, Symbol, interval, provably_le, symbols_in
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Scalar, apply, as_size, cast, literal, load, position
from tenfuse.loopir.statements import (
    Assert,
    CallHost,
    CallRoutine,
    For,
    If,
    Kind,
    Let,
    LoopProgram,
    Nest,
    Place,
    Stmt,
    Store,
)
from tenfuse.ops import (
    ArgSort,
    Attention,
    Bind,
    Branch,
    Check,
    Constant,
    Contraction,
    Convolution,
    Empty,
    Fourier,
    HostCall,
    Iota,
    Length,
    Loop,
    MatMul,
    Reduce,
    Routine,
    Scan,
    Scatter,
    SparseProduct,
    Update,
    View,
    WinogradTransform,
)
from tenfuse.schedule.fourier import lower_fourier
from tenfuse.schedule.lower.bufferize import Bufferizer, Scope
from tenfuse.schedule.lower.elements import is_invertible, is_unrolled, parts_of
from tenfuse.schedule.lower.inlining import Inlining
from tenfuse.schedule.lower.rules import LoweringRules
from tenfuse.schedule.lower.sparse import lower_sparse_product
from tenfuse.schedule.lower.winograd import transform_stores
from tenfuse.schedule.matmul.matching import is_matmul
from tenfuse.schedule.matmul.vectors import is_column_product
from tenfuse.schedule.nests import in_memory_order, split_reduction, with_even_depth


def lower(
    graph: Graph, strides: Sequence[Shape | None], rules: LoweringRules, costs: CostModel
) -> LoopProgram:
    """`strides` are those of the graph's parameters, with None for C order."""
    return _Lowering(graph, rules, costs).program(graph, strides)


class _Lowering:
    def __init__(self, graph: Graph, rules: LoweringRules, costs: CostModel) -> None:
        self.rules, self.costs = rules, costs
        self._constants: dict[Constant, Buffer] = {}  # The arms of a branch share their weights.
        self.inlining = Inlining(graph, costs.lowering, rules.packs_operands)
        self.result = LoopProgram([value.type for value in graph.results], [], [], {}, [])
        self.memory = Bufferizer(graph, self.inlining.pinned, costs.lowering)

    @property
    def scope(self) -> Scope:
        return self.memory.scope

    def program(self, graph: Graph, strides: Sequence[Shape | None]) -> LoopProgram:
        for parameter, layout in zip(graph.parameters, strides, strict=True):
            buffer = Buffer.holding(parameter.type, Space.INPUT, layout)
            self.result.inputs.append(buffer)
            self.scope.buffers[parameter] = buffer
        written = [self.scope.buffers[parameter] for parameter in graph.writes]
        self.memory.reserve(written, graph.writes)
        self._lower_nodes(graph)
        self.result.outputs += map(self._output, graph.results)
        self.memory.assign(written, list(graph.writes.values()))
        known = self.result.variables
        self.result.wide_sizes = _wide_sizes(graph, known)
        if extents := [n for x in graph.results for n in x.shape if not symbols_in(n) <= known]:
            sizes = Buffer.holding(ArrayType(INT64, (len(extents),)), Space.OUTPUT)
            self.result.outputs.append(sizes)
            self.memory.emit((), [Store(sizes, (k,), position(n)) for k, n in enumerate(extents)])
        self.memory.open_buffers.drop_unread_lengths(self.scope.stmts)
        self.result.body = self.scope.stmts
        return self.result

    def _output(self, value: Value) -> Buffer:
        buffer = self.scope.buffers.get(value)
        suits = buffer and buffer.space is Space.SHARED and buffer.is_packed
        if not (buffer and suits) or buffer in self.memory.swaps.swapped:
            buffer = Buffer.holding(value.type)
            self.memory.copy(value, buffer, IndexMap.identity(value.shape))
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
                buffer = self._constants.setdefault(constant, buffer)
                self.result.constants[buffer] = constant.array
                self.scope.buffers[node.outputs[0]] = buffer
            case Empty() | View() if is_open(node.outputs[0].shape):
                self.memory.bind(node.outputs[0], self.memory.new_buffer(node.outputs[0]))
            case View(index_map) if node.inputs[0] in self.memory.open_buffers.zeroed:
                self._reach(node.inputs[0], self.scope.buffers[node.inputs[0]], index_map)
                self.memory.defer(node.outputs[0], node.inputs)
            case Length():
                rows = self.memory.open_buffers.length(self.scope.buffers[node.inputs[0]])
                buffer = self.memory.bind(node.outputs[0], Buffer.holding(node.outputs[0].type))
                self.memory.emit((), [Store(buffer, (), rows)])
            case Empty():
                self._empty(node.outputs[0])
            case Update(index_map) if self._updates_in_place(node):
                self._update(node, index_map)
            case Scatter():
                self._scatter(node, node.op)
            case Reduce() | Scan() | Contraction() if not is_unrolled(node):
                self._combine(node)
            case ArgSort():
                (order,), key = node.outputs, partial(self.memory.elements().at, node.inputs[0])
                buffer = self.memory.bind(order, Buffer.holding(order.type))
                if not buffer.is_empty:
                    assert self.rules.argsort, "a routine has taken its place"
                    self.scope.stmts += self.rules.argsort(node, key, buffer)
            case Attention():
                operands = [partial(self.memory.elements().at, value) for value in node.inputs]
                buffer = self.memory.bind(node.outputs[0], Buffer.holding(node.outputs[0].type))
                if not buffer.is_empty:
                    self.scope.stmts += self.rules.attention(node, operands, buffer)
            case Fourier():
                buffer = self.memory.bind(node.outputs[0], Buffer.holding(node.outputs[0].type))
                if not buffer.is_empty:
                    self.scope.stmts += lower_fourier(
                        node, self.memory.elements(), buffer, self.costs, self.result.constants
                    )
            case SparseProduct():
                for value in node.inputs:
                    self.memory.place(value)
                buffer = self.memory.bind(node.outputs[0], Buffer.holding(node.outputs[0].type))
                if not buffer.is_empty:
                    self.scope.stmts += lower_sparse_product(
                        node, self.memory.elements(), buffer, self.costs
                    )
            case WinogradTransform():
                self._winograd_transform(node, node.op)
            case Bind(symbol):
                self.scope.stmts.append(Let(symbol, self._scalar(node.inputs[0])))
            case Check():
                condition, *details = map(self._scalar, node.inputs)
                wide = [cast(d, FLOAT64 if kind(d.dtype) == "f" else INT64) for d in details]
                self.scope.stmts.append(Assert(condition, tuple(wide), node))
            case HostCall():
                self._call_host(node)
            case Routine():
                self._call_routine(node, node.op)
            case Loop():
                self._loop(node, node.op)
            case Branch():
                self._branch(node)
            case _:
                (value,) = node.outputs
                self.memory.defer(value, node.inputs)
                if value in self.inlining.stored:
                    self.memory.materialise(value)

    def _scalar(self, value: Value) -> Scalar:
        return self.memory.elements().at(value, ())

    def _empty(self, value: Value) -> None:
        buffer = self.memory.bind(value, self.memory.new_buffer(value))
        zero = literal(0, buffer.dtype)
        if not buffer.symbols and buffer.usual_bytes <= self.costs.lowering.max_zeroed_bytes:
            self.memory.emit(buffer.shape, [Store(buffer, index_of(buffer.shape), zero)])
            return
        buffer.may_hold_garbage = True
        # Later passes take a buffer's life to begin at its first store.
        guards = tuple(n - 1 for n in buffer.shape if not provably_le(1, n))
        mark = Store(buffer, (0,) * len(buffer.shape), zero, guards)
        self.memory.emit((0 if buffer.is_empty else 1,), [mark])

    def _combine(self, node: Node) -> None:
        (value,) = node.outputs
        wide = FLOAT32 if value.dtype in HALVES else value.dtype
        elements, operand = self.memory.elements(), node.inputs[0]
        if isinstance(node.op, Reduce | Scan):
            combine, extents = node.op.combine, operand.shape
            along = node.op.axes if isinstance(node.op, Reduce) else (node.op.axis,)
            term = cast(elements.at(operand, index_of(extents)), wide)
        else:
            assert isinstance(node.op, Contraction)
            views = node.op.factors(operand.shape, node.inputs[1].shape)
            combine, extents = "add", views[0].shape
            along = tuple(range(len(value.shape), len(extents)))
            left, right = (elements.at(v, view.index) for v, view in zip(node.inputs, views))
            term = apply("multiply", cast(left, wide), cast(right, wide))
        scans = isinstance(node.op, Scan)
        index = tuple(at for axis, at in enumerate(index_of(extents)) if scans or axis not in along)
        buffer = self.memory.new_buffer(value, wide)
        store = Store(buffer, index, term, combine=combine, fused=isinstance(node.op, Contraction))
        nodes = frozenset([node, *elements.nodes])
        if 0 not in value.shape:
            nest = Nest(extents, (store,), Kind.SCAN if scans else Kind.REDUCE, along, nodes)
            if isinstance(node.op, MatMul) and self.rules.packs_operands:
                nest = with_even_depth(nest)
            nest = in_memory_order(nest)
            # Partial sums of a true matrix product would be larger than its operands.
            whole = isinstance(node.op, MatMul) and 1 not in value.shape[-2:]
            whole |= isinstance(node.op, Convolution)
            whole |= self.rules.packs_operands and (is_matmul(nest) or is_column_product(nest))
            self.scope.stmts += [nest] if whole else split_reduction(nest, self.costs.reductions)
        if wide != value.dtype:
            index, totals, buffer = index_of(value.shape), buffer, self.memory.new_buffer(value)
            self.memory.emit(
                value.shape, [Store(buffer, index, cast(load(totals, index), value.dtype))]
            )
        self.memory.bind(value, buffer)

    def _winograd_transform(self, node: Node, op: WinogradTransform) -> None:
        (value,), (operand,), elements = node.outputs, node.inputs, self.memory.elements()
        buffer = Buffer.holding(value.type)
        extents, stores = transform_stores(op, operand.shape, partial(elements.at, operand), buffer)
        self.memory.emit(extents, stores, [node, *elements.nodes])
        self.memory.bind(value, buffer)

    def _updates_in_place(self, node: Node) -> bool:
        (value,), base = node.outputs, node.inputs[0]
        if value in self.inlining.in_place:
            return True
        return value in self.inlining.stored and self.memory.is_free(base, value)

    def _update(self, node: Node, index_map: IndexMap) -> None:
        (value,), (base, piece) = node.outputs, node.inputs
        whole = index_map.is_identity(base.shape) and not self.memory.is_free(base, value)
        buffer = self.memory.reuse(None if whole else base, value)
        updated, size = (estimated_count(each.shape) for each in (piece, base))
        mostly = self.costs.lowering.max_rebuild_ratio * updated >= size
        may_rebuild = mostly and is_invertible(index_map) and self.memory.can_swap(buffer)
        if may_rebuild and (
            self.inlining.needs_second_buffer((node, 1), base)
            or self.memory.overwrites_source(piece, buffer, index_map)
        ):
            self.memory.swap(buffer, self.memory.materialise(value))
            return
        self.memory.evict(buffer, index_map.index)
        if buffer.capacity:
            self._reach(value, buffer, index_map)
        self.memory.copy(piece, buffer, index_map, node)
        self.memory.bind(value, buffer)

    def _reach(self, value: Value, buffer: Buffer, index_map: IndexMap) -> None:
        self.memory.open_buffers.reach(value, buffer, index_map, self.scope.stmts)

    def _scatter(self, node: Node, op: Scatter) -> None:
        (value,), (base, piece, *indices) = node.outputs, node.inputs
        buffer = self.memory.reuse(base, value)
        self.memory.evict(buffer, None, keep=node.inputs[1:])
        elements, index, rank = self.memory.elements(), index_of(piece.shape), len(indices[0].shape)
        picked = [as_size(elements.at(array, index[:rank])) for array in indices]
        target = op.index_map.at((*picked, *index[rank:]))
        stores = tuple(
            Store(buffer, target + part, elements.at(piece, index, part), combine=op.combine)
            for part in parts_of(piece)
        )
        if 0 not in piece.shape:
            nodes = frozenset([node, *elements.nodes])
            nest = Nest(piece.shape, stores, Kind.SCATTER, tuple(range(len(index))), nodes)
            self.scope.stmts.append(in_memory_order(nest))
        self.memory.bind(value, buffer)

    def _loop(self, node: Node, op: Loop) -> None:
        (body,), (proceed, *initial) = node.regions, node.inputs
        flags = []
        if not (_is_true(proceed) and _is_true(body.results[0])):
            flags.append(Buffer.holding(proceed.type))
            self.memory.copy(proceed, flags[0], IndexMap.identity(()))
        state: list[Buffer] = []
        for first, last in zip(initial, node.outputs):
            state.append(self.memory.reuse(first, last, state))
        for buffer in state:
            self.memory.evict(buffer, None, keep=body.captures())
        if not self.scope.repeats:
            self.memory.may_fail = node.has_effect
        with self.memory.inside(body) as stmts:
            self.scope.repeats = True
            self.memory.reserve([*state, *flags], [*body.parameters, *(None for _ in flags)])
            self._lower_nodes(body)
            self.memory.assign([*flags, *state], body.results if flags else body.results[1:])
        test = load(flags[0], ()) if flags else None
        loop: list[Stmt] = [For(op.counter, 0, op.trips, stmts, test)]
        self.scope.stmts += loop if self.scope.repeats else self.memory.swaps.around(loop)
        for value, buffer in zip(node.outputs, state):
            self.memory.bind(value, buffer)

    def _branch(self, node: Node) -> None:
        buffers: list[Buffer] = []
        for value in node.outputs:
            base = self.inlining.origins.of(value)
            free = (
                base
                and self.memory.is_free(base, value)
                and self.scope.buffers[base] not in buffers
            )
            buffers.append(self.memory.reuse(base if free else None, value))
        before = {buffer: list(self.scope.contents[buffer]) for buffer in buffers}
        for buffer in buffers:
            self.memory.evict(buffer, None)
        condition, arms = self._scalar(node.inputs[0]), []
        for region in node.regions:
            with self.memory.inside(region) as stmts:
                self.scope.reserved.update(buffers)
                self.scope.contents = {buffer: list(before[buffer]) for buffer in buffers}
                self._lower_nodes(region)
                self.memory.assign(buffers, region.results)
            arms.append(stmts)
        self.scope.stmts.append(If(condition, *arms))
        for value, buffer in zip(node.outputs, buffers):
            self.memory.bind(value, buffer)

    def _call_host(self, node: Node) -> None:
        operands = tuple(map(self.memory.place, node.inputs))
        used = [value for value in node.outputs if value in self.scope.last_use]
        for value in used:
            self.memory.bind(value, Buffer.holding(value.type))
        results = tuple(
            self.memory.place(value) if value in used else None for value in node.outputs
        )
        self.scope.stmts.append(CallHost(operands, results, node))

    def _call_routine(self, node: Node, op: Routine) -> None:
        memory, updated = self.memory, dict[int, Buffer]()
        for k, value in zip(op.updates, node.outputs):
            updated[k] = memory.reuse(node.inputs[k], value, list(updated.values()))
        others = [value for k, value in enumerate(node.inputs) if k not in updated]
        for buffer in updated.values():
            memory.evict(buffer, None, keep=others)
        operands = [
            Place.whole(value.type, updated[k]) if k in updated else self._operand(value, op)
            for k, value in enumerate(node.inputs)
        ]
        fresh = [value.type for value in node.outputs[len(updated) :]]
        fresh += op.scratch(*(value.type for value in node.inputs))
        results = [operands[k] for k in updated]
        results += [Place.whole(type_, Buffer.holding(type_)) for type_ in fresh]
        for value, place in zip(node.outputs, results):
            memory.bind(value, place.buffer)
        self.scope.stmts.append(CallRoutine(tuple(operands), tuple(results), node))

    def _operand(self, value: Value, op: Routine) -> Place:
        place = self.memory.place(value)
        steps = zip(value.shape, place.strides, packed_strides(value.shape))
        if op.takes_strides or all(n == 1 or ours == packed for n, ours, packed in steps):
            return place
        self.memory.copy(
            value, buffer := Buffer.holding(value.type), IndexMap.identity(value.shape)
        )
        return Place.whole(value.type, buffer)


def _wide_sizes(graph: Graph, known: frozenset[Symbol]) -> list[Size]:
    """Limits on the sizes that the program uses as numbers, where those could pass 64 bits."""
    numbers = (node.op.value for node in graph.walk() if isinstance(node.op, Iota))
    wide = dict.fromkeys(size for size in numbers if max(map(abs, interval(size))) >= 2**63)
    limits = (extreme(size, known, greatest) for size in wide for greatest in (False, True))
    return [limit for limit in dict.fromkeys(limits) if isinstance(limit, Expr)]


def _is_true(flag: Value) -> bool:
    op = flag.node and flag.node.op
    return isinstance(op, Constant) and bool(op.array)

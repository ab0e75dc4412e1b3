"""Decides which values get a loop nest of their own. All others are inlined where they are read.

A value is stored when computing it at every index that its readers ask for would cost more than
computing it once. That need not mean main memory: fusion turns a stored value that is read at
one index back into a register, and one that is read at nearby indices gets a sliding window.

    t = x * 2;   t[1:] + t[:-1]     =>      map i:  out[i] = x[i + 1] * 2 + x[i] * 2

    t = tanh(x); t[1:] + t[:-1]     =>      map i:  t[i] = tanh(x[i])
                                            map i:  out[i] = t[i + 1] + t[i]
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable

from tenfuse.cost_model.common import LoweringCosts
from tenfuse.ir.dtypes import FLOAT32, HALVES, kind
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Shape, Symbol
from tenfuse.loopir.expressions import Literal, holds
from tenfuse.ops import (
    ELEMENTWISE,
    Attention,
    Bitcast,
    Cast,
    Constant,
    Contraction,
    Elementwise,
    Empty,
    Gather,
    Iota,
    Loop,
    Parts,
    Routine,
    Update,
    View,
    WinogradTransform,
)
from tenfuse.passes.matching import is_zero_padding, scalar
from tenfuse.schedule.lower.elements import is_invertible, is_unrolled, locate, unrolled_terms
from tenfuse.schedule.lower.origins import Origins


class Inlining:
    """`stored` are the values with a nest; `in_place`, the updates made as stores into a base."""

    def __init__(self, graph: Graph, costs: LoweringCosts, packs_operands: bool) -> None:
        self.stored: set[Value] = set()
        self.in_place: set[Value] = set()
        self.pinned: set[Value] = set()  # Versions of an argument, or of a region's state.
        self.origins = Origins()
        self._costs, self._packs_operands = costs, packs_operands
        self._work: dict[Value, float] = {}
        # For each value: the nests that read it and at which index, with how often they do.
        self._demands: defaultdict[Value, dict[tuple[Hashable, Index], float]] = defaultdict(dict)
        self._searched: set[Value] = set()  # Arrays that a `while` loop reads.
        # For each nest: the stored values that only maps read, with the indices at which it does.
        self._loads: defaultdict[Hashable, dict[Value, list[Index]]] = defaultdict(dict)
        self._shared: set[Value] = set()  # The stored values that several nests read.
        nodes = list(graph.walk())
        self._cuts = _cuts(nodes, costs) | _read_from_memory(nodes)
        self._estimate(nodes)
        for parameter, final in graph.writes.items():
            self._pin(final, parameter)
        self._decide(graph)

    def needs_second_buffer(self, reader: Hashable, state: Value) -> bool:
        """Whether overwriting `state` would part `reader` from a stored value made from that.

        A stencil of the state could else fuse with its reader, and a flux have a sliding window.
        """
        nbytes = _size(state.shape) * state.dtype.itemsize
        reads = Counter(nest for nest, _ in self._demands[state])
        for value, indices in self._loads[reader].items():
            if len(indices) == 1 and reads[value] > 1:
                return nbytes >= self._costs.min_swapped_bytes
            if reads[value] and len(value.shape) > 1 and len({at[0] for at in indices}) > 1:
                return value not in self._shared and nbytes >= self._costs.min_windowed_bytes
        return False

    def _estimate(self, nodes: list[Node]) -> None:
        """Finds what each value costs, counting the producers that nothing else uses."""
        costs, uses = self._costs, Counter(value for node in nodes for value in set(node.inputs))
        passed_on: dict[Value, float] = {}  # What a value adds to the cost of its reader.
        pieces: Counter[Value] = Counter()
        for node in nodes:
            if not _can_inline(node):
                continue
            (value,) = node.outputs
            cost = _own_cost(node, costs) + sum(passed_on.get(v, 1) for v in set(node.inputs))
            if isinstance(node.op, Update):
                base, piece = node.inputs
                pieces[value] = pieces[base] + 1
                unused = 1 - _size(piece.shape) / _size(base.shape)
                waste = unused * passed_on.get(piece, 1)
                wasteful = unused > costs.ignored_waste_share and waste > costs.max_waste
                is_blank = base.node is not None and isinstance(base.node.op, Empty)
                if wasteful or is_blank or pieces[value] > costs.max_pieces:
                    self.in_place.add(value)
                    continue
            self._work[value] = cost
            is_view = isinstance(node.op, View)
            repeated = is_view and _size(value.shape) > 2 * _size(node.inputs[0].shape)
            is_shared = uses[value] > 1 or repeated
            passed_on[value] = min(cost, costs.shared_operand_cost) if is_shared else cost

    def _pin(self, final: Value, first: Value) -> None:
        """Keeps a chain of versions in the memory that `first` arrives in."""
        chain = self.origins.chain(final, first)
        self.pinned.update(chain)
        self.in_place.update(chain)

    def _decide(self, graph: Graph, trips: float = 1) -> None:
        for value in (*graph.results, *graph.writes.values()):
            self._demand_all(value, (graph, value), trips)
        for node in reversed(graph.nodes):
            if node.regions:
                self._decide_regions(node, trips)
            elif _can_inline(node) and node.outputs[0] not in self.in_place:
                self._decide_value(node, trips)
            else:
                self._demand_inputs(node, trips)

    def _decide_regions(self, node: Node, trips: float) -> None:
        self._demand_inputs(node, trips)
        for region in node.regions:
            if isinstance(node.op, Loop):
                for parameter, final in zip(region.parameters, region.results[1:]):
                    self._pin(final, parameter)
                if node.op.trips is None:
                    self._searched.update(value for value in region.captures() if value.shape)
                known = node.op.trips if isinstance(node.op.trips, int) else self._costs.usual_trips
                self._decide(region, trips * max(known, 1))
                for parameter, final in zip(region.parameters, region.results[1:]):
                    if self.needs_second_buffer((region, final), parameter):
                        self.stored.add(final)
            else:
                for result, final in zip(node.outputs, region.results):
                    if first := self.origins.settle(result):
                        self._pin(final, first)
                self._decide(region, trips)

    def _demand_inputs(self, node: Node, trips: float) -> None:
        self.stored.update(node.outputs)
        if isinstance(node.op, Update):
            self.in_place.update(node.outputs)
            base = node.inputs[0]
            earlier = base.node if base.node and isinstance(base.node.op, Update) else None
            small = self._costs.small_update_share * _size(base.shape)
            if earlier and _size(earlier.inputs[1].shape) < small:
                self.in_place.add(base)
        reuses = [1.0] * len(node.inputs)
        if isinstance(node.op, Contraction):
            box = node.op.factors(*(value.shape for value in node.inputs))[0].shape
            reuses = [max(_size(box) / _size(value.shape), 1) for value in node.inputs]
        if isinstance(node.op, WinogradTransform):
            reuses = [len(node.op.matrix[0]) ** len(node.op.axes)]  # Each is a copy of the code.
        if isinstance(node.op, Attention) and not self._packs_operands:
            rows, keys = (_size(value.shape[-2:-1]) for value in node.inputs[:2])
            reuses[:3] = keys, rows, rows
        for slot, (value, reuse) in enumerate(zip(node.inputs, reuses)):
            self._demand_all(value, (node, slot), trips * reuse)

    def _decide_value(self, node: Node, trips: float) -> None:
        (value,) = node.outputs
        demands, cost = self._demands.pop(value, {}), self._work[value]
        once = _size(value.shape) * trips
        # Fusion makes a cheap value once for its reader and a tape. Stored, it would part the two.
        passes = sum(count > self._costs.rare_copy_weight * once for count in demands.values())
        if passes == 2 and cost <= self._costs.max_taped_cost:
            untaped = {key: n for key, n in demands.items() if not _records(key[0], value)}
            demands = untaped if len(untaped) == len(demands) - 1 else demands
        copies = sum(max(count / once, self._costs.rare_copy_weight) for count in demands.values())
        if value in self._searched:
            copies = max(copies, self._costs.searched_copies)
            self._searched.update(node.inputs if isinstance(node.op, View) else ())
        pays = (copies - 1) * cost > self._costs.store_cost + copies
        computes = not isinstance(node.op, View | Constant | Iota) and not _is_trifling(node)
        computes &= self._packs_operands or not _is_part_of_a_load(node)
        if computes and (pays or value in self._cuts or len(demands) > self._costs.max_copies):
            self.stored.add(value)
            self._note_loads(value, demands)
            demands = {(value, index_of(value.shape)): once}
        for (reader, index), count in demands.items():
            for operand, at in _reads(node, index):
                self._demands[operand][reader, at] = count

    def _note_loads(self, value: Value, demands: Collection[tuple[Hashable, Index]]) -> None:
        readers = {reader for reader, _ in demands}
        if len(readers) > 1:
            self._shared.add(value)
        if all(map(_is_map, readers)):
            for reader, index in demands:
                self._loads[reader].setdefault(value, []).append(index)

    def _demand_all(self, value: Value, reader: Hashable, times: float) -> None:
        self._demands[value][reader, index_of(value.shape)] = _size(value.shape) * times


def _cuts(nodes: list[Node], costs: LoweringCosts) -> set[Value]:
    """Values at which to break chains of arithmetic that are too long for one body."""
    uses = Counter(value for node in nodes for value in set(node.inputs))
    lengths: Counter[Value] = Counter()
    cuts: set[Value] = set()
    for node in filter(_can_inline, nodes):
        # Operands with other readers may well have their own operands in common.
        shared = max((lengths[v] for v in node.inputs if uses[v] > 1), default=0)
        length = shared + sum(lengths[v] for v in set(node.inputs) if uses[v] == 1)
        if length > costs.max_inlined_cost and isinstance(node.op, Elementwise):
            cuts.update(node.outputs)
        else:
            lengths[node.outputs[0]] = length + _own_cost(node, costs)
    return cuts


def _read_from_memory(nodes: list[Node]) -> set[Value]:
    """The arrays that routines read. They are stored anyway, so others may load them too."""
    found = set()
    for value in (x for node in nodes if isinstance(node.op, Routine) for x in node.inputs):
        while (view := value.node) and isinstance(view.op, View):
            if _size(view.inputs[0].shape) != _size(value.shape):
                break
            value = view.inputs[0]
        if value.shape:
            found.add(value)
    return found


def _can_inline(node: Node) -> bool:
    if any(is_open(value.shape) for value in node.outputs):
        return False
    match node.op:
        case Constant(type_):
            return all(extent == 1 for extent in type_.shape)
        case Update(index_map):
            return is_invertible(index_map)
        case View() | Iota() | Elementwise() | Cast() | Bitcast() | Gather() | Parts():
            return True
    return is_unrolled(node)


def _is_map(reader: Hashable) -> bool:
    match reader:
        case (Node(op=op), _):
            return isinstance(op, Update)
    return True


def _records(reader: Hashable, value: Value) -> bool:
    """Whether `reader` stores `value` as one row of an array with a row for each trip."""
    match reader:
        case (Node(op=Update(index_map), inputs=(base, part)), 1) if part is value:
            return bool(index_map.symbols) and base.shape[1:] == value.shape
    return False


def _is_trifling(node: Node) -> bool:
    """Whether `node` negates a float or tests it for zero, which is cheaper than loading that."""
    if not node.inputs or kind(node.inputs[0].dtype) != "f":
        return False
    is_test = node.op == Elementwise("equal") and scalar(node.inputs[1]) == 0
    return is_test or node.op == Elementwise("negative")


def _is_part_of_a_load(node: Node) -> bool:
    widens = node.op == Cast(FLOAT32) and node.inputs[0].dtype in HALVES
    return widens or is_zero_padding(node)


def _own_cost(node: Node, costs: LoweringCosts) -> int:
    if isinstance(node.op, Elementwise):
        return ELEMENTWISE[node.op.function].cost
    return {View: 0, Parts: 0, Constant: 0, Gather: costs.gather_cost}.get(type(node.op), 1)


def _reads(node: Node, index: Index) -> Iterable[tuple[Value, Index]]:
    """The elements that the element `index` of an inlined node is made from."""
    match node.op:
        case View(index_map):
            return [(node.inputs[0], index_map.at(index))]
        case Update(index_map):
            base, piece = node.inputs
            within, conditions = locate(index_map, base.shape, index)
            if isinstance(inside := holds(*conditions), Literal):
                return [(piece, within) if inside.value else (base, index)]
            return [(base, index), (piece, within)]
        case Parts():
            return [(node.inputs[0], index[:-1])]
        case Gather():
            base, *indices = node.inputs
            rank = len(indices[0].shape)
            picked = [Symbol(f"{id(array)}{index[:rank]}").expr for array in indices]
            return [(base, (*picked, *index[rank:])), *((a, index[:rank]) for a in indices)]
    if is_unrolled(node):
        return [(node.inputs[0], term) for term in unrolled_terms(node, index)]
    return [(operand, index if operand.shape else ()) for operand in node.inputs]


def _size(shape: Shape) -> float:
    return math.prod(max(estimate(extent), 1) for extent in shape)

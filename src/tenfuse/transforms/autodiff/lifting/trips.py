"""Makes each node of a flat body once, for all trips. A *lifted* value has the trip as axis 0.

Elements in the padding of a ragged axis hold anything. A mask keeps them out of sums and stores.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, axes_of, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Shape, Size, Symbol, maximum, provably_le, substitute, symbols_in
from tenfuse.ops import (
    Accumulate,
    Bind,
    Bitcast,
    Cast,
    Constant,
    Elementwise,
    Empty,
    Gather,
    Iota,
    MatMul,
    MulNoNan,
    Reduce,
    Scan,
    Scatter,
    StopGradient,
    Update,
    View,
)
from tenfuse.ops.index_maps import is_injective, spreading, stays_inside
from tenfuse.ops.with_slopes import WithSlopes
from tenfuse.transforms.autodiff.lifting.builder import LiftBuilder, Unliftable
from tenfuse.transforms.autodiff.lifting.padding import Padding
from tenfuse.transforms.autodiff.lifting.state import WRITES, versions_of
from tenfuse.transforms.autodiff.lifting.sums import blended

_POINTWISE = Elementwise | Cast | Bitcast | MulNoNan | StopGradient | WithSlopes


class TripLifter(LiftBuilder):
    """`speculates` says that the body computes what the loop may not, such as `x[i - 1]`."""

    def __init__(self, padding: Padding, speculates: bool) -> None:
        super().__init__()
        self.padding, self.trips, self.speculates = padding, padding.trips, speculates
        self.lifted: dict[Value, Value] = {}  # Any other value, and all state, is in `values`.
        self._bound: dict[Symbol, Value] = {}  # Each trip's value of a symbol of the body.
        self._versions: set[Value] = set()

    def lift(self, body: Graph) -> Graph:
        """The graph from the first state to the last, for a `body` from one state to the next."""
        self.region = Graph(list(body.parameters))
        self._versions = {v for k in range(len(body.results)) for v in versions_of(body, k)}
        extents = [n for node in body.nodes for value in node.outputs for n in value.shape]
        bound = [node.op.symbol for node in body.nodes if isinstance(node.op, Bind)]
        if any(is_open(v.shape) for node in body.nodes for v in (*node.inputs, *node.outputs)):
            raise Unliftable
        if not symbols_in(*extents).isdisjoint(bound):
            raise Unliftable
        self.speculates |= self.padding.is_ragged(*extents) or not provably_le(1, self.trips)
        for node in body.nodes:
            self.source = node.source
            self._node(node)
        self.region.results = [self._last(value) for value in body.results]
        return self.region

    def _last(self, result: Value) -> Value:
        if result in self._versions:
            return self.mapped([result])[0]
        if not provably_le(1, self.trips):
            raise Unliftable
        last = IndexMap(result.shape, (self.trips - 1, *index_of(result.shape)))
        return self.emit(View(last), self._lifted(result))

    def _node(self, node: Node) -> None:
        op = node.op
        if isinstance(op, Bind):
            self._bound[op.symbol] = self._lifted(node.inputs[0])
        elif len(node.outputs) != 1:
            raise Unliftable
        elif node.outputs[0] in self._versions:
            self.replace(node.outputs, [self._store(node, self.mapped(node.inputs)[0], False)])
        elif self._is_invariant(node):
            self.replace(node.outputs, self.append(op, self.mapped(node.inputs)))
        else:
            self.lifted[node.outputs[0]] = self._operation(node)

    def _is_invariant(self, node: Node) -> bool:
        varies = not node.symbols.isdisjoint([self.padding.counter, *self._bound])
        if varies or any(value in self.lifted for value in node.inputs):
            return False
        if isinstance(node.op, View):
            return stays_inside(node.op.index_map, node.inputs[0].shape)
        return isinstance(node.op, _POINTWISE | Constant | Iota | Reduce | MatMul)

    def _lifted(self, value: Value, shape: Shape | None = None) -> Value:
        """`value` for all trips. A 0-d one is broadcast to the `shape` of one trip."""
        box = self.padding.shape(value.shape if shape is None else shape)
        first = 0 if value in self.lifted else 1
        base = self.lifted.get(value) or self.mapped([value])[0]
        return self.emit(View(IndexMap(box, index_of(box)[first : 1 + len(value.shape)])), base)

    def _operation(self, node: Node) -> Value:
        op, (value,) = node.op, node.outputs
        match op:
            case Iota(shape, size):
                return self._iota(IndexMap(shape, (size,)))
            case Empty():
                return self.full(ArrayType(value.dtype, self.padding.shape(value.shape)))
            case View(index_map):
                return self._view(index_map, node.inputs[0])
            case Gather():
                base, *indices = node.inputs
                return self._gather(base, indices)
            case Reduce(combine, axes):
                (operand,) = node.inputs
                if combine != "add" and self.padding.is_ragged(*(operand.shape[k] for k in axes)):
                    raise Unliftable
                terms = self._masked(self._lifted(operand), operand.shape, axes)
                return self.emit(Reduce(combine, tuple(axis + 1 for axis in axes)), terms)
            case Scan(combine, axis) if not self.padding.is_ragged(value.shape[axis]):
                return self.emit(Scan(combine, axis + 1), self._lifted(node.inputs[0]))
            case MatMul() if value.dtype.itemsize > 2:
                return self._product(op, *node.inputs)
        if isinstance(op, WRITES):
            return self._store(node, self._lifted(node.inputs[0]), True)
        if isinstance(op, _POINTWISE):
            return self.emit(op, *(self._lifted(each, value.shape) for each in node.inputs))
        raise Unliftable

    def _iota(self, position: IndexMap) -> Value:
        lifted = self.padding.index_map(position)
        if lifted.symbols.isdisjoint(self._bound):
            return self.emit(Iota(lifted.shape, *lifted.index))
        (size,) = position.index
        for symbol, values in self._bound.items():
            if size == symbol.expr:
                return self.emit(View(IndexMap(lifted.shape, index_of(lifted.shape)[:1])), values)
        raise Unliftable

    def _product(self, op: MatMul, left: Value, right: Value) -> Value:
        """A plain sum of products, whose derivative guards each term as the loop's would have."""
        views = op.factors(left.shape, right.shape)
        terms = self.apply("multiply", *map(self._view, views, (left, right)))
        depth = len(views[0].shape) - 1
        return self.sum(self._masked(terms, views[0].shape, [depth]), (depth + 1,))

    # Reads

    def _all_trips(self, index_map: IndexMap, base: Value, is_lifted: bool) -> IndexMap:
        if is_lifted:
            return self.padding.lifted_map(index_map, base.shape)
        return self.padding.index_map(index_map)

    def _view(self, index_map: IndexMap, base: Value) -> Value:
        lifted = self._all_trips(index_map, base, base in self.lifted)
        table, indices = self._table(lifted)
        array = self.lifted.get(base) or self.mapped([base])[0]
        if (self.speculates or indices) and not stays_inside(table, array.shape):
            array, table = self._widened(array, table)
        view = self.emit(View(table), array)
        return self.emit(Gather(), view, *indices) if indices else view

    def _table(self, lifted: IndexMap) -> tuple[IndexMap, list[Value]]:
        """A view with an axis for each of the body's symbols in `lifted`, and each trip's row."""
        symbols = [symbol for symbol in self._bound if symbol in lifted.symbols]
        if not symbols:
            return lifted, []
        trip, *others = axes_of(lifted.shape)
        keys: list[Symbol] = [*([trip] if trip in symbols_in(*lifted.index) else []), *symbols]
        ranges = [self._range(key) for key in keys]
        shape = (*(high - low + 1 for low, high in ranges), *lifted.shape[1:])
        lows = [*(low for low, _ in ranges), *(0 for _ in others)]
        values = {key: at + low for key, at, low in zip([*keys, *others], index_of(shape), lows)}
        indices = [
            self._clamped(self.apply("subtract", self._bound[key], self._size(low)), high - low + 1)
            if key in symbols
            else self._trip_numbers((self.trips,))
            for key, (low, high) in zip(keys, ranges)
        ]
        return IndexMap(shape, tuple(substitute(at, values) for at in lifted.index)), indices

    def _range(self, symbol: Symbol) -> tuple[Size, Size]:
        if symbol.low is None or symbol.high is None:
            raise Unliftable
        if symbols_in(symbol.low, symbol.high) & {self.padding.counter, *self._bound}:
            raise Unliftable
        return symbol.low, symbol.high

    def _widened(self, array: Value, index_map: IndexMap) -> tuple[Value, IndexMap]:
        """`array` amid enough zeros for `index_map` to stay inside, and the map into that."""
        known = index_map.symbols | symbols_in(*array.shape)
        shape, fronts = [], []
        for at, extent in zip(index_map.index, array.shape):
            low, high = extreme(at, known, False), extreme(at, known, True)
            if low is None or high is None:
                raise Unliftable
            fronts.append(maximum(-low, 0))
            shape.append(fronts[-1] + maximum(high + 1, extent))

        def shifted(inner: IndexMap) -> IndexMap:
            return IndexMap(inner.shape, tuple(at + n for at, n in zip(inner.index, fronts)))

        zeros = self.full(ArrayType(array.dtype, tuple(shape)))
        place = shifted(IndexMap.identity(array.shape))
        return self.emit(Update(place), zeros, array), shifted(index_map)

    def _gather(self, base: Value, indices: Sequence[Value]) -> Value:
        if self.padding.is_ragged(*base.shape):
            raise Unliftable
        picks = [self._clamped(self._lifted(each), n) for each, n in zip(indices, base.shape)]
        if base in self.lifted:
            return self.emit(
                Gather(), self.lifted[base], self._trip_numbers(picks[0].shape), *picks
            )
        return self.emit(Gather(), *self.mapped([base]), *picks)

    def _trip_numbers(self, shape: Shape) -> Value:
        return self.emit(Iota(shape, index_of(shape)[0]))

    def _size(self, size: Size) -> Value:
        return self.emit(Iota((), size))

    def _clamped(self, indices: Value, extent: Size) -> Value:
        if not self.speculates:
            return indices
        if not provably_le(1, extent):
            raise Unliftable
        return self.apply("minimum", self.apply("maximum", indices, 0), self._size(extent - 1))

    # Stores

    def _store(self, node: Node, array: Value, is_lifted: bool) -> Value:
        """`array` after all trips' stores. It is lifted if each trip has its own."""
        op, (base, part, *indices) = node.op, node.inputs
        assert isinstance(op, WRITES)
        lifted = self._all_trips(op.index_map, base, is_lifted)
        table, rows = self._table(lifted)
        if (self.speculates or rows) and not stays_inside(table, array.shape):
            raise Unliftable
        parts, axes = self._lifted(part), range(len(part.shape))
        if isinstance(op, Update):
            mask = self._mask(part.shape, axes)
            # In state, the trips are known to store apart. Padding may still overlap.
            if rows or (mask and not is_injective(lifted, array.shape)):
                raise Unliftable
            if mask:
                parts = blended(self, mask, parts, self.emit(View(lifted), array))
            return self.emit(Update(lifted), array, parts)
        parts = self._masked(parts, part.shape, axes)
        if isinstance(op, Accumulate) and not rows:
            total = View(lifted).adjoint(self, Node(View(lifted), [array]), 0, parts, array)
            assert total
            return total
        if isinstance(op, Accumulate):
            return self.emit(Scatter(table, "add"), array, parts, *rows)
        if op.combine != "add" or rows or self.padding.is_ragged(*op.index_map.shape):
            raise Unliftable
        picks = [self._clamped(self._lifted(i), n) for i, n in zip(indices, op.index_map.shape)]
        if is_lifted or self.padding.counter in op.reads:
            op, picks = replace(op, index_map=lifted), [self._trip_numbers(picks[0].shape), *picks]
        return self.emit(op, array, parts, *picks)

    def _mask(self, shape: Shape, axes: Collection[int]) -> Value | None:
        """Which elements of a lifted value are not in the padding of `axes`."""
        box, mask = self.padding.shape(shape), None
        for axis in (axis for axis in axes if self.padding.is_ragged(shape[axis])):
            margin = self.padding.margin(shape[axis])
            holds = self.apply("greater_equal", self.emit(Iota(margin.shape, *margin.index)), 0)
            others = set(range(len(box))) - {0, 1 + axis}
            holds = self.emit(View(spreading(box, others)), holds)
            mask = self.apply("bitwise_and", mask, holds) if mask else holds
        return mask

    def _masked(self, lifted: Value, shape: Shape, axes: Collection[int]) -> Value:
        mask = self._mask(shape, axes)
        return self.apply("where", mask, lifted, 0) if mask else lifted

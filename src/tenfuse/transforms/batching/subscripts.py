"""Turns subscripts that vary among items into gathers and scatters, which have batching rules.

bind[s](label)
y = view[[] -> [s]](scores)     =>      y = gather(scores, label)
"""

from collections.abc import Sequence, Set

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Size, Symbol, slope, substitute, symbols_in
from tenfuse.ops import Accumulate, Bind, Gather, Iota, Scatter, View
from tenfuse.ops.movement import Indexed
from tenfuse.ops.operation import Operation
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.batching.variation import Variation, symbols_read


def gather_subscripts(graph: Graph, variation: Variation, new_symbol: NewSymbol) -> Graph:
    bound = (node.op.symbol for node in graph.walk() if isinstance(node.op, Bind))
    chosen = {symbol for symbol in bound if symbol in variation}
    chosen -= symbols_in(*(extent for value in graph.results for extent in value.shape))
    for node in graph.walk():
        chosen -= {symbol for symbol in symbols_read(node) & chosen if not _picks(node, symbol)}
    return _Gatherer(new_symbol, chosen).rewrite(graph) if chosen else graph


def _picks(node: Node, symbol: Symbol) -> bool:
    """Whether the node uses the symbol only as a number, or to pick one place along an axis."""
    shapes = [value.shape for value in (*node.inputs, *node.outputs)]
    if any(is_open(shape) or symbol in symbols_in(*shape) for shape in shapes):
        return False
    if isinstance(node.op, Iota):
        return not node.op.shape and slope(node.op.value, symbol) is not None
    if not isinstance(node.op, Indexed) or isinstance(node.op, Scatter):
        return False
    index_map = node.op.index_map
    places = [place for place in index_map.index if symbol in symbols_in(place)]
    return all(slope(p, symbol) and symbols_in(p) <= index_map.symbols for p in places)


class _Gatherer(DerivativeBuilder):
    def __init__(self, new_symbol: NewSymbol, chosen: Set[Symbol]) -> None:
        super().__init__(new_symbol)
        self.chosen = chosen
        self.numbers: dict[Symbol, Value] = {}

    def bind(self, symbol: Symbol, value: Value) -> None:
        if symbol in self.chosen:
            self.numbers[symbol] = value
        else:
            super().bind(symbol, value)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if self.chosen.isdisjoint(op.reads):
            return super().operation(node, op, inputs)
        if isinstance(op, Iota):
            return [self._number(op.value)]
        assert isinstance(op, Indexed)
        (base, *parts), index, shape = inputs, op.index_map.index, op.index_map.shape
        axes = [k for k, place in enumerate(index) if not self.chosen.isdisjoint(symbols_in(place))]
        whole = (*(base.shape[k] for k in axes), *shape)
        places, rest = index_of(whole)[: len(axes)], op.index_map.at(index_of(whole)[len(axes) :])
        all_places = IndexMap(
            whole, tuple({**dict(enumerate(rest)), **dict(zip(axes, places))}.values())
        )
        picks = [self._number(index[k]) for k in axes]
        if isinstance(op, View):
            return [self.emit(Gather(), self.emit(View(all_places), base), *picks)]
        combine = "add" if isinstance(op, Accumulate) else None
        return [self.emit(Scatter(all_places, combine), base, *parts, *picks)]

    def _number(self, size: Size) -> Value:
        symbols = sorted(self.chosen & symbols_in(size), key=lambda symbol: symbol.name)
        total = self.emit(Iota((), substitute(size, dict.fromkeys(symbols, 0))))
        for symbol in symbols:
            term = self.apply("multiply", self.numbers[symbol], slope(size, symbol) or 0)
            total = self.add(total, term)
        return total

"""Cuts a reverse sweep loose from its forward one, so that it can run in another program."""

from collections.abc import Sequence

from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.open_arrays import is_modest, is_open, padded_shape
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.ops import Bind, Cast, Constant, Elementwise, Empty, Iota, Update, View
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.autodiff.cut import minimum_cut
from tenfuse.transforms.autodiff.tape import bytes_of, part_of

# The operations that are recomputed, where that takes fewer bytes of residuals.
_CHEAP = (Cast, Constant, Elementwise, Empty, Iota, View)


def detach(forward: Graph, sweep: Graph, new_symbol: NewSymbol) -> tuple[list[Value], Graph, Graph]:
    """The residuals, a graph that takes them, and the sweep with its values from that graph.

    Small residuals are padded to fixed shapes, by nodes that are appended to `forward`.
    """
    saved, repeated = _cheapest(forward, sweep.captures())
    saver, loader = DerivativeBuilder(new_symbol), DerivativeBuilder(new_symbol)
    saver.region, residuals = forward, []

    def carried(residual: Value) -> Value:
        residuals.append(residual)
        loader.region.parameters.append(Value(residual.type, name=residual.name))
        return loader.region.parameters[-1]

    for symbol in _free_symbols([*repeated, *sweep.walk()], [*saved, *sweep.parameters]):
        loader.append(Bind(symbol), [carried(saver.emit(Iota((), symbol.expr)))])
    for value in saved:
        shape = padded_shape([value.shape], range(len(value.shape)))
        if shape == value.shape:
            loader.values[value] = carried(value)
            continue
        residual = value
        if is_modest(value.dtype, shape):
            blank = saver.emit(Empty(ArrayType(value.dtype, shape)))
            residual = saver.emit(Update(part_of(value)), blank, value)
        # The view gives it the sweep's own symbols, whatever sizes the other program knows it by.
        loader.values[value] = loader.emit(View(part_of(value)), carried(residual))
    loader.inline(Graph(nodes=repeated))
    restoring = loader.region
    return residuals, restoring, loader.rewrite(sweep)


def _cheapest(forward: Graph, needed: Sequence[Value]) -> tuple[list[Value], list[Node]]:
    """The values to save, and the nodes that make the rest of those needed from them."""
    cheap = {node for node in forward.nodes if isinstance(node.op, _CHEAP)}
    inputs: dict[Value, Sequence[Value] | None] = {}
    work = list(needed)
    while work:
        if (value := work.pop()) not in inputs:
            inputs[value] = value.node.inputs if value.node and value.node in cheap else None
            work += inputs[value] or ()
    costs = {value: bytes_of(value.type) + 1 for value in inputs if not is_open(value.shape)}
    cut = minimum_cut(needed, inputs, costs)
    wanted, repeated = set(needed) - cut, []
    for node in reversed(forward.nodes):
        if not wanted.isdisjoint(node.outputs):
            repeated.append(node)
            wanted.update(value for value in node.inputs if value not in cut)
    return [value for value in inputs if value in cut], repeated[::-1]


def _free_symbols(nodes: Sequence[Node], values: Sequence[Value]) -> list[Symbol]:
    """The symbols that are used and not defined, each after those in its own limits."""
    defined = {node.op.defines for node in nodes if node.op.defines}
    found = {*symbols_in(*(n for value in values for n in value.shape)), *defined}
    found.update(symbol for node in nodes for symbol in node.symbols)
    work = list(found)
    while work:
        symbol = work.pop()
        limits = symbols_in(*(n for n in (symbol.low, symbol.high) if n is not None)) - found
        found |= limits
        work += limits
    return sorted(found - defined, key=lambda symbol: (symbol.depth, symbol.name))

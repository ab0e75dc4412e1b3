"""Chooses upper bounds for the `Dim`s that have no `max`, since memory is planned ahead."""

import math
from collections.abc import Callable, Mapping

from tenfuse.capturing.signature import DEFAULT_BOUND, ProgramGraph, ProgramSignature
from tenfuse.ir.graph import Graph
from tenfuse.ir.sizes import Shape, Size, Symbol, interval, product, substitute, symbols_in
from tenfuse.ops import View
from tenfuse.tracing.placeholder import DimSymbol

MOST_ELEMENTS = 2**30
_MOST_INPUT_ELEMENTS = 2**36  # An input's reservation costs only address space until it is filled.
_BATCH_RATIO = 16  # A leading axis gets a bound this many times smaller than other axes.
_LEAST_BOUND = 16


def capture_bounded(
    captured: Callable[[ProgramSignature], ProgramGraph],
    least: Mapping[str, int] | None = None,
    most_elements: int = MOST_ELEMENTS,
) -> ProgramGraph:
    """Captures with the default bound, and again with smaller ones if an array could be too large.

    No array may have more than `most_elements`, unless that needs a bound below the one in `least`.
    """
    least = least or {}
    given = {name: max(bound, DEFAULT_BOUND) for name, bound in least.items()}
    graph = captured(ProgramSignature(bounds=given))
    batches = {graph.convention.dims[k].name for _, axis, k in graph.convention.axes if not axis}
    bounds: dict[Symbol, int] = {}

    def bound(symbol: DimSymbol) -> int:
        return bounds.get(symbol, int(symbol.interval[1]))

    def can_shrink(symbol: DimSymbol) -> bool:
        floor = max(least.get(symbol.dim.name, 0), _LEAST_BOUND, symbol.dim.min + 1)
        return symbol.dim.max is None and bound(symbol) // 2 >= floor

    def priority(symbol: DimSymbol) -> tuple[int, str]:
        return bound(symbol) * (_BATCH_RATIO if symbol.dim.name in batches else 1), symbol.name

    def narrowed(size: Size) -> Size:
        return substitute(size, {s: narrowed_symbol(s).expr for s in symbols_in(size)})

    def narrowed_symbol(symbol: Symbol) -> Symbol:
        """A size from data, such as a count of true elements, narrows with its upper bound."""
        limits = symbol.low, bounds.get(symbol, symbol.high)
        name = f"narrowed {symbol.name}"  # Caches compare symbols by name.
        return Symbol(name, *(None if n is None else narrowed(n) for n in limits))

    def planned(shape: Shape) -> float:
        """Memory is planned with each axis at its own largest size."""
        return math.prod(interval(narrowed(extent))[1] for extent in shape)

    def narrow(shapes: set[Shape], limit: int) -> None:
        for shape in sorted(shapes, key=lambda shape: (-planned(shape), repr(shape))):
            dims = _dims_behind(*shape)
            while any(map(can_shrink, dims)) and planned(shape) > limit:
                widest = max(filter(can_shrink, dims), key=priority)
                bounds[widest] = bound(widest) // 2

    narrow(_stored_shapes(graph), most_elements)
    narrow({array.extents for array in graph.inputs}, _MOST_INPUT_ELEMENTS)
    named = {s.dim.name: n for s, n in bounds.items() if isinstance(s, DimSymbol)}
    return captured(ProgramSignature(bounds=given | named)) if named else graph


def stored_sizes(graph: Graph) -> set[Size]:
    """The number of elements in each array that may need memory."""
    return set(map(product, _stored_shapes(graph)))


def _stored_shapes(graph: Graph) -> set[Shape]:
    nodes = (node for node in graph.walk() if not isinstance(node.op, View))
    values = [*graph.results, *(value for node in nodes for value in node.outputs)]
    return {value.shape for value in values}


def _dims_behind(*sizes: Size) -> set[DimSymbol]:
    """The `Dim`s in these sizes, and in the upper bounds of their other symbols."""
    symbols = symbols_in(*sizes)
    limits = [symbol.high for symbol in symbols if symbol.high is not None]
    dims = {symbol for symbol in symbols if isinstance(symbol, DimSymbol)}
    return dims | _dims_behind(*limits) if limits else dims

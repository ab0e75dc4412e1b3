"""Chooses limits for the `Dim`s that have none, since memory is planned ahead."""

from collections.abc import Callable, Mapping

from tenfuse.fake.placeholder import DimSymbol
from tenfuse.ir.graph import Graph
from tenfuse.ir.sizes import Size, Symbol, interval, product, substitute, symbols_in
from tenfuse.ops import View
from tenfuse.signature import DEFAULT_ROOM, ProgramGraph, Signature

MOST_ELEMENTS = 2**30
_MOST_INPUT_ELEMENTS = 2**36  # The room of an input takes only addresses, until it is filled.
_BATCH_SHARE = 16  # A leading axis gets this many times less room than a length or a width.
_LEAST_ROOM = 16


def fitting(
    captured: Callable[[Signature], ProgramGraph],
    least: Mapping[str, int] | None = None,
    most_elements: int = MOST_ELEMENTS,
) -> ProgramGraph:
    """Captures again with less room, but no less than `least`, if an array could be too large."""
    least = least or {}
    given = {name: max(room, DEFAULT_ROOM) for name, room in least.items()}
    graph = captured(Signature(rooms=given))
    batches = {graph.convention.dims[k].name for _, axis, k in graph.convention.axes if not axis}
    rooms: dict[Symbol, int] = {}

    def room(symbol: DimSymbol) -> int:
        return rooms.get(symbol, int(symbol.interval[1]))

    def can_shrink(symbol: DimSymbol) -> bool:
        floor = max(least.get(symbol.dim.name, 0), _LEAST_ROOM, symbol.dim.min + 1)
        return symbol.dim.max is None and room(symbol) // 2 >= floor

    def share(symbol: DimSymbol) -> tuple[int, str]:
        return room(symbol) * (_BATCH_SHARE if symbol.dim.name in batches else 1), symbol.name

    def narrow(sizes: set[Size], limit: int) -> None:
        for size in sorted(sizes, key=lambda size: (-interval(size)[1], repr(size))):
            dims = [symbol for symbol in symbols_in(size) if isinstance(symbol, DimSymbol)]
            while any(map(can_shrink, dims)) and interval(substitute(size, rooms))[1] > limit:
                widest = max(filter(can_shrink, dims), key=share)
                rooms[widest] = room(widest) // 2

    narrow(stored_sizes(graph), most_elements)
    narrow({product(array.extents) for array in graph.inputs}, _MOST_INPUT_ELEMENTS)
    named = {s.dim.name: n for s, n in rooms.items() if isinstance(s, DimSymbol)}
    return captured(Signature(rooms=given | named)) if named else graph


def stored_sizes(graph: Graph) -> set[Size]:
    """The number of elements in each array that may need memory."""
    nodes = (node for node in graph.walk() if not isinstance(node.op, View))
    values = [*graph.results, *(value for node in nodes for value in node.outputs)]
    return {product(value.shape) for value in values}

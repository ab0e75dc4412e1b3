"""Batches a whole graph: most nodes for all items at once, and spans of them in loops."""

from collections.abc import Sequence
from functools import partial

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape, Size, minimum
from tenfuse.ops import Empty, Loop, Update
from tenfuse.ops.operation import substitute_type
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.batching.planning import find_spans, has_small_items
from tenfuse.transforms.batching.subscripts import gather_subscripts
from tenfuse.transforms.batching.variation import Variation
from tenfuse.transforms.batching.vectoriser import Vectoriser


def batch(
    graph: Graph,
    in_axes: Sequence[int | None],
    out_axes: Sequence[int | None],
    size: Size,
    new_symbol: NewSymbol,
) -> Graph:
    """`graph` for `size` items, which lie along these axes of its parameters and its results.

    An axis of None is for a value that all items share. Results beyond `out_axes` are dropped.
    """
    graph = Graph(graph.parameters, graph.nodes, graph.results[: len(out_axes)])
    mapped = [x for x, axis in zip(graph.parameters, in_axes, strict=True) if axis is not None]
    graph = gather_subscripts(graph, Variation(graph, mapped), new_symbol)
    variation = Variation(graph, mapped)
    _require_stackable(graph, out_axes, variation)
    is_last = has_small_items(graph.nodes, variation, size)
    builder = Vectoriser(
        new_symbol, variation, size, is_last, partial(batch, new_symbol=new_symbol)
    )
    for old, axis in zip(graph.parameters, in_axes):
        shape = old.shape if axis is None else (*old.shape[:axis], size, *old.shape[axis:])
        new = Value(ArrayType(old.dtype, shape), name=old.name)
        builder.region.parameters.append(new)
        builder.values[old] = new if axis is None else builder.restored(new, axis)
    done = 0
    for start, stop, chunk in find_spans(graph, variation, size, is_last):
        builder.inline(Graph(nodes=graph.nodes[done:start]))
        later = set(Graph(nodes=graph.nodes[stop:], results=graph.results).captures())
        _span(builder, graph.nodes[start:stop], later, chunk)
        done = stop
    builder.inline(Graph(nodes=graph.nodes[done:]))
    for old, axis in zip(graph.results, out_axes):
        result = builder.operand(old)
        builder.region.results.append(result.value if axis is None else builder.along(result, axis))
    return builder.region


def _require_stackable(graph: Graph, out_axes: Sequence[int | None], variation: Variation) -> None:
    for result, axis in zip(graph.results, out_axes):
        place = f", from {result.node.source}," if result.node and result.node.source else ""
        if variation.is_ragged(result):
            raise UnsupportedError(
                f"the shape of a result{place} depends on the item, so vmap cannot stack it: give "
                "it a fixed shape, as with np.where in place of a mask"
            )
        if axis is None and result in variation:
            raise ValueError(f"out_axes is None for a result{place} that differs among the items")


def _span(builder: Vectoriser, nodes: Sequence[Node], later: set[Value], chunk: int) -> None:
    """Computes what items share, and then the rest in a loop. Later nodes use `later`."""
    variation = builder.variation
    # A blank array is no reason to keep one for every item.
    blanks = [
        value.node
        for value in Graph(nodes=[*nodes]).captures()
        if value.node and isinstance(value.node.op, Empty) and value not in variation
    ]
    shared = _SharedPart(builder)
    shared.inline(Graph(nodes=[*nodes]))
    own = [*blanks, *filter(variation.touches, nodes)]
    outputs = [x for node in nodes for x in node.outputs if x in later and x in variation]
    builder.source = nodes[0].source
    stacks = (
        builder.in_turn(own, outputs) if chunk == 1 else _in_chunks(builder, own, outputs, chunk)
    )
    builder.replace(outputs, stacks)


def _in_chunks(
    builder: Vectoriser, nodes: list[Node], outputs: list[Value], chunk: int
) -> list[Value]:
    """The last chunk is filled up with copies of the last item."""
    size, count = builder.size, (builder.size + chunk - 1) // chunk
    span = Graph(nodes=nodes, results=outputs)

    def window(item: Shape, start: Size, last: Size | None = None) -> IndexMap:
        which, within = inner.split(item)
        which = start + which if last is None else minimum(start + which, last)
        return IndexMap(inner.shape(item), (*within, which))

    def step(trip: Size, *stacks: Value) -> list[Value]:
        inner.region, inner.source, inner.sizes = builder.region, builder.source, {**builder.sizes}
        for old in span.captures():
            value, is_batched, shape = builder.operand(old)
            if is_batched:
                value = inner.view(window(shape, trip * chunk, size - 1), value)
            inner.values[old] = value
        results = inner.inline(span)
        places = (Update(window(result.shape[:-1], trip * chunk)) for result in results)
        return [*map(inner.emit, places, stacks, results)]

    inner = Vectoriser(builder.new_symbol, builder.variation, chunk, True, builder.batch_graph)
    items = [substitute_type(output.type, builder.sizes) for output in outputs]
    blanks = [
        builder.emit(Empty(ArrayType(dtype, (*shape, count * chunk)))) for dtype, shape in items
    ]
    stacks = builder.repeat(count, blanks, step)
    return [
        builder.view(IndexMap.identity(builder.shape(item.shape)), stack)
        for item, stack in zip(items, stacks)
    ]


class _SharedPart(DerivativeBuilder):
    """Copies into `builder` only what is the same for all items, from loops and branches too."""

    def __init__(self, builder: Vectoriser) -> None:
        super().__init__(builder.new_symbol)
        self.region, self.values, self.sizes = builder.region, builder.values, builder.sizes
        self.variation = builder.variation

    def visit(self, node: Node) -> None:
        if node not in self.variation:
            super().visit(node)

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        super().loop(node, op, [k for k in slots if node.outputs[k] not in self.variation])

    def branch(self, node: Node, slots: Sequence[int]) -> None:
        super().branch(node, [k for k in slots if node.outputs[k] not in self.variation])

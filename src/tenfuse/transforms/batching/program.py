"""Batches a whole graph: most nodes for all items at once, and spans of them in loops."""

from collections.abc import Sequence
from functools import partial

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, minimum, provably_le
from tenfuse.ops import Empty, Loop, Update
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.batching.planning import find_spans, has_small_items
from tenfuse.transforms.batching.subscripts import gather_subscripts
from tenfuse.transforms.batching.variation import Variation
from tenfuse.transforms.batching.vectoriser import Vectoriser, is_blank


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
    outputs = [x for node in nodes for x in node.outputs if x in later and x in variation]
    # An empty batch has no item to fill a chunk with, so it needs the loop.
    if chunk > 1 and provably_le(1, builder.size) and provably_le(builder.size, chunk):
        inner = _chunk(builder, nodes, chunk, 0)
        builder.sizes |= inner.sizes
        builder.values |= {old: new for old, new in inner.values.items() if old not in variation}
        stacks: Sequence[Value] = inner.mapped(outputs)
    else:
        _SharedPart(builder).inline(Graph(nodes=[*nodes]))
        # Each trip makes its own blank arrays, which it would otherwise have to copy.
        used = (
            x
            for x in Graph(nodes=[*filter(variation.touches, nodes)]).captures()
            if x not in variation
        )
        own = [*(x.node for x in used if x.node and is_blank(x)), *filter(variation.touches, nodes)]
        builder.source = nodes[0].source
        stacks = (
            builder.in_turn(own, outputs)
            if chunk == 1
            else _in_chunks(builder, own, outputs, chunk)
        )
    for old, stack in zip(outputs, stacks):
        in_use = IndexMap.identity(builder.shape(builder.operand(old).shape))
        builder.replace([old], [builder.view(in_use, stack)])


def _chunk(builder: Vectoriser, nodes: Sequence[Node], chunk: int, start: Size) -> Vectoriser:
    """Computes the items from `start` on. Copies of the last one fill up the last chunk."""
    inner = Vectoriser(builder.new_symbol, builder.variation, chunk, True, builder.batch_graph)
    inner.region, inner.source, inner.sizes = builder.region, builder.source, {**builder.sizes}
    for old in Graph(nodes=[*nodes]).captures():
        value, is_batched, shape = builder.operand(old)
        if is_batched:
            which, within = inner.split(shape)
            index = (*within, minimum(start + which, builder.size - 1))
            value = inner.view(IndexMap(inner.shape(shape), index), value)
        inner.values[old] = value
    inner.inline(Graph(nodes=[*nodes]))
    return inner


def _in_chunks(
    builder: Vectoriser, nodes: list[Node], outputs: list[Value], chunk: int
) -> Sequence[Value]:
    def step(trip: Size, *stacks: Value) -> list[Value]:
        inner, updated = _chunk(builder, nodes, chunk, trip * chunk), []
        for stack, part in zip(stacks, inner.mapped(outputs)):
            *within, which = index_of(part.shape)
            place = IndexMap(part.shape, (*within, trip * chunk + which))
            updated.append(builder.emit(Update(place), stack, part))
        return updated

    count = (builder.size + chunk - 1) // chunk
    types = (ArrayType(x.dtype, (*builder.operand(x).shape, count * chunk)) for x in outputs)
    return builder.repeat(count, [builder.emit(Empty(type_)) for type_ in types], step)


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

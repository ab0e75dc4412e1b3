"""Decides where the batch axis lies, and which nodes take the items one or a few at a time.

A *span* is a stretch of nodes that goes into one loop over the batch. Irregular nodes need one. The
program's own loops gain from one: threads share its trips, and a tape lasts for only one of them.
So do *bulky* temporaries, which would take too much memory for all items at once.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenfuse.cost_model.batching import (
    CHUNK_ITEMS,
    CHUNK_MULTIPLE,
    MAX_BATCHED_TEMPORARY,
    MIN_BULKY_ITEM,
    MIN_BULKY_RATIO,
    MIN_ITEM_ROW,
    MIN_SHARED_MATRIX,
)
from tenfuse.cost_model.fixed import UNBOUNDED_ESTIMATE
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Size
from tenfuse.ops import (
    Accumulate,
    Cast,
    Contraction,
    Custom,
    Elementwise,
    Loop,
    MatMulNoNan,
    MulNoNan,
    Scatter,
    Update,
    View,
)
from tenfuse.transforms.batching.variation import (
    Name,
    Variation,
    has_visible_effects,
    symbols_read,
    within,
)


class Span(NamedTuple):
    start: int
    stop: int
    chunk: int  # How many items a trip takes.


def has_small_items(nodes: Sequence[Node], variation: Variation, size: Size) -> bool:
    """Whether most of the work is on rows that fill vectors less well than the batch does."""
    balance = 0
    for value, times in _computed(nodes, variation, 1):
        row = next((n for n in map(estimate, reversed(value.shape)) if n != 1), 1)
        is_small = row < min(MIN_ITEM_ROW, estimate(size))
        balance += (1 if is_small else -1) * times * estimated_count(value.shape)
    return balance > 0


def _computed(
    nodes: Sequence[Node], variation: Variation, times: int
) -> Iterator[tuple[Value, int]]:
    """The varying values that take work, and how often each does."""
    for node in nodes:
        trips = 1
        if isinstance(node.op, Loop):
            trips = UNBOUNDED_ESTIMATE if node.op.trips is None else estimate(node.op.trips)
        for region in node.regions:
            yield from _computed(region.nodes, variation, times * trips)
        if node in variation and not (node.regions or isinstance(node.op, View | Custom)):
            is_store = isinstance(node.op, Update | Accumulate | Scatter)
            values = node.inputs[1:2] if is_store else node.outputs
            yield from ((value, times) for value in values if not is_open(value.shape))


def find_spans(graph: Graph, variation: Variation, size: Size, is_last: bool) -> list[Span]:
    nodes, bulky = graph.nodes, _bulky_values(graph, variation, size)
    irregular = {k for k, node in enumerate(nodes) if variation.is_irregular(node)}
    irregular |= {k for k, node in enumerate(nodes) if not bulky.isdisjoint(node.outputs)}
    if irregular or not is_last:  # An open array grows along its first axis.
        irregular |= {k for k, node in enumerate(nodes) if _has_open_arrays(node, variation)}
    lasts = {name: k for k, node in enumerate(nodes) for name in _names_read(node)}
    kept = {
        k: [*_unstackable(nodes[k], variation), *bulky & {*nodes[k].outputs}] for k in irregular
    }
    spans = [Span(k, 1 + max([k, *(lasts.get(name, k) for name in kept[k])]), 1) for k in kept]
    ordered = [k for k, node in enumerate(nodes) if _loops_or_acts(node, variation)]
    if ordered and (chunk := _chunk(nodes[ordered[0] : ordered[-1] + 1], variation, size, is_last)):
        spans.append(_widened(Span(ordered[0], ordered[-1] + 1, chunk), nodes, variation))
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start < merged[-1].stop:
            last = merged.pop()
            span = Span(last.start, max(last.stop, span.stop), 1)
        merged.append(span)
    return merged


def _bulky_values(graph: Graph, variation: Variation, size: Size) -> set[Value]:
    """None, if they would all fuse into their readers and so take no memory."""

    def varying(values: Sequence[Value]) -> dict[Value, int]:
        return {
            x: estimated_count(x.shape) for x in values if x in variation and not is_open(x.shape)
        }

    ends = max(varying([*graph.parameters, *graph.results]).values(), default=0)
    least = max(
        MIN_BULKY_ITEM, MIN_BULKY_RATIO * ends, MAX_BATCHED_TEMPORARY // max(estimate(size), 1)
    )
    made = varying([x for node in graph.nodes for x in node.outputs])
    # Vectors stay batched, so that their products with a shared matrix are one matrix product.
    found = {x for x, count in made.items() if count > max([least, *map(estimate, x.shape)])}
    readers = Counter(x for node in graph.nodes for x in found.intersection(node.operands()))

    def is_stored(value: Value) -> bool:
        assert value.node
        if isinstance(value.node.op, Elementwise | Cast | MulNoNan):
            return readers[value] > 1
        return not isinstance(value.node.op, View)

    return found if any(map(is_stored, found)) else set()


def _widened(span: Span, nodes: Sequence[Node], variation: Variation) -> Span:
    """The span with all the nodes that make and use its open arrays."""
    held = [k for k, node in enumerate(nodes) if _has_open_arrays(node, variation)]
    return Span(min([span.start, *held]), max([span.stop, *(k + 1 for k in held)]), span.chunk)


def _chunk(nodes: Sequence[Node], variation: Variation, size: Size, is_last: bool) -> int | None:
    """How many items at a time suit nodes that have loops, or None for all."""
    if any(map(variation.is_irregular, nodes)):
        return 1
    if any(_shares_a_matrix(inner, variation) for node in nodes for inner in within(node)):
        return None
    if not is_last:
        return 1
    count = estimate(size)
    if count <= CHUNK_MULTIPLE:  # One chunk, since a part of a vector is slow to store.
        chunk = CHUNK_MULTIPLE // 2 if 2 * count <= CHUNK_MULTIPLE else CHUNK_MULTIPLE
        return None if size == chunk else chunk
    halves = -(-count // (2 * CHUNK_MULTIPLE)) * CHUNK_MULTIPLE
    choices = range(CHUNK_ITEMS // 2, min(2 * CHUNK_ITEMS, halves + 1), CHUNK_MULTIPLE)
    exact = [n for n in choices if size == count and count % n == 0]
    return min(exact, key=lambda n: abs(n - CHUNK_ITEMS), default=min(CHUNK_ITEMS, halves))


def _shares_a_matrix(node: Node, variation: Variation) -> bool:
    is_product = isinstance(node.op, Contraction | MatMulNoNan) and node in variation
    shared = (value for value in node.inputs if value not in variation)
    return is_product and any(
        estimated_count(x.shape) >= MIN_SHARED_MATRIX and min(map(estimate, x.shape[-2:])) > 1
        for x in shared
    )


def _loops_or_acts(node: Node, variation: Variation) -> bool:
    loops = any(isinstance(each.op, Loop) and variation.touches(each) for each in within(node))
    return loops or has_visible_effects(Graph(nodes=[node]))


def _has_open_arrays(node: Node, variation: Variation) -> bool:
    values = (x for each in within(node) for x in (*each.inputs, *each.outputs))
    return any(is_open(value.shape) and value in variation for value in values)


def _names_read(node: Node) -> set[Name]:
    inner = within(node)
    return {*node.operands(), *(symbol for each in inner for symbol in symbols_read(each))}


def _unstackable(node: Node, variation: Variation) -> list[Name]:
    """What the node defines, and no batched value can hold."""
    names: list[Name] = [x for x in node.outputs if is_open(x.shape) or variation.is_ragged(x)]
    names += [node.op.defines] if node.op.defines and not node.regions else []
    return [name for name in names if name in variation]

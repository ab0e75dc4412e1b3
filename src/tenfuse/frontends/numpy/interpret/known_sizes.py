"""Tells whether unrolling a loop would fix the sizes of its arrays, as in the stages of an FFT."""

from collections.abc import Sequence

from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND
from tenfuse.ir.graph import Graph, Value
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.ops import Bind, Cast, Constant, Elementwise, Iota


def unrolling_fixes_sizes(
    body: Graph, counter: Symbol, operands: Sequence[Value], is_counted: bool
) -> bool:
    """Whether an unbounded size follows from the trip alone, and so does the end of the loop.

    `operands` are the loop's. One that `is_counted` has a known number of trips.
    """
    starts, ends = (dict(zip(body.parameters, each[1:])) for each in (operands, body.results))
    state = {parameter for parameter, start in starts.items() if _is_number(start)}
    while True:
        known = _known(body, {counter, *state})
        if all(ends[parameter] in known for parameter in state):
            break
        state = {parameter for parameter in state if ends[parameter] in known}
    sizes = symbols_in(*(n for node in body.walk() for value in node.outputs for n in value.shape))
    unbounded = {size for size in sizes if size.interval[1] >= MAX_CREDIBLE_BOUND}
    return (is_counted or body.results[0] in known) and not known.isdisjoint(unbounded)


def follows_from(value: Value, numbers: set[Value]) -> bool:
    """Whether `value` is computed from `numbers` and constants alone."""
    waiting, seen = [value], set(numbers)
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            if not value.node or value.node.has_effect or value.node.symbols:
                return False
            waiting += value.node.inputs
            waiting += (x for region in value.node.regions for x in region.captures())
    return True


def _is_number(value: Value) -> bool:
    return not value.shape and value.node is not None and isinstance(value.node.op, Constant)


def _known(body: Graph, given: set[Value | Symbol]) -> set[Value | Symbol]:
    """The numbers that Python would compute by itself, if it had those that are `given`."""
    known = given.union(filter(_is_number, body.captures()))
    for node in body.nodes:
        is_arithmetic = isinstance(node.op, Bind | Cast | Constant | Elementwise | Iota)
        if is_arithmetic and known.issuperset([*node.inputs, *node.symbols]):
            known.update(value for value in node.outputs if not value.shape)
            known.update([node.op.defines] if node.op.defines else [])
    return known

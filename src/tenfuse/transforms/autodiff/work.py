"""How little a loop may do. What its reverse saves must be in proportion even to that.

A size that data sets anew in each trip, such as the length of a sparse row, is often far below its
bound. It is taken to be small here.
"""

import math
from collections.abc import Iterable, Set

from tenfuse.cost_model.tapes import FEW
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Graph, Node
from tenfuse.ir.sizes import Size, Symbol, symbols_in
from tenfuse.ops import Accumulate, Bind, Empty, Gather, Length, Loop, Scatter, Update, View
from tenfuse.transforms.autodiff.trips import may_stop


def set_by_data(region: Graph) -> set[Symbol]:
    """The symbols that get their values, or their limits, from data in `region`."""
    found: set[Symbol] = set()
    for node in region.walk():
        if isinstance(node.op, Bind):
            found.add(node.op.symbol)
        elif isinstance(node.op, Loop) and (may_stop(node) or found & node.op.reads):
            found.add(node.op.counter)
    return found


def least_count(shape: Iterable[Size], unsure: Set[Symbol]) -> int:
    return math.prod(
        estimate(n) if unsure.isdisjoint(symbols_in(n)) else min(estimate(n), FEW) for n in shape
    )


def least_trips(loop: Node, unsure: Set[Symbol]) -> int:
    assert isinstance(loop.op, Loop)
    trips = FEW if loop.op.trips is None else max(least_count([loop.op.trips], unsure), 1)
    return min(trips, FEW) if loop.op.counter in unsure else trips


def least_work(region: Graph, unsure: Set[Symbol]) -> int:
    """The elements that a run of `region` handles."""
    return sum(_least_work(node, unsure) for node in region.nodes)


def _least_work(node: Node, unsure: Set[Symbol]) -> int:
    match node.op:
        case Loop():
            return least_trips(node, unsure) * least_work(node.regions[0], unsure)
        case _ if node.regions:
            return max(least_work(arm, unsure) for arm in node.regions)
        case View() | Empty() | Length():
            return 0
        case Update() | Accumulate() | Scatter():
            handled = node.inputs[1:]
        case Gather():
            handled = node.outputs
        case _:
            handled = (*node.inputs, *node.outputs)
    return max((least_count(value.shape, unsure) for value in handled), default=0)

"""Graph to graph: the passes, in order. None changes the graph that it is given."""

import os
import sys
import time
from collections.abc import Callable

from tenfuse.ir.graph import Graph
from tenfuse.ir.verify import verify
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.invariants import hoist_invariants
from tenfuse.passes.simplify import simplify

__all__ = ["optimise"]

_PASSES = (simplify, remove_dead_code)
# What leaves a loop can merge with what is outside it, and can show state to be unchanged.
_REGION_PASSES = (hoist_invariants, simplify, remove_dead_code)


def optimise(graph: Graph) -> Graph:
    """A graph with the same parameters that computes exactly the same."""
    has_regions = any(node.regions for node in graph.nodes)
    for run in _PASSES + _REGION_PASSES * has_regions:
        graph = _debug(run, graph) if os.environ.get("TENFUSE_DEBUG") else run(graph)
    return graph


def _debug(run: Callable[[Graph], Graph], graph: Graph) -> Graph:
    verify(graph)
    start = time.perf_counter()
    graph = run(graph)
    milliseconds = 1000 * (time.perf_counter() - start)
    print(f"tenfuse: {run.__name__} took {milliseconds:.1f} ms\n{graph}", file=sys.stderr)
    verify(graph)
    return graph

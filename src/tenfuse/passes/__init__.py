"""Graph to graph: the passes, in order. None changes the graph that it is given."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

from tenfuse.ir.graph import Graph
from tenfuse.ir.verify import verify
from tenfuse.ops import (
    Accumulate,
    Branch,
    Custom,
    Loop,
    MatMul,
    MatMulNoNan,
    MulNoNan,
    StopGradient,
)
from tenfuse.passes.attention import find_attention
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.derivatives import drop_derivative_rules, expand_derivatives
from tenfuse.passes.invariants import hoist_invariants
from tenfuse.passes.simplify import simplify

__all__ = ["optimise", "tidy"]

_Pass: TypeAlias = Callable[[Graph], Graph]


def optimise(graph: Graph) -> Graph:
    """A graph of primitives alone, with the same parameters, that computes the same.

    Only within attention may it round differently.
    """
    for run in _passes(graph, keep_rules=False, keep_derivatives=False):
        graph = _debug(run, graph) if os.environ.get("TENFUSE_DEBUG") else run(graph)
    return graph


def tidy(graph: Graph, keep_rules: bool = False) -> Graph:
    """The same for reading or, with `keep_rules`, for differentiating. `graph` may be a region."""
    for run in _passes(graph, keep_rules, keep_derivatives=True):
        graph = run(graph)
    return graph


def _passes(graph: Graph, keep_rules: bool, keep_derivatives: bool) -> Iterator[_Pass]:
    kinds = {type(node.op) for node in graph.walk()}
    if kinds & {Custom, StopGradient} and not keep_rules:
        yield drop_derivative_rules
    yield from (simplify, remove_dead_code)
    if kinds & {Accumulate, MulNoNan, MatMulNoNan} and not keep_derivatives:
        yield from (expand_derivatives, simplify, remove_dead_code)
    if kinds & {Loop, Branch}:
        # What leaves a loop can merge with what is outside it, and can show state to be unchanged.
        yield from (hoist_invariants, simplify, remove_dead_code)
    if MatMul in kinds and not keep_derivatives:
        yield find_attention


def _debug(run: _Pass, graph: Graph) -> Graph:
    verify(graph)
    start = time.perf_counter()
    graph = run(graph)
    milliseconds = 1000 * (time.perf_counter() - start)
    print(f"tenfuse: {run.__name__} took {milliseconds:.1f} ms\n{graph}", file=sys.stderr)
    verify(graph)
    return graph

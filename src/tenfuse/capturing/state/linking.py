"""Joins the captures of a program's phases into one graph, which branches on the phase."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tenfuse.capturing.signature import ProgramGraph
from tenfuse.capturing.state.hidden import HiddenParameters
from tenfuse.capturing.state.in_place import build_in_place
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.phases import StateSize
from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND
from tenfuse.decompositions import core_decompositions
from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.regions import branch
from tenfuse.errors import UnsupportedError
from tenfuse.ir.estimates import estimate, usual_interval
from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.sizes import Size, Symbol, maximum, substitute, symbols_in
from tenfuse.ops import Bind
from tenfuse.ops.operation import substitute_type
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import Trace, current_trace


def link(
    graphs: Mapping[int, ProgramGraph],
    hidden: HiddenParameters,
    following: Mapping[StateSize, Sequence[Size]],
) -> ProgramGraph:
    """`following` has the values that calls leave for each size of the state."""
    first = graphs[0]
    if any(graph.returned.tree != first.returned.tree for graph in graphs.values()):
        raise UnsupportedError("what the program returns, besides arrays, depends on its state")
    known = {*following, *symbols_in(*(n for x in first.parameters for n in x.shape))}
    needs = {
        capacity: need
        for size, values in following.items()
        if (capacity := hidden.capacities.get(size.expr))
        and (need := _greatest([size.expr, *values], known)) is not None
    }
    tuned: dict[Symbol, Size] = {size: _tuned(size, values) for size, values in following.items()}
    sizes = {**tuned, **{capacity: substitute(need, tuned) for capacity, need in needs.items()}}
    counters = {hidden.counter(size.expr): size for size in following}
    state = {
        old: Value(substitute_type(old.type, sizes), name=old.name)
        for old in (hidden.phase, *counters, *hidden.arrays.values())
    }
    phases = {n: build_in_place(graph, hidden.stores, needs) for n, graph in graphs.items()}
    with Trace(core_decompositions()).active():
        whole = _joined(phases, first.parameters, state, hidden.phase, sizes)
    symbols = {state[counter]: symbols_in(tuned[size]) for counter, size in counters.items()}
    whole, live = _without_dead_state(whole, [*state.values()], symbols)
    kept = [old for old in state if state[old] in live]
    for old in kept:
        if not symbols_in(*old.shape) <= needs.keys():
            raise StateError([str(old.name)], "only data decides how large that becomes")
        if hidden.paths.get(old) in hidden.overwritten:
            raise StateError([str(old.name)], "it shares memory that is written in place")
    counted = [old for old in kept if old in counters]
    carriers = [
        Value(ArrayType(np.dtype(np.uint8), (tuned[counters[old]], 0)), name=counters[old].name)
        for old in counted
    ]
    shared = [graph.convention.shared for graph in graphs.values()]
    convention = replace(
        first.convention,
        shared=[base for base in shared[0] if all(base in others for others in shared)],
        counters=list(map(kept.index, counted)),
    )
    lows = {old: np.array(size.low, old.dtype) for old, size in counters.items()}
    given = lows | hidden.initial
    blank = (np.zeros([n if isinstance(n, int) else 0 for n in x.shape], x.dtype) for x in kept)
    return ProgramGraph(
        [*first.parameters, *map(state.__getitem__, kept), *carriers],
        whole.nodes,
        whole.results,
        whole.writes,
        convention,
        first.inputs,
        first.returned._replace(arrays=list(map(FakeArray.holding, whole.results))),
        list(map(given.get, kept, blank)),
    )


def _greatest(sizes: Sequence[Size], known: set[Symbol]) -> Size | None:
    """A limit on all of the `sizes` that a call can work out before it begins."""
    limits = [extreme(size, known, greatest=True) for size in sizes]
    useful = [n for n in limits if n is not None and usual_interval(n)[1] < MAX_CREDIBLE_BOUND]
    return reduce(maximum, useful) if len(useful) == len(sizes) else None


def _tuned(size: StateSize, values: Sequence[Size]) -> Size:
    """The same symbol, with the typical value that calls leave in it."""
    typical = max((estimate(n) for n in values if n != size.expr), default=size.dim.min)
    return StateSize(size.name, size.dim.min, typical).expr


class _Inliner(Rewriter):
    """Each capture has numbered its symbols from zero, so they get new names."""

    def symbol_like(self, symbol: Symbol, low: Size | None, high: Size | None) -> Symbol:
        return current_trace().symbol(low, high)


def _joined(
    phases: Mapping[int, Graph],
    arguments: Sequence[Value],
    state: Mapping[Value, Value],
    phase: Value,
    sizes: Mapping[Symbol, Size],
) -> Graph:
    trace = current_trace()
    renamed = {n: {**dict(zip(g.parameters, arguments)), **state} for n, g in phases.items()}
    written = list({renamed[n][p]: None for n, graph in phases.items() for p in graph.writes})

    def inlined(number: int) -> list[Array]:
        inliner, graph = _Inliner(), phases[number]
        inliner.region, inliner.values = trace.region, dict(renamed[number])
        inliner.sizes = dict(sizes)
        results = inliner.inline(graph)
        writes = dict(zip(*(inliner.mapped([*x]) for x in (graph.writes, graph.writes.values()))))
        return list(map(FakeArray.holding, [*results, *(writes.get(p, p) for p in written)]))

    def one_of(number: int, *others: int) -> list[Array]:
        if not others:
            return inlined(number)
        is_this = FakeArray.holding(state[phase]) == number
        return branch(is_this, partial(inlined, number), partial(one_of, *others))

    values, count = [x.value for x in one_of(*phases)], len(phases[0].results)
    return Graph([], trace.graph.nodes, values[:count], dict(zip(written, values[count:])))


def _without_dead_state(
    graph: Graph, state: Sequence[Value], counters: Mapping[Value, frozenset[Symbol]]
) -> tuple[Graph, set[Value]]:
    """The graph without its writes to state that no call reads, and the state that is left."""
    live: set[Value] = set()
    while True:
        dead = set(state) - live
        writes = {p: final for p, final in graph.writes.items() if p not in dead}
        pruned = remove_dead_code(replace(graph, writes=writes))
        read = {*pruned.captures(), *writes.values()}.intersection(state) | live
        binds = (node.op.symbol for node in pruned.walk() if isinstance(node.op, Bind))
        limits = (n for symbol in binds for n in (symbol.low, symbol.high) if n is not None)
        symbols = symbols_in(*limits, *(n for x in read for n in x.shape))
        symbols = symbols.union(*(node.symbols for node in pruned.walk()))
        read |= {counter for counter, own in counters.items() if own <= symbols}
        if read == live:
            return pruned, live
        live = read

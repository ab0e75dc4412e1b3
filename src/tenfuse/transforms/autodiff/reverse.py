"""Reverse mode: the program, and then the adjoints of its nodes, last first."""

from collections.abc import Sequence
from typing import TypeAlias

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Bitcast, Custom, Loop
from tenfuse.ops.calculus import ReversedLine
from tenfuse.ops.operation import Operation, is_inexact
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.autodiff.gathers import expose_bases, scatter_add
from tenfuse.transforms.autodiff.intact import find_homes
from tenfuse.transforms.autodiff.preparation import prepare
from tenfuse.transforms.autodiff.regions import RegionLinker
from tenfuse.transforms.autodiff.tape import bytes_of
from tenfuse.transforms.autodiff.work import least_trips, set_by_data

_Adjoints: TypeAlias = dict[Value, Value]  # A value that is absent has an adjoint of zeros.


def vjp(
    graph: Graph,
    wrt: Sequence[int],
    new_symbol: NewSymbol,
    checkpoint: bool = False,
    count: int | None = None,
) -> Graph:
    """`(*parameters, *seeds) -> (*results, *adjoints)`.

    There is a seed for each result, or for the first `count`, and an adjoint for each parameter
    whose position is in `wrt`.
    """
    forward, sweep = sweeps(graph, wrt, new_symbol, checkpoint, count)
    return Graph(
        forward.parameters + sweep.parameters,
        forward.nodes + sweep.nodes,
        forward.results + sweep.results,
    )


def sweeps(
    graph: Graph, wrt: Sequence[int], new_symbol: NewSymbol, checkpoint: bool, count: int | None
) -> tuple[Graph, Graph]:
    """The two halves of `vjp`. The second, from seeds to adjoints, uses the first one's values."""
    forward, active = prepare(graph, wrt, count, new_symbol, checkpoint)
    sweeper = _ReverseMode(new_symbol, forward, active)
    sweep = sweeper.region
    sweep.parameters = [Value(result.type) for result in forward.results[:count]]
    adjoints = sweeper.sweep(forward, {}, forward.results[:count], sweep.parameters)
    sweep.results = sweeper.totals(adjoints, [graph.parameters[k] for k in wrt])
    return forward, sweep


class _ReverseMode(DerivativeBuilder):
    """Appends the reverse sweep to `region`, and changes the forward one to save what it needs."""

    def __init__(self, new_symbol: NewSymbol, forward: Graph, active: set[Value]) -> None:
        super().__init__(new_symbol)
        self.active, self.bases = active, expose_bases(forward, active)
        self.homes = find_homes(forward)
        self.unsure: set[Symbol] = set()  # The sizes that data sets inside loops.
        self.runs = 1  # How often the region that is being swept runs, at the least.
        self.versions: dict[Value, int] = {}  # How often each value inside a loop is made.

    def sweep(
        self,
        forward: Graph,
        adjoints: _Adjoints,
        results: Sequence[Value],
        seeds: Sequence[Value | None],
    ) -> _Adjoints:
        source = self.source
        self._give(adjoints, results, seeds)
        for position, node in reversed(list(enumerate(forward.nodes))):
            seeds = [adjoints.pop(value, None) for value in node.outputs]
            if not any(seeds):
                continue
            self.source = node.source and ReversedLine(*node.source)
            if node.regions:
                linker = RegionLinker(self, node, self._outer_cost, self.homes)
                (self._loop if isinstance(node.op, Loop) else self._branch)(linker, adjoints, seeds)
                forward.nodes[position : position + 1] = [
                    *linker.before.region.nodes,
                    node,
                    *linker.after.region.nodes,
                ]
            elif isinstance(node.op, Custom):
                self._custom(node, node.op, adjoints, seeds)
            elif node in self.bases:
                self._gather(node, adjoints, next(filter(None, seeds)))
            else:
                self._operation(node, adjoints, next(filter(None, seeds)))
        self.source = source
        return adjoints

    def totals(self, adjoints: _Adjoints, values: Sequence[Value]) -> list[Value]:
        return [adjoints.get(value) or self.full(value.type) for value in values]

    def _set(self, adjoints: _Adjoints, value: Value, total: Value) -> None:
        adjoints[value] = total
        self.suggest(total, _name_for(value))

    def _give(
        self, adjoints: _Adjoints, values: Sequence[Value], parts: Sequence[Value | None]
    ) -> None:
        for value, part in zip(values, parts, strict=True):
            if part and value in self.active and is_inexact(value):
                self._set(adjoints, value, self.add(adjoints.get(value), part))

    def _outer_cost(self, value: Value) -> float:
        """What it costs the loops around a region, for each of its runs, to keep `value`."""
        return bytes_of(value.type) * self.versions.get(value, 0) / self.runs

    def _operation(self, node: Node, adjoints: _Adjoints, seed: Value) -> None:
        assert isinstance(node.op, Operation)
        # Last operand first: a store's part reads the adjoint before its base changes that.
        for k, value in reversed(list(enumerate(node.inputs))):
            wanted = value in self.active and (is_inexact(value) or isinstance(node.op, Bitcast))
            if wanted and (total := node.op.adjoint(self, node, k, seed, adjoints.get(value))):
                self._set(adjoints, value, total)

    def _gather(self, node: Node, adjoints: _Adjoints, seed: Value) -> None:
        base, view = self.bases[node]
        (total,) = self.totals(adjoints, [base])
        self._set(adjoints, base, scatter_add(self, view, total, seed, node.inputs[1:]))

    def _custom(
        self, node: Node, op: Custom, adjoints: _Adjoints, seeds: Sequence[Value | None]
    ) -> None:
        # The results still depend on whatever the function read besides its arguments.
        results, arguments = node.inputs[: op.count], node.inputs[op.count :]
        self._give(adjoints, results, seeds)
        if not self.active.isdisjoint(arguments):
            full = [seed or self.full(value.type) for seed, value in zip(seeds, results)]
            inputs = [*full, *node.outputs, *arguments]
            self._give(
                adjoints, arguments, self.call(op.pullback([v.type for v in inputs]), *inputs)
            )

    def _outer(self, node: Node) -> list[Value]:
        """The values from around the node's regions that collect adjoints inside them."""
        captures = dict.fromkeys(value for region in node.regions for value in region.captures())
        return [value for value in captures if value in self.active and is_inexact(value)]

    def _branch(
        self, linker: RegionLinker, adjoints: _Adjoints, seeds: Sequence[Value | None]
    ) -> None:
        outer, drafts, found = self._outer(linker.node), [Graph(), Graph()], []
        for arm, draft in zip(linker.node.regions, drafts):
            with self.inside(draft):
                known = {value: adjoints[value] for value in outer if value in adjoints}
                found.append(self.sweep(arm, known, arm.results, seeds))
        changed = [v for v in outer if any(each.get(v) is not adjoints.get(v) for each in found)]
        for draft, each in zip(drafts, found):
            with self.inside(draft):
                draft.results = self.totals(each, changed)
        for value, total in zip(changed, linker.branch(drafts)):
            self._set(adjoints, value, total)

    def _loop(
        self, linker: RegionLinker, adjoints: _Adjoints, seeds: Sequence[Value | None]
    ) -> None:
        node, (body,) = linker.node, linker.node.regions
        assert isinstance(node.op, Loop)
        slots = [k for k, p in enumerate(body.parameters) if p in self.active and is_inexact(p)]
        outer = self._outer(node)
        carried = [*(body.parameters[k] for k in slots), *outer]
        draft = Graph([Value(value.type, name=_name_for(value)) for value in carried])
        inside = {*body.parameters, *(value for inner in body.walk() for value in inner.outputs)}
        self.unsure |= set_by_data(body)
        trips = least_trips(node, self.unsure)
        runs, self.runs = self.runs, self.runs * trips
        self.versions.update(dict.fromkeys(inside, self.runs))
        with self.inside(draft):
            known = dict(zip(outer, draft.parameters[len(slots) :]))
            results = [body.results[1 + k] for k in slots]
            found = self.sweep(body, known, results, draft.parameters[: len(slots)])
            draft.results = self.totals(found, carried)
        self.runs = runs
        initial = [seeds[k] or self.full(body.parameters[k].type) for k in slots]
        final = linker.loop(node.op, trips, draft, [*initial, *self.totals(adjoints, outer)])
        for value, total in zip(outer, final[len(slots) :]):
            self._set(adjoints, value, total)
        self._give(adjoints, [node.inputs[1 + k] for k in slots], final[: len(slots)])


def _name_for(value: Value) -> str | None:
    return value.name and f"d_{value.name}"

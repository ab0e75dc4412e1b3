"""Chooses the nests of loops that are worth lifting, and replaces them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tenfuse.cost_model.fixed import (
    MAX_LIFTED_ELEMENTS,
    MAX_LIFTED_OPERAND,
    MAX_LIFTED_WASTE,
    MIN_LIFTED_POINTS,
    MIN_LIFTED_REUSE,
    WIDE_TRIP_POINTS,
)
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.sizes import symbols_in
from tenfuse.ops import Custom, Loop, MatMul, Reduce, StopGradient
from tenfuse.ops.operation import is_inexact
from tenfuse.passes.guarded_products import sums_matrix_products
from tenfuse.transforms.autodiff.lifting.builder import LiftBuilder
from tenfuse.transforms.autodiff.lifting.nests import Replacement, replacement, size_of, tidied

# Takes a loop, and whether it is inside another that stays.
_Choice = Callable[[Node, bool], Replacement | None]

_KEEPS_LOOPS = ContextVar("keeps_loops", default=False)


@contextmanager
def keeping_loops() -> Iterator[None]:
    """For derivatives that are to be printed: NumPy would store every term of a lifted product."""
    token = _KEEPS_LOOPS.set(True)
    try:
        yield
    finally:
        _KEEPS_LOOPS.reset(token)


def lift_active_loops(graph: Graph, active: set[Value]) -> Graph:
    """A copy of `graph` in which loops that need a reverse are lifted, or else `graph` itself."""

    def choose(loop: Node, repeats: bool) -> Replacement | None:
        found = None if active.isdisjoint(loop.outputs) else replacement(loop, active)
        return found if found and _pays(loop, found, repeats) else None

    return graph if _KEEPS_LOOPS.get() else _replaced(graph, choose)


def lift_triangular_products(graph: Graph) -> Graph:
    """Makes one masked product of a loop of dots or matrix-vector products that change in length.

    The loop passes lift the others. It returns `graph` itself if there is no such loop.
    """

    def choose(loop: Node, repeats: bool) -> Replacement | None:
        if loop.has_effect or not _has_ragged_sums(loop):
            return None
        found = replacement(loop, loop.outputs)
        if not (found and found.lifted.is_exact and _has_product(found)):
            return None
        is_mostly_product = found.lifted.points >= MIN_LIFTED_REUSE * found.lifted.stored
        return found if is_mostly_product and _pays(loop, found, repeats) else None

    return _replaced(graph, choose)


def _has_ragged_sums(loop: Node) -> bool:
    """Whether the loop holds sums whose number or length changes with the trip."""
    nodes = list(loop.regions[0].walk())
    sums = [node for node in nodes if isinstance(node.op, Reduce | MatMul)]
    sizes = [extent for node in sums for value in node.inputs for extent in value.shape]
    trips = (node.op.reads for node in nodes if isinstance(node.op, Loop))
    return bool(sums) and loop.op.defines in symbols_in(*sizes).union(*trips)


def _has_product(found: Replacement) -> bool:
    return any(map(sums_matrix_products, found.graph.nodes))


def _pays(loop: Node, found: Replacement, repeats: bool) -> bool:
    lifted = found.lifted
    if lifted.points < MIN_LIFTED_POINTS:
        return False
    # A loop that stays beside its lifted form costs the loop around it a copy of its state.
    copied = [] if lifted.is_exact else [*map(size_of, loop.outputs)]
    if repeats and max([lifted.stored, *copied]) > MAX_LIFTED_WASTE * lifted.points:
        return False
    if _has_product(found):
        return lifted.stored <= max(MAX_LIFTED_OPERAND, *map(size_of, loop.operands()))
    is_wide = lifted.points >= WIDE_TRIP_POINTS * lifted.trips
    if is_wide and (repeats or 2 * lifted.stored > lifted.points):
        return False  # Its trips fill vectors as they are, and keep their values in the cache.
    return lifted.stored <= max(MAX_LIFTED_ELEMENTS, *map(size_of, loop.operands()))


def _replaced(graph: Graph, choose: _Choice) -> Graph:
    def chosen_in(region: Graph, repeats: bool) -> Iterator[tuple[Node, Replacement]]:
        for node in region.nodes:
            is_loop = isinstance(node.op, Loop)
            if is_loop and (found := choose(node, repeats)):
                yield node, found
            else:
                for inner in node.regions:
                    yield from chosen_in(inner, repeats or is_loop)

    chosen = dict(chosen_in(graph, False))
    return tidied(_Replacer(chosen).rewrite(graph)) if chosen else graph


class _Replacer(LiftBuilder):
    def __init__(self, chosen: dict[Node, Replacement]) -> None:
        super().__init__()
        self.chosen = chosen

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        """A loop that is not exact still gives the values, and only its derivative is lifted."""
        found = self.chosen.get(node)
        if not (found and found.lifted.is_exact):
            super().loop(node, op, slots)
        if found:
            results = self.inline(found.graph)
            if not found.lifted.is_exact:
                results = list(map(self._with_slopes_of, self.mapped(found.wanted), results))
            self.replace(found.wanted, results)

    def _with_slopes_of(self, value: Value, twin: Value) -> Value:
        if not is_inexact(value):
            return value
        constant = self.emit(StopGradient(), value)
        return self.emit(Custom("lifted loop", 1, _pass_seed), constant, twin)


def _pass_seed(types: Sequence[ArrayType]) -> Graph:
    parameters = [Value(type_) for type_ in types]
    return Graph(parameters, [], parameters[:1])

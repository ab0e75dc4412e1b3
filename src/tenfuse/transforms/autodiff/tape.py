"""What a region saves for its reverse sweep, and what that sweep computes again.

The choice is a minimum cut, in bytes, between what is lost when the region ends and what the sweep
reads. So a loop saves three elements that it read from a large array rather than the array, one
state rather than ten values made from it, and nothing that is invariant. An inner region's own
tapes are values like any other: they are saved, or the region runs again, whichever takes less.
An open array is never saved, but only the views that are taken of it. A long sum is worth a few
bytes, and a value that has a home in some array is read from there.
"""

from collections.abc import Callable, Iterable, Mapping

from tenfuse.cost_model.tapes import (
    BYTES_FOR_A_LOOP,
    BYTES_FOR_A_TERM,
    DISPROPORTION_FACTOR,
    MAX_SAVED_OVER_WORK,
)
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Size, Symbol
from tenfuse.ops import Bind, Check, Contraction, HostCall, Loop, Reduce, Routine, View
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, is_repeatable
from tenfuse.transforms.autodiff.cut import minimum_cut
from tenfuse.transforms.autodiff.intact import Home
from tenfuse.transforms.autodiff.work import least_count, least_work, set_by_data


def bytes_of(type_: ArrayType) -> int:
    """An estimate of the bytes of an array of this type."""
    return type_.dtype.itemsize * estimated_count(type_.shape)


def part_of(value: Value, *leading: Size) -> IndexMap:
    """Where `value` goes in the array that saves it."""
    return IndexMap(value.shape, (*leading, *index_of(value.shape)))


def own_values(region: Graph) -> dict[Value, None]:
    """The values that `region` itself defines, in order."""
    return dict.fromkeys([*region.parameters, *(v for node in region.nodes for v in node.outputs)])


class SavePlan:
    """Which values of `region` are `saved`, in its order, and which nodes are `repeated`.

    `outer_cost(value)` is the cost in bytes of keeping a value from outside the region. The
    keys of `undoing` are versions of state that can be had by undoing stores, some at a price.
    """

    def __init__(
        self,
        region: Graph,
        needed: Iterable[Value],
        outer_cost: Callable[[Value], int],
        homes: Mapping[Value, Home],
        undoing: Mapping[Value, int | None],
    ) -> None:
        self.region, self.homes = region, homes
        binds = [node for node in region.nodes if isinstance(node.op, Bind)]
        self.symbols: set[Symbol] = {node.op.defines for node in binds if node.op.defines}
        own = own_values(region)
        unsure = set_by_data(region)
        most = MAX_SAVED_OVER_WORK * least_work(region, unsure)
        # The only open arrays that a sweep takes from outside are adjoints, which are in scope.
        sinks: list[Value | Node] = [*(v for v in needed if not is_open(v.shape)), *binds]
        inputs: dict[Value | Node, list[Value | Node] | None] = {}
        costs: dict[Value | Node, int] = {}
        penalties: dict[Value | Node, int] = {}
        work = list(sinks)
        while work:
            if (item := work.pop()) in inputs:
                continue
            if isinstance(item, Node):
                inputs[item] = [*item.operands()]
                penalties[item] = _cost_of_repeating(item)
            elif item in own:
                # The extra byte settles a tie in favour of an outer value, which needs no copy.
                costs[item] = bytes_of(item.type) + 1
                if least_count(item.shape, unsure) > most:
                    costs[item] *= DISPROPORTION_FACTOR
                if (price := undoing.get(item)) is not None:
                    costs[item] = min(costs[item], price)
                again = (
                    item.node
                    and item not in undoing
                    and is_repeatable(item.node)
                    and not isinstance(item.node.op, HostCall | Routine)
                )
                inputs[item] = [item.node] if item.node and again else None
                if item in homes:
                    inputs[item] = [homes[item].array]
            else:
                costs[item], inputs[item] = outer_cost(item), None
            work += inputs[item] or ()
            if isinstance(item, Value) and is_open(item.shape):
                del costs[item]
        cut = minimum_cut(sinks, inputs, costs, penalties)
        self.saved = [value for value in own if value in cut]

        self.repeated: set[Value | Node] = set()
        work = list(sinks)
        while work:
            if (item := work.pop()) not in self.repeated and item not in cut:
                self.repeated.add(item)
                work += inputs[item] or ()
        self.cost = sum(costs[v] for v in cut) + sum(penalties.get(n, 0) for n in self.repeated)

    def replay(self, copier: DerivativeBuilder, load: Callable[[Value], Value]) -> None:
        """Makes what the sweep reads available to `copier`, which then copies the sweep."""
        saved = set(self.saved)

        def restore(values: Iterable[Value]) -> None:
            for value in values:
                if value in saved:
                    copier.replace([value], [load(value)])
                elif value in self.repeated and (home := self.homes.get(value)):
                    view = View(home.index_map.substitute(copier.sizes))
                    copier.replace([value], [copier.emit(view, home.array)])

        source, copier.omits = copier.source, (Check, HostCall)
        restore(self.region.parameters)
        for node in self.region.nodes:
            copier.source = node.source
            if node in self.repeated:
                copier.visit(node)
            restore(node.outputs)
        copier.source, copier.omits = source, ()


def _cost_of_repeating(node: Node) -> int:
    """The bytes of tape that are worth spending so that `node` need not run again."""
    if isinstance(node.op, Reduce | Contraction):
        return BYTES_FOR_A_TERM * max(estimated_count(value.shape) for value in node.inputs)
    return BYTES_FOR_A_LOOP if isinstance(node.op, Loop) else 0

"""What a region saves for its reverse sweep, and what that sweep computes again.

The choice is a minimum cut, in bytes, between what is lost when the region ends and what the sweep
reads. So a loop saves three elements that it read from a large array rather than the array, one
state rather than ten values made from it, and nothing that is invariant. An inner region's own
tapes are values like any other: they are saved, or the region runs again, whichever takes less.
An open array is never saved, but only the views that are taken of it.
"""

from collections.abc import Callable, Iterable

from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Size, Symbol
from tenfuse.ops import Bind, Check, HostCall, Routine
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, is_repeatable
from tenfuse.transforms.autodiff.cut import minimum_cut


def bytes_of(type_: ArrayType) -> int:
    """An estimate of the bytes of an array of this type."""
    return type_.dtype.itemsize * estimated_count(type_.shape)


def part_of(value: Value, *leading: Size) -> IndexMap:
    """Where `value` goes in the array that saves it."""
    return IndexMap(value.shape, (*leading, *index_of(value.shape)))


class SavePlan:
    """Which values of `region` are `saved`, in its order, and which nodes are `repeated`.

    `outer_cost(value)` is the cost in bytes of keeping a value from outside the region.
    """

    def __init__(
        self, region: Graph, needed: Iterable[Value], outer_cost: Callable[[Value], int]
    ) -> None:
        self.region = region
        binds = [node for node in region.nodes if isinstance(node.op, Bind)]
        self.symbols: set[Symbol] = {node.op.defines for node in binds if node.op.defines}
        own = dict.fromkeys(
            [*region.parameters, *(v for node in region.nodes for v in node.outputs)]
        )
        # The only open arrays that a sweep takes from outside are adjoints, which are in scope.
        sinks: list[Value | Node] = [*(v for v in needed if not is_open(v.shape)), *binds]
        inputs: dict[Value | Node, list[Value | Node] | None] = {}
        costs: dict[Value | Node, int] = {}
        work = list(sinks)
        while work:
            if (item := work.pop()) in inputs:
                continue
            if isinstance(item, Node):
                inputs[item] = [*item.operands()]
            elif item in own:
                # The extra byte settles a tie in favour of an outer value, which needs no copy.
                costs[item] = bytes_of(item.type) + 1
                again = (
                    item.node
                    and is_repeatable(item.node)
                    and not isinstance(item.node.op, HostCall | Routine)
                )
                inputs[item] = [item.node] if item.node and again else None
            else:
                costs[item], inputs[item] = outer_cost(item), None
            work += inputs[item] or ()
            if isinstance(item, Value) and is_open(item.shape):
                del costs[item]
        cut = minimum_cut(sinks, inputs, costs)
        self.saved = [value for value in own if value in cut]

        self.repeated: set[Value | Node] = set()
        work = list(sinks)
        while work:
            if (item := work.pop()) not in self.repeated and item not in cut:
                self.repeated.add(item)
                work += inputs[item] or ()

    def replay(self, copier: DerivativeBuilder, load: Callable[[Value], Value]) -> None:
        """Makes what the sweep reads available to `copier`, which then copies the sweep."""
        saved = set(self.saved)

        def restore(values: Iterable[Value]) -> None:
            wanted = [value for value in values if value in saved]
            copier.replace(wanted, [load(value) for value in wanted])

        source, copier.omits = copier.source, (Check, HostCall)
        restore(self.region.parameters)
        for node in self.region.nodes:
            copier.source = node.source
            if node in self.repeated:
                copier.visit(node)
            restore(node.outputs)
        copier.source, copier.omits = source, ()

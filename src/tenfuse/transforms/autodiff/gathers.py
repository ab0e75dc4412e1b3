"""The adjoint of a gather in a loop, which costs its entries and never the whole array.

A gather from a view, such as `x[rows, 0]`, adds straight into the adjoint of the view's base.
"""

from collections.abc import Sequence

from tenfuse.ir.dtypes import part_dtype
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import is_open
from tenfuse.ops import Empty, Gather, Loop, Scatter, View
from tenfuse.ops.index_maps import is_injective
from tenfuse.ops.stores import overwritten_by
from tenfuse.transforms.autodiff.builder import DerivativeBuilder


def expose_bases(graph: Graph, active: set[Value]) -> dict[Node, tuple[Value, IndexMap]]:
    """For each active gather in a loop, the array that takes its adjoint and the view of that.

    The gather gets its own copy of the view, so that the regions around it capture the array.
    """
    bases: dict[Node, tuple[Value, IndexMap]] = {}

    def search(region: Graph, repeated: set[Value] | None, stale: set[Value]) -> None:
        """`repeated` are the views made in the loops around; `stale`, the arrays stored into."""
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            if repeated is not None and isinstance(node.op, View):
                repeated.add(node.outputs[0])
            if repeated is not None and isinstance(node.op, Gather) and node.outputs[0] in active:
                array, *indices = node.inputs
                bases[node] = array, IndexMap.identity(array.shape)
                if array in repeated and (view := array.node) and isinstance(view.op, View):
                    base, index_map = view.inputs[0], view.op.index_map
                    is_current = base not in stale and not is_open(base.shape)
                    if is_current and is_injective(index_map, base.shape):
                        region.nodes.append(Node(view.op, [base], view.source))
                        node.inputs = (*region.nodes[-1].outputs, *indices)
                        bases[node] = base, index_map
            for inner in node.regions:
                is_outermost = repeated is None and isinstance(node.op, Loop)
                search(inner, set() if is_outermost else repeated, {*stale, *node.inputs})
            stale.update(overwritten_by(node))
            region.nodes.append(node)

    search(graph, None, set())
    return bases


def scatter_add(
    builder: DerivativeBuilder,
    view: IndexMap,
    total: Value,
    part: Value,
    indices: Sequence[Value],
) -> Value:
    """`total[view][indices] += part`, where repeated entries all count."""
    emit, dtype = builder.emit, part_dtype(total.dtype)
    if total.dtype == dtype:
        return emit(Scatter(view, "add"), total, part, *indices)

    # Nothing adds into a complex array. So each entry stores the sum of all those for its place.
    def summed(real: Value) -> Value:
        whole, blank = IndexMap.identity(view.shape), emit(Empty(ArrayType(dtype, view.shape)))
        cleared = emit(Scatter(whole), blank, builder.full(real.type), *indices)
        return emit(Gather(), emit(Scatter(whole, "add"), cleared, real, *indices), *indices)

    old = emit(Gather(), emit(View(view), total), *indices)
    return emit(Scatter(view), total, builder.add(old, builder.by_parts(summed, part)), *indices)

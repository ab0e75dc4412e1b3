"""Puts a CPU's routines in the place of `ArgSort`, each doing only what its readers need.

    %1 = argsort(x)
    %2 = gather(x, %1)          =>      %2 = sort(x)

    %1 = argsort(x)
    %2 = view(%1, i + 5)        =>      %2 = select(x, [5])

The stored graph keeps the one primitive, so derivatives and GPUs need no other.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenfuse.cost_model.sorting import MAX_SELECTIONS, MAX_UNSELECTED_ROW
from tenfuse.ir.dtypes import FLOAT32, HALVES, INT64, DType
from tenfuse.ir.estimates import estimate
from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, maximum, minimum
from tenfuse.ops import ArgSort, Cast, Constant, Elementwise, Gather, Iota, View
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.ops.sorting import Select, Sort, Sorting
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.matching import as_size

_INT32: DType = np.dtype(np.int32)


def use_sorting_routines(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ArgSort) for node in graph.walk()):
        return graph
    return remove_dead_code(_Sorts(graph).rewrite(graph))


def readers_in(graph: Graph) -> defaultdict[Value, list[Node | None]]:
    """The nodes that read each value. None stands for a result, or for another region."""
    readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
    for region in (graph, *(inner for node in graph.walk() for inner in node.regions)):
        for node in region.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for value in (*region.results, *region.writes.values(), *region.captures()):
            readers[value].append(None)
    return readers


class _Sorted(NamedTuple):
    rows: Value
    gives_places: bool


class _Sorts(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.selected: dict[Value, _Sorted] = {}  # What each reader selects its own ranks of.
        self.readers = readers_in(graph)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, ArgSort):
            return [self._sort(node.outputs[0], _Sorted(inputs[0], True))]
        if _sorts_values(node) and all(map(_sorts_values, self.readers[node.inputs[-1]])):
            return [self._sort(node.outputs[0], _Sorted(inputs[0], False))]
        if not (inputs and (source := self.selected.get(node.inputs[0]))):
            return super().operation(node, op, inputs)
        if not isinstance(op, View):
            return [self._run(Select(source.gives_places, 1), source.rows, inputs[-1])]
        (*leading, length), (*outer, rank) = source.rows.shape, op.index_map.index
        start, width = _window(op.index_map, length)
        starts = self.emit(Iota((*leading, 1), start))
        window = self._run(Select(source.gives_places, width), source.rows, starts)
        return [self.emit(View(IndexMap(op.index_map.shape, (*outer, rank - start))), window)]

    def _sort(self, result: Value, source: _Sorted) -> Value:
        readers = self.readers[result]
        is_long = estimate(result.shape[-1]) > MAX_UNSELECTED_ROW
        are_narrow = all(node and _reads_few(node, result, source.gives_places) for node in readers)
        if is_long and are_narrow and len(readers) <= MAX_SELECTIONS:
            self.selected[result] = source
        return self._run(Sort(source.gives_places), source.rows)

    def _run(self, op: Sorting, rows: Value, *starts: Value) -> Value:
        """Narrow dtypes are widened, and wide unsigned ones moved into the signed range."""
        dtype = rows.dtype
        is_moved = dtype.kind == "u" and dtype.itemsize >= 4

        def moved(value: Value) -> Value:
            if not is_moved:
                return value
            top_bit = self.emit(Constant.of(1 << 8 * dtype.itemsize - 1, dtype))
            return self.emit(Elementwise("bitwise_xor"), value, top_bit)

        def cast(value: Value, to: DType) -> Value:
            return value if value.dtype == to else self.emit(Cast(to), value)

        integer = INT64 if dtype.itemsize == 8 else _INT32
        wide = FLOAT32 if dtype in HALVES else dtype if dtype.kind == "f" else integer
        result = self.emit(op, cast(moved(rows), wide), *starts)
        return result if op.gives_places else moved(cast(result, dtype))


def _is_in_each_row(node: Node) -> bool:
    """Whether a node takes from each row of its operand, as `take_along_axis` on the last axis."""
    if not isinstance(node.op, Gather):
        return False
    rows, *outer, places = node.inputs
    if (
        not places.shape
        or places.shape[:-1] != rows.shape[:-1]
        or len(outer) + 1 != len(rows.shape)
    ):
        return False
    axes = zip(outer, index_of(places.shape), places.shape)
    return all(extent == 1 or as_size(index) == at for index, at, extent in axes)


def _sorts_values(node: Node | None) -> bool:
    if not (node and _is_in_each_row(node) and (order := node.inputs[-1].node)):
        return False
    rows = node.inputs[0]
    return isinstance(order.op, ArgSort) and order.inputs[0] is rows and rows.dtype not in HALVES


def _reads_few(node: Node, ordered: Value, gives_places: bool) -> bool:
    length = ordered.shape[-1]
    if isinstance(node.op, View):
        return 2 * estimate(_window(node.op.index_map, length)[1]) <= estimate(length)
    if not _is_in_each_row(node) or ordered in node.inputs[1:]:
        return False
    number = node.inputs[-1].shape[-1]
    return isinstance(number, int) and number <= Select(gives_places, 1).most_starts


def _window(index_map: IndexMap, length: Size) -> tuple[Size, Size]:
    """The start and the width of a range that holds all that a view reads along the last axis."""
    first, last = (extreme(index_map.index[-1], index_map.symbols, end) for end in (False, True))
    if first is None or last is None:
        return 0, length
    start = maximum(first, 0)
    return start, maximum(minimum(last + 1, length) - start, 0)

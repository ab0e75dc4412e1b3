"""What an engine file of any format gives the compiler: a graph, and its parameters' strides."""

from collections.abc import Iterable, Sequence

from tenfuse.ir.formulas import size_of
from tenfuse.ir.graph import Graph
from tenfuse.ir.indexing import stride_symbol
from tenfuse.ir.sizes import Shape, symbols_in
from tenfuse.ir.verify import verify
from tenfuse.portable.format1 import upgrade_graph
from tenfuse.portable.graphs import restore_graph
from tenfuse.runtime.file import Manifest, StoredGraph
from tenfuse.runtime.formulas import Formula, validated
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.program import Variable


def graph_in(
    stored: StoredGraph,
    manifest: Manifest,
    functions: Sequence[HostFunction],
    errors: Sequence[type[Exception]],
) -> tuple[Graph, Sequence[Shape | None]]:
    """Strides are None for C order."""
    strides: Sequence[Shape | None]
    if manifest.format == 1:
        graph, strides = upgrade_graph(stored, manifest, functions, errors)
        verify(graph)
    else:
        graph = restore_graph(stored, functions, errors)
        formulas = ([*map(validated, input_["strides"])] for input_ in manifest.inputs)
        strides = strides_of(graph, [Variable(**each) for each in manifest.variables], formulas)
    ranks_agree = len(strides) == len(graph.parameters) and all(
        given is None or len(given) == len(x.shape) for given, x in zip(strides, graph.parameters)
    )
    if not ranks_agree or len(manifest.outputs) != len(graph.results):
        raise ValueError("its manifest does not describe its graph")
    return graph, strides


def strides_of(
    graph: Graph, variables: Iterable[Variable], strides: Iterable[Sequence[Formula]]
) -> list[Shape]:
    """The `strides` of a compiled program's inputs, in the symbols of its graph."""
    symbols = {each.name: stride_symbol(each.name, each.typical) for each in variables}
    symbols |= {each.name: each for x in graph.parameters for each in symbols_in(*x.shape)}
    return [tuple(size_of(stride, symbols) for stride in each) for each in strides]

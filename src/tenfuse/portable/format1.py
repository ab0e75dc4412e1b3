"""Translates the graph of a file of format 1, in which every array had its largest size.

An argument lay in the corner of a parameter of its bounds, and a last parameter gave the sizes.

    graph(x: f64[65536], sizes: i64[1])     graph(x: f64[n])
      bind n = sizes[0]              =>       y = exp(x[:n])
      y = exp(x[:n])

Lists and tapes were `Empty` arrays of gigabytes, which become open arrays. Index maps do not depend
on their base's shape, so most nodes stay as they are, with other types.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tenfuse.ir.graph import ArrayType, Graph, Node, Primitive, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import OPEN, is_modest
from tenfuse.ir.sizes import Shape, Symbol, provably_le
from tenfuse.ops import (
    Bind,
    Branch,
    Check,
    Constant,
    Convolution,
    Elementwise,
    Empty,
    Iota,
    Loop,
    Scatter,
    Update,
    View,
)
from tenfuse.ops.control import passed_values
from tenfuse.portable.graphs import restore_graph
from tenfuse.runtime import Convention, Dim
from tenfuse.runtime.file import Manifest, StoredGraph
from tenfuse.runtime.host import HostFunction
from tenfuse.tracing.placeholder import DimSymbol, usual_shape


def upgrade_graph(
    stored: StoredGraph,
    manifest: Manifest,
    functions: Sequence[HostFunction],
    errors: Sequence[type[Exception]],
) -> tuple[Graph, list[Shape | None]]:
    """The graph for arguments of their true sizes, and its parameters' strides."""
    convention = Convention.from_json(json.dumps(manifest.convention))
    graph = restore_graph(stored, functions, errors)
    shapes: dict[int, list[int | Dim]] = {}
    for position, axis, dim in convention.axes:
        bounds = list(manifest.inputs[position]["shape"])
        shapes.setdefault(position, bounds)[axis] = convention.dims[dim]
    symbols: dict[Dim, Symbol] = {}
    for position, shape in shapes.items():
        for size, usual in zip(shape, usual_shape(graph.parameters[position].dtype, shape)):
            if isinstance(size, Dim) and size not in symbols:
                symbols[size] = DimSymbol(size, usual)
    if symbols:
        graph = restore_graph(_with_typical_sizes(stored, symbols.values()), functions, errors)
        _drop_sizes(graph, [symbols[dim] for dim in convention.dims])
        _check_convolutions(graph)
    for position, shape in shapes.items():
        _resize(graph, position, tuple(symbols[n].expr if isinstance(n, Dim) else n for n in shape))
    _open_reservations(graph)
    inputs = enumerate(manifest.inputs[: -1 if symbols else None])
    return graph, [None if k in shapes else tuple(map(int, x["strides"])) for k, x in inputs]


def _with_typical_sizes(stored: StoredGraph, symbols: Iterable[Symbol]) -> StoredGraph:
    """Each symbol is written once, in the table of atoms."""
    whole, by_name = json.loads(bytes(stored.text)), {symbol.name: symbol for symbol in symbols}
    for atom in whole["atoms"]:
        if atom[0] == "symbol" and (symbol := by_name.get(atom[1])):
            atom[2:] = symbol.low, symbol.high, symbol.typical
    return stored._replace(text=json.dumps(whole).encode())


def _regions(graph: Graph) -> list[Graph]:
    return [graph, *(region for node in graph.walk() for region in node.regions)]


def _drop_sizes(graph: Graph, symbols: Sequence[Symbol]) -> None:
    """Removes the last parameter, which only views of single elements read."""
    sizes = graph.parameters.pop()
    graph.nodes = [
        n for n in graph.nodes if not (isinstance(n.op, Bind) and n.op.symbol in symbols)
    ]
    for node in graph.walk():
        if sizes in node.inputs and isinstance(node.op, View):
            (place,) = node.op.index_map.index
            assert isinstance(place, int)
            node.op, node.inputs = Iota(node.op.index_map.shape, symbols[place].expr), ()


def _check_convolutions(graph: Graph) -> None:
    """Nothing refused an input that was smaller than a window, though no buffer would fit."""

    def checked(node: Node) -> Iterator[Node]:
        for length in node.outputs[0].shape if isinstance(node.op, Convolution) else ():
            if not provably_le(0, length):
                size, zero = Node(Iota((), length), ()), Node(Constant.of(0), ())
                fits = Node(Elementwise("greater_equal"), [*size.outputs, *zero.outputs])
                refusal = Check(ValueError, "the input is too small: a length would be {}")
                check = Node(refusal, [*fits.outputs, *size.outputs], node.source)
                yield from (size, zero, fits, check)
        yield node

    for region in _regions(graph):
        region.nodes = [each for node in region.nodes for each in checked(node)]


def _resize(graph: Graph, position: int, shape: Shape) -> None:
    """Gives a parameter its true shape."""
    parameter = graph.parameters[position]
    versions = _Versions(graph, parameter)
    if versions.sources == {parameter} and versions.only_indexed_by(View, Update, Scatter):
        versions.retype(shape)
        return
    # Something takes the whole array, which is therefore made from the argument.
    argument = Value(ArrayType(parameter.dtype, shape), name=parameter.name)
    corner, blank = IndexMap.identity(shape), Node(Empty(parameter.type), ())
    parameter.node = filling = Node(Update(corner), [*blank.outputs, argument])
    filling.outputs, graph.parameters[position] = (parameter,), argument
    graph.nodes[:0] = blank, filling
    if final := graph.writes.pop(parameter, None):
        graph.nodes.append(Node(View(corner), [final]))
        graph.writes[argument] = graph.nodes[-1].outputs[0]


def _open_reservations(graph: Graph) -> None:
    """Makes each large `Empty` array take memory only for the rows that are used."""
    for node in graph.walk():
        if isinstance(node.op, Empty) and not is_modest(*node.op.type):
            rows, *others = node.op.type.shape
            if not isinstance(rows, int) or rows == OPEN:
                continue
            versions = _Versions(graph, node.outputs[0])
            is_blank = all(x.node and isinstance(x.node.op, Empty) for x in versions.sources)
            if is_blank and versions.only_indexed_by(View, Update):
                versions.retype((OPEN, *others))


class _Versions:
    """The values that an array becomes through writes, loops and branches, which share its type."""

    def __init__(self, graph: Graph, array: Value) -> None:
        self._graph, pairs = graph, list(graph.writes.items())
        for node in graph.walk():
            pairs += passed_values(node)
            if isinstance(node.op, Update | Scatter):
                pairs.append((node.inputs[0], node.outputs[0]))
        linked: defaultdict[Value, list[Value]] = defaultdict(list)
        for earlier, later in pairs:
            linked[earlier].append(later)
            linked[later].append(earlier)
        self.values, unvisited = set[Value](), [array]
        while unvisited:
            if (value := unvisited.pop()) not in self.values:
                self.values.add(value)
                unvisited += linked[value]
        self.sources = self.values - {later for _, later in pairs[len(graph.writes) :]}

    def only_indexed_by(self, *kinds: type[Primitive]) -> bool:
        """Whether, apart from being passed on, they serve only as the bases of such nodes."""
        used = set(self._graph.results)
        for node in self._graph.walk():
            if not isinstance(node.op, Loop | Branch):
                used.update(node.inputs[1:] if isinstance(node.op, kinds) else node.inputs)
        return self.values.isdisjoint(used)

    def retype(self, shape: Shape) -> None:
        for value in self.values:
            value.type = ArrayType(value.dtype, shape)
        for node in {value.node for value in self.values if value.node}:
            if isinstance(node.op, Branch):
                node.op = Branch(tuple(value.type for value in node.outputs))
            elif isinstance(node.op, Empty):
                node.op = replace(node.op, type=node.outputs[0].type)

"""The verifier: every value and symbol is defined once and before its use, and all types fit."""

from tenfuse.ir.dtypes import SUPPORTED
from tenfuse.ir.graph import Graph, GraphError, Node, Value, require
from tenfuse.ir.sizes import Symbol, symbols_in


def verify(graph: Graph, before: Graph | None = None) -> None:
    """Raises `GraphError`, naming the node and its source line, unless `graph` is well formed.

    If a pass made `graph` from a region, it may use what that region `before` took from outside.
    """
    sizes = symbols_in(*(extent for value in graph.parameters for extent in value.shape))
    _verify_region(graph, {*sizes, *(_free_names(before) if before else ())})


def _free_names(region: Graph) -> set[Value | Symbol]:
    """What `region` takes from outside, and all that those values are made from."""
    values, unvisited = set[Value](), region.captures()
    while unvisited:
        if (value := unvisited.pop()) not in values:
            values.add(value)
            unvisited += value.node.inputs if value.node else ()
    inner, outer = list(region.walk()), [value.node for value in values if value.node]
    sizes = symbols_in(*(extent for value in values for extent in value.shape))
    symbols = sizes.union(*(node.symbols for node in inner + outer))
    return {*values, *(symbols - {node.op.defines for node in inner})}


def _verify_region(graph: Graph, outer: set[Value | Symbol]) -> None:
    scope = outer | set(graph.parameters)
    for node in graph.nodes:
        try:
            _verify_node(node, scope)
        except GraphError as error:
            raise GraphError(f"{node.op} from {node.source}: {error}") from None
    require(scope.issuperset([*graph.results, *graph.writes.values()]), "a result is undefined")
    for parameter, value in graph.writes.items():
        require(parameter in graph.parameters, "only a parameter can be written")
        require(parameter.type == value.type, "a write changes a parameter's type")


def _verify_node(node: Node, scope: set[Value | Symbol]) -> None:
    require(scope.issuperset(node.inputs), "an input is undefined")
    require(scope.isdisjoint(node.outputs), "the node appears twice")
    require(scope.issuperset(node.symbols), "a symbol is undefined")
    operands = [value.type for value in node.inputs]
    types = [value.type for value in node.outputs]
    require(list(node.op.infer(*operands)) == types, "the results have the wrong types")
    require(all(type_.dtype in SUPPORTED for type_ in types), "a dtype is not supported")
    node.op.check_regions(operands, node.regions)
    defined = {node.op.defines} if node.op.defines else set()
    require(scope.isdisjoint(defined), "a symbol is defined twice")
    for region in node.regions:
        require(not region.writes, "a region writes a parameter")
        _verify_region(region, scope | defined)
    scope.update(node.outputs, () if node.regions else defined)

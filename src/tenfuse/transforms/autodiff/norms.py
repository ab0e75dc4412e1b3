"""Gives the root of a sum of squares, such as a norm or a deviation, the slope zero at zero.

The chain rule would multiply the root's infinite slope by the sum's zero one. Zero is the true
derivative wherever there is one, as for the deviation of one element, and is that of `abs` too.
"""

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Cast, Constant, Empty, Gather, MatMul, Reduce, Scan, Scatter, Update, View
from tenfuse.ops.control import passed_values
from tenfuse.ops.movement import viewed
from tenfuse.ops.operation import is_inexact
from tenfuse.transforms.autodiff.builder import DerivativeBuilder
from tenfuse.transforms.autodiff.monomials import Monomials, constant, function_of

_KEEP_SIGNS = (Cast, Empty, Gather, Reduce, Scan, Scatter, Update, View)


def find_norms(graph: Graph, active: set[Value], monomials: Monomials) -> set[Node]:
    nodes = list(graph.walk())
    roots = {node for node in nodes if _is_root(node) and node.inputs[0] in active}
    if not roots:
        return roots
    sources: dict[Value, list[Value]] = {}
    for node in nodes:
        for source, target in passed_values(node):
            sources.setdefault(target, []).append(source)
    # Every value starts as a sum of squares until shown otherwise, so a loop's total can be one.
    squares = {*sources, *(v for node in nodes for v in node.outputs if is_inexact(v))}

    def is_square(value: Value) -> bool:
        if value in sources:
            return squares.issuperset(sources[value])
        assert value.node
        node, function = value.node, function_of(value.node)

        def matters(operand: Value) -> bool:
            return operand in active or value not in active

        exponents = monomials[value].exponents.items()
        if powers := [n for factor, n in exponents if n > 1 and matters(factor)]:
            return any(n % 2 == 0 for n in powers)
        if isinstance(node.op, MatMul) and len({*map(viewed, node.inputs)}) == 1:
            return True  # The diagonal of `a @ a.T`, as in a covariance, holds sums of squares.
        if function in ("multiply", "divide") or isinstance(node.op, MatMul):
            factors = node.inputs[:1] if function == "divide" else node.inputs
            return any(factor in squares and matters(factor) for factor in factors)
        if function in ("add", "where", "maximum") or isinstance(node.op, _KEEP_SIGNS):
            return all(each in squares for each in node.inputs if is_inexact(each))
        return isinstance(node.op, Constant) and not (node.op.array < 0).any()

    ordered = [v for node in nodes for v in (*_parameters(node), *node.outputs) if v in squares]
    size = None
    while size != (size := len(squares)):
        for value in ordered:
            if value in squares and not is_square(value):
                squares.remove(value)
    return {node for node in roots if node.inputs[0] in squares}


def flattened(builder: DerivativeBuilder, node: Node, root: Value) -> Value:
    """`root`, the result of `node`, with no slope where the sum is zero."""
    is_zero = builder.apply("equal", node.inputs[0], 0)
    if function_of(node) == "power":
        is_root = builder.apply("less", node.inputs[1], 1)
        is_root = builder.apply("bitwise_and", is_root, builder.apply("equal", root, 0))
        is_zero = builder.apply("bitwise_and", is_zero, is_root)
    return builder.apply("where", is_zero, 0, root)


def _is_root(node: Node) -> bool:
    if function_of(node) == "power":
        exponent = constant(node.inputs[1])
        return not (exponent <= 0 or exponent >= 1)
    return function_of(node) == "sqrt"


def _parameters(node: Node) -> list[Value]:
    return [parameter for region in node.regions for parameter in region.parameters]

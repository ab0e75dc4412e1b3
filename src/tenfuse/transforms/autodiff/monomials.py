"""Products, quotients and fixed powers, seen as factors with exponents."""

from typing import NamedTuple

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Constant, Elementwise

_MOST_FACTORS = 8  # A longer product counts as one factor.


class Monomial(NamedTuple):
    exponents: dict[Value, int]
    is_negative: bool = False


class Monomials(dict[Value, Monomial]):
    """Each value of a graph as a product. One that is no product is its own single factor."""

    def __init__(self, graph: Graph) -> None:
        for node in graph.walk():
            if (found := self._of(node)) and len(found.exponents) <= _MOST_FACTORS:
                self[node.outputs[0]] = found

    def __missing__(self, value: Value) -> Monomial:
        return Monomial({value: 1})

    def _of(self, node: Node) -> Monomial | None:
        function = function_of(node)
        if function == "negative":
            exponents, is_negative = self[node.inputs[0]]
            return Monomial(exponents, not is_negative)
        if function == "power" and (count := constant(node.inputs[1])) in range(2, 9):
            exponents, is_negative = self[node.inputs[0]]
            raised = {factor: n * int(count) for factor, n in exponents.items()}
            return Monomial(raised, is_negative and count % 2 == 1)
        if function not in ("multiply", "divide"):
            return None
        left, right = (self[value] for value in node.inputs)
        exponents = dict(left.exponents)
        for factor, n in right.exponents.items():
            exponents[factor] = exponents.get(factor, 0) + (n if function == "multiply" else -n)
        kept = {factor: n for factor, n in exponents.items() if n}
        return Monomial(kept, left.is_negative != right.is_negative)


def function_of(node: Node) -> str | None:
    return node.op.function if isinstance(node.op, Elementwise) else None


def constant(value: Value) -> float:
    """The number if `value` is a 0-d constant, and else NaN."""
    op = value.node and value.node.op
    return float(op.array) if isinstance(op, Constant) and not value.shape else float("nan")

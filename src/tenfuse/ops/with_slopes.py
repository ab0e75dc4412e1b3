"""An elementwise function whose derivatives are given, and not taken from how it is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenfuse.ir.graph import ArrayType, Graph, Node, Value, require
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Tangents, no_derivative


@dataclass(frozen=True)
class WithSlopes(Operation):
    """`(value, *operands)`: the value, which must be a constant to derivatives.

    Operands have its shape, or are 0-d. `slope(k, types)` gives the graph from
    `(result, *operands)` to the slope along operand `k`, or None if that is not known. It is made
    on demand, as it may use this rule again. A function of a complex operand must be holomorphic.
    """

    label: str
    slope: Callable[[int, Sequence[ArrayType]], Graph | None]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        fits = all(each.shape in ((), operands[0].shape) for each in operands)
        require(fits, f"{self!r} does not take {operands}")
        return operands[:1]

    @property
    def aliases(self) -> bool:
        return True

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return operands[0].text

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        total = None
        for k, tangent in enumerate(tangents):
            if k and tangent:
                total = calculus.add(total, _times(calculus, tangent, self._at(calculus, node, k)))
        return total

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        if not k:
            return total
        part = _times(calculus, seed, self._at(calculus, node, k), conjugates=True)
        if part.dtype != node.inputs[k].dtype:
            part = calculus.apply("real", part)
        return calculus.add(total, calculus.summed_to(part, node.inputs[k].shape))

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        value, *rest = operands
        spread = (batching.stretched(x, value.shape) if x.value.shape else x.value for x in rest)
        return batching.append(self, [batching.batched(value), *spread])

    def _at(self, calculus: Calculus, node: Node, k: int) -> Value:
        values = [*node.outputs, *node.inputs[1:]]
        if not (graph := self.slope(k - 1, [value.type for value in values])):
            raise no_derivative(node, f" along argument {k}" if len(values) > 2 else "")
        return calculus.call(graph, *values)[0]

    def __repr__(self) -> str:
        return f"with_slopes[{self.label}]"


def _times(calculus: Calculus, seed: Value, slope: Value, conjugates: bool = False) -> Value:
    """`mul_no_nan`, for a slope that may be complex."""
    if slope.dtype.kind != "c":
        return calculus.mul_no_nan(seed, slope)
    apply, times = calculus.apply, calculus.mul_no_nan
    c, d = apply("real", slope), apply("imag", slope)
    d = apply("negative", d) if conjugates else d
    if seed.dtype.kind != "c":
        return apply("complex", times(seed, c), times(seed, d))
    a, b = apply("real", seed), apply("imag", seed)
    real = apply("subtract", times(a, c), times(b, d))
    return apply("complex", real, apply("add", times(a, d), times(b, c)))

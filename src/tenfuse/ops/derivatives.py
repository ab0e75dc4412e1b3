"""Operations that only derivatives need. `optimise` rewrites them all in terms of the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenfuse.ir.graph import ArrayType, Graph, Node, Value, require
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.elementwise import Elementwise
from tenfuse.ops.movement import Update, View, Windowed
from tenfuse.ops.operation import Operation, Tangents
from tenfuse.ops.spelling import Code, Speller

_WEIGH = '''def $(seed, slope):
    """seed * slope, but zero wherever the seed is, even if the slope is infinite or NaN."""
    return np.where(seed == 0, seed, seed * slope)[()]'''


@dataclass(frozen=True)
class StopGradient(Operation):
    """Its operand, taken for a constant by derivatives."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands

    @property
    def aliases(self) -> bool:
        return True

    def spell(self, speller: Speller, *operands: Code) -> str:
        return operands[0].text

    def __repr__(self) -> str:
        return "stop_gradient"


@dataclass(frozen=True)
class Custom(Operation):
    """`(*results, *arguments)`: the `count` results, which depend on the arguments as a rule says.

    `pullback(types)` gives the graph from `(*adjoints, *results, *arguments)`, which have those
    types, to an adjoint for each argument. It is made on demand, as it may use this rule again.
    """

    label: str
    count: int
    pullback: Callable[[Sequence[ArrayType]], Graph]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands[: self.count]

    def spell(self, speller: Speller, *operands: Code) -> str:
        return ", ".join(f"{result}.copy()" for result in operands[: self.count])

    def __repr__(self) -> str:
        return f"custom[{self.label}]"


@dataclass(frozen=True)
class Weigh(Operation):
    """`(seed, slope)`: their product, but zero wherever the seed is.

    Written with `where`, its own derivative along the seed would be lost at those zeros.
    """

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return Elementwise("multiply").infer(*operands)

    def spell(self, speller: Speller, *operands: Code) -> str:
        return f"{speller.define('weigh', _WEIGH)}({operands[0]}, {operands[1]})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        (seed, slope), (of_seed, of_slope) = node.inputs, tangents
        total = of_seed and calculus.weigh(of_seed, slope)
        return calculus.add(total, calculus.weigh(seed, of_slope)) if of_slope else total

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value:
        part = calculus.weigh(node.inputs[0], seed) if k else calculus.weigh(seed, node.inputs[1])
        return calculus.add(total, calculus.summed_to(part, node.inputs[k].shape))

    def __repr__(self) -> str:
        return "weigh"


class Accumulate(Windowed):
    """`(total, part)`: `total[window] += part`, where the signs of zeros do not matter."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        require(operands[0].dtype.kind != "c", "accumulate takes real dtypes")
        return Update(self.window).infer(*operands)

    def spell(self, speller: Speller, *operands: Code) -> str:
        """The statement that changes the total in place."""
        total, part = operands
        text = f"({View(self.window).spell(speller, total)} + {part.loose})"
        return Update(self.window).spell(speller, total, Code(part.type, text, text))

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        total, part = tangents
        return (
            calculus.emit(self, total or calculus.full(node.inputs[0].type), part)
            if part
            else total
        )

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value:
        return calculus.add(total, calculus.emit(View(self.window), seed) if k else seed)

"""What every primitive offers besides its shape rule."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import kind
from tenfuse.ir.graph import ArrayType, Node, Primitive, Value
from tenfuse.ir.sizes import Size, Symbol, substitute
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.numpy_source import Code, SourceWriter

Substitution: TypeAlias = Mapping[Symbol, Size]
Tangents: TypeAlias = Sequence[Value | None]  # None stands for zeros.


def substitute_type(type_: ArrayType, values: Substitution) -> ArrayType:
    return ArrayType(type_.dtype, tuple(substitute(extent, values) for extent in type_.shape))


class Operation(Primitive):
    """A primitive that holds no regions and defines no symbol."""

    def substitute(self, values: Substitution) -> Self:
        """The same operation with other sizes in place of some symbols."""
        return self

    @property
    def aliases(self) -> bool:
        """Whether the expression from `to_numpy` may give a view of the first operand."""
        return False

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        """The NumPy expression for the results, or the statement if there are none."""
        raise NotImplementedError

    def to_loose_numpy(self, writer: SourceWriter, *operands: Code) -> str | None:
        """A shorter expression, if there is one, for where NumPy converts and broadcasts."""
        return None

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        """The result's tangent, given those of the operands, of which one at least is not None."""
        raise no_derivative(node)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        """Operand `k`'s adjoint so far, `total`, plus its share of the result's adjoint, `seed`."""
        raise no_derivative(node)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        """The results for all items at once, if one operand at least is batched."""
        return None


def linear_tangent(calculus: Calculus, node: Node, tangents: Tangents) -> Value:
    """The tangent of an operation that is linear in all of its inexact operands together."""
    operands = [
        tangent or (calculus.full(value.type) if is_inexact(value) else value)
        for value, tangent in zip(node.inputs, tangents)
    ]
    return calculus.emit(node.op, *operands)


def bilinear_tangent(calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
    """The product rule, for an operation that is linear in each of its two operands."""
    (a, b), (of_a, of_b) = node.inputs, tangents
    total = of_a and calculus.emit(node.op, of_a, b)
    return calculus.add(total, calculus.emit(node.op, a, of_b)) if of_b else total


def is_inexact(value: Value) -> bool:
    return kind(value.dtype) in "fc"


def no_derivative(node: Node, along: str = "") -> UnsupportedError:
    name = getattr(node.op, "label", node.op.name)
    return UnsupportedError(
        f"{name}{f', used at {node.source},' if node.source else ''} has no derivative{along}: "
        "give the code that uses it one with tenfuse.custom_vjp, or use tenfuse.stop_gradient"
    )

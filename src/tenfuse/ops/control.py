"""Loops, branches, and integers that become sizes or indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType, Graph, Node, Primitive, Value, require
from tenfuse.ir.sizes import Size, Symbol, symbols_in
from tenfuse.ops.creation import Constant

_FLAG = ArrayType(BOOL, ())


def _types(values: Sequence[Value]) -> list[ArrayType]:
    return [value.type for value in values]


@dataclass(frozen=True)
class Bind(Primitive):
    """Gives `symbol` the value of a 0-d int64, which is known to lie in the symbol's range."""

    symbol: Symbol

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        require(operands == (ArrayType(INT64, ()),), "bind takes one 0-d int64")
        return []

    @property
    def defines(self) -> Symbol:
        return self.symbol

    def __repr__(self) -> str:
        return f"bind[{self.symbol.label}]"


@dataclass(frozen=True)
class Loop(Primitive):
    """`(proceed, *state)`: runs its region while `proceed` holds, at most `trips` times.

    The region takes the state and returns `(proceed, *state)`; in it, `counter` is 0, 1, 2 and so
    on. The results are the last state. A `for` never clears `proceed`; a `while` has no `trips`.
    """

    counter: Symbol
    trips: Size | None

    def infer(self, *operands: ArrayType) -> tuple[ArrayType, ...]:
        require(operands[0] == _FLAG, "a loop's first operand is a 0-d bool")
        return operands[1:]

    def check_regions(self, operands: Sequence[ArrayType], regions: Sequence[Graph]) -> None:
        (body,) = regions
        require(_types(body.parameters) == list(operands[1:]), "the body takes other types")
        require(_types(body.results) == list(operands), "the body returns other types")

    @property
    def reads(self) -> frozenset[Symbol]:
        return frozenset() if self.trips is None else symbols_in(self.trips)

    @property
    def defines(self) -> Symbol:
        return self.counter

    def __repr__(self) -> str:
        return f"loop[{self.counter.label} < {self.trips}]"


@dataclass(frozen=True)
class Branch(Primitive):
    """`(condition,)`: the results of the first region if it holds, else those of the second."""

    results: tuple[ArrayType, ...]

    def infer(self, *operands: ArrayType) -> tuple[ArrayType, ...]:
        require(operands == (_FLAG,), "a branch takes one 0-d bool")
        return self.results

    def check_regions(self, operands: Sequence[ArrayType], regions: Sequence[Graph]) -> None:
        require(len(regions) == 2, "a branch has two regions")
        for region in regions:
            require(not region.parameters, "a branch's regions take no parameters")
            require(tuple(_types(region.results)) == self.results, "a region returns other types")

    def __repr__(self) -> str:
        return "branch"


def passed_values(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each pair of which the first becomes the second, on entering or leaving a region."""
    if isinstance(node.op, Loop):
        (body,) = node.regions
        yield from zip(node.inputs[1:], body.parameters)
        yield from zip(body.results[1:], body.parameters)
        yield from zip(body.parameters, node.outputs)
    else:
        for arm in node.regions:
            yield from zip(arm.results, node.outputs)


def may_stop_early(loop: Node) -> bool:
    flags = (loop.inputs[0], loop.regions[0].results[0])
    return not all(flag.node and flag.node.op == Constant.of(True) for flag in flags)

"""Recursive functions and their calls, which `passes/recursion/` turns into one loop."""

from dataclasses import dataclass, replace
from typing import Self

from tenfuse.ir.graph import ArrayType, Graph
from tenfuse.ir.sizes import Symbol
from tenfuse.ops.operation import Operation, Substitution, substitute_type


@dataclass(eq=False)
class Function:
    """A region that may call itself. In it, `depth` counts the calls under way, from 1.

    Its first `threaded` parameters are state, whose new values are its first results.
    """

    body: Graph
    depth: Symbol
    threaded: int


@dataclass(frozen=True)
class Call(Operation):
    """Runs `function`, in whose body it stands, on the operands."""

    function: Function
    results: tuple[ArrayType, ...]

    has_effect = True  # It may never return.

    def infer(self, *operands: ArrayType) -> tuple[ArrayType, ...]:
        return self.results

    def substitute(self, values: Substitution) -> Self:
        return replace(self, results=tuple(substitute_type(each, values) for each in self.results))

    def __repr__(self) -> str:
        return "call"

"""Questions about the sizes of a call, which are answered as in the first call and then guarded.

Dynamo has asked nearly all of them already, and calls this graph only if the answers are the same.
So a branch for the other answer would never run. Questions about data are left to the run.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.printers import PythonPrinter

from tenfuse.decompositions.extents import require
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.dynamo.examples import symbols_of
from tenfuse.frontends.torch.recording.shape_env import RuntimeShapeEnv
from tenfuse.ir import sizes
from tenfuse.ir.sizes import Atom, Expr, Symbol

_OPERATIONS: dict[type[Atom], Callable[..., Any]] = {
    sizes.Product: operator.mul,
    sizes.Quotient: operator.floordiv,
    sizes.Remainder: operator.mod,
    sizes.Minimum: torch.sym_min,
    sizes.Maximum: torch.sym_max,
}


class GuardingShapeEnv(RuntimeShapeEnv):
    """`values` has each variable's value in the first call. What is assumed is added to `guards`.

    PyTorch numbers its symbols in order, so the captures of one graph's paths can share `guards`.
    """

    def __init__(
        self,
        values: Mapping[Symbol, int],
        guards: list[sympy.Basic],
        decide: Callable[[Any], bool],
        needed: Callable[[], NoReturn],
    ) -> None:
        super().__init__(decide, needed)
        self._variables, self._guards = values, guards
        self._examples = {
            self.symbolic(variable.expr).node.expr: sympy.Integer(value)
            for variable, value in values.items()
        }

    def symbolic(self, value: Any) -> Any:
        """As in the base class, but PyTorch is shown how a size is made from the variables."""
        size = getattr(value, "symbolic", value)
        for atom in size.terms.keys() - self._atoms.keys() if isinstance(size, Expr) else ():
            if atom.operands and atom.symbols.issubset(self._variables):
                self._atoms[atom] = _OPERATIONS[type(atom)](*map(self.symbolic, atom.operands))
        return super().symbolic(value)

    def are_known_on_entry(self, numbers: Sequence[Any]) -> bool:
        return symbols_of(numbers) <= self._examples.keys()

    def example(self, size: Any) -> int:
        """The value in the first call of a size that is known on entry."""
        return int(size if isinstance(size, int) else size.node.expr.xreplace(self._examples))

    def evaluate_expr(self, expr: Any, *args: Any, **settings: Any) -> Any:  # type: ignore[override]
        if self._is_guardable(expr):
            return sympy.sympify(self._guarded(expr))
        if expr.free_symbols <= self._examples.keys() and expr.has(FloorDiv):
            # A quotient, such as a number of chunks, has one value for many sizes.
            value = expr.xreplace(self._examples)
            self._guarded(sympy.Eq(expr, value))
            return value
        return super().evaluate_expr(expr, *args, **settings)

    def guard_or_defer_runtime_assert(self, expr: Any, msg: str, fx_node: Any = None) -> bool:  # type: ignore[override]
        if self._is_guardable(expr):
            return self._guarded(expr)
        return super().guard_or_defer_runtime_assert(expr, msg, fx_node)

    def _is_guardable(self, expr: Any) -> bool:
        is_condition = not isinstance(expr, sympy.Expr)
        return is_condition and expr.free_symbols <= self._examples.keys()

    def _guarded(self, condition: Any) -> bool:
        if condition not in self._truths:
            truth = self._truths[condition] = bool(condition.xreplace(self._examples))
            fact = condition if truth else sympy.Not(condition)
            if self._holds(fact) is not True and fact not in self._guards:
                self._guards.append(fact)
        return self._truths[condition]

    def _holds(self, fact: Any) -> Any:
        """True if it is proved, or else a run-time truth, or None if a run cannot compute it."""
        with suppress(UnsupportedError):
            return self._evaluated(fact)
        return None

    def check_guards(self) -> None:
        """Records the guards as checks, which make the engine safe for any sizes by itself."""
        for fact in self._guards:
            if (holds := self._holds(fact)) is not None:
                require(holds, RuntimeError, "the engine was compiled for other sizes")

    def guard_function(self) -> Callable[..., bool]:
        """A fast test of the variables' values: their ranges, and then the guards."""
        names = list(map(str, self._examples))
        tests = [f"{v.low} <= {name} <= {v.high}" for v, name in zip(self._variables, names)]
        tests += [f"({PythonPrinter().doprint(fact)})" for fact in self._guards]
        source = f"lambda {', '.join(names)}: {' and '.join(tests) or True}"
        return eval(source, dict(SYMPY_INTERP))  # type: ignore[no-any-return]

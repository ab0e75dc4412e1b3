"""Translates between PyTorch's symbolic numbers and ours.

Every run-time number is what PyTorch calls unbacked: it has no example value, so nothing can be
specialised on by chance. What PyTorch assumes about one becomes a run-time check, and what it or
the program asks becomes a fork.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.solve import try_solve
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tenfuse.decompositions.basics import as_array, check
from tenfuse.decompositions.extents import any_size, bind, require, require_allocatable, static_size
from tenfuse.decompositions.ranges import bounds
from tenfuse.errors import UnsupportedError
from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Atom,
    Size,
    constant_part,
    interval,
    maximum,
    minimum,
    provably_le,
    terms,
)
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber, number

# A float64 holds the product of any real size and a fraction whose terms are no larger than this.
_PARTS = 1024


class RuntimeShapeEnv(ShapeEnv):
    """A `ShapeEnv` whose guards are run-time checks and branches.

    `decide` gives the truth of a run-time value. `needed` is called when any other run-time number
    is asked for.
    """

    def __init__(self, decide: Callable[[Any], bool], needed: Callable[[], NoReturn]) -> None:
        super().__init__()
        self.decide, self._needed = decide, needed
        self._values: dict[sympy.Basic, Any] = {}
        self._sizes: dict[sympy.Basic, Size] = {}
        self._atoms: dict[Atom, torch.SymInt] = {}
        self._truths: dict[sympy.Basic, bool] = {}
        self._narrowed: dict[sympy.Symbol, ValueRanges[Any]] = {}  # Ranges that only we use.
        self._undecided: set[sympy.Basic] = set()  # Conditions that the facts so far leave open.

    def symbolic(self, value: Any) -> Any:
        """PyTorch's number for a size or a fake number."""
        if isinstance(value, FakeNumber) and value.symbolic is None:
            if value.python_type is bool:
                return self.decide(value)
            if value.python_type is complex:
                raise UnsupportedError("a complex Python number depends on data")
            made = getattr(self, f"create_unbacked_sym{value.python_type.__name__}")()
            self._bind(made, value)
            return made
        size: Any = value.symbolic if isinstance(value, FakeNumber) else value
        for atom in terms(size).keys() - self._atoms.keys():
            self._atoms[atom] = self.create_unbacked_symint()
            self._bind(self._atoms[atom], FakeNumber(atom.expr))
        parts: list[Any] = [self._atoms[atom] * k for atom, k in terms(size).items()]
        return sum(parts, constant_part(size))

    def bind_size(self, theirs: Any, size: Size) -> None:
        """Binds to `size` the symbol, if any, that PyTorch has just made for a size from data."""
        symbol = theirs.node._expr if isinstance(theirs, torch.SymInt) else None
        if isinstance(symbol, sympy.Symbol) and symbol not in self._values:
            self._bind(theirs, number(size))

    def _bind(self, theirs: Any, ours: Any) -> None:
        symbol = theirs.node._expr
        self._values[symbol] = ours
        if isinstance(theirs, torch.SymInt):
            size = static_size(ours)
            low, high = bounds(as_array(ours)) if size is None else interval(size)
            self.var_to_range[symbol] = ValueRanges(int(low), int(high))
            self._update_version_counter()

    def number(self, theirs: Any) -> Any:
        """A Python number, real or fake. One that has served as a size keeps that size's range."""
        expr = theirs.node.expr
        return number(self._sizes[expr]) if expr in self._sizes else self._evaluated(expr)

    def size(self, theirs: torch.SymInt) -> Size:
        expr = theirs.node.expr
        if expr not in self._sizes:
            self._limit(theirs)
            value = self._evaluated(expr)
            size = static_size(value)
            self._sizes[expr] = (
                self._in_range(value, self.bound_sympy(expr)) if size is None else size
            )
        return self._sizes[expr]

    def give_range(self, theirs: torch.SymInt) -> None:
        """Gives a range to the size of a result, or to those of its symbols that are bound."""
        if theirs.node.expr.free_symbols <= self._values.keys():
            self.size(theirs)
        else:
            self._limit(theirs)

    def _limit(self, theirs: torch.SymInt) -> None:
        """The integers that a size is made from become sizes, with ranges."""
        for symbol in sorted(theirs.node.expr.free_symbols & self._values.keys(), key=str):
            if symbol.is_integer and static_size(self._values[symbol]) is None:
                self._values[symbol] = number(self._limited(symbol))

    def _limited(self, symbol: sympy.Symbol) -> Size:
        return self._in_range(self._values[symbol], self.var_to_range[symbol])

    def _in_range(self, value: Any, known: ValueRanges[Any]) -> Size:
        low, high = int(max(known.lower, -LARGEST_SIZE)), int(min(known.upper, LARGEST_SIZE))
        if known.upper > LARGEST_SIZE:
            require_allocatable(value)
        message = f"the size {{}} is not from {low} to {high}"
        check((value >= low) & (value <= high), ValueError, message, value)
        return bind(value, low, high)

    def _rounded(self, rounding: str, expr: Any) -> Any:
        """A float that is a size times a constant, as an int that keeps its ties to that size."""
        if not (scaled := self._scaled(expr)) or not provably_le(0, scaled[0]):
            return None
        size, ratio, is_exact = scaled
        if is_exact:
            slack = ratio.denominator - 1 if rounding == "CeilToInt" else 0
            return number((size * ratio.numerator + slack) // ratio.denominator)
        most = size * (math.ceil(ratio * _PARTS) + 1) // _PARTS + 1
        return number(bind(_FUNCTIONS[rounding](self._evaluated(expr)), 0, most))

    def _scaled(self, expr: Any) -> tuple[Size, Fraction, bool] | None:
        """`expr` as a size and a positive factor, and whether floats round its floor exactly."""
        name = type(expr).__name__
        if name == "ToFloat":
            expr, constant, divides = expr.args[0], sympy.Integer(1), False
        elif name in ("IntTrueDiv", "FloatTrueDiv", "Mul") and len(expr.args) == 2:
            divides = name != "Mul"
            expr, constant = expr.args if divides else expr.args[::-1]
            expr = expr.args[0] if type(expr).__name__ == "ToFloat" else expr
        else:
            return None
        if not (expr.is_integer and constant.is_Number and 0 < constant < math.inf):
            return None
        value, ratio = self._evaluated(expr), Fraction(float(constant))
        size = value.symbolic if isinstance(value, FakeNumber) else None
        if size is None or any(symbol.typical is None for symbol in size.symbols):
            return None
        is_exact = max(ratio.numerator, ratio.denominator) <= _PARTS
        return size, 1 / ratio if divides else ratio, is_exact

    def _evaluated(self, expr: Any) -> Any:
        if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
            return bool(expr)
        if expr.is_Number:
            return int(expr) if expr.is_Integer else float(expr)
        if expr in self._values:
            return self._values[expr]
        name = type(expr).__name__
        if name in ("CeilToInt", "FloorToInt") and type(expr.args[0]).__name__ == "IntTrueDiv":
            a, b = map(self._evaluated, expr.args[0].args)
            return a // b if name == "FloorToInt" else -(-a // b)
        is_rounding = name in ("CeilToInt", "FloorToInt", "TruncToInt")
        if is_rounding and (rounded := self._rounded(name, expr.args[0])) is not None:
            return rounded
        if name.startswith("OpaqueUnaryFn_"):
            return getattr(np, name.split("_")[1])(self._evaluated(expr.args[0])).item()
        if name not in _FUNCTIONS:
            raise _Uncomputable(f"the number {expr} cannot be computed at run time")
        return _FUNCTIONS[name](*map(self._evaluated, expr.args))

    def evaluate_expr(  # type: ignore[override]
        self, expr: Any, hint: Any = None, *args: Any, fallback_value: Any = None, **settings: Any
    ) -> Any:
        """PyTorch calls this whenever Python or C++ needs a real bool or int."""
        if fallback_value is not None and expr in self._undecided:
            return fallback_value
        try:
            value = self._truths[expr] if expr in self._truths else self._evaluated(expr)
        except _Uncomputable:
            settings["fallback_value"] = fallback_value
            return super().evaluate_expr(expr, hint, *args, **settings)
        if not isinstance(value, FakeNumber):
            return sympy.sympify(value)
        is_exact = all(symbol.is_integer for symbol in expr.free_symbols)  # NaN defeats SymPy.
        has_facts = is_exact and self.num_deferred_runtime_asserts
        if has_facts and (proved := self._maybe_evaluate_static(expr)) is not None:
            return proved
        if fallback_value is not None:
            self._undecided.add(expr)
            return fallback_value
        self._undecided.clear()
        if value.python_type is not bool:
            self._needed()
        truth = self._implied(expr) if is_exact else None
        truth = self._truths[expr] = self.decide(value) if truth is None else truth
        fact = expr if truth else sympy.Not(expr)
        if is_exact:
            self._narrow(fact)
        if is_exact and not self._leaves_one_value(fact):
            super().guard_or_defer_runtime_assert(fact, "")
        return sympy.sympify(truth)

    def _implied(self, question: Any) -> bool | None:
        """The answer, if earlier decisions imply one, as `length != 1` does for `length <= 1`."""
        answers = bound_sympy(question, self.var_to_range | self._narrowed)
        return bool(answers.lower) if answers.is_singleton() else None

    def _narrow(self, fact: Any) -> None:
        symbol, *others = fact.free_symbols
        solved = None if others else try_solve(fact, symbol)
        if solved and solved[1].is_Integer:
            known, n = self._narrowed.get(symbol, self.var_to_range[symbol]), solved[1]
            low, high = {
                "==": (n, n),
                "!=": (known.lower + int(known.lower == n), known.upper - int(known.upper == n)),
                "<": (known.lower, n - 1),
                "<=": (known.lower, n),
                ">": (n + 1, known.upper),
                ">=": (n, known.upper),
            }[solved[0].rel_op]
            if low <= high:
                self._narrowed[symbol] = ValueRanges(low, high)

    def _leaves_one_value(self, fact: Any) -> bool:
        """Whether `fact` leaves one value, as `length <= 1` does.

        PyTorch would substitute that value, and so make two equal paths differ.
        """
        if not hasattr(fact, "gts"):
            return False
        return bool(self.bound_sympy(fact.gts - fact.lts).upper == int(fact.rel_op in "<>"))

    def guard_or_defer_runtime_assert(self, expr: Any, msg: str, fx_node: Any = None) -> bool:  # type: ignore[override]
        """`torch._check`, from the program or from an operator's rule for shapes."""
        try:
            holds = self._evaluated(expr)
        except _Uncomputable:  # The fact is about the result of an operator that is being recorded.
            return bool(super().guard_or_defer_runtime_assert(expr, msg))
        if isinstance(holds, bool):
            return holds
        require(holds, RuntimeError, *self._failure_message(expr))
        self._truths[expr] = True
        self._undecided.clear()
        if all(symbol.is_integer for symbol in expr.free_symbols):
            return bool(super().guard_or_defer_runtime_assert(expr, msg))
        return True

    def _failure_message(self, expr: Any) -> tuple[Any, ...]:
        """A message for a condition that fails, and the numbers that go into it."""
        if isinstance(expr, sympy.Rel):
            return (f"expected {{}} {expr.rel_op} {{}}", *map(self._evaluated, expr.args))
        return ("sizes do not meet a condition that PyTorch sets for them",)


class _Uncomputable(UnsupportedError):
    pass


def _extreme(of_sizes: Callable[[Size, Size], Size], ufunc: np.ufunc, a: Any, b: Any) -> Any:
    if all(getattr(x, "python_type", type(x)) is int for x in (a, b)):
        return number(of_sizes(any_size(a), any_size(b)))
    return ufunc(a, b).item()


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


def _to_int(rounding: np.ufunc, x: Any) -> Any:
    return call(int, rounding(x))


def _chosen(*cases: tuple[Any, Any]) -> Any:
    (value, holds), *others = cases
    return value if holds is True else np.where(holds, value, _chosen(*others)).item()


_FUNCTIONS: dict[str, Any] = {
    name: function
    for names, function in {
        "Add": _folded(operator.add),
        "Mul": _folded(operator.mul),
        "And BitwiseFn_bitwise_and": _folded(operator.and_),
        "Or BitwiseFn_bitwise_or": _folded(operator.or_),
        "Not": lambda x: x == 0,
        "Max": _folded(partial(_extreme, maximum, np.maximum)),
        "Min": _folded(partial(_extreme, minimum, np.minimum)),
        "Pow PowByNatural FloatPow": operator.pow,
        "FloorDiv CleanDiv": operator.floordiv,
        "Mod PythonMod": operator.mod,
        "IntTrueDiv FloatTrueDiv": operator.truediv,
        "Abs": abs,
        "Identity": lambda x: x,
        "ToFloat": partial(call, float),
        "TruncToInt": partial(call, int),
        "FloorToInt floor": partial(_to_int, np.floor),
        "CeilToInt ceiling": partial(_to_int, np.ceil),
        "RoundToInt": round,
        "Equality": operator.eq,
        "Unequality": operator.ne,
        "StrictLessThan": operator.lt,
        "LessThan": operator.le,
        "StrictGreaterThan": operator.gt,
        "GreaterThan": operator.ge,
        "Piecewise": _chosen,
        "ExprCondPair": lambda *pair: pair,
    }.items()
    for name in names.split()
}

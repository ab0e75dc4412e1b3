"""Sizes as the runtime's formulas, which are plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from operator import attrgetter

from tenfuse.ir import sizes
from tenfuse.ir.sizes import Atom, Size, Symbol
from tenfuse.runtime.formulas import Formula

_OPERATORS: dict[type[Atom], str] = {
    sizes.Product: "*",
    sizes.Quotient: "//",
    sizes.Remainder: "%",
    sizes.Minimum: "min",
    sizes.Maximum: "max",
}
_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "+": lambda a, b: a + b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "min": sizes.minimum,
    "max": sizes.maximum,
}


def formula_of(size: Size, name_of: Callable[[Symbol], str] = attrgetter("name")) -> Formula:
    if isinstance(size, int):
        return size
    parts: list[Formula] = []
    for atom, factor in size.sorted_terms():
        term: Formula = (
            name_of(atom)
            if isinstance(atom, Symbol)
            else [_OPERATORS[type(atom)], *(formula_of(each, name_of) for each in atom.operands)]
        )
        parts.append(term if factor == 1 else ["*", factor, term])
    parts += [size.constant] if size.constant else []
    return reduce(lambda first, second: ["+", first, second], parts)


def size_of(formula: Formula, symbols: Mapping[str, Symbol]) -> Size:
    if isinstance(formula, list):
        name, first, second = formula
        return _OPERATIONS[name](size_of(first, symbols), size_of(second, symbols))
    return symbols[formula].expr if isinstance(formula, str) else formula

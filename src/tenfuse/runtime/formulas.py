"""Integers that depend on a run's sizes, as plain data.

A formula is an int, a name, or `[operator, formula, formula]`. Divisors count as at least one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

Formula: TypeAlias = int | str | list[Any]

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": lambda a, b: a + b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // max(b, 1),
    "%": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
}
_SOURCES = {
    "+": "({} + {})",
    "*": "({} * {})",
    "//": "({} // max({}, 1))",
    "%": "({} % max({}, 1))",
    "min": "min({}, {})",
    "max": "max({}, {})",
}


def evaluate(formula: Formula, values: Mapping[str, int]) -> int:
    if isinstance(formula, list):
        name, first, second = formula
        return _OPERATIONS[name](evaluate(first, values), evaluate(second, values))
    return values[formula] if isinstance(formula, str) else formula


def names_in(formula: Formula) -> set[str]:
    if isinstance(formula, list):
        return names_in(formula[1]) | names_in(formula[2])
    return {formula} if isinstance(formula, str) else set()


def as_function(names: Sequence[str], formulas: Any) -> Callable[..., Any]:
    """A fast function from the values of `names` to those of `formulas`, which nest in tuples."""
    variables = {name: f"v{number}" for number, name in enumerate(names)}

    def source(item: Any) -> str:
        if isinstance(item, tuple):
            return f"({''.join(f'{source(part)}, ' for part in item)})"
        if isinstance(item, list):
            return _SOURCES[item[0]].format(source(item[1]), source(item[2]))
        return variables[item] if isinstance(item, str) else str(int(item))

    function: Callable[..., Any] = eval(
        f"lambda {', '.join(variables.values())}: {source(formulas)}"
    )
    return function


def text(formula: Formula, names: Mapping[str, object]) -> str:
    """The formula as people write it, with `names` for its own."""

    def operand(part: Formula) -> str:
        is_bare = not isinstance(part, list) or part[0] in ("min", "max")
        return text(part, names) if is_bare else f"({text(part, names)})"

    match formula:
        case ["+", first, int(negative)] if negative < 0:
            return f"{text(first, names)} - {-negative}"
        case ["+", first, ["*", int(negative), second]] if negative < 0:
            taken = operand(second) if negative == -1 else text(["*", -negative, second], names)
            return f"{text(first, names)} - {taken}"
        case ["+", first, second]:
            return f"{text(first, names)} + {text(second, names)}"
        case ["min" | "max" as name, first, second]:
            return f"{name}({text(first, names)}, {text(second, names)})"
        case [name, first, second]:
            return f"{operand(first)} {name} {operand(second)}"
    return str(names.get(formula, formula) if isinstance(formula, str) else formula)


def validated(data: Any) -> Formula:
    """`data`, if it is a formula."""
    if type(data) is list and len(data) == 3 and data[0] in _OPERATIONS:
        return [data[0], validated(data[1]), validated(data[2])]
    if type(data) not in (int, str):
        raise TypeError(f"{data!r} is not a formula")
    formula: Formula = data
    return formula

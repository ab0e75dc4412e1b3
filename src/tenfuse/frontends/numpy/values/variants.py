"""Values of unlike kinds on different paths, such as a `0` that becomes an array on some of them.

An operation on a variant is captured once for each of its options, in the arms of a branch.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.special_methods import ARITHMETIC, BINARY_METHODS, OTHER_METHODS

_OPERATORS = (*BINARY_METHODS, "__neg__", "__pos__", "__abs__", "__invert__")
_OPERATORS += ("__getitem__", "__setitem__")


class UnlikelyPath(UnsupportedError):
    """An error on a path that the program most likely rules out. A run on it deoptimises."""


@dataclass(frozen=True, eq=False, repr=False)
class Variant:
    """`options[tag]`, for a `tag` that is known only at run time."""

    tag: Any
    options: tuple[Any, ...]
    description: str  # The conflict that it has resolved.

    __array_ufunc__ = None  # This makes NumPy's arrays leave their operators to this class.

    def refuse(self, *operands: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(
            f"this use of a value that, depending on run-time values, is {self.description}: "
            "give it one type on all paths"
        )

    __array__ = __repr__ = refuse


def for_each_option(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """`function(*args, **keywords)`, with each variant among the arguments as this run has it."""
    if Variant not in map(type, (*args, *keywords.values())):
        return function(*args, **keywords)
    variant = next(x for x in (*args, *keywords.values()) if type(x) is Variant)

    def call(option: Any) -> Any:
        given = (option if x is variant else x for x in args)
        named = {name: option if x is variant else x for name, x in keywords.items()}
        try:
            return for_each_option(function, *given, **named)
        except (TypeError, AttributeError, IndexError, ValueError) as error:
            raise UnlikelyPath(f"{type(error).__name__}: {error}") from error

    def chosen(first: int) -> Any:
        is_last = first == len(variant.options) - 1
        return current_context().evaluator.choose(
            is_last or variant.tag == first,
            lambda: call(variant.options[first]),
            lambda: chosen(first + 1),
        )

    return chosen(0)


def _operator(name: str) -> Callable[..., Any]:
    stem = name.strip("_")
    reflected = stem.startswith("r") and stem[1:] in ARITHMETIC.split()
    plain = stem[1:] if reflected else stem
    function = getattr(operator, f"__{plain}__", None) or getattr(builtins, plain, Variant.refuse)
    apply = partial(for_each_option, function)
    return lambda *operands: apply(*operands[:: -1 if reflected else 1])


for _name in BINARY_METHODS + OTHER_METHODS:
    setattr(Variant, _name, _operator(_name) if _name in _OPERATORS else Variant.refuse)

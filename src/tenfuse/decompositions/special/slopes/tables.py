"""The tables that each family of functions adds to, and how a ufunc's results get their rules."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.slopes import Slope, in_double_precision, with_slopes, with_slopes_of

Slopes: TypeAlias = dict[str, Sequence[Slope]]

REAL: Slopes = {}
COMPLEX: Slopes = {}  # For a function with a complex result.
# Formulas of real operands that have the functions' values, and so their derivatives.
EQUIVALENTS: dict[str, Callable[..., Array]] = {}


class _Ufuncs:
    """SciPy's ufuncs, public or private. A program that calls one has imported them."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["scipy.special._ufuncs"], name)


sc = _Ufuncs()


def add_holomorphic(slopes: Slopes) -> None:
    REAL.update(slopes)
    COMPLEX.update(slopes)


def differentiable(name: str, results: Sequence[Array], operands: Sequence[Array]) -> list[Array]:
    """The results of the ufunc of this name, with such derivatives as it has."""
    label, is_complex = f"scipy.special.{name}", results[0].dtype.kind == "c"
    if slopes := (COMPLEX if is_complex else REAL).get(name):
        return [with_slopes(label, x, operands, slopes, k) for k, x in enumerate(results)]
    if name in EQUIVALENTS and not is_complex:
        (value,), formula = results, EQUIVALENTS[name]
        return [with_slopes_of(label, value, lambda: formula(*map(in_double_precision, operands)))]
    return list(results)

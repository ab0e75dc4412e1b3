"""Python's own numbers, when they are known only at run time."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import Value
from tenfuse.ir.sizes import Expr, Size
from tenfuse.ops import Iota
from tenfuse.tracing.dispatch import call_named
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.trace import emit

PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
# The decomposition of each of these methods, which NumPy's scalars have too.
NUMBER_METHODS = {
    "is_integer": "builtins.float.is_integer",
    "bit_count": "builtins.int.bit_count",
    "bit_length": "builtins.int.bit_length",
}


class FakeNumber(Fake):
    """A bool, int, float or complex: a 0-d bool, int64, float64 or complex128, or else a size.

    It follows Python's arithmetic with other numbers, and takes an array's dtype in NumPy's.
    """

    def __init__(self, source: Value | Expr) -> None:
        self._source = source
        self.symbolic = source if isinstance(source, Expr) else None
        self.python_type = int if isinstance(source, Expr) else PYTHON_TYPES[source.dtype.kind]

    @property
    def value(self) -> Value:
        source = self._source
        return emit(Iota((), source)) if isinstance(source, Expr) else source

    def stand_in(self) -> Any:
        if self.python_type is int:
            raise UnsupportedError("whether a call is valid can depend on an integer's value")
        return self.python_type(1)

    def combines_with(self, other: object) -> bool:
        return isinstance(other, Fake | int | float | complex | np.generic | np.ndarray)

    @property
    def real(self) -> Any:
        return call_named("numpy.real", self)

    @property
    def imag(self) -> Any:
        return call_named("numpy.imag", self)

    def conjugate(self) -> Any:
        if self.python_type is not complex:
            return +self
        return call_named("builtins.complex", self.real, -self.imag)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self.python_type, name):
            if name in NUMBER_METHODS:
                return partial(call_named, NUMBER_METHODS[name], self)
            raise UnsupportedError(f"{self.python_type.__name__}.{name} is not supported")
        raise AttributeError(f"a Python number has no attribute {name!r}")

    def __copy__(self) -> FakeNumber:
        return self

    def __deepcopy__(self, memo: object) -> FakeNumber:
        return self

    def __repr__(self) -> str:
        return f"FakeNumber({self._source!r})"


def number(size: Size) -> Any:
    """A size as the program sees it: an int, fixed or fake."""
    return size if isinstance(size, int) else FakeNumber(size)

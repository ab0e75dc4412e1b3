"""What primitives need in order to print themselves as NumPy source.

Expressions may use parentheses freely: the printer removes those that are not needed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT64, DType
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import Shape, Size


class Code(NamedTuple):
    """An operand. `text` has exactly `type`; `loose` relies on NumPy to convert and broadcast."""

    type: ArrayType
    text: str
    loose: str

    def __str__(self) -> str:
        return self.text


class SourceWriter(Protocol):
    """The module that is being written."""

    def size(self, size: Size, over: Shape = ()) -> str:
        """An integer, or an array that broadcasts to `over` if `size` names that shape's axes."""

    def define(self, hint: str, definition: str, meaning: object = None) -> str:
        """Adds a top-level definition, in which `$` stands for its name, and returns the name.

        In this process the name means `meaning`, if that is given: an object that has no source.
        """


def dtype_source(dtype: DType) -> str:
    return {BFLOAT16: "ml_dtypes.bfloat16", BOOL: "np.bool_"}.get(dtype, f"np.{dtype.name}")


def dtype_argument(dtype: DType) -> str:
    """The last argument of a function such as `np.zeros`."""
    return "" if dtype == FLOAT64 else f", {dtype_source(dtype)}"


def tuple_source(items: Sequence[object]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def shape_source(writer: SourceWriter, shape: Shape) -> str:
    extents = [writer.size(extent) for extent in shape]
    return extents[0] if len(extents) == 1 else tuple_source(extents)


def elements_source(array: NDArray[Any]) -> str:
    """Python numbers, in nested lists, that convert back to exactly `array`."""
    if array.ndim:
        return f"[{', '.join(elements_source(np.asarray(row)) for row in array)}]"
    number = array.item()
    if isinstance(number, complex):
        return f"complex({elements_source(array.real)}, {elements_source(array.imag)})"
    if not isinstance(number, float):
        return repr(number)
    if not np.isfinite(number):
        return ("-" if np.signbit(number) else "") + f"np.{abs(number)}"
    shortest = float(str(array[()]))
    return repr(shortest if np.array(shortest, array.dtype) == array else number)

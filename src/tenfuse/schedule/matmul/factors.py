"""Reads a reduction as a matrix product, for any device.

A reduction is a product if it adds up `x * y`. Its kept axes are then told apart by the factors
that vary along them. Here `i0` is the batch, `i1` the rows, `i2` the columns and `i3` the depth:

    reduce i0 < 8, i1 < 70, i2 < 72 over i3 < 40:
      sums[i0, i1, i2] add= multiply(x[i0, i1, i3], y[i0, i3, i2])

Each device decides for itself which dtypes and sizes are worth treating so.
"""

from typing import NamedTuple

from tenfuse.ir.sizes import symbols_in
from tenfuse.loopir.expressions import Apply, Scalar, in_order
from tenfuse.loopir.statements import Kind, Nest


class Factors(NamedTuple):
    """`y` is the same along the axes `rows`, and `x` along the axes `columns`."""

    x: Scalar
    y: Scalar
    rows: list[int]
    columns: list[int]


def factorings(nest: Nest) -> list[Factors]:
    """The first store of `nest` as a product, as written and then transposed; or else nothing."""
    if nest.kind is not Kind.REDUCE:
        return []
    store = nest.stores[0]
    term = store.value
    if not (store.combine == "add" and isinstance(term, Apply) and term.function == "multiply"):
        return []
    # A guard is a mask on both factors, so an axis that it tests can only be part of the batch.
    guarded = symbols_in(*store.guards)
    free = {axis.position for axis in nest.axes[: nest.along[0]] if axis not in guarded}

    def oriented(x: Scalar, y: Scalar) -> Factors:
        rows = free - kept_axes_in(nest, y)
        columns = free - rows - kept_axes_in(nest, x)
        return Factors(x, y, sorted(rows), sorted(columns))

    first, second = term.operands
    return [oriented(first, second), oriented(second, first)]


def kept_axes_in(nest: Nest, factor: Scalar) -> set[int]:
    """The axes, of those that are not summed over, along which `factor` varies."""
    used = symbols_in(*(size for scalar in in_order([factor]) for size in scalar.sizes))
    return {axis.position for axis in nest.axes[: nest.along[0]] if axis in used}

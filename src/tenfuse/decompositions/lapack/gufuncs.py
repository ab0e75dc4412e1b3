"""What the functions of `np.linalg` share: their operands' dtypes and shapes, and the call."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tenfuse.decompositions.basics import Array, as_array, cast, check, routine, scalar_if_0d
from tenfuse.decompositions.extents import common_shape, conform, require, stretch
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import FLOAT64, HALVES, DType, part_dtype
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape, Size
from tenfuse.ops.linalg import Gufunc, MatrixRoutine
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number


def expect(is_usual: Any) -> None:
    if not is_usual:
        raise UnsupportedError("such a call of linear algebra is left to the library")


def may_equal(a: Size, b: Size) -> bool:
    return (number(a) == number(b)) is not False


def operand(x: Any, rank: int) -> Array:
    """An array with at least `rank` axes, which is not known to be empty."""
    x = as_array(x)
    expect(x.ndim >= rank and x.dtype not in HALVES and 0 not in x.extents)
    return x


def square(a: Any) -> Array:
    a = operand(a, 2)
    *batch, rows, columns = a.extents
    expect(may_equal(rows, columns))
    message = "Last 2 dimensions of the array must be square"
    require(number(rows) == number(columns), LinAlgError, message)
    order = columns if isinstance(columns, int) else rows
    return a.view_through(IndexMap.identity((*batch, order, order))) if rows != columns else a


def with_rows(b: Array, rows: Size, message: str) -> Array:
    """The matrices `b`, which raise `ValueError` unless they have that many rows."""
    return conform(b, (*b.extents[:-2], rows, b.extents[-1]), message)


def common_dtype(*arrays: FakeArray) -> DType:
    """That of results, which NumPy computes in double precision and then rounds."""
    return np.result_type(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in arrays))


def over_batch(op: MatrixRoutine, *operands: Array) -> list[Array]:
    """The results of `op`, on operands whose batch axes broadcast.

    A gufunc lays those axes out as its operands have them, and SciPy in C order.
    """
    ranks = [x.ndim - len(axes) for x, axes in zip(operands, op.signature.operands)]
    batch: Shape = common_shape([x.extents[:rank] for x, rank in zip(operands, ranks)])
    steps = tuple(x.steps[:rank] for x, rank in zip(operands, ranks))
    order = layout.iteration_order(len(batch), steps if isinstance(op, Gufunc) else ())

    def reordered(x: Array, axes: tuple[int, ...]) -> Array:
        return x.permuted((*axes, *range(len(axes), x.ndim))) if x.ndim else x

    whole = (stretch(x, (*batch, *x.extents[rank:])) for x, rank in zip(operands, ranks))
    results = routine(op, *(reordered(x, order) for x in whole))
    return [reordered(x, layout.inverse(order)) for x in results]


def gufunc(
    name: str, *operands: Array, failure: str | None = None, is_verbatim: bool = False
) -> list[Array]:
    """The results of NumPy's gufunc, with the dtypes that `np.linalg` gives them.

    It raises `LinAlgError(failure)` if it fails. With no such message, what failed is NaN.
    """
    dtype = common_dtype(*(x for x in operands if x.ndim))
    op = Gufunc(np.result_type(dtype, FLOAT64), name, is_verbatim)
    wide = (_converted(x, np.dtype(letter)) for x, letter in zip(operands, op.types))
    *results, has_failed = over_batch(op, *wide)
    if failure:
        check(~has_failed, LinAlgError, failure)
    narrow = {"f": part_dtype(dtype), "c": np.result_type(dtype, np.complex64)}
    return [scalar_if_0d(_converted(x, narrow.get(x.dtype.kind, x.dtype))) for x in results]


def _converted(x: Array, dtype: DType) -> Array:
    return x.astype(dtype, copy=False) if x.ndim else cast(x, dtype)

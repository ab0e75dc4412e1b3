"""Complex matrix products, as real ones that read each operand where it lies, parts and all."""

import numpy as np

from tenfuse.decompositions.basics import Array, primitive, reshaped
from tenfuse.decompositions.complex_math import join, parts
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ops import MatMul, Parts
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage


def pairs(z: FakeArray) -> Array:
    """The real and imaginary parts of `z`, along a new last axis."""
    whole = z.storage.value
    if is_open(whole.shape) or estimated_count(whole.shape) > estimated_count(z.extents):
        return primitive(Parts(), z)
    # The view comes last, so that parts which get stored are not transposed or repeated.
    *index, part = index_of(shape := (*z.extents, 2))
    view = IndexMap(shape, (*z.index_map.at(tuple(index)), part))
    return primitive(Parts(), FakeArray.holding(whole)).view_through(view)


def complex_matrix_product(a: Array, b: Array) -> Array:
    """For operands of one dtype that fit `MatMul`'s shapes."""
    (*batch, rows, depth), columns = a.extents, b.extents[-1]
    if columns == 1 and (rows == 1 or _runs_along_rows(a)):
        return _times_column(a, b)
    if rows == 1 and (columns == 1 or not _runs_along_rows(b)):
        return FakeArray.holding(_times_column(b.mT, a.mT).mT.value)
    if columns == 1:
        return FakeArray.holding(complex_matrix_product(b.mT, a.mT).mT.value)
    if estimate(rows) > 2 * estimate(depth) and _runs_along_rows(a):
        return _times_small(a, b)
    (a, a_sign), (b, b_sign) = _unconjugated(a), _unconjugated(b)
    right = reshaped(pairs(b), (*batch, depth, 2 * columns))
    if rows == 1:
        sums = [primitive(MatMul(), part, right) for part in parts(a)]
    else:
        left = reshaped(pairs(a).mT, (*batch, 2 * rows, depth))
        both = reshaped(primitive(MatMul(), left, right), (*batch, rows, 2, 2 * columns))
        sums = [both[..., 0, :], both[..., 1, :]]
    (ac, ad), (bc, bd) = ((each[..., 0::2], each[..., 1::2]) for each in sums)
    # Adding zero makes a negated zero positive, as a sum that starts from zero is.
    imag = ad + bc if a_sign == b_sign else ad - bc if a_sign < 0 else bc - ad
    return join(ac - bd if a_sign == b_sign else ac + bd, 0 - imag if a_sign + b_sign < 0 else imag)


def _times_column(a: Array, column: Array) -> Array:
    """Each part of the result is a real sum along a row of `a`, by a column of twice the length."""
    (*batch, rows, depth), (a, sign) = a.extents, _unconjugated(a)
    left, (c, d) = reshaped(pairs(a), (*batch, rows, 2 * depth)), parts(column)
    factors = ((c, -d), (d, c)) if sign > 0 else ((c, d), (d, -c))
    rights = (reshaped(pairs(join(*each)), (*batch, 2 * depth, 1)) for each in factors)
    return join(*(primitive(MatMul(), left, right) for right in rights))


def _times_small(a: Array, b: Array) -> Array:
    """Each element of `b` becomes the real two-by-two block that multiplies a pair as it does."""
    (*batch, rows, depth), columns, (a, sign) = a.extents, b.extents[-1], _unconjugated(a)
    left, (c, d) = reshaped(pairs(a), (*batch, rows, 2 * depth)), parts(b)
    blocks: Array = np.stack([pairs(b), pairs(join(-d, c) if sign > 0 else join(d, -c))], -3)
    sums = primitive(MatMul(), left, reshaped(blocks, (*batch, 2 * depth, 2 * columns)))
    return join(sums[..., 0::2], sums[..., 1::2])


def _runs_along_rows(matrix: Array) -> bool:
    down, across = (max(estimate(step), estimate(-step)) for step in matrix.steps[-2:])
    return across <= down


def _unconjugated(z: Array) -> tuple[Array, int]:
    """`z` and 1; or what `z` is the conjugate of, and -1."""
    whole = z.storage.value
    if (both := _operands(whole, "complex")) and (negated := _operands(both[1], "negative")):
        source = _operands(both[0], "real")
        if source and source == _operands(negated[0], "imag") and source[0].type == whole.type:
            return FakeArray(Storage.holding(source[0]), z.index_map), -1
    return z, 1


def _operands(value: Value, function: str) -> tuple[Value, ...] | None:
    return value.node.inputs if value.node and value.node.op.name == function else None

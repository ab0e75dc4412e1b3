"""Roots of unity that compiled code computes, as accurately as those in a constant table."""

from __future__ import annotations

import math
from collections.abc import Callable

from tenfuse.ir.dtypes import FLOAT64, DType
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Size, product
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import ceil_div
from tenfuse.loopir.expressions import Scalar, apply, cast, literal, load, position
from tenfuse.loopir.statements import Nest, Store
from tenfuse.schedule.fourier.butterflies import Complex
from tenfuse.schedule.nests import reordered


def as_float(size: Size) -> Scalar:
    return cast(position(size), FLOAT64)


class RootTable:
    """Roots of unity that `nest` computes, in rows of whole vectors that are `lanes` long.

    `power` takes a row, the column at which a vector starts, and the lane as a float64.
    """

    def __init__(
        self,
        dtype: DType,
        shape: tuple[Size, Size],
        lanes: int,
        n: Size,
        power: Callable[[Size, Size, Scalar], Scalar],
    ) -> None:
        box = (shape[0], ceil_div(shape[1], lanes), lanes)
        self._row, self._part = box[1] * lanes, product(box)
        self.buffer = Buffer(dtype, (2 * self._part,), (1,))
        row, vector, lane = index_of(box)
        root = _root(power(row, vector * lanes, as_float(lane)), as_float(n), dtype)
        places = self._places(row, vector * lanes + lane)
        stores = tuple(Store(self.buffer, *each) for each in zip(places, root.parts))
        self.nest = reordered(Nest(box, stores), [axis for axis in range(3) if box[axis] != 1])

    def __call__(self, column: Size, row: Size = 0) -> Complex:
        return Complex(*(load(self.buffer, place) for place in self._places(row, column)))

    def _places(self, row: Size, column: Size) -> list[Index]:
        return [(part * self._part + row * self._row + column,) for part in (0, 1)]


def _root(power: Scalar, n: Scalar, dtype: DType) -> Complex:
    """`exp(-2πi * power / n)` for whole numbers, given as float64.

    Whole quarter turns come off exactly. Short series serve for the eighth of a turn that is left.
    """
    quarters = apply("rint", apply("multiply", power, apply("divide", _number(4), n)))
    rest = apply("subtract", apply("multiply", power, _number(4)), apply("multiply", quarters, n))
    angle = apply("multiply", rest, apply("divide", _number(-math.pi / 2), n))
    terms = 9 if dtype == FLOAT64 else 6
    square = apply("multiply", angle, angle)
    root = Complex(_series(square, 0, terms), apply("multiply", angle, _series(square, 1, terms)))

    turns = apply("floor", apply("multiply", quarters, _number(0.25)))
    quadrant = apply("multiply_add", turns, _number(-4), quarters)
    is_odd = apply("equal", apply("absolute", apply("subtract", quadrant, _number(2))), _number(1))
    root = root.over_i().where(is_odd, root)
    root = root.over_i().over_i().where(apply("greater", quadrant, _number(1)), root)
    return Complex(*(cast(part, dtype) for part in root.parts))


def _series(square: Scalar, first: int, terms: int) -> Scalar:
    """Taylor's series in the angle's `square`: of the cosine, or of the sine over the angle."""
    total, *lower = (
        _number((-1) ** k / math.factorial(2 * k + first)) for k in reversed(range(terms))
    )
    for coefficient in lower:
        total = apply("multiply_add", total, square, coefficient)
    return total


def _number(value: float) -> Scalar:
    return literal(value, FLOAT64)

"""Circular functions, from |x| = q pi/2 + r with |r| <= pi/4, and their inverses."""

import math

import numpy as np

from tenfuse.backends.cpu.llvm import Module, Vec, type_of
from tenfuse.backends.cpu.vecmath.basics import (
    INFINITY,
    at_least,
    bits,
    by_width,
    copysign,
    estrin,
    flip_sign,
    fused,
    nearest_integer,
    polynomial,
    row,
    unsigned,
)
from tenfuse.backends.cpu.vecmath.coefficients import (
    ARCSIN,
    ARCTAN,
    COS,
    HALF_PI,
    SIN,
    TWO_OVER_PI,
    Table,
)
from tenfuse.ir.dtypes import FLOAT64, INT64

_REDUCE_HUGE = "tenfuse.reduce_huge_angles"


def _odd_series(x: Vec, square: Vec, table: Table) -> Vec:
    return (x * square).fma(polynomial(square, row(table, x)), x)


def _reduce(x: Vec) -> list[Vec]:
    """For |x| = q pi/2 + r: r, and a word whose two low bits are those of q."""
    function, size = x.function, abs(x)
    count, quadrant = nearest_integer(size, 2 / math.pi)
    r = size
    for part in row(HALF_PI, x):
        r = fused(count, -part, r)
    huge = size > by_width(x, 2.0**17, 2.0**40)
    with function.branch(huge.any(), rare=True) as branch:
        far_r, far_quadrant = _reduce_huge(size)
        branch.give(huge.select(far_r, r), huge.select(far_quadrant, quadrant))
        branch.otherwise()
        branch.give(r, quadrant)
    return branch.results


def _reduce_huge(size: Vec) -> tuple[Vec, Vec]:
    """`_reduce` for any size, through memory and a function that the module has once."""
    function, single = size.function, size.dtype != FLOAT64
    if _REDUCE_HUGE not in function.module.functions:
        _define_reduce_huge(function.module)
    angles, quadrants = (function.alloca(type_of(FLOAT64, size.lanes), 8) for _ in range(2))
    function.store(angles, size.convert("fpext", FLOAT64) if single else size)
    function.do(f"call void @{_REDUCE_HUGE}(ptr {angles}, ptr {quadrants}, i64 {size.lanes})")
    r, quadrant = (
        function.load(angles, FLOAT64, size.lanes),
        function.load(quadrants, INT64, size.lanes),
    )
    if single:
        r, quadrant = r.convert("fptrunc", size.dtype), quadrant.convert("trunc", bits(size).dtype)
    return r, unsigned(quadrant)


def _define_reduce_huge(module: Module) -> None:
    """Payne and Hanek's reduction, of each float64 in an array.

    An angle is an integer times a power of two. Only 192 bits of 2/pi, which that power picks,
    matter to the product modulo 4.
    """
    function = module.function(_REDUCE_HUGE, ["ptr", "ptr", "i64"], internal=True)
    angles, quadrants, count = function.arguments
    digits = module.constant(np.frombuffer(TWO_OVER_PI.to_bytes(160, "little"), np.uint8))
    with function.loop(0, Vec(function, count, INT64)) as loop:
        place = function.address(angles, loop.index, FLOAT64)
        angle = function.load(place, FLOAT64)
        word = bits(at_least(angle, 1)) & (1 << 63) - 1
        exponent = (word >> 52) - 1075
        integer = (word & (1 << 52) - 1 | 1 << 52) << (exponent & 7)
        window = function.address(digits, 122 - (exponent >> 3))
        factor = function.emit(f"load i192, ptr {window}, align 1")
        widened = function.emit(f"zext {integer.typed} to i192")
        product = function.emit(f"mul i192 {factor}, {widened}")  # Its low 190 bits are a fraction.

        def bits_from(position: int) -> Vec:
            shifted = function.emit(f"lshr i192 {product}, {position}")
            return Vec(function, function.emit(f"trunc i192 {shifted} to i64"), INT64)

        sign = bits_from(126) >> 63  # From a half up, the fraction counts back from the next q.
        high, low = bits_from(126) ^ sign, bits_from(62) ^ sign
        head = (high & -2048).convert("sitofp", FLOAT64)
        tail = low.convert("uitofp", FLOAT64).fma(
            2.0**-64, (high & 2047).convert("sitofp", FLOAT64)
        )
        first, second, _ = row(HALF_PI, head)
        r = fused(head, first, head.fma(second, tail * first)) * 2.0**-64
        function.store(place, flip_sign(r, sign) + (angle - angle))  # NaN for an infinite angle.
        function.store(function.address(quadrants, loop.index, INT64), bits_from(190) - sign)
    function.do("ret void")


def _on_circle(x: Vec) -> tuple[Vec, Vec, Vec]:
    """sin |x| and cos |x| but for their signs, and q moved up so that its bit 1 is the top one."""
    r, quadrant = x.function.once(("angle", x.typed), lambda: _reduce(x))
    sine = (r * (r * r)).fma(estrin(r * r, row(SIN, x)), r)
    cosine = estrin(r * r, row(COS, x)).fma(r * r, 1)
    odd = (quadrant & 1).ne(0)
    return odd.select(cosine, sine), odd.select(sine, cosine), quadrant << 8 * x.dtype.itemsize - 2


def sin(x: Vec) -> Vec:
    sine, _, turn = _on_circle(x)
    return flip_sign(sine, turn ^ unsigned(x))


def cos(x: Vec) -> Vec:
    _, cosine, turn = _on_circle(x)
    return flip_sign(cosine, turn ^ turn << 1)


def tan(x: Vec) -> Vec:
    sine, cosine, turn = _on_circle(x)
    return flip_sign(sine / cosine, turn << 1 ^ unsigned(x))


def _arcsin_parts(x: Vec) -> tuple[Vec, Vec]:
    """Whether |x| > 1/2; and there acos |x| / 2, elsewhere asin |x|."""
    steep = abs(x) > 0.5
    square = steep.select(abs(x).fma(-0.5, 0.5), x * x)
    return steep, _odd_series(steep.select(square.intrinsic("sqrt"), abs(x)), square, ARCSIN)


def arcsin(x: Vec) -> Vec:
    steep, angle = _arcsin_parts(x)
    return copysign(steep.select(angle.fma(-2, math.pi / 2), angle), x)


def arccos(x: Vec) -> Vec:
    steep, angle = _arcsin_parts(x)
    near_axis = (x < 0).select(angle.fma(-2, math.pi), angle + angle)
    return steep.select(near_axis, math.pi / 2 - copysign(angle, x))


def arctan(x: Vec) -> Vec:
    return arctan2(x, x.like(1))


def arctan2(y: Vec, x: Vec) -> Vec:
    """A whole number of eighths of a turn, plus or minus the arctangent of at most 1/2."""
    steep = abs(y) > abs(x)
    short, long = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    diagonal = (short + short > long) | short.eq(INFINITY)
    shrink = (long > 1).select(x.like(0.5), 1)  # Keeps the sum from overflowing.
    rise = diagonal.select((short - long) * shrink, short)
    run = diagonal.select(short.fma(shrink, long * shrink), long)
    slope = short.eq(long).select(0, rise / run)
    eighths, backward = diagonal.select(x.like(1), 0), bits(x) < 0
    eighths = steep.select(2 - eighths, eighths)
    eighths = backward.select(4 - eighths, eighths)
    angle = _odd_series(slope, slope * slope, ARCTAN)
    return copysign(eighths.fma(math.pi / 4, (steep ^ backward).select(-angle, angle)), y)

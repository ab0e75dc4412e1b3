import itertools
import operator
import random

import numpy as np
import pytest

from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.sizes import Symbol, dot, interval, maximum, minimum, provably_le, substitute

N = Symbol("n", 1, 4)
ROW = Symbol("row", 0, N.expr - 1)
SHIFT = Symbol("shift", -3, 5)
POINTS = [
    {N: n, ROW: row, SHIFT: shift}
    for n in range(1, 5)
    for row in range(n)
    for shift in range(-3, 6)
]


def random_size(rng, depth):
    """A size, and its value at each of POINTS worked out with plain integers."""
    if depth == 0:
        leaf = rng.choice([N, ROW, SHIFT, rng.randint(-7, 13)])
        return getattr(leaf, "expr", leaf), [point.get(leaf, leaf) for point in POINTS]
    a, a_values = random_size(rng, depth - 1)
    b, b_values = random_size(rng, rng.randrange(depth))
    symbolic = plain = rng.choice(
        [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
    )
    if plain in (operator.floordiv, operator.mod) and interval(b)[0] < 1:
        b = rng.choice([2, 3, 4, 6, 12])
        b_values = [b] * len(POINTS)
    symbolic = {min: minimum, max: maximum}.get(plain, symbolic)
    return symbolic(a, b), list(map(plain, a_values, b_values))


@pytest.mark.parametrize("seed", range(8))
def test_algebra_agrees_with_plain_integers(seed):
    rng = random.Random(seed)
    for _ in range(150):
        size, values = random_size(rng, 4)
        assert [substitute(size, point) for point in POINTS] == values
        assert [eval(repr(size), {s.name: v for s, v in p.items()}) for p in POINTS] == values
        low, high = interval(size)
        assert low <= min(values) and max(values) <= high
        assert not provably_le(min(values) + 1, size)
        assert not provably_le(size, max(values) - 1)


def test_ranges_may_depend_on_other_symbols():
    assert provably_le(ROW.expr + 1, N.expr)
    assert not provably_le(ROW.expr + 2, N.expr)
    assert (SHIFT.expr * N.expr + ROW.expr) // N.expr == SHIFT.expr
    assert (SHIFT.expr * N.expr + ROW.expr) % N.expr == ROW.expr


def test_either_term_of_a_divisor_may_be_in_the_remainder():
    m, n = (Symbol(name, 1, 9).expr for name in "mn")
    for offset, length in ((m, n), (n, m)):
        place = offset + Symbol("i", 0, length - 1).expr
        flat = 3 * (m + n) + place
        assert (flat // (m + n), flat % (m + n)) == (3, place)


SHAPES = [(24,), (4, 6), (2, 3, 4), (6, 1, 4), (3, 8), (2, 2, 3, 2)]


@pytest.mark.parametrize(("base", "shape"), list(itertools.product(SHAPES, SHAPES)))
def test_reshapes_pick_numpys_elements_and_cancel(base, shape):
    index_map = IndexMap.reshape(base, shape)
    array = np.arange(24).reshape(base)
    assert [array[index_map.at(index)] for index in np.ndindex(shape)] == list(range(24))
    assert dot(index_map.index, packed_strides(base)) == dot(index_of(shape), packed_strides(shape))
    flat = IndexMap.reshape((24,), base).then(index_map)
    assert flat == IndexMap.reshape((24,), shape)


def test_a_symbol_differs_from_its_namesake_if_any_range_behind_it_does():
    def count(most):
        return Symbol("count", 0, Symbol("rows", 0, Symbol("n", 0, most).expr).expr).expr

    assert count(2) == count(2) and count(2) != count(6)
    assert (count(2) // 4, interval(count(6) // 4)) == (0, (0, 1))


def test_a_clamped_slice_is_no_longer_than_it_was():
    start = Symbol("start", -(2**40), 2**40).expr
    low, high = (minimum(maximum(start + n, 0), 2**30) for n in (0, 3))
    assert interval(high - low) == (0, 3)
    assert interval(low - high + 1) == (-2, 1)


def test_the_row_of_a_place_in_a_flat_image_is_inside_it():
    h, w = (Symbol(name, 1, 2**48).expr for name in "hw")
    place = Symbol("place", 0, h * w - 1).expr
    assert (place // w % h, place // w // h) == (place // w, 0)
    assert not provably_le((place + 1) // w, h - 1)

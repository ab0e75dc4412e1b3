"""Reductions that stop early, or keep their totals in narrow lanes."""

import numpy as np
import pytest
from support.eager import agrees
from support.schedules import Scheduled

from tenfuse.loopir.statements import Nest
from tenfuse.schedule.searches import search_of


def test_any_all_and_argmax_are_searches():
    for function in (lambda x: (x > 1).any(), lambda x: (x > 1).all(), lambda x: x.argmax()):
        assert sum(bool(search_of(nest)) for nest in Scheduled(function, (500,)).stmts(Nest)) == 1


def test_a_long_argmax_reads_its_operand_once():
    nests = Scheduled(lambda x: x.argmax(), (20_000,)).stmts(Nest)
    assert sum(nest.points for nest in nests) < 24_000


def test_a_search_finds_one_true_element_anywhere():
    def searched(mask):
        return [(mask.any(k), (~mask).all(k), mask.argmax(k), (~mask).argmin(k)) for k in (1, None)]

    agrees(searched, *((np.eye(1, 402, k, bool).reshape(2, -1),) for k in range(403)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1"])
def test_the_first_extreme_wins_and_nan_beats_all(dtype):
    def extremes(x):
        return x.argmax(), x.argmin(0), x[:300].argmax(0)

    def marked(n, places, value):
        x = np.zeros((n, 2), dtype)
        x[5], x[places, 1] = 1, value
        return (x,)

    lengths = [70_001] * 3 + [70_002, 70_003, 66_000, 4097, 511]  # The last have a general engine.
    values = [2, -2, np.nan if dtype != "i1" else 1]
    places = [[-1], [-2, -1], [510, -3], [0, 9], []]
    agrees(extremes, *(marked(n, at, value) for n in lengths for at in places for value in values))


@pytest.mark.parametrize("value", [np.True_, np.uint8(255), np.int8(-128), np.uint16(65535)])
def test_narrow_sums_do_not_overflow(value):
    def sums(x):
        return x.sum(), x.mean(1), x[:, :127].sum(1), x[:, :128].sum(1, np.uint64), x.any(0)

    agrees(sums, (np.full((3, 16_384), value),))


def test_bits_are_packed_at_any_length():
    def packed(x):
        return np.packbits(x), np.packbits(x > 0, 1, "little"), np.packbits(x, 0)

    random = np.random.default_rng(0)
    agrees(packed, *((random.integers(0, 3, (3, n), np.uint8),) for n in range(140, 1, -3)))


def test_imaginary_parts_decide_among_equal_real_ones():
    values = [0, 1, 1 + 1j, 1 - 1j, *(complex(1, x) for x in (np.inf, -np.inf, np.nan)), np.nan]
    z = np.random.default_rng(0).choice(values, (2000, 3))
    agrees(lambda z: (z.argmax(1), z.argmin(1), z.argmax()), (z,))

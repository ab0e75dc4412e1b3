"""Joins, rolls and paddings, in which each piece has a loop of its own, and narrow elements."""

import numpy as np
import pytest
from support.eager import agrees
from support.guarded import guard_pages, guarded_copy
from support.schedules import Scheduled

import tenfuse
from tenfuse.backends.cpu.pieces import pieces_of
from tenfuse.loopir.statements import Nest


def moved(a, shift):
    flat = a.ravel()
    return (
        np.concatenate([flat, flat[::-1], flat[3:]]),
        np.fft.fftshift(a),
        np.roll(a, -1, 1) + np.roll(a, 1, 0),
        np.roll(flat, shift[0]),
        np.pad(a, 2, "wrap"),
        np.triu(a, 2),
        a[shift],
    )


@pytest.mark.parametrize(("dtype", "side"), [("u1", "start"), ("i2", "end"), ("f8", "end")])
def test_moves_stay_inside_their_arrays(dtype, side):
    a, shift = np.arange(5 * 413).reshape(5, -1).astype(dtype), np.array([-3, 4, 0])
    with guard_pages(side):
        got = tenfuse.jit(moved, strict=True)(guarded_copy(a, side), shift)
        np.testing.assert_equal(got, moved(a, shift))


def test_bytes_are_updated_in_place_at_any_length():
    def bumped(a):
        a[:, 1:-2] += 1
        return np.concatenate([a[0], a[1]])

    agrees(bumped, *((np.arange(3 * n).reshape(3, n).astype("u1"),) for n in range(900, 3, -29)))


def test_short_rows_are_joined_across_pieces():
    def moved_pixels(image):
        return np.roll(image, -5, 1), np.pad(image, ((1, 1), (2, 0), (0, 0))), image.max((0, 1))

    agrees(moved_pixels, (np.arange(4 * 90 * 3).reshape(4, 90, 3).astype("u1"),))


def test_a_piece_loads_nothing_of_the_others():
    (nest,) = Scheduled(lambda a, b: np.concatenate([a, b, a]), (900,), (700,)).stmts(Nest)
    pieces = pieces_of(nest, lambda _: True, 8)
    assert [sum(not access.writes for access in body.accesses) for body, _ in pieces] == [1, 1, 1]
    assert pieces_of(nest, lambda _: True, 2) == []

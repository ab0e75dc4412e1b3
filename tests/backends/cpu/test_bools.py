"""Moves, searches and products of bools."""

import numpy as np
import pytest
from support.eager import agrees


def mask(*shape, share=0.5):
    return np.random.default_rng(sum(shape)).random(shape) < share


def test_pieces():
    def moved(a):
        return np.fft.fftshift(a), np.pad(a, 2, "reflect"), np.block([a, ~a]), np.triu(a, 3)

    agrees(moved, (mask(7, 413),), (mask(9, 300),))


def test_the_first_false_element():
    def first(a):
        return a.argmin(1), a.argmin(), np.nanargmin(a[:, ::-1], 1), a.argmin(0)

    agrees(first, (mask(40, 131, share=0.99),), (np.ones((3, 70), bool),))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_single_bools_become_floats(dtype):
    def tallied(labels, flags):
        return np.bincount(labels, flags), flags[0].astype(dtype), (~flags[0]).astype(dtype)

    agrees(tallied, (np.arange(50) % 7, mask(50)))


def test_products():
    def multiplied(a, b):
        return a @ b, a @ b[:, 0], a[0, 0] @ b, a[:, :1] @ b, a[0].T @ a[1, :, :1], a.dot(b[:, :1])

    agrees(
        multiplied,
        (mask(2, 9, 70, share=0.1), mask(70, 11, share=0.1)),
        (mask(3, 5, 41, share=0.1), np.asfortranarray(mask(41, 6, share=0.1))),
        (mask(2, 4, 0), mask(0, 3)),
    )


def test_long_products_that_the_first_terms_may_settle():
    def multiplied(a, b):
        return (
            np.vecdot(a, b, axis=0),
            np.vecmat(a[:, 0], b),
            a[:, 0] @ b,
            np.vecdot(a[:, 0], b[:, 1]),
        )

    late = mask(300, 5) & (np.arange(300) > 200)[:, None]
    agrees(multiplied, (mask(300, 5), ~mask(300, 5)[::-1]), (late, late), (late, ~late))

"""Helpers under Numba's decorators compile from their source, with the meaning that Numba gives."""

import math

import numpy as np
import pytest
from support.eager import agrees, assert_same, count, normal

import tenfuse

numba = pytest.importorskip("numba")

X = normal(8)


@numba.njit
def energy(x, scale=2):
    total = 0
    for i in numba.prange(len(x)):
        total += scale * x[i] ** 2 + math.sqrt(x[i]) * 0
    return total, x[0], np.argmax(x)


def test_a_helper_is_compiled_and_returns_pythons_numbers():
    agrees(lambda x: energy(abs(x)), (X,))
    agrees(energy, (X,), (abs(X),))
    assert count("hostcall", energy, X) == 0


def test_narrow_numbers_widen_and_ints_wrap():
    @numba.njit
    def mixed(pixels, single, seed):
        state = 1
        for _ in range(30):
            seed = seed * 6364136223846793005 + 1442695040888963407
            state = (state * 6364136223846793005 + 1) % 1000000007123456789
        scalars = pixels[0] + pixels[1], pixels[0] - 255, single[0] * 3, single[0] * single[1]
        return scalars, seed, state, single * 0.1, single * 3, pixels + 200, single * pixels

    agrees(mixed, (np.array([200, 100], np.uint8), X[:2].astype("f4"), 7))


def test_the_error_model():
    def ratio(x):
        return x[0] / x[1]

    zeros = np.array([1.0, 0.0])
    agrees(numba.njit(error_model="numpy")(ratio), (zeros,))
    with pytest.raises(ZeroDivisionError):
        tenfuse.jit(numba.njit(ratio), strict=True)(zeros)


def test_a_signature_casts():
    @numba.njit("float32(float64[:], int32)")
    def scaled(x, k):
        return x[0] * k

    agrees(lambda x: scaled(x, x[1] + 3.7), (X,))
    with pytest.raises(tenfuse.UnsupportedError, match="no one signature"):
        tenfuse.jit(scaled, strict=True)(X.astype("f4"), 1)


def test_vectorize():
    def larger(a, b):
        return a if a > b else b + 1

    fixed = numba.vectorize(["int32(int32, int32)", "float64(float64, float64)"])(larger)
    lazy = numba.vectorize(larger)
    agrees(
        lambda x, k: (fixed(x, 0), fixed(k, k[::-1]), fixed(x[0], x[1])),
        (X, np.arange(4, dtype="i2")),
    )
    ours = tenfuse.jit(lambda x: lazy(x[:, None], x), strict=True)(X)
    assert_same(ours, lazy(X[:, None], X))


def test_numbas_own_random_stream_is_refused():
    noisy = numba.njit(lambda x: x + np.random.rand())
    with pytest.raises(tenfuse.UnsupportedError, match="own random stream"):
        tenfuse.jit(noisy, strict=True)(X)


def test_numbas_types_are_dtypes():
    agrees(numba.njit(lambda x: (np.zeros(2, numba.int32), numba.float32(x[0]) * x)), (X,))


def test_an_overload_is_not_taken_for_its_stub():
    def stub(x):
        return x

    numba.extending.overload(stub)(lambda x: lambda x: x + 1)
    twice = numba.extending.register_jitable(lambda x: 2 * x)
    agrees(numba.njit(lambda x: twice(x)), (X,))
    with pytest.raises(tenfuse.UnsupportedError, match="runs an overload"):
        tenfuse.jit(numba.njit(lambda x: stub(x)), strict=True)(X)

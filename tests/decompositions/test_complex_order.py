"""What depends on the order of complex numbers, with ties, infinities and NaN in either part."""

import numpy as np
import pytest
from support.eager import agrees, count

import tenfuse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TIED = [-1.0, -0.0, 0.0, 1.0, 2.0]
POOLS = [TIED, [1.0, 2.0], [*TIED, np.inf, -np.inf], [np.nan, -np.inf], [np.nan, np.inf, *TIED]]


def samples(shape, pools=POOLS, dtype=complex):
    """For each pool: both parts from it, and then each part alone."""
    rng = np.random.default_rng(0)
    for pool in pools:
        for drawn in ((0, 1), (0,), (1,), ()):
            both = rng.normal(size=(*shape, 2))
            for part in drawn:
                both[..., part] = rng.choice(pool, shape)
            yield both.view(complex)[..., 0].astype(dtype)


def assert_same_bits(function, arrays):
    compiled = tenfuse.jit(function, strict=True)
    for z in arrays:
        for got, want in zip(compiled(z), function(z), strict=True):
            assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape)
            assert got.tobytes() == want.tobytes(), (z, got, want)


@pytest.mark.parametrize("shape", [(6, 5), (2, 40_001)])
def test_extremes_are_the_first_of_their_equals(shape):
    def extremes(z):
        return z.argmax(), z.argmin(1), z.argmax(0), np.nanmax(z), np.nanmin(z, 0), np.nanmax(z, 1)

    assert_same_bits(extremes, samples(shape))


def test_sorts_are_stable():
    def sorts(z):
        return np.argsort(z, stable=True), np.sort(z, 0, stable=True)

    shapes = [(6, 5), (3, 70), (4, 1), (0, 3)]
    assert_same_bits(sorts, (z for shape in shapes for z in samples(shape)))


@pytest.mark.parametrize("shape", [(6, 5), (3, 700)])
def test_medians(shape):
    def medians(z):
        return np.median(z, 1), np.nanmedian(z), np.nanmedian(z, 0, keepdims=True)

    agrees(medians, *((z,) for z in samples(shape, [TIED, [1.0, 2.0], [np.nan, *TIED]])))


def test_a_median_lies_among_infinities():
    z = np.array([complex(1, np.inf), complex(1, -np.inf), 1 + 2j, -np.inf, np.inf])
    agrees(lambda z: np.median(z), (z,))


def test_a_matrix_meets_a_vector_as_a_product():
    a = next(samples((9, 7), [TIED]))
    agrees(
        lambda a: (np.matvec(a, a[0]), np.vecmat(a[:, 0], a), np.matvec(a.T, a[:, 1].real)), (a,)
    )
    assert count("reduce", lambda a: np.matvec(a, a[0]), a) == 0


def test_extremes_at_repeated_places():
    def gather_extremes(z):
        places, grid, corner = np.array([0, 2, 0, -1, 2, 0]), z.T.copy(), z[:3, :2].copy()
        before = corner + 0
        np.maximum.at(grid.T[::-1], places, z)
        np.minimum.at(corner, (places[:, None], places[:5] % 2), z)
        np.maximum.at(corner, places[:0], 9)
        for column in range(z.shape[1]):
            np.minimum.at(corner[:, 0], places, z[:, column].real)
        return grid, corner, before

    assert_same_bits(gather_extremes, samples((6, 5)))


def test_an_extreme_is_put_in_an_argument():
    def raise_to(z, places, values):
        before = z.copy()
        np.maximum.at(z, places, values)
        return before

    rows = (next(samples((2, n), [TIED])) for n in (4, 9, 30))
    agrees(raise_to, *((z.copy(), np.arange(len(z)) % 3, w.copy()) for z, w in rows))


def test_a_few_sums_into_a_long_array_do_not_copy_it():
    def deposit(grid, places, values):
        np.subtract.at(grid[::2], places, values)

    given = np.zeros(100_000, complex), np.array([7, -1, 7, 30]), np.arange(4) * (1 + 2j)
    assert agrees(deposit, given).engine(*given).scratch_bytes < 10_000

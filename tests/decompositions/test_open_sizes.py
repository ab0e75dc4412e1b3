"""Operators on sizes that have no useful bound: `Dim`s with no `max`, and lengths from data."""

import numpy as np
import pytest

import tenfuse
from tenfuse import Dim, fake

N, M = Dim("n", min=0), Dim("m", min=0)


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_same(engine, function, *calls):
    for args in calls:
        got, want = engine(*args), function(*args)
        for pair in zip(*((got, want) if isinstance(want, tuple) else ([got], [want]))):
            np.testing.assert_array_equal(*pair, strict=True)


def test_a_search_makes_as_many_probes_as_its_table_needs():
    def search(table, x):
        return np.searchsorted(table, x), np.searchsorted(table, x, "right"), np.isin(x, table)

    engine = tenfuse.build(search, fake((N,)), fake((M,)))
    calls = [(np.sort(values(n)).round(2), values(9).round(2)) for n in (0, 1, 2, 7, 8, 70000)]
    assert_same(engine, search, *calls)
    assert len(engine.kernels) < 20


def test_a_position_in_a_product_of_open_sizes():
    def f(x):
        return x.argmax(), x.ravel()[x.argmin() :], np.diagonal(x, x.argmax() % 3).copy()

    engine = tenfuse.build(f, fake((Dim("h"), Dim("w"))))
    assert_same(engine, f, (values(1, 1),), (values(5, 9),))


def test_repeats_add_up_to_any_length():
    def f(x, counts):
        return np.repeat(x, counts)

    engine = tenfuse.build(f, fake((N,)), fake((N,), np.int64))
    with pytest.raises(MemoryError):
        engine(values(4), np.full(4, 2**62))
    with pytest.raises(MemoryError):
        engine(values(4), np.full(4, 2**44))
    counts = ([], [0, 0], [0, 3, 0, 0, 1, 0], [40] * 3000)
    assert_same(engine, f, *((values(len(each)), np.array(each, np.int64)) for each in counts))


@pytest.mark.parametrize(
    "make",
    [
        lambda k: np.bincount(k),
        lambda k: np.zeros(k[0]) + 1,
        lambda k: np.linspace(-1, 2, k[0]),
        lambda k: np.linspace(-1, 2, k[0], endpoint=False),
        lambda k: np.arange(0.5, k[0], 0.7),
    ],
)
def test_a_length_from_data_is_limited_only_by_memory(make):
    engine = tenfuse.build(make, fake((1,), np.int64))
    for huge in (2**45, 2**62):
        with pytest.raises(MemoryError):
            engine(np.array([huge]))
    assert_same(engine, make, *((np.array([k]),) for k in (0, 1, 2, 7, 2**20 + 5)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_range_whose_ends_and_step_come_from_data(dtype):
    def f(x):
        return np.arange(x[0], x[1], x[2])

    engine = tenfuse.build(f, fake((3,), dtype))
    limits = [(1, 10, 3), (10, 1, -2), (1, 10, -1), (3, 3, 1)]
    limits += [(0.1, 1.3, 0.1), (1, 1.3, 0.1), (0, 1, np.inf)] * (dtype != np.int64)
    with np.errstate(all="ignore"):
        assert_same(engine, f, *((np.array(each, dtype),) for each in limits))
    with pytest.raises((ValueError, ZeroDivisionError)):
        engine(np.array([0, 1, 0], dtype))

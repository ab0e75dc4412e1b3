"""Each kind of nest, at sizes that take many blocks and leave the last one ragged."""

from itertools import product

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, engine_for, execute, needs_gpu, thinned, thorough
from support.graphs import Builder

from tenfuse.ir.dtypes import BFLOAT16
from tenfuse.ops import MatMul

rng = np.random.default_rng(0)


def whole_numbers(shape, dtype=float):
    """Their sums are exact in any order."""
    return rng.integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize("dtype", thinned(["f8", "f2", "i1", "?"], 3))
def test_neighbouring_stores_with_different_boxes(dtype):
    def fill(out, a):
        out[:, 1:, 0, 0] = a[:, 1:]
        out[:, :-1, 0, 1] = a[:, 1:]
        out[:, :, 1, 0] = a[::-1]
        out[:, 1:, 1, 1] = a[:, :-1]

    assert_like_numpy(fill, whole_numbers((47, 26, 2, 2), dtype), whole_numbers((47, 26), dtype))


@pytest.mark.parametrize("order", thinned([(2, 0, 1), (2, 1, 0), (0, 2, 1)], 3))
def test_transposes(order):
    def add(out, x):
        out += x.transpose(order)

    x = whole_numbers((17, 33, 40))
    assert_like_numpy(add, whole_numbers(x.transpose(order).shape), x)


def test_a_swap_loads_before_it_stores():
    def swap(a, b):
        a[...], b[...] = b.copy(), a.copy()

    assert_like_numpy(swap, whole_numbers((70, 33)), whole_numbers((33, 70)).T)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40001,), None), ((37, 1100), 1), ((1100, 37), 0), ((300, 5), 1), ((6, 70, 9), (0, 2))],
)
def test_reductions(shape, axis):
    def reduce(x):
        return x.sum(axis), x.max(axis), (x > 8).any(axis), x.argmin(0)

    assert_like_numpy(reduce, whole_numbers(shape, "f4"))


def test_a_maximum_is_nan_if_any_element_is():
    x = whole_numbers((9, 3000))
    x[[1, 4], [0, 2999]] = np.nan
    assert_like_numpy(lambda x: (x.max(1), x.min(0), np.maximum.accumulate(x[4, 2000:])), x)


@pytest.mark.parametrize(
    ("shape", "axis"), [((5,), 0), ((20001,), 0), ((7, 2100), 1), ((300, 41), 0), ((5, 9, 3), 1)]
)
@pytest.mark.parametrize("dtype", thinned(["f4", "i8"], 2))
def test_scans(shape, axis, dtype):
    assert_like_numpy(lambda x: np.cumsum(x, axis), whole_numbers(shape, dtype))


@pytest.mark.parametrize("shape", thinned([(5, 37), (2,), (700,), (1,)], 3))
def test_a_sort_is_stable_and_puts_nan_last(shape):
    x = whole_numbers(shape)
    x[x == 9] = np.nan
    assert_like_numpy(lambda x: (np.argsort(x, kind="stable"), np.sort(x[x > 0])), x)


@thorough
def test_selection_by_a_long_mask():
    assert_like_numpy(lambda x: (x[x > 3], x[x > 3].sum(), x[x > 9]), whole_numbers(17000))


@pytest.mark.parametrize("dtype", ["f8", "i1", "c8"])
def test_the_last_entry_of_a_scatter_wins(dtype):
    def put(a, at, values):
        a[at] = values

    at = rng.integers(-50, 50, 900)
    assert_like_numpy(put, np.zeros((60, 3), dtype), at, whole_numbers((900, 3), dtype))


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [("add", "f4"), ("add", "i8"), ("add", "i1"), ("maximum", "i4"), ("minimum", "f8")],
)
def test_a_scatter_combines_every_entry(ufunc, dtype):
    def combine(a, at, values):
        getattr(np, ufunc).at(a, at, values)

    arguments = (
        whole_numbers((7, 20), dtype),
        rng.integers(0, 7, 60),
        whole_numbers((60, 20), dtype),
    )
    assert_like_numpy(combine, *arguments)


@pytest.mark.parametrize("combine", [np.maximum, np.minimum])
def test_a_scatter_of_extremes_keeps_nan_and_infinity(combine):
    a = np.array([np.nan, 1, -np.inf, np.inf, -2, -1e-40], "f4")
    values = np.array([3, -np.nan, 2, -5, np.inf, -3, -1, -2e-40, np.nan], "f4")
    at = np.array([0, 1, 1, 2, 3, 4, 4, 5, 1])
    assert_like_numpy(lambda a, at, values: combine.at(a, at, values), a, at, values)


SIZES = [(1, 32, 64, 32), (2, 70, 45, 17), (1, 140, 9, 17)]


@pytest.mark.parametrize(
    ("sizes", "dtype"), thinned(product(SIZES, ["f2", BFLOAT16, "f4", "f8", "i4"]), 6), ids=str
)
def test_matrix_products(sizes, dtype):
    batch, m, k, n = sizes
    x, y = whole_numbers((batch, m, k), dtype), whole_numbers((batch, n, k), dtype).mT
    b = Builder()
    graph = b.returning(b(MatMul(), b.parameter(x.shape, dtype), b.parameter(y.shape, dtype)))
    (actual,) = execute(graph, [x, y])
    np.testing.assert_array_equal(actual, (x.astype(float) @ y.astype(float)).astype(dtype))


def test_a_float32_product_keeps_its_precision():
    x, y = rng.normal(size=(2, 50, 50)).astype("f4")
    assert_like_numpy(lambda x, y: (np.exp(x) @ (y + 1), x @ y), x, y, tolerance=3e-5)


def test_a_product_with_a_run_time_depth():
    def selected(x, y, keep):
        return x[:, keep] @ y[keep]

    assert_like_numpy(
        selected, whole_numbers((20, 70)), whole_numbers((70, 30)), rng.random(70) < 0.5
    )


@needs_gpu
def test_more_elements_than_32_bits_count():
    def step(x):
        x[1:] += 1
        return x[-5:].copy(), x.max()

    x = np.zeros(2**31 + 1000, np.int8)
    x[-2] = 7
    tail, most = engine_for(step, x).run(x)
    assert (tail.tolist(), most, x[0], np.count_nonzero(x)) == ([1, 1, 1, 8, 1], 8, 0, x.size - 1)


@pytest.mark.parametrize("entries", [(), (1,), (300,), (40, 40)])
def test_a_scattered_sum_keeps_denormals(entries):
    least = np.finfo("f4").smallest_subnormal
    a, at = whole_numbers(8, "f4") * least, np.asarray(rng.integers(0, 8, entries))
    terms = np.asarray(np.where(at < 2, 1, least) * whole_numbers(entries), "f4")
    assert_like_numpy(lambda a, at, terms: np.add.at(a, at, terms.T), a, at, terms.T.copy())
    engine_for(lambda a, at, terms: np.add.at(a, at, terms.T), a, at, terms, target="sm_90")

"""`np.convolve` and `np.correlate` serve operands of any lengths from one engine."""

import itertools

import numpy as np
import pytest
from support.eager import count, normal

import tenfuse
from tenfuse import Dim, fake

N, M = Dim("n", 0), Dim("m")


def every_mode(a, v):
    modes = ("valid", "same", "full")
    return [np.convolve(a, v, mode) for mode in modes] + [
        np.correlate(a, v, mode) for mode in modes
    ]


def assert_agrees(engine, a, v):
    for got, want in zip(engine(a, v), every_mode(a, v), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize("shapes", [(N, M), (N, 4), (5, M), (4, 7), (7, 4)])
def test_either_operand_may_be_the_longer(shapes):
    engine = tenfuse.build(every_mode, *(fake((n,), np.float64) for n in shapes))
    lengths = ([n] if isinstance(n, int) else [1, 2, 3, 4, 5, 6, 41] for n in shapes)
    for n, m in itertools.product(*lengths):
        a, v = normal(n), normal(m, seed=1)
        assert_agrees(engine, a, v)
        a[-1] = v[0] = np.inf
        assert_agrees(engine, a, v)


def test_complex_operands_and_empty_ones():
    def centred(a, v):
        return np.correlate(a, v, "same")

    engine = tenfuse.build(centred, fake((N,), complex), fake((M,), complex))
    for n, m in [(7, 2), (2, 7), (4, 6)]:
        a, v = normal(n) + 1j, normal(m, seed=1) * (1 - 2j)
        np.testing.assert_allclose(engine(a, v), centred(a, v))
    with pytest.raises(ValueError, match="not empty"):
        engine(a[:0], v)


def test_gradients():
    def loss(a, v):
        return np.sum(np.convolve(a, v, "same") ** 2)

    slopes = tenfuse.build(tenfuse.grad(loss, (0, 1)), fake((N,), float), fake((M,), float))
    for n, m in [(9, 4), (3, 8), (1, 1)]:
        x = normal(n + m)
        ends = ([loss(*np.split(x + k * e, [n])) for e in np.eye(n + m)] for k in (1e-6, -1e-6))
        wanted = np.subtract(*ends) / 2e-6
        np.testing.assert_allclose(np.concatenate(slopes(x[:n], x[n:])), wanted, atol=1e-6)


def test_jit_compiles_nothing_more_for_new_sizes():
    def smoothed(a, v):
        return np.convolve(a, v, "same")

    compiled, engines = tenfuse.jit(smoothed, strict=True), set()
    for n, m in [(5, 2), (6, 3), (7, 4), (8, 5), (30, 9), (3, 20)]:
        a, v = normal(n, n + 9)[:, 0], normal(m)[::-1]
        np.testing.assert_allclose(compiled(a, v), smoothed(a, v))
        engines.add(compiled.engine(a, v))
    assert len(engines) == 4


def test_an_engine_that_is_tuned_for_few_taps_needs_little_memory_for_many():
    def smoothed(a, v):
        return np.convolve(a, v, "valid")

    engine = tenfuse.build(smoothed, fake((N,), float), fake((Dim("m", typical=5),), float))
    a, v = normal(20_000), normal(2500, seed=1)
    np.testing.assert_allclose(engine(a, v), smoothed(a, v), atol=1e-9)
    assert engine.scratch_bytes < 10 * a.nbytes


@pytest.mark.parametrize(
    ("n", "m", "mode", "dtype"),
    [(1001, 37, "same", "f4"), (70, 900, "valid", "c16"), (1300, 1030, "full", "f8")],
)
def test_long_filters_keep_what_is_not_finite_in_its_place(n, m, mode, dtype):
    def smooth(a, v):
        return np.correlate(a, v, mode)

    rng, compiled = np.random.default_rng(0), tenfuse.jit(smooth, strict=True)
    a, v = (rng.integers(1, 5, k).astype(dtype) for k in (n, m))
    if dtype == "c16":
        a, v = a + 1j * a[::-1], v - 2j * v[::-1]
    assert count("matmul", smooth, a, v) == 1
    np.testing.assert_array_equal(compiled(a, v), smooth(a, v), strict=True)
    for operand in (a, v):
        operand[3] = np.nan
        np.testing.assert_array_equal(compiled(a, v), smooth(a, v), strict=True)
        operand[3] = 1

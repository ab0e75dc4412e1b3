"""Linear algebra, SciPy, random numbers and registered functions run on the host, once a call."""

import random

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from scipy.linalg import lapack
from support.eager import agrees, assert_same, falls_back, normal

import tenfuse

X = normal(4, 4)

A, B = normal(5, 5) + 5 * np.eye(5), normal(5)


def test_linear_algebra_in_a_loop():
    def iterate(a, b):
        for _ in range(8):
            b = np.linalg.solve(a, b) + np.linalg.norm(b)
        return b, np.linalg.slogdet(a), np.linalg.eigh(a + a.T).eigenvalues, np.linalg.norm(a, 2)

    compiled = agrees(iterate, (A, B))
    assert "host" not in {kernel.kind for kernel in compiled.engine(A, B).kernels}
    with pytest.raises(np.linalg.LinAlgError):
        compiled(A * 0, B)


@pytest.mark.parametrize("right", [(7,), (7, 2)])
def test_least_squares_has_residuals_only_at_full_rank(right):
    a, b = normal(7, 3), normal(*right, seed=1)
    agrees(lambda a, b: np.linalg.lstsq(a, b, rcond=1e-9), (a, b), (a[:, [0, 1, 1]].copy(), b))
    agrees(lambda a, b: np.linalg.lstsq(a.T, b[:3]), (a, b))


def test_the_rest_of_numpy_never_passes_for_compiled():
    falls_back(lambda b: np.array2string(b), B, match="array2string")


def test_scipy():
    def solve(a, b):
        *_, x, info = lapack.dgtsv(b[1:], b + 9, b[:-1], b)
        factors = scipy.linalg.lu_factor(a)
        return x, info, scipy.linalg.lu_solve(factors, b), scipy.special.gammaln(abs(b))

    agrees(solve, (A, B))


def test_a_result_whose_type_depends_on_data_falls_back():
    falls_back(lambda a: scipy.linalg.null_space(a), A, match="depends on the data")


def test_generators_advance_as_they_do_eagerly():
    def walk(x, rng):
        for i in range(9):
            x = x + rng.normal(size=x.shape) * np.random.rand() + rng.integers(0, i + 1)
        rng.shuffle(x)
        return x + np.random.default_rng(3).uniform(size=5)

    def run(function):
        np.random.seed(1)
        generators = [np.random.default_rng(seed) for seed in (0, 1)]
        return [function(B, rng) for rng in generators * 2], np.random.rand()

    assert_same(run(tenfuse.jit(walk, strict=True)), run(walk))


def test_register_fake():
    calls = []

    def opaque(x, out, scale=1):
        calls.append(id(x))
        out[:] = x[::-1] * scale
        return x[:2].copy(), float(x[0])

    def uses(x):
        buffer = np.zeros((2, 5))
        head, first = opaque(x + 1, buffer[1], scale=2)
        return head * first, buffer

    with pytest.raises(tenfuse.UnsupportedError, match="cannot be compiled"):
        tenfuse.jit(uses, strict=True)(B)

    @tenfuse.register_fake(opaque)
    def rule(x, out, scale=1):
        out[:] = tenfuse.fake(x.shape, x.dtype)
        return tenfuse.fake(2, x.dtype), 0.0

    calls.clear()
    agrees(uses, (B,), (B * 2,))
    assert len(calls) == 4
    tenfuse.register_fake(opaque, writes=["out"])(lambda x, out, scale: (x[:2], 0.0))
    agrees(uses, (B,))


def test_a_rule_that_is_wrong_is_noticed_even_if_only_a_shape_is_read():
    def opaque(x):
        return x[:3]

    tenfuse.register_fake(opaque)(lambda x: x)
    falls_back(lambda x: opaque(x) + 1, B, match=r"shape \(3,\), and its rule")
    falls_back(lambda x: len(opaque(x)), B, match=r"shape \(3,\), and its rule")


@pytest.mark.parametrize("lay_out", [np.copy, np.asfortranarray, lambda x: np.tile(x, 2)[:, ::2]])
def test_lapack_overwrites_what_it_would_eagerly(lay_out):
    def update(a, c):
        product = scipy.linalg.blas.dgemm(1.0, a, a, 1.0, c, trans_b=True, overwrite_c=True)
        total = scipy.linalg.blas.daxpy(a[0], a[:, 1])
        return product, total, scipy.linalg.lu_factor(a[:, :3], overwrite_a=True)

    agrees(update, lambda: (lay_out(normal(3, 4)[:, :3]), lay_out(normal(3, 3, seed=1))))


def test_a_number_prints_in_the_type_of_its_path(capsys):
    def report(x):
        best = x[0] if x[0] > 0 else 0
        print(best, f"{best!r}")

    compiled = tenfuse.jit(report, strict=True)
    compiled(np.ones(1))
    compiled(-np.ones(1))
    assert capsys.readouterr().out == "1.0 np.float64(1.0)\n0 0\n"


@pytest.mark.parametrize("draw", [lambda x: x + np.random.rand(4), lambda x: x + random.random()])
def test_global_generators_advance_once_per_call(draw):
    def run(function):
        np.random.seed(1), random.seed(1)
        return [function(X) for _ in range(3)], np.random.rand(), random.random()

    assert_same(run(tenfuse.jit(draw, strict=True)), run(draw))


def test_a_large_new_result_is_returned_with_no_copy_but_one_that_is_kept_is_copied():
    made, kept = [], np.ones(10_000)

    def opaque(x):
        made.append((fresh := x + 1).ctypes.data)
        return fresh, kept

    tenfuse.register_fake(opaque)(lambda x: (tenfuse.fake(x.shape, x.dtype),) * 2)
    compiled = tenfuse.jit(lambda x: opaque(x), strict=True)
    for x in (np.arange(10_000.0), np.zeros(10_000)):
        fresh, copy = compiled(x)
        np.testing.assert_equal((fresh, copy), (x + 1, kept))
        assert fresh.ctypes.data == made[-1]
        assert not np.shares_memory(copy, kept)

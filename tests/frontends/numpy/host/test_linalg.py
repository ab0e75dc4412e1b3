"""Solves and factorisations give the library's results and errors, with no host call."""

import warnings

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg as la
from scipy.linalg import lapack
from support.eager import agrees, assert_same, count, flattened, normal

import tenfuse
from tenfuse.driver.pipeline import optimise, tidy
from tenfuse.passes.factoring import split_solves


def matrices(*shape, dtype=float, seed=0):
    """Well conditioned, with the large elements off the diagonal, so that rows are exchanged."""
    n, a = shape[-1], normal(*shape, seed=seed)
    a = a + 1j * a[..., ::-1] if np.dtype(dtype).kind == "c" else a
    order = np.argsort(normal(*shape[:-1], seed=seed + 1))
    return (a + 3 * n * np.eye(n)[order]).astype(dtype)


def positive(*shape, dtype=float):
    a = matrices(*shape, dtype=dtype)
    return a @ a.conj().mT


def layouts(results):
    arrays = [x for x in flattened(results) if isinstance(x, np.ndarray) and x.size]
    return [(x.flags.c_contiguous, x.flags.f_contiguous) for x in arrays]


def native(function, *calls, host_calls=0):
    compiled = agrees(function, *calls)
    assert layouts(compiled(*calls[0])) == layouts(function(*calls[0]))
    assert count("hostcall", function, *calls[0]) == host_calls
    return compiled


def outcome(function, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*args)
        except ValueError as error:
            result = type(error).__name__, str(error)
    return result, [str(x.message) for x in caught if x.category is sl.LinAlgWarning]


def fails_alike(function, *calls):
    compiled = tenfuse.jit(function, strict=True)
    for args in calls:
        assert_same(outcome(compiled, *args), outcome(function, *args))


def eliminations(a, b, p):
    solved = la.solve(a, b), la.solve(a, b[..., 0].ravel()[: a.shape[-1]]), la.inv(a)
    return solved, la.det(a), la.slogdet(a), la.cholesky(p), la.cholesky(p, upper=True)


@pytest.mark.parametrize(
    ("shape", "columns", "dtype"),
    [
        ((1, 1), 2, "f8"),
        ((3, 3), 3, "f4"),
        ((4, 4), 7, "f8"),
        ((9, 9), 2, "f8"),
        ((40, 40), 3, "f8"),
        ((3, 3), 2, "c16"),
        ((5, 6, 6), 3, "c8"),
        ((4001, 2, 2), 2, "f8"),
        ((3, 3, 7, 7), 1, "f8"),
    ],
)
def test_eliminations(shape, columns, dtype):
    a, b = matrices(*shape, dtype=dtype), normal(shape[-1], columns).astype(dtype)
    p = np.asfortranarray(positive(*shape, dtype=dtype))
    native(eliminations, (a[..., ::-1, :], b, p))


def test_sizes_that_are_known_only_at_run_time():
    def solved(a, b, n, count, columns):
        a = a[:count, :n, :n]
        return la.solve(a, b[:n, :columns]), la.inv(a), la.det(a), la.solve(a[0], b[:n, :columns])

    def by_data(a, b, sizes):
        return solved(a, b, sizes[0], sizes[1] + 1, sizes[2])

    a, b = normal(6, 40, 40) + 20 * np.eye(40), normal(40, 9)
    sizes = [(3, 4, 2), (0, 1, 1), (1, 0, 9), (13, 5, 0), (40, 2, 5), (12, 0, 5)]
    native(by_data, *((a, b, np.array(each)) for each in sizes))


SUSPECTS = [
    np.zeros((3, 3)),
    np.arange(1.0, 10).reshape(3, 3),
    np.arange(1.0, 10).reshape(3, 3) / 7,
    np.array([[49.0, 1, 0], [49, 1, 0], [0, 0, 1]]),
    np.diag([1, np.nan, 1]),
    np.diag([1, np.inf, 1]),
    np.diag([1e-160, 1e-160, 1e200]),
    np.diag([1e200, 1e200, 1e-200]),
    np.diag([1, 1e-310, 1]),
    np.diag([1.0, -1, 1]),
    np.ones((3, 3)) / 3,
]


@pytest.mark.parametrize("function", [la.inv, la.cholesky, la.slogdet])
def test_singular_and_infinite_matrices_are_lapacks(function):
    batches = [np.stack([*positive(5, 3, 3), x, *positive(3, 3, 3)]) for x in SUSPECTS]
    fails_alike(lambda a: function(a), *((x,) for x in (*SUSPECTS, *batches)))


def test_a_determinant_is_zero_just_where_numpys_is():
    a = np.random.default_rng(0).integers(-2, 3, (3000, 4, 4))
    det = tenfuse.jit(lambda a: la.det(a), strict=True)
    np.testing.assert_array_equal(det(a), la.det(a))
    np.testing.assert_allclose(det(a / 7), la.det(a / 7), rtol=1e-12)


def test_a_right_hand_side_that_is_not_finite():
    sides = [np.array([1, x, 1]) for x in (np.nan, np.inf, 1e308)]
    fails_alike(lambda a, b: la.solve(a, b), *((np.eye(3) / 2, b) for b in sides))


def test_a_filter_catches_a_singular_matrix():
    def run(readings, noise):
        x, p, skipped = np.zeros(4), np.zeros((4, 4)), 0
        for z, r in zip(readings, noise):
            try:
                gain = la.solve(p + r * np.eye(4), p).T
            except la.LinAlgError:
                skipped += 1
                continue
            x, p = x + gain @ (z - x), p - gain @ p + np.eye(4)
        return x, p, skipped

    native(run, (normal(6, 4), np.array([0.0, 0, 1, 2, 0, 1])))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 3), "f8"), ((3, 4), "c8"), ((2, 150, 3, 3), "f8"), ((4, 4), "i8")]
)
def test_other_factorisations(shape, dtype):
    def factored(a, p):
        spectra = la.eigh(p), la.eigvalsh(p, "U"), la.svd(a), la.svd(a, False), la.svdvals(a)
        norms = la.cond(a), la.matrix_norm(a, ord=2), la.norm(a, "nuc", (-1, -2), True)
        reflected = la.qr(a), la.qr(a, "complete"), la.qr(a, "r")
        return spectra, norms, reflected, la.pinv(a), la.matrix_rank(a), la.matrix_rank(a, 4.0)

    a = (3 * normal(*shape)).astype(dtype)
    native(factored, (np.asfortranarray(a), a @ a.conj().mT + np.eye(shape[-2], dtype=dtype)))


def test_failures_of_other_factorisations():
    calls = [(x,) for x in SUSPECTS[:5]]
    fails_alike(lambda a: (la.cond(a), la.cond(a, 1), la.matrix_rank(a), la.pinv(a)), *calls)
    fails_alike(lambda a: la.eigvals(a), *calls)


def test_least_squares():
    def fitted(a, b):
        return la.lstsq(a, b), la.lstsq(a, b[:, 0], 1e-9), la.lstsq(a.T, b[:3])

    a, b = normal(6, 3), normal(6, 2, seed=1)
    native(fitted, (a, b), (a[:, [0, 1, 1]].copy(), b))


def test_eigenvalues_that_turn_complex():
    a = normal(3, 3)
    agrees(lambda a: la.eig(a), (a + a.T,), (a - a.T,), (a @ a.T,), (np.float32(a + a.T),))
    native(lambda a: la.eig(a), (a + 1j * a.T,))


def test_eigenvalues_that_are_real_on_some_trips():
    def stability(jacobians):
        rates = np.zeros((len(jacobians), 3))
        for k, jacobian in enumerate(jacobians):
            values, vectors = la.eig(jacobian)
            rates[k] = np.max(values.real), np.abs(vectors[0, 0]), la.eigvals(jacobian).itemsize
        return rates

    agrees(stability, (normal(40, 2, 2),))


def test_a_first_power_is_the_matrix_itself():
    def bumped(a, n):
        power = la.matrix_power(a, n[0])
        power[0, 0] += 1
        return power

    agrees(bumped, *((normal(3, 3), np.array([n])) for n in (0, 1, 2)))


def test_the_source_runs_alone():
    def factored(a):
        return la.solve(a, a[0]), *la.qr(a), la.det(a)

    a, namespace = matrices(3, 3), {}
    exec(tenfuse.jit(factored).source(a), namespace)
    assert_same(namespace["factored"](a), factored(a))


def test_powers_and_chains():
    def powers(a, n):
        fixed = [la.matrix_power(a, k) for k in (0, -1, -3)]
        chains = la.multi_dot([a[0], a, a[:, :2], a[:2], a[1]]), la.multi_dot([a[:2], a, a])
        return fixed, la.matrix_power(a, n[0]), chains, la.tensorinv(a, 1), la.tensorsolve(a, a[0])

    native(powers, *((matrices(3, 3) / 9, np.array([n])) for n in (5, 0, 1, 2, -6)))


@pytest.mark.parametrize(("n", "dtype"), [(4, "f8"), (7, "f4"), (40, "f8"), (3, "c16")])
def test_scipys_factors(n, dtype):
    def solved(p, b):
        lower, upper = sl.cholesky(p, lower=True), sl.cho_factor(p)
        triangular = [
            sl.solve_triangular(lower, b, lower=True),
            sl.solve_triangular(p, b[:, 0], "C"),
            sl.solve_triangular(p / p[0, 0], b, 1, True, unit_diagonal=True),
        ]
        return (
            lower,
            upper,
            triangular,
            sl.cho_solve(upper, b),
            sl.cho_solve((lower.copy(), True), b),
        )

    p = positive(n, n, dtype=dtype) + np.triu(np.ones((n, n), dtype), 1)
    native(solved, (p, normal(n, 3).astype(dtype)))


def test_scipys_general_solves_call_it_only_for_bad_matrices():
    def solved(a, b):
        lu, skewed = sl.lu_factor(a), a @ a.T + np.tri(3, k=-1)
        general = sl.solve(a, b), sl.inv(a), sl.det(a), sl.solve(skewed, b[:, 0], assume_a="pos")
        return lu, sl.lu_solve(lu, b), sl.lu_solve(lu, b[:, 0], 1), general

    args = matrices(3, 3), normal(3, 2)
    compiled, calls = native(solved, args, host_calls=4), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "asarray_chkfinite", lambda *given, **_: calls.append(given))
        compiled(*args)
    assert not calls


def test_integers_that_no_trial_suits_and_a_grown_list():
    def solved(a, x):
        kept = [item for item in x if item > 0]
        return sl.solve(a, a[0]), sl.inv(a), la.solve(a, kept)

    agrees(solved, (np.int16([[5, 1], [1, 6]]), np.array([1.0, -1, 2])))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: sl.solve(a, a[0]),
        lambda a: sl.lu_factor(a),
        lambda a: sl.cholesky(a),
        lambda a: sl.solve_triangular(a, np.ones(3)),
        lambda a: sl.solve_banded((1, 1), a, np.ones(3)),
    ],
)
def test_scipys_errors_and_warnings(function):
    fails_alike(function, *((x,) for x in SUSPECTS))


@pytest.mark.parametrize(
    ("bands", "n", "dtype"),
    [
        ((1, 1), 9, "f8"),
        ((2, 3), 2, "f4"),
        ((2, 1), 30, "f8"),
        ((0, 1), 5, "f8"),
        ((9, 8), 20, "c16"),
    ],
)
def test_banded_solves(bands, n, dtype):
    def solved(ab, b):
        return sl.solve_banded(bands, ab, b), sl.solve_banded(bands, ab, b[:, 0])

    args = normal(sum(bands) + 1, n).astype(dtype), normal(n, 6, seed=1).astype(dtype)
    native(solved, args)


def test_tridiagonal_routine():
    def solved(diagonals, b, n):
        lower, main, upper = diagonals[:, : n[0]]
        return lapack.dgtsv(lower[1:], main, upper[:-1], b[: n[0]])

    diagonals, singular = normal(3, 20), np.ones((3, 20))
    calls = [(x, normal(20, 2), np.array([n])) for x in (diagonals, singular) for n in (20, 2, 7)]
    native(solved, *calls)


@pytest.mark.parametrize("shape", [(50, 4, 4), (50, 2, 3), (9, 7, 5), (3, 1), (1, 1)])
def test_rotations_and_reflections_are_lapacks_for_awkward_matrices(shape):
    def factored(a):
        symmetric = a[..., : min(shape[-2:]), : min(shape[-2:])]
        return la.svdvals(a), la.matrix_rank(a), la.pinv(a), la.qr(a), la.eigvalsh(symmetric, "U")

    compiled, a = tenfuse.jit(factored, strict=True), normal(*shape)
    for x in (
        a,
        np.round(a),
        np.triu(a),
        np.triu(a, 1) * 1e170 + a,
        a * 1e-170,
        a * 1e170,
        a * 1e-49,
    ):
        for got, want in zip(flattened(compiled(x)), flattened(factored(x))):
            if isinstance(want, np.ndarray | np.generic):
                np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12 * abs(want).max())


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_a_loop_factors_its_matrix_once(dtype):
    def implicit(a, u):
        for _ in range(5):
            u = la.solve(a, u) + la.solve(a, u[::-1])
        return u

    a, u = matrices(30, 30, dtype=dtype), normal(30, 2).astype(dtype)
    compiled = native(implicit, (a, u))
    with pytest.raises(la.LinAlgError, match="Singular matrix"):
        compiled(a * 0, u)
    graph = tidy(split_solves(optimise(tenfuse.capture(implicit, a, u)), 24))
    steps = [node for node in graph.walk() if node.op.name == "lapack"]
    assert [node.op.function for node in steps] == ["getrf", "getrs", "getrs"]
    assert steps[0] in graph.nodes

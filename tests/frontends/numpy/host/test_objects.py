"""SciPy's objects, from outside or made in the program, are used through host calls."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from scipy import interpolate, spatial, stats
from scipy.spatial.transform import Rotation
from support.eager import agrees, assert_same, count, normal

import tenfuse

N = 12
U, POINTS = normal(N), normal(30, 2)
SECOND = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], (N, N)).tocsr()
FACTORS = spla.splu(SECOND.tocsc())
PRIOR = stats.norm(1, 2)
GRID = np.linspace(-4, 4, N)
TABLE = interpolate.interp1d(GRID, np.sin(GRID))


def refused(function, *args, match):
    with pytest.raises(tenfuse.UnsupportedError, match=match):
        tenfuse.jit(function, strict=True)(*args)


def diffuse(u):
    for _ in range(20):
        u += 0.2 * (SECOND @ u) + (u @ SECOND.T) * 0.01
    return FACTORS.solve(u), SECOND.shape, SECOND.nnz, SECOND.data, SECOND[1, 2], sp.issparse(u)


def implicit(u):
    a = (sp.identity(len(u)) - u[0] ** 2 * SECOND).tolil()
    a[0, :] = 0
    for i in (0, N - 1):
        a[i, i] += 1
    a = a.tocsc()
    a *= 2
    solve = spla.factorized(a)
    for _ in range(6):
        u = solve(u) + spla.spsolve(a, u)
    return u, np.zeros(a.shape[0]), a.toarray(), np.asarray(a.sum(axis=1)).ravel(), a.diagonal()


def assembled(u):
    a = sp.lil_array((N, N))
    for i in range(N):
        a[i, (i + 1) % N] = 3 + u[i] ** 2
    rows = np.argsort(u)
    b = sp.coo_array((u, (rows, rows[::-1]))).tocsr()
    return spla.splu(a.tocsc()).solve(u), b @ u, spla.cg(b.T @ b, u)[1], (-b).multiply(b).sum()


def distributions(u):
    np.random.seed(1)
    fitted = stats.norm(u.mean(), u.std())
    draws = PRIOR.rvs(3), stats.gamma.rvs(2, size=2), fitted.rvs()
    return (
        fitted.cdf(u),
        PRIOR.logpdf(u).sum(),
        stats.gaussian_kde(u)(u),
        draws,
        PRIOR.interval(0.9),
    )


def interpolated(u):
    spline = interpolate.CubicSpline(GRID, u)
    return spline(u), spline.derivative()(0.5), TABLE(u), Rotation.from_rotvec(u[:3]).apply(u[3:6])


def neighbours(u):
    points = POINTS * u[0]
    for _ in range(6):
        tree = spatial.cKDTree(points)
        distances, nearest = tree.query(points, k=2)
        pairs = tree.query_pairs(0.1, output_type="ndarray")
        points += 0.1 * (points[nearest[:, 1]] - points)
    return points, distances, len(pairs), spatial.ConvexHull(points).volume


@pytest.mark.parametrize(
    "program", [diffuse, implicit, assembled, distributions, interpolated, neighbours]
)
def test_programs(program):
    agrees(program, (U,), (normal(N, seed=1),))


def test_another_matrix_is_noticed():
    others = SECOND * 2, SECOND[:5], SECOND.astype(complex), SECOND.tocsc()
    compiled = tenfuse.jit(lambda a, u: a @ u, strict=True)
    assert_same([compiled(a, U) for a in others * 2], [a @ U for a in others * 2])


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_array, sp.dia_matrix])
@pytest.mark.parametrize("rows", [5, 17])
def test_a_small_product_needs_no_host_call(kind, rows):
    dense = normal(rows, N)
    matrix = kind(np.where(dense > 0.5, dense, 0).astype("f4"))
    agrees(lambda u: (matrix @ u, matrix.dot(u * 1j), matrix.T @ (matrix @ u)), (U,))
    assert count("hostcall", lambda u: matrix @ u, U) == 0


def test_an_object_can_be_returned():
    made = tenfuse.jit(lambda u: sp.diags(u + 1).tocsr(), strict=True)
    first, second = made(U), made(-U)
    assert_same([first.diagonal(), second.diagonal()], [U + 1, 1 - U])


def test_a_change_that_would_show_elsewhere_is_refused():
    def outer(u):
        SECOND[0, 0] = u[0]

    def through_a_view(u):
        view = SECOND.transpose()
        view *= 2

    def of_its_data(u):
        data = u * 1
        a = sp.csr_array((data, np.arange(N), np.arange(N + 1)), (N, N))
        data[0] = 5
        return a @ u

    def of_an_attribute(u):
        a = sp.diags(u).tocsr()
        a.data[0] = 5
        return a @ u

    def of_outer_data(u):
        SECOND.data[0] = 5
        return SECOND.sum()

    before = SECOND.toarray()
    for program in (outer, through_a_view, of_its_data, of_an_attribute, of_outer_data):
        refused(program, U, match="copy")
    refused(lambda u: stats.norm(u), U, match="leaves compiled code")
    assert_same(SECOND.toarray(), before)


def test_a_derivative_does_not_take_an_object_for_a_constant():
    with pytest.raises(tenfuse.UnsupportedError, match="no derivative"):
        tenfuse.grad(lambda u: (sp.diags(u).power(3) @ np.ones(N)).sum())(U)


def test_a_distributions_own_generator_is_rewound():
    def failing(u, distribution):
        u += distribution.rvs(N)
        raise ValueError

    def observed(function):
        distribution, u = stats.norm(), U.copy()
        distribution.random_state = np.random.default_rng(0)
        with pytest.raises(ValueError):
            function(u, distribution)
        return u, distribution.rvs()

    assert_same(observed(tenfuse.jit(failing, strict=True)), observed(failing))

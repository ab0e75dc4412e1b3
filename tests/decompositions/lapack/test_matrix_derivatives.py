"""What the table of samples cannot show: singular points, refusals, and the cost of gradients."""

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg as la
from support.finite_differences import close, differences

import tenfuse
from tenfuse import Dim, UnsupportedError, grad, jvp
from tenfuse.backends.python import to_function
from tenfuse.driver.pipeline import optimise, tidy
from tenfuse.ops import HostCall
from tenfuse.passes.factoring import split_solves

NORMAL = np.random.default_rng(0).normal(size=(30, 30))
G, TWICE, SINGULAR = NORMAL[:3, :3], np.diag([1.0, 1, 3]), np.outer([1.0, 2, 3], [1, 2, 3])


def uncompiled(function, *args):
    return to_function(optimise(tenfuse.capture(function, *args)))(*args)


def both_modes(loss, a):
    return uncompiled(lambda a: (grad(loss)(a), jvp(loss, [a], [G])[1]), a)


def of_matrix(f, a):
    w, v = la.eigh(a)
    return (v * f(w)) @ v.T


def leading(a):
    w, v = la.eigh(a)
    return w.sum() + w[-1] * (v[:, -1] @ G[0]) ** 2


def component(a):
    w, v = la.eigh(a)
    order = np.argsort(w)[::-1]
    return ((v[:, order] * w[order])[:, 0] @ G[0]) ** 2


def stretches(a):
    u, s, _ = la.svd(a)
    return ((u * np.log(s)) @ u.T)[0, 1]


@pytest.mark.parametrize(
    ("loss", "a"),
    [
        (lambda a: np.exp(la.eigh(a)[0]).sum(), np.eye(3)),
        (lambda a: la.norm(a, "nuc"), np.eye(3)),
        (lambda a: (la.svdvals(a) ** 2).sum(), SINGULAR),
        (leading, TWICE),
        (component, SINGULAR),
        (lambda a: (scipy.linalg.polar(a)[0] * G).sum(), np.eye(3)),
        (lambda a: (la.pinv(a) * G).sum(), np.eye(3)),
    ],
)
def test_smooth_functions_at_repeated_values(loss, a):
    gradient, slope = both_modes(loss, a)
    close(gradient, differences(loss, a))
    close(slope, (gradient * G).sum())


def test_vectors_that_are_only_handed_back_do_no_harm():
    def loss(a):
        w, v = la.eigh(a)
        return w.sum(), v

    close(uncompiled(grad(loss, has_aux=True), TWICE)[0], np.eye(3))


def test_the_dropped_zeros_of_a_singular_matrix_do_no_harm():
    def loss(a):
        return (of_matrix(lambda w: np.where(w > 0.1, 1 / w, 0), a) * G).sum()

    close(uncompiled(grad(loss), SINGULAR)[0], differences(loss, SINGULAR))


@pytest.mark.parametrize(
    ("loss", "a"),
    [
        (lambda a: (of_matrix(np.exp, a) * G).sum(), TWICE),
        (lambda a: of_matrix(np.log, a)[0, 1], TWICE),
        (lambda a: of_matrix(np.sin, a)[0, 1], np.zeros((3, 3))),
        (lambda a: of_matrix(np.sin, a).sum(), np.diag([0.0, 0, 3])),
        (stretches, np.eye(3)),
        (lambda a: (la.qr(a)[0] * G).sum(), SINGULAR),
    ],
)
def test_vectors_with_no_derivative_give_nan_and_not_a_wrong_number(loss, a):
    gradient, slope = both_modes(loss, a)
    assert np.isnan(gradient[1, 0]) or np.isnan(gradient[0, 1])
    assert np.isnan(slope)


def test_exact_zeros_that_scale_their_vectors_give_nan():
    def loss(a):
        return of_matrix(np.tanh, a)[1, 0]

    assert np.isnan(uncompiled(grad(loss), np.diag([0.0, 0.0, 1.0]))[0][1, 0])


def test_a_second_derivative_at_repeated_values_is_nan_even_at_a_minimum():
    def loss(a):
        return ((la.eigvalsh(a) - 1) ** 2).sum()

    def curvatures(a):
        return jvp(grad(loss), [a], [G])[1], grad(lambda a: (grad(loss)(a) * G).sum())(a)

    assert all(np.isnan(each[1, 0]) for each in uncompiled(curvatures, np.eye(3)))


def test_roots_that_are_complex_on_some_calls():
    def loss(p):
        return abs(np.roots(p)).max()

    slope = grad(loss)
    for p in (np.array([1.0, 3, 1]), np.array([1.0, 1, 3])):
        close(slope(p), differences(loss, p))
    with pytest.raises(UnsupportedError, match="last coefficient is zero"):
        slope(np.array([1.0, 3, 0]))


def test_scipys_least_squares_at_any_rank():
    def loss(x):
        a = np.outer(x, NORMAL[0, :2]) + np.outer(x[::-1], NORMAL[1, :2])
        return scipy.linalg.lstsq(a[:, [0, 1, 1]], NORMAL[2, :5], 1e-9)[0] @ G[0]

    close(grad(loss)(NORMAL[3, :5]), differences(loss, NORMAL[3, :5]))


def test_an_overwritten_argument_and_a_hermitian_band():
    def loss(bands):
        copy = np.asfortranarray(bands)
        return scipy.linalg.solveh_banded(copy, NORMAL[0, :5], overwrite_ab=True) @ NORMAL[1, :5]

    bands = NORMAL[:3, :5] + [[0], [0], [9]]
    close(grad(loss)(bands), differences(loss, bands))


def test_sizes_that_are_known_only_at_run_time():
    def loss(a):
        return la.svd(a, full_matrices=False)[2][0, 0] ** 2 + la.lstsq(a, np.sin(a[:, 0]))[0][0]

    open_ = tenfuse.fake((Dim("m", min=1), Dim("n", min=1)), np.float64)
    slope = to_function(optimise(tenfuse.capture(grad(loss), open_)))
    for a in (NORMAL[:5, :3].copy(), NORMAL[:2, :4].copy()):
        close(slope(a)[0], differences(loss, a))


def test_a_factorisation_with_no_rule_is_refused():
    with pytest.raises(UnsupportedError, match=r"scipy\.linalg\.schur, used at .* no derivative"):
        grad(lambda a: scipy.linalg.schur(a)[0].sum())(TWICE)


def test_a_likelihood_and_its_gradient_factor_once():
    def loss(a):
        return NORMAL[0] @ la.solve(a, NORMAL[1]) + la.slogdet(a)[1]

    a = NORMAL + 9 * np.eye(30)
    graph = tidy(split_solves(optimise(tenfuse.capture(tenfuse.value_and_grad(loss), a)), 24))
    steps = [node.op.function for node in graph.walk() if node.op.name in ("lapack", "gufunc")]
    assert sorted(steps) == ["getrf", "getrs", "getrs", "getrs"]
    value, gradient = to_function(graph)(a)
    close(value, loss(a))
    close(gradient, differences(loss, a))


def test_the_hessian_of_a_small_filter_makes_no_host_call():
    def loss(x):
        p, total = np.eye(2), 0.0
        for y in NORMAL[:, :2]:
            s = p + np.diag(x)
            total += la.slogdet(s)[1] + y @ la.solve(s, y) + la.cholesky(s)[1, 0]
            p = p - p @ la.inv(s) @ p + 0.5
        return total

    graph = optimise(tenfuse.capture(tenfuse.hessian(loss), np.ones(2)))
    assert not any(isinstance(node.op, HostCall) for node in graph.walk())
    close(to_function(graph)(np.ones(2))[0], differences(grad(loss), np.ones(2)))

"""Compiled derivatives of what the table of samples cannot run, such as callbacks."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sl
from scipy import integrate, interpolate, ndimage, optimize, signal, stats
from support.finite_differences import close, differences

from tenfuse import UnsupportedError, grad, hessian, jvp, value_and_grad, vjp

P = np.array([0.5, 0.7])
TIMES = np.linspace(0.1, 2, 5)
TIGHT = {"rtol": 1e-12, "atol": 1e-12}


def roots(p):
    total = 0.0
    for shift in TIMES:
        total += optimize.brentq(lambda x, a, b: x**3 + a * x - b, -9, 9, (p[0], shift), xtol=1e-15)
    kepler = optimize.newton(lambda x: x - p[1] * np.sin(x) - TIMES, TIMES, tol=1e-13)
    return total * kepler.sum()


def system(p):
    def equations(x):
        return [x[0] + p[0] * x[1] ** 3 - 1, x[1] - np.sin(x[0]) * p[1]]

    return np.prod(optimize.root(equations, np.zeros(2), tol=1e-13).x)


def initial_value(p):
    forcing = interpolate.interp1d([0.0, 3.0], p)
    found = integrate.solve_ivp(lambda t, y: forcing(t) - y, (0, 2), p, t_eval=TIMES, **TIGHT)
    last = found.y[:, -1]
    last += 1
    return np.prod(last)


def profile(p):
    return optimize.minimize_scalar(lambda x: (x - p[0]) ** 2 + p[1] * x**4, tol=1e-12).fun


@pytest.mark.parametrize("loss", [roots, system, initial_value, profile])
def test_solvers_agree_with_differences(loss):
    close(np.hstack(value_and_grad(loss)(P)), [loss(P), *differences(loss, P)])


def test_second_derivatives_of_an_integral_with_a_moving_limit():
    def area(p):
        return integrate.quad(lambda x: math.exp(p[0] * x), 0, p[1])[0]

    close(hessian(area)(P), hessian(lambda p: np.expm1(p[0] * p[1]) / p[0])(P))


def test_second_derivatives_of_an_ode_and_a_root():
    def solved(k):
        y = integrate.odeint(lambda y, t, k: -k * y, 1.0, TIMES, (k,), **TIGHT)[-1, 0]
        return optimize.brentq(lambda x: x * x - y, 0, 9, xtol=1e-15)

    rate = (TIMES[0] - TIMES[-1]) / 2
    close(jvp(grad(solved), [0.5], [1.0]), math.exp(0.5 * rate) * np.array([rate, rate**2]))


def test_a_jump_that_moves_is_an_error_and_a_kink_is_not():
    def area(a, height):
        return integrate.quad(lambda x: height + x - a if x > a else 0.0, 0, 1, epsabs=1e-13)[0]

    slope = grad(area)
    close(slope(0.3, 0.0), -0.7)
    with pytest.raises(ValueError, match="jump that moves"):
        slope(0.3, 1.0)
    with pytest.raises(ValueError, match="jump that moves"):
        grad(lambda a: integrate.quad(lambda x: 1.0 * (x > a), -1, 2, epsabs=1e-13)[0])(0.0)


def test_a_solver_that_has_not_converged_gives_no_slope():
    matrix = sp.csr_array(np.diag(TIMES))
    with pytest.raises(RuntimeError, match="not converged"):
        grad(lambda b: sl.cg(matrix, b, maxiter=1)[0].sum())(TIMES)


def test_a_pullback_needs_none_of_the_objects_that_a_loop_made():
    def stepped(k):
        u = TIMES
        for _ in range(20):
            u = sl.spsolve(sp.diags([-0.1, 1 + k * u * u, -0.1], [-1, 0, 1], (5, 5), "csc"), u)
        return u.sum()

    _, pullback = vjp(stepped, TIMES)
    close(pullback(1.0)[0], differences(stepped, TIMES))


def test_a_matrix_that_a_loop_fills():
    def compliance(k, scale):
        matrix = sp.lil_matrix((21, 21))
        for e in range(20):
            matrix[e, e] += k[e]
            matrix[e + 1, e + 1] += k[e]
            matrix[e, e + 1] = matrix[e + 1, e] = -k[e]
            if scale:
                matrix *= 1.01  # The dense copy does not follow this.
        matrix[0, 0] += 1
        return sl.spsolve(matrix.tocsr(), np.ones(21) / 99).sum()

    k = np.linspace(1, 2, 20)
    close(grad(compliance)(k, False), -((np.arange(20, 0, -1) / k) ** 2) / 99)
    with pytest.raises(UnsupportedError):
        grad(compliance)(k, True)


def test_a_kernel_gets_nothing_from_windows_that_the_loss_leaves_out():
    image, kernel = np.arange(20.0).reshape(4, 5), np.ones((2, 2))
    image[0, 0] = np.nan

    def loss(kernel, first):
        return signal.convolve2d(image, kernel, "valid")[first:].sum()

    close(grad(loss)(kernel, 1), differences(loss, kernel, 1))
    assert np.isnan(grad(loss)(kernel, 0)[1, 1])


def test_an_interpolant_whose_array_has_changed_is_refused():
    def loss(c):
        spline = interpolate.BSpline(np.arange(8.0), c, 2)
        c *= 2
        return spline(3.5)[()]

    with pytest.raises(UnsupportedError):
        grad(loss)(TIMES)


def test_options_that_change_a_solve_or_a_value():
    matrix, knots = sp.csr_array(np.diag(TIMES + 2)), [0, 0, 0, 0, 1, 2, 2, 2, 2.0]

    def loss(p):
        x = sl.minres(matrix, TIMES * p[0], shift=p[1], rtol=1e-13)[0]
        ends = interpolate.BSpline(knots, np.append(x, 1), 2)(np.array([-1, 0.5, 2]))
        return x.sum() + ends.sum()

    close(np.hstack(value_and_grad(loss)(P)), [loss(P), *differences(loss, P)])


def test_a_running_mean_carries_a_nan_as_the_librarys_does():
    def last(x):
        return ndimage.uniform_filter1d(x, 3)[-1]

    x = np.append(np.nan, TIMES)
    np.testing.assert_equal(value_and_grad(last)(x)[0], last(x))


LOWER = sp.csr_array(np.tri(2))
WITHOUT_A_SLOPE = {
    "not triangular": lambda a: sl.spsolve_triangular(LOWER * a, P, lower=False).sum(),
    "function jumps": lambda a: optimize.brentq(lambda x: np.sign(x - a), -3, 3),
    "not converged": lambda a: optimize.root_scalar(lambda x: x * x + a, x0=1.0, x1=2.0).root,
    "kink that moves": lambda a: optimize.minimize_scalar(lambda x: abs(x - a) + x / 9).fun,
    "jump that moves": lambda a: integrate.quad(lambda x: 1.0 * (x < a), 0, 1, points=[a])[0],
}


@pytest.mark.parametrize("message", WITHOUT_A_SLOPE)
def test_a_rule_raises_where_its_formula_does_not_hold(message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        grad(WITHOUT_A_SLOPE[message])(0.5)


def test_a_minimum_on_a_kink_that_stays_has_a_slope():
    def lasso(a):
        return optimize.minimize_scalar(lambda x: (x - a) ** 2 + 3 * abs(x), tol=1e-12).fun

    close(grad(lasso)(0.5), 1.0)


def test_a_refusal_names_its_own_call_after_one_that_no_trial_can_make():
    def loss(c):
        return interpolate.BSpline(np.arange(8.0) * c[0], c, 2)(0.3) + interpolate.Rbf(TIMES, c)(
            1.0
        )

    with pytest.raises(UnsupportedError, match="Rbf"):
        grad(loss)(TIMES)


def test_a_complex_correlation_whose_operands_scipy_swaps_is_refused():
    image = np.arange(9.0).reshape(3, 3) * 1j
    with pytest.raises(UnsupportedError, match="correlate2d"):
        grad(lambda p: signal.correlate2d(p[None], image, "valid").imag.sum())(P)


def test_a_correlation_has_its_slope_by_either_name():
    slope = grad(lambda x: stats.pearsonr(x, TIMES**2).correlation)(TIMES)
    close(slope, grad(lambda x: np.corrcoef(x, TIMES**2)[0, 1])(TIMES))

"""Derivatives through the distributions of `scipy.stats`, and through random draws."""

import random

import numpy as np
import pytest
from scipy import special, stats

import tenfuse
from tenfuse.backends.python import to_function
from tenfuse.driver.pipeline import optimise
from tenfuse.frontends.numpy.jit.listing import capture

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
P, DIRECTION = np.array([0.3, 1.2, 3.5]), np.array([0.9, -0.5, 0.7])
X, EDGES = np.array([0.0, 0.4, 1.9]), np.array([-np.inf, 0, 1, np.inf])
COVARIANCE = np.array([[2.0, 0.3, 0], [0.3, 1, -0.2], [0, -0.2, 0.5]])
PRIOR = stats.dirichlet([2.0, 3.0, 4.0])


def censored(p):
    return stats.gamma.sf(X, p[2], scale=p[1]) + stats.t(p[2], p[0]).cdf(X)


def counts(p):
    return stats.nbinom.pmf([0, 3], p[2], p[0]) + stats.poisson.cdf([0, 3], p[1])


def shapes_of_zero(p):
    """SciPy's formulas have a case of their own there."""
    shape = p[0] - 0.3
    extremes = stats.genextreme.logpdf(X, shape) + stats.genpareto.logpdf(X + 1, shape)
    return extremes + stats.skewnorm.logpdf(X, shape, scale=p[1])


def truncated(p):
    return stats.truncnorm.logpdf(X + 1, -p[0] / p[1], (np.inf - p[0]) / p[1], p[0], p[1])


def summaries(p):
    moments = stats.lognorm(p[0]).std() + stats.weibull_min.mean(p[1])
    return moments + stats.norm.nnlf(p[:2], X) + stats.norm._cdf(p)


def vectors(p):
    shares = p / p.sum()
    student = stats.multivariate_t.logpdf(X, p, np.diag(COVARIANCE) * p[1], df=p[2])
    return student + PRIOR.logpdf(shares) + stats.multinomial(6, shares).logpmf([1, 2, 3])


def matrices(p):
    return stats.wishart.logpdf(COVARIANCE * p[0], p[2], np.diag(p))


def centres(p):
    return stats.logistic.logpdf(X, p[0] - 0.3) + np.diff(special.ndtr((EDGES - p[0]) / p[1]))


def differences(f, h):
    return [np.sum(f(P + step * h * DIRECTION)) for step in (-1, 0, 1)]


@pytest.mark.parametrize(
    "f", [censored, counts, shapes_of_zero, truncated, summaries, vectors, matrices]
)
def test_first_derivatives(f):
    graph = capture(tenfuse.value_and_grad(lambda p: np.sum(f(p))), P)
    value, gradient = to_function(optimise(graph))(P)
    before, at, after = differences(f, 1e-6)
    assert value == pytest.approx(at, rel=1e-12)
    assert gradient @ DIRECTION == pytest.approx((after - before) / 2e-6, rel=1e-6)


def test_second_derivatives_at_the_centre_and_at_infinity():
    def f(p):
        return np.log(abs(centres(p))).sum()

    before, at, after = differences(f, 1e-4)
    curvature = DIRECTION @ tenfuse.hessian(f)(P) @ DIRECTION
    assert curvature == pytest.approx((before - 2 * at + after) / 1e-8, rel=1e-5)


def numpys(p):
    g, (a, b, c) = np.random.default_rng(1), p
    located = g.laplace(a, b, 3) * g.gumbel(a, b) + g.logistic(p, b) + g.lognormal(p, b)
    shaped = g.rayleigh(b) + g.pareto(c) + g.weibull(c) + g.power(b) + g.vonmises(a, 2.0)
    return (located + shaped).sum() + (g.triangular(a, b, c, 9) * g.wald(b, c, 9)).sum()


def pythons(p):
    g, (a, b, c) = random.Random(1), p.tolist()
    scaled = g.lognormvariate(a, b) + g.gammavariate(2.0, b) + g.weibullvariate(b, c)
    return scaled + g.paretovariate(c) + g.triangular(a, c, b) * g.triangular(c, a, b)


def normal_vectors(p):
    g = np.random.default_rng(0)
    isotropic = stats.multivariate_normal.rvs(p, p[2], random_state=g)
    return (isotropic * g.multivariate_normal(p, COVARIANCE + np.diag(p))).sum()


@pytest.mark.parametrize("f", [numpys, pythons, normal_vectors])
def test_draws_move_with_their_parameters(f):
    value, gradient = tenfuse.value_and_grad(f)(P)
    before, at, after = differences(f, 1e-6)
    assert value == pytest.approx(at, rel=1e-13)
    assert gradient @ DIRECTION == pytest.approx((after - before) / 2e-6, rel=1e-6)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda p: np.random.default_rng(0).gamma(p[0]), "standard_gamma, used at"),
        (lambda p: np.random.default_rng(0).vonmises(0, p[0]), "along argument 2"),
        (lambda p: special.jv(p[0], 1.0), "jv, used at .* along argument 1"),
    ],
)
def test_a_parameter_with_no_derivative_is_refused(f, message):
    with pytest.raises(tenfuse.UnsupportedError, match=message):
        tenfuse.grad(f)(P)

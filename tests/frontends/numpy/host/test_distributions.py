"""The distributions of `scipy.stats`, compiled."""

import numpy as np
import pytest
from scipy import stats
from scipy.stats import multivariate_normal, norm

import tenfuse
from tenfuse.decompositions.special.distributions import CONTINUOUS, DISCRETE, METHODS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.array([-np.inf, -3, 0, 1e-9, 0.3, 0.9, 1, 2, 5, 40, np.inf, np.nan])
SHAPES = {"binom": (5, 0.4), "nbinom": (5, 0.4), "bernoulli": (0.3,), "geom": (0.3,)}
SHAPES |= {"betabinom": (5, 2.3, 0.6), "triang": (0.3,), "logser": (0.3,), "truncnorm": (-1, 2.5)}
COMMON = ("norm", "beta", "t", "binom", "truncnorm")
COVARIANCE = np.array([[2.0, 0.3, 0], [0.3, 1, -0.2], [0, -0.2, 0.5]])
POINTS = np.random.default_rng(0).normal(size=(5, 3))


def agrees(program, *arguments, host_calls=False):
    fast = tenfuse.jit(program, strict=True)
    for actual, expected in zip(fast(*arguments), program(*arguments), strict=True):
        assert type(actual) is type(expected)
        np.testing.assert_allclose(actual, expected, 1e-11, 1e-14, strict=True)
    assert bool(fast.engine(*arguments).program.host_calls) == host_calls
    return fast


@pytest.mark.parametrize("name", CONTINUOUS + DISCRETE)
def test_support_and_bad_parameters(name):
    family = getattr(stats, name)
    wanted = METHODS if name in COMMON else ("pdf", "pmf")
    methods = [getattr(family, each) for each in wanted if hasattr(family, each)]
    usual = SHAPES.get(name, (1.5, 2.5)[: family.numargs])
    shapes = [np.array([x, -1, 0, 1, np.nan, x, x, x]) for x in usual]
    placing = {"loc": np.array([0, 0, 0, 0, 0, 1, 1, np.nan])}
    if name in CONTINUOUS:
        placing["scale"] = np.array([1, 1, 1, 1, 1, 2, 0, 1])
    agrees(lambda x, a, named: [f(x, *a, **named) for f in methods], X[:, None], shapes, placing)


def test_numbers_keywords_and_narrow_dtypes():
    def program(x, s):
        narrow = norm.cdf(x.astype("f4"), np.float32(1), np.float32(3))
        return norm.pdf(x=s, scale=2), stats.poisson.pmf(k=3, mu=s), narrow, norm.ppf([0.1, 1])

    agrees(program, X, 1.5)


def test_frozen_in_a_loop():
    def program(x, mean):
        prior, total = stats.gamma(2, scale=mean), 0.0
        mean += 1  # The distribution holds this very array.
        for k in range(len(x)):
            step = norm(x[k], 2)
            total += step.logpdf(0.3) + prior.logpdf(x[k]).sum() + stats.t(df=3).cdf(x[k])
        mean -= 1
        return [total]

    agrees(program, np.linspace(1, 2, 50), np.ones(2))


def test_frozen_outside_is_read_on_each_call():
    fast = agrees(lambda d, x: [d.logpdf(x), d.cdf(x)], norm(1, scale=2.0), X)
    for other in (norm(1, scale=3.0), norm(), stats.laplace(1, scale=2.0)):
        np.testing.assert_allclose(fast(other, X), [other.logpdf(X), other.cdf(X)], 1e-12)


def test_a_frozen_distribution_is_made_if_it_is_needed():
    def program(x):
        chosen = norm(1.0, 2.0) if x[1] > 0 else norm(2.0, 1.0)
        return chosen.pdf(x), stats.expon(2).mean(), stats.beta(2, 3).rvs(3, 0)

    agrees(program, X, host_calls=True)
    returned = tenfuse.jit(lambda s: norm(1, s), strict=True)(2.0)
    assert returned.std() == 2


def test_draws_are_scipys():
    outer = stats.gamma(2.5, scale=2)

    def program(rng, x):
        return (
            norm(x[0], 2).rvs(),
            norm.rvs(x, 2.0, random_state=rng),
            outer.rvs((2, 3)),
            stats.cauchy.rvs(size=len(x)),
            stats.poisson.rvs(x[1]),
            stats.bernoulli(0.3).rvs(4, rng),
            rng.random() + np.random.rand(),
        )

    def drawn(function):
        np.random.seed(0)
        return function(np.random.default_rng(0), np.arange(3.0))

    fast = tenfuse.jit(program, strict=True)
    for actual, expected in zip(drawn(fast), drawn(program)):
        assert type(actual) is type(expected)
        np.testing.assert_allclose(actual, expected, 1e-14, strict=True)
    assert not fast.engine(np.random.default_rng(), np.zeros(3)).program.host_calls
    with pytest.raises(ValueError, match="Domain error"):
        fast(np.random.default_rng(), -np.ones(3))


def test_bad_calls_raise_scipys_errors():
    with pytest.raises(TypeError):
        tenfuse.jit(lambda x: stats.gamma.pdf(x), strict=True)(X)
    with pytest.raises(ValueError, match="broadcast"):
        tenfuse.jit(lambda x: norm.pdf(x, x[:2]), strict=True)(X)


def test_an_exception_in_boost_is_not_lost():
    def program(x):
        return stats.binom.pmf(3, 10, x)

    def outcome(function, x):
        try:
            return function(x).tolist()
        except OverflowError:
            return None

    x = np.full(2000, 1.5e-308)
    assert outcome(tenfuse.jit(program), x) == outcome(program, x)


def test_multivariate_normal():
    outer = multivariate_normal(POINTS[0], COVARIANCE)

    def program(x, cov):
        return (
            multivariate_normal.logpdf(x, x[1], cov),
            multivariate_normal.pdf(x[0], cov=cov, allow_singular=True),
            multivariate_normal(mean=[0, x[0, 0], 1], cov=cov.diagonal()).pdf(x[None]),
            multivariate_normal.logpdf(x[:, 0], 1, 2.0),
            outer.logpdf(x),
        )

    fast = agrees(program, POINTS, COVARIANCE)
    with pytest.raises(np.linalg.LinAlgError):
        fast(POINTS, np.ones((3, 3)))
    with pytest.raises(ValueError, match="semidefinite"):
        fast(POINTS, -COVARIANCE)


def test_a_general_engine_needs_no_host_call():
    def program(x):
        return multivariate_normal.logpdf(x, cov=COVARIANCE + 0.1), stats.t.cdf(x, 3)

    fast = tenfuse.jit(program, strict=True)
    for count in range(2, 7):
        x = np.resize(POINTS, (count, 3))
        x[0, 2] = np.inf
        for actual, expected in zip(fast(x), program(x)):
            np.testing.assert_allclose(actual, expected, 1e-12, strict=True)
    assert not fast.engine(x).program.host_calls


def test_derivatives():
    def loss(p):
        x, counts = np.array([-1, 0.2, 0.7, 1.9]), np.arange(4)
        terms = norm(p[0], p[1]).logcdf(x) + stats.t.logpdf(x, p[2]) + stats.gamma.pdf(x, p[2])
        terms += stats.beta.logpdf(abs(x) / 2, p[1], p[2]) + stats.poisson.logpmf(counts, p[1])
        return terms.sum() + multivariate_normal.logpdf(POINTS, p, COVARIANCE * p[1]).sum()

    p = np.array([0.3, 1.2, 3.5])
    expected = [(loss(p + step) - loss(p - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(tenfuse.grad(loss)(p), expected, 1e-6)

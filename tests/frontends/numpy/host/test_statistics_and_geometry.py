"""Derivatives of SciPy's statistics of samples, its rotations and trees, and NumPy's series."""

import numpy as np
import pytest
from scipy import spatial, stats
from scipy.spatial.transform import Rotation
from support.eager import normal
from support.finite_differences import close, differences

import tenfuse

X, M = np.array([0.33, 0.81, 0.47, 0.92, 0.58, 0.26]), normal(6, 6)
TURN, PRIOR = Rotation.from_rotvec([0.3, -0.2, 2.0]), stats.gaussian_kde(M[0])


def moments(x):
    shape = stats.skew(x, bias=False) + stats.kurtosis(x, bias=False) + stats.moment(x, 3)
    fit = stats.linregress(x, M[0]).intercept + stats.pearsonr(x, M[1]).statistic
    return shape + fit + stats.gmean(x) + stats.zscore(x, ddof=1)


def divergences(x):
    moved = stats.wasserstein_distance(x, M[0], x * x) + spatial.distance.jensenshannon(x, x * x)
    return moved + stats.entropy(x, x * x, base=2) + stats.boxcox(x, x[0])


def densities(x):
    return PRIOR(x) + stats.gaussian_kde(M[:2] * x, "silverman", weights=x).logpdf(M[2:4])


def rotations(x):
    turn = Rotation.from_euler("zyx", x[:3]) * TURN.inv()
    return turn.as_rotvec() + Rotation.from_quat(x[2:]).apply(M[:, :3], inverse=True)


def neighbours(x):
    nearest = spatial.KDTree(M * x).query(M, 2)[0]
    return nearest + spatial.distance.mahalanobis(x, M[0], M @ M.T)


def series(x):
    return np.polynomial.Legendre(x[:4], [0, 2]).deriv()(M[0] * x[0])


@pytest.mark.parametrize(
    "function", [moments, divergences, densities, rotations, neighbours, series]
)
def test_the_gradient_agrees_with_differences(function):
    def loss(x):
        return np.sum(np.sin(function(x)))

    value, gradient = tenfuse.value_and_grad(loss)(X)
    np.testing.assert_allclose(value, loss(X), rtol=1e-12)
    close(gradient, differences(loss, X))


def test_a_rotation_vector_has_its_curvature_at_zero():
    def loss(v):
        return Rotation.from_rotvec(v).as_matrix()[0] @ M[0, :3]

    a, b, c = M[0, :3]
    expected = [[0, b / 2, c / 2], [b / 2, -a, 0], [c / 2, 0, -a]]
    close(tenfuse.hessian(loss)(np.zeros(3)), expected)


def test_a_p_value_is_refused_and_not_taken_for_a_constant():
    with pytest.raises(tenfuse.UnsupportedError, match="pearsonr"):
        tenfuse.grad(lambda x: stats.pearsonr(x, M[0]).pvalue)(X)

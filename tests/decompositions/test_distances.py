"""SciPy's distances compile, and so have derivatives."""

import numpy as np
import pytest
from scipy.spatial import distance, distance_matrix
from support.eager import agrees, count, normal
from support.finite_differences import close, differences

import tenfuse

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated in favor of:DeprecationWarning")
X, Y, W = normal(3, 3), normal(2, 3, seed=1), np.array([0.5, 1.0, 2.0])
METRICS = {
    "euclidean": {"w": W},
    "sqeuclidean": {},
    "cityblock": {},
    "seuclidean": {"V": W},
    "minkowski": {"p": 1.5},
    "mahalanobis": {"VI": np.diag(W) + 0.1},
    "cosine": {},
    "correlation": {},
}


def printed(compiled, x):
    """The result of the captured program's source, which is far cheaper than its machine code."""
    namespace = {}
    exec(compiled.source(x), namespace)
    return [*namespace.values()][-1](x)


def every_metric(x):
    across = [distance.cdist(x, Y, name, **options) for name, options in METRICS.items()]
    pairs = distance.euclidean(x[0], Y[0]), distance.cityblock(x[1], Y[1])
    return *across, *pairs, distance.pdist(x), distance_matrix(x, Y)


def test_each_metric_agrees_with_scipy_without_calling_it():
    for got, want in zip(printed(tenfuse.jit(every_metric), X), every_metric(X), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)
    assert count("hostcall", every_metric, X) == 0


def test_each_metric_has_a_derivative():
    def loss(x):
        return sum(np.sum(np.sin(each)) for each in every_metric(x))

    close(printed(tenfuse.grad(loss), X), differences(loss, X))


@pytest.mark.parametrize("points", [1, 2, 700])
def test_condensed_matrices_keep_scipys_order(points):
    def both_ways(x):
        square = distance.squareform(distance.pdist(x, "sqeuclidean"))
        return square, distance.squareform(square)

    agrees(both_ways, (normal(points, 2).astype("f4"),))


def test_points_that_coincide_have_no_slope():
    def loss(x):
        return np.exp(-distance.cdist(x, x)).sum() + distance.squareform(distance.pdist(x))[1].sum()

    close(tenfuse.grad(loss)(X), differences(loss, X))


def test_an_asymmetric_matrix_is_rejected():
    with pytest.raises(ValueError, match="symmetric"):
        tenfuse.jit(lambda x: distance.squareform(x), strict=True)(normal(3, 3))


def test_another_metric_is_a_host_call():
    def far(x):
        return distance.cdist(x, Y, "canberra")

    agrees(far, (X,))
    assert count("hostcall", far, X) == 1

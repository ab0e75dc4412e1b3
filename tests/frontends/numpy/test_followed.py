"""NumPy's functions that have no decomposition, and are captured from their own Python source."""

import numpy as np
import pytest
from eager import agrees, falls_back, normal
from numpy.polynomial import chebyshev, polynomial

import tenfuse

X, A = normal(12), normal(4, 3, seed=1)

FOLLOWED = {
    "polyfit": lambda x, a: np.polyfit(x, x**3, 2),
    "series": lambda x, a: (polynomial.polyval(x, [1, 2, 3]), chebyshev.chebval(x, a[0])),
    "geomspace": lambda x, a: np.geomspace(1, abs(x[0]) + 2, 5),
    "intersect1d": lambda x, a: np.intersect1d(x.round(), a.round()),
    "trim_zeros": lambda x, a: np.trim_zeros(x.round()),
    "apply_over_axes": lambda x, a: np.apply_over_axes(np.sum, a, [0, 1]),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_agrees(name):
    agrees(FOLLOWED[name], (X, A), (X * 2, -A))


def test_its_own_checks_raise_at_run_time():
    compiled = agrees(lambda x: np.asarray_chkfinite(x), (X,))
    with pytest.raises(ValueError, match="infs or NaNs"):
        compiled(X * np.inf)


def test_it_has_a_gradient():
    gradient = tenfuse.grad(lambda x: polynomial.polyval(x, [1, 2, 3]).sum())
    np.testing.assert_allclose(gradient(X), 2 + 6 * X)


def test_a_refusal_names_the_function_and_the_users_line():
    warning = falls_back(lambda x: np.real_if_close(x + 0j), X, match="numpy.real_if_close is not")
    assert warning.filename == __file__

"""Derivatives pass through arithmetic with pandas data."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from support.eager import normal
from support.finite_differences import close, differences

import tenfuse

pytestmark = pytest.mark.filterwarnings("ignore::tenfuse.FallbackWarning")
X = np.array([0.4, 1.3])


def test_a_regression_on_a_frame_with_missing_data():
    frame = pd.DataFrame(normal(40, 2), index=np.arange(40)[::-1], columns=["a", "b"])
    y, model = pd.Series(normal(40, seed=1), frame.index, name="y"), SimpleNamespace()
    y.iloc[3] = np.nan

    def loss(x):
        model.errors = y - frame @ x
        return np.sum(np.log1p(model.errors**2))

    value, gradient = tenfuse.value_and_grad(loss)(X)
    kept = model.errors
    np.testing.assert_allclose(value, loss(X))
    pd.testing.assert_series_equal(kept, model.errors)
    close(gradient, differences(loss, X))


def test_a_distribution_and_a_loop_take_the_values():
    y = pd.Series(normal(40))

    def loss(x):
        return scipy.stats.norm.logpdf(y, *x).sum() + sum(y * x[0])

    close(tenfuse.grad(loss)(X), differences(loss, X))


def test_series_that_pandas_would_align_are_refused():
    a, b = pd.Series([1.0, 2.0]), pd.Series([3.0, 5.0], [1, 0])
    with pytest.raises(tenfuse.UnsupportedError, match="different indexes"):
        tenfuse.grad(lambda x: (a * x * b).sum())(X)


def test_another_method_has_no_derivative():
    a = pd.Series([1.0, 2.0])
    with pytest.raises(tenfuse.UnsupportedError, match="derivative"):
        tenfuse.grad(lambda x: (a * x).cumsum().sum())(X)

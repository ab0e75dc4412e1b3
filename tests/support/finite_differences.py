"""The reference for derivatives."""

import numpy as np


def differences(function, x, *rest):
    steps = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = [(function(x + step, *rest) - function(x - step, *rest)) / 2e-6 for step in steps]
    return np.reshape(slopes, x.shape + np.shape(slopes[0]))


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7, equal_nan=False)

"""A call whose every path raises keeps its steps."""

import numpy as np
import pytest
import scipy.interpolate

import tenfuse


def test_an_error_on_every_path_is_raised():
    def refusing(x):
        if x > 0:
            raise ValueError("positive")
        else:
            raise KeyError("negative")

    with pytest.raises(ValueError, match="positive"):
        tenfuse.grad(refusing)(1.0)


def test_a_library_call_that_no_sample_suits_shows_its_outcome():
    knots = np.linspace(5.0, 9.0, 8)

    def scaled(x):
        return x * np.sum(scipy.interpolate.interp1d(knots, 2 * knots)(knots[1:3]))

    assert tenfuse.grad(scaled)(3.0) == pytest.approx(scaled(1.0))

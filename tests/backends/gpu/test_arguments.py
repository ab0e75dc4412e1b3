"""Arguments in the host's memory: strided, of run-time size, or overlapping."""

import numpy as np
import pytest
from support.gpu_checks import engine_for

import tenfuse
from tenfuse.runtime import OverlapError


def double_into(a, b):
    a[...] = 2 * b
    return a + 1


def test_only_the_elements_of_a_strided_argument_are_written_back():
    whole, b = np.full((10, 9), 5.0), np.arange(15.0).reshape(5, 3)[::-1]
    expected = whole.copy()
    engine = engine_for(double_into, whole[::-2, 1::3], b)
    result = engine(whole[::-2, 1::3], b.copy())
    np.testing.assert_array_equal(result, double_into(expected[::-2, 1::3], b))
    np.testing.assert_array_equal(whole, expected)


def test_arguments_with_run_time_sizes():
    sized = tenfuse.fake((tenfuse.Dim("rows", 0, 9), tenfuse.Dim("columns", max=40)), float)
    engine = tenfuse.build(double_into, sized, sized)
    for shape in [(9, 40), (3, 7), (1, 5), (0, 2), (4, 40)]:
        a, b = np.zeros(shape), np.random.default_rng(0).normal(size=shape)
        np.testing.assert_array_equal(engine(a, b), 2 * b + 1, strict=True)
        np.testing.assert_array_equal(a, 2 * b)


def test_overlapping_arguments_are_refused():
    x = np.zeros(12)
    with pytest.raises(OverlapError, match="'input0' is written, and overlaps input 'input1'"):
        engine_for(double_into, x[:8], x[:8].copy()).run(x[4:], x[:8])

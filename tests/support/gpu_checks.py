"""Runs programs with `device="cuda"`: on the GPU if there is one, else in Triton's interpreter."""

import os

import numpy as np
import pytest
from support.fakes import eagerly, leaves, run, traced

from tenfuse.driver.compiler import compile_graph
from tenfuse.errors import EngineError
from tenfuse.runtime.cuda.plan import LaunchPlan, walk


def _has_gpu():
    try:
        from tenfuse.runtime.cuda import driver

        driver.current_ordinal()
    except EngineError:
        return False
    return os.environ.get("TRITON_INTERPRET") != "1"


HAS_GPU = _has_gpu()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


IS_THOROUGH = os.environ.get("TENFUSE_DEVICE") == "cuda"
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="slow: set TENFUSE_DEVICE=cuda")


def thinned(cases, step):
    """All of the cases under TENFUSE_DEVICE=cuda, and otherwise a quick slice of them."""
    return list(cases)[:: 1 if IS_THOROUGH else step]


_rng = np.random.default_rng(0)


def whole_numbers(shape, dtype=float):
    """Their sums are exact in any order."""
    return _rng.integers(-9, 10, shape).astype(dtype)


def strides_of(arrays):
    return [tuple(step // array.itemsize for step in array.strides) for array in arrays]


def execute(graph, arrays):
    return compile_graph(graph, strides_of(arrays), device="cuda").run(*arrays)


def engine_for(function, *arguments, target=None):
    graph, _, _ = traced(function, *arguments)
    strides = strides_of(map(np.asarray, arguments))
    return compile_graph(graph, strides, device="cuda", target=target)


def commands_of(engine, kind):
    commands = walk(LaunchPlan.from_json(engine.program.support).steps)
    return [command for command in commands if isinstance(command, kind)]


def assert_like_numpy(function, *arguments, tolerance=0):
    """Compares the results, and the arguments afterwards."""
    theirs, ours = ([np.copy(argument) for argument in arguments] for _ in range(2))
    expected = leaves(eagerly(function, *theirs))
    _, _, results = run(function, *ours, execute=execute)
    for got, want in zip([*results, *ours], [*expected, *theirs], strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if tolerance:
            got, want = np.asarray(got, float), np.asarray(want, float)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def decibels(got, want):
    got, want = np.asarray(got, float), np.asarray(want, float)
    assert got.shape == want.shape
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.square(want).sum() / np.square(got - want).sum())

import __future__

import inspect
import textwrap

import numpy as np
import pytest

import tenfuse
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import pipeline_for


@pytest.fixture(autouse=True)
def verifying(monkeypatch, tmp_path):
    monkeypatch.setenv("TENFUSE_PASSES", "verify")
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))


@pytest.fixture
def seed_fault(monkeypatch):
    """Replaces some text in a function of the compiler, for the rest of the test."""

    def seed(function, right, wrong):
        source = textwrap.dedent(inspect.getsource(function))
        assert right in source, f"{function.__qualname__} has changed, and so must this fault"
        namespace, flags = dict(function.__globals__), __future__.annotations.compiler_flag
        exec(compile(source.replace(right, wrong), "<fault>", "exec", flags), namespace)
        monkeypatch.setattr(function, "__code__", namespace[function.__name__].__code__)

    return seed


def _example(shape):
    is_fixed = all(isinstance(extent, int) for extent in shape)
    return np.ones(shape) if is_fixed else tenfuse.fake(shape, np.float64)


@pytest.fixture
def schedule():
    """Schedules a function, without running it. A tuple stands for an array of that shape."""

    def scheduled(function, *arguments, device="cpu"):
        arrays = [_example(each) if isinstance(each, tuple) else each for each in arguments]
        pipeline = pipeline_for(device, "x86-64-v4" if device == "cpu" else "sm_90")
        graph = pipeline.prepare(tenfuse.capture(function, *arrays))
        return pipeline.schedule(Request(graph, None), graph)

    return scheduled

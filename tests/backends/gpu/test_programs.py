"""Whole programs give NumPy's answers."""

import numpy as np
import pytest
from fuzz.random_graphs import random_program
from fuzz.random_stencils import random_stencil
from support.fakes import check_sample, eagerly, run
from support.gpu_checks import assert_like_numpy, execute, thinned
from support.graphs import interpret
from support.samples import FAILURES, SAMPLES


@pytest.mark.parametrize("sample", thinned(SAMPLES, 9), ids=lambda sample: sample.name)
def test_sample(sample):
    check_sample(sample, execute)


@pytest.mark.parametrize("sample", thinned(FAILURES, 3), ids=lambda sample: sample.name)
def test_failure(sample):
    with pytest.raises(Exception) as expected:
        eagerly(sample.function, *sample.arguments())
    with pytest.raises(expected.type) as raised:
        run(sample.function, *sample.arguments(), execute=execute)
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("seed", thinned(range(120), 8))
@pytest.mark.parametrize("on_host", [False, True], ids=["one block", "host"])
def test_random_graph(seed, on_host, monkeypatch):
    if on_host:  # As if every array were large.
        monkeypatch.setenv("TENFUSE_OVERRIDE", "launches.max_serial_scalars=0")
    graph, arguments = random_program(seed)
    expected = interpret(graph, *arguments)
    for got, want in zip([*execute(graph, arguments), *arguments], expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("seed", thinned(range(48), 16))
def test_random_stencil(seed):
    source, make_arguments = random_stencil(seed)
    namespace = {"np": np}
    exec(source, namespace)
    arguments = make_arguments()
    tolerance = 1e-3 if arguments[0].dtype == np.float32 else 1e-10
    assert_like_numpy(namespace["f"], *arguments, tolerance=tolerance)

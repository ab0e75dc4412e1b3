"""Nests that a program repeats on other buffers are compiled once."""

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse
from tenfuse.backends.cpu import program
from tenfuse.driver import compiler


@pytest.fixture
def texts(monkeypatch):
    """The LLVM IR of each program that is compiled."""
    recorded, compile_object = [], program.compile_object

    def recording(text, *args, **keywords):
        recorded.append(text)
        return compile_object(text, *args, **keywords)

    monkeypatch.setattr(program, "compile_object", recording)
    monkeypatch.setattr(compiler, "cached", lambda key, make: make())
    return recorded


def transforms(count):
    return lambda x: [np.fft.fft(x + k) for k in range(1, count + 1)]


@pytest.mark.parametrize("shape", [(4096,), (64, 1000)])
def test_equal_transforms_share_their_stages(texts, shape):
    for count in (1, 8):
        agrees(transforms(count), (normal(*shape),))
    one, eight = (text.count(" fmul ") for text in texts)
    assert eight == one


def test_transforms_of_one_run_time_length_share_their_stages(texts):
    signal = tenfuse.fake((tenfuse.Dim("n", typical=4096),), np.float64)
    for count in (1, 3):
        engine = tenfuse.build(transforms(count), signal)
        np.testing.assert_allclose(engine(normal(90)), transforms(count)(normal(90)), atol=1e-10)
    one, three = (text.count(" fmul ") for text in texts)
    assert three <= one

"""A compiled function travels to another process with its machine code."""

import pickle

import numpy as np
import pytest
from support.eager import assert_same, normal

import tenfuse
from tenfuse.backends import cpu

X = normal(6)
GRID = normal(300, 300)


def test_a_compiled_function_pickles():
    assert_same(pickle.loads(pickle.dumps(tenfuse.jit(np.tanh, strict=True)))(X), np.tanh(X))


def smooth(x):
    return np.tanh(x[1:] + x[:-1]).sum()


@pytest.mark.parametrize("transform", [tenfuse.jit, tenfuse.grad])
def test_a_pickle_carries_its_machine_code(transform, monkeypatch, tmp_path):
    compiled = transform(smooth)
    want = compiled(GRID)
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    monkeypatch.delattr(cpu, "Emitted")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(compiled))(GRID), want)

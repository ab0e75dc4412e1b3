"""How a call's arguments reach an engine's inputs, and meet what was compiled in."""

import pickle

import numpy as np
import pytest
import torch

import tenfuse

X = np.arange(3.0)


class Settings:
    def __init__(self, count, *parts):
        self.count, self.parts, self.itself = count, list(parts), self


def test_a_plain_object_is_known_by_its_fields():
    settings = Settings(2, Settings(5))
    engine = tenfuse.build(lambda x, s: x * s.count + s.parts[0].count, X, settings)
    engine = pickle.loads(pickle.dumps(engine))
    assert np.array_equal(engine(X, Settings(2, Settings(5))), X * 2 + 5)
    settings.parts[0].count = 6
    with pytest.raises(ValueError, match=r"s was compiled in as .*count=5.* but is .*count=6"):
        engine(X, settings)


def test_a_number_for_a_constant_is_not_taken_for_a_later_input():
    engine = tenfuse.build(lambda x, count, shift=0.5: x * count + shift, X, 2, 0.5)
    assert np.array_equal(engine(X, 2, 0.25), X * 2 + 0.25)
    assert np.array_equal(engine(X, shift=0.25), X * 2 + 0.25)
    with pytest.raises(TypeError, match=r"missing inputs: \['shift'\]"):
        engine(X, 2)


def test_a_lazily_negated_tensor_keeps_its_sign():
    negated = torch.complex(torch.zeros(3), torch.arange(3.0)).conj().imag
    assert np.array_equal(tenfuse.build(lambda x: x + 1, X.astype("f4"))(negated), 1 - X)
    with pytest.raises(ValueError, match="written in place, but is a negated view"):
        tenfuse.build(lambda x: x.fill(1), X.astype("f4"))(negated)

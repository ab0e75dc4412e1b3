"""A seeded slice of NumPy's functions. `tools/coverage.py` runs them all."""

import random

from support import numpy_api


def test_a_slice_agrees_or_is_refused():
    outcomes = {
        name: numpy_api.outcome(name) for name in random.Random(0).sample(numpy_api.functions(), 40)
    }
    assert not {name: each for name, each in outcomes.items() if each[0] == "wrong"}
    assert sum(status == "pass" for status, _ in outcomes.values()) >= 30

"""Which buffers a run allocates as it goes."""

import numpy as np
import pytest

import tenfuse

VECTOR = tenfuse.fake((tenfuse.Dim("n"),), np.float64)


def sorted_pairs(x):
    return np.sort(np.outer(x, x)).sum(axis=0)


def smoothed_pairs(x):
    pairs = np.outer(x, x)
    for _ in range(int(x[0] * 5)):
        pairs[1:-1] = (pairs[2:] + pairs[:-2]) / 2
    return pairs.sum(axis=0)


@pytest.mark.parametrize("quadratic", [sorted_pairs, smoothed_pairs])
def test_an_arm_that_is_not_taken_needs_no_memory(quadratic):
    def program(x):
        return quadratic(x) if len(x) < 100 else np.cumsum(x)

    engine = tenfuse.build(program, VECTOR)
    for x in (np.linspace(0.9, 0, 30), np.linspace(0.9, 0, 10**6)):
        np.testing.assert_allclose(engine(x), program(x))


def test_a_modest_temporary_of_an_arm_stays_in_the_arena():
    engine = tenfuse.build(lambda x: np.cumsum(np.cumsum(x)[::-1]) if x[0] > 0 else x * 2, VECTOR)
    assert {buffer.space for buffer in engine.program.buffers} == {"input", "output", "shared"}

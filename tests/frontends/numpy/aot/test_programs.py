"""`build` captures whatever `jit` does, since they share a driver."""

import numpy as np

import tenfuse


def nested(x, depth):
    return nested(x + 1, depth - 1) if depth else x


def states(x):
    kept = []
    for _ in range(12):
        x = x * 0.5 + 1
        kept.append(x)
    return kept


def test_calls_may_nest_as_deeply_as_they_do_eagerly():
    x = np.arange(3.0)
    engine = tenfuse.build(lambda x: nested(x, 300), x)
    np.testing.assert_array_equal(engine(x), x + 300)


def test_a_loop_that_fills_a_returned_list_is_unrolled():
    x = np.arange(3.0)
    np.testing.assert_array_equal(tenfuse.build(states, x)(x), states(x))

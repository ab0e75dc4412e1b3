"""What has grown at run time leaves a differentiated function."""

from collections import Counter, deque

import numpy as np
import pytest

import tenfuse

X = np.array([0.7, 1.3])


class Tracker:
    def __init__(self):
        self.history, self.latest, self.counts = [], deque(maxlen=2), Counter()

    def loss(self, x):
        value, rows, table = x[0], [], {}
        while value < 3:
            value = value * x[1]
            self.history.append(value)
            self.latest.append(value)
            self.counts[int(value)] += 1
            rows.append(x * value)
            table[int(value) % 2] = value
        return value, (rows, table)


def test_lists_and_tables_are_stored_and_returned():
    ours, theirs = Tracker(), Tracker()
    gradient, aux = tenfuse.grad(ours.loss, has_aux=True, strict=True)(X)
    np.testing.assert_allclose(gradient, [1.3**6, 6 * 0.7 * 1.3**5])
    np.testing.assert_equal(aux, theirs.loss(X)[1])
    assert vars(ours) == vars(theirs)


def test_an_argument_that_has_grown_is_restored():
    tracker = Tracker()
    tenfuse.grad(Tracker.loss, 1, has_aux=True, strict=True)(tracker, X)
    assert vars(tracker) == vars(Tracker())


def test_an_outer_derivative_passes_through_a_list_in_aux():
    def total(x):
        rows, _ = tenfuse.grad(Tracker().loss, has_aux=True)(x)[1]
        return sum(rows)[0]

    slope = tenfuse.jvp(total, (X,), (np.array([1.0, 0.0]),), strict=True)[1]
    assert slope == pytest.approx(1.4 * sum(1.3**k for k in range(1, 7)))


def test_a_result_that_may_be_none():
    def partial(x):
        if x > 0:
            return x * x

    gradient = tenfuse.grad(partial)
    assert gradient(3.0) == 6.0
    with pytest.raises(TypeError):
        gradient(-3.0)
    with pytest.raises(tenfuse.UnsupportedError, match="one structure on all paths"):
        tenfuse.jvp(partial, (3.0,), (1.0,))


def test_a_long_list_among_the_other_arguments_stays_data():
    gradient, data = tenfuse.grad(lambda x, data: sum(np.sin(x * v) for v in data)), [0.5] * 500
    assert gradient(1.0, data) == pytest.approx(250 * np.cos(0.5))
    assert len(gradient.engine(1.0, data).kernels) < 10

"""After a few shapes, one engine serves all sizes, and still acts as the eager call does."""

import numpy as np
import pytest
from support.eager import assert_same, flattened, normal, sharing

import tenfuse
from tenfuse.frontends.numpy.jit import generalising


def differences(x, y):
    return (x[1:] - x[:-1]).sum(axis=0) / len(x), x.T @ y, x.shape


def in_place(x, y):
    x[1:-1] = 0.5 * (x[2:] + x[:-2]) + y[1:-1, None]
    return x, x.reshape(-1)[1:], x[::-2].T


def looping(x, y):
    for i in range(1, len(y)):
        if x[i, 0] > 0:
            y[i] += y[i - 1] * x[i].max()
    return y[y > 0]


def needs_the_size(x, y):
    return tuple(range(len(y)))[-1] * x


def a_view_at_one_size(x, y):
    return x[1:, :2].reshape(-1)


def arguments(n):
    return normal(n, 3), normal(n, seed=1)


def engines(compiled, sizes):
    return len({id(compiled.engine(*arguments(n))) for n in sizes})


def assert_acts_alike(compiled, function, make):
    ours, theirs = make(), make()
    got, want = flattened((compiled(*ours), ours)), flattened((function(*theirs), theirs))
    assert_same(got, want)
    assert sharing(got) == sharing(want)


@pytest.mark.parametrize("function", [differences, in_place, looping])
def test_the_fourth_shape_and_later_ones_share_an_engine(function):
    compiled = tenfuse.jit(function, strict=True)
    for n in (5, 6, 7, 8, 2, 3, 31, 65, 1, 66, 200):
        assert_acts_alike(compiled, function, lambda n=n: arguments(n))
    assert engines(compiled, [5, 6, 7]) <= 3
    assert engines(compiled, range(8, 200)) == 1


@pytest.mark.parametrize("function", [needs_the_size, a_view_at_one_size])
def test_a_function_that_needs_its_sizes_keeps_an_engine_for_each(function):
    compiled = tenfuse.jit(function, strict=True)
    for n in (4, 5, 6, 7, 8, 2):
        assert_acts_alike(compiled, function, lambda n=n: arguments(n))


def test_overlaps_other_orders_and_mismatches_are_noticed():
    def overlapping():
        x = normal(9, 3)
        return x, x.reshape(-1)[3:12]

    compiled = tenfuse.jit(in_place, strict=True)
    assert engines(compiled, range(4, 12)) == 4
    assert_acts_alike(compiled, in_place, overlapping)
    assert_acts_alike(compiled, in_place, lambda: (normal(9, 6)[:, :3].copy(), normal(18)[::2]))
    with pytest.raises(ValueError, match="broadcast"):
        compiled(normal(9, 3), normal(12))


def test_overlapping_arguments_that_only_other_sizes_would_write():
    def tail(x, y):
        x[100:] = 0
        return x + y

    def overlapping(n):
        whole = normal(n + 1)
        return whole[1:], whole[:-1]

    compiled = tenfuse.jit(tail, strict=True)
    for n in (4, 5, 6, 40, 120):
        assert_acts_alike(compiled, tail, lambda n=n: overlapping(n))


def test_a_shape_in_heavy_use_gets_its_own_engine(monkeypatch):
    monkeypatch.setattr(generalising, "_HEAVY_USE", 10_000)
    compiled = tenfuse.jit(differences, strict=True)
    for n in (4, 5, 6, 7, 7, 7, 7, 7):
        assert_acts_alike(compiled, differences, lambda n=n: arguments(n))
    assert compiled.engine(*arguments(7)).inputs[1].shape == (7,)
    assert engines(compiled, range(8, 12)) == 1


def test_gradients():
    slope = tenfuse.grad(lambda x, y: np.sin(x[1:] * y[:-1, None]).sum())
    for n in range(4, 10):
        x, y = arguments(n)
        np.testing.assert_allclose(slope(x, y)[1:], np.cos(x[1:] * y[:-1, None]) * y[:-1, None])
    assert engines(slope, range(7, 30)) == 1

"""`vjp`'s pullback uses what the one run of the function saved."""

import numpy as np
import pytest
from support.finite_differences import close, differences

import tenfuse
from tenfuse import grad, jvp, vjp

X = np.array([0.8, -0.5, 1.1, 0.6, -1.4, 0.3])


def jitted(function):
    return tenfuse.jit(function, strict=True)


class Decay:
    def __init__(self):
        self.u = X.copy()

    def step(self, k):
        self.u = self.u * np.exp(-k)
        return self.u


def test_each_pullback_belongs_to_its_own_step():
    decay = Decay()
    steps = [vjp(decay.step, np.full(6, 0.1 * n)) for n in range(40)]
    assert steps[-1][0] is decay.u
    for y, pullback in steps:
        close(pullback(np.ones(6))[0] / y, -1)


def change_everything(x, scale):
    def function(x):
        scale[:] = scale + 1
        return np.exp(scale * x)

    y, pullback = vjp(function, x)
    y[:] = x[:] = scale[:] = 0
    first = pullback(np.ones(6))[0]
    first *= 2
    return first, pullback(X)[0]


@pytest.mark.parametrize("wrap", [lambda f: f, jitted])
def test_later_changes_do_not_reach_it(wrap):
    slope = 2 * np.exp(2 * X)
    close(wrap(change_everything)(X.copy(), np.ones(6)), [2 * slope, X * slope])


def noisy(x, generator):
    for _ in range(30):
        x = x * generator.uniform(0.9, 1.1, 6)
    return x


def noisy_until(x, generator):
    while np.abs(x).sum() < 50:
        x = x * generator.uniform(1, 1.2, 6)
    return x


def noisy_in_rounds(x, generator):
    for _ in range(20):
        x = noisy_until(x, generator) / 10
    return x


@pytest.mark.parametrize("function", [noisy, noisy_until, noisy_in_rounds])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_random_numbers_are_drawn_once(function, checkpoint):
    generator, twin = np.random.default_rng(0), np.random.default_rng(0)
    y, pullback = vjp(lambda x: function(x, generator), X, checkpoint=checkpoint)
    close(y, function(X, twin))
    close([pullback(X)[0], pullback(X)[0]], [y, y])
    assert generator.random() == twin.random()


def until_small(x):
    while x @ x > 0.5:
        x = np.sin(x) * 0.9
    return x


def selected(x):
    return np.sin(x[x > 0]) * x[0]


@pytest.mark.parametrize("function", [until_small, selected])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_sizes_that_the_data_sets(function, checkpoint):
    points = [X, -X / 3, X + 0.7]
    runs = [vjp(function, x, checkpoint=checkpoint) for x in points]
    for x, (y, pullback) in zip(points, runs):
        seed = np.arange(y.size) + 1.0
        close(pullback(seed)[0], differences(function, x) @ seed)
        with pytest.raises(ValueError, match="the adjoint has"):
            pullback(np.ones(9))


def test_sizes_and_trips_that_change_between_calls():
    def function(x, steps):
        for _ in range(steps):
            x = np.sin(x) + x.mean()
        return x

    for n in range(2, 10):
        x = np.linspace(0, 0.1, n)
        found = vjp(lambda x: function(x, 30 + n) * 1e-3, x)[1](x)[0]  # noqa: B023
        close(found, differences(function, x, 30 + n) @ x * 1e-3)


def test_a_pullback_can_be_compiled_and_differentiated():
    pullback = vjp(until_small, X)[1]
    jacobian = differences(until_small, X)
    close(jitted(lambda seed: 2 * pullback(seed)[0])(X), 2 * jacobian @ X)
    close(grad(lambda seed: pullback(seed)[0] @ X)(np.zeros(6)), X @ jacobian)
    close(jvp(pullback, [X], [X])[1][0], jacobian @ X)


def test_pullbacks_nest():
    def pulled(x):
        y, pullback = vjp(until_small, x)
        return pullback(y)[0] + pullback(X)[0]

    close(vjp(pulled, X)[1](X)[0], differences(pulled, X) @ X)


def test_a_pullback_serves_a_compiled_loop():
    def iterate(x):
        seed, pullback = vjp(lambda x: np.sin(x) * x[::-1] / 2, x)
        for _ in range(50):
            seed = pullback(seed)[0] + x
        return seed

    def keep_the_last(x):
        for _ in range(20):
            x, pullback = vjp(np.sin, x)
        return pullback(x)[0]

    close(jitted(iterate)(X), iterate(X))
    close(jitted(keep_the_last)(X), keep_the_last(X))


def test_a_function_that_uses_nothing():
    assert vjp(lambda x: 2.0, X)[1](1.0)[0].tolist() == [0] * 6


def test_an_endless_random_loop_may_lie_deep_in_others():
    def deep(x):
        for _ in range(5):
            x = noisy_in_rounds(x, np.random)
        return x.sum()

    def seeded(x, function=deep):
        np.random.seed(0)
        return function(x)

    close(seeded(X, grad(deep)), differences(seeded, X))

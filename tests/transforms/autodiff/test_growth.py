"""Derivatives of programs whose tapes, lists and arrays have sizes that only a run can tell."""

import re

import numpy as np
import pytest
from support.finite_differences import close, differences

import tenfuse
from tenfuse import Dim, grad, jvp, vjp

X = np.array([0.8, -0.5, 1.1, 0.6, -1.4, 0.3])


def nested_whiles(x):
    while x @ x > 0.5:
        y = x * 3
        while np.abs(y).max() > 0.7:
            y = np.sin(y) * 0.8
        x = 0.7 * x + 0.05 * y[::-1]
    return x @ x


def history(x):
    states, norms = [], []
    while x @ x > 0.5:
        x = 0.9 * np.sin(x)
        states.append(x)
        if x[0] > 0.4:
            norms.append(np.sqrt(x @ x))
    return np.sum(np.cos(np.array(states))) + np.sum(np.array(norms) ** 2)


def recurrence(x):
    terms = [x[0], x[1]]
    while abs(terms[-1]) > 0.01:
        terms.append(np.sin(terms[-1]) * x[3] + terms[-2] * terms[len(terms) // 2] * 0.1)
    return np.sum(np.array(terms) ** 2)


def appended(x):
    log = x * 1
    while x @ x > 0.5:
        x = 0.9 * x + 0.01 * np.sin(log).sum()
        log = np.append(log, x[0] * log[-1])
    return log @ log


def growing_both_ways(x):
    table = np.outer(x, x)
    while len(table) < 11 + x[0]:
        table = np.sin(np.pad(table, ((0, 1), (1, 1)), constant_values=0.2)) * x[2]
    return np.sum(table**2)


def masks_in_branches(x):
    while x @ x > 0.5:
        kept = x[x > 0] if x[0] > 0.5 else np.concatenate([x, x * x])
        if x[2] > 0.6:
            x = x + 0.0002 * np.sum(np.cos(np.outer(kept, kept)))
        x = 0.7 * x + 0.01 * np.sum(np.sin(kept))
    return x @ x


def complex_history(x):
    z, path = x[0] + 1j * x[1], []
    while abs(z) > 0.1:
        z = z * (0.5 + 1j * x[3])
        path.append(z)
    return np.sum(np.array(path) ** 2).real + path[0].imag


def triangle(x):
    total = 0.0
    for i in range(len(x)):
        y = x[i:]
        for _ in range(i + 5):
            y = np.sin(y) / 2 + x[i]
        x = x + 0.01 * np.sum(y**2)
        total += y.sum()
    return total


PROGRAMS = [
    nested_whiles,
    history,
    recurrence,
    appended,
    growing_both_ways,
    masks_in_branches,
    complex_history,
    triangle,
]


@pytest.fixture
def nothing_padded(monkeypatch):
    monkeypatch.setattr("tenfuse.ir.open_arrays.MAX_PADDED_BYTES", 0)


@pytest.mark.parametrize("function", PROGRAMS)
def test_both_modes_a_pullback_and_the_source_agree_with_differences(function, nothing_padded):
    expected, slope = differences(function, X), grad(function)
    close(slope(X), expected)
    source, namespace = slope.source(X), {}
    exec(source, namespace)
    close(namespace[re.findall(r"^def (\w+)", source, re.MULTILINE)[-1]](X), expected)
    close(jvp(function, [X], [X[::-1]]), (function(X), expected @ X[::-1]))
    close(vjp(function, X)[1](1.0)[0], expected)


@pytest.mark.parametrize("function", PROGRAMS)
def test_derivatives_nest(function, nothing_padded):
    slope = grad(function)
    expected = differences(slope, X) @ X
    close(jvp(slope, (X,), (X,))[1], expected)
    close(grad(lambda x, v: slope(x) @ v)(X, X), expected)


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("function", [nested_whiles, history, masks_in_branches, triangle])
def test_one_engine_serves_any_size(function, checkpoint):
    def slope(x):
        return grad(function, checkpoint=checkpoint)(x)

    engine = tenfuse.build(slope, tenfuse.fake((Dim("n", min=3),), np.float64))
    for x in (X, X[:3], np.r_[X, X / 3, 0.2]):
        close(engine(x), differences(function, x))


def test_pullbacks_keep_their_own_tapes_of_any_length():
    points = [X * scale for scale in (1, 0.1, 2, 5, 0.4, 9)]
    pullbacks = [vjp(nested_whiles, x)[1] for x in points]
    for x, pullback in zip(points, pullbacks):
        close(pullback(1.0)[0], differences(nested_whiles, x))


def test_a_loop_that_may_stop_early_reserves_nothing_for_its_limit():
    def relax(x):
        for _ in range(10**12):
            x = np.sin(x) / 2
            if x @ x < 0.01:
                break
        return x @ x

    slope = grad(relax)
    close(slope(X), differences(relax, X))
    assert slope.engine(X).scratch_bytes < 2**16

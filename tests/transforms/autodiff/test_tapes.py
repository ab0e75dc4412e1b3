"""What loops save, and that no trip of a reverse loop handles the whole of an array."""

import re

import numpy as np
import pytest

import tenfuse

N = 40
RNG = np.random.default_rng(0)
VECTOR, MATRIX = RNG.random(N), RNG.random((N, N)) + N * np.eye(N)
PICKS = RNG.integers(0, N, (N, 3))
PICKS[::4, 1] = PICKS[::4, 0]


def checked_source(function, x, *others):
    """The gradient's source, once its result has been compared with central differences."""
    source, namespace = tenfuse.grad(function).source(x, *others), {}
    exec(source, namespace)
    gradient = namespace[re.findall(r"^def (\w+)", source, re.MULTILINE)[-1]](x, *others)
    step = 1e-6 * np.random.default_rng(1).normal(size=x.shape)
    change = function(x + step, *others) - function(x - step, *others)
    assert 2 * np.sum(gradient * step) == pytest.approx(change, rel=1e-5)
    return source


def elimination(a):
    a = a.copy()
    for i in range(N):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, N):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return np.sum(np.sin(a))


def factor_with_a_branch(a):
    low = np.zeros_like(a)
    for i in range(N):
        for j in range(i + 1):
            rest = a[i, j] - low[i, :j] @ low[j, :j]
            if i == j:
                low[i, j] = np.log(rest)
            else:
                low[i, j] = rest / low[j, j]
    return np.sum(np.sin(low))


@pytest.mark.parametrize("function", [elimination, factor_with_a_branch])
def test_a_factorisation_saves_no_rows(function):
    source = checked_source(function, MATRIX)
    assert not re.search(r"np\.empty\(\(\d+, \d+, \d+\)", source)
    assert not re.search(r"tape\w*\[j, :", source)


def trajectory(a):
    states = a.copy()
    for t in range(1, N):
        states[t] = np.tanh(states[t - 1] * a[t])
    return np.sum(np.sin(states))


def test_a_stored_trajectory_is_its_own_tape():
    assert "np.empty" not in checked_source(trajectory, MATRIX / N)


def overwritten_next_trip(x):
    x = x.copy()
    for i in range(N - 1):
        x[i] = np.sin(x[i + 1] * x[i - 1])
    return x @ x


def overwritten_next_sweep(x):
    x = x.copy()
    for _ in range(30):
        for i in range(1, N):
            x[i] = np.sin(x[i] + x[:i] @ x[:i] / N)
    return x @ x


def overwritten_by_a_later_loop(x):
    x, total = x.copy(), 0.0
    for i in range(N):
        total += np.sin(x[i] * total + 1)
        for j in range(i, N):
            x[j] *= np.cos(total) / 9 + 1
    return total + x @ x


def stored_only_sometimes(x):
    y, total = np.zeros(N), 0.0
    for i in range(N):
        total = np.tanh(total + x[i])
        if x[i] > 0.5:
            y[i] = total
    return y @ y


@pytest.mark.parametrize(
    "function",
    [
        overwritten_next_trip,
        overwritten_next_sweep,
        overwritten_by_a_later_loop,
        stored_only_sometimes,
    ],
)
def test_what_does_not_last_is_not_read_from_the_final_array(function):
    checked_source(function, VECTOR)


def through_views(x, picks):
    x = x.copy()
    for i in range(N):
        x[:, i] = np.tanh(x[:, picks[i]].sum(1) / N) + x.ravel()[picks[i]].sum() / N
    return np.sum(x * x)


def scattered(x, picks):
    x = x.copy()
    for i in range(N):
        x[picks[i], 0] = np.tanh(x[picks[i], 1] + x[picks[i], 0])
    return np.sum(x * x)


def complex_entries(x, picks):
    z = x * (1 + 1j)
    for i in range(N):
        z[i, 0] = z[picks[i], 0].sum() * (0.1 + 0.2j)
    return np.sum(z.real * z.imag)


def ragged_rows(x, picks):
    y = np.zeros_like(x)
    for i in range(N):
        y[i, 0] = x[0, picks[i, 0] : picks[i, 1]] @ x[1, picks[i, 0] : picks[i, 1]]
    return np.sum(y * y)


def sinking(x, picks):
    x = x.copy()
    for i in range(1, N):
        j = i
        while j > picks[i, 0]:
            x[0, j - 1], x[0, j] = np.sin(x[0, j]), x[0, j - 1]
            j -= 1
    return np.sum(x * x)


def row_before_a_store(x, picks):
    x, total = x.copy(), 0.0
    for i in range(N):
        old = x[picks[i, 0]].copy()
        x[picks[i, 0]] = np.sin(x[i])
        total += np.sin(old[picks[i]]).sum()
    return total + np.sum(x * x)


@pytest.mark.parametrize(
    "function",
    [through_views, scattered, complex_entries, ragged_rows, sinking, row_before_a_store],
)
def test_a_trip_costs_its_parts_and_not_the_array(function):
    source = checked_source(function, MATRIX, PICKS)
    main = source[source.index("def grad_") :]
    in_loops = "\n".join(line for line in main.splitlines() if line.startswith(" " * 8))
    assert not re.search(rf"np\.zeros\((\({N}, {N}\)|{N * N})", in_loops)
    assert not re.search(r"= \w+\.copy\(\)|tape\[i\] = x$|d_x = d_x \+", in_loops, re.MULTILINE)


def three_deep(x, picks):
    x = x.copy()
    for i in range(N):
        for j in range(i % 2):
            for k in range(picks[i, j] % 3):
                x[picks[j, k], i] = np.sin(x[picks[i, k], j] * x[i, k])
    return np.sum(x * x)


@pytest.mark.parametrize("function", [sinking, three_deep])
def test_inner_loops_write_straight_to_the_outer_tape(function):
    source = checked_source(function, MATRIX, PICKS)
    assert not re.search(r"^ {8,}\w*tape\w* = (np\.empty|GrowingArray)", source, re.MULTILINE)

"""Lists that grow in loops and branches, and long comprehensions."""

import types

import numpy as np
import pytest
from support.eager import agrees, assert_same, falls_back, normal

import tenfuse

X = np.abs(normal(40)) + 0.1


def trajectory(y):
    path = [y]
    for _ in range(3000):
        y = y * 0.999
        path.append(y)
    return np.array(path), np.stack(path, axis=1)[0], np.concatenate(path)[-3:], y


def until_small(y):
    t, times, sizes = 0, [], []
    while y.sum() > 1:
        times.append(t)
        t += 0.5
        y = y / 2
        sizes.append((t, y.max()))
    return times, sizes, len(times), np.mean(times)


def snapshots(u):
    frames = []
    for step in range(2000):
        u[1:] += 0.001 * u[:-1]
        if step % 500 == 0:
            frames.append(u.copy())
    return frames


def nested_loops(y):
    found = []
    for i in range(len(y)):
        for j in range(i):
            if y[i] > 2 * y[j]:
                found.append(i - j)
        if found and found[-1] > 30:
            break
    return found, sum(found), max(found)


def recurrence(y):
    terms = [y[0], y[1]]
    for _ in range(2000):
        terms.append((terms[-1] + terms[-2]) / 2)
    return terms[-1]


def comprehensions(y):
    table = np.array([[a * b for a in y] for b in y[:30]])
    return table, [v - 1 for v in y if v > 1 if v < 2], sum([y[i % 40] for i in range(9000)])


@pytest.mark.parametrize(
    "function", [trajectory, until_small, snapshots, nested_loops, recurrence, comprehensions]
)
def test_the_loop_stays_a_loop(function):
    compiled = agrees(function, (X,), (X[::-1] * 3,))
    assert len(compiled.engine(X.copy()).kernels) < 20


def written_afterwards(y):
    states = []
    for _ in range(20):
        y = y + 1
        states.append(y)
    y *= 2
    return np.array(states)


def written_meanwhile(y):
    states, y = [], y.copy()
    for _ in range(20):
        y += 1
        states.append(y)
    return np.array(states)


def written_on_the_next_trip(y):
    states = []
    for _ in range(20):
        y[0] = 0
        y = y + 1
        states.append(y)
    return np.array(states)


def returned_twice(y):
    states = []
    for _ in range(20):
        y = y + 1
        states.append(y)
    return y, states


def written_through_the_list(y):
    rows = [y * k for k in range(12)]
    rows[3][0] = 7
    return np.array(rows), rows[::5]


@pytest.mark.parametrize(
    "function",
    [
        written_afterwards,
        written_meanwhile,
        written_on_the_next_trip,
        returned_twice,
        written_through_the_list,
    ],
)
def test_a_list_holds_arrays_and_not_copies(function):
    agrees(function, (X,))


def test_a_list_from_outside_grows_once_per_call():
    def solve(y, history):
        while y.max() > 0.1:
            y = y / 2
            history.append(float(y.max()))
        return y

    compiled, ours, theirs = tenfuse.jit(solve, strict=True), [], []
    for scale in (1, 0, 9):
        compiled(X * scale, ours), solve(X * scale, theirs)
        assert ours == theirs


def test_an_index_beyond_the_list_raises():
    def last_large(y):
        return [v for v in y if v > 1][-1]

    with pytest.raises(IndexError, match="list index out of range"):
        agrees(last_large, (X,))(X * 0)


def test_gradients_pass_through():
    def loss(y):
        sums = []
        for _ in range(50):
            y = y * 0.9
            sums.append(y.sum())
        return np.sum(np.array(sums) ** 2) + sum([v * v for v in y])

    factors = 0.9 ** np.arange(1, 51)
    want = 2 * X.sum() * (factors**2).sum() + 2 * X * factors[-1] ** 2
    np.testing.assert_allclose(tenfuse.grad(loss)(X), want)


def test_items_of_unlike_kinds_fall_back():
    def labelled(y):
        found = []
        for v in y:
            if v > 1:
                found.append(np.sin if v > 2 else np.cos)
        return len(found)

    falls_back(labelled, X, match="run-time values")


def test_a_list_that_is_dead_does_not_keep_its_arrays_from_changing():
    def filter_(y):
        points, total = np.ones((9, 3)), 0.0
        for v in y:
            points[0] += v
            total += np.array([point[:2] for point in points]).sum()
        return total

    compiled = agrees(filter_, (np.resize(X, 2000),))
    assert len(compiled.engine(np.resize(X, 2000)).kernels) < 20


def test_a_list_that_died_with_its_helper_does_not_either():
    def firsts(points):
        return np.array([point[:2] for point in points])

    def filter_(y):
        points = np.resize(y, (2000, 3))
        before = firsts(points)
        points[0] += 1
        return before, points

    agrees(filter_, (X,))


def test_an_attribute_that_is_first_met_in_a_branch_of_a_loop_grows():
    def program(x, state):
        for v in x:
            if v > 0:
                state.history.append(v)

    state = types.SimpleNamespace(history=[])
    tenfuse.jit(program, strict=True)(np.arange(-4.0, 5), state)
    assert state.history == [1, 2, 3, 4]


def test_a_log_that_grows_by_data():
    def relax(x, history):
        for step in range(5000):
            x *= 0.999
            if step % 1000 == 0 and x[0] > 0.01:
                history.append((step, x.sum()))

    agrees(relax, (normal(6), []), (normal(6) + 1, [(0, 0.0)]))


@pytest.mark.filterwarnings("ignore::tenfuse.FallbackWarning")
def test_lists_outlive_a_recursion():
    def chosen(n):
        mine = [[1], [2]][n % 2]
        mine.append(n)
        if n > 0:
            mine.append(chosen(n - 1)[1])
        return mine

    def repeated(depths):
        found, y = [], np.zeros(2)

        def descend(n):
            if n > 0:
                found.append(y)
                descend(n - 1)

        descend(int(depths[0]))
        y += 1
        return np.array(found)

    for function in (lambda depths: chosen(int(depths[0])), repeated):
        assert_same(tenfuse.jit(function)(np.array([5])), function(np.array([5])))

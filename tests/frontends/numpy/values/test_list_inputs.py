"""Real lists and tuples as data."""

import types

import numpy as np
import pytest
from support.eager import agrees, assert_same, normal

import tenfuse

X = normal(3)


def weighted(x, items):
    for i, item in enumerate(items):
        x = x * 0.5 + np.asarray(item).sum() * items[i - 1][0] if np.ndim(item) else x * 0.5 + item
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda n: normal(n).tolist(),
        lambda n: tuple(range(n)),
        lambda n: list(normal(n).astype("f4")),
        lambda n: [0, *normal(n).tolist()],
        lambda n: [(i, 0.5 * i) for i in range(n)],
        lambda n: list(normal(n, 2)),
        lambda n: [[0.5 * i] * (1 + i % 3) for i in range(n)],
    ],
)
def test_a_long_list_is_data_of_any_length(make):
    compiled = agrees(weighted, *((X, make(n)) for n in (300, 100, 400, 50)))
    assert len(compiled._variants) == 2
    assert len(compiled._variants[0].guards.steps) < 80


def test_items_of_another_type_compile_again():
    def doubled(items):
        return [2 * item for item in items]

    agrees(doubled, ([1] * 99,), ([1.5] * 99,), ([1] * 98 + [True],), ([2**70] + [1] * 98,))


def test_reading_one_item_guards_no_other():
    def ends(x, items):
        items.append(x.sum())
        return x * items[0] + items[-2] + items[-1]

    calls = [(X, [1.0, *[object] * n, 2.0]) for n in (0, 10, 5000)]
    assert len(agrees(ends, *calls)._variants) == 1


def test_stores_reach_the_real_lists():
    def spread(places, levels, rows):
        for n in places:
            levels[n] += levels[n - 1]
            rows[n % 3].append(int(n))
        levels.pop()
        return rows[places[0] % 3]

    def arguments():
        return np.arange(5, 45), normal(60).tolist(), [[], [1], [2, 3]]

    given = arguments()
    inner = list(given[2])
    assert agrees(spread, arguments)(*given) is inner[2]
    assert all(a is b for a, b in zip(given[2], inner))


def test_a_row_with_two_names_is_not_taken_for_two():
    def mark(places, rows):
        for n in places:
            rows[n][0] += 1

    places = np.arange(40) % 2
    agrees(mark, (places, [[0], [0]]), (places, [[0]] * 2))


def test_a_history_grows_and_is_read_from_call_to_call():
    def solve(x, state):
        for _ in range(50):
            x = np.cos(x)
            state.trace.append(x * 2)
            if len(state.trace) > 1 and abs(state.trace[-1] - state.trace[-2]).max() < 1e-3:
                break
        return state.trace[-1]

    compiled = tenfuse.jit(solve, strict=True)
    ours, theirs = (types.SimpleNamespace(trace=[]) for _ in range(2))
    for scale in range(5):
        old = list(ours.trace)
        got, want = compiled(X * scale, ours), solve(X * scale, theirs)
        assert_same((got, ours.trace), (want, theirs.trace))
        assert all(a is b for a, b in zip(old, ours.trace))
    assert len(compiled._variants) <= 3


def test_an_append_in_one_arm_survives_a_read_in_the_other():
    def step(x, log):
        if x[0] > 0:
            log.append(1.0)
        else:
            x = x + sum(log)
        return x

    agrees(step, (abs(X), [2.0]), (-abs(X), [2.0]))


def test_a_gradient_along_a_long_list():
    gradient = tenfuse.grad(lambda items: sum(v * v for v in items))([0.5] * 40)
    assert gradient == [1.0] * 40


def test_an_inner_list_that_is_also_an_argument_is_seen_to_change():
    def total(places, rows, row):
        row[0] = 5
        return sum(rows[n % 2][0] for n in places)

    def shared():
        rows = [[1], [2]]
        return np.arange(9), rows, rows[0]

    agrees(total, (np.arange(9), [[1], [2]], [3]), shared)


def test_an_array_in_a_long_list_is_seen_to_change():
    def total(arrays, y):
        y += 1
        return sum(array[0] for array in arrays)

    def shared():
        arrays = list(np.ones((40, 2)))
        return arrays, arrays[7]

    agrees(total, (list(np.ones((40, 2))), np.ones(2)), shared)

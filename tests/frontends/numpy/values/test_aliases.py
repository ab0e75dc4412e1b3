"""Which array a name holds may depend on data. Writes and results must still share as in NumPy."""

import numpy as np
import pytest
from support.eager import agrees, assert_same, normal

import tenfuse
from tenfuse.driver.pipeline import optimise

ONES, NINES = np.ones(4), np.full(4, 9.0)


def swap(a, b, limit):
    cur, nxt = a, b
    for _ in range(9):
        nxt[1:-1] = 0.6 * (cur[:-2] + cur[2:]) + 1
        cur, nxt = nxt, cur
        if cur.sum() > limit:
            break
    return cur


def swap_and_read_by_old_name(a, b, limit):
    cur, nxt = a, b
    while cur.sum() < limit:
        nxt[:] = cur + 1 + 0.1 * abs(a[0])
        cur, nxt = nxt, cur
    a[1] = 7
    return cur, nxt


def swap_sometimes(a, b, limit):
    for i in range(7):
        a[i] += 3
        if a.sum() > limit / 4:
            a, b = b, a
    return a


def swap_rows(a, b, limit):
    both = np.stack([a, b])
    cur, nxt = both[0], both[1]
    while cur.sum() < limit:
        nxt[:] = cur + 1
        cur, nxt = nxt, cur
    return both, cur


def write_through_choice(a, b, limit):
    target = a if limit > 10 else b
    target[::2] += 1
    b *= 2
    return target[1:], a.sum()


def write_then_replace(a, b, limit):
    for _ in range(6):
        a[0] += 1
        if a[0] > limit / 10:
            a = a * 0.5
    return a


def previous_is_current(a, b, limit):
    previous = b
    for _ in range(6):
        a = a + previous
        if a.sum() > limit:
            previous = a
        a *= 0.9
    return a, previous


def best_row(a, b, limit):
    rows = a.reshape(4, 2)
    best = rows[0]
    for row in rows:
        if row.sum() * (limit - 10) > best.sum():
            best = row
    best += 1
    return best


def copy_unless_large(a, b, limit):
    if limit < 10:
        a = a.copy()
    for i in range(8):
        a[i] += b[i]
    return a


@pytest.mark.parametrize(
    "function",
    [
        *(swap, swap_and_read_by_old_name, swap_sometimes, swap_rows, write_through_choice),
        *(write_then_replace, previous_is_current, best_row, copy_unless_large),
    ],
)
def test_agrees_whichever_array_it_is(function):
    agrees(function, *((normal(8), normal(8, seed=1), x) for x in (-50.0, 3.0, 12.0, 20.0, 99.0)))


def test_swapped_buffers_are_written_back_after_the_loop():
    graph = optimise(tenfuse.capture(swap, normal(8), normal(8), 1.0))
    (loop,) = (node for node in graph.nodes if node.op.name == "loop")
    assert sum(node.op.name == "update" for node in loop.regions[0].walk()) == 1


def test_an_argument_that_is_surely_replaced_is_not_written():
    def smooth(x):
        for _ in range(9):
            x = x * 0.5
        x += 1
        return x

    assert not tenfuse.capture(smooth, normal(8)).writes


def test_a_read_only_argument_objects_only_when_it_is_the_one_written():
    a, b = normal(8), normal(8)
    a.flags.writeable = False
    compiled = tenfuse.jit(copy_unless_large, strict=True)
    np.testing.assert_array_equal(compiled(a, b, 0.0), a + b)
    with pytest.raises(ValueError, match="read-only"):
        compiled(a, b, 99.0)


def swapped_in_turn(x, y):
    for limit in range(3, 7):
        if limit > x.sum():
            x, y = y, x
    return x, y


def two_stores_to_what_may_be_one_array(x, y):
    if x[0] > 2:
        x = y
    x[0], y[1] = y[3] + 1, x[2] + 2
    x[2] = y[3] = 7
    return x + y


def a_write_through_an_older_alias(x, y):
    if x[0] > 2:
        x = y
    for i in range(6):
        x[i % 4] += 1
        if y[1] > 1:
            y = y * 2
    return x, y


def reversed_an_even_number_of_times(x, y):
    for _ in range(int(y[0]) // 4):
        x = x[::-1]
    return x


@pytest.mark.parametrize(
    "function",
    [
        swapped_in_turn,
        reversed_an_even_number_of_times,
        two_stores_to_what_may_be_one_array,
        a_write_through_an_older_alias,
    ],
)
def test_writes_and_results_follow_an_alias(function):
    agrees(function, (ONES, NINES), (NINES, ONES))


def leader_of_a_population(start, trials):
    population, leader = start.copy(), np.zeros(4)
    for i in range(len(population)):
        if population[i, 0] > leader[0]:
            leader = population[i]
    for t in range(len(trials)):
        trial = trials[t] * 0.9
        if trial[0] > population[t % 6, 0]:
            population[t % 6] = trial
            if trial[1] > 0.8:
                leader = trial
    return leader, population, leader.sum()


def test_a_row_that_data_picked_sees_later_writes_to_its_matrix():
    fast, rng = tenfuse.jit(leader_of_a_population, strict=True), np.random.default_rng(0)
    are_views = set()
    for _ in range(12):
        arguments = rng.uniform(size=(6, 4)), rng.uniform(size=(30, 4))
        got = fast(*arguments)
        assert_same(got, leader_of_a_population(*arguments))
        are_views.add(np.shares_memory(*got[:2]))
    assert are_views == {True, False}


def test_an_array_may_be_given_the_flag_that_it_has():
    def f(x):
        x.setflags(write=True)
        x[0] = 1

    x = np.zeros(3)
    tenfuse.jit(f, strict=True)(x)
    assert x.tolist() == [1, 0, 0]
    x.flags.writeable = False
    with pytest.raises(tenfuse.UnsupportedError, match="flags"):
        tenfuse.jit(f, strict=True)(x)

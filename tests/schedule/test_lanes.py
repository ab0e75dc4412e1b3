"""Loops of scalar statements run several trips at once, and give exactly what they did."""

import copy
import math

import numpy as np
import pytest
from support.overrides import overriding

import tenfuse
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import optimise, pipeline_for
from tenfuse.schedule.lanes import plan_lanes

RNG = np.random.default_rng(0)


def plans_of(function, *arguments):
    graph = optimise(tenfuse.capture(function, *copy.deepcopy(arguments)))
    pipeline = pipeline_for("cpu", "x86-64-v3")
    program = pipeline.schedule(Request(graph, None), graph)
    return list(plan_lanes(program.body, pipeline.costs).values())


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        return function(*arguments), arguments
    except (ValueError, IndexError) as error:
        return (type(error), str(error)), arguments


def check(function, *arguments, vectorised=True):
    np.testing.assert_equal(
        outcome(tenfuse.jit(function, strict=True), arguments), outcome(function, arguments)
    )
    assert bool(plans_of(function, *arguments)) == vectorised


@pytest.fixture
def wherever_possible():
    with overriding("trips.min_work=0 trips.max_time_share=50.0"):
        yield


def forces(position, mass):
    total = np.zeros((len(mass), 2))
    for i in range(len(mass)):
        for j in range(len(mass)):
            if i != j:
                d = position[j] - position[i]
                total[i] += d * (mass[j] / math.sqrt(d[0] * d[0] + d[1] * d[1]))
    return total


def escape_times(size):
    times = np.zeros((size, size), np.uint8)
    for i in range(size):
        for j in range(size):
            x = y = 0.0
            count = 0
            while count < 30 and x * x + y * y < 4:
                x, y = x * x - y * y + 3 * j / size - 2, 2 * x * y + 2 * i / size - 1
                count += 1
            times[i, j] = count
    return times


def sum_of_roots(x):
    total, count = 0.0, 0
    for value in x:
        if value > -0.9:
            total += 1 / math.sqrt(value + 1)
            count += 1
    return total, count


def knapsack(weights, values, best):
    for k in range(len(weights)):
        for room in range(len(best) - 1, -1, -1):
            if weights[k] <= room:
                best[room] = max(best[room], best[room - weights[k]] + values[k])


def shortest_paths(d):
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]


def test_an_outer_loop_keeps_the_order_of_each_sum():
    check(forces, RNG.normal(size=(37, 2)), RNG.uniform(size=37))


def test_lanes_leave_an_inner_loop_one_by_one():
    check(escape_times, 35)


def test_a_running_sum_takes_its_terms_in_turn():
    check(sum_of_roots, RNG.uniform(-1, 1, 1003))


def statistics(x):
    odd, total, least, where = 0, x[0], x[0], 0
    for i in range(1, len(x)):
        total += x[i]
        if x[i] % 2:
            odd += 1
        if x[i] < least:
            least, where = x[i], i
    return odd, total, least, where


@pytest.mark.parametrize("trend", [0, -3, 3])
def test_integer_sums_and_rare_updates_spare_the_serial_part(trend):
    x = RNG.integers(-500, 500, 1003) + trend * np.arange(1003)
    check(statistics, x)
    (plan,) = plans_of(statistics, x)
    assert len(plan.sums) == 2 and plan.trigger


@pytest.mark.usefixtures("wherever_possible")
class TestWhereverPossible:
    @pytest.mark.parametrize("weights", [[3, 9, 1, 20], [0, 2, 0, 5], [4, -1, 2, 1]])
    def test_a_run_time_distance_between_a_load_and_a_store(self, weights):
        check(knapsack, np.array(weights), RNG.uniform(size=4), RNG.uniform(size=70))

    def test_a_load_of_an_element_that_one_trip_stores(self):
        check(shortest_paths, RNG.uniform(-0.01, 1, (19, 19)))

    @pytest.mark.parametrize("lag", [0, 1, 3, 40])
    def test_a_recurrence_stays_in_order(self, lag):
        def f(x, lag):
            for i in range(40, 100):
                x[i] += math.sqrt(x[i - lag[0]])

        check(f, RNG.uniform(size=100), np.array([lag]))

    def test_a_load_that_is_made_in_turn_sees_no_later_store(self):
        def f(x, table):
            column, total = 0, 0.0
            for i in range(len(x)):
                table[i, 0] = math.sqrt(x[i])
                total += table[i + 1, column]
                column = (column + i) & 1
            return total

        check(f, RNG.uniform(size=40), np.zeros((41, 2)))

    def test_the_first_failure_is_reported_and_nothing_later_is_written(self):
        def f(table, picks, out):
            for i in range(len(picks)):
                for j in range(picks.shape[1]):
                    out[i] += math.sqrt(table[picks[i, j]])

        picks = RNG.integers(-4, 4, (40, 9))
        picks[17, 8], picks[18, 0] = 7, 9
        check(f, np.arange(4.0), picks, np.zeros(40))

    def test_a_failure_comes_before_a_later_trip_that_never_ends(self):
        def f(x):
            out = np.zeros(len(x))
            for i in range(len(x)):
                value = x[i]
                while value > 1:
                    value /= 2
                out[i] = math.sqrt(value)
            return out

        check(f, np.array([5, -1, np.inf, 9] * 10))

    def test_a_store_that_only_its_test_keeps_in_bounds(self):
        def f(x, out):
            total = 0.0
            for i in range(len(x)):
                total += x[i]
                if i < len(out) and x[i] > 0:
                    out[i] = math.sqrt(x[i])
            return total

        check(f, RNG.normal(size=50), np.zeros(21))

    def test_indices_from_data_may_collide(self):
        def f(x):
            counts, kept, n = np.zeros(5, int), np.zeros(len(x)), 0
            for value in x:
                counts[int(value * 5)] += 1
                if counts[0] % 2:
                    kept[n] = value / 3
                    n += 1
            return counts, kept

        check(f, RNG.uniform(-1, 1, 99))

    def test_inner_limits_must_be_the_same_in_all_lanes(self):
        def f(x, lengths):
            for i in range(len(x)):
                for _ in range(lengths[i]):
                    x[i] = x[i] * x[i] if x[i] < 1 else x[i] - 1
                    if x[i] < 0.1:
                        break

        check(f, RNG.uniform(0, 9, 40), RNG.integers(0, 9, 40), vectorised=False)

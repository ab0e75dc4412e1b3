"""Recursion on run-time values is one loop with a stack. On known values it is unrolled."""

import copy
import math
import sys

import numpy as np
import pytest
from support.eager import agrees, assert_same, count, normal

import tenfuse


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def depth_of(n):
    return 0 if n <= 0 else 1 + depth_of(n - 1)


def ints(*values):
    return (np.array(values),)


def agrees_or_refuses(function, *args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    try:
        got = tenfuse.jit(function, strict=True)(*ours)
    except tenfuse.UnsupportedError:
        return assert_same(ours, args)
    assert_same((got, ours), (function(*theirs), theirs))


def test_a_recursion_on_data_is_one_loop():
    def program(x):
        return fibonacci(x[0])

    agrees(program, ints(0), ints(1), ints(15))
    assert count("loop", program, *ints(3)) == 1


def test_a_known_recursion_is_unrolled_unless_it_is_long():
    def halves(x):
        return x[0] if len(x) == 1 else halves(x[::2]) * halves(x[1::2])

    assert count("loop", halves, normal(16)) == 0
    assert count("loop", lambda x: x * fibonacci(10), normal(2)) == 0
    agrees(fibonacci, (22,), (23,), (3,))


def test_arrays_that_shrink_under_a_run_time_test_stay_unrolled():
    def cycle(u):
        if len(u) > 2 and u.max() > 0:
            u = u + np.repeat(cycle(u[::2] - 0.1), 2)
        return u * 0.5

    agrees(cycle, (normal(16),))
    assert count("loop", cycle, normal(16)) == 0


def test_tuples_defaults_keywords_and_changing_types():
    def area(f, a, b, tolerance=1e-6, *, depth=30):
        mid = (a + b) / 2
        if depth == 0 or abs(f(a) + f(b) - 2 * f(mid)) < tolerance:
            return (b - a) * f(mid), 1
        left, m = area(f, a, mid, tolerance, depth=depth - 1)
        right, n = area(f, b=b, a=mid, tolerance=tolerance * 1.5, depth=depth - 1)
        return left + right, m + n

    agrees(lambda x: area(math.sin, 0, x[0]), (np.array([3.0]),), (np.array([1e-9]),))


def test_mutual_recursion():
    def is_even(n):
        return True if n == 0 else is_odd(n - 1)

    def is_odd(n):
        return False if n == 0 else is_even(n - 1)

    agrees(lambda x: is_even(x[0]), ints(0), ints(7), ints(300))


def test_slices_are_sorted_in_place():
    def quicksort(a):
        if len(a) > 1:
            pivot, i = a[-1], 0
            for j in range(len(a) - 1):
                if a[j] < pivot:
                    a[i], a[j] = a[j], a[i]
                    i += 1
            a[i], a[-1] = a[-1], a[i]
            quicksort(a[:i])
            quicksort(a[i + 1 :])

    agrees(quicksort, (normal(200),))


def test_arrays_of_run_time_sizes_outlive_a_call():
    def ordered(a):
        if len(a) <= 1:
            return a
        rest = a[1:]
        return np.concatenate([ordered(rest[rest < a[0]]), a[:1], ordered(rest[rest >= a[0]])])

    agrees(ordered, (normal(100),))


def test_copies_are_written_and_returned():
    def spread(a, steps):
        if len(a) > 2 and a[0] < steps:
            left = spread(a[: len(a) // 2].copy(), steps)
            right = a[len(a) // 2 :] * 2
            spread(right, steps - 1)
            a[:] = np.concatenate([right, left + 1])
        a[0] += 1
        return a

    def program(a):
        return spread(a[np.abs(a) < 9], 3), spread(a, 2)

    agrees(program, (normal(21),))


def test_a_short_loop_is_unrolled_if_its_index_ends_a_recursion():
    def program(x):
        for i in range(3):
            for j in range(2):
                x = x * fibonacci(i + j + 1)
        return x

    agrees(program, (normal(2),))
    assert count("loop", program, normal(2)) == 0


def test_calls_in_a_loop_with_an_early_return():
    def place(columns, row):
        if row == len(columns):
            return True
        for column in range(len(columns)):
            gaps = np.abs(columns[:row] - column)
            if ((gaps == 0) | (gaps == row - np.arange(row))).any():
                continue
            columns[row] = column
            if place(columns, row + 1):
                return True
        return False

    agrees(place, (np.zeros(8, int), 0))


def test_a_copy_keeps_what_a_call_overwrites():
    def change(a, k):
        if a[k] > 3:
            return 0.0
        old, first = a.copy(), a[0]
        a += 1
        return change(a, (k + 1) % len(a)) * 0.5 + (a - old).sum() * first

    agrees(change, (normal(5), 0))


def test_lists_closures_and_attributes_are_changed_in_order():
    class Tree:
        def __init__(self, values, seen):
            self.values, self.visits, self.seen = values, 0, seen

        def walk(self, k):
            self.visits += 1
            if k < len(self.values) and self.values[k] > -1:
                self.walk(2 * k + 1)
                self.seen.append(self.values[k])
                self.walk(2 * k + 2)

    def program(values):
        tree, best = Tree(values, []), values[:2].copy()

        def descend(point):
            nonlocal best
            if point.sum() < best.sum():
                best = point
            if point[0] < 4:
                descend(point + np.array([1.0, -2.0]))

        tree.seen.append(values[0])
        tree.walk(0)
        descend(values[2:4] * 2)
        return tree.visits, np.array(tree.seen), best

    agrees(program, (normal(40),))


def test_a_result_is_the_argument_on_some_runs():
    def power(a, n):
        if n == 1:
            return a
        half = power(a, n // 2)
        return half @ half @ a if n % 2 else half @ half

    agrees(lambda a, n: power(a, n[0]), (normal(3, 3), *ints(1)), (normal(3, 3), *ints(11)))


def writes_its_callers_array(x, out):
    if x[0] > 3:
        out += x
        return 0.0
    own = np.zeros(2)
    return writes_its_callers_array(x + 1, own) + own.sum()


def writes_a_result_that_is_its_argument(x):
    if x[0] > 3:
        return x
    own = x + 1
    writes_a_result_that_is_its_argument(own)[1] += 10
    return own * 2


def reads_a_stale_view(a, part):
    if a[0] > 3:
        return part.sum()
    a += 1
    return part.sum() + reads_a_stale_view(a, a[::2])


def fills_its_callers_list(x, out):
    out[0] = x
    own = [0.0]
    return fills_its_callers_list(x + 1, own) + own[0] if x < 3 else 0.0


def catches_what_it_raises(x):
    if x > 3:
        raise ValueError
    try:
        return catches_what_it_raises(x + 1) + 1
    except ValueError:
        return x


@pytest.mark.parametrize(
    "program",
    [
        lambda x: writes_its_callers_array(x[:2], x[2:]),
        writes_a_result_that_is_its_argument,
        lambda x: reads_a_stale_view(x, x[1:3]),
        lambda x: fills_its_callers_list(x[0], [0.0]),
        lambda x: catches_what_it_raises(x[0]),
    ],
)
def test_what_calls_share_is_never_lost(program):
    agrees_or_refuses(program, normal(4))


def test_effects_happen_in_order(capsys):
    def countdown(x):
        print("in", x)
        if x > 0:
            countdown(x - 1)
        print("out", x)

    countdown(np.int64(3))
    expected = capsys.readouterr().out
    tenfuse.jit(lambda x: countdown(x[0]), strict=True)(*ints(3))
    assert capsys.readouterr().out == expected


def test_an_exception_leaves_the_writes_before_it():
    def mark(a, k):
        a[k] = 1
        mark(a, k + int(a[0]))

    a = np.zeros(6)
    with pytest.raises(IndexError):
        tenfuse.jit(mark, strict=True)(a, 0)
    assert a.all()


def test_the_depth_is_limited_as_pythons_is():
    compiled, limit = agrees(lambda x: depth_of(x[0]), ints(500)), sys.getrecursionlimit()
    with pytest.raises(RecursionError):
        compiled(*ints(limit + 1))
    sys.setrecursionlimit(2_000_000)
    try:
        assert compiled(*ints(1_000_000)) == 1_000_000
    finally:
        sys.setrecursionlimit(limit)


def test_a_handler_sees_a_recursion_that_is_too_deep():
    def program(x):
        try:
            return depth_of(x[0])
        except RecursionError:
            return -1

    compiled = tenfuse.jit(program)
    assert compiled(*ints(5)) == 5
    with pytest.warns(tenfuse.FallbackWarning):
        assert compiled(*ints(10**5)) == -1


def test_a_result_outgrows_64_bits():
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    agrees(factorial, (10,), (11,), (25,), (5,))


def test_a_refusal_names_the_recursion():
    def spell(x):
        return "a" if x < 1 else spell(x / 2) + "b"

    with pytest.raises(tenfuse.UnsupportedError, match=r"recursion of spell .* write it as a loop"):
        tenfuse.jit(lambda x: spell(x[0]), strict=True)(normal(1))


def test_a_saved_engine_recurses(tmp_path):
    tenfuse.build(lambda x: fibonacci(x[0]), *ints(3)).save(tmp_path / "engine")
    assert tenfuse.load(tmp_path / "engine")(*ints(20)) == 6765


def test_the_printed_source_runs():
    def program(x):
        return fibonacci(x[0])

    namespace = {}
    exec(tenfuse.jit(program, strict=True).source(*ints(3)), namespace)
    assert namespace["program"](*ints(10)) == 55


def test_a_gradient_passes_through_the_calls():
    def halve(x):
        return np.sin(x) if x < 1 else halve(x / 2) * np.cos(x) + halve(x / 3)

    slope = tenfuse.grad(lambda x: halve(x[0]))(np.array([7.0]))
    np.testing.assert_allclose(slope, (halve(7 + 1e-6) - halve(7 - 1e-6)) / 2e-6, rtol=1e-6)

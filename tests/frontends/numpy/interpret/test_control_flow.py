"""Loops and branches stay loops and branches, and mean what Python means."""

import itertools
import math

import numpy as np
import pytest
from support.eager import agrees, count, falls_back, normal

import tenfuse

ONES, NINES = np.ones(4), np.full(4, 9.0)
X = normal(12)
SIGNS = [(X,), (-X,), (abs(X) + 0.01,), (-abs(X) - 0.01,), (X * 9,)]


def halving(x):
    for _ in range(10):
        if np.sum(x) > 1:
            x = x / 2
    return x


def first_above(x):
    for i, value in enumerate(x):
        if value > 0.5:
            return i, value
    return -1, 0


def break_continue_else(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] < -1:
            continue
        if x[i] > 1:
            break
        total += x[i]
    else:
        total = -100
    return total, max(total, 1.5), i


def nested_jumps(x):
    hits = 0
    for i in range(len(x)):
        for j in range(i):
            if x[i] > 0:
                if x[j] > x[i]:
                    break
                hits += 2
            elif x[j] < -2:
                return -hits
            hits += 1
        else:
            continue
        hits += 100
    return hits


def while_with_else(x):
    k = 0
    while k < len(x) and x[k] < 1:
        if x[k] < -1.2:
            break
        k += 1
    else:
        k = -k
    return k


def newton(x):
    root = np.ones_like(x)
    while True:
        better = 0.5 * (root + abs(x) / root)
        if np.abs(better - root).max() < 1e-12:
            return better
        root = better


def logic(x):
    a, b = x[0], x[1]
    both = a > 0 and not b > 0
    return (a if a > b else b), bool(both), bool(-1 < a < b <= 2), (a * 0 or b), int(a) in (0, 1)


def clamp(value, low, high):
    if value < low:
        return low
    if value > high:
        return high
    return value


def across_helpers(x):
    for i in range(x.size):
        x[i] = clamp(x[i], -0.5, 0.5)


def scalar_functions(x):
    out = np.zeros(len(x))
    for i in reversed(range(len(x))):
        v = float(x[i])
        out[i] = math.sqrt(abs(v)) + math.floor(v) + max(v, 0.1, i / 9) + min(i, 3) + math.exp(-v)
        out[i] += math.atan2(v, 2) + math.log(2 + i, 3) + int(v) + round(v) + math.gcd(i, 12)
    return out


def iterators(x):
    total = 0
    for k, (a, b) in enumerate(zip(x[1:], reversed(x)), 1):
        total += k * a * b
    for i, j in itertools.product(range(3), range(2, 12, 2)):
        total += x[i] * x[j]
    for index in np.ndindex(3, 4):
        total += x.reshape(3, 4)[index] * index[1]
    return total


def reductions_in_python(x):
    squares = sum(x[i] ** 2 for i in range(len(x)))
    return squares, max(x), min(x, key=abs), any(v > 1 for v in x), all(x > 0), sum(x)


def bounds_from_data(x):
    steps = (abs(x) * 3).astype(np.int64) + 1
    out = np.zeros(40)
    for i in range(steps[0], 40, steps[1]):
        out[i] = i
    for i in range(20, steps[2], -3):
        out[i] -= 1
    return out


def first_trip_changes_types(x):
    total, best = 0, None
    for row in x.reshape(6, 2):
        total = total + row
        if best is None or row[0] > best:
            best = row[0]
    return total, best


def state_in_containers(x):
    state, pair = {"sum": x[0], "steps": 0}, [x[:2], x[2:4] * 1]
    for value in x:
        if value > 0:
            state["sum"] += value
            state["steps"] += 1
        pair[0], pair[1] = pair[1] * value, pair[0] + 1
    return state, pair


def closure_in_loop(x):
    total = x[0]

    def add(value):
        nonlocal total
        total = total * 0.5 + value

    for value in x:
        add(value)
    return total


def shrinking(x):
    x, kept = x * 1, np.arange(len(x))
    for _ in range(20):
        if not len(x):
            break
        x *= 1.3
        small = abs(x) < 30
        x, kept = x[small], kept[small]
    return x, kept


def selected_size(x):
    return x[x > 0] * 2 if x[0] > 0 else x[:3] + 1


def find(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return None


def maybe_none(x):
    lowest = None
    for value in x:
        if value > 0 and (lowest is None or value < lowest):
            lowest = value
    position = find(x, 1)
    return lowest, position, -1 if position is None else 2 * position + 1


def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


def conjugate_gradients(b):
    x, r = np.zeros_like(b), b.copy()
    p, size = r, r @ r
    for steps in range(100):  # noqa: B007
        image = 4 * p + np.roll(p, 1) + np.roll(p, -1)
        alpha = size / (p @ image)
        x += alpha * p
        r = r - alpha * image
        if np.sqrt(new := r @ r) < 1e-9:
            break
        p, size = r + new / size * p, new
    else:
        raise RuntimeError("no convergence")
    return x, steps


@pytest.mark.parametrize(
    "function",
    [
        *(maybe_none, insertion_sort, conjugate_gradients),
        *(halving, first_above, break_continue_else, nested_jumps, while_with_else, newton, logic),
        *(across_helpers, scalar_functions, iterators, reductions_in_python, bounds_from_data),
        *(first_trip_changes_types, state_in_containers, closure_in_loop, shrinking, selected_size),
    ],
)
def test_agrees_on_every_path(function):
    agrees(function, *SIGNS)
    assert count("loop", function, X) + count("branch", function, X) > 0


def test_a_loop_is_one_node_whatever_its_length():
    def decay(x, n):
        for _ in range(n):
            x *= 0.999

    sizes = [len(list(tenfuse.capture(decay, X, n).walk())) for n in (10, 1_000_000)]
    assert sizes[0] == sizes[1] < 10
    assert count("loop", decay, X, 2) == 0


def test_a_short_loop_around_a_long_one_stays_a_loop():
    def nest(x):
        for k in range(3):
            for i in range(12):
                for j in range(2):
                    x[i] += j + k

    agrees(nest, (X,))
    assert count("loop", nest, X) == 2


def test_counter_bounds_prove_indices():
    def triangle(a):
        for i in range(1, len(a)):
            for j in range(i):
                a[i, j] -= a[i, :j] @ a[j, :j] + a[i - 1, j]

    agrees(triangle, (normal(7, 7),))
    assert count("check", triangle, normal(7, 7)) == 0


def test_unrolls_where_python_needs_the_index():
    def horner(x, coefficients):
        terms = []
        for k in range(len(coefficients)):
            y = x.copy()
            for _ in range(50):
                y *= 0.99
            terms.append(coefficients[int(str(k))] * y**k)
        return np.stack(terms)

    arguments = X, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
    agrees(horner, arguments)
    assert count("loop", horner, *arguments) == 6


def test_loops_over_constants_give_python_its_numbers():
    def padded(x):
        size = 1
        while size < 3 * len(x):
            size *= 2
        return np.zeros(size + sum(i for i in range(9)))

    agrees(padded, (X,))


def test_break_in_an_unrolled_loop():
    def scaled(x):
        for name, factor in {"a": 2.0, "b": 3.0, "c": 5.0}.items():
            if x.sum() > 4:
                break
            x = x * factor + len(name)
        return x

    agrees(scaled, *SIGNS)


def test_a_float32_accumulator_keeps_its_dtype():
    def total(x):
        zero, tenth = 0, 0.1
        for value in x:
            zero += value
            tenth = tenth + value
        return zero, tenth

    agrees(total, (X.astype(np.float32),))


def test_a_factorial_outgrows_64_bits():
    def exponential(x):
        total, factorial = np.ones_like(x), 1
        for k in range(1, 30):
            factorial *= k
            total = total + x**k / float(factorial)
        return total

    agrees(exponential, (X,))


def test_an_int_that_overflows_at_run_time_falls_back():
    def grow(x):
        n = 1
        while n < x[0]:
            n = n * 3 + 1
        return n

    compiled, huge = tenfuse.jit(grow), np.array([1e130])
    assert compiled(np.array([50.0])) == 121
    with pytest.warns(tenfuse.FallbackWarning, match="64 bits"):
        assert compiled(huge) == grow(huge)


def test_none_at_run_time_raises_as_none_does():
    compiled = agrees(lambda x: find(x, 0) + 1, (X,))
    with pytest.raises(TypeError):
        compiled(-abs(X))


class TooLarge(Exception):
    pass


def test_raise_and_assert_happen_at_run_time():
    def checked(x):
        assert x[0] > 0, "the first must be positive"
        for value in x:
            if value > 10:
                raise TooLarge(f"{value:.1f} is too large")
        if x[1] < 0:
            raise ValueError("{braces}")
        return x + 1

    compiled = agrees(checked, (abs(X),))
    with pytest.raises(AssertionError, match="the first must be positive"):
        compiled(-abs(X))
    with pytest.raises(TooLarge, match=r"^11\.0 is too large$"):
        compiled(X * 0 + 11)
    with pytest.raises(ValueError, match=r"^\{braces\}$") as caught:
        compiled(X)
    assert "raise ValueError" in str(caught.traceback[-2].statement) + str(caught.traceback[-1])


def test_math_raises_as_python_does():
    compiled = agrees(lambda x: math.sqrt(x[0]) + math.exp(x[1]), (abs(X),))
    with pytest.raises(ValueError, match="math domain error"):
        compiled(-abs(X))
    with pytest.raises(OverflowError):
        compiled(abs(X) * 1e9)


def test_a_variable_that_a_path_leaves_unassigned():
    def last_positive(x):
        for value in x:
            if value > 0:
                found = value
        return found

    compiled = agrees(last_positive, (X,))
    with pytest.raises(UnboundLocalError):
        compiled(-abs(X))


def test_values_that_cannot_meet_fall_back():
    def label(x):
        kind = {"low": 1}
        if x.sum() > 0:
            kind = lambda: x  # noqa: E731
        return callable(kind)

    warning = falls_back(label, X, match="kind is a function or a dict")
    assert warning.lineno == label.__code__.co_firstlineno + 2


def test_an_iterator_is_not_advanced_by_an_untaken_branch():
    def skipping(x):
        weights = iter([1.0, 2.0, 3.0])
        if x[0] > 5:
            next(weights)
        return x * next(weights)

    falls_back(skipping, X, match="iterator")


def test_zip_makes_one_more_item_of_a_longer_generator():
    def marked(x, y):
        def mark(i):
            y[i] -= 1
            return i

        before = sum(i * v for i, v in zip((mark(i) for i in range(4)), x[:2]))
        after = sum(i * v for v, i in zip(x[:2], map(mark, range(4))))
        return before, after, [v for _, v in zip(enumerate(map(mark, range(4))), x[:1])]

    agrees(marked, (ONES, NINES))

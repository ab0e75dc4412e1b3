"""Generators, `itertools` and explicit iterators, as loops that stay loops."""

import contextlib
import itertools as it
import math

import numpy as np
import pytest
from support.eager import agrees, count, normal

X = normal(40)
CALLS = (X,), (-X,), (abs(X),)


def newton(a):
    guess = 1.0 + a
    while abs(guess * guess - a) > 1e-9:
        guess = (guess + a / guess) / 2
        yield guess


def crossings(x):
    for i in range(1, len(x)):
        if x[i - 1] * x[i] < 0:
            yield i, x[i]
            x[i] *= 2


def left_early(x):
    total = 0.0
    for i, value in crossings(x):
        if value < 0:
            continue
        if i > 20:
            break
        x[0] += value
        total += value
    else:
        total = -1.0
    return total


def returned_through_two(x):
    def doubled():
        yield 0, x[0]
        yield from crossings(x)

    for n, (i, value) in enumerate(doubled()):
        if value > 1:
            return n, i
    return -1, -1


def errors_stay_on_their_side(x):
    def roots():
        for value in x:
            try:
                yield math.sqrt(value)
            except ValueError:
                yield 0.0

    total = 0.0
    try:
        for root in roots():
            total += math.log(root)
    except ValueError:
        total -= 100
    return total


class Countdown:
    def __init__(self, level):
        self.level = level

    def __iter__(self):
        return self

    def __next__(self):
        if self.level < 0.01:
            raise StopIteration
        self.level /= 2
        return self.level


def explicit(x):
    items, total = iter(x), x[0]
    while total < 3 and (value := next(items, None)) is not None:
        total += value * next(items, 1.0)
    return total, next(items, 0.0), sum(items)


def merged_with_next(x):
    items, found = iter(range(len(x))), 0
    try:
        while True:
            while x[i := next(items)] < 0:
                pass
            found += i
    except StopIteration:
        return found


def counted(x):
    for n in it.count(1, 2):
        x = np.cos(x)
        if x.std() < 1e-3:
            return n


@contextlib.contextmanager
def shifted(x, by):
    x += by
    try:
        yield x
    except ValueError:
        x[0] = 0
    finally:
        x -= by / 2


def managed(x):
    total = 0.0
    for i in range(10):
        with shifted(x, 0.25) as y:
            if y[i] > 1.5:
                break
            total += math.sqrt(y[i + 10])
    return total, i


LOOPS = [
    left_early,
    returned_through_two,
    errors_stay_on_their_side,
    explicit,
    merged_with_next,
    counted,
    managed,
    lambda x: sum(newton(abs(x[0]))),
    lambda x: sum(a * b for a, b in zip(x, newton(abs(x[1])))),
    lambda x: sum(a * b for a, b in zip(crossings(x), x[:3]) for a in a),
    lambda x: sum(map(abs, newton(abs(x[2])))),
    lambda x: sum(v * v for v in x if v > 0),
    lambda x: sum(x[i] * x[j] for i in range(40) if x[i] > 0 for j in range(i)),
    lambda x: any(v < -2 for v in x if v < 0),
    lambda x: next((i for i, v in enumerate(x) if v < -1), None),
    lambda x: sum(Countdown(abs(x[0]))),
    lambda x: sum(filter(lambda v: v > 0, x)),
    lambda x: sum(a * b for a, b in it.combinations(x, 2)),
    lambda x: sum(x[i] - x[k] * j for i, j, k in it.combinations_with_replacement(range(9), 3)),
    lambda x: sum(n * x[a] * b + c for n, (a, b, c) in enumerate(it.permutations(range(7), 3))),
    lambda x: sum(a * i * s for a, i, s in it.product(x, range(int(3 + x[0])), (1, 2))),
    lambda x: sum(it.chain(x, [1.0], newton(abs(x[0])))),
    lambda x: sum(it.chain.from_iterable(x.reshape(8, 5))),
    lambda x: sum(it.accumulate(x, max)),
    lambda x: sum(it.accumulate(x, initial=1)),
    lambda x: sum(b * a for a, b in it.pairwise(x)),
    lambda x: sum(it.islice(it.count(x[0]), 3, int(30 + x[1] * 9), 4)),
    lambda x: sum(it.takewhile(lambda v: v < 1, x)),
    lambda x: sum(it.dropwhile(lambda v: v < 1, x)),
    lambda x: sum(it.compress(x, x > 0)),
    lambda x: sum(it.starmap(math.copysign, zip(x, it.cycle((1, -1, -1))))),  # noqa: RUF058
    lambda x: min(v for v in x if v > 0.5),
    lambda x: np.array(list(newton(abs(x[0])))),
    lambda x: sum(it.repeat(x[0], 50)),
]


@pytest.mark.parametrize("function", LOOPS)
def test_agrees_and_is_not_unrolled(function):
    agrees(function, *CALLS)
    assert 1 <= count("loop", function, X) <= 8


def test_a_generator_does_not_catch_what_its_consumer_raises():
    def first_negative(x):
        def negatives():
            for value in x:
                try:
                    if value < 0:
                        yield value
                except ValueError:
                    pass

        for _ in negatives():
            raise ValueError("negative")

    with pytest.raises(ValueError, match="negative"):
        agrees(first_negative, (abs(X),))(X)


def test_a_generator_that_is_resumed_after_a_loop():
    def resumed(x):
        rows = (x[k:] for k in range(6) if k % 2)
        for row in rows:
            if len(row) < 39:
                break
        return row, next(rows)

    agrees(resumed, (X,))


def test_an_iterator_is_not_left_too_far_on():
    def rest(x):
        items = iter([x[0], x[1], x[2]])
        for item in items:
            if item > 0:
                break
        return next(items)

    with pytest.raises(Exception, match="an iterator"):
        agrees(rest, (X,))

"""The proxies that a capture holds act as Python's objects do, or else are refused."""

import copy
import functools
import itertools
import operator
from types import GeneratorType

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.special
import scipy.stats
from support.eager import agrees, falls_back

import tenfuse

X, LOG = np.arange(1.0, 13), [1, 2]


def relu(x):
    return np.maximum(x, 3)


def wrapped(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x)

    return wrapper


CHOSEN, WRAPPED = relu, wrapped(relu)


def functions_compared(x, activation=relu):
    return activation == relu, CHOSEN in (wrapped, relu), {relu: 2}.get(CHOSEN), wrapped != relu


def names_of_functions(x):
    return WRAPPED.__name__, wrapped(relu).__name__, hasattr(WRAPPED, "__wrapped__")


def iterators_in_containers(x):
    pair, total = (itertools.count(), [iter(x)]), 0.0
    for _ in range(10):
        total += next(pair[0]) * next(pair[1][0])
    return total


def iterator_in_a_partial(x):
    take, total = functools.partial(next, itertools.count()), 0.0
    for i in range(10):
        total += x[i] * take()
    return total


def effects_of_mapped_functions(x):
    log, calls = [], 0

    def noted(v):
        log.append(v)
        return v

    def counted(v):
        nonlocal calls
        calls += 1
        return v * calls

    totals = sum(counted(v) for v in x), max(x, key=counted), sum(map(counted, reversed(x)))
    return any(noted(v) > 7 for v in x), totals, log, calls


def lists_behind_a_view(x):
    rows = {"a": [0.0]}.values()
    if x[0] > 5:
        for row in rows:
            row[0] = 1.0
    return [row[0] for row in rows]


def gather(found, x):
    found.append(x[0])
    found += [x[1]]
    found += LOG


def lists_extended_in_place(x):
    found = []
    gather(found, x)
    return found


def deep_copies_that_share(x):
    a, b = copy.deepcopy([x, x])
    a[0] = 9
    return b


def types_of_proxies(x):
    return isinstance(range(int(x[0])), range), isinstance(x.flat, np.flatiter)


def host_calls_that_return_their_output(x):
    scipy.ndimage.uniform_filter1d(x * x, 3, output=x)[0] = 7
    return scipy.special.gammaln(x, out=x)


def host_results_in_fortran_order(x):
    factor = scipy.linalg.cholesky(np.diag(x) + 1)
    factor.ravel()[0] = 0
    return factor, factor.ravel("K")


@pytest.mark.parametrize(
    "function",
    [
        functions_compared,
        names_of_functions,
        iterators_in_containers,
        iterator_in_a_partial,
        effects_of_mapped_functions,
        lists_behind_a_view,
        lists_extended_in_place,
        deep_copies_that_share,
        types_of_proxies,
        host_calls_that_return_their_output,
        host_results_in_fortran_order,
    ],
)
def test_agrees(function):
    agrees(function, (X,), (X + 5,))


def test_a_float_is_no_index():
    with pytest.raises(TypeError, match="integer"):
        tenfuse.jit(lambda x: operator.index(x[0]))(X)


def test_closures_that_are_the_same_on_some_calls():
    a, b = wrapped(relu), wrapped(relu)
    agrees(lambda x, f, g: (f(x), f == g), (X, a, b), (X, a, a), (X, b, a))


class Reader:
    def __init__(self, items):
        self.items = iter(items)


def iterator_in_an_object(x):
    reader = Reader(x)
    if x[0] > 5:
        next(reader.items)
    return next(reader.items)


class Doubled(Exception):
    def __init__(self, n):
        super().__init__(2 * n)


def exception_with_a_constructor(x):
    try:
        raise Doubled(2)
    except Doubled as error:
        return x * error.args[0]


def generator_with_effects_and_a_break(x):
    made = []

    def items():
        for i in range(4):
            made.append(i)
            yield x[i]

    for item in items():
        if item > 1:
            break
    return made


def copied_generator(x):
    generator = np.random.default_rng(0)
    return copy.deepcopy(generator).random(), generator.random()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (exception_with_a_constructor, "a try statement"),
        (copied_generator, "a copy of a Generator"),
        (lambda x: x.flat == 2, "flat"),
        (lambda x: x if range(int(x[0]) - 1) else -x, "a range"),
        (lambda x: isinstance((v for v in x), GeneratorType), "an iterator"),
        (lambda x: bool(np.datetime64("now") > np.datetime64("2000")), "datetime64"),
    ],
)
def test_falls_back(function, cause):
    falls_back(function, X, match=cause)


@pytest.mark.parametrize("function", [iterator_in_an_object, generator_with_effects_and_a_break])
def test_generators_keep_their_state(function):
    agrees(function, (X,))

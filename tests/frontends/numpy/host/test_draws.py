"""Python's `random`, and draws and library calls whose sizes come from data."""

import random

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from support.eager import agrees, assert_same, normal

import tenfuse

X = normal(20)


def numbers(x):
    total = random.uniform(x[0], 5) + random.Random(3).gauss(0, 1)
    for n in range(1, 9):
        total += x[random.randrange(n)] * random.random() + random.randint(0, 3)
    return total


def sequences(x):
    order = list(range(5))
    random.shuffle(order)
    random.shuffle(x)
    picked = random.choice(x), random.choice([-1, 1]), random.choice(range(3, 30, 2))
    return order, picked, random.sample(range(9), 3), random.choices([0.5, 2.0], [1, 3], k=4)


def through_numpys_own_generator(x):
    rng = np.random.mtrand._rand
    np.random.seed(random.randrange(99))
    return x[rng.permutation(np.argmax(x))], rng.randint(3, size=(2,)), rng.random_sample()


def raising(x):
    x += random.random()
    raise ValueError


@pytest.mark.parametrize("program", [numbers, sequences, through_numpys_own_generator, raising])
def test_the_stream_is_pythons(program):
    def run(function):
        random.seed(1)
        results = []
        for _ in range(3):
            try:
                results.append(function(x := X.copy()))
            except ValueError:
                results.append(None)
        return results, x, random.random()

    assert_same(run(tenfuse.jit(program, strict=True)), run(program))


def test_one_engine_draws_any_number():
    def refill(x):
        rng, lost = np.random.default_rng(0), x < 0
        x[lost] = rng.uniform(0, 1, lost.sum())
        kicks = rng.normal(size=(np.count_nonzero(lost), 2))
        return kicks, rng.permutation(x[lost]), rng.poisson(abs(x[~lost])), x[lost] + kicks[:, 0]

    engine = (compiled := agrees(refill, (X,))).engine(X)
    assert_same(compiled(X + 1), refill(X + 1))
    assert compiled.engine(X + 1) is engine
    agrees(refill, (abs(X),), (-abs(X),))


def test_library_calls_on_arrays_of_run_time_size():
    def fit(x):
        kept = x[x > 0]
        gram = np.outer(kept, kept) + np.diag(kept)
        solved = np.linalg.solve(gram, kept), scipy.linalg.cholesky(gram)
        return solved, scipy.special.gammaln(kept), np.linalg.svd(gram[:, :3])[1]

    agrees(fit, (X,), (X + 1,), (X - 1,))


def test_a_sample_of_a_list_whose_length_only_a_run_knows():
    def partners(x):
        random.seed(1)
        for i in range(len(x)):
            a, b = random.sample([j for j in range(len(x)) if j != i], 2)
            x[i] += x[a] - x[b]
        return x

    agrees(partners, (X,))

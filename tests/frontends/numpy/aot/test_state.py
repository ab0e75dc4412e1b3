"""An engine keeps what a NumPy function's later calls would read, and nothing else."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support.state import assert_no_kernel_copies_state

import tenfuse
from tenfuse import Dim, UnsupportedError, fake

X = np.arange(1.0, 5)
STEP = 0


class Base:
    shared = 0

    def __init__(self):
        self.total, self.calls, self.first, self.last = np.zeros(4), 0, True, None
        self.work, self.padded, self.log, self.memo = np.zeros(4), np.zeros(6), [], {}
        self.helper, self.matrix = SimpleNamespace(count=0), np.eye(4) * 2
        self.inner = self.padded[1:-1]


class Stateful(Base):
    """Each method is named after its state."""

    def total_(self, x):
        self.total = self.total + x
        return self.total

    def matrix_(self, x):
        self.matrix = self.matrix + x
        return self.matrix.T @ x

    def sometimes_(self, x):
        if x.sum() > 0:
            self.last, self.calls = x * 2, self.calls + x.max()
        return (x if self.last is None else x + self.last) * self.calls

    def recent_(self, x):
        self.log.append(x)
        if len(self.log) > 3:
            self.log.pop(0)
        return sum(self.log)

    def made_(self, x):
        if self.last is None:
            self.last = SimpleNamespace(pair=(x, 1), items={})
        self.last.pair = self.last.pair[0] + x, self.last.pair[1] * 2
        self.last.items["sum"] = self.last.items.get("sum", 0.0) + x.sum()
        return self.last.pair[0] * self.last.pair[1] + self.last.items["sum"]

    def swapped_(self, x):
        self.work += x
        self.total, self.work = self.work, self.total
        return self.total - self.work

    def work_(self, x):
        self.work[1:] += x[1:]
        return self.work.sum()

    def padded_(self, x):
        y = x + self.padded[2:]
        self.padded[:4] = x
        return y

    def inner_(self, x):
        self.inner[:] = x
        return self.padded * 1

    def calls_(self, x):
        self.calls += 1
        return x * (self.calls > 100)

    def first_(self, x):
        y = x * self.first
        self.first = False
        return y

    def last_(self, x):
        if self.last is None:
            self.last = x
        return x - self.last

    def log_(self, x):
        self.log.append(x)
        return sum(self.log)

    def memo_(self, x):
        return x - self.memo.setdefault("first", x.mean())

    def count_(self, x):
        self.helper.count += 1
        return x * self.helper.count

    def shared_(self, x):
        Base.shared += 1
        return x * Base.shared

    def STEP_(self, x):
        global STEP
        STEP += 1
        return x * STEP


class Harmless(Base):
    def records(self, x):
        self.last, self.memo["x"] = x * 2, x
        self.log.append(x.sum())
        return self.last + 1

    def records_sometimes(self, x):
        if x.sum() > 0:
            self.last = x * 2
        return x + 1

    def caches(self, x):
        if self.last is None:
            self.last = np.cos(np.arange(4))
        return x * self.last

    def caches_a_host_call(self, x):
        if self.last is None:
            self.last = np.linalg.inv(self.matrix)
        return self.last @ x

    def memoises(self, x):
        if len(x) not in self.memo:
            self.memo[len(x)] = np.linspace(0, 1, len(x))
        for _ in range(50):
            x = np.sin(x) + self.memo[len(x)]
        return x

    def fills_once(self, x):
        if self.first:
            self.work[:] = np.arange(4)
            self.first = False
        return x * self.work

    def uses_scratch(self, x):
        np.multiply(x, 2, out=self.work)
        self.work += 1
        return self.work + np.zeros(4)

    def pads(self, x):
        self.matrix[0, 1:] = x[1:]
        self.matrix[3, 3] = 5
        return self.matrix @ x

    def sweeps(self, x):
        self.work[0] = x[0]
        for i in range(1, 4):
            self.work[i] = self.work[i - 1] / 2 + x[i]
        return self.work * 1


def methods(cls):
    return [name for name in vars(cls) if not name.startswith("__")]


REFUSED = ["inner_", "log_"]


@pytest.mark.parametrize("name", [name for name in methods(Stateful) if name not in REFUSED])
def test_the_engine_keeps_state(name, monkeypatch):
    monkeypatch.setattr(Base, "shared", 0)
    monkeypatch.setitem(globals(), "STEP", 0)
    program = Stateful()
    engine = tenfuse.build(getattr(program, name), X)
    assert repr(vars(program)) == repr(vars(Stateful())) and not (STEP or Base.shared)
    for x in (-X, X, X * X, -X, X / 3, X):
        got, expected = engine(x.copy()), getattr(program, name)(x.copy())
        np.testing.assert_allclose(got, expected)
        assert type(got) is type(expected)


@pytest.mark.parametrize("entry", [tenfuse.build, tenfuse.infer, tenfuse.capture])
@pytest.mark.parametrize("name", REFUSED)
def test_other_state_is_refused_by_name(name, entry):
    program = Stateful()
    with pytest.raises(UnsupportedError, match=rf"changes \S*{name[:-1]}.* a later call would"):
        entry(getattr(program, name), X)
    assert repr(vars(program)) == repr(vars(Stateful()))


class History:
    def __init__(self, rows, window=None):
        self.rows, self.window = rows, window

    def __call__(self, x):
        self.rows = x if self.rows is None else np.concatenate([self.rows, x])
        if self.window:
            self.rows = self.rows[-self.window :]
        return np.tanh(self.rows).sum(0), len(self.rows)


@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("rows", [None, np.ones((0, 2, 3))])
def test_a_callable_object_grows_an_array(rows, window):
    program, rng = History(rows, window), np.random.default_rng(0)
    engine = tenfuse.build(program, fake((Dim("n"), 2, 3), np.float64))
    for n in (2, 1, 30, 1):
        x = rng.normal(size=(n, 2, 3))
        (got, length), (expected, true_length) = engine(x), program(x)
        np.testing.assert_allclose(got, expected)
        assert length == true_length
    if not window:
        assert_no_kernel_copies_state(engine)


def test_a_closure_keeps_a_ring_buffer():
    ring, at = np.zeros((3, 4)), 0

    def mean(x):
        nonlocal at
        ring[at % 3] = x
        at += 1
        return ring[: min(at, 3)].mean(0)

    engine = tenfuse.build(mean, X)
    assert tenfuse.infer(mean, X).shape == (4,) and "ring" in tenfuse.capture(mean, X).source()
    for k in range(5):
        np.testing.assert_allclose(engine(X * k), mean(X * k))


@pytest.mark.parametrize("name", methods(Harmless))
def test_what_no_later_call_reads_builds(name):
    program = Harmless()
    with warnings.catch_warnings(action="error"):
        engine = tenfuse.build(getattr(program, name), X)
    assert repr(vars(program)) == repr(vars(Harmless()))
    for x in (X, -X, X * X):
        np.testing.assert_allclose(engine(x), getattr(program, name)(x))


def test_scratch_that_a_long_loop_fills_is_state_if_it_reads_ahead():
    work = np.zeros(300)

    def sweep(x, back):
        work[0] = x[0]
        for i in range(1, 299):
            work[i] = work[i - back] / 2 + x[i]
        return work.copy()

    x = np.arange(300.0)
    np.testing.assert_allclose(tenfuse.build(sweep, x, 1)(x), sweep(x, 1))
    engine = tenfuse.build(sweep, x, -1)
    for _ in range(2):
        np.testing.assert_allclose(engine(x), sweep(x, -1))


def test_a_size_that_is_remembered_is_state():
    def first_length(x):
        if program.last is None:
            program.last = x.shape[0]
        return x / program.last

    def table(x):
        if program.last is None or program.last.shape[0] < x.shape[0]:
            program.last = np.cos(np.arange(x.shape[0]))
        return x * program.last[: x.shape[0]]

    program, example = Base(), fake(Dim("n", max=100), np.float64)
    engine = tenfuse.build(first_length, example)
    assert [engine(x)[0] for x in (X, X[:2])] == [0.25, 0.25]
    np.testing.assert_allclose(tenfuse.build(table, example)(X), table(X))


@pytest.mark.parametrize("kind", ["legacy", "generator", "state"])
def test_numpys_generators_draw_on_each_call(kind):
    np.random.seed(0)
    rng = {"legacy": np.random, "generator": np.random.default_rng(0)}.get(kind)
    rng = rng or np.random.RandomState(0)
    twin = np.random.RandomState(0) if kind == "legacy" else copy.deepcopy(rng)
    engine = tenfuse.build(lambda x: x + rng.normal(size=4), X)
    for _ in range(2):
        np.testing.assert_array_equal(engine(X), X + twin.normal(size=4))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_the_engine_has_its_own_copy_of_a_generator(make):
    rng = make(0)
    engine = tenfuse.build(lambda x: x + rng.normal(size=4), X)
    first, clone = engine(X), engine.clone()
    np.testing.assert_array_equal([engine(X), engine(X)], [clone(X), clone(X)])
    engine.reset()
    np.testing.assert_array_equal([first, engine(X)], [X + rng.normal(size=4)] * 2)

"""`build` refuses a NumPy function whose later calls would read what an earlier one stores."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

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


@pytest.mark.parametrize("entry", [tenfuse.build, tenfuse.infer, tenfuse.capture])
@pytest.mark.parametrize("name", methods(Stateful))
def test_state_is_refused_by_name(name, entry):
    program = Stateful()
    with pytest.raises(UnsupportedError, match=rf"changes \S*{name[:-1]}.* a later call would"):
        entry(getattr(program, name), X)
    assert repr(vars(program)) == repr(vars(Stateful())) and not (STEP or Base.shared)


@pytest.mark.parametrize("name", methods(Harmless))
def test_what_no_later_call_reads_builds(name):
    program = Harmless()
    with warnings.catch_warnings(action="error"):
        engine = tenfuse.build(getattr(program, name), X)
    assert repr(vars(program)) == repr(vars(Harmless()))
    for x in (X, -X, X * X):
        np.testing.assert_allclose(engine(x), getattr(program, name)(x))


def test_scratch_that_a_long_loop_fills_builds_unless_it_reads_ahead():
    work = np.zeros(300)

    def sweep(x, back):
        work[0] = x[0]
        for i in range(1, 299):
            work[i] = work[i - back] / 2 + x[i]
        return work.copy()

    x = np.arange(300.0)
    np.testing.assert_allclose(tenfuse.build(sweep, x, 1)(x), sweep(x, 1))
    with pytest.raises(UnsupportedError, match="changes work"):
        tenfuse.build(sweep, x, -1)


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
    with pytest.raises(UnsupportedError, match=r"changes program\.last"):
        tenfuse.build(first_length, example)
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

"""Lists and arrays that grow have no limit but memory."""

import subprocess
import sys

import numpy as np
import pytest
from support.eager import agrees, assert_same, normal

import tenfuse
from tenfuse import Dim


def appended(x):
    log, rows, columns = np.zeros(0), np.zeros((0, 2)), np.zeros((2, 0))
    for v in x:
        log = np.append(log, 2 * v)
        if v > 0:
            rows = np.vstack([rows, np.array([v, log.sum()])])
            columns = np.hstack([np.full((2, 1), v), columns])
    return log, rows, columns


def earlier_versions_stay(x):
    log, total = x[:1] * 1, 0.0
    for v in x:
        before, log = log, np.append(log, v)
        log[0] += 1
        total += before[0] * before[-1] + np.append(before, 7.0)[-1] * log[-1]
    return log, total


def stack_of_work(x):
    stack, done = x * 1, 0.0
    while len(stack):
        top, stack = stack[-1], stack[:-1]
        if abs(top) > 1:
            stack = np.append(stack, np.array([top / 2, top / 3]))
        done += top * len(stack)
    return done, stack


def sieve(x):
    firsts = []
    while len(x) > 2:
        firsts.append(x[0])
        x = x[np.abs(x) < 0.9 * np.abs(x).max()]
    return firsts, x


def either_shape(x):
    y = np.outer(x, x[:2]) if x[0] > 0 else np.outer(x[:1], x[x > 0])
    return y, y.T @ y[:, 0]


def rows_of_any_width(x):
    states = []
    while x @ x > 1:
        x = x / 2
        states.append(x)
    return np.array([x, *[x * 2]]), len(states), states[-1] + states[0], np.stack(states)


def lists_in_nested_loops(x):
    every, some = [], []
    for v in x:
        for w in x[:50]:
            every.append(v * w)
        for k in range(6):
            some.append(v + k)
            if v > k:
                break
    return np.array(every), some


PROGRAMS = [
    appended,
    earlier_versions_stay,
    stack_of_work,
    sieve,
    either_shape,
    rows_of_any_width,
    lists_in_nested_loops,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_fixed_sizes(function):
    agrees(function, (normal(1500),), (-normal(1500),))


@pytest.mark.parametrize("function", PROGRAMS)
def test_one_engine_serves_any_size(function):
    def as_arrays(x):
        return [np.array(each) for each in function(x)]

    engine = tenfuse.build(as_arrays, tenfuse.fake((Dim("n", min=2),), np.float64))
    for x in (normal(2) * 20, -normal(70), normal(1100)):
        assert_same(engine(x), as_arrays(x))


_UNDER_A_LIMIT = """
import resource, numpy as np, tenfuse

@tenfuse.jit(strict=True)
def count_up(x, end):
    items = []
    while x[0] < end:
        items.append(x[0])
        x[0] += 1
    return len(items), items[-1], np.array(items).sum()

@tenfuse.jit(strict=True)
def hoard(x, end):
    rows = []
    while len(rows) < end[0]:
        x += 1
        rows.append(x * 2)
    return rows[0][0] + rows[-1][0]

def allow(more):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + more, resource.RLIM_INFINITY))

x = np.zeros(2**21)
assert hoard(x, np.array([1])) == 4
allow(20 * x.nbytes)
assert hoard(x, np.array([15])) == 36  # With no room for a copy of them.
try:
    hoard(x, np.array([100]))
except MemoryError:
    assert (x == 16).all()
    assert hoard(x, np.array([1])) == 68
    allow(2**30)
    n = 2**24 + 5
    assert count_up(np.zeros(1), n) == (n, n - 1, n * (n - 1) // 2)
    print("done")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, and needs mremap")
def test_a_list_is_limited_only_by_memory(tmp_path):
    (script := tmp_path / "script.py").write_text(_UNDER_A_LIMIT)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert run.stdout == "done\n", run.stderr

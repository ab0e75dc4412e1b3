"""A change to anything that a capture has read is noticed, and nothing else is."""

import types

import numpy as np
import pytest
from support.eager import agrees, assert_same, normal

import tenfuse

X = normal(6)
GAIN = 2.0
settings = types.ModuleType("settings")


@pytest.mark.parametrize(
    ("use", "values"),
    [
        (lambda x, rows: x[rows.start : rows.stop].sum(), [range(0, 5, 2), range(0, 6, 2)]),
        (lambda x, rows: x + rows.start, [range(0), range(3, 3)]),
        (lambda x, table: [x.astype(int) * key for key in table], [{1: 0}, {1.0: 0}, {True: 0}]),
        (lambda x, table: [*table], [{(1, 0.0): 0}, {(1.0, 0.0): 0}]),
        (lambda x, table: [np.copysign(x, key) for key in table], [{0.0: 0}, {-0.0: 0}]),
    ],
)
def test_guards_tell_equal_values_apart(use, values):
    compiled = tenfuse.jit(use, strict=True)
    for value in values * 2:
        assert_same(compiled(np.arange(9.0), value), use(np.arange(9.0), value))


def helper(x):
    return x + 1


def test_globals_modules_and_helpers_are_noticed(monkeypatch):
    def uses(x):
        return helper(x) * GAIN + settings.offset

    compiled = tenfuse.jit(uses, strict=True)
    for name, value in [("GAIN", 3.0), ("helper", np.sin), ("GAIN", X), ("helper", lambda x: -x)]:
        settings.offset = len(name)
        assert_same(compiled(X), uses(X))
        monkeypatch.setitem(globals(), name, value)
        assert_same(compiled(X), uses(X))


def test_fresh_closures_share_one_engine():
    compiled = tenfuse.jit(lambda f, x: f(x), strict=True)
    scalers = list(map(lambda k: lambda x: x * k, (2.0, 3.0)))
    assert_same([compiled(f, X) for f in scalers], [X * 2, X * 3])
    assert compiled.engine(scalers[0], X) is compiled.engine(scalers[1], X)


def test_one_list_under_two_names():
    def move(source, target):
        target[0] = source[0] + 1
        return source[0]

    agrees(move, ([X], [X * 2]), lambda: ([X.copy()],) * 2, ([X], [X * 2]))

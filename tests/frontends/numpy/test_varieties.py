"""A number whose type depends on the path acts as the type that it has on each run."""

import warnings

import numpy as np
import pytest
from support.eager import agrees, assert_same

import tenfuse

IDS = 1_700_000_000_000_000_001 + np.arange(5)
SINGLE = np.linspace(0.1, 0.9, 5, dtype="f4")
USES = {
    "where": lambda t: np.where(IDS > 0, IDS, t) % 10,
    "full": lambda t: np.full(3, t),
    "array": lambda t: np.array([t, t]),
    "asarray": lambda t: np.asarray(t),
    "zeros_like": lambda t: np.zeros_like(t),
    "stack": lambda t: np.stack([SINGLE[0], t]),
    "append": lambda t: np.append(IDS, t),
    "clip": lambda t: np.clip(IDS, t, None),
    "equal": lambda t: t + 2**53 == IDS - 1_700_000_000_000_000_000 + 2**53,
    "product": lambda t: SINGLE * t,
    "sum": lambda t: np.sum([t, 1]),
    "power": lambda t: (t % 9 + 2) ** 37,
    "round": lambda t: round(t * 3, 0),
    "divmod": lambda t: divmod(t, 2),
    "int": lambda t: int(t == t and t),
    "itself": lambda t: t,
}
PAIRS = [(1, 0.5), (0.1, np.float32(2)), (2**60 + 1, np.nan), (300, np.int8(3)), (True, 2)]


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_every_use_sees_the_true_type(use):
    for a, b in PAIRS:

        def program(flag, a=a, b=b):
            return use(a if flag[0] else b)

        compiled = tenfuse.jit(program)
        for flag in np.array([[True], [False]]):
            with warnings.catch_warnings(action="ignore"):
                try:
                    want = program(flag)
                except OverflowError:
                    with pytest.raises(OverflowError):
                        compiled(flag)
                    continue
                got = compiled(flag)
            assert type(got) is type(want)
            np.testing.assert_allclose(*np.array([got, want], float), rtol=1e-15)
            np.testing.assert_array_equal(np.asarray(got).dtype, np.asarray(want).dtype)
            if np.asarray(want).dtype.kind != "f":
                np.testing.assert_array_equal(got, want)


def test_true_is_not_the_index_one():
    def program(x):
        return x[True if x[0] > 0 else 1].shape

    compiled = tenfuse.jit(program)
    with warnings.catch_warnings(action="ignore"):
        assert [compiled(np.ones(3)), compiled(-np.ones(3))] == [(1, 3), ()]


def test_totals_that_start_as_zero_make_an_array_in_compiled_code():
    def moments(x):
        a = b = c = d = e = 0
        for v in x:
            if v > 0:
                a, b, c, d, e = a + 1.0, b + v, c + v**2, d + v**3, e + v**4
        return np.array([b, c]), np.array([a, b, c, d, e]), np.full(2, b), np.where(x > 0, x, b)

    agrees(moments, (np.linspace(-1, 1, 9),))


def test_pythons_division_raises_on_the_path_where_it_is_pythons():
    def mean(x):
        total, count = 0, 0
        for v in x:
            if v > 0:
                total, count = total + v, count + 1
        return total / count

    compiled = agrees(mean, (np.ones(9),))
    with pytest.raises(ZeroDivisionError):
        compiled(-np.ones(9))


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

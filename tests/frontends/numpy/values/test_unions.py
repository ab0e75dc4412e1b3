"""A number whose type depends on the path acts as the type that it has on each run."""

import warnings

import numpy as np
import pytest
from support.eager import agrees, falls_back

import tenfuse

ONES, NINES = np.ones(4), np.full(4, 9.0)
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


def arithmetic_on_a_number_of_either_type(x, y):
    scale, count = 1.0, 0
    if x[0] > 2:
        scale, count = y[0], 0.5
    return scale % 16, -count + 1, abs(count * scale)


def ufuncs_of_a_number_of_either_type(x, y):
    level, angle = 1, np.float32(x[1]) / 7
    if x[0] > 2:
        level, angle = 0.5, y[0]
    return np.maximum(level, 0), np.sin(angle), np.exp(-level * x)


@pytest.mark.parametrize(
    "function", [arithmetic_on_a_number_of_either_type, ufuncs_of_a_number_of_either_type]
)
def test_operations_on_a_number_of_either_type(function):
    agrees(function, (ONES, NINES), (NINES, ONES))


def test_a_dtype_that_depends_on_the_path_is_refused():
    def scaled(x, y):
        scale = y[0] if y[0] > 2 else 0.1
        return x * scale

    falls_back(scaled, ONES.astype(np.float32), ONES, match="dtype depends")

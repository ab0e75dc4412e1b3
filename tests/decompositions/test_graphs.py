"""What the recorded graphs hold, and what is refused."""

import numpy as np
import pytest
from support.fakes import run, traced

from tenfuse.errors import UnsupportedError
from tenfuse.ops import Constant


def names(function, *arguments):
    return [node.op.name for node in traced(function, *arguments)[0].nodes]


def test_large_arrays_are_made_from_no_large_constant():
    n = 10**5
    graph, _, _ = traced(lambda: (np.zeros((n, n)), np.arange(n), np.eye(n), np.linspace(0, 1, n)))
    assert all(node.op.type.shape == () for node in graph.nodes if isinstance(node.op, Constant))


def test_an_update_in_place_is_one_write():
    def shift(x):
        x[1:] += x[:-1]

    assert names(shift, np.ones(5)) == ["view", "view", "add", "update"]


def test_indices_that_are_sure_to_be_in_range_are_not_checked():
    def read(x, i, n):
        return x[(i - 4) % 6], x[:i], x[np.arange(6)[::-1]], x[n % 6], x[n.clip(0, 5)]

    assert "check" not in names(read, np.ones(6), 2, np.arange(3))
    assert "check" in names(lambda x, i: x[i], np.ones(6), 2)


def test_slices_with_the_same_bounds_from_data_have_one_size():
    def row(x, y, at):
        return x[at[0] : at[1]] * y[at[0] : at[1]]

    assert "check" not in names(row, np.ones(6), np.ones(6), np.arange(2))


def test_a_write_through_the_mask_that_was_read_is_a_where():
    def update(x, y):
        x[x > 0] *= np.sqrt(x[x > 0]) + y[x > 0]

    graph, _, _ = traced(update, np.ones((2, 3)), np.ones((2, 3)))
    (written,) = graph.writes.values()
    assert written.node.inputs[1].node.op.name == "where"


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda a, b: a + b, (2**62, 2**62)),
        (lambda a, b: a - b, (-(2**63), 1000)),
        (lambda a, b: a * b, (2**32, 2**31)),
        (lambda a, b: a**b, (3, 40)),
        (lambda a, b: a << b, (3, 62)),
        (lambda a, b: a // b, (-(2**63), -1)),
        (lambda a: -a, (-(2**63),)),
        (lambda a: int(a), (1e19,)),
    ],
)
def test_a_python_int_never_wraps(function, arguments):
    with pytest.raises(OverflowError, match="64 bits"):
        run(function, *arguments)


def test_the_largest_python_ints_fit():
    assert run(lambda a, b: (a * b, -(a * b + 1) + 2), -(2**32), 2**30)[-1] == [-(2**62), 2**62 + 1]
    assert run(lambda a, b: a * b, -(2**32), 2**31)[-1] == [-(2**63)]


def _write_outside(x):
    np.add(x, 1, out=_OUTSIDE)


def _underflow(x):
    with np.errstate(under="raise"):
        return x * x


_OUTSIDE = np.zeros((2, 3))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, k: np.i0(x), r"numpy\.i0"),
        (lambda x, k: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type"),
        (lambda x, k: np.pad(x[:k], 1, "median"), "median"),
        (lambda x, k: x.astype("U3"), "dtype"),
        (lambda x, k: x.view("i4"), "view"),
        (lambda x, k: x.base, "base"),
        (lambda x, k: 1 if x[0, 0] else 2, "truth"),
        (lambda x, k: [1, 2][k], "index"),
        (lambda x, k: _OUTSIDE[x > 0], "real array"),
        (lambda x, k: f"{x}", "formatting"),
        (lambda x, k: x[::k], "step"),
        (lambda x, k: _write_outside(x), "outside"),
        (lambda x, k: x[:, :k].flags.c_contiguous, "c_contiguous"),
        (lambda x, k: _underflow(x), "under"),
    ],
)
def test_what_is_not_supported_says_so(function, cause):
    with pytest.raises(UnsupportedError, match=cause):
        traced(function, np.ones((2, 3)), 1)
    assert not _OUTSIDE.any()

"""An engine's results have the types of the program's, and share the same memory."""

import dataclasses
import enum
import pickle
import sys
from fractions import Fraction
from itertools import combinations
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch
from support.onnx_checks import parsed

import tenfuse


def written_and_returned(x):
    x += 1
    return x


def with_its_base(x):
    y = x * 2
    return y[1], y, y.T, y, y.reshape(-1)[3:]


def without_their_base(x):
    y = x * 2
    return y[:3], y[2:], y[:, ::-1]


SHARING = [
    written_and_returned,
    with_its_base,
    without_their_base,
    lambda x: x[1:],
    lambda x: (x[::-2, 1::2].T, x[-1], x[len(x) // 2 :, None], x[0, 1, ...]),
    lambda x: (x.diagonal(1), np.broadcast_to(x[0], (2, 6))),
    lambda x: (x.reshape(-1, 2, 3), x.real),
    lambda x: (x.copy(), x[[0, 1]], x + 0, x.flatten(), x[:0]),
    lambda x: np.split(x * 2, 2, axis=1),
]


def assert_shares_alike(got, given, want, original):
    got, want = ([x] if isinstance(x, np.ndarray | torch.Tensor) else [*x] for x in (got, want))
    got, want = ([*map(np.asarray, each)] for each in ([given, *got], [original, *want]))
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable == theirs.flags.writeable
    for a, b in combinations(range(len(got)), 2):
        assert np.shares_memory(got[a], got[b]) == np.shares_memory(want[a], want[b]), (a, b)


@pytest.mark.parametrize("rows", [5, tenfuse.Dim("rows", min=3, max=9)], ids=["fixed", "sized"])
@pytest.mark.parametrize("function", SHARING)
def test_results_share_memory_as_numpys_do(function, rows):
    engine = pickle.loads(pickle.dumps(tenfuse.build(function, tenfuse.fake((rows, 6), float))))
    for length in [5] if rows == 5 else [3, 8]:
        ours, theirs = (np.arange(length * 6.0).reshape(length, 6) for _ in range(2))
        assert_shares_alike(engine(ours), ours, function(theirs), theirs)


@pytest.mark.parametrize("dtype", [complex, ml_dtypes.bfloat16])
@pytest.mark.parametrize("laid_out", [np.asfortranarray, lambda x: x.repeat(2, 1)[::-1, ::2]])
def test_a_view_follows_the_strides_of_its_argument(laid_out, dtype):
    def function(x):
        return x[1:, ::2].T, x.reshape(-1), x.reshape(4, 2, 3), x.real[0]

    x = np.arange(24).reshape(4, 6).astype(dtype)
    engine, ours, theirs = tenfuse.build(function, x), laid_out(x), laid_out(x)
    assert_shares_alike(engine(ours), ours, function(theirs), theirs)


def test_an_argument_that_is_returned_is_itself():
    x = np.zeros(3)
    assert tenfuse.build(written_and_returned, x)(x) is x


def test_results_share_memory_as_pytorchs_do():
    def function(x):
        y = x.t() * 2
        return x.relu_(), x[1:].unsqueeze(0), y, y[0], x.clone()

    ours, theirs = (torch.arange(-6.0, 6).reshape(3, 4) for _ in range(2))
    assert_shares_alike(tenfuse.build(function, ours)(ours), ours, function(theirs), theirs)


def test_the_outputs_of_an_onnx_model_share_nothing():
    model = parsed(
        "g (float[3] x) => (float[3] y, float[3] z) { y = Identity(x)  z = Identity(y) }"
    )
    x = np.ones(3, "f4")
    arrays = x, *tenfuse.build(model)(x)
    assert not any(np.shares_memory(*pair) for pair in combinations(arrays, 2))


class Mode(enum.Enum):
    FAST = 1


class Pair(NamedTuple):
    first: np.ndarray
    mode: Mode


@dataclasses.dataclass(frozen=True)
class Record:
    value: object


@pytest.fixture(autouse=True)
def imported(monkeypatch):
    """This module as a user's would be: one that can be found by its name."""
    module = ModuleType(__name__)
    vars(module).update(Mode=Mode, Pair=Pair, Record=Record)
    monkeypatch.setitem(sys.modules, __name__, module)


def test_constants_come_back_as_they_are():
    def function(x):
        return (
            *(x.dtype, np.dtype(ml_dtypes.bfloat16), np.float32, float, slice(1, None), range(3)),
            *(..., b"a", frozenset([1]), Mode.FAST, Record((1, [Mode.FAST]))),
        )

    x = np.ones(2, "i2")
    got = pickle.loads(pickle.dumps(tenfuse.build(function, x)))(x)
    assert got == function(x) and [*map(type, got)] == [*map(type, function(x))]
    t = torch.ones(2)
    engine = tenfuse.build(lambda t: (-t, t.dtype, t.device, Fraction(1, 3)), t)
    assert engine(t)[1:] == (t.dtype, t.device, Fraction(1, 3))


def test_objects_keep_their_classes_where_those_are_imported(monkeypatch):
    x = np.ones(2)
    engine = tenfuse.build(lambda x: Record(Pair(-x, Mode.FAST)), x)
    record = engine(x)
    assert (type(record), type(record.value), record.value.mode) == (Record, Pair, Mode.FAST)
    monkeypatch.delitem(sys.modules, __name__)
    record = engine(x)
    assert type(record) is SimpleNamespace and record.value.first.tolist() == [-1, -1]
    assert record.value.mode == "<Mode.FAST: 1>"

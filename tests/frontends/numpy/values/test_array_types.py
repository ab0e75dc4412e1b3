"""Subclasses, unusual dtypes and other libraries' arrays give eager's result, compiled or not."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.eager import agrees, normal

import tenfuse

X = normal(4, 4)
LINE = normal(6)


class Tagged(np.ndarray):
    def __mul__(self, other):
        return np.asarray(self) - other


def mapped(folder):
    array = np.memmap(folder / "data", X.dtype, "w+", shape=X.shape)
    array[...] = X
    return array


ODD = {
    "masked": lambda _: np.ma.masked_less(X, 0),
    "matrix": lambda _: X.copy().view(np.matrix),
    "subclass": lambda _: X.copy().view(Tagged),
    "byte-swapped": lambda _: X.astype(">f8"),
    "unaligned": lambda _: np.frombuffer(bytearray(b"\0" + X.tobytes()), "f8", offset=1),
    "field": lambda _: np.array([(1, 2.0), (3, 4.0)], "i1,f8")["f1"],
    "memory-mapped": mapped,
    "object": lambda _: X.astype(object),
    "long double": lambda _: X.astype(np.longdouble),
    "time": lambda _: np.arange(4).astype("m8[s]"),
    "string": lambda _: np.array(["a", "bc"], np.dtypes.StringDType()),
    "series": lambda _: pd.Series(X[0], [3, 2, 1, 0], copy=True),
    "frame": lambda _: pd.DataFrame(X, copy=True),
    "labelled": lambda _: xr.DataArray(X.copy(), dims=("y", "x")),
}


def update(x, log):
    log.append("called")
    x += x
    return x * 2 + x[::-1], np.asarray(x).shape


@pytest.mark.parametrize("where", ["argument", "closure"])
@pytest.mark.parametrize("name", ODD)
def test_an_odd_array_gives_eagers_result_with_one_warning_at_most(name, where, tmp_path):
    def run(wrap):
        x, log = ODD[name](tmp_path), []
        if where == "argument":
            function = wrap(update)
            return repr([function(x, log), function(x, log), x, log])
        function = wrap(lambda: update(x, log))
        return repr([function(), function(), x, log])

    with warnings.catch_warnings(record=True, action="always") as caught:
        got = run(tenfuse.jit)
    assert got == run(lambda function: function)
    assert [w.category for w in caught] in ([], [tenfuse.FallbackWarning])


def test_a_plain_view_of_a_mapped_file_is_compiled_and_writes_the_file(tmp_path):
    array = mapped(tmp_path)
    tenfuse.jit(update, strict=True)(np.asarray(array), [])
    array.flush()
    np.testing.assert_array_equal(np.fromfile(tmp_path / "data").reshape(X.shape), 2 * X)


def unaligned():
    return np.frombuffer(bytearray(49), np.float64, 6, 1)


@pytest.mark.parametrize(
    "odd",
    [
        np.ma.masked_less(LINE, 0),
        LINE.astype(">f8"),
        LINE.astype(object),
        LINE.astype(np.longdouble),
        unaligned(),
    ],
)
def test_odd_arrays_give_eager_results(odd):
    compiled = agrees(lambda x: (x * 2).sum(), (LINE,))
    lenient = tenfuse.jit(compiled.__wrapped__)
    lenient(LINE)
    with pytest.warns(tenfuse.FallbackWarning):
        assert lenient(odd) == (odd * 2).sum()

"""The routines that sort, select and search, against NumPy's stable results bit for bit."""

from unittest import mock

import numpy as np
import pytest
from support.guarded import guard_pages, guarded
from support.standalone import CAN_RUN_AARCH64, exported

import tenfuse
from tenfuse.backends.cpu.routines.sorting import quicksort
from tenfuse.driver import compiler

LENGTHS = [*range(1, 19), 31, 32, 33, 63, 64, 65, 127, 128, 129, 257, 1000, 32768, 70001]


def rows_of(dtype, shape):
    """Random, ordered, few-valued, skewed and close-valued rows, and the dtype's odd values."""
    random, dtype = np.random.default_rng(np.prod(shape)), np.dtype(dtype)
    if dtype.kind == "f":
        x = random.normal(size=shape).astype(dtype)
        tiny = np.finfo(dtype).smallest_subnormal
        odd = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny, 1], dtype)
        close = 1 + random.integers(0, 999, shape).astype(dtype) * np.finfo(dtype).eps
    else:
        limits = np.iinfo(dtype)
        x = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        odd = np.array([0, 1, limits.min, limits.max], dtype)
        close = random.integers(0, 999, shape).astype(dtype)
    few, sometimes = random.choice(odd, shape), random.random(shape) < 0.2
    yield from (x, np.sort(x), np.sort(x)[..., ::-1].copy(), few, np.sort(few)[..., ::-1].copy())
    yield from (np.where(sometimes, few, x), np.where(sometimes, x, 0), np.ones_like(x))
    yield from (np.where(sometimes, few, close), random.choice([*x.flat[:99], *odd[1:3]], shape))


def assert_same_bits(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tobytes() == theirs.tobytes()


def ranks(x):
    """Each operand is a copy of its own, so that no sort serves two."""
    n = x.shape[-1]
    return (
        np.sort(x, stable=True),
        np.argsort(x[..., ::-1], stable=True),
        np.sort(np.roll(x, 1, -1), stable=True)[..., n // 2],
        np.argsort(np.roll(x, 2, -1), stable=True)[..., n // 3 :][..., :5],
    )


def routines_of(engine):
    names = [kernel.name for kernel in engine.program.kernels]
    known = "sort", "argsort", "select", "nonzero", "compress", "searchsorted"
    return [routine for name in names for routine in known if routine in name.split("_")]


def general(function, *dtypes, **options):
    fakes = (tenfuse.fake((tenfuse.Dim(f"n{k}", min=0),), dtype) for k, dtype in enumerate(dtypes))
    return tenfuse.build(function, *fakes, **options)


@pytest.mark.parametrize("dtype", ["f8", "u4"])
def test_rows_of_any_length(dtype):
    side = "end" if dtype[0] == "f" else "start"
    with guard_pages(side):
        engine = general(ranks, dtype)
        assert sorted(routines_of(engine)) == ["argsort", "select", "select", "sort"]
        for length in LENGTHS:
            for x in rows_of(dtype, length):
                assert_same_bits(engine(*guarded([x], side)), ranks(x))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("f8", (3000, 5)), ("i1", (67, 300)), ("u8", (2, 33000)), ("f2", (9, 20)), ("i4", (3, 1))],
)
def test_many_rows(dtype, shape):
    compiled = tenfuse.jit(ranks, strict=True)
    for x in rows_of(dtype, shape):
        for ours, theirs in zip(compiled(x), ranks(x), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_heap_sort_takes_over_from_bad_pivots():
    with (
        mock.patch.object(quicksort, "bit_length", lambda count: count.like(1)),
        mock.patch.object(compiler, "cached", lambda key, make: make()),
    ):
        engine = tenfuse.build(lambda x: np.sort(x), np.zeros(2001))
    for x in rows_of("f8", 2001):
        assert_same_bits([engine(x)], [np.sort(x, stable=True)])


@pytest.mark.parametrize(
    ("function", "routines"),
    [
        (lambda x: np.median(x, axis=0), ["select"]),
        (lambda x: np.nanpercentile(x, [5, 50, 95], axis=1), ["select"]),
        (lambda x: np.median(x[x > 0]), ["compress", "select"]),
        (
            lambda x: np.partition(x, 7, axis=0)[7] + np.partition(x.T, -3)[:, -3:].max(1),
            ["select"] * 2,
        ),
        (lambda x: np.partition(x, 7)[:, :7], []),
        (lambda x: np.partition(x, 7)[:, :5].max(1), []),
        (lambda x: np.sort(x)[:, -3:], ["select"]),
        (lambda x: np.argsort(x.ravel())[::-1][:4], ["select"]),
        (lambda x: np.sort(x)[:, 1:], ["sort"]),
        (lambda x: (np.sort(x), np.argsort(x)), ["argsort"]),
        (lambda x: np.unique(x.round(1), return_counts=True), ["sort", "nonzero", "compress"]),
    ],
)
def test_only_what_is_read_is_computed(function, routines):
    x = np.random.default_rng(0).normal(size=(150, 200))
    engine = tenfuse.build(function, x)
    assert routines_of(engine) == routines
    np.testing.assert_array_equal(engine(x), function(x))


def searches(table, keys):
    sides = [np.searchsorted(table, keys, side) for side in ("left", "right")]
    repeats = np.repeat(keys, (keys > 1) * (np.arange(len(keys)) % 19))
    return *sides, repeats, np.flatnonzero(keys > 0), keys[keys != 0], np.isin(keys, table)


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_searches(dtype):
    with guard_pages("end"):
        engine = general(searches, dtype, dtype)
        for lengths in [(0, 9), (5, 0), (1, 1), (2, 40), (1000, 300), (77, 70001)]:
            for table, keys in zip(*(rows_of(dtype, length) for length in lengths)):
                table = np.sort(np.concatenate([table[::2], keys[: len(table) // 2]]))
                assert_same_bits(engine(*guarded([table, keys], "end")), searches(table, keys))


def everything(x):
    return *ranks(x), *searches(np.sort(x, stable=True), x)


@pytest.mark.skipif(not CAN_RUN_AARCH64, reason="needs qemu-user and a cross compiler")
def test_aarch64(tmp_path):
    run = exported(general(everything, "f4", target="aarch64"), tmp_path)
    for length in (7, 61, 33000):
        x = list(rows_of("f4", length))[5]
        assert_same_bits(run(x), everything(x))


def test_the_code_for_wider_vectors():
    """LLVM carries out AVX-512's lanes and compressions with this processor's instructions."""
    with (
        mock.patch.object(quicksort.Pointer, "lanes", property(lambda p: 64 // p.dtype.itemsize)),
        mock.patch("tenfuse.backends.cpu.routines.compress._has_tables", lambda vec: False),
        mock.patch.object(compiler, "cached", lambda key, make: make()),
    ):
        engine = general(lambda x: np.sort(x), "f4")
    for length in (7, 31, 61, 200, 257, 33000):
        for x in rows_of("f4", length):
            assert_same_bits([engine(x)], [np.sort(x, stable=True)])


def test_a_row_whose_bound_passes_64_bits():
    grid = tenfuse.fake((tenfuse.Dim("rows"), tenfuse.Dim("columns")), np.float64)
    engine, x = tenfuse.build(lambda x: np.sort(x, axis=None), grid), np.sin(np.arange(35.0))
    np.testing.assert_array_equal(engine(x.reshape(5, 7)), np.sort(x))


def test_interpolation_between_any_points():
    engine = general(lambda x, xp, fp: np.interp(x, xp, fp[: len(xp)]), "f8", "f8", "f8")
    x = np.array([*np.linspace(-1, 4, 21), np.nan, np.inf, -np.inf])
    for xp in ([0, 1, 2, 3], [0, 1, 1, 3], [-np.inf, 1, 2, np.inf], [2]):
        for fp in ([5, 1, 2, 7], [5, np.inf, np.inf, 7], [5, np.nan, 2, 2]):
            xp, fp = np.array(xp, float), np.array(fp, float)
            np.testing.assert_array_equal(engine(x, xp, fp), np.interp(x, xp, fp[: len(xp)]))


@pytest.mark.parametrize("dtypes", [("i8", "u8"), ("c16", "c8"), ("i4", "f4"), ("?", "u1")])
def test_membership_across_dtypes(dtypes):
    x, table = (np.arange(-40, 40, step).astype(dtype) for step, dtype in zip((1, 3), dtypes))
    found = tenfuse.jit(lambda x, table: np.isin(x, table), strict=True)(x, table)
    assert found.tolist() == [each in table.tolist() for each in x.tolist()]

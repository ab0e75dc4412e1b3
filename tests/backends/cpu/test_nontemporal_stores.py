"""Results too large for the cache are stored past it. Each test checks the code that it runs."""

import numpy as np
import pytest

import tenfuse
from tenfuse.backends.cpu import program
from tenfuse.driver import compiler

LARGE = 2**21  # Elements of float64, which is more than any target keeps in L3.


@pytest.fixture
def bypasses_the_cache(monkeypatch):
    """Runs a function compiled and eagerly, and says whether its code has non-temporal stores."""
    texts, compile_object = [], program.compile_object

    def recording(text, *args, **keywords):
        texts.append(text)
        return compile_object(text, *args, **keywords)

    def run(function, length):
        ours, theirs = (np.arange(float(length)) for _ in range(2))
        got = tenfuse.jit(function, strict=True)(ours)
        np.testing.assert_array_equal(got, function(theirs), strict=True)
        np.testing.assert_array_equal(ours, theirs)
        return "!nontemporal" in texts.pop()

    monkeypatch.setattr(program, "compile_object", recording)
    monkeypatch.setattr(compiler, "cached", lambda key, make: make())
    return run


def doubled_tail(a):
    return a[1:] * 2


@pytest.mark.parametrize("length", [LARGE, LARGE + 1, LARGE + 3])
def test_a_result_too_large_for_any_cache_is_whole(bypasses_the_cache, length):
    assert bypasses_the_cache(doubled_tail, length)


def test_unaligned_rows_bypass_the_cache(bypasses_the_cache):
    def f(a):
        return a[: 2047 * 1023].reshape(2047, 1023)[::-1] + 1

    assert bypasses_the_cache(f, LARGE)


def test_only_a_large_result_bypasses_the_cache(bypasses_the_cache, monkeypatch):
    monkeypatch.setenv("TENFUSE_OVERRIDE", "cpu.l3_bytes=8388608")
    assert bypasses_the_cache(doubled_tail, LARGE // 4)
    assert not bypasses_the_cache(doubled_tail, LARGE // 8)


def test_only_an_array_that_is_not_read_bypasses_the_cache(bypasses_the_cache):
    def filled(a):
        a[:] = 1
        return a

    def scaled(a):
        a *= 2
        return a

    assert bypasses_the_cache(filled, LARGE)
    assert not bypasses_the_cache(scaled, LARGE)

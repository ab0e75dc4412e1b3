"""Very large arrays and tapes, and memory that must be given back."""

import gc
import resource
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from support.eager import normal

import tenfuse

X = normal(300, 300)


def smooth(x):
    return np.tanh(x[1:] + x[:-1]).sum()


def test_a_tape_that_cannot_grow_raises_and_says_what_to_do():
    def decay(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        return x.sum()

    slope = tenfuse.grad(decay)
    slope(X, 2), slope(X, 30)
    with pytest.raises(MemoryError, match="checkpoint=True"):
        slope(X, 10**6)
    assert np.isfinite(slope(X, 40)).all()


def test_an_array_of_more_elements_than_32_bits_count():
    def far_end(x, at):
        x[-100:] += 1
        x[at] += 2
        return x[:: 2**20].sum(), x[at], x[-3:] * 2, x.reshape(2, -1)[1, -200:].argmax()

    x = np.zeros(2**31 + 2**20, np.int8)  # Its pages stay untouched, and so take no memory.
    at = np.array([2**31, 5, -1])
    sparse, picked, last, first_one = tenfuse.jit(far_end, strict=True)(x, at)
    assert (sparse, picked.tolist(), last.tolist(), first_one) == (2, [2, 2, 3], [2, 2, 6], 199)
    repeated = np.broadcast_to(np.int8(1), 2**31 + 7)
    assert tenfuse.jit(lambda x: x.sum(), strict=True)(repeated) == 2**31 + 7


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_memory_does_not_grow_over_many_calls():
    compiled = tenfuse.jit(lambda x, at: (x * 2, x[at].sum()), strict=True)
    x, at = X[:8], np.array([1, 2])
    for calls in (1000, 100_000):
        before = resident_bytes(), sys.getallocatedblocks()
        for _ in range(calls):
            compiled(x, at)
    assert resident_bytes() - before[0] < 2**20
    assert sys.getallocatedblocks() - before[1] < 1000


def test_code_and_the_first_arguments_are_freed():
    compiled, x = tenfuse.jit(smooth, strict=True), X.copy()
    compiled(x)
    library, argument = weakref.ref(compiled.engine(x)._executor.library), weakref.ref(x)
    del x
    gc.collect()
    assert argument() is None
    del compiled
    gc.collect()
    assert library() is None

"""Python ints past 64 bits, which are exact or else refused."""

import math

import numpy as np
import pytest
from support.eager import agrees, count

import tenfuse

MASK = 2**64 - 1
EDGES = np.array([0, 1, -1, 2**30, -(2**30), 2**60 - 1, 2**62 + 3, 2**63 - 1, -(2**63)])
INTS = np.concatenate([EDGES, np.random.default_rng(0).integers(-(2**63), 2**63, 23)])


def congruential(v):
    x, out = int(v[9]), np.empty(50)
    for i in range(50):
        x = (1103515245123457 * x + 12345) % (2**61 - 1)
        out[i] = x / 2**61
    return x, out


def split_mix(v):
    state, out = int(v[9]), np.empty(50, np.uint64)
    for i in range(50):
        state = (state + 0x9E3779B97F4A7C15) & MASK
        z = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        out[i] = z ^ (z << 31) & MASK
    return state, out, (z >> 11) * 2.0**-53, int(float(z) % 4096)


def converted(v):
    return int(v.astype(np.uint64)[2]) * 3, int(v[9] * -1234.5), int(v[2] * 2.5)


def each_operator(v):
    found = np.empty((len(v), len(v), 7), int)
    for i in range(len(v)):
        for j in range(len(v)):
            a, b = int(v[i]), int(v[j])
            p = a * b - (a << 3)
            m = (b & (2**62 - 1)) + 1
            q, r = divmod(p, m)
            bits = (~p | b) >> 67
            found[i, j] = r, q % 1000003, bits, p < b, p == -p, abs(p) >> 70, (p >> (b & 31)) & 255
    return found


def sum_of_squares(v):
    total = 0
    for value in v:
        total += int(value) ** 2
    return total


def powers(v):
    return [pow(int(v[k]), abs(int(v[k + 1])), 2**61 - 1) for k in (9, 12)], pow(3, int(v[1]), 1)


def ends_as_floats(v):
    n, total, running = int(v[1]) * 60, 0.0, 1
    for k in range(1, n):
        running *= k
        total += 20.0**k / running
        total += 20.0**k / math.factorial(k) + math.comb(n, k) * 1.5
    return total


def small_counts(v):
    n = int(v[1]) * 12
    return math.factorial(n), math.comb(n, 5), math.comb(3, n)


@pytest.mark.parametrize(
    "function",
    [congruential, split_mix, converted, sum_of_squares, powers, ends_as_floats, small_counts],
)
def test_agrees(function):
    agrees(function, (INTS,))


def test_each_operator_is_exact():
    np.testing.assert_array_equal(
        tenfuse.jit(each_operator, strict=True)(INTS), each_operator(INTS)
    )


def test_a_hash_with_long_constants_is_one_loop():
    assert count("loop", lambda v: split_mix(v)[2], INTS) == 1


def test_a_wide_int_is_printed_whole(capsys):
    agrees(lambda v: print(z := int(v[9]) * 2**70, f"{z:x}"), (INTS,))
    ours, theirs = capsys.readouterr().out.splitlines()
    assert ours == theirs


def test_an_int_that_outgrows_every_width_is_refused():
    with pytest.raises(tenfuse.UnsupportedError):
        tenfuse.jit(lambda v: math.factorial(int(v[1]) * 50), strict=True)(INTS)

"""Functions of Python's numbers give Python's results, on run-time values."""

import cmath
import math

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse


def on_each(function, values):
    """The compiled and the eager results of `function`, on each value as a Python number."""

    def f(values):
        return np.array([function(value.item()) for value in values])

    return tenfuse.jit(f, strict=True)(values), f(values)


@pytest.mark.parametrize("digits", [0, 2, 3, 15])
def test_rounding_to_digits_is_exact_near_ties(digits):
    ties = (np.arange(-3000, 3000) + 0.5) / 10**digits
    values = np.r_[ties, normal(500) * 10.0 ** np.arange(-20, 30, 0.1), -0.0, 1e308, np.inf, np.nan]
    got, want = on_each(lambda x: round(x, digits), values)
    assert got.tobytes() == want.tobytes()


def test_gamma_is_accurate_over_its_range_and_exact_at_integers():
    values = np.r_[np.linspace(-170.25, 171.6, 2001), 1e-300, -1e-300, np.inf, np.nan, -250.5]
    np.testing.assert_allclose(*on_each(math.gamma, values), rtol=1e-14)
    np.testing.assert_array_equal(*on_each(math.gamma, np.arange(1.0, 24.0)))


def test_functions_of_a_floats_parts_are_exact():
    def f(x):
        parts = *math.modf(x), *math.frexp(x), math.ldexp(x, -3), math.nextafter(x, 1), math.ulp(x)
        return *parts, math.remainder(x, 2), math.remainder(x, -0.1), x.is_integer()

    np.testing.assert_array_equal(*on_each(f, np.r_[normal(20), -5:6, 5e-324, 1e308, np.nan]))


def test_functions_of_ints_are_exact():
    def f(n):
        counts = math.factorial(n % 21), math.comb(n % 67, 33), math.perm(n % 30, 5)
        bits = n.bit_length(), n.bit_count()
        return *counts, *bits, math.isqrt(n), math.lcm(n % 1000, -6), pow(7, n, 1_000_003)

    squares = np.array([2**26 + 1, 2**31 + 5, 3037000499]) ** 2
    np.testing.assert_array_equal(*on_each(f, np.r_[0:70, squares, squares - 1, 2**63 - 1]))


@pytest.mark.parametrize("function", [math.gamma, math.lgamma, math.factorial, math.isqrt])
def test_a_value_outside_the_domain_raises(function):
    with pytest.raises(ValueError):
        on_each(function, np.array([-2]))


def test_a_factorial_past_64_bits_is_not_wrapped():
    with pytest.warns(tenfuse.FallbackWarning):
        assert tenfuse.jit(lambda n: math.factorial(n[0]))(np.array([25])) == math.factorial(25)


def test_sequences_and_complex_numbers():
    def f(x, z):
        lengths = math.dist(x, x[::-1]), math.dist((x[0], 1), (2, 3)), math.fsum(x * 1e20)
        powers = cmath.exp(z[0]), cmath.sqrt(-abs(x[0])), cmath.log(z[1], 2), cmath.exp(1j)
        return lengths, powers, cmath.polar(z[0]), cmath.rect(x[0], x[1])

    agrees(f, (normal(5), normal(2) + 1j))


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
def test_gamma_has_its_slope_at_an_integer(function):
    slope = tenfuse.grad(lambda x: function(x[0]))(np.array([2.0]))
    np.testing.assert_allclose(slope, 1 - np.euler_gamma, rtol=1e-12)

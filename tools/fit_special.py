"""Derives the rational approximations of the special functions.

    python tools/fit_special.py > src/tenfuse/ops/approximations.py

Each is a least-squares fit of the relative error at Chebyshev's points. The problem is linear once
it is multiplied by the denominator, whose last estimate then weights the next fit.
"""

import decimal
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 45
decimal.getcontext().prec = 150
POINTS = 70
ROOTS = {
    "DIGAMMA_ZEROS": [mp.findroot(mp.digamma, 1.46)],
    "J0_ZEROS": [mp.besseljzero(0, k) for k in (1, 2)],
    "J1_ZEROS": [mp.besseljzero(1, k) for k in (1, 2)],
}


class Fit(NamedTuple):
    """R(v) approximates `value(v)`, where v is `warp` of a point in `span`."""

    meaning: str
    terms: tuple[int, int]  # Of the numerator and the denominator.
    span: tuple
    value: Callable
    warp: Callable = lambda v: v
    is_relative: bool = True


def stirling_tail(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def inverse_erfc(r):
    """The x at which erfc is exp(-r^2)."""
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) + r * r, r)


def hankel(order, x):
    """P + iQ, such that J + iY = (P + iQ) exp(i (x - (2 order + 1) pi / 4)) / sqrt(pi x / 2)."""
    z = mp.mpc(0, -2 * x)
    return z ** (order + 0.5) * mp.hyperu(order + 0.5, 2 * order + 1, z)


def bessel_fits(n):
    def of_square(function):
        return lambda z: function(mp.sqrt(z)) / mp.sqrt(z) ** n

    def regular_y(x):
        return mp.bessely(n, x) - 2 / mp.pi * (mp.log(x / 4) * mp.besselj(n, x) - n / x)

    def regular_k(x):
        return mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x

    def without_zeros(x):
        return mp.besselj(n, x) / mp.fprod(x * x - r * r for r in ROOTS[f"J{n}_ZEROS"])

    x_, pole = "x " * n, "1 / x" * n
    return {
        f"I{n}_NEAR": Fit(
            f"I{n}(x) = {'x / 2' if n else '1'} + x^{2 + n} R(x^2), up to 8",
            (14, 1),
            (0, 64),
            lambda z: (of_square(lambda x: mp.besseli(n, x))(z) - 0.5**n) / z,
        ),
        f"I{n}_FAR": Fit(
            f"I{n}(x) = exp(x) R(1 / x) / sqrt(x), from 8",
            (22, 1),
            (0, 1 / 8),
            lambda v: mp.besseli(n, 1 / v) * mp.exp(-1 / v) / mp.sqrt(v),
        ),
        f"K{n}_NEAR": Fit(
            f"K{n}(x) = {x_}R(x^2) {'-+'[n]} log(x) I{n}(x){' + ' * n}{pole}, up to 1",
            (8, 1),
            (0, 1),
            of_square(regular_k),
        ),
        f"K{n}_FAR": Fit(
            f"K{n}(x) = exp(-x) R(1 / x) / sqrt(x), from 1",
            (9, 9),
            (0, 1),
            lambda v: mp.besselk(n, 1 / v) * mp.exp(1 / v) / mp.sqrt(v),
        ),
        f"J{n}_NEAR": Fit(
            f"J{n}(x) = {x_}(x^2 - a^2) (x^2 - b^2) R(64 - x^2), up to 8, with its zeros a and b",
            (14, 1),
            (0, 64),
            lambda v: of_square(without_zeros)(64 - v),
        ),
        f"Y{n}_NEAR": Fit(
            f"Y{n}(x) = {x_}R(x^2 - 32) + 2 / pi (log(x / 4) J{n}(x){' - ' * n}{pole}), up to 8",
            (16, 1),
            (-32, 32),
            lambda v: of_square(regular_y)(v + 32),
            is_relative=False,
        ),
        f"P{n}": Fit(
            f"Hankel's P{n}(x) = sqrt(pi) R(1 / x^2), from 8",
            (12, 1),
            (0, 1 / 64),
            lambda v: hankel(n, 1 / mp.sqrt(v)).real / mp.sqrt(mp.pi),
        ),
        f"Q{n}": Fit(
            f"Hankel's Q{n}(x) = sqrt(pi) R(1 / x^2) / x, from 8",
            (13, 1),
            (0, 1 / 64),
            lambda v: hankel(n, 1 / mp.sqrt(v)).imag / mp.sqrt(mp.pi * v),
        ),
    }


FITS = {
    "LGAMMA": Fit(
        "lgamma(x) = (x - 1) (x - 2) R(x - 1/2), from 1/2 to 8",
        (11, 12),
        (mp.log(0.5), mp.log(8)),
        lambda v: mp.loggamma(v + 0.5) / ((v - 0.5) * (v - 1.5)),
        lambda t: mp.exp(t) - 0.5,
    ),
    "STIRLING": Fit(
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + R(1 / x^2) / x, from 8",
        (7, 1),
        (0, 1 / 64),
        lambda v: stirling_tail(1 / mp.sqrt(v)) / mp.sqrt(v),
    ),
    "GAMMA": Fit(
        "gamma(x) = x^(x - 1/2) exp(-x) sqrt(2 pi) (1 + R(1 / x) / x), from 1",
        (9, 9),
        (0, 1),
        lambda v: mp.expm1(stirling_tail(1 / v)) / v,
    ),
    "DIGAMMA_NEAR": Fit(
        "digamma(1 + x) = (1 + x - a) R(x), up to 7, with its zero a",
        (9, 9),
        (0, mp.log(8)),
        lambda x: mp.digamma(1 + x) / (1 + x - ROOTS["DIGAMMA_ZEROS"][0]),
        mp.expm1,
    ),
    "DIGAMMA_FAR": Fit(
        "digamma(x) = log(x) - 1 / (2 x) + R(1 / x^2) / x^2, from 8",
        (7, 1),
        (0, 1 / 64),
        lambda v: (mp.digamma(1 / mp.sqrt(v)) + mp.log(v) / 2 + mp.sqrt(v) / 2) / v,
    ),
    "ERFCX": Fit(
        "erfcx(x) = 1 / (1 + x R(x)), from 0",
        (11, 11),
        (0, 1),
        lambda x: (1 / (mp.erfc(x) * mp.exp(x * x)) - 1) / x,
        lambda t: 3 * t / (1 - t),
    ),
    "ERFINV": Fit(
        "erfinv(x) = x R(9/16 - x^2), up to 3/4",
        (7, 8),
        (0, 9 / 16),
        lambda v: mp.erfinv(mp.sqrt(9 / 16 - v)) / mp.sqrt(9 / 16 - v),
    ),
    "ERFCINV": Fit(
        "erfcinv(exp(-r^2)) = r - R(r - 1), for r from 1.17 to 27.3",
        (13, 13),
        (mp.log(1.17), mp.log(27.3)),
        lambda v: v + 1 - inverse_erfc(v + 1),
        mp.expm1,
    ),
    **bessel_fits(0),
    **bessel_fits(1),
}


def solved(matrix, right):
    """Gauss and Jordan's elimination. Normal equations need no pivoting."""
    rows = np.column_stack([matrix, right])
    for k in range(len(rows)):
        pivot = rows[k] / rows[k, k]
        rows -= np.outer(rows[:, k], pivot)
        rows[k] = pivot
    return rows[:, -1]


def rational(fit):
    """The numerator and the denominator, rounded, and the largest error before that."""
    (low, high), (above, below) = fit.span, fit.terms
    places = [(1 - mp.cospi((k + mp.mpf(0.5)) / POINTS)) / 2 for k in range(POINTS)]
    exact = [fit.warp(low + (high - low) * place) for place in places]
    points, values = (
        np.array([decimal.Decimal(str(x)) for x in xs]) for xs in (exact, map(fit.value, exact))
    )
    powers = np.column_stack([points**k for k in range(max(fit.terms))])
    system = np.column_stack([powers[:, :above], -values[:, None] * powers[:, 1:below]])
    scale, denominator = values if fit.is_relative else powers[:, 0], 1
    for _ in range(5 if below > 1 else 1):
        weighted = system / (scale * denominator)[:, None]
        found = solved(weighted.T @ weighted, weighted.T @ (values / (scale * denominator)))
        top, bottom = found[:above], [1, *found[above:]]
        denominator = powers[:, :below] @ bottom
    error = max(abs((powers[:, :above] @ top / denominator - values) / scale))
    return tuple(map(float, top)), tuple(map(float, bottom)), float(error)


def wrapped(numbers):
    return textwrap.fill(f"{numbers},", 100, initial_indent=" " * 4, subsequent_indent=" " * 5)


def main():
    print('"""Written by tools/fit_special.py. Polynomials start at their lowest power."""\n')
    print("# fmt: off\n\n# Zeros, each as a rounded part and a rest.")
    for name, roots in ROOTS.items():
        pairs = tuple((float(root), float(root - float(root))) for root in roots)
        print(textwrap.fill(f"{name} = {pairs}", 100, subsequent_indent=" " * 4))
    for name, fit in FITS.items():
        top, bottom, error = rational(fit)
        print(f"\n# {fit.meaning}; R within 2^{np.log2(error):.0f}.")
        if len(bottom) > 1:
            print(f"{name} = (\n{wrapped(top)}\n{wrapped(bottom)}\n)")
        else:
            print(textwrap.fill(f"{name} = {top}", 100, subsequent_indent=" " * 4))


if __name__ == "__main__":
    main()

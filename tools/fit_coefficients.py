"""Derives the polynomials and constants of the CPU math functions.

    python tools/fit_coefficients.py > src/tenfuse/backends/cpu/vecmath/coefficients.py

Each polynomial is a weighted minimax fit, by Remez's exchange on a grid.
"""

import textwrap
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 60
GRID_POINTS = 400
HALF_LN2 = mp.log(2) / 2 * 1.001  # A little over, since the reduction rounds.
EIGHTH_TURN = mp.pi / 4 * 1.01


class Fit(NamedTuple):
    """P(v) approximates `value(v)` on `span`; `weight` turns its error into a relative one."""

    meaning: str
    terms: int
    span: tuple
    value: Callable
    weight: Callable


def odd(name, function, terms, reach):
    def value(z):
        return (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    meaning = f"{name}(x) = x + x^3 P(x^2)"
    return Fit(meaning, terms, (0, reach**2), value, lambda z: z / (1 + z * value(z)))


def fits(real):
    def by_width(single, double):
        return single if real is np.float32 else double

    def atanh_tail(z):
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z

    def scaled_erfc(t):
        x = 3 * (1 + t) / (1 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    return {
        "EXP": Fit(
            "exp(x) = 1 + x + x^2 P(x)",
            by_width(5, 10),
            (-HALF_LN2, HALF_LN2),
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: 0.03 + abs(x) / 2,  # Between what exp and expm1 would each like.
        ),
        "EXP2": Fit(
            "2^x = 1 + x P(x)",
            by_width(6, 11),
            (-0.5, 0.5),
            lambda x: (2**x - 1) / x,
            lambda x: (0.02 + abs(x)) / 2**x,
        ),
        "COTH": Fit(
            "x coth(x) = 1 + x^2 P(x^2)",
            by_width(2, 5),
            (0, (HALF_LN2 / 2) ** 2),
            lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
            lambda z: z,
        ),
        "LOG": Fit(
            "2 atanh(x) = 2 x + x^3 P(x^2)", by_width(3, 7), (0, 0.04), atanh_tail, lambda z: z / 2
        ),
        "PRECISE_LOG": Fit(
            "2 atanh(x) = 2 x + x^3 (2/3 as rounded + P(x^2))",
            by_width(5, 9),
            (0, 0.04),
            lambda z: atanh_tail(z) - float(real(2 / 3)),
            lambda z: z / 2 * by_width(88, 709),  # As a power magnifies it.
        ),
        "CBRT": Fit(
            "cbrt(x) = P(x), roughly",
            by_width(3, 6),
            (0.75, 1.5),
            mp.cbrt,
            lambda x: 1 / mp.cbrt(x),
        ),
        "SIN": odd("sin", mp.sin, by_width(3, 6), EIGHTH_TURN),
        "COS": Fit(
            "cos(x) = 1 + x^2 P(x^2)",
            by_width(4, 7),
            (0, EIGHTH_TURN**2),
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
        ),
        "ARCSIN": odd("asin", mp.asin, by_width(5, 12), 0.5),
        "ARCTAN": odd("atan", mp.atan, by_width(5, 12), 0.5),
        "ERF": Fit(
            "erf(x) = x + x P(x^2)",
            by_width(7, 12),
            (0, 1),
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        ),
        "ERF_TAIL": Fit(
            "erf(1 + x) = 1 - 2^P(x)",
            by_width(8, 20),
            (0, by_width(3, 5)),
            lambda x: mp.log(mp.erfc(1 + x), 2),
            lambda x: mp.erfc(1 + x) + by_width(0.03, 1e-7),
        ),
        "ERFC": Fit(
            "(1 + 2 x) exp(x^2) erfc(x) = 1 + P((x - 3) / (x + 3))",
            by_width(10, 21),
            (-5 / 7, by_width(7.5 / 13.5, 25 / 31)),
            lambda t: scaled_erfc(t) - 1,
            lambda t: 1 / scaled_erfc(t),
        ),
    }


def minimax(points, values, weights, powers):
    """The coefficients of these powers that make the largest weighted error least; that error."""
    count = len(powers)
    reference = [round((at + 0.5) * len(points) / (count + 1)) for at in range(count + 1)]
    while True:
        system = [
            [points[at] ** power for power in powers] + [(-1) ** turn / weights[at]]
            for turn, at in enumerate(reference)
        ]
        *found, level = mp.lu_solve(system, [values[at] for at in reference])
        errors = [
            (value - point ** powers[0] * mp.polyval(found[::-1], point)) * weight
            for point, value, weight in zip(points, values, weights)
        ]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.02 * abs(level):
            return found, max(sizes)
        runs = groupby(range(len(points)), [error > 0 for error in errors].__getitem__)
        reference = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(reference) > count + 1:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)


def polynomial(fit, real):
    """Rounded coefficients, lowest power first, and the error that they leave."""
    low, high = map(mp.mpf, fit.span)
    angles = [mp.pi * (at + 0.5) / GRID_POINTS for at in range(GRID_POINTS)]
    points = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    values, weights = [fit.value(v) for v in points], [fit.weight(v) for v in points]
    # The other terms make up for the first one's rounding, which they can on one side of zero.
    found, _ = minimax(points, values, weights, range(fit.terms))
    if low >= 0:
        first = float(real(found[0]))
        rest, _ = minimax(points, [v - first for v in values], weights, range(1, fit.terms))
        found = [first, *rest]
    rounded = [real(coefficient) for coefficient in found]
    exact = [float(coefficient) for coefficient in reversed(rounded)]
    errors = [abs(mp.polyval(exact, p) - v) * w for p, v, w in zip(points, values, weights)]
    return rounded, max(errors)


def pieces(number, real, digits):
    """Positive floats that add up to `number`, with at most these many binary digits each."""
    parts = []
    for count in digits:
        parts.append(real(mp.fadd(number, 0, prec=count, rounding="d")))
        number -= float(parts[-1])
    return parts


def print_table(name, comment, rows):
    print(f"\n# {comment}\n{name}: Table = {{")
    for real, numbers in rows.items():
        line = f"{real().itemsize}: ({', '.join(map(str, numbers))}),"
        print(textwrap.fill(line, 100, initial_indent=" " * 4, subsequent_indent=" " * 8))
    print("}")


def main():
    reals = (np.float32, np.float64)
    print('"""Written by tools/fit_coefficients.py. Polynomials start at their lowest power."""\n')
    print("from typing import TypeAlias\n")
    print("Table: TypeAlias = dict[int, tuple[float, ...]]  # By the float's size in bytes.\n")
    print("# fmt: off")
    for name, fit in fits(np.float64).items():
        results = {real: polynomial(fits(real)[name], real) for real in reals}
        errors = " and ".join(f"2^{float(mp.log(error, 2)):.1f}" for _, error in results.values())
        rows = {real: coefficients for real, (coefficients, _) in results.items()}
        print_table(name, f"{fit.meaning}, within {errors}.", rows)
    for name, meaning, number in ("LN2", "log(2)", mp.log(2)), ("LOG10_2", "log10(2)", mp.log10(2)):
        rows = {real: pieces(number, real, d) for real, d in zip(reals, ((15, 24), (41, 53)))}
        print_table(name, f"{meaning} as a sum; the first part times an exponent is exact.", rows)
    rows = {real: pieces(mp.pi / 2, real, [np.finfo(real).nmant + 1] * 3) for real in reals}
    print_table("HALF_PI", "pi / 2 as a sum.", rows)
    with mp.workprec(1300):
        digits = textwrap.wrap(f"{int(mp.ldexp(2 / mp.pi, 1166)):x}", 80)
    print("\n# 2 / pi times 2^1166.\nTWO_OVER_PI = int(")
    print("\n".join(f'    "{line}"' for line in digits) + ",\n    16,\n)")


if __name__ == "__main__":
    main()

"""The derivatives of the elementwise functions. One rule serves tangents and adjoints alike."""

import math
from collections.abc import Callable
from typing import TypeAlias

from tenfuse.ops.approximations import DIGAMMA_FAR
from tenfuse.ops.calculus import Term

# `rule(seed, z, *operands)` is the seed times the slope of the result `z` along one operand.
Rule: TypeAlias = Callable[..., Term]


def _smooth(*slopes: Callable[..., Term]) -> list[Rule | None]:
    def rule(slope: Callable[..., Term]) -> Rule:
        return lambda seed, *terms: seed.mul_no_nan(slope(*terms))

    return [*map(rule, slopes)]


def _unchanged(seed: Term, *_: Term) -> Term:
    return seed


def _negated(seed: Term, *_: Term) -> Term:
    return -seed


def _extreme(beats: str) -> list[Rule | None]:
    """A tie shares the seed equally. The loser gets zero even if the seed is infinite."""

    def share(seed: Term, x: Term, y: Term) -> Term:
        return x(beats, y)("where", seed, x("equal", y)("where", seed * 0.5, 0))

    return [lambda seed, z, x, y: share(seed, x, y), lambda seed, z, x, y: share(seed, y, x)]


def _sign(x: Term) -> Term:
    return x.constant(1)("copysign", x)


def _bell(x: Term) -> Term:
    return (-(x * x))("exp") * (2 / math.sqrt(math.pi))


def _digamma(x: Term) -> Term:
    """The asymptotic series eight steps further on, and a reflection below zero."""
    is_negative = x("less", 0)
    z = is_negative("where", 1 - x, x)
    inverse, series = 1 / (z + 8), x.constant(0)
    for coefficient in reversed(DIGAMMA_FAR):
        series = (series + coefficient) * (inverse * inverse)
    total = (z + 8)("log") - inverse * 0.5 + series
    for step in reversed(range(8)):
        total = total - 1 / (z + step)
    return is_negative("where", total - math.pi / ((x - x("rint")) * math.pi)("tan"), total)


_MODULO = [_unchanged, *_smooth(lambda z, x, y: ((z - x) / y)("rint"))]

# A rule for each operand; None where the slope is zero.
SLOPES: dict[str, list[Rule | None]] = {
    "add": [_unchanged, _unchanged],
    "subtract": [_unchanged, _negated],
    "negative": [_negated],
    "multiply": _smooth(lambda z, x, y: y, lambda z, x, y: x),
    "multiply_add": [*_smooth(lambda z, x, y, w: y, lambda z, x, y, w: x), _unchanged],
    "divide": _smooth(lambda z, x, y: 1 / y, lambda z, x, y: -(z / y)),
    # x ** 0 is flat, at x = 0 too; and 0 ** y is flat for positive y.
    "power": _smooth(
        lambda z, x, y: y.mul_no_nan(x("power", y - 1)), lambda z, x, y: z.mul_no_nan(x("log"))
    ),
    "remainder": _MODULO,
    "fmod": _MODULO,
    "floor_divide": [None, None],
    **{name: [None] for name in ("floor", "ceil", "trunc", "rint")},
    "maximum": _extreme("greater"),
    "minimum": _extreme("less"),
    "where": [
        None,
        lambda seed, z, c, x, y: c("where", seed, 0),
        lambda seed, z, c, x, y: c("where", 0, seed),
    ],
    "absolute": [lambda seed, z, x: x("equal", 0)("where", 0, seed * _sign(x))],
    "copysign": [lambda seed, z, x, y: seed * _sign(x) * _sign(y), None],
    "sqrt": _smooth(lambda z, x: 0.5 / z),
    "cbrt": _smooth(lambda z, x: 1 / (z * z * 3)),
    "hypot": _smooth(lambda z, x, y: x.mul_no_nan(1 / z), lambda z, x, y: y.mul_no_nan(1 / z)),
    "exp": _smooth(lambda z, x: z),
    "exp2": _smooth(lambda z, x: z * math.log(2)),
    "expm1": _smooth(lambda z, x: x("exp")),
    "log": _smooth(lambda z, x: 1 / x),
    "log2": _smooth(lambda z, x: math.log2(math.e) / x),
    "log10": _smooth(lambda z, x: math.log10(math.e) / x),
    "log1p": _smooth(lambda z, x: 1 / (x + 1)),
    "erf": _smooth(lambda z, x: _bell(x)),
    "erfc": _smooth(lambda z, x: -_bell(x)),
    "gamma": _smooth(lambda z, x: z * _digamma(x)),
    "lgamma": _smooth(lambda z, x: _digamma(x)),
    "sin": _smooth(lambda z, x: x("cos")),
    "cos": _smooth(lambda z, x: -x("sin")),
    "tan": _smooth(lambda z, x: z * z + 1),
    "arcsin": _smooth(lambda z, x: 1 / ((1 - x) * (x + 1))("sqrt")),
    "arccos": _smooth(lambda z, x: -1 / ((1 - x) * (x + 1))("sqrt")),
    "arctan": _smooth(lambda z, x: 1 / (x * x + 1)),
    "arctan2": _smooth(
        lambda z, y, x: x / x("hypot", y) / x("hypot", y),
        lambda z, y, x: -y / x("hypot", y) / x("hypot", y),
    ),
    "sinh": _smooth(lambda z, x: x("cosh")),
    "cosh": _smooth(lambda z, x: x("sinh")),
    "tanh": _smooth(lambda z, x: 1 - z * z),
    "arcsinh": _smooth(lambda z, x: 1 / x("hypot", 1)),
    "arccosh": _smooth(lambda z, x: 1 / ((x - 1)("sqrt") * (x + 1)("sqrt"))),
    "arctanh": _smooth(lambda z, x: 1 / ((1 - x) * (x + 1))),
}

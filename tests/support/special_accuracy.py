"""Measures compiled `scipy.special` and `scipy.stats` against mpmath, beside SciPy's own.

`PYTHONPATH=tests python -m support.special_accuracy` prints the tables of docs/accuracy.md.
"""

from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import scipy.special
import scipy.stats
from support.math_accuracy import ulp_errors

import tenfuse


class Case(NamedTuple):
    """`spans` has each argument's ranges. Below the size `floor`, errors are absolute."""

    exact: Any
    spans: list
    floor: Any = None


def _ndtri(p):
    if abs(p - 0.5) < 0.4:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    if p > 0.5:
        return -_ndtri(1 - p)
    x = mp.mpf(scipy.special.ndtri(max(float(p), 5e-324)))
    for _ in range(8 if p < 1e-300 else 2):  # Newton's method.
        x -= mp.log(mp.ncdf(x) / p) * mp.ncdf(x) / mp.npdf(x)
    return x


def _log_beta(a, b):
    with mp.workprec(300):
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def _envelope(x):
    return np.sqrt(2 / np.pi / np.maximum(abs(x), 1))


# A span is sampled evenly, or evenly in its logarithm if its ends have one sign and are far apart.
ANY = [(-1e30, -1e-30), (1e-30, 1e30), (-40, 40), (-3, 3)]
POSITIVE = [(1e-300, 1e300), (1e-3, 1e3), (0, 12), (0, 3)]
UNIT = [(1e-300, 1), (1e-5, 1), (0, 1), (0.999, 1)]
WAVES = [(1e-30, 1e30), (1e-3, 1e3), (0, 30), (0, 8)]
GROWING = [(1e-30, 700), (-700, 700), (0, 30), (0, 8)]
DECAYING = [(1e-30, 700), (0, 700), (0, 12), (0, 2)]
CASES = {
    "erfcx": Case(lambda x: mp.exp(x * x) * mp.erfc(x), [[(1e-30, 1e6), (-26, 26), (-3, 3)]]),
    "erfinv": Case(mp.erfinv, [[*UNIT, (-1, 0)]]),
    "erfcinv": Case(lambda y: -_ndtri(y / 2) / mp.sqrt(2), [[*UNIT, (1, 2)]]),
    "ndtr": Case(mp.ncdf, [[(-38, 9), (-3, 3)]]),
    "log_ndtr": Case(
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        [[(-1e6, -1), (-38, 38), (-3, 3)]],
    ),
    "ndtri": Case(_ndtri, [UNIT]),
    "expit": Case(lambda x: 1 / (1 + mp.exp(-x)), [[(-80, 80), (-3, 3)]]),
    "logit": Case(lambda p: mp.log(p / (1 - p)), [[*UNIT, (0.499, 0.501)]]),
    "log_expit": Case(lambda x: -mp.log1p(mp.exp(-x)), [[(-700, 700), (-3, 3)]]),
    "gamma": Case(mp.gamma, [[(1e-30, 172), (-180, 172), (-12, 12), (-1, -1e-30)]]),
    "gammaln": Case(
        lambda x: mp.log(abs(mp.gamma(x))) if x < 0 else mp.loggamma(x),
        [[*POSITIVE, (0.999, 1.001), (1.999, 2.001), (-1e4, -1e-4), (-12, 0)]],
        lambda x: np.where(x < -2, 1 + np.log(abs(x)) * abs(x), 0),
    ),
    "psi": Case(
        mp.digamma,
        [[*POSITIVE, (1.461, 1.462), (-1e4, -1e-4), (-12, 0)]],
        lambda x: np.where(x < 0, 1 + np.log1p(abs(x)), 0),
    ),
    "betaln": Case(_log_beta, [[(1e-9, 1e12), (1e-2, 1e3), (0, 12)]] * 2, lambda a, b: 8 + 0 * a),
    "xlogy": Case(lambda x, y: x * mp.log(y), [ANY, POSITIVE]),
    "xlog1py": Case(lambda x, y: x * mp.log1p(y), [ANY, [*POSITIVE, (-1, 0)]]),
    "entr": Case(lambda x: -x * mp.log(x), [POSITIVE]),
    "rel_entr": Case(lambda x, y: x * mp.log(x / y), [UNIT, UNIT]),
}
for _n in (0, 1):
    CASES |= {
        f"i{_n}": Case(lambda x, n=_n: mp.besseli(n, x), [GROWING]),
        f"i{_n}e": Case(lambda x, n=_n: mp.besseli(n, x) * mp.exp(-abs(x)), [WAVES]),
        f"k{_n}": Case(lambda x, n=_n: mp.besselk(n, x), [DECAYING]),
        f"k{_n}e": Case(lambda x, n=_n: mp.besselk(n, x) * mp.exp(x), [DECAYING]),
        f"j{_n}": Case(lambda x, n=_n: mp.besselj(n, x), [WAVES], lambda x: _envelope(x) * (x > 8)),
        f"y{_n}": Case(lambda x, n=_n: mp.bessely(n, x), [WAVES], _envelope),
    }


def _lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def _lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def _student_cdf(x):
    tail = _lower_beta(2, 0.5, 4 / (4 + x * x)) / 2
    return tail if x < 0 else 1 - tail


# Distributions with their shapes, and their exact `cdf`, from which the density follows.
DISTRIBUTIONS = {
    ("norm",): mp.ncdf,
    ("expon",): lambda x: -mp.expm1(-x),
    ("gamma", 2.5): lambda x: _lower_gamma(2.5, x),
    ("beta", 2.5, 6): lambda x: _lower_beta(2.5, 6, x),
    ("t", 4): _student_cdf,
    ("chi2", 7): lambda x: _lower_gamma(3.5, x / 2),
    ("lognorm", 0.5): lambda x: mp.ncdf(2 * mp.log(x)),
    ("laplace",): lambda x: mp.exp(x) / 2 if x < 0 else 1 - mp.exp(-x) / 2,
    ("logistic",): lambda x: 1 / (1 + mp.exp(-x)),
    ("cauchy",): lambda x: mp.atan2(1, -x) / mp.pi,
    ("poisson", 12): lambda k: 1 - _lower_gamma(k + 1, 12) if k >= 0 else 0,
    ("binom", 40, 0.25): lambda k: _lower_beta(40 - k, k + 1, 0.75) if k >= 0 else 0,
}


def sample(spans, dtype, count, random):
    parts = []
    for low, high in spans:
        if np.sign(low) == np.sign(high) and max(low / high, high / low) > 100:
            ends = np.clip(np.abs([low, high]), np.finfo(dtype).tiny, np.finfo(dtype).max)
            parts.append(np.sign(low) * np.exp(random.uniform(*np.log(sorted(ends)), count)))
        else:
            parts.append(random.uniform(low, high, count))
    return random.choice(np.concatenate(parts), count, replace=False).astype(dtype)


def exact_values(function, operands):
    with mp.workprec(110):
        values = [function(*map(mp.mpf, xs)) for xs in zip(*(x.tolist() for x in operands))]
        return np.array([np.longdouble(mp.nstr(mp.mpf(x), 25)) for x in values])


def worst(actual, exact, floor=0):
    """The largest error, in ulp of the result or of `floor` if that is larger."""
    absolute = abs(actual - exact) / np.spacing(np.asarray(floor, actual.dtype))
    return float(np.where(abs(exact) < floor, absolute, ulp_errors(actual, exact)).max())


@np.errstate(all="ignore")
def errors(name, dtype, count):
    """The worst errors of the compiled function and of SciPy's."""
    case, random, ufunc = CASES[name], np.random.default_rng(0), getattr(scipy.special, name)
    operands = [sample(spans, dtype, count, random) for spans in case.spans]
    is_usual = np.isfinite(ufunc(*operands))  # Tests compare the special values with SciPy's.
    operands = [x[is_usual] for x in operands]
    exact, floor = exact_values(case.exact, operands), case.floor(*operands) if case.floor else 0
    compiled = tenfuse.jit(lambda *xs: ufunc(*xs), strict=True)
    return [worst(function(*operands), exact, floor) for function in (compiled, ufunc)]


def distribution_errors(key, count):
    """The worst errors of the density and of `cdf`, each compiled and then SciPy's."""
    frozen, cdf = getattr(scipy.stats, key[0])(*key[1:]), DISTRIBUTIONS[key]
    tails = sample([(1e-9, 0.5), (0, 0.5)], np.float64, count // 2, np.random.default_rng(0))
    x = np.unique([frozen.ppf(tails), frozen.isf(tails)])
    if hasattr(frozen, "pmf"):
        exact = {"pmf": lambda k: cdf(k) - cdf(k - 1), "cdf": cdf}
    else:
        exact = {"pdf": lambda x: mp.diff(cdf, x), "cdf": cdf}
    compiled = tenfuse.jit(lambda x, name: getattr(frozen, name)(x), strict=True)
    for name, function in exact.items():
        values = exact_values(function, [x])
        yield from (worst(each, values) for each in (compiled(x, name), getattr(frozen, name)(x)))


def _print_row(name, errors):
    cells = [
        f"{error:.1f}" if error < 100 else f"{error:.0e}".replace("+0", "") for error in errors
    ]
    print(f"| `{name}` |", " | ".join(cells).replace("+", ""), "|", flush=True)


def main(count=2000):
    print("| Function | f32 | f64 | SciPy's f32 | SciPy's f64 |\n" + "|---" * 5 + "|")
    for name in CASES:
        columns = zip(errors(name, np.float32, count), errors(name, np.float64, count))
        _print_row(name, [error for pair in columns for error in pair])
    print("\n| Distribution | Density | SciPy's | `cdf` | SciPy's |\n" + "|---" * 5 + "|")
    for key in DISTRIBUTIONS:
        _print_row(
            f"{key[0]}({', '.join(map(str, key[1:]))})", distribution_errors(key, count // 4)
        )


if __name__ == "__main__":
    main()

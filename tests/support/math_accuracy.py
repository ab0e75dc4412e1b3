"""Measures the CPU math functions against references of higher precision.

`PYTHONPATH=tests python -m support.math_accuracy` prints the table of docs/accuracy.md.
"""

import os
from functools import cache

import mpmath
import numpy as np
import scipy.special
from support.vector_kernels import RUNNABLE, run

from tenfuse.backends.cpu.elementwise import apply
from tenfuse.backends.cpu.vecmath import FUNCTIONS
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, short_name
from tenfuse.ops.elementwise import ELEMENTWISE


def eager(name):
    return getattr(scipy.special if name.startswith("erf") else np, name)


def compiled(name, operands, lanes=16, target="host"):
    return run(lambda *vecs: [apply(name, *vecs)], operands, lanes, RUNNABLE[target])[0]


def spread(dtype, count, random):
    """Numbers of every size, with most where the functions change their methods."""
    info, share = np.finfo(dtype), count // 8
    sizes = [
        2 ** random.uniform(info.minexp - info.nmant, info.maxexp, share),
        2 ** random.uniform(-30, 45, share),
        1 + random.uniform(-1, 1, share) * 2 ** random.uniform(-info.nmant, 0, share),
        random.uniform(0, 1.06 * np.log(info.max), share),
        random.uniform(0, 30, share),
        random.uniform(0, 4, share),
        random.uniform(0, 1, share),
        np.rint(2 ** random.uniform(0, 45, share)) * (np.pi / 2),
    ]
    return (np.concatenate(sizes) * random.choice([-1, 1], 8 * share)).astype(dtype)


def arguments(name, dtype, count):
    random = np.random.default_rng(0)
    x = spread(dtype, count, random)
    if ELEMENTWISE[name].arity == 1:
        return [x]
    y = random.permutation(spread(dtype, count, random))
    if name == "power":  # Results of every size, and whole exponents for negative numbers.
        aimed = random.uniform(-1.06, 1, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
        aimed = np.where(x < 0, np.rint(aimed), aimed)
    else:
        aimed = x * random.uniform(-3, 3, len(x))
    return [x, np.where(random.random(len(x)) < 0.7, aimed, y).astype(dtype)]


def reference(name, *operands):
    """The function in float64 for float32, and in long double or mpmath for float64."""
    if operands[0].dtype == FLOAT32:
        return eager(name)(*(operand.astype(FLOAT64) for operand in operands))
    if not name.startswith("erf"):
        return eager(name)(*(operand.astype(np.longdouble) for operand in operands))
    with mpmath.workprec(80):
        exact = [getattr(mpmath, name)(x) for x in np.clip(operands[0], -30, 30).tolist()]
        return np.array(
            [np.ldexp(np.longdouble(y.man), y.exp) * int(mpmath.sign(y)) for y in exact]
        )


def ulp_errors(actual, exact):
    """Each error in units of the last place; infinite for a wrong NaN, infinity or sign."""
    rounded = exact.astype(actual.dtype)
    spacing = np.spacing(np.minimum(abs(rounded), np.finfo(actual.dtype).max * 0.75))
    errors = np.where(np.isinf(rounded) & (actual == rounded), 0, abs(actual - exact) / spacing)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(exact))] = np.inf
    return np.where(np.isnan(actual) & np.isnan(exact), 0, errors)


@cache
def _problem(name, dtype, count):
    slow_reference = name.startswith("erf") and dtype == FLOAT64
    operands = arguments(name, dtype, count // 20 if slow_reference else count)
    return operands, reference(name, *operands)


@np.errstate(all="ignore")
def worst_error(name, dtype, count, target):
    """The largest error in ulp over `count` arguments, and the arguments that gave it."""
    operands, exact = _problem(name, dtype, count)
    errors = ulp_errors(compiled(name, operands, target=target), exact)
    at = errors.argmax()
    return float(errors[at]), [operand[at] for operand in operands]


def main():
    os.environ.setdefault("TENFUSE_PASSES", "verify")
    targets = sorted(RUNNABLE, reverse=True)
    columns = [(dtype, target) for dtype in (FLOAT32, FLOAT64) for target in targets]
    titles = [f"{short_name(dtype)} {target.removeprefix('x86-64-')}" for dtype, target in columns]
    print("| Function |", " | ".join(titles), "|")
    print("|---" * (1 + len(columns)) + "|")
    for name in FUNCTIONS:
        errors = [worst_error(name, dtype, 1_000_000, target)[0] for dtype, target in columns]
        print(f"| `{name}` |", " | ".join(f"{error:.1f}" for error in errors), "|", flush=True)
        _problem.cache_clear()


if __name__ == "__main__":
    main()

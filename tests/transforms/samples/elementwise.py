"""Elementwise functions. One of two operands is 0-d on each side in turn."""

import math
from dataclasses import replace

import numpy as np
import scipy.special
from support.rule_samples import Uniform, sample

from tenfuse import stop_gradient
from tenfuse.decompositions.basics import apply

SIGNED, POSITIVE = [0.3, -0.55, 0.9], Uniform(0.2, 2)
UNARY = "negative absolute floor ceil trunc rint cbrt exp exp2 expm1 sin cos tan arcsin arccos"
UNARY += " arctan sinh cosh tanh arcsinh arctanh"
BINARY = "add subtract multiply divide remainder fmod floor_divide maximum minimum copysign hypot"
BINARY += " arctan2 logaddexp"


def both_ways(function):
    return lambda x, y: (function(x, y), function(y, x))


def alike(function, *operands):
    """All elementwise functions share one batching rule, which a few samples check."""
    return replace(sample(function, *operands), is_batched=False)


SAMPLES = {
    **{name: alike(getattr(np, name), SIGNED) for name in UNARY.split()},
    **{name: alike(getattr(np, name), POSITIVE) for name in ("sqrt", "log", "log2", "log10")},
    **{name: alike(both_ways(getattr(np, name)), SIGNED, 0.43) for name in BINARY.split()},
    **{name: alike(getattr(scipy.special, name), SIGNED) for name in ("erf", "erfc")},
    "gamma": sample(lambda x: math.gamma(x[1]), SIGNED),
    "lgamma": sample(lambda x: math.lgamma(x[1]), SIGNED),
    "log1p": sample(np.log1p, SIGNED),
    "arccosh": sample(np.arccosh, Uniform(1.2, 3)),
    "power": sample(both_ways(np.power), POSITIVE, 0.43),
    "where": sample(lambda x, y: (np.where(x > 0, x, y), np.where(x > 0, y, x)), SIGNED, ()),
    "multiply_add": sample(lambda *xs: apply("multiply_add", *xs), (3,), (), (3,), is_eager=False),
    "cast": sample(lambda x: x.astype(np.float32), (3,), order=1, tolerance=0.1),
    "beta": sample(scipy.special.beta, POSITIVE, POSITIVE),
    "bitcast": sample(lambda x: x.view(np.int64), (3,), order=0),
    "stopped": sample(lambda x: stop_gradient(x), (3,), order=0),
}

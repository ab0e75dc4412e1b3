"""The methods of Python's `random.Random`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.extents import is_integer
from tenfuse.frontends.numpy.host.sampling.choices import as_length, permutation_of, work_for
from tenfuse.frontends.numpy.host.sampling.drawing import (
    Declined,
    Drawer,
    assume,
    ensure,
    may_overflow,
    numeric,
    real,
    whole,
)
from tenfuse.frontends.numpy.values.unions import is_number, union_of
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number


def _float(drawer: Drawer, method: str, *outside: Any) -> Any:
    """A draw with no parameters, which Python's arithmetic is about to combine with `outside`."""
    if not all(is_number(x) or type(x) is FakeArray for x in outside):
        raise Declined
    return FakeNumber(drawer.draw(method, FLOAT64, ()).value)


def _random(drawer: Drawer, /) -> Any:
    return _float(drawer, "random")


def _uniform(drawer: Drawer, /, a: Any, b: Any) -> Any:
    if not all(is_number(x) or type(x) is FakeArray for x in (a, b)):
        raise Declined
    return a + (b - a) * _random(drawer)


def _normal(method: str, drawer: Drawer, /, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + _float(drawer, method, mu, sigma) * sigma


def _expovariate(drawer: Drawer, /, lambd: Any) -> Any:
    return _float(drawer, "standard_exponential", lambd) / lambd


def _of_floats(method: str, holds: Callable[..., Any], drawer: Drawer, /, *args: Any) -> Any:
    """A draw that is compiled for the parameters for which Python raises no error."""
    kinds = {kind for x in args for kind in union_of(x).types}
    if len(args) != holds.__code__.co_argcount or not kinds <= {int, float}:
        raise Declined
    values = list(map(real, args))
    with np.errstate(all="ignore"):
        are_exact = [abs(x) < 2**53 for x in values]
        for condition in (*are_exact, holds(*values)):
            assume(condition, f"usual parameters for {method}")
    drawn = drawer.draw(method, FLOAT64, (), *values)
    assume(np.isfinite(drawn), "a result that does not overflow")
    return FakeNumber(drawn.value)


def _int(x: Any) -> Any:
    """`operator.index(x)`."""
    if not is_integer(x) or type(x) is FakeArray:
        raise Declined
    x = whole(x)
    return FakeNumber(x.value) if isinstance(x, FakeArray) else int(x)


def _randrange(drawer: Drawer, /, start: Any, stop: Any = None, step: Any = 1) -> Any:
    if type(step) is not int or step == 0 or (stop is None and step != 1):
        raise Declined
    may_overflow()
    start, stop = (0, _int(start)) if stop is None else (_int(start), _int(stop))
    count = stop - start if step == 1 else -((start - stop) // step)
    if type(count) is int and count >= 2**63:
        raise Declined
    ensure(count > 0, ValueError, "empty range for randrange()")
    at = FakeNumber(drawer.draw("randrange", INT64, (), count).value)
    return start + (at if step == 1 else step * at)


def _randint(drawer: Drawer, /, a: Any, b: Any) -> Any:
    may_overflow()
    return _randrange(drawer, a, _int(b) + 1)


def _getrandbits(drawer: Drawer, k: Any, /) -> Any:
    if type(k) is not int or not 0 < k < 64:
        raise Declined
    return FakeNumber(drawer.draw("getrandbits", INT64, (), k).value)


NUMBERS: dict[str, Callable[..., Any]] = {
    "random": _random,
    "uniform": _uniform,
    "gauss": partial(_normal, "gauss"),
    "normalvariate": partial(_normal, "normalvariate"),
    "expovariate": _expovariate,
    "randrange": _randrange,
    "randint": _randint,
    "getrandbits": _getrandbits,
    "gammavariate": partial(_of_floats, "gammavariate", lambda a, b: (a > 0) & (b > 0)),
    "betavariate": partial(_of_floats, "betavariate", lambda a, b: (a > 0) & (b > 0)),
    "lognormvariate": partial(_of_floats, "lognormvariate", lambda mu, sigma: True),
    "paretovariate": partial(_of_floats, "paretovariate", lambda alpha: alpha > 0),
    "weibullvariate": partial(_of_floats, "weibullvariate", lambda alpha, beta: beta > 0),
    "triangular": partial(_of_floats, "triangular", lambda low, high, mode: low != high),
}


# These give the positions of the items that Python picks from a sequence of this `length`.


def _shuffle(drawer: Drawer, length: Any, /) -> Array:
    return permutation_of(drawer, as_length(length))


def _sample(drawer: Drawer, length: Any, /, k: Any) -> Array:
    k = _int(k)
    ensure((k >= 0) & (k <= length), ValueError, "Sample larger than population or is negative")
    count = as_length(k)
    return drawer.draw("sample", INT64, (count,), length, scratch=work_for(length, count))


def _choices(
    drawer: Drawer, length: Any, /, weights: Any = None, *, cum_weights: Any = None, k: Any = 1
) -> Array:
    count = as_length(_int(k))
    if weights is None and cum_weights is None:
        assume(length > 0, "a population with items")
        return drawer.draw("choices", INT64, (count,), length)
    given = numeric(weights if cum_weights is None else cum_weights, "if")
    if given.ndim != 1 or given.itemsize != 8 or not (weights is None or cum_weights is None):
        raise Declined
    holds = number(given.extents[0]) == length
    ensure(holds, ValueError, "The number of weights does not match the population")
    assume(length > 0, "a population with items")
    with np.errstate(all="ignore"):
        sums = real(given) if weights is None else np.cumsum(real(given))
    ensure(~(sums[-1] <= 0), ValueError, "Total of weights must be greater than zero")
    assume(abs(sums) < 2**53, "weights whose sums a float holds exactly")
    return drawer.draw("weighted_choices", INT64, (count,), sums)


POSITIONS: dict[str, Callable[..., Array]] = {
    "shuffle": _shuffle,
    "sample": _sample,
    "choices": _choices,
}

"""NumPy's distributions of single numbers: their parameters, NumPy's checks, and result types."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter as Formal
from inspect import Signature
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array, apply, as_array, cast
from tenfuse.decompositions.extents import common_shape, stretch
from tenfuse.frontends.numpy.host.sampling.drawing import (
    Declined,
    Drawer,
    assume,
    ensure,
    numeric,
    real,
    shape_of,
    whole,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from tenfuse.ir.sizes import Shape, product
from tenfuse.ops.sampling.source import Api
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber, number

_LARGEST_RATE = 2**63 - 1 - 10 * float(np.sqrt(2.0**63))


class _Parameter(NamedTuple):
    name: str
    # Whether values are valid, and the end of the message if they are not.
    holds: Callable[[Any], Any] | None = None
    fault: str = ""
    default: Any = Formal.empty
    convert: Callable[[Any], Any] = real


def _any(name: str, default: Any = Formal.empty) -> _Parameter:
    return _Parameter(name, default=default)


def _not_negative(name: str, default: Any = Formal.empty) -> _Parameter:
    return _Parameter(name, lambda x: ~np.signbit(x) | np.isnan(x), "< 0", default)


def _positive(name: str) -> _Parameter:
    return _Parameter(name, lambda x: ~(x <= 0), "<= 0")


def _count(name: str) -> _Parameter:
    return _Parameter(name, lambda n: n >= 0, "< 0", convert=whole)


_P = _Parameter("p", lambda p: (p >= 0) & (p <= 1), "< 0, p > 1 or p is NaN")
_POSITIVE_P = _Parameter("p", lambda p: (p > 0) & (p <= 1), "<= 0, p > 1 or p contains NaNs")
_LOCATED = _any("loc", 0.0), _not_negative("scale", 1.0)
_REALS: dict[str, tuple[_Parameter, ...]] = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential", "standard_cauchy"), ()),
    **dict.fromkeys(("normal", "laplace", "gumbel", "logistic"), _LOCATED),
    **dict.fromkeys(("exponential", "rayleigh"), _LOCATED[1:]),
    **dict.fromkeys(("chisquare", "standard_t"), (_positive("df"),)),
    **dict.fromkeys(("pareto", "power"), (_positive("a"),)),
    "uniform": (_any("low", 0.0), _any("high", 1.0)),
    "lognormal": (_any("mean", 0.0), _not_negative("sigma", 1.0)),
    "standard_gamma": (_not_negative("shape"),),
    "gamma": (_not_negative("shape"), _LOCATED[1]),
    "beta": (_positive("a"), _positive("b")),
    "f": (_positive("dfnum"), _positive("dfden")),
    "noncentral_chisquare": (_positive("df"), _not_negative("nonc")),
    "noncentral_f": (_positive("dfnum"), _positive("dfden"), _not_negative("nonc")),
    "weibull": (_not_negative("a"),),
    "wald": (_positive("mean"), _positive("scale")),
    "vonmises": (_any("mu"), _not_negative("kappa")),
    "triangular": (_any("left"), _any("mode"), _any("right")),
}
_INTEGERS: dict[str, tuple[_Parameter, ...]] = {
    "poisson": (_Parameter("lam", lambda x: x >= 0, "< 0 or lam is NaN", 1.0),),
    "binomial": (_count("n"), _P),
    "negative_binomial": (_positive("n"), _P),
    "geometric": (_POSITIVE_P,),
    "zipf": (_Parameter("a", lambda a: a > 1, "<= 1 or a is NaN"),),
    "hypergeometric": (_count("ngood"), _count("nbad"), _count("nsample")),
    "logseries": (_Parameter("p", lambda p: (p >= 0) & (p < 1), "< 0, p >= 1 or p is NaN"),),
}
NAMES = {*_REALS, *_INTEGERS}
_NOT_FOR_LEGACY = {"noncentral_f", "hypergeometric", "logseries"}
_TAKE_A_DTYPE = {"random", "standard_normal", "standard_exponential"}


def distribution(name: str, drawer: Drawer, /, *args: Any, **keywords: Any) -> Any:
    parameters, is_legacy = (_REALS | _INTEGERS)[name], drawer.api is Api.LEGACY
    defaults = {x.name: x.default for x in parameters} | {"size": None}
    if name in _TAKE_A_DTYPE and not is_legacy:
        defaults["dtype"] = FLOAT64
    given = _bound(defaults, args, keywords)
    dtype = INT64 if name in _INTEGERS else _dtype(given.get("dtype", FLOAT64), FLOAT32, FLOAT64)
    method = f"{name}_float32" if dtype == FLOAT32 else name
    if (is_legacy and name in _NOT_FOR_LEGACY) or not drawer.has(method, dtype):
        raise Declined
    values = [x.convert(given[x.name]) for x in parameters]
    shape = _shape(given["size"], values)
    with np.errstate(all="ignore"):
        for (what, holds, fault, *_), x in zip(parameters, values):
            if holds:
                ensure(holds(x), ValueError, f"{what} {fault}")
        _check_together(name, is_legacy, *values)
    drawn = _drawn(drawer, method, dtype, shape, *_spread(values, shape))
    return drawn if shape or given["size"] is not None else as_number(drawn)


def _drawn(drawer: Drawer, method: str, dtype: DType, shape: Shape, *values: Any) -> Array:
    """A location and a scale are applied in the graph, where they fuse and have derivatives."""

    def scaled(standard: str, scale: Any, *others: Any) -> Array:
        return apply("multiply", as_array(scale), _drawn(drawer, standard, dtype, shape, *others))

    match method, values:
        case "normal", [loc, scale]:
            return apply("add", as_array(loc), scaled("standard_normal", scale))
        case "uniform", [low, high]:
            width = apply("subtract", as_array(high), as_array(low))
            return apply("add", as_array(low), scaled("random", width))
        case "exponential", [scale]:
            return scaled("standard_exponential", scale)
        case "gamma", [k, scale]:
            return scaled("standard_gamma", scale, k)
    is_in_bulk = method == "random" or (method, drawer.api) == ("standard_normal", Api.LEGACY)
    return drawer.draw(f"{method}s" if shape and is_in_bulk else method, dtype, shape, *values)


def _check_together(name: str, is_legacy: bool, *values: Any) -> None:
    match name, values:
        case "uniform", [low, high]:
            ensure(np.isfinite(high - low), OverflowError, "Range exceeds valid bounds")
            if not is_legacy:
                ensure(~np.signbit(high - low), ValueError, "high - low < 0")
        case "triangular", [left, mode, right]:
            ensure(~(left > mode), ValueError, "left > mode")
            ensure(~(mode > right), ValueError, "mode > right")
            ensure(left != right, ValueError, "left == right")
        case "vonmises", [_, kappa] if is_legacy:
            assume(~(kappa > 1e6), "a kappa for which NumPy's two algorithms agree")
        case "poisson", [lam]:
            ensure(lam <= _LARGEST_RATE, ValueError, "lam value too large")
        case "negative_binomial", [n, p] if not is_legacy:
            rate = (1 - p) / p * (n + 10 * np.sqrt(n))
            holds = ~np.isnan(n) & (p > 0) & ~(rate > _LARGEST_RATE)
            ensure(holds, ValueError, "n is NaN or too large, or p is too small")
        case "hypergeometric", [good, bad, sample]:
            message = "both ngood and nbad must be less than 1000000000"
            ensure((good < 10**9) & (bad < 10**9), ValueError, message)
            ensure(good + bad >= sample, ValueError, "ngood + nbad < nsample")


def _bound(defaults: dict[str, Any], args: Any, keywords: Any) -> dict[str, Any]:
    formals = [Formal(k, Formal.POSITIONAL_OR_KEYWORD, default=x) for k, x in defaults.items()]
    try:
        return defaults | Signature(formals).bind(*args, **keywords).arguments
    except TypeError:
        raise Declined from None


def _dtype(given: Any, *allowed: DType) -> DType:
    try:
        dtype: DType = np.dtype(given)
    except TypeError:
        raise Declined from None
    if dtype not in allowed:
        raise Declined
    return dtype


def _shape(size: Any, values: list[Any]) -> Shape:
    shapes = [x.extents for x in values if isinstance(x, FakeArray)]
    shape = common_shape(shapes) if size is None else shape_of(size)
    if any(len(each) > len(shape) for each in shapes):
        raise Declined
    return shape


def _spread(values: list[Any], shape: Shape) -> list[Any]:
    message = "a parameter of shape {} is not compatible with the output size {}"
    return [stretch(x, shape, message) if x.ndim else x for x in values]


def as_number(drawn: Array) -> FakeNumber:
    """A 0-d draw as Python's bool, int or float."""
    return FakeNumber((cast(drawn, FLOAT64) if drawn.dtype == FLOAT32 else drawn).value)


_INTEGER_DTYPES = (BOOL, INT64, *(np.dtype(f"{k}{n}") for k in "iu" for n in (1, 2, 4)))


def integers(
    drawer: Drawer,
    /,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    if not isinstance(endpoint, bool):
        raise Declined
    kind = _dtype(dtype, *_INTEGER_DTYPES)
    low, high = (0, low) if high is None else (low, high)
    if type(high) is int and not endpoint:  # The open end may lie just past int64.
        high, endpoint = high - 1, True
    low, high = _limits(low, high)
    shape = _shape(size, [low, high])
    # NumPy does not check that its limits fit `size`, nor anything if that is zero.
    pairs = (pair for x in (low, high) for pair in zip(as_array(x).extents[::-1], shape[::-1]))
    if size is not None and any(have not in (1, want) for have, want in pairs):
        raise Declined
    is_empty = size is not None and number(product(shape)) == 0
    least, most = (0, 1) if kind == BOOL else (np.iinfo(kind).min, np.iinfo(kind).max)
    with np.errstate(all="ignore"):
        ensure(is_empty | (low <= high if endpoint else low < high), ValueError, "low >= high")
        last = high if endpoint else high - 1
    if kind != INT64:
        ensure(is_empty | (low >= least), ValueError, f"low is out of bounds for {kind}")
        ensure(is_empty | (last <= most), ValueError, f"high is out of bounds for {kind}")
    drawn = between(drawer, kind, shape, *_spread([low, last], shape))
    if shape or size is not None:
        return drawn
    return as_number(drawn) if dtype is int or dtype is bool else FakeScalar.holding(drawn.value)


def between(drawer: Drawer, dtype: DType, shape: Shape, low: Any, last: Any) -> Array:
    is_in_bulk = shape and not (as_array(low).ndim or as_array(last).ndim)
    return drawer.draw("many_integers" if is_in_bulk else "integers", dtype, shape, low, last)


def _limits(*given: Any) -> list[Any]:
    """NumPy truncates single floats."""
    limits = [numeric(x, "iuf") for x in given]
    if any(x.ndim for x in limits):
        return list(map(whole, limits))
    as_int = current_context().evaluator.call
    return [whole(as_int(int, x) if x.dtype.kind == "f" else x) for x in limits]


def randint(
    drawer: Drawer, /, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Any:
    return integers(drawer, low, high, size, dtype)


def rand(drawer: Drawer, /, *extents: Any) -> Any:
    return distribution("random", drawer, extents or None)


def randn(drawer: Drawer, /, *extents: Any) -> Any:
    return distribution("standard_normal", drawer, extents or None)

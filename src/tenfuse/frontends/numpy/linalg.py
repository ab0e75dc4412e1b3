"""What is known of `np.linalg`, which runs on the host: derivatives, and sizes that data sets."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, full
from tenfuse.decompositions.extents import bind
from tenfuse.decompositions.slicing import span
from tenfuse.fake.array import FakeArray
from tenfuse.frontends.numpy import host
from tenfuse.frontends.numpy.custom import with_pullback
from tenfuse.ir.dtypes import part_dtype
from tenfuse.ir.sizes import minimum


def host_call(label: str, function: Any, args: Any, keywords: Any) -> Any:
    """A call of a library function, with its derivative if that is known."""
    if label == "numpy.linalg.lstsq":
        return _least_squares(*args, **keywords)
    if label not in _PULLBACKS:
        return host.by_trial(label, function, args, keywords)
    named = inspect.signature(function).bind(*args, **keywords).arguments
    upper, arrays = named.pop("upper", False), [as_array(each) for each in named.values()]
    if any(array.dtype.kind == "c" for array in arrays):
        return host.by_trial(label, function, args, keywords)
    if upper:
        return host_call(label, function, [arrays[0].mT], {}).mT.copy()
    return with_pullback(
        label, lambda *given: host.by_trial(label, function, given, {}), _PULLBACKS[label], arrays
    )


def _least_squares(a: Any, b: Any, rcond: Any = None) -> Any:
    """NumPy gives no residuals unless `a` is tall and of full rank."""
    a, b = as_array(a), as_array(b)
    types = np.linalg.lstsq(np.ones((1,) * a.ndim, a.dtype), np.ones((1,) * b.ndim, b.dtype))
    zero, real_zero = types[0].dtype.type(0), part_dtype(types[0].dtype).type(0)
    columns = b.extents[1:] or (1,)

    def lstsq(a: Any, b: Any, rcond: Any) -> Any:
        x, residuals, rank, singular = np.linalg.lstsq(a, b, rcond)
        return x, np.resize(residuals, b.shape[1:] or 1), np.int64(residuals.size), rank, singular

    def rule(*_: Any) -> Any:
        x, singular = full((a.extents[1], *b.extents[1:]), zero), (minimum(*a.extents),)
        integers = full((), 0)[()], full((), types[2])[()]
        return x, full(columns, real_zero), *integers, full(singular, real_zero)

    x, residuals, count, rank, singular = host.by_rule(lstsq, rule, (), a, b, rcond)
    return x, span(residuals, 0, 0, bind(count, 0, columns[0])), rank, singular


def _solved(a: Any, b: Any) -> Any:
    return host_call("numpy.linalg.solve", np.linalg.solve, (a, b), {})


def _inverse(a: Any) -> Any:
    return host_call("numpy.linalg.inv", np.linalg.inv, (a,), {})


def _summed_to(adjoint: Any, array: FakeArray) -> Any:
    """Undoes the broadcasting of `array` over a batch."""
    adjoint = adjoint.sum(axis=tuple(range(adjoint.ndim - array.ndim)))
    return adjoint.sum(axis=tuple(k for k, n in enumerate(array.extents) if n == 1), keepdims=True)


def _solve(seed: Any, x: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        seed, x = seed[..., None], x[..., None]
    of_b = _solved(a.mT, seed)
    return _summed_to(-(of_b @ x.mT), a), _summed_to(of_b[..., 0] if b.ndim == 1 else of_b, b)


def _cholesky(seed: Any, factor: Any, a: Any) -> Any:
    """NumPy reads only the lower triangle of `a`, so the whole adjoint goes there."""

    def halved_triangle(matrix: Any) -> Any:
        return (np.tril(matrix) + np.tril(matrix, -1)) / 2

    inner = _solved(factor.mT, halved_triangle(factor.mT @ np.tril(seed)))
    outer = _solved(factor.mT, inner.mT)
    return halved_triangle(outer + outer.mT)


_PULLBACKS: dict[str, Callable[..., Any]] = {
    "numpy.linalg.solve": _solve,
    "numpy.linalg.cholesky": _cholesky,
    "numpy.linalg.inv": lambda seed, inverse, a: -(inverse.mT @ seed @ inverse.mT),
    "numpy.linalg.det": lambda seed, det, a: (seed * det)[..., None, None] * _inverse(a).mT,
    "numpy.linalg.slogdet": lambda seeds, _, a: seeds[1][..., None, None] * _inverse(a).mT,
}

"""Calls of linear algebra: which are native, and the derivatives of those that have one."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import lapack
from tenfuse.decompositions.basics import as_array
from tenfuse.decompositions.regions import branch
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient, with_pullback
from tenfuse.frontends.numpy.host import library_calls, rare_calls
from tenfuse.frontends.numpy.values import wrappers
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.tracing.array import FakeArray


def host_call(label: str, function: Any, args: Any, keywords: Any) -> Any:
    """A call of a library function, with its derivative if that is known."""
    if label in lapack.FUNCTIONS or label in rare_calls.FUNCTIONS:
        args, keywords = current_context().lists.as_operands((args, keywords))
    if label.startswith("numpy.linalg.") and (
        meaning := wrappers.meaning(function, args, keywords)
    ):
        return meaning()
    if label not in _PULLBACKS:
        return _result(label, function, *args, **keywords)
    named = inspect.signature(function).bind(*args, **keywords).arguments
    upper, arrays = named.pop("upper", False), [as_array(each) for each in named.values()]
    if any(array.dtype.kind == "c" for array in arrays):
        return _result(label, function, *args, **keywords)
    if upper:
        forward = partial(_result, label, function, upper=True)
        return with_pullback(label, forward, lambda *x: _cholesky(*(y.mT for y in x)).mT, arrays)
    return with_pullback(label, partial(_result, label, function), _PULLBACKS[label], arrays)


def _result(label: str, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """By a routine, if one takes these arguments, and else by a host call."""
    on_host = partial(library_calls.by_trial, label, function, args, keywords)
    rarely = rare_calls.FUNCTIONS.get(label)
    native = partial(rarely, on_host) if rarely else lapack.FUNCTIONS.get(label)
    if native and _binds(native, args, keywords):
        with suppress(UnsupportedError):
            return native(*args, **keywords)
    return on_host()


def _binds(function: Callable[..., Any], args: Any, keywords: Any) -> bool:
    with suppress(TypeError):
        return bool(inspect.signature(function).bind(*args, **keywords))
    return False


def _solved(a: Any, b: Any) -> Any:
    return host_call("numpy.linalg.solve", np.linalg.solve, (a, b), {})


def _called(name: str, a: Any) -> Any:
    return host_call(f"numpy.linalg.{name}", getattr(np.linalg, name), (a,), {})


def _summed_to(adjoint: Any, array: FakeArray) -> Any:
    """Undoes the broadcasting of `array` over a batch."""
    adjoint = adjoint.sum(axis=tuple(range(adjoint.ndim - array.ndim)))
    return adjoint.sum(axis=tuple(k for k, n in enumerate(array.extents) if n == 1), keepdims=True)


def _is_finite(matrices: Any) -> Any:
    return np.isfinite(matrices).all((-2, -1), keepdims=True)


def _or_identity(keeps: Any, matrices: Any) -> Any:
    return np.where(keeps, matrices, _diagonal(matrices))


def _diagonal(matrices: Any) -> Any:
    places = np.cumsum(np.ones_like(matrices, int, shape=matrices.shape[-1:]))
    return places[:, None] == places


def _if_used(seed: Any, matrices: Any) -> Any:
    """The matrices, with a harmless one for each that is not finite and has a seed of zeros."""
    return _or_identity(_is_finite(matrices) | (seed != 0).any((-2, -1), keepdims=True), matrices)


def _solve(seed: Any, x: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        seed, x = seed[..., None], x[..., None]
    # A matrix that is broadcast over the batch counts as used if any of its seeds is nonzero.
    of_b = _solved(_if_used(_summed_to(abs(seed).sum((-2, -1), keepdims=True), a), a).mT, seed)
    x = np.where(np.isfinite(x) | (seed != 0).any(-2, keepdims=True), x, 0)
    return _summed_to(-(of_b @ x.mT), a), _summed_to(of_b[..., 0] if b.ndim == 1 else of_b, b)


def _inv(seed: Any, inverse: Any, a: Any) -> Any:
    turned = _if_used(seed, inverse).mT
    return -(turned @ seed @ turned)


def _cholesky(seed: Any, factor: Any, a: Any) -> Any:
    """NumPy reads only the lower triangle of `a`, so the whole adjoint goes there."""

    def halved_triangle(matrix: Any) -> Any:
        return (np.tril(matrix) + np.tril(matrix, -1)) / 2

    factor = _if_used(seed, factor)
    inner = _solved(factor.mT, halved_triangle(factor.mT @ np.tril(seed)))
    outer = _solved(factor.mT, inner.mT)
    return halved_triangle(outer + outer.mT)


def _slogdet(seeds: Any, results: Any, a: Any) -> Any:
    """A singular matrix has no slope, but it may be one that the loss leaves out."""
    seed, is_regular = (x[..., None, None] for x in (seeds[1], np.isfinite(results[1])))
    slope = seed * _called("inv", _or_identity(is_regular, a)).mT
    return np.where(is_regular | (seed == 0), slope, np.nan)


def _det(seed: Any, det: Any, a: Any) -> Any:
    seed = seed[..., None, None]
    return seed * _cofactors(_if_used(seed, a), stop_gradient(det))


def _cofactors(a: Any, det: Any) -> Any:
    """The derivative of `det`: from the inverse if there is one, and else from the slower SVD."""

    def cofactors(a: Any, det: Any) -> Any:
        det = det[..., None, None]
        is_regular = np.isfinite(det) & (abs(det) >= np.finfo(det.dtype).tiny)
        usual = det * _called("inv", _or_identity(is_regular, a)).mT
        is_usual = is_regular & _is_finite(usual)

        def by_singular_values() -> list[Any]:
            sign, u, values, vh = _singular_values(a)
            others = np.where(_diagonal(a), 1, values[..., None, :]).prod(-1)
            return [np.where(is_usual, usual, sign * (u * others[..., None, :]) @ vh)]

        return branch(is_usual.all(), lambda: [usual], by_singular_values)[0]

    def pullback(seed: Any, _: Any, a: Any, det: Any) -> Any:
        return _curvature(_if_used(seed, a), seed), None

    return with_pullback("numpy.linalg.det", cofactors, pullback, (a, det))


def _singular_values(a: Any) -> Any:
    """`(det(u @ vh), u, values, vh)` of the SVD. The determinant is NaN if `a` is not finite."""
    u, values, vh = _called("svd", _or_identity(_is_finite(a), a))
    sign = np.sign(_called("det", u @ vh))[..., None, None]
    return np.where(_is_finite(a), sign, np.nan), u, values, vh


def _curvature(a: Any, direction: Any) -> Any:
    """The second derivative of `det` along `direction`.

    The formula with an inverse loses all its digits near a singular matrix. The formula for a
    diagonal matrix needs only the products of all singular values but two, so the SVD is used.
    """

    def curvature(a: Any, direction: Any) -> Any:
        (sign, u, values, vh), same = _singular_values(a), _diagonal(a)
        others = np.where(same[:, None] | same, 1, values[..., None, None, :]).prod(-1)
        others, turned = np.where(same, 0, others), u.mT @ direction @ vh.mT
        along = (others * turned.diagonal(0, -2, -1)[..., None, :]).sum(-1, keepdims=True)
        return sign * u @ np.where(same, along, -others * turned.mT) @ vh

    def pullback(seed: Any, _: Any, a: Any, direction: Any) -> Any:
        det = _called("det", a)[..., None, None]
        inverse = np.where(det != 0, _called("inv", _or_identity(det != 0, a)), np.nan)
        g, k = inverse @ direction, inverse @ seed
        of_g, of_k, of_both = (np.linalg.trace(x)[..., None, None] for x in (g, k, g @ k))
        terms = (g @ k + k @ g - of_k * g - of_g * k) @ inverse + (of_g * of_k - of_both) * inverse
        return det * terms.mT, _curvature(a, seed)

    return with_pullback("numpy.linalg.det", curvature, pullback, (a, direction))


_PULLBACKS: dict[str, Callable[..., Any]] = {
    "numpy.linalg.solve": _solve,
    "numpy.linalg.cholesky": _cholesky,
    "numpy.linalg.inv": _inv,
    "numpy.linalg.det": _det,
    "numpy.linalg.slogdet": _slogdet,
}

"""Rules for sparse solves. The adjoint of `x = solve(a, b)` is a solve by the adjoint of `a`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check, primitive
from tenfuse.frontends.numpy.host.differentiable.entries import (
    Entries,
    entries_of,
    fetched,
    joined,
)
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    fixed_shape,
    insist,
    is_constant,
    positions,
    pulled_back,
    rule,
    twin_of,
    with_rule,
)
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.ops import HostCall

_HOME = "scipy.sparse"
_CG_TOLERANCE = 1e-11
_CANCELLED = 1e-6  # A sum counts as zero up to this share of its terms' sizes.


class _Solver:
    """What a run calls. It keeps its last matrix's factors, since a time loop reuses them."""

    def __init__(self, shape: tuple[int, int], method: str) -> None:
        self._shape, self._method = shape, method
        self._last: tuple[list[Any], Callable[[Any], Any]] | None = None

    def __call__(self, *operands: Any) -> list[Any]:
        *entries, b = operands
        if not b.any():
            return [np.zeros_like(b)]
        last = self._last
        if last is None or not all(map(np.array_equal, entries, last[0])):
            last = self._last = [x.copy() for x in entries], self._prepared(*entries)
        return [last[1](b)]

    def _prepared(self, rows: Any, columns: Any, data: Any) -> Callable[[Any], Any]:
        sparse, linalg = map(importlib.import_module, (_HOME, f"{_HOME}.linalg"))
        matrix = sparse.csc_matrix((data, (rows, columns)), self._shape)
        matrix.eliminate_zeros()

        def factored(**settings: Any) -> Callable[[Any], Any]:
            try:
                return linalg.splu(matrix, **settings).solve  # type: ignore[no-any-return]
            except RuntimeError:  # The matrix is singular.
                return lambda b: np.full_like(b, np.nan)

        def iterated(b: Any) -> Any:
            x, info = linalg.cg(matrix, b, rtol=max(_CG_TOLERANCE, 10 * np.finfo(b.dtype).eps))
            return factored()(b) if info else x

        if self._method == "triangular":
            return factored(permc_spec="NATURAL", diag_pivot_thresh=0)
        return iterated if self._method == "cg" else factored()

    def __reduce__(self) -> Any:
        return _Solver, (self._shape, self._method)


def _solved(a: Entries, b: Array, method: str, x: Any = None) -> Array:
    """The solution, with its derivative. `x` is the library's, if it has been asked already."""
    if x is None:
        dtype = np.result_type(a.data.dtype, b.dtype)
        a, b = a.holding(cast(a.data, dtype)), cast(b, dtype)
        op = HostCall("sparse_solve", _Solver(a.shape, method), (b.value.type,), is_pure=True)
        x = primitive(op, *a[1:], b)
    shape = a.shape

    def pullback(seed: Array, x: Array, rows: Array, columns: Array, data: Array, b: Array) -> Any:
        a = Entries(shape, rows, columns, data)
        of_b = _solved(a.T.holding(data.conj()), seed, method)
        (of_data,) = pulled_back(lambda data: a.holding(data).times(x), [data], -of_b)
        return None, None, of_data, _like(b, of_b).reshape(b.shape)

    return with_rule(x, pullback, *a[1:], b)


def _like(primal: Array, adjoint: Array) -> Array:
    return adjoint if primal.dtype.kind == "c" else adjoint.real


@rule(_HOME, "spsolve")
def _spsolve(plain: Plain, /, A: Any, b: Any, *_: Any, **__: Any) -> Array:
    return _solved(entries_of(A), as_array(getattr(b, "array", b)), "lu", plain())


@rule(_HOME, "spsolve_triangular")
def _triangular(
    plain: Plain, /, A: Any, b: Any, lower: bool = True, *, unit_diagonal: bool = False
) -> Array:
    a = entries_of(A)
    below = a.rows - a.columns if lower else a.columns - a.rows
    _require_zero(a.only(below < 0))
    a, along = a.only(below >= unit_diagonal), positions(a.shape[0])
    ones = Entries.of(a.shape, along, along, cast(1, a.data.dtype))
    a = joined(a.shape, [a, ones]) if unit_diagonal else a
    return _solved(a, as_array(b), "triangular", plain())


def _require_zero(rest: Entries) -> None:
    """SciPy does not ignore the other triangle. Entries there may cancel, as in `a - triu(a)`."""
    probe = 2 + np.sin(positions(rest.shape[1]))
    allowed = _CANCELLED * rest.holding(abs(rest.data)).times(probe)
    message = "spsolve_triangular has no derivative, as its matrix is not triangular"
    check(~(abs(rest.times(probe)) > allowed), ValueError, message)


def _iterative(method: str) -> Callable[..., Any]:
    def solve(plain: Plain, /, A: Any, b: Any, *_: Any, **settings: Any) -> Any:
        a, (x, info) = entries_of(A), plain()
        if "shift" in settings:  # Of `minres`.
            along = positions(a.shape[0])
            shift = cast(settings["shift"], a.data.dtype)
            a = joined(a.shape, [a, Entries.of(a.shape, along, along, -shift)])

        def if_converged(seed: Array, _: Array, x: Array, info: Any) -> Any:
            message = "an iterative solve has no derivative, as it has not converged (info={})"
            check(as_array(info == 0), RuntimeError, message, info)
            return seed, None

        x = _solved(a, as_array(b), method, x)
        return with_rule(x, if_converged, x, info), info

    return solve


rule(_HOME, "cg")(_iterative("cg"))
rule(_HOME, "bicg bicgstab cgs gmres lgmres gcrotmk minres qmr tfqmr")(_iterative("lu"))


@rule(_HOME, "splu factorized", always=True)
def _factorised(plain: Plain, /, A: Any, *_: Any, **__: Any) -> Any:
    a = entries_of(A)
    return attach(plain(), a)


@rule("SuperLU", "solve")
@rule("builtin_function_or_method", "__call__")
def _by_factors(plain: Plain, lu: OpaqueObject, /, rhs: Any, trans: str = "N") -> Array:
    b = as_array(rhs)
    if a := twin_of(lu):
        a = a if trans == "N" else a.T.holding(a.data.conj() if trans == "H" else a.data)
        return _solved(a, b, "lu", plain())
    # The matrix itself is gone, but its factors serve as well.
    insist(trans == "N" and is_constant(lu) and hasattr(_factors(lu.sample), "perm_r"))
    x, n = plain(), fixed_shape(b)[0]

    def pullback(seed: Array, _: Array, b: Array, *factors: Any) -> Any:
        rows, lower, upper, columns = (Entries((n, n), *each) for each in factors)
        seed = columns.T.times(seed)
        for factor in (upper, lower):
            seed = _solved(factor.T.holding(factor.data.conj()), seed, "triangular")
        return _like(b, rows.T.times(seed)), *[None] * len(factors)

    return with_rule(x, pullback, b, *(fetched(lu, (n, n), part)[1:] for part in _PARTS))


def _factors(lu: Any) -> Any:
    return getattr(lu, "__self__", lu)


def _permutation(order: Any) -> Any:
    entries = np.ones(len(order), np.float32), (order, np.arange(len(order)))
    return importlib.import_module(_HOME).coo_matrix(entries)


# `rows @ a @ columns` is `lower @ upper`.
_PARTS = (
    lambda lu: _permutation(_factors(lu).perm_r),
    lambda lu: _factors(lu).L,
    lambda lu: _factors(lu).U,
    lambda lu: _permutation(_factors(lu).perm_c).T,
)

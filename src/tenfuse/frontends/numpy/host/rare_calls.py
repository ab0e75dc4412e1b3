"""Linear algebra that is native but for rare data, for which it calls the library after all.

SciPy warns of matrices that are nearly singular, in words that differ from version to version.
Each function takes the host call, and then the arguments of the program's call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_INVERTED_ORDER
from tenfuse.decompositions.basics import Array, cast, check
from tenfuse.decompositions.lapack import factors, spectra
from tenfuse.decompositions.lapack.gufuncs import common_dtype, expect, gufunc, operand
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.variants import Variant
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.sizes import provably_le
from tenfuse.tracing.number import FakeNumber

_HostCall = Callable[[], Any]
_GENERAL, _POSITIVE = (None, "gen", "general"), ("pos", "positive definite")
_SYMMETRIC = ("sym", "symmetric", *_POSITIVE)
# The share of 1 / eps that a condition number may reach, since SciPy's is only an estimate.
_CONDITION_MARGIN = 0.01


def _either(is_usual: Array, native: Any, on_host: _HostCall) -> Any:
    choose = current_context().evaluator.choose
    return choose(FakeNumber(is_usual.value), lambda: native, lambda: on_host())


def _eigenvalues(native: Callable[[Any], Any], on_host: _HostCall, a: Any) -> Any:
    """Assumes the dtype that the host call's contract has. Breaking that contract corrects both.

    If the correction is wrong too, as it may be from trip to trip, the results become variants.
    """
    a, context = operand(a, 2), current_context()
    expect(a.extents[-2] == a.extents[-1])  # So no trial of the host call can fail.
    if a.dtype.kind == "c" or not spectra.EIGENVALUES_MAY_BE_REAL:
        return native(a)
    plan, line, results = context.inputs.plan, context.locate(), native(cast(a, FLOAT64))
    are_real = (next(iter(leaves(results))).imag == 0).all()

    def typed(x: Array, is_real: bool) -> Array:
        dtype = np.result_type(common_dtype(a), np.float32 if is_real else np.complex64)
        return (x.real if is_real else x).astype(dtype, copy=False)

    def correct() -> None:
        on_host()

    if line in plan.limited and not plan.frozen:
        tag, either = FakeNumber(cast(are_real, INT64).value), "a real or a complex array"
        return map_leaves(
            lambda x: Variant(tag, (typed(x, False), typed(x, True)), either), results
        )
    with context.scratch():
        is_real = next(iter(leaves(on_host()))).dtype.kind == "f"
    is_nested = bool(context.undo_log.savepoints)
    if not (is_nested and any(site.source == line for site in plan.outcomes)):
        _either(are_real == is_real, None, correct)
    check(
        are_real == is_real, UnsupportedError, "the dtype of these eigenvalues depends on the data"
    )
    return map_leaves(lambda x: typed(x, is_real), results)


def _lu_factor(on_host: _HostCall, *args: Any, **keywords: Any) -> Any:
    lu, pivots = factors.lu_factor(*args, **keywords)
    return _either((np.diagonal(lu, 0, -2, -1) != 0).all(), (lu, pivots), on_host)


def _lstsq(
    on_host: _HostCall,
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    """For one right-hand side, the residues are a scalar, or empty if the rank is deficient.

    The rank is assumed to be full. Once a run has shown otherwise, they are a variant.
    """
    a, b, context = operand(a, 2), operand(b, 1), current_context()
    expect(lapack_driver in (None, "gelsd", "gelss") and not (overwrite_a or overwrite_b))
    expect(a.ndim == 2 and b.ndim == 1 and a.extents[0] == b.extents[0])
    (rows, columns), dtype = a.extents, factors.lapack_dtype(a, b)
    expect(provably_le(1, columns) and not provably_le(rows, columns))
    factors.require_finite(check_finite, a, b)
    limit = np.finfo(dtype).eps if cond is None else cond
    x, sums, rank, values = spectra.lstsq(cast(a, dtype), cast(b, dtype), limit)
    has_residues = (rank == a.shape[1]) & (a.shape[0] > a.shape[1])
    residues: Any = sums.sum()
    if context.locate() in context.inputs.plan.limited and not context.inputs.plan.frozen:
        options, tag = (x[:0].copy(), residues), FakeNumber(cast(has_residues, INT64).value)
        residues = Variant(tag, options, "a scalar or an empty array")
    else:
        check(has_residues, UnsupportedError, "the shape of these residues depends on the rank")
    return x, residues, FakeNumber(cast(rank, INT64).value), values


def _small(a: Any, assume_a: Any) -> Array:
    a = operand(a, 2)
    rows, columns = a.extents[-2:]
    expect(isinstance(rows, int) and rows <= MAX_INVERTED_ORDER and rows == columns)
    expect(assume_a is None or type(assume_a) is str)
    expect(assume_a in _GENERAL or (assume_a in _SYMMETRIC and a.dtype.kind != "c"))
    return a


def _scipys_result(a: Array, b: Array | None) -> Any:
    """A real result for such operands, since its dtype and layout depend on SciPy's version."""
    import scipy.linalg

    factors.lapack_dtype(*(x for x in (a, b) if x is not None))
    matrix = np.array([[1, 1], [0, 1]], a.dtype)
    if b is None:
        return scipy.linalg.inv(matrix)
    return scipy.linalg.solve(matrix, np.ones((2, 2)[: b.ndim], b.dtype))


@np.errstate(all="ignore")
def _if_well_conditioned(
    on_host: _HostCall, a: Array, b: Array | None, assume_a: Any, lower: bool
) -> Any:
    """The solution for `b`, or with none the inverse."""
    like, is_usual = _scipys_result(a, b), np.isfinite(a).all()
    a = cast(a, np.result_type(common_dtype(a), FLOAT64))
    if assume_a in _SYMMETRIC:
        a = np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    if assume_a in _POSITIVE:
        is_usual &= np.isfinite(gufunc("cholesky_lo", a)[0]).all()
    (x,) = gufunc("inv", a)
    condition = abs(a).sum((-2, -1)) * abs(x).sum((-2, -1))
    is_usual &= (condition < _CONDITION_MARGIN / np.finfo(like.dtype).eps).all()
    if b is not None:
        (x,) = gufunc("solve", a, b[:, None] if b.ndim == 1 else b)
        x = x[..., 0] if b.ndim == 1 else x
    x = cast(x, like.dtype)
    x = x.mT.copy().mT if np.isfortran(like) else x.copy()
    return _either(is_usual & np.isfinite(x).all(), x, on_host)


def _solve(
    on_host: _HostCall,
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = _small(a, assume_a), operand(b, 1)
    expect(b.extents[-2 if b.ndim > 1 else 0] == a.extents[-1])
    expect(not (overwrite_a or overwrite_b or transposed))
    # SciPy divides by a lone element as it is, whatever it is told to assume.
    expect(a.extents[-1] > 1 or (a.ndim == 2 and common_dtype(a, b) == a.dtype == b.dtype))
    return _if_well_conditioned(on_host, a, b, assume_a, bool(lower))


def _inv(on_host: _HostCall, a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    expect(not overwrite_a)
    return _if_well_conditioned(on_host, _small(a, None), None, None, False)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "numpy.linalg.eig": partial(_eigenvalues, spectra.eig),
    "numpy.linalg.eigvals": partial(_eigenvalues, spectra.eigvals),
    "scipy.linalg.lu_factor": _lu_factor,
    "scipy.linalg.lstsq": _lstsq,
    "scipy.linalg.solve": _solve,
    "scipy.linalg.inv": _inv,
}

"""Library functions that, under a derivative, are written as formulas over other calls."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions import register_decomposition, special_matrices
from tenfuse.decompositions.basics import Array, check
from tenfuse.decompositions.extents import bind
from tenfuse.decompositions.lapack.derivatives.matrices import dagger, inexact
from tenfuse.decompositions.lapack.gufuncs import expect, operand
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.scipy_rules.calls import scipy_call
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.sizes import Size, maximum, provably_le
from tenfuse.tracing.number import number


def _spaces(a: Any, rcond: Any, full_matrices: bool) -> tuple[Array, Array, Size]:
    """The left and the right singular vectors, and the rank."""
    expect(current_context().transformations and (a := operand(a, 2)).ndim == 2)
    u, values, vh = scipy_call("svd", a, full_matrices=full_matrices)
    if rcond is None:
        rcond = float(np.finfo(values.dtype).eps) * number(maximum(*a.extents))
    rank = np.count_nonzero(values > values.max(initial=0) * rcond)
    return u, dagger(vh), bind(rank, 0, values.extents[0])


def _orth(A: Any, rcond: Any = None) -> Array:
    u, _, rank = _spaces(A, rcond, full_matrices=False)
    return span(u, 1, 0, rank)


def _null_space(A: Any, rcond: Any = None) -> Array:
    _, v, rank = _spaces(A, rcond, full_matrices=True)
    return span(v, 1, rank, v.extents[1] - rank)


@register_decomposition(np.roots)
def _roots(p: Any) -> Any:
    """NumPy's own source strips the zeros at either end, which would drop their derivatives."""
    context, p = current_context(), operand(p, 1)
    expect(context.transformations and p.ndim == 1 and provably_le(2, p.extents[0]))
    message = "np.roots has no derivative where the first or the last coefficient is zero"
    check((p[0] != 0) & (p[-1] != 0), UnsupportedError, message)
    return context.evaluator.call(np.linalg.eigvals, special_matrices.companion(inexact(p)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "scipy.linalg.orth": _orth,
    "scipy.linalg.null_space": _null_space,
}

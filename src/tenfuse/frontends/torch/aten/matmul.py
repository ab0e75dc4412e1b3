"""Matrix products."""

from typing import Any

from tenfuse.decompositions.basics import Array, widened
from tenfuse.frontends.torch.aten.conventions import aten, converted


@aten("mm.default bmm.default mv dot")
def product(a: Array, b: Array) -> Array:
    return widened(a) @ widened(b)


def _add_scaled(addend: Array, term: Array, beta: Any, alpha: Any) -> Array:
    """A `beta` of zero drops the addend, with any NaN in it."""
    if alpha != 1:
        term = term * converted(alpha, term.dtype)
    if beta == 0:
        return term
    return term + (widened(addend) if beta == 1 else widened(addend) * converted(beta, term.dtype))


@aten("addmm.default baddbmm.default addmv")
def add_product(addend: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    return _add_scaled(addend, product(a, b), beta, alpha)


@aten("addbmm")
def add_products(addend: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    return _add_scaled(addend, product(a, b).sum(0), beta, alpha)

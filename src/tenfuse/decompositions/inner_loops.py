"""Ufuncs that are left to their library's own inner loop, which compiled code calls directly."""

import numpy as np

from tenfuse.decompositions.basics import Array, check, routine
from tenfuse.errors import UnsupportedError
from tenfuse.ops.ufunc_loops import UfuncLoop
from tenfuse.runtime import externs
from tenfuse.tracing.dispatch import name_of

_OF_DISTRIBUTIONS = ("_pdf", "_pmf", "_cdf", "_sf", "_ppf", "_isf")


def inner_loop(ufunc: np.ufunc, *operands: Array) -> list[Array]:
    """`ufunc` of operands that have the dtypes of one of its loops, and one shape unless 0-d."""
    (module, _, name), dtypes = name_of(ufunc).rpartition("."), [x.dtype for x in operands]
    types = next((t for t in ufunc.types if [*map(np.dtype, t[: ufunc.nin])] == dtypes), "")
    # The private ufuncs behind `scipy.stats` raise Boost's errors as Python's.
    op = UfuncLoop(module, name, types, may_raise=name.endswith(_OF_DISTRIBUTIONS))
    if ufunc.signature or not all(map(externs.exists, op.externs)):
        raise UnsupportedError(f"{op.label} has no loop that compiled code can call")
    results = routine(op, *operands)
    if op.may_raise:
        check(results.pop(), UnsupportedError, f"{op.label} raised an exception")
    return results

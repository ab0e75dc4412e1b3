"""Solves and factorisations, by the routines of `tenfuse.ops.linalg`.

`FUNCTIONS` has them by their public names. Each raises `UnsupportedError`, before it records
anything, for a call that is better left to the library: so bad input gets the library's own error.
"""

from collections.abc import Callable
from typing import Any

from tenfuse.decompositions import special_matrices
from tenfuse.decompositions.lapack import banded, definite, factors, solves, spectra

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"numpy.linalg.{f.__name__}": f for f in (*solves.FUNCTIONS, *spectra.FUNCTIONS)},
    **{f"scipy.linalg.{f.__name__}": f for f in (*factors.FUNCTIONS, *definite.FUNCTIONS)},
    **{f"scipy.linalg.{f.__name__}": f for f in special_matrices.FUNCTIONS},
    "scipy.linalg.solve_banded": banded.solve_banded,
    **{f"scipy.linalg.lapack.{name}": f for name, f in banded.ROUTINES.items()},
}

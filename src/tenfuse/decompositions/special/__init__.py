"""Special functions on float64, which SciPy's, PyTorch's and Python's share.

Each is a few approximations with a `where` between them, so it fuses and has derivatives.
"""

from tenfuse.decompositions.special import distributions, scipy_functions, scipy_ufuncs  # noqa: F401

"""The registry, and composite operators written once for all front ends.

A decomposition is a plain function of fake arrays, written with NumPy calls and the steps in
`basics`. Each family has a file, which registers its functions when it is imported.
"""

from tenfuse.decompositions import (  # noqa: F401
    bits,
    correlation,
    creation,
    differences,
    distances,
    distinct,
    einsum,
    extrema,
    fourier,
    histograms,
    indexing,
    integers,
    joining,
    linalg,
    matrices,
    membership,
    memory,
    operators,
    pointwise,
    polynomials,
    products,
    reductions,
    searching,
    selection,
    shapes,
    sorting,
    special,
    statistics,
)
from tenfuse.decompositions.registry import (
    Table,
    core_decompositions,
    get_decompositions,
    register_decomposition,
    remove_decompositions,
)

__all__ = [
    "Table",
    "core_decompositions",
    "get_decompositions",
    "register_decomposition",
    "remove_decompositions",
]

"""The derivatives of the ufuncs in `scipy.special`, by the ufuncs' names.

A fused function that is in no table is differentiated as it is computed.
"""

from tenfuse.decompositions.special.slopes import (  # noqa: F401
    bessel,
    elementary,
    elliptic,
    gamma,
    integrals,
    polynomials,
    probabilities,
)

"""The derivatives of `scipy.linalg`, by public name.

A rule takes a call's result and then its arguments. It gives that result with a derivative, or
raises `UnsupportedError`. Any part that it returns as it was has no derivative.
"""

from tenfuse.decompositions.lapack.derivatives.rules import Rule
from tenfuse.frontends.numpy.host.scipy_rules import banded, equations, factors, solves

RULES: dict[str, Rule] = {
    f"scipy.linalg.{name}": rule
    for family in (banded, equations, factors, solves)
    for name, rule in family.RULES.items()
}

"""Math functions on float32 and float64 as inline vector code, within 4 ulp.

On one target, a function gives the same bits at every lane count.
"""

from collections.abc import Callable

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.error_function import erf, erfc
from tenfuse.backends.cpu.vecmath.exponential import cosh, exp, exp2, expm1, sinh, tanh
from tenfuse.backends.cpu.vecmath.logarithm import (
    arccosh,
    arcsinh,
    arctanh,
    log,
    log1p,
    log2,
    log10,
)
from tenfuse.backends.cpu.vecmath.powers import cbrt, hypot, power
from tenfuse.backends.cpu.vecmath.trigonometry import (
    arccos,
    arcsin,
    arctan,
    arctan2,
    cos,
    sin,
    tan,
)

FUNCTIONS: dict[str, Callable[..., Vec]] = {
    function.__name__: function
    for family in (
        (exp, exp2, expm1, sinh, cosh, tanh),
        (log, log2, log10, log1p, arcsinh, arccosh, arctanh),
        (sin, cos, tan, arcsin, arccos, arctan, arctan2),
        (power, cbrt, hypot, erf, erfc),
    )
    for function in family
}

"""The primitives, a file for each family."""

from tenfuse.ops.attention import Attention
from tenfuse.ops.complex_parts import Parts
from tenfuse.ops.control import Bind, Branch, Loop
from tenfuse.ops.convolution import Convolution, WinogradTransform
from tenfuse.ops.creation import Constant, Empty, Iota
from tenfuse.ops.derivatives import Accumulate, Basis, Custom, MatMulNoNan, MulNoNan, StopGradient
from tenfuse.ops.effects import Check, HostCall
from tenfuse.ops.elementwise import ELEMENTWISE, Bitcast, Cast, Elementwise
from tenfuse.ops.fourier import Fourier
from tenfuse.ops.movement import Gather, Scatter, Update, View
from tenfuse.ops.open_arrays import Length
from tenfuse.ops.reduction import ArgSort, Contraction, MatMul, Reduce, Scan
from tenfuse.ops.routines import Routine
from tenfuse.ops.sparse import SparseProduct
from tenfuse.ops.with_slopes import WithSlopes

__all__ = [
    "ELEMENTWISE",
    "Accumulate",
    "ArgSort",
    "Attention",
    "Basis",
    "Bind",
    "Bitcast",
    "Branch",
    "Cast",
    "Check",
    "Constant",
    "Contraction",
    "Convolution",
    "Custom",
    "Elementwise",
    "Empty",
    "Fourier",
    "Gather",
    "HostCall",
    "Iota",
    "Length",
    "Loop",
    "MatMul",
    "MatMulNoNan",
    "MulNoNan",
    "Parts",
    "Reduce",
    "Routine",
    "Scan",
    "Scatter",
    "SparseProduct",
    "StopGradient",
    "Update",
    "View",
    "WinogradTransform",
    "WithSlopes",
]

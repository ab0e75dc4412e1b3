"""The stored operator set. Files that exist depend on every name here, and on what it means.

A primitive may gain a setting whose default keeps its old meaning. For any other change, raise
`VERSION`, and have `restore_graph` translate the older form.
"""

from typing import NamedTuple

from tenfuse import ops
from tenfuse.ir.graph import Primitive
from tenfuse.ops import linalg
from tenfuse.ops.attention import Attention
from tenfuse.ops.bits import PackBits
from tenfuse.ops.calls import Call
from tenfuse.ops.convolution import WinogradTransform
from tenfuse.ops.sampling.draws import Draw
from tenfuse.ops.searching import Compress, Nonzero, RepeatedPlaces, SearchSorted
from tenfuse.ops.sorting import Partition, Select, Sort
from tenfuse.ops.ufunc_loops import UfuncLoop

VERSION = 1


class StoredOperator(NamedTuple):
    """`settings` lists the stored names of the primitive's fields, in the order of the fields."""

    primitive: type[Primitive]
    settings: str = ""


OPERATORS = {
    "argsort": StoredOperator(ops.ArgSort),
    "attention": StoredOperator(Attention, "scale horizon allows_empty hides_nan"),
    "banded_factors": StoredOperator(linalg.BandedFactors, "dtype lower upper"),
    "banded_solve": StoredOperator(linalg.BandedSolve, "dtype lower upper"),
    "bind": StoredOperator(ops.Bind, "symbol"),
    "bitcast": StoredOperator(ops.Bitcast, "dtype"),
    "branch": StoredOperator(ops.Branch, "results"),
    "cast": StoredOperator(ops.Cast, "dtype"),
    "check": StoredOperator(ops.Check, "error message"),
    "constant": StoredOperator(ops.Constant, "type data"),
    "convolution": StoredOperator(ops.Convolution, "stride dilation"),
    "elementwise": StoredOperator(ops.Elementwise, "function"),
    "empty": StoredOperator(ops.Empty, "type"),
    "fourier": StoredOperator(ops.Fourier, "function length axis norm"),
    "gather": StoredOperator(ops.Gather),
    "gufunc": StoredOperator(linalg.Gufunc, "dtype function is_verbatim"),
    "host_call": StoredOperator(ops.HostCall, "label function results is_plain is_pure"),
    "iota": StoredOperator(ops.Iota, "shape value"),
    "lapack": StoredOperator(linalg.Lapack, "dtype function flags lower upper is_numpys"),
    "length": StoredOperator(ops.Length),
    "loop": StoredOperator(ops.Loop, "counter trips"),
    "matmul": StoredOperator(ops.MatMul),
    "mix": StoredOperator(WinogradTransform, "matrix axes"),
    "nonzero": StoredOperator(Nonzero, "count"),
    "packbits": StoredOperator(PackBits, "bitorder"),
    "parts": StoredOperator(ops.Parts),
    "reduce": StoredOperator(ops.Reduce, "combine axes"),
    "repeated_places": StoredOperator(RepeatedPlaces, "count"),
    "scan": StoredOperator(ops.Scan, "combine axis"),
    "scatter": StoredOperator(ops.Scatter, "window combine"),
    "searchsorted": StoredOperator(SearchSorted, "side"),
    "sparse_product": StoredOperator(ops.SparseProduct, "form rows"),
    "ufunc_loop": StoredOperator(UfuncLoop, "module function types may_raise"),
    "update": StoredOperator(ops.Update, "window"),
    "view": StoredOperator(ops.View, "window"),
}

# A stored graph holds none of these. They are rewritten away earlier, or made only later.
NEVER_STORED = (
    Compress,
    Partition,
    Select,
    Sort,
    Call,
    Draw,  # Like a host call, it needs an object of the running process.
    ops.Accumulate,
    ops.Basis,
    ops.Custom,
    ops.StopGradient,
    ops.WithSlopes,
    ops.MulNoNan,
    ops.MatMulNoNan,
)

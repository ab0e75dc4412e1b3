"""The stored operator set. Files that exist depend on every name here, and on what it means.

A primitive may gain a setting whose default keeps its old meaning. For any other change, raise
`VERSION`, and have `restore_graph` translate the older form.
"""

from typing import NamedTuple

from tenfuse import ops
from tenfuse.ir.graph import Primitive
from tenfuse.ops.attention import Attention
from tenfuse.ops.convolution import WinogradTransform

VERSION = 1


class Form(NamedTuple):
    """`settings` lists the stored names of the primitive's fields, in the order of the fields."""

    primitive: type[Primitive]
    settings: str = ""


FORMS = {
    "argsort": Form(ops.ArgSort),
    "attention": Form(Attention, "scale horizon allows_empty hides_nan"),
    "bind": Form(ops.Bind, "symbol"),
    "bitcast": Form(ops.Bitcast, "dtype"),
    "branch": Form(ops.Branch, "results"),
    "cast": Form(ops.Cast, "dtype"),
    "check": Form(ops.Check, "error message"),
    "constant": Form(ops.Constant, "type data"),
    "convolution": Form(ops.Convolution, "stride dilation"),
    "elementwise": Form(ops.Elementwise, "function"),
    "empty": Form(ops.Empty, "type"),
    "fourier": Form(ops.Fourier, "function length axis norm"),
    "gather": Form(ops.Gather),
    "host_call": Form(ops.HostCall, "label function results is_plain"),
    "iota": Form(ops.Iota, "shape value"),
    "loop": Form(ops.Loop, "counter trips"),
    "matmul": Form(ops.MatMul),
    "mix": Form(WinogradTransform, "matrix axes"),
    "reduce": Form(ops.Reduce, "combine axes"),
    "scan": Form(ops.Scan, "combine axis"),
    "scatter": Form(ops.Scatter, "window combine"),
    "update": Form(ops.Update, "window"),
    "view": Form(ops.View, "window"),
}

# Optimisation leaves none of these.
NEVER_STORED = (ops.Accumulate, ops.Custom, ops.StopGradient, ops.MulNoNan, ops.MatMulNoNan)

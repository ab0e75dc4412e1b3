"""What ONNX's operators compute, in NumPy calls on fake arrays. Each family has a file.

A rule takes the node's inputs by position, with None for one that is left out, and its attributes
by name. It returns an array, a list for a sequence, or a tuple of these.
"""

from tenfuse.frontends.onnx.operators import (  # noqa: F401
    attention,
    control,
    convolution,
    detection,
    indexing,
    movement,
    networks,
    pointwise,
    quantisation,
    recurrent,
    reductions,
    resizing,
    signals,
)

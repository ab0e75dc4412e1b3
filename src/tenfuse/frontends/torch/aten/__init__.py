"""What ATen's operators compute, in NumPy calls on fake arrays. Each family has a file.

A rule takes the operator's arguments, with fake arrays for tensors and NumPy's dtypes for
PyTorch's. Its result is converted to the dtype that PyTorch gives, and a single number fills the
whole result. Views, in-place forms and `out=` forms need no rules.
"""

from tenfuse.frontends.torch.aten import (  # noqa: F401
    attention,
    borrowed,
    convolution,
    data_dependent,
    distances,
    embedding_bag,
    fourier,
    indexing,
    linalg,
    loops,
    matmul,
    movement,
    pointwise,
    random,
    reductions,
    resampling,
    sorting,
    special,
)

borrowed.borrow()

"""PyTorch's dtypes as the graph's."""

import torch

from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import SUPPORTED, DType

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in SUPPORTED}
_NUMPY_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _NUMPY_DTYPES:
        raise UnsupportedError(f"tensors of {dtype} are not supported")
    return _NUMPY_DTYPES[dtype]

"""Runs a program's kernels on an NVIDIA GPU, through the driver alone."""

from tenfuse.runtime.cuda.executor import CudaExecutor
from tenfuse.runtime.cuda.pinning import pinned

__all__ = ["CudaExecutor", "pinned"]

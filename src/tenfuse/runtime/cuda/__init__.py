"""Runs a program's kernels on an NVIDIA GPU, through the driver alone."""

from tenfuse.runtime.cuda.executor import Executor
from tenfuse.runtime.cuda.pinning import pinned

__all__ = ["Executor", "pinned"]

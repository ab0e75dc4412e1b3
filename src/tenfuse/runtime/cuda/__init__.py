"""Runs a program's kernels on an NVIDIA GPU, through the driver alone."""

from tenfuse.runtime.cuda.executor import Executor

__all__ = ["Executor"]

"""Solves and factorisations: kernels for small matrices, and calls of LAPACK for the rest."""

from tenfuse.backends.cpu.routines.linalg import banded, libraries  # noqa: F401

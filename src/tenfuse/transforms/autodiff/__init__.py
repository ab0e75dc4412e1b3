"""Derivatives, as transformations from graph to graph.

A graph may use values and symbols from around it, which count as constants. It writes nothing.
"""

from tenfuse.transforms.autodiff.forward import jvp
from tenfuse.transforms.autodiff.residuals import detach
from tenfuse.transforms.autodiff.reverse import sweeps, vjp

__all__ = ["detach", "jvp", "sweeps", "vjp"]

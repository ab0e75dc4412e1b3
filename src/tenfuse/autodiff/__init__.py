"""Derivatives, as transformations from graph to graph.

A graph may use values and symbols from around it, which count as constants. It writes nothing.
"""

from tenfuse.autodiff.builder import is_repeatable
from tenfuse.autodiff.forward import jvp
from tenfuse.autodiff.reverse import vjp

__all__ = ["is_repeatable", "jvp", "vjp"]

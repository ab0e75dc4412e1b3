"""Batching, as a transformation from graph to graph.

A graph may use values and symbols from around it, which all items share. It writes nothing.
"""

from tenfuse.transforms.batching.program import batch
from tenfuse.transforms.batching.variation import has_visible_effects

__all__ = ["batch", "has_visible_effects"]

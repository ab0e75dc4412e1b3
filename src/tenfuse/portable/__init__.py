"""The graph as an engine file stores it: JSON, in an operator set with a version of its own."""

from tenfuse.portable.files import graph_in, strides_of
from tenfuse.portable.graphs import graph_of, restore_graph, store_graph

__all__ = ["graph_in", "graph_of", "restore_graph", "store_graph", "strides_of"]

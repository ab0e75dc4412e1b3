"""Does at build time all that depends on weights alone. Each step gives an ordinary graph."""

from tenfuse.ir.graph import Graph
from tenfuse.ops import Constant, Contraction
from tenfuse.schedule.machine import Machine
from tenfuse.weights.folding import fold_weights
from tenfuse.weights.layers import join_layers
from tenfuse.weights.packing import pack_weights
from tenfuse.weights.winograd import use_winograd

__all__ = ["freeze", "freeze_for_cpu"]


def freeze(graph: Graph) -> Graph:
    """An optimised graph with its weights computed, and its layers' scales folded into them."""
    return join_layers(fold_weights(graph)) if _has_layers(graph) else graph


def freeze_for_cpu(graph: Graph, machine: Machine, winograd: bool) -> Graph:
    """Also in the forms that `machine` reads fastest. They may have been packed for another."""
    if not _has_layers(graph):
        return graph
    graph = freeze(graph)
    return pack_weights(use_winograd(graph, machine) if winograd else graph, machine)


def _has_layers(graph: Graph) -> bool:
    ops = [node.op for node in graph.walk()]
    has_arrays = any(isinstance(op, Constant) and op.type.shape for op in ops)
    return has_arrays and any(isinstance(op, Contraction) for op in ops)

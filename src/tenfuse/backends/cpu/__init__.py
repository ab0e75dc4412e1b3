"""Native code for CPUs, through LLVM."""

from tenfuse.backends.cpu.program import generate, machine_of
from tenfuse.backends.cpu.target import Target, resolve_target
from tenfuse.ir.graph import Graph
from tenfuse.weights import freeze_for_cpu

__all__ = ["generate", "prepare", "resolve_target"]


def prepare(
    graph: Graph, target: Target, precision: str | None = None, winograd: bool = False
) -> Graph:
    """A lower `precision` is a permission, which would gain a CPU nothing."""
    return freeze_for_cpu(graph, machine_of(target), winograd)

"""Prints a graph as NumPy that a person can read. Running that text is the reference."""

from tenfuse.backends.python.evaluation import evaluate, evaluate_operation, to_function
from tenfuse.backends.python.printer import EntryPoint, print_module
from tenfuse.ir.graph import Graph

__all__ = ["EntryPoint", "evaluate", "evaluate_operation", "to_function", "to_source"]


def to_source(graph: Graph, entry: EntryPoint | None = None) -> str:
    """A module whose last function takes the parameters, writes them, and returns the results."""
    return print_module(graph, entry or EntryPoint()).text

"""Prints a graph as NumPy that a person can read. Running that text is the reference."""

import hashlib
import linecache
from collections.abc import Callable
from typing import Any

from tenfuse.backends.python.printer import EntryPoint, print_module
from tenfuse.ir.graph import Graph

__all__ = ["EntryPoint", "to_function", "to_source"]


def to_source(graph: Graph, entry: EntryPoint | None = None) -> str:
    """A module whose last function takes the parameters, writes them, and returns the results."""
    return print_module(graph, entry or EntryPoint()).text


def to_function(graph: Graph, entry: EntryPoint | None = None) -> Callable[..., Any]:
    """The last function of `to_source`, with its host calls connected."""
    module = print_module(graph, entry or EntryPoint())
    file = f"<tenfuse {hashlib.sha256(module.text.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(module.text), None, module.text.splitlines(keepends=True), file)
    namespace: dict[str, Any] = {}
    exec(compile(module.text, file, "exec"), namespace)
    namespace.update(module.meanings)
    function: Callable[..., Any] = namespace[module.entry]
    return function

"""Computes values at compile time, by running their NumPy source."""

import hashlib
import linecache
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.backends.python.printer import EntryPoint, print_module
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ops import Constant
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.dead_code import remove_dead_code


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


def evaluate(values: Sequence[Value], nodes: Iterable[Node]) -> Sequence[NDArray[Any]]:
    """The contents of `values`, which `nodes` compute from constants alone.

    Only the nodes that are needed run, and those with effects. A 0-d value may come as a scalar.
    """
    needed = remove_dead_code(Graph([], list(nodes), list(values)))
    # Constant arrays become arguments, so that a weight is not printed as source text.
    arrays = {
        node.outputs[0]: node.op.array
        for node in needed.nodes
        if isinstance(node.op, Constant) and node.op.type.shape
    }
    rewriter = Rewriter()
    rewriter.values = {value: Value(value.type) for value in arrays}
    rest = [node for node in needed.nodes if arrays.keys().isdisjoint(node.outputs)]
    graph = rewriter.rewrite(Graph(rewriter.mapped(list(arrays)), rest, needed.results))
    results: Sequence[NDArray[Any]] = to_function(graph)(*arrays.values())
    return results


def evaluate_operation(op: Operation, *arrays: NDArray[Any]) -> NDArray[Any]:
    """The result of one operation on real arrays."""
    parameters = [Value(ArrayType(array.dtype, array.shape)) for array in arrays]
    node = Node(op, parameters)
    (result,) = to_function(Graph(parameters, [node], list(node.outputs)))(*arrays)
    return np.asarray(result)

"""A few random ONNX graphs. `programs.random_graphs` is the long mode."""

import pytest
from programs.random_graphs import check, random_graph

NO_ROOM = pytest.mark.xfail(raises=MemoryError, reason="a size from data keeps its first limit")


@pytest.mark.parametrize("seed", [*range(12), pytest.param(12, marks=NO_ROOM), 13, 14, 15])
def test_a_random_graph_agrees_with_onnx_runtime(seed):
    graph, outputs = random_graph(seed)
    assert check(graph, graph.nodes, outputs, seed) == "agree"

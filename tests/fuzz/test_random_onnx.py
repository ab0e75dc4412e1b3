"""A few random ONNX graphs. `fuzz.random_onnx` is the long mode."""

import pytest
from fuzz.random_onnx import check, random_graph


@pytest.mark.parametrize("seed", [*range(16), 1360, 2252])
def test_a_random_graph_agrees_with_onnx_runtime(seed):
    graph, outputs = random_graph(seed)
    assert check(graph, graph.nodes, outputs, seed) == "agree"

import numpy as np
import torch

import tenfuse
from tenfuse import cache
from tenfuse.driver.compiler import compile_graph
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ops import Constant, Elementwise


def scaling(weights):
    x = Value(ArrayType(weights.dtype, weights.shape), name="x")
    constant = Node(Constant.sharing(weights), [])
    product = Node(Elementwise("multiply"), [x, *constant.outputs])
    return Graph([x], [constant, product], list(product.outputs))


def test_weights_are_aligned_and_stay_out_of_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    first = np.arange(1e6)
    second = first.copy()
    second[12345] = -1
    for weights in (first, first, second):
        engine = compile_graph(scaling(weights))
        assert np.array_equal(engine(np.ones(10**6)), weights)
        assert engine.program.constants[0].ctypes.data % 4096 == 0
    assert sum(entry.stat().st_size for entry in cache.directory().iterdir()) < 100_000


def test_a_saved_graph_does_not_follow_a_weight_that_changes_after_the_build(tmp_path):
    weights, x = torch.arange(512.0 * 512).reshape(512, 512), torch.ones(512)
    engine, expected = tenfuse.build(lambda x: x * weights[3], x), weights[3].clone()
    weights.zero_()
    engine.save(tmp_path / "a")
    assert np.array_equal(tenfuse.load(tmp_path / "a", target="host")(x), expected)

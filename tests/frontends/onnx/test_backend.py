"""ONNX's standard backend interface."""

import numpy as np
from onnx import helper
from support.onnx_checks import normal, parsed

from tenfuse import onnx_backend

# Shapes are computed as tensors, as exporters write them.
ENCODER = """g (int64[batch, length] ids) => (float[batch, length, 8] y, int64[2] shape) {
    shape = Shape(ids)
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    length = Gather(shape, one)
    steps = Range(zero, length, one)
    tokens = Gather(table, ids)
    places = Gather(table, steps)
    x = Add(tokens, places)
    by_head = Constant<value_ints = [2, 4]>()
    split = Concat<axis = 0>(shape, by_head)
    heads = Reshape(x, split)
    q = Transpose<perm = [0, 2, 1, 3]>(heads)
    k = Transpose<perm = [0, 2, 3, 1]>(heads)
    scores = MatMul(q, k)
    weights = Softmax(scores)
    mixed = MatMul(weights, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Constant<value_ints = [0, 0, -1]>()
    rows = Reshape(back, joined)
    y = LayerNormalization(rows, scale)
}"""


def encoder():
    return parsed(ENCODER, table=normal(40, 8), scale=normal(8))


def ids(*shape):
    return np.random.default_rng(0).integers(40, size=shape)


def test_the_backend_has_onnxs_interface():
    x, node = normal(3), helper.make_node("Sub", ["a", "b"], ["c"])
    assert np.array_equal(onnx_backend.run_node(node, [x, 2 * x]).c, -x)
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("TPU")
    y, shape = onnx_backend.run_model(encoder(), {"ids": ids(1, 3)})
    assert y.shape == (1, 3, 8) and shape.tolist() == [1, 3]


def test_the_backend_lays_a_table_over_the_core_one():
    model = parsed("g (float[3] x) => (float[3] y) { r = Relu(x) y = Neg(r) }")
    prepared = onnx_backend.prepare(model, decompositions={"onnx.Relu": lambda x: x * 2})
    assert np.array_equal(prepared.run(normal(3)).y, -2 * normal(3))

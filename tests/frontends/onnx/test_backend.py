"""ONNX's standard backend interface."""

import numpy as np
from onnx import helper
from support.onnx_checks import encoder, normal, parsed, token_ids

from tenfuse import onnx_backend


def test_the_backend_has_onnxs_interface():
    x, node = normal(3), helper.make_node("Sub", ["a", "b"], ["c"])
    assert np.array_equal(onnx_backend.run_node(node, [x, 2 * x]).c, -x)
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("TPU")
    y, shape = onnx_backend.run_model(encoder(), {"ids": token_ids(1, 3)})
    assert y.shape == (1, 3, 8) and shape.tolist() == [1, 3]


def test_the_backend_lays_a_table_over_the_core_one():
    model = parsed("g (float[3] x) => (float[3] y) { r = Relu(x) y = Neg(r) }")
    prepared = onnx_backend.prepare(model, decompositions={"onnx.Relu": lambda x: x * 2})
    assert np.array_equal(prepared.run(normal(3)).y, -2 * normal(3))

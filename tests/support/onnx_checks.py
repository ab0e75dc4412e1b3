"""Small ONNX models from their text form, and ONNX Runtime as their reference."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser


def parsed(graph, opset=18, imports="", **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{imports}]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def assert_agrees(engine, model, *calls):
    """Each call is a tuple of inputs."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for call in calls:
        inputs = {each.name: np.asarray(x) for each, x in zip(session.get_inputs(), call)}
        results = engine.flat_call(**inputs)
        for got, want in zip(results, session.run(None, inputs), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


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


def token_ids(*shape):
    return np.random.default_rng(0).integers(40, size=shape)

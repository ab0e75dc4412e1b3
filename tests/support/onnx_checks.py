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

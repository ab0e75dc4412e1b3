"""ONNX's own node tests, run through `tenfuse.onnx_backend`."""

import warnings
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tenfuse import UnsupportedError, onnx_backend

ORDINARY = {
    getattr(TensorProto, name)
    for name in """BOOL FLOAT16 BFLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64
    UINT8 UINT16 UINT32 UINT64""".split()  # noqa: SIM905
}
RANDOM = ("Bernoulli", "Multinomial", "Random")


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def is_counted(case):
    """Whether the test is deterministic, and on ordinary numeric tensors."""
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    is_random = any(node.op_type.startswith(RANDOM) for node in graph.node) or (
        "training_dropout" in case.name and "zero_ratio" not in case.name
    )
    return types <= ORDINARY and not is_random


def operator_of(case):
    """The operator under test. An expanded test has only its definition's nodes."""
    whole = cases().get(case.name.partition("_expanded")[0], case)
    return whole.model.graph.node[-1].op_type


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def outcome(case):
    """The status, one of pass, refused and wrong, and the reason. A crash counts as wrong."""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            results = prepared.run(plain(list(inputs)))
            Runner.assert_similar_outputs(plain(list(expected)), results, case.rtol, case.atol)
    except UnsupportedError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "pass", ""

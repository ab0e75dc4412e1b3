"""Opsets, attributes, functions and the user's decompositions."""

import numpy as np
import onnx
import pytest
from onnx import helper, version_converter
from support.onnx_checks import assert_agrees, normal, parsed

import tenfuse
from tenfuse import UnsupportedError, onnx_backend

# In opset 11, where axes and splits are attributes, and Softmax flattens its input.
OLDEST = """g (float[1, 2, 6, 6] x) => (float[1, 2, 3, 3] y, float[2, 1] z) {
    c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
    a, b = Split<axis = 1, split = [2, 2]>(c)
    y = Softmax<axis = 2>(a)
    total = ReduceSum<axes = [2, 3], keepdims = 0>(b)
    row = Squeeze<axes = [0]>(total)
    z = Unsqueeze<axes = [1]>(row)
}"""


@pytest.mark.parametrize("opset", [11, 13, 18, onnx.defs.onnx_opset_version()])
def test_each_opset_keeps_its_own_meanings(opset):
    oldest = parsed(OLDEST, 11, w=normal(4, 2, 3, 3))
    engine = tenfuse.build(version_converter.convert_version(oldest, opset))
    assert_agrees(engine, oldest, (normal(1, 2, 6, 6),))


def test_a_form_from_before_opset_11_is_refused():
    model = parsed("g (float[3] x) => (float[3] y) { y = Add<broadcast = 1>(x, x) }", 6)
    with pytest.raises(UnsupportedError, match=r"onnx\.Add as it was before opset 11"):
        tenfuse.build(model)


def test_a_mismatch_names_the_node_and_both_shapes():
    model = parsed("g (float[2, 3] x, float[4] z) => (float[2, 3] y) { [joint] y = Add(x, z) }")
    with pytest.raises(ValueError, match=r"onnx\.Add, node 'joint'.*\(2, ?3\).*\(4,\)"):
        tenfuse.build(model)


def test_one_decomposition_makes_a_custom_node_compile():
    graph = "g (float[n] x) => (float[n] y) { y = acme.Snake<alpha = 2.0>(x) }"
    model, table, x = parsed(graph, imports=', "acme" : 1'), {}, normal(9)

    @tenfuse.register_decomposition("acme.Snake", table)
    def snake(x, alpha=1.0):
        return x + np.sin(alpha * x) ** 2 / alpha

    engine = tenfuse.build(model, decompositions=table)
    np.testing.assert_allclose(engine(x), snake(x, 2), rtol=1e-5)
    assert {"sin", "add"} <= set(engine.kernels[0].operators)
    with pytest.raises(UnsupportedError, match=r"acme\.Snake"):
        tenfuse.build(model)


def test_a_table_replaces_a_standard_operator_for_one_build():
    model, x = parsed("g (float[4] x) => (float[4] y) { y = Relu(x) }"), normal(4)
    table = tenfuse.core_decompositions()
    tenfuse.remove_decompositions(table, "onnx.Relu")
    with pytest.raises(UnsupportedError, match=r"onnx\.Relu"):
        tenfuse.build(model, decompositions=table)
    tenfuse.register_decomposition("onnx.Relu", table)(lambda x: abs(x))
    assert np.array_equal(tenfuse.build(model, decompositions=table)(x), abs(x))
    assert np.array_equal(tenfuse.build(model)(x), np.maximum(x, 0))


def test_a_models_own_functions_are_inlined():
    model = parsed(
        """g (float[5] x) => (float[5] y) { a = own.Leak<slope = 0.5>(x)  y = own.Leak(a) }
        <domain: "own", opset_import: ["" : 18]>
        Leak <slope: float = 0.25> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }""",
        imports=', "own" : 1',
    )
    x = normal(5)
    assert np.array_equal(tenfuse.build(model)(x), np.where(x < 0, x / 8, x))


def test_an_attribute_that_no_rule_reads_is_refused():
    with pytest.raises(UnsupportedError, match="the attribute gain=2"):
        onnx_backend.run_node(helper.make_node("Relu", ["x"], ["y"], gain=2), [normal(2)])

"""The corners of single operators' meanings."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_checks import assert_agrees, normal, parsed

import tenfuse


@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_constant_exponent_gives_what_any_other_would(exponent):
    graph = "g (float[5] x) => (float[5] y) { y = Pow(x, e) }"
    model, x = parsed(graph, e=np.array(exponent, "f4")), np.array([-np.inf, -1, -0.0, 0, 4], "f4")
    assert_agrees(tenfuse.build(model), model, (x,))


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_ends_in_a_state_of_zeros(op, gates):
    model = parsed(
        f"""g (float[3, 2, 1] x, int32[2] n, float[1, 2, 2] h) => (float[1, 2, 2] last) {{
            y, last = {op}<hidden_size = 2>(x, w, r, , n, h)
        }}""",
        w=normal(1, 2 * gates, 1),
        r=normal(1, 2 * gates, 2),
    )
    call = normal(3, 2, 1), np.array([0, 2], "i4"), normal(1, 2, 2)
    assert_agrees(tenfuse.build(model), model, call)


@pytest.mark.parametrize("length", ["12", "n"])
@pytest.mark.parametrize("scale", [1 / 3, 0.8, 5 / 3])
def test_a_scale_is_the_fraction_that_was_meant(scale, length):
    model = parsed(
        f"""g (float[{length}] x) => (float[m] y) {{
            y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)
        }}""",
        s=np.array([scale], "f4"),
    )
    assert_agrees(tenfuse.build(model), model, (normal(12),))


def test_a_stride_longer_than_the_kernel_crops_nothing():
    graph = """g (float[1, 1, 8] x) => (float[1, 1, n] y) {
        y = %s<auto_pad = "SAME_UPPER", strides = [4]>(x, w)
    }"""
    x, w = normal(1, 1, 8), np.ones((1, 1, 1), "f4")
    assert np.array_equal(tenfuse.build(parsed(graph % "Conv", w=w))(x), x[..., ::4])
    spread = tenfuse.build(parsed(graph % "ConvTranspose", w=w))(x)
    assert np.array_equal(spread, np.kron(x, [1, 0, 0, 0]))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_negative_power_of_an_integer_truncates(dtype):
    model = parsed(f"g ({dtype}[5, 1] x, int64[5] n) => ({dtype}[5, 5] y) {{ y = Pow(x, n) }}")
    x, n = np.array([[-3], [-1], [1], [2], [7]], dtype), np.array([-3, -2, -1, 0, 3])
    engine = tenfuse.build(model)
    assert_agrees(engine, model, (x, n))
    assert engine(x * 0, np.full(5, 2**32)).tolist() == [[0] * 5] * 5


def test_an_empty_attribute_of_axes_squeezes_all():
    model = parsed("g (float[1, 3, 1] x) => (float[3] y) { y = Squeeze(x) }", 11)
    axes = helper.make_attribute("axes", [], attr_type=onnx.AttributeProto.INTS)
    model.graph.node[0].attribute.append(axes)
    assert_agrees(tenfuse.build(model), model, (normal(1, 3, 1),))


@pytest.mark.parametrize(
    ("kind", "n"), [("int64", [2**24 + 1, 2**40, -3, 3]), ("double", [2**24 + 1, 2, -3, 3])]
)
def test_an_exponent_is_not_rounded_to_the_type_of_the_base(kind, n):
    model = parsed(f"g (float[4] x, {kind}[4] n) => (float[4] y) {{ y = Pow(x, n) }}")
    y = tenfuse.build(model)(np.float32([-1, -1, -2, -0.0]), np.array(n, kind))
    assert y.tobytes() == np.float32([-1, 1, -0.125, -0.0]).tobytes()

import numpy as np
import onnx
import pytest
from onnx import helper, version_converter
from support.onnx_checks import assert_agrees, normal, parsed

import tenfuse
from tenfuse import Dim, UnsupportedError, fake, onnx_backend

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


def test_one_engine_serves_symbolic_dimensions_also_once_saved(tmp_path):
    engine = tenfuse.build(encoder())
    assert repr(engine.inputs[0].shape) == "(batch, length)"
    engine.save(tmp_path / "a")
    calls = [(ids(*shape),) for shape in [(1, 1), (3, 17), (2, 40)]]
    assert_agrees(tenfuse.load(tmp_path / "a"), encoder(), *calls)


def test_examples_fix_or_bound_symbolic_dimensions():
    engine = tenfuse.build(encoder(), ids=fake((2, Dim("n", 4, 9)), np.int64))
    assert_agrees(engine, encoder(), (ids(2, 4),), (ids(2, 9),))
    with pytest.raises(ValueError, match="with n from 4 to 9"):
        engine(ids(2, 10))
    y, _ = tenfuse.infer(encoder(), fake((10**6, 40), np.int64))
    assert (y.shape, y.dtype) == ((10**6, 40, 8), np.float32)
    with pytest.raises(ValueError, match=r"'ids' must be int64 of shape \(batch, length\)"):
        tenfuse.build(encoder(), ids(3))


def test_convolution_pooling_and_resizing_take_symbolic_sizes():
    model = parsed(
        """g (float[n, 2, h, v] x) => (float[n, 3, a, b] y) {
            c = Conv<auto_pad = "SAME_UPPER", strides = [2, 1]>(x, w)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(c)
            scales = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>()
            y = Resize<mode = "linear">(p, , scales)
        }""",
        w=normal(3, 2, 3, 3),
    )
    assert_agrees(tenfuse.build(model), model, (normal(1, 2, 4, 4),), (normal(2, 2, 13, 19),))


def test_an_input_that_decides_a_shape_is_compiled_in_and_checked():
    model = parsed("g (float[6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")
    with pytest.raises(UnsupportedError, match="depends on the contents of the input 'to'"):
        tenfuse.build(model)
    engine, prepared = tenfuse.build(model, to=np.array([2, 3])), onnx_backend.prepare(model)
    assert engine(normal(6), np.array([2, 3])).shape == (2, 3)
    with pytest.raises(ValueError, match=r"was compiled in as \[2, 3\]"):
        engine(normal(6), np.array([3, 2]))
    for shape in [(2, 3), (3, 2)]:
        assert prepared.run([normal(6), np.array(shape)])["y"].shape == shape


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


def test_a_symbolic_length_is_scaled_as_a_fixed_one_is():
    graph = 'g (float[1, n] x) => (float[1, m] y) { y = Resize<mode = "linear">(x, , s) }'
    model = parsed(graph, s=np.array([1, 1.3], "f4"))
    calls = [(np.arange(n, dtype="f4")[None],) for n in (10, 90)]
    assert_agrees(tenfuse.build(model), model, *calls)


def test_an_example_lets_a_dimension_be_empty():
    graph = "g (float[p] past, float[n] x) => (float[t] y) { y = Concat<axis = 0>(past, x) }"
    model = parsed(graph)
    engine = tenfuse.build(model, past=fake((Dim("p", min=0),), np.float32))
    assert_agrees(engine, model, (normal(0), normal(3)), (normal(2), normal(1)))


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


SCALED_SHAPE = """shape = Shape(x)  floats = Cast<to = 1>(shape)  scaled = Mul(floats, factors)
    rounded = Floor(scaled)  sizes = Cast<to = 7>(rounded)"""


def test_a_reshape_to_a_length_from_float_arithmetic():
    model = parsed(
        f"""g (float[n, 840] x) => (float[a, b] y) {{ {SCALED_SHAPE}
            length = Gather(sizes, zero)  wanted = Concat<axis = 0>(rest, length)
            once = Reshape(x, wanted)  y = Concat<axis = 1>(once, once) }}""",
        factors=np.float32([0.7]),
        zero=np.array([0]),
        rest=np.array([-1]),
    )
    # A length of zero, as for one row, copies the input's.
    assert_agrees(tenfuse.build(model), model, *((normal(n, 840),) for n in (1, 2, 3, 10, 100)))


def test_a_resize_to_lengths_from_float_arithmetic():
    model = parsed(
        f"""g (float[1, 2, h, w] x) => (float[1, 2, a, b] y) {{ {SCALED_SHAPE}
            y = Resize<mode = "linear">(x, "", "", sizes) }}""",
        factors=np.float32([1, 1, 0.7, 1.3]),
    )
    calls = ((normal(1, 2, *size),) for size in [(2, 1), (10, 90), (30, 21)])
    assert_agrees(tenfuse.build(model), model, *calls)


def test_a_size_from_data_leaves_room_for_the_other_sizes():
    model = parsed("""g (float[n, m, 800] x, bool[n] keep) => (float[k, m, 800] y) {
        y = Compress<axis = 0>(x, keep) }""")
    assert_agrees(tenfuse.build(model), model, (normal(3, 200, 800), np.array([1, 0, 1], bool)))


def test_a_size_that_may_be_zero_cancels_from_an_inferred_length():
    model = parsed(
        """g (float[n, 16] x, bool[n] keep) => (float[k, 2, 8] y) {
            kept = Compress<axis = 0>(x, keep)  y = Reshape(kept, heads) }""",
        heads=np.array([0, 2, -1]),
    )
    engine = tenfuse.build(model)
    assert engine.outputs[0].shape == (None, 2, 8)
    assert_agrees(engine, model, (normal(3, 16), np.array([1, 0, 1], bool)))


@pytest.mark.parametrize(
    ("kind", "n"), [("int64", [2**24 + 1, 2**40, -3, 3]), ("double", [2**24 + 1, 2, -3, 3])]
)
def test_an_exponent_is_not_rounded_to_the_type_of_the_base(kind, n):
    model = parsed(f"g (float[4] x, {kind}[4] n) => (float[4] y) {{ y = Pow(x, n) }}")
    y = tenfuse.build(model)(np.float32([-1, -1, -2, -0.0]), np.array(n, kind))
    assert y.tobytes() == np.float32([-1, 1, -0.125, -0.0]).tobytes()


def test_a_tile_of_a_length_that_could_seem_negative():
    model = parsed(
        """g (float[1, 1, n] x) => (float[2, 1, m] y) {
            wide = ConvTranspose<strides = [3], pads = [2, 2]>(x, w)  y = Tile(wide, counts) }""",
        w=normal(1, 1, 3),
        counts=np.array([2, 1, 1]),
    )
    x = fake((1, 1, Dim("n", min=0, max=9)), "f4")
    assert_agrees(tenfuse.build(model, x), model, (normal(1, 1, 4),))

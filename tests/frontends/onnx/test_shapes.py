"""Symbolic dimensions, and sizes that are computed by a model's nodes."""

import numpy as np
import pytest
from support.onnx_checks import assert_agrees, encoder, normal, parsed, token_ids

import tenfuse
from tenfuse import Dim, UnsupportedError, fake, onnx_backend


def test_one_engine_serves_symbolic_dimensions_also_once_saved(tmp_path):
    engine = tenfuse.build(encoder())
    assert repr(engine.inputs[0].shape) == "(batch, length)"
    engine.save(tmp_path / "a")
    calls = [(token_ids(*shape),) for shape in [(1, 1), (3, 17), (2, 40)]]
    assert_agrees(tenfuse.load(tmp_path / "a"), encoder(), *calls)


def test_examples_fix_or_bound_symbolic_dimensions():
    engine = tenfuse.build(encoder(), ids=fake((2, Dim("n", 4, 9)), np.int64))
    assert_agrees(engine, encoder(), (token_ids(2, 4),), (token_ids(2, 9),))
    with pytest.raises(ValueError, match="with n from 4 to 9"):
        engine(token_ids(2, 10))
    y, _ = tenfuse.infer(encoder(), fake((10**6, 40), np.int64))
    assert (y.shape, y.dtype) == ((10**6, 40, 8), np.float32)
    with pytest.raises(ValueError, match=r"'ids' must be int64 of shape \(batch, length\)"):
        tenfuse.build(encoder(), token_ids(3))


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


@pytest.mark.parametrize("strides", ["[1, 1]", "[4, 4]"])
def test_an_input_too_small_for_a_transposed_convolution_is_refused(strides):
    model = parsed(
        f"""g (float[1, 2, h, v] x) => (float[1, 2, a, b] y) {{
            y = ConvTranspose<pads = [5, 5, 5, 5], strides = {strides}>(x, w)
        }}""",
        w=normal(2, 2, 6, 6),
    )
    engine = tenfuse.build(model, x=fake((1, 2, Dim("h", 1, 8), Dim("v", 1, 8)), np.float32))
    assert_agrees(engine, model, (normal(1, 2, 8, 7),))
    with pytest.raises(ValueError, match="the input is too small: a length would be -4"):
        engine(normal(1, 2, 1, 1))


def test_an_input_that_decides_a_shape_is_compiled_in_and_checked():
    model = parsed("g (float[6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")
    engine, prepared = tenfuse.build(model, to=np.array([2, 3])), onnx_backend.prepare(model)
    assert engine(normal(6), np.array([2, 3])).shape == (2, 3)
    with pytest.raises(ValueError, match=r"was compiled in as \[2, 3\]"):
        engine(normal(6), np.array([3, 2]))
    for shape in [(2, 3), (3, 2)]:
        assert prepared.run([normal(6), np.array(shape)])["y"].shape == shape


def test_an_input_that_decides_the_axes_needs_an_example():
    model = parsed("g (float[6] x, int64[1] axes) => (float[a, b] y) { y = Unsqueeze(x, axes) }")
    with pytest.raises(UnsupportedError, match="depends on the contents of the input 'axes'"):
        tenfuse.build(model)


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


def test_a_size_from_data_does_not_crowd_out_the_other_bounds():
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


def test_a_tile_of_a_length_that_could_seem_negative():
    model = parsed(
        """g (float[1, 1, n] x) => (float[2, 1, m] y) {
            wide = ConvTranspose<strides = [3], pads = [2, 2]>(x, w)  y = Tile(wide, counts) }""",
        w=normal(1, 1, 3),
        counts=np.array([2, 1, 1]),
    )
    x = fake((1, 1, Dim("n", min=0, max=9)), "f4")
    assert_agrees(tenfuse.build(model, x), model, (normal(1, 1, 4),))

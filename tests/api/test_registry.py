"""The registry as users see it, across the three front ends."""

import runpy

import numpy as np
import onnx.parser
import pytest
import torch
import torch.nn.functional as F

import tenfuse

aten = torch.ops.aten
X = torch.linspace(-2, 2, 6)


def built(program, table):
    return torch.as_tensor(tenfuse.build(program, X, decompositions=table)(X))


def test_operators_go_by_name_overload_packet_or_list():
    def names(ops):
        return set(tenfuse.get_decompositions(ops))

    assert names(aten.silu) == names("aten.silu") == names("aten::silu") >= {"aten.silu"}
    assert names(aten.max.dim) == {"aten.max.dim"} < names(aten.max)
    assert names([np.hypot, "onnx.Gelu"]) == {"numpy.hypot", "onnx.Gelu"}
    assert names("aten.linalg_eig") == set()


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("numpy.hypto", "NumPy has no function"),
        ("aten.sliu", "PyTorch has no operator"),
        ("aten.add.Tnesor", "PyTorch has no operator"),
        (F.silu, "name its operator"),
        (aten.silu, "already has a decomposition"),
        ("onnx.Gelu", "already has a decomposition"),
    ],
)
def test_mistakes_are_named(op, message):
    with pytest.raises(ValueError, match=message):
        tenfuse.register_decomposition(op)(abs)


def test_a_table_changes_one_build_with_the_in_place_and_out_forms():
    def program(x):
        return torch.stack([F.silu(x), aten.silu_(x.clone()), aten.silu(x, out=x.clone())])

    table = tenfuse.core_decompositions()
    tenfuse.remove_decompositions(table, aten.silu)
    with pytest.raises(tenfuse.UnsupportedError, match=r"aten\.silu"):
        built(program, table)
    tenfuse.register_decomposition(aten.silu, table)(lambda x: np.maximum(x, 0))
    torch.testing.assert_close(built(program, table), X.relu().expand(3, -1))
    torch.testing.assert_close(built(program, None), program(X))


def test_a_new_table_lies_over_the_core_one_overload_by_overload():
    table = {}
    tenfuse.register_decomposition("aten.pow.Tensor_Scalar", table)(lambda x, n: x * n)
    torch.testing.assert_close(built(lambda x: x**3 + 2**x, table), X * 3 + 2**X)


def test_what_is_borrowed_from_pytorch_can_be_removed_and_replaced():
    table = tenfuse.core_decompositions()
    tenfuse.remove_decompositions(table, "aten.mish")
    with pytest.raises(tenfuse.UnsupportedError, match=r"aten\.mish"):
        built(lambda x: F.mish(x), table)
    tenfuse.register_decomposition("aten.mish", table)(np.tanh)
    torch.testing.assert_close(built(lambda x: F.mish(x), table), X.tanh())


def test_a_composite_of_pytorch_stays_whole_for_its_decomposition():
    table = {}
    tenfuse.register_decomposition("aten.square", table)(np.abs)
    torch.testing.assert_close(built(lambda x: torch.square(x), table), X.abs())


def test_a_custom_onnx_node_compiles_and_differentiates(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
        wave (float[6] x) => (float y) {
            z = com.example.Wave<rate = 3.0>(x)
            y = ReduceSum<keepdims = 0>(z)
        }""")
    tenfuse.register_decomposition("com.example.Wave")(lambda x, *, rate: np.sin(rate * x))
    x, file = X.numpy(), tmp_path / "wave.py"
    np.testing.assert_allclose(tenfuse.build(model)(x + 1), np.sin(3 * (x + 1)).sum(), 1e-5)
    file.write_text(tenfuse.capture(model).source())
    function = runpy.run_path(file)["program"]
    np.testing.assert_allclose(tenfuse.grad(function)(x), 3 * np.cos(3 * x), 1e-5)

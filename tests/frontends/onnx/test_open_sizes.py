"""Lengths that come from data, and models whose symbolic dimensions have no limit."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from support.onnx_checks import assert_agrees, normal, parsed
from torch import nn

import tenfuse


def ints(*rows):
    return [np.array(row, np.int64) for row in rows]


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("Tile(x, to)", [(1, 1), (300, 400), (0, 2)]),
        ("Expand(x, to)", [(1, 1), (70000, 6)]),
        ("ConstantOfShape(to)", [(0, 3), (300, 400)]),
        ("Reshape(x, to)", [(2, 3), (-1, 2), (0, -1), (6, 1)]),
        ("Resize(x, , , to)", [(2, 3), (5, 70000)]),
        ('Resize<keep_aspect_ratio_policy = "not_larger">(x, , , to)', [(4, 12), (3, 60)]),
        ('Resize<mode = "linear", antialias = 1>(x, , , to)', [(1, 2), (1, 9)]),
        ("Pad(x, to, , last)", [(1, 2), (-1, 70000)]),
    ],
)
def test_several_lengths_from_data(node, shapes):
    graph = f"g (float[1, 6] x, int64[2] to) => (float[a, b] y) {{ y = {node} }}"
    model = parsed(graph, last=np.array([1]))
    assert_agrees(tenfuse.build(model), model, *((normal(1, 6), to) for to in ints(*shapes)))


def test_a_shape_too_large_for_memory():
    model = parsed("g (int64[2] to) => (float[a, b] y) { y = ConstantOfShape(to) }")
    engine = tenfuse.build(model)
    for to in ints((2**60, 1), (2**40, 2**40), (2**23, 2**23)):
        with pytest.raises(MemoryError):
            engine(to)
    with pytest.raises(ValueError, match="negative length -1"):
        engine(*ints((2, -1)))
    assert engine(*ints((2, 3))).shape == (2, 3)


@pytest.mark.parametrize(("name", "dtype"), [("int64", "i8"), ("int32", "i4"), ("float", "f4")])
def test_a_range_from_data(name, dtype):
    model = parsed(f"g ({name} a, {name} b, {name} c) => ({name}[n] y) {{ y = Range(a, b, c) }}")
    limits = [(0, 100000, 1), (10, 1, -2), (5, 1, 1), (1, 4.5, 1.25)]
    calls = (tuple(np.array(x).astype(dtype) for x in each) for each in limits)
    assert_agrees(tenfuse.build(model), model, *calls)


def test_scales_from_data():
    model = parsed("g (float[n, m] x, float[2] s) => (float[a, b] y) { y = Resize(x, , s) }")
    calls = ((normal(4, 6), np.float32(scales)) for scales in [(2, 3), (0.5, 1.5)])
    assert_agrees(tenfuse.build(model), model, *calls)


@pytest.mark.parametrize("narrow", [onnx.TensorProto.INT32, onnx.TensorProto.FLOAT])
def test_a_size_stays_a_formula_through_a_narrow_type(narrow):
    model = parsed(
        f"""g (uint8[n] x) => (float[m] y) {{
            shape = Shape(x)  small = Cast<to = {narrow}>(shape)  twice = Add(small, small)
            wide = Cast<to = 7>(twice)  y = ConstantOfShape(wide) }}"""
    )
    assert repr(tenfuse.infer(model).shape) == "(2 * n,)"
    engine = tenfuse.build(model)
    assert_agrees(engine, model, (np.zeros(70001, "u1"),))
    if narrow == onnx.TensorProto.FLOAT:
        with pytest.raises(OverflowError, match="too large for the narrow type"):
            engine(np.zeros(2**24 + 1, "u1"))


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(4, 4, 3, 1, 1, groups=4), nn.MaxPool2d(3, 2, 1)
        )
        self.up = nn.Sequential(nn.ConvTranspose2d(4, 3, 4, 2, 1), nn.Upsample(scale_factor=2))

    def forward(self, x):
        features = self.down(x)
        features = features * F.adaptive_avg_pool2d(features, 1).sigmoid()
        return x + F.interpolate(self.up(features), x.shape[2:], mode="bilinear")


def denoiser():
    layers = nn.Conv1d(1, 4, 10, 5), nn.GroupNorm(2, 4), nn.GELU(), nn.AvgPool1d(2)
    return nn.Sequential(*layers, nn.ConvTranspose1d(4, 1, 10, 5))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (Segmenter, [(2, 3, 32, 40), (1, 3, 17, 9), (1, 3, 640, 641)]),
        (denoiser, [(2, 1, 200), (1, 1, 37), (1, 1, 80000)]),
    ],
)
def test_an_exported_model_serves_any_size(make, shapes, suffix, tmp_path):
    model, example, path = make().eval(), torch.randn(shapes[0]), tmp_path / f"model.{suffix}"
    axes = {axis: f"d{axis}" for axis in range(example.ndim) if axis != 1}
    if suffix == "onnx":
        names = {"input_names": ["x"], "dynamic_axes": {"x": axes}}
        torch.onnx.export(model, (example,), path, dynamo=False, **names)
    else:
        dynamic = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]
        torch.export.save(torch.export.export(model, (example,), dynamic_shapes=dynamic), path)
    engine = tenfuse.build(path)
    for x in map(torch.randn, shapes):
        np.testing.assert_allclose(engine(x.numpy()), model(x).detach(), rtol=1e-3, atol=1e-3)

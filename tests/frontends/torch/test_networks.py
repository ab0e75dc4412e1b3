"""Whole architectures, by each route, against eager PyTorch."""

import numpy as np
import pytest
import torch
from support import architectures
from support.torch_checks import keeping_graphs

import tenfuse
from benchmarks.models import FirstOutput, minilm
from benchmarks.networks import TOLERANCE, relative_error
from tenfuse import Dim, fake


def small(name):
    torch.manual_seed(0)
    model, inputs = getattr(architectures, name)()
    return architectures.lively(model), inputs


def assert_near(got, expected):
    if not torch.is_tensor(expected):
        assert list(got) == list(expected)
        got, expected = got[0], expected[0]
    assert got.shape == expected.shape
    assert relative_error(np.asarray(got), expected.detach().numpy()) < TOLERANCE


@pytest.mark.parametrize(
    "name", ["demucs", "resnet", "bert", "gpt2", "whisper", "vit", "convnext", "t5", "swin"]
)
def test_build(name):
    model, inputs = small(name)
    examples = {key: fake(x.shape, x.dtype) for key, x in inputs.items()}
    engine = tenfuse.build(model, **examples)
    assert {kernel.kind for kernel in engine.kernels} == {"cpu"}
    assert_near(engine(**inputs), model(**inputs))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["resnet", "bert", "gpt2"])
def test_the_onnx_export_and_torch_compile(name, tmp_path):
    model, inputs = small(name)
    flat, tensors = FirstOutput(model, *inputs), tuple(inputs.values())
    torch.onnx.export(flat, tensors, tmp_path / "model.onnx", verbose=False)
    assert_near(tenfuse.build(tmp_path / "model.onnx")(*tensors), flat(*tensors))
    compiled, graphs = keeping_graphs(model)
    assert_near(compiled(**inputs), model(**inputs))
    assert len(graphs) == 1


def test_an_exported_decoder():
    model, inputs = small("llama")
    assert_near(tenfuse.build(torch.export.export(model, (), inputs))(**inputs), model(**inputs))


def test_pytorchs_own_encoder_with_a_padding_mask():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    model, sizes = torch.nn.TransformerEncoder(layer, 1).eval(), (3, Dim("length", max=30))
    x, mask = torch.randn(3, 7, 16), torch.arange(7) >= torch.tensor([[7], [3], [5]])
    engine = tenfuse.build(model, fake((*sizes, 16), "f4"), src_key_padding_mask=fake(sizes, bool))
    assert_near(engine(x, src_key_padding_mask=mask), model(x, src_key_padding_mask=mask))


def test_one_engine_serves_every_size_of_image():
    model, _ = small("convnext")
    sizes = Dim("batch", max=4), 3, Dim("height", 8, 64), Dim("width", 8, 64)
    engine = tenfuse.build(model, fake(sizes, torch.float32))
    for shape in ((1, 3, 8, 8), (4, 3, 64, 17), (3, 3, 29, 64)):
        assert_near(engine(x := torch.randn(shape)), model(x))


def test_one_engine_of_the_published_minilm_serves_every_batch_and_length():
    try:
        model, _ = minilm()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    tokens = fake((Dim("batch", max=16), Dim("length", max=512)), torch.int64)
    engine = tenfuse.build(model, tokens, tokens)
    for sizes in ((1, 1), (1, 512), (16, 7), (3, 65)):
        inputs = architectures.padded(*sizes).values()
        assert_near(engine(*inputs), model(*inputs))

"""What is done with frozen weights. Each network is also checked against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tenfuse
from tenfuse.driver.compiler import compile_graph
from tenfuse.ops import Contraction
from tenfuse.portable import graph_of
from tenfuse.schedule.lower.layout import choose_strides
from tenfuse.weights.winograd import transforms

TARGET = "x86-64-v3"  # Decides the structure, whatever the host is.


class Built:
    def __init__(self, model, *shape, dtype=torch.float32, tolerance=2e-5, **settings):
        torch.manual_seed(0)
        x = torch.randn(shape, dtype=dtype)
        model = model.to(dtype).eval() if isinstance(model, nn.Module) else model
        with torch.no_grad():
            self.x, self.want = x.numpy(), model(x).numpy()
        self.tolerance = tolerance * np.abs(self.want).max()
        self.check(tenfuse.build(model, x, **settings))
        self.engine = tenfuse.build(model, x, target=TARGET, **settings)
        self.graph = graph_of(self.engine)
        self.operators = [node.op.name for node in self.graph.walk()]

    def check(self, engine):
        (got,) = engine.flat_call(self.x)
        np.testing.assert_allclose(got, self.want, rtol=0, atol=self.tolerance)

    def products(self):
        return [node for node in self.graph.walk() if isinstance(node.op, Contraction)]


def trained_norm(features):
    norm = nn.BatchNorm2d(features)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm


def test_batch_norm_is_folded_into_the_filters():
    built = Built(nn.Sequential(nn.Conv2d(6, 20, 2), trained_norm(20), nn.ReLU()), 2, 6, 9, 9)
    assert not {"multiply", "divide", "sqrt"} & set(built.operators)


def test_a_scale_is_not_folded_if_the_unscaled_result_is_also_used():
    layer = nn.Linear(12, 20)
    Built(lambda x: (y := layer(x)) * 3 + y.flip(0), 9, 12)


def test_a_scale_that_would_overflow_the_weights_is_not_folded():
    weights = torch.full((12, 20), 2.0)
    Built(lambda x: ((x > 2).float() @ weights * torch.finfo().min).exp(), 9, 12)


def test_a_scale_is_not_folded_into_weights_that_it_would_make_infinite():
    weights = torch.full((12, 20), torch.finfo().min)
    Built(lambda x: ((x > 2).float() @ weights * 4).exp(), 9, 12)


def test_a_shift_that_rounds_is_not_folded():
    layer = nn.Linear(12, 20)
    Built(lambda x: layer(x) * 3 + 3 * 2**22 - 3 * 2**22, 9, 12)


def test_what_depends_on_weights_alone_is_computed_once():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(24, 40))
    assert "reduce" not in Built(layer, 7, 24).operators


def test_products_that_share_an_input_are_joined():
    layers = [nn.Linear(32, 32) for _ in range(3)]

    def attend(x):
        heads = (layer(x).view(1, 20, 2, 16).transpose(1, 2) for layer in layers)
        return F.scaled_dot_product_attention(*heads)

    (product,) = Built(attend, 1, 20, 32).products()
    assert product.outputs[0].shape[-1] == 96


def test_a_product_is_not_joined_with_those_that_read_it():
    first, query, key = (nn.Linear(8, 8, bias=False) for _ in range(3))
    Built(lambda x: torch.cat([query(y := first(x)) @ key(y).T, y.relu()]), 8, 8)


@pytest.mark.parametrize("patch", [2, 4])
def test_winograds_matrices_make_a_correlation(patch):
    of_input, of_filter, back = transforms(patch)
    rng = np.random.default_rng(0)
    signal, taps = rng.normal(size=patch + 2), rng.normal(size=3)
    got = back @ ((of_input @ signal) * (of_filter @ taps))
    np.testing.assert_allclose(got, np.correlate(signal, taps))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(48, 40, 3, padding=1), (2, 48, 17, 22)),
        (nn.Conv1d(96, 96, 3), (1, 96, 301)),
    ],
)
def test_three_tap_filters_use_winograds_method_on_request(layer, shape):
    model = nn.Sequential(layer, nn.ReLU())
    assert Built(model, *shape, winograd=True).operators.count("winograd_transform") == 2
    assert "winograd_transform" not in Built(model, *shape).operators


def test_a_window_of_zeros_sums_to_zero():
    """An inpainting layer divides by the count of the pixels that its mask keeps."""
    layer, ones = nn.Conv2d(16, 16, 3, padding=1), torch.ones(16, 16, 3, 3)

    def inpaint(x, mask):
        count = F.conv2d(mask, ones, padding=1)
        scaled = layer(x * mask) * 144 / count.masked_fill(count == 0, 1)
        return scaled.masked_fill(count == 0, 0)

    x, mask = torch.randn(1, 16, 64, 64), torch.ones(1, 16, 64, 64)
    mask[..., 9:30, 14:35] = 0
    got = tenfuse.build(inpaint, x, mask)(x, mask)
    np.testing.assert_allclose(got, inpaint(x, mask).detach(), atol=1e-4)


def test_sums_of_positive_terms_are_right_to_their_own_size():
    filters, x = torch.rand(32, 32, 3, 3), (8 * torch.randn(1, 1, 40, 40)).exp().repeat(1, 32, 1, 1)
    got = tenfuse.build(lambda x: F.conv2d(x, filters), x)(x)
    np.testing.assert_allclose(got, F.conv2d(x.double(), filters.double()), rtol=1e-5)


def test_a_pixel_changes_only_the_results_that_read_it():
    layer, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 56, 56)
    engine, elsewhere = tenfuse.build(layer, x), np.ones((56, 56), bool)
    elsewhere[19:22, 19:22] = False
    clean = engine(x)
    for fill in (np.nan, np.inf, -9999.0, 1e20):
        x[0, :, 20, 20] = fill
        np.testing.assert_array_equal(engine(x)[..., elsewhere], clean[..., elsewhere])


@pytest.mark.parametrize("size", [6, (16, 7)])
def test_a_pixel_reaches_only_its_own_results_when_antialiased(size):
    def shrink(x):
        return F.interpolate(x, size, mode="bilinear", antialias=True)

    x = torch.randn(16, 1, 16, 16)
    x[range(16), 0, range(16), range(16)] = torch.tensor([np.nan, np.inf] * 8)
    np.testing.assert_allclose(tenfuse.build(shrink, x)(x), shrink(x), atol=1e-5)


def test_weights_packed_for_one_machine_serve_another():
    model = nn.Sequential(nn.Conv2d(5, 70, 2), nn.Flatten(2), nn.Linear(49, 37))
    built = Built(model, 1, 5, 8, 8, dtype=torch.float64, tolerance=1e-13)
    built.check(compile_graph(built.graph))


def test_layers_keep_channels_last_between_them():
    model = nn.Sequential(
        nn.Conv2d(16, 32, 1), nn.MaxPool2d(2), nn.GroupNorm(2, 32), nn.Conv2d(32, 16, 1)
    )
    chosen = choose_strides(Built(model, 1, 16, 12, 12).graph)
    pooled = [strides for value, strides in chosen.items() if value.shape == (1, 32, 6, 6)]
    assert pooled and all(strides[1:] == (1, 6 * 32, 32) for strides in pooled)


def test_many_rows_pass_through_a_chain_of_layers_in_one_kernel():
    model = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 16), nn.LayerNorm(16))
    engine = Built(model, 4001, 16).engine
    assert len(engine.kernels) == 1
    assert engine.scratch_bytes < 4001 * 256


def test_repeated_layers_share_their_code():
    def code_bytes(depth):
        layers = [part for _ in range(depth) for part in (nn.Linear(96, 96), nn.Tanh())]
        return len(Built(nn.Sequential(*layers), 48, 96).engine.program.code)

    assert code_bytes(12) < 2 * code_bytes(3)


def test_other_weights_get_the_same_code_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    x, sizes = torch.randn(5, 64), []
    for _ in range(2):
        layer = nn.Linear(64, 64, bias=False)
        np.testing.assert_allclose(tenfuse.build(layer, x)(x), layer(x).detach(), atol=1e-5)
        sizes.append(len(list(tmp_path.rglob("*"))))
    assert sizes[0] == sizes[1]


def test_weights_are_held_once_by_all_arms_of_a_branch_and_a_tied_embedding():
    torch.manual_seed(0)
    table, first, second = nn.Embedding(250, 64), nn.Linear(64, 32), nn.Linear(64, 32)

    def model(tokens):
        x = table(tokens[:1] if tokens.shape[0] == 1 else tokens)
        x = x * 2 if tokens.shape[0] == 1 else x
        return F.linear(torch.cat([first(x), second(x)], -1), table.weight)

    engine = tenfuse.build(model, tenfuse.fake(tenfuse.Dim("n"), torch.int64))
    held = sum(constant.nbytes for constant in engine.program.constants)
    assert held < 1.1 * sum(x.weight.nbytes for x in (table, first, second))
    for tokens in (torch.tensor([249]), torch.arange(0, 250, 7)):
        np.testing.assert_allclose(engine(tokens), model(tokens).detach(), rtol=1e-4, atol=1e-4)

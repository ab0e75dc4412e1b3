"""Operators on sizes that have no useful bound: `Dim`s with no `max`, and lengths from data."""

import pytest
import torch
import torch.nn.functional as F

import tenfuse
from tenfuse import Dim, fake

ROWS = fake((2, Dim("n")), torch.float32)
IMAGE = fake((1, 2, Dim("h"), Dim("w")), torch.float32)


def assert_agrees(engine, function, *inputs):
    for x in inputs:
        torch.testing.assert_close(torch.tensor(engine(x)), function(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.logcumsumexp(x, 1),
        lambda x: torch.searchsorted(x.sort().values, x * 0.5),
        lambda x: x.median(1).values,
    ],
)
def test_an_operator_with_a_step_for_each_bit_of_a_length(function):
    engine = tenfuse.build(function, ROWS)
    assert_agrees(engine, function, *(torch.randn(2, n) for n in (1, 2, 5, 64, 70000)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.linspace(-1, 3.5, x.shape[1]),
        lambda x: torch.linspace(0.5, 10, steps=x.shape[1], dtype=torch.int64),
        lambda x: torch.arange(0, x.shape[1], 0.5),
        lambda x: torch.arange(x.min().item(), x.max().item(), 0.1),
    ],
)
def test_a_range_of_run_time_length(function):
    engine = tenfuse.build(function, ROWS)
    assert_agrees(engine, function, *(torch.randn(2, n) for n in (1, 2, 7, 100)))


def test_an_item_is_a_size_of_any_length():
    def f(k):
        return torch.ones(k.item()) * 2

    engine = tenfuse.build(f, torch.tensor(3))
    for huge in (2**45, 2**60):
        with pytest.raises(MemoryError):
            engine(torch.tensor(huge))
    assert_agrees(engine, f, torch.tensor(0), torch.tensor(100_000))


@pytest.mark.parametrize(
    ("settings", "height"),
    [
        ({"scale_factor": 2}, "2 * h"),
        ({"scale_factor": 1.5, "mode": "bilinear"}, "(3 * h) // 2"),
        ({"scale_factor": 0.5, "mode": "bilinear", "recompute_scale_factor": True}, "h // 2"),
        ({"scale_factor": 0.7}, None),
        ({"size": (5, 4), "mode": "bicubic", "antialias": True}, "5"),
    ],
)
def test_a_scaled_size_stays_a_formula(settings, height):
    def f(x):
        return F.interpolate(x, **settings)

    assert height in (None, repr(tenfuse.infer(f, IMAGE).shape[2]))
    images = (torch.randn(1, 2, *size) for size in [(2, 3), (10, 90), (31, 17)])
    assert_agrees(tenfuse.build(f, IMAGE), f, *images)


def test_a_slice_to_the_end_of_a_product_of_sizes_keeps_its_length():
    def f(x):
        return torch.ops.aten.slice(x.flatten(2), 2, 1, 2**63 - 1)

    assert repr(tenfuse.infer(f, IMAGE).shape[2]) == "h * w - 1"


def test_matrices_of_an_open_order_are_factorised():
    engine = tenfuse.build(torch.linalg.cholesky, fake((Dim("n"), Dim("n")), torch.float32))
    assert_agrees(engine, torch.linalg.cholesky, *(torch.eye(n) + 0.1 for n in (1, 5, 130)))


def test_tokens_are_viewed_as_an_image_with_no_test_of_their_sizes():
    def f(x):
        pooled = F.avg_pool2d(x, 3, 2, 1)
        tokens = pooled.flatten(2).transpose(1, 2).contiguous()
        tokens.transpose(1, 2).view(pooled.shape)[:, :, 0] = 0
        return tokens

    images = fake((Dim("n"), 2, Dim("h"), Dim("w")), torch.float32)
    assert "branch" not in str(tenfuse.capture(f, images))
    sizes = [(1, 2, 1, 1), (1, 2, 1, 9), (3, 2, 8, 5)]
    assert_agrees(tenfuse.build(f, images), f, *map(torch.randn, sizes))

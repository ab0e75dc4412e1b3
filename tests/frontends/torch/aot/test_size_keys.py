"""Caches and tables whose keys hold sizes that vary."""

from collections import OrderedDict
from functools import cache, lru_cache

import pytest
import torch
import transformers as hf
from support.architectures import lively

import tenfuse
from tenfuse import Dim, UnsupportedError, fake

ROW = fake((1, Dim("w")), torch.float32)


def assert_serves(function, widths=(1, 5, 8, 16, 64, 70000)):
    engine = tenfuse.build(function, ROW)
    for x in (torch.randn(1, width) for width in widths):
        torch.testing.assert_close(torch.tensor(engine(x)), function(x))


@pytest.mark.parametrize("memoise", [lru_cache(maxsize=1), cache])
def test_a_memoised_function_builds_again_and_again_and_keeps_only_real_tensors(memoise):
    @memoise
    def positions(shape):
        return torch.arange(shape[-1]).float()

    tenfuse.build(lambda x: x + positions(x.shape), ROW)
    assert positions.cache_info().currsize == 0
    for _ in range(2):
        assert_serves(lambda x: x + positions(x.shape))


def test_a_memoised_method():
    class Model(torch.nn.Module):
        @lru_cache(maxsize=4)  # noqa: B019
        def ramp(self, n):
            return torch.linspace(0, 1, n)

        @staticmethod
        @cache
        def scale(n):
            return n**-0.5

        def forward(self, x):
            return x * self.ramp(x.shape[1]) * self.scale(n=x.shape[1])

    assert_serves(Model(), (2, 9))


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_dict_that_caches_by_shape(kind):
    tables = kind()

    def f(x):
        if x.shape not in tables:
            tables[x.shape] = torch.arange(x.shape[1]).float()
        return x + tables[x.shape]

    tenfuse.build(f, ROW)
    assert not tables
    assert_serves(f, (5, 8))
    assert_serves(f)
    assert all(type(table) is torch.Tensor for table in tables.values())


def test_a_table_of_special_sizes_is_consulted_at_run_time():
    factors = {8: 2.0, 16: 3.0}
    assert_serves(lambda x: x * factors.get(x.shape[1], 1.0))


def test_a_cache_of_data_is_state():
    firsts = {}
    with pytest.raises(UnsupportedError, match="state for each size in firsts"):
        tenfuse.build(lambda x: x - firsts.setdefault(x.shape[1], x.mean()), ROW)
    assert not firsts


def test_a_memoised_tensor_that_is_written_is_state():
    @cache
    def total(n):
        return torch.zeros(1, n)

    with pytest.raises(UnsupportedError, match="state for each size in total"):
        tenfuse.build(lambda x: total(x.shape[1]).add_(x) * 2, ROW)
    assert total.cache_info().currsize == 0


def test_any_other_hash_of_a_size_is_refused():
    with pytest.raises(UnsupportedError, match="unhashable"):
        tenfuse.build(lambda x: x * (x.shape[1] in {8, 16}), ROW)


def test_detr_serves_images_of_any_size():
    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[16], depths=[1], out_features=["stage1"]
    )
    each = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    sizes = {f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in each.items()}
    config = hf.DetrConfig(backbone_config=backbone, d_model=16, num_queries=5, **sizes)
    model, (n, h, w) = lively(hf.DetrForObjectDetection(config)), map(Dim, "nhw")
    engine = tenfuse.build(model, fake((n, 3, h, w), torch.float32), fake((n, h, w), torch.int64))
    for n, h, w in [(1, 1, 1), (2, 37, 51), (1, 64, 32)]:
        pixels, mask = torch.randn(n, 3, h, w), torch.ones(n, h, w, dtype=torch.int64)
        mask[-1, h // 2 + 1 :] = 0
        got, want = engine(pixels, mask), model(pixels, mask)
        for name in ("logits", "pred_boxes"):
            torch.testing.assert_close(torch.tensor(got[name]), want[name], rtol=1e-4, atol=1e-4)

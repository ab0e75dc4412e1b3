"""Layers of networks: epilogues, convolution, attention, transforms and lower precision."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.gpu_checks import assert_like_numpy, decibels, engine_for, steps_of, thinned
from torch import nn

import tenfuse
from tenfuse.backends import gpu
from tenfuse.backends.gpu import autotuning
from tenfuse.runtime.cuda.interpreter import InterpretedDevice
from tenfuse.runtime.cuda.plan import Launch

rng = np.random.default_rng(0)


def whole_numbers(*shape):
    return rng.integers(-3, 4, shape).astype("f4")


def normal(*shape):
    return torch.from_numpy(rng.normal(size=shape).astype("f4"))


def checked(program, *examples, precision=None, least=110):
    """The engine, once its result is at least so many decibels above its error."""
    engine = tenfuse.build(program, *examples, precision=precision)
    with torch.no_grad():
        assert decibels(engine(*(x.numpy() for x in examples)), program(*examples)) > least
    return engine


def added_in_place(x, w, y):
    y += x @ w
    y[...] = np.maximum(y, 0)


def added_to_a_factor(x, w, y):
    x += x @ w[:, :40]


def moved_over_its_input(x, w, y):
    p = x @ w + y
    y[::-1] = p


def split_into_heads(x, w, y):
    p = x @ w + y[0]
    return [(p[:, k : k + 24].reshape(70, 3, 8).swapaxes(0, 1) * k).copy() for k in (0, 24, 48)]


EPILOGUES = {
    "bias, activation and residual": (lambda x, w, y: np.maximum(x @ w + y[0], 0) + y, 1),
    "two results": (lambda x, w, y: ((p := x @ w), abs(p)), 1),
    "transposed": (lambda x, w, y: ((x @ w).T + 1).copy(), 1),
    "cropped": (lambda x, w, y: (x @ w)[3:-2, 1::2] * 2, 1),
    "woven": (lambda x, w, y: (x @ w).reshape(280, 18)[2:-2] + 1, 1),
    "heads": (split_into_heads, 1),
    "in place": (added_in_place, 1),
    "a sum": (lambda x, w, y: np.sqrt(abs(y).sum(1) + 1) * x[:, 0], 1),
    "gated": (lambda x, w, y: (p := x @ w)[:, :36] * p[:, 36:], 2),
    "mirrored": (lambda x, w, y: (p := x @ w) - p[::-1], 2),
    "overlapping": (lambda x, w, y: (x @ w)[:, None, :] * y[0, :5, None], 2),
    "padded": (lambda x, w, y: np.pad(x @ w, 1) + 1, None),
    "a factor is overwritten": (added_to_a_factor, 2),
    "an operand is overwritten": (moved_over_its_input, None),
    "run-time rows": (lambda x, w, y: np.maximum(x[y[:, 0] > 0] @ w, 1), None),
}


@pytest.mark.parametrize("name", thinned(EPILOGUES, 2))
def test_epilogues(name, monkeypatch):
    monkeypatch.setenv("TENFUSE_OVERRIDE", "launches.max_serial_scalars=0")
    program, kernels = EPILOGUES[name]
    arguments = whole_numbers(70, 40), whole_numbers(40, 72), whole_numbers(70, 72)
    assert_like_numpy(program, *arguments)
    assert kernels in (None, len(engine_for(program, *arguments).kernels))


def test_a_deep_product_with_few_results_is_cut_into_parts():
    def product(a, b):
        return a @ b

    arguments = whole_numbers(9, 4200), whole_numbers(4200, 20)
    assert_like_numpy(product, *arguments)
    assert engine_for(product, *arguments).scratch_bytes >= 4 * 9 * 20 * 4


LAYERS = {
    "padded": (lambda: nn.Conv2d(8, 20, 3, padding=1), (2, 8, 9, 7)),
    "strided": (lambda: nn.Conv2d(3, 16, (8, 1), (4, 1), (2, 0)), (1, 3, 32, 5)),
    "transposed": (lambda: nn.ConvTranspose1d(16, 6, 8, 4, 2), (1, 16, 50)),
    "dilated and narrow": (lambda: nn.Conv1d(24, 3, 3, padding=2, dilation=2), (3, 24, 30)),
    "grouped": (lambda: nn.Conv2d(16, 24, 3, groups=2), (1, 16, 8, 8)),
    "depthwise": (lambda: nn.Conv2d(8, 8, 3, padding=1, groups=8), (1, 8, 8, 8)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("precision", "least"), thinned([("fp16", 60), (None, 120)], 2))
def test_convolutions(name, precision, least):
    make, shape = LAYERS[name]
    checked(nn.Sequential(make(), nn.ReLU()), normal(*shape), precision=precision, least=least)


def test_padding_and_activations_cost_a_convolution_no_kernel():
    layers = (part for _ in range(3) for part in (nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()))
    engine = checked(nn.Sequential(*layers), normal(1, 16, 6, 6), precision="fp16", least=55)
    assert len(engine.kernels) == 4  # The first rounds the input.


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [(None, 120, 200), ("tf32", 55, 90), ("fp16", 60, 90), ("bf16", 43, 60)],
)
def test_each_precision_rounds_as_far_as_it_says(precision, least, most):
    model, x = nn.Sequential(nn.Linear(64, 48), nn.LayerNorm(48)), normal(40, 64)
    engine = checked(model, x, precision=precision, least=least)
    assert decibels(engine(x.numpy()), model(x).detach()) < most
    assert engine.outputs[0].dtype == np.float32


def test_norms_and_sums_stay_in_float32():
    def program(x):
        return F.layer_norm(x, [300]).softmax(-1) + x.sum()

    checked(program, 1e5 * normal(4, 300), precision="fp16")


ATTENTION = {
    "plain": {},
    "causal": {"is_causal": True},
    "masked": {"attn_mask": torch.arange(90) % 7 < torch.arange(70)[:, None] % 5},
    "biased": {"attn_mask": torch.where(normal(2, 1, 90) > 1, torch.finfo().min, normal(90))},
}


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize(
    ("precision", "least"), thinned([("fp16", 58), (None, 115), ("bf16", 40), ("tf32", 52)], 4)
)
def test_attention_stores_no_scores(name, precision, least):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, **ATTENTION[name])

    arguments = normal(1, 2, 70, 24), normal(1, 2, 90, 24), normal(1, 2, 90, 10)
    engine = checked(attend, *arguments, precision=precision, least=least)
    assert engine.scratch_bytes < 2 * 70 * 90 * 4


@pytest.mark.parametrize(("rows", "keys", "width"), [(1, 130, 1), (3, 1, 128), (20, 20, 130)])
def test_attention_of_any_size(rows, keys, width):
    arguments = (normal(2, 1, tokens, width) for tokens in (rows, keys, keys))
    checked(F.scaled_dot_product_attention, *arguments)


@pytest.mark.parametrize("length", thinned([360, 512, 97, 4096], 4))
def test_fourier_transforms(length):
    def filtered(x):
        return np.fft.irfft(np.fft.rfft(x) * np.arange(length // 2 + 1), length)

    assert_like_numpy(filtered, rng.normal(size=(3, length)), tolerance=1e-9)


def test_the_fastest_tiles_win_and_are_remembered(monkeypatch, tmp_path):
    target, timed, time = gpu.resolve_target(None), [], autotuning.time_trial

    def rigged(device, trial, *code):
        assert time(device, trial, *code) > 0
        timed.append(trial.blocks)
        return -trial.blocks

    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    if not target.tuned_on:
        monkeypatch.setattr(gpu, "resolve_target", lambda _: target._replace(tuned_on="none"))
        monkeypatch.setattr(autotuning, "open_device", lambda _: InterpretedDevice())
    monkeypatch.setattr(autotuning, "time_trial", rigged)
    settings = "autotuning.min_work=0 autotuning.launches=1 autotuning.rounds=1"
    monkeypatch.setenv("TENFUSE_OVERRIDE", settings)
    x = whole_numbers(24, 24)
    for program in (lambda x: x @ x[::-1], lambda x: (x @ x[::-1], x.max())):
        assert_like_numpy(program, x)
        assert max(timed) in [step.blocks for step in steps_of(engine_for(program, x), Launch)]
        assert len(timed) == 4

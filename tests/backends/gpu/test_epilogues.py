"""Which readers of a product join its kernel."""

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, engine_for, thinned

rng = np.random.default_rng(0)


def whole_numbers(*shape):
    return rng.integers(-3, 4, shape).astype("f4")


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

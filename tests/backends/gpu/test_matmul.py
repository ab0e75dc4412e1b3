"""Matrix products and convolutions."""

from itertools import product

import numpy as np
import pytest
from support.gpu_checks import (
    assert_like_numpy,
    engine_for,
    execute,
    thinned,
    whole_numbers,
)
from support.gpu_layers import checked, normal
from support.graphs import Builder
from torch import nn

from tenfuse.ir.dtypes import BFLOAT16
from tenfuse.ops import MatMul

rng = np.random.default_rng(0)


SIZES = [(1, 32, 64, 32), (2, 70, 45, 17), (1, 140, 9, 17)]


@pytest.mark.parametrize(
    ("sizes", "dtype"), thinned(product(SIZES, ["f2", BFLOAT16, "f4", "f8", "i4"]), 6), ids=str
)
def test_matrix_products(sizes, dtype):
    batch, m, k, n = sizes
    x, y = whole_numbers((batch, m, k), dtype), whole_numbers((batch, n, k), dtype).mT
    b = Builder()
    graph = b.returning(b(MatMul(), b.parameter(x.shape, dtype), b.parameter(y.shape, dtype)))
    (actual,) = execute(graph, [x, y])
    np.testing.assert_array_equal(actual, (x.astype(float) @ y.astype(float)).astype(dtype))


def test_a_float32_product_keeps_its_precision():
    x, y = rng.normal(size=(2, 50, 50)).astype("f4")
    assert_like_numpy(lambda x, y: (np.exp(x) @ (y + 1), x @ y), x, y, tolerance=3e-5)


def test_a_product_with_a_run_time_depth():
    def selected(x, y, keep):
        return x[:, keep] @ y[keep]

    assert_like_numpy(
        selected, whole_numbers((20, 70)), whole_numbers((70, 30)), rng.random(70) < 0.5
    )


def test_a_deep_product_with_few_results_is_cut_into_parts():
    def product(a, b):
        return a @ b

    arguments = whole_numbers((9, 4200), "f4"), whole_numbers((4200, 20), "f4")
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

"""A user's own operator compiles and differentiates by one decomposition."""

import numpy as np
import pytest
import torch
from support.torch_checks import assert_close, assert_like_eager, strictly
from torch import Tensor

import tenfuse


def snake_in_torch(x, rate):
    return x + torch.sin(rate * x) ** 2 / rate


def snake_in_numpy(x, rate):
    return x + np.sin(rate * x) ** 2 / rate


@torch.library.custom_op("tenfuse_custom::snake", mutates_args=())
def snake(x: Tensor, rate: Tensor) -> Tensor:
    return snake_in_torch(x, rate)


@torch.library.custom_op("tenfuse_custom::peaks", mutates_args=())
def peaks(parts: list[Tensor], rows: Tensor, *, scale: float) -> tuple[Tensor, Tensor]:
    picked = torch.cat(parts)[rows] * scale
    return picked.amax(1), picked.argmax(1)


@torch.library.custom_op("tenfuse_custom::decay", mutates_args=["x"])
def decay(x: Tensor, rate: float) -> None:
    x.mul_(rate)


tenfuse.register_decomposition(snake)(snake_in_numpy)


@tenfuse.register_decomposition("tenfuse_custom::peaks")
def _(parts, rows, *, scale):
    picked = np.concatenate(parts)[rows] * scale
    return picked.max(1), picked.argmax(1)


@tenfuse.register_decomposition("tenfuse_custom.decay")
def _(x, rate):
    x *= rate


def gradients(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs).square().sum(), inputs)


@pytest.mark.parametrize("compiled", [True, False])
def test_it_needs_no_fake_rule_and_no_gradient(compiled):
    x, rate = torch.randn(4, 5), torch.rand(5) + 0.5
    function = strictly(lambda *args: snake(*args), fullgraph=True) if compiled else snake
    assert_close(function(x, rate), snake_in_torch(x, rate))
    for got, expected in zip(gradients(function, x, rate), gradients(snake_in_torch, x, rate)):
        assert_close(got, expected)


def test_lists_keywords_and_integers_have_gradients_where_they_can():
    a, b, rows = torch.randn(2, 3), torch.randn(4, 3), torch.tensor([5, 0, 0])
    ours = strictly(lambda a, b: peaks([a, b], rows, scale=3.0)[0], fullgraph=True)
    expected = gradients(lambda a, b: (torch.cat([a, b])[rows] * 3).amax(1), a, b)
    for pair in zip(gradients(ours, a, b), expected):
        assert_close(*pair)


def test_it_may_write_to_an_argument():
    assert_like_eager(lambda x: (decay(x[1:], 0.5), x + 1)[1], lambda: [torch.randn(5)])


def test_in_place_and_out_forms_are_derived():
    library = torch.library.Library("tenfuse_forms", "DEF")
    library.define("cube(Tensor x) -> Tensor")
    library.define("cube_(Tensor(a!) x) -> Tensor(a!)")
    library.define("cube.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")
    table, ops = {}, torch.ops.tenfuse_forms
    tenfuse.register_decomposition(ops.cube, table)(lambda x: x**3)

    def program(x):
        return ops.cube(x), ops.cube_(x + 1), ops.cube(x + 2, out=torch.empty(3))

    x = torch.randn(3)
    for shift, got in enumerate(tenfuse.build(program, x, decompositions=table)(x)):
        assert_close(torch.as_tensor(got), (x + shift) ** 3)


def test_a_private_decomposition_serves_one_build():
    @torch.library.custom_op("tenfuse_custom::twice", mutates_args=())
    def twice(x: Tensor) -> Tensor:
        return torch.cat([x, x])

    def program(x):
        return torch.add(twice(x), 1)

    table, x = {}, torch.arange(3.0)
    tenfuse.register_decomposition(twice, table)(lambda x: np.tile(x, 2))
    rows = tenfuse.fake((tenfuse.Dim("n", max=9),), np.float32)
    assert tenfuse.build(program, rows, decompositions=table)(x).tolist() == [1, 2, 3] * 2
    with pytest.raises(tenfuse.UnsupportedError, match=r"tenfuse_custom\.twice"):
        tenfuse.build(program, x)

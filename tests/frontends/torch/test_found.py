"""The smallest programs for faults in gradients, aliases and a module's state."""

import copy
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, assert_engine_agrees, assert_like_eager, strictly
from torch import nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import tenfuse
from tenfuse import Dim, FallbackWarning, UnsupportedError, fake


def assert_same_use(function, use, **settings):
    outcomes = []
    for contender in (strictly(function, **settings), function):
        torch.manual_seed(0)
        outcomes.append(tree_leaves(use(contender)))
    for got, expected in zip(*outcomes, strict=True):
        assert_close(got, expected)


def test_a_backward_pass_takes_lazy_gradients():
    def use(square):
        x, seed = torch.randn(2, 4, dtype=torch.cfloat)
        zero = torch._efficientzerotensor(4, dtype=x.dtype)
        seeds = seed, seed.conj(), seed._neg_view(), seed, zero
        x.requires_grad_()
        return [torch.autograd.grad(square(x), x, each)[0] for each in seeds]

    assert_same_use(lambda x: x * x, use)


def test_a_checkpoint_with_dropout_compiles():
    def use(function):
        x = torch.randn(4, 8, requires_grad=True)
        return torch.autograd.grad(function(x).sum(), x), torch.rand(3)

    assert_same_use(lambda x: checkpoint(lambda y: F.dropout(y).sin(), x, use_reentrant=False), use)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gradient_passes_through_a_later_write_to_a_returned_view(dynamic):
    def views(x):
        y = x * 2
        return x[1:], y, y[1:], y.detach()[1:]

    def use(function):
        x, weight = torch.randn(4), torch.randn(3, requires_grad=True)
        of_x, y, of_y, detached = function(x)
        of_x.mul_(weight)
        of_y.mul_(weight)
        return torch.autograd.grad((x + y).sum(), weight), detached.requires_grad

    assert_same_use(views, use, dynamic=dynamic)


def test_a_forward_mode_tangent_is_not_dropped():
    torch._dynamo.reset()
    compiled, x = torch.compile(lambda x: x.sin(), backend="tenfuse"), torch.randn(3)
    compiled(x)
    with forward_ad.dual_level(), pytest.warns(FallbackWarning, match="tangent"):
        result = compiled(forward_ad.make_dual(x, torch.ones(3)))
        assert_close(forward_ad.unpack_dual(result).tangent, x.cos())


def test_jvp_compiles():
    def f(x, tangent):
        return torch.func.jvp(lambda y: y.sin() * torch.tensor(2.0) + y.sum(), (x,), (tangent,))

    assert_same_use(f, lambda function: function(torch.randn(3), torch.randn(3)))


def test_a_general_engine_notices_that_two_storages_overlap():
    def use(function):
        memory = np.arange(9.0)
        return function(torch.from_numpy(memory[:-1]), torch.from_numpy(memory[1:]))

    assert_same_use(lambda a, b: a.add_(1) + b, use, dynamic=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_meet_single_numbers_as_in_eager(dtype):
    def f(small, large, scale):
        return small * scale, large / scale, large // scale, large % 0.1, large.fmod(0.1)

    small, large = torch.tensor([[0.01, -0.2], [-60000, 3000]], dtype=dtype)
    assert_like_eager(f, lambda: (small, large, torch.tensor(65536.0)))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.clone().fill_diagonal_(1),
        lambda x: x.masked_scatter(x > 0, x),
        lambda x: F.interpolate(x[None], scale_factor=0.7),
        lambda x: F.interpolate(x[None], scale_factor=1.7, mode="linear"),
        lambda x: F.embedding_bag(x.argmax(1), x, torch.tensor([0, 2]), mode="max"),
    ],
)
def test_operators_with_run_time_sizes(program):
    n = Dim("n", 3, 12)
    engine = tenfuse.build(program, fake((n, n), torch.float32))
    for size in (3, 10):
        assert_engine_agrees(engine, program, torch.randn(size, size))


def _transposed_in_place(x):
    total = torch.zeros(x.shape)
    total += x
    total.t_()
    return total


@pytest.mark.parametrize(
    "program", [_transposed_in_place, copy.deepcopy, lambda x: x.new_tensor([x.sum(), 1])]
)
def test_copies_and_layouts_in_a_built_program(program):
    x = torch.randn(3, 4)
    assert_engine_agrees(tenfuse.build(program, x), program, x)


class Running(nn.Module):
    """Its `forward` runs the given statements."""

    def __init__(self, statements):
        super().__init__()
        self.statements, self.calls, self.state, self.history = statements, 0, None, []
        self.register_buffer("scale", torch.ones(4))

    def forward(self, x):
        exec(self.statements, {"torch": torch, "F": F, "self": self, "x": x})
        return x * self.scale


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("self.scale = self.scale + 1", "changes Running.scale"),
        ("self.scale.data = self.scale + 1", "changes Running.scale"),
        ("self.scale.data = x[0]", "sets the .data"),
        ("self.scale.unsqueeze_(0)", "changes the shape or storage"),
        ("F.batch_norm(torch.eye(4), self.scale, torch.ones(4), training=True)", "Running.scale"),
        ("torch.add(x, 1, out=torch.empty(0))", "changes the shape or storage"),
        ("torch.zeros(4).set_(x)", "changes the shape or storage"),
        ("t = torch.ones(4); x * t; t.numpy()[0] = 5; x * t", "changed through NumPy"),
        ("t = torch.zeros(4); t += x[0]; t.apply_(abs)", "apply_ takes data out"),
        ("t = torch.zeros(()); t += x.sum(); torch.Tensor([t])", "use torch.tensor"),
        ("torch.autograd.grad(x.requires_grad_().sum(), x)", "use torch.func.grad"),
    ],
)
def test_what_an_engine_would_lose_is_refused(statements, message):
    model = Running(statements)
    with pytest.raises(UnsupportedError, match=message):
        tenfuse.build(model, torch.randn(3, 4))
    assert_close(model.scale, torch.ones(4))


@pytest.mark.parametrize(
    "statements",
    [
        "self.state = torch.arange(4).cos()",
        "self.scale = self.scale.double()",
        "self.scale.data = self.scale.clone()",
    ],
)
def test_a_cache_builds_with_no_warning(statements):
    model, x = Running(statements), torch.randn(3, 4)
    with warnings.catch_warnings(action="error"):
        engine = tenfuse.build(model, x)
    assert_engine_agrees(engine, model, x)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_has_its_gradient_exactly_on_the_pixels(padding):
    def use(sample):
        grid = torch.cartesian_prod(*[torch.arange(-14, 15) / 4] * 2)[None, None].requires_grad_()
        return torch.autograd.grad(sample(torch.randn(1, 2, 5, 5), grid).sum(), grid)

    assert_same_use(lambda x, grid: F.grid_sample(x, grid, "bilinear", padding, True), use)


def test_an_input_that_is_only_viewed_gets_a_room_that_fits():
    def use(norm):
        x = torch.randn(3, 3, 4, requires_grad=True)
        return torch.autograd.grad(norm(x).sin().sum(), x)

    assert_same_use(lambda x: F.instance_norm(x, eps=0.1), use, dynamic=True)

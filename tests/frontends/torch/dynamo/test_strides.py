"""Results of `torch.compile` have eager's strides, version counters and storages."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_like_eager, strictly


def permuted(order, **settings):
    x = torch.randn(2, 4, 5, 6).permute(order).contiguous()
    return (
        x.permute([order.index(axis) for axis in range(4)]).detach().requires_grad_(**settings),
    )


def operators(x):
    return [
        x.roll(1, 1),
        x.roll(4, 1),
        F.one_hot((x > 0).long(), 3),
        x.roll((1, 2), (0, -1)) * 2,
        F.logsigmoid(x),
        F.max_pool1d(x[0], 2),
        x.copysign(x.contiguous()),
        x.detach() // x.detach().contiguous(),
        F.batch_norm(x, None, None, training=True),
        F.pad(x, (1, 1, 1, 1), "reflect"),
        F.channel_shuffle(x, 2),
        F.interpolate(x, scale_factor=2),
        F.interpolate(x[0], scale_factor=2, mode="linear"),
    ]


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0), (0, 1, 3, 2)])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_results_of_permuted_inputs(order, needs_gradient):
    assert_like_eager(operators, lambda: permuted(order, requires_grad=needs_gradient))


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 1, 3, 2)])
def test_results_of_a_general_engine(order):
    def resized(x):
        return F.interpolate(x, scale_factor=2), F.interpolate(x[0], size=9), F.logsigmoid(x)

    compiled = strictly(resized, dynamic=True)
    assert_like_eager(resized, lambda: permuted(order, requires_grad=False), compiled)


def test_a_general_engine_sees_channels_last_with_a_width_of_one():
    def resized(x):
        return F.interpolate(x, scale_factor=2)

    compiled = strictly(resized, dynamic=True)
    for memory_format in (torch.channels_last, torch.contiguous_format):
        x = torch.randn(4, 6, 2, 1).clone(memory_format=memory_format)
        torch.testing.assert_close(compiled(x), resized(x), check_stride=True)


def test_a_general_engine_packs_a_result_whose_sizes_are_scaled():
    def halved(x):
        return F.interpolate(x, scale_factor=0.5, mode="nearest-exact")

    x = torch.randn(5, 5, 5, 2)
    torch._dynamo.mark_static(x, 3)
    torch.testing.assert_close(strictly(halved, dynamic=True)(x), halved(x), check_stride=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_write_through_data_leaves_the_version_counter(dynamic):
    def step(hidden, seen):
        hidden.data.mul_(2)
        seen[1:].mul_(2)

    hidden, seen = torch.ones(3), torch.ones(3)
    strictly(step, dynamic=dynamic)(hidden, seen)
    assert (hidden.tolist(), hidden._version, seen._version) == ([2, 2, 2], 0, 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_can_grow(dynamic):
    result = strictly(lambda x: x + 1, dynamic=dynamic)(torch.arange(3))
    assert result.resize_(50)[:3].tolist() == [1, 2, 3]

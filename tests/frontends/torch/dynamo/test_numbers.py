"""Python numbers, and those read from tensors, as run-time values in `torch.compile`."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, assert_like_eager, keeping_graphs, strictly


def test_changing_numbers_do_not_recompile():
    def f(x, rate, step):
        return x.add(x, alpha=rate / step).clamp(max=rate) * (1 - rate**step) + step, step * 2

    compiled, graphs = keeping_graphs(f)
    for step in range(2, 7):
        assert_like_eager(f, lambda step=step: [torch.randn(9), 0.11 * step, step], compiled)
    assert [len(graph.engines) for graph in graphs] == [1, 1]


def test_numbers_that_decide_a_shape_are_compiled_in():
    def f(x, n, slope):
        return x[n], x[:n] + torch.arange(n), F.leaky_relu(x, slope), F.softplus(x, slope)

    compiled = strictly(f, fullgraph=True)
    for n in (2, 3, 5, 3):
        assert_like_eager(f, lambda n=n: [torch.randn(9), n, 0.3 * n], compiled)


def test_an_integer_from_data_picks_a_view():
    def f(x, n):
        best = x.sum((0, 2)).argmax().item()
        row = x.select(1, best)
        row[n, 1:] += 1
        x[..., None, n] = 0.5
        doubled = (x * 2).permute(2, 1, 0)
        return row, row * 3, doubled, doubled[n, [0, 1]], doubled[n].select(0, best)

    compiled, graphs = keeping_graphs(f, dynamic=True)
    for n in (2, 3, 0):
        assert_like_eager(
            f, lambda n=n: [torch.randn(4, 5, 6) * (n - 1), torch.tensor(n)], compiled
        )
    assert {len(graph.engines) for graph in graphs} == {1}
    with pytest.raises(IndexError):
        compiled(torch.randn(4, 5, 6), torch.tensor(4))


def test_a_changing_index_does_not_recompile():
    compiled, graphs = keeping_graphs(lambda x, n: x[n - 3] * 2)
    x = torch.randn(9, 2)
    for n in range(3, 9):
        assert_close(compiled(x, n), x[n - 3] * 2)
    assert [len(graph.engines) for graph in graphs] == [1, 1]


def test_item_is_read_on_each_call():
    def f(x, scale):
        scale.mul_(2)
        return x * (scale.item() + 1) / x.max().item()

    compiled = strictly(f, fullgraph=True)
    for scale in (1.0, 2.0):
        assert_like_eager(f, lambda s=scale: [torch.rand(4) * s, torch.tensor(s)], compiled)

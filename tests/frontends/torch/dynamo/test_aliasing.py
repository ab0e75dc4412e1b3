"""Views, overlaps and writes through `torch.compile`."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, assert_like_eager, keeping_graphs, strictly


def test_composites_alias_in_inference_mode():
    def f(x):
        return x.reshape(-1), x.t().reshape(-1), x.float(), F.dropout(x, training=False)

    with torch.inference_mode():
        assert_like_eager(f, lambda: [torch.randn(3, 4)])


def test_overlap_is_checked_on_each_call():
    def f(a, b):
        a.mul_(2)
        return a + b, b[1:]

    def make_args(start):
        base = torch.randn(30)
        return base[10:18], base[start : start + 8]

    compiled, graphs = keeping_graphs(f)
    for start in (0, 5, 13, 20, 10, 5):
        assert_like_eager(f, lambda start=start: make_args(start), compiled)
    assert [len(graph.engines) for graph in graphs] == [4]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(6, 4).t(),
        lambda: torch.randn(9, 15)[1::2, 2:14:2],
        lambda: torch.randn(6).expand(4, 6),
        lambda: torch.randn(9).unfold(0, 6, 1),
        lambda: torch.randn(4, 0),
        lambda: torch.randn(4, 6, dtype=torch.complex64).conj(),
        lambda: torch.randn(4, 6, dtype=torch.complex64).conj().imag,
        lambda: torch.randn(4, 6).bfloat16().t(),
    ],
)
def test_inputs_of_any_layout(make):
    def f(x):
        y = x * 2
        return x, y, y, y[1:].t(), x[::2, 1:], x.reshape(-1), x.t().contiguous(), x.sum(0)

    assert_like_eager(f, lambda: [make()])


def test_as_strided_sees_the_whole_storage():
    def f(x):
        x.as_strided((2, 2), (5, 1), 1).add_(1)
        return x * 1, x.as_strided((3,), (4,))

    compiled = strictly(f)
    for start in (4, 6):
        base = torch.arange(20.0)
        expected = base.clone()
        assert_close(compiled(base[start : start + 4]), f(expected[start : start + 4]))
        assert_close(base, expected)


def test_views_of_another_dtype():
    def f(z, x):
        z.imag.mul_(2)
        pairs = torch.view_as_real(z * z)
        return pairs + 1, pairs, z.real, torch.view_as_complex(x) * z, x.view(torch.int32) >> 23

    assert_like_eager(f, lambda: [torch.randn(5, dtype=torch.complex64), torch.randn(5, 2)])


def test_in_place_and_out_forms():
    def f(x, n, wide, out):
        torch.sum(x, 0, out=wide)
        torch.max(x, 0, out=(out, n))
        torch.slice_scatter(out * 2, out[:2], 0, 1, 3, out=out)
        n <<= 2
        n.pow_(2).remainder_(7)
        torch._foreach_addcmul_([x, out], [x, out], [x, out], 0.5)
        x.t()[1:].cumsum_(1)
        x[x > 1] = -1.0
        y = x.clone()
        y.unsqueeze_(0).transpose_(1, 2).sigmoid_()
        return y, torch._foreach_maximum([x, out], 0.1)

    def make_args():
        return torch.randn(3, 4), torch.zeros(4).long(), torch.zeros(4).double(), torch.zeros(4)

    assert_like_eager(f, make_args)


def test_written_inputs_get_a_new_version_and_stay_resizable():
    x, y = torch.ones(3), torch.ones(3)
    strictly(lambda x, y: x[1:].add_(y[1:]))(x, y)
    assert (x._version, y._version) == (1, 0)
    assert y.resize_(100).shape == (100,)


def test_a_weight_changed_without_a_trace_is_noticed():
    layer, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    compiled = strictly(layer)
    with torch.inference_mode():
        compiled(x)
        layer.weight.data.mul_(2)
        layer.bias.data = torch.randn(3)
        assert_close(compiled(x), layer(x))

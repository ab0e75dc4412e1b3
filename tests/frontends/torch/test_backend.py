"""How calls, memory, numbers, gradients and fallbacks behave through `torch.compile`."""

import copy
import importlib.util
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, assert_like_eager, keeping_graphs, strictly

from tenfuse.errors import FallbackWarning, UnsupportedError

ISONEUTRAL = Path(__file__).parents[4] / "shared/sources/isoneutral.py"


def leniently(function, **settings):
    torch._dynamo.reset()
    return torch.compile(function, backend="tenfuse", **settings)


def test_the_entry_point_needs_no_import():
    program = "import torch; print(torch.compile(torch.neg, backend='tenfuse')(torch.ones(1)))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "tensor([-1.])\n", done.stderr


def test_an_unknown_option_is_an_error():
    with pytest.raises(Exception, match="unknown options \\['strikt'\\]"):
        leniently(lambda x: x + 1, options={"strikt": True})(torch.ones(2))


@pytest.mark.skipif(not ISONEUTRAL.exists(), reason="needs ../shared")
def test_the_captured_isoneutral_graph():
    spec = importlib.util.spec_from_file_location("isoneutral", ISONEUTRAL)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert_like_eager(module.load_forward(), lambda: module.make_inputs((11, 9, 26)))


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


def test_composites_alias_in_inference_mode():
    def f(x):
        return x.reshape(-1), x.t().reshape(-1), x.float(), F.dropout(x, training=False)

    with torch.inference_mode():
        assert_like_eager(f, lambda: [torch.randn(3, 4)])


def test_item_is_read_on_each_call():
    def f(x, scale):
        scale.mul_(2)
        return x * (scale.item() + 1) / x.max().item()

    compiled = strictly(f, fullgraph=True)
    for scale in (1.0, 2.0):
        assert_like_eager(f, lambda s=scale: [torch.rand(4) * s, torch.tensor(s)], compiled)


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


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x.scatter(0, i[:, None], 1.0),
        lambda x, i: x.index_put((i,), x[:2]),
        lambda x, i: x.index_copy(0, i, x[:2]),
        lambda x, i: F.embedding(i, x),
        lambda x, i: 7 // (i - 4),
    ],
)
def test_bad_data_raises_what_eager_raises(function):
    compiled, x = strictly(function), torch.randn(4, 3)
    for index in (4, -1, -5):
        try:
            expected = function(x, torch.tensor([0, index]))
        except (IndexError, RuntimeError) as error:
            with pytest.raises(type(error)):
                compiled(x, torch.tensor([0, index]))
        else:
            assert_close(compiled(x, torch.tensor([0, index])), expected)


def with_missing_operators(x):
    x.mul_(2)
    y = torch.randint_like(x, 9).t()
    return torch.special.airy_ai(y) - torch.empty_like(y).uniform_(), x.digamma_()


def test_strict_names_every_missing_operator_and_its_line():
    with pytest.raises(UnsupportedError) as raised:
        strictly(with_missing_operators)(torch.rand(3, 4))
    first = with_missing_operators.__code__.co_firstlineno
    assert f"aten.randint_like.default at {__file__}:{first + 2}" in str(raised.value)
    assert f"aten.special_airy_ai.default at {__file__}:{first + 3}" in str(raised.value)


def test_missing_operators_run_in_pytorch_with_one_warning():
    compiled = leniently(with_missing_operators, dynamic=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in (3, 3, 5):
            assert_like_eager(with_missing_operators, lambda n=rows: [torch.rand(n, 4)], compiled)
    (warning,) = (w for w in caught if w.category is FallbackWarning)
    assert "tenfuse the rest" in str(warning.message)


def test_a_graph_that_cannot_be_captured_runs_in_pytorch():
    def function(x):
        return torch.while_loop(lambda x: x.max() < 9, lambda x: (x.exp(),), (x,))

    with pytest.warns(FallbackWarning, match="the whole graph"):
        assert_like_eager(function, lambda: [torch.randn(8)], leniently(function, fullgraph=True))
    with pytest.raises(UnsupportedError, match="higher-order"):
        strictly(function, fullgraph=True)(torch.randn(8))


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.image = nn.Sequential(
            nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.tokens = nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", batch_first=True)

    def forward(self, x):
        return self.tokens(self.image(x).flatten(2).transpose(1, 2)).mean(1)


def test_training_compiles_both_passes():
    torch.manual_seed(0)
    eager, x, labels = Network().double(), torch.randn(3, 2, 8, 9).double(), torch.tensor([0, 3, 1])
    model = copy.deepcopy(eager)
    for function in (eager, strictly(model, fullgraph=True)):
        F.cross_entropy(function(x), labels).backward()
    for got, expected in zip(model.parameters(), eager.parameters()):
        assert_close(got.grad, expected.grad)
    for got, expected in zip(model.buffers(), eager.buffers()):
        assert_close(got, expected)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_inference_path_of_an_encoder_layer(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 12, 0.0, activation, 1e-5, True, norm_first
    ).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def f(x):
        return layer(x), layer(x, causal), layer(x, None, padding)

    with torch.no_grad():
        assert_like_eager(f, lambda: [torch.randn(2, 5, 8)])


def test_grad_mode_follows_the_graph():
    def with_gradient(x):
        with torch.enable_grad():
            return x * 3

    def switching_off(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.no_grad():
        assert strictly(with_gradient)(torch.ones(2, requires_grad=True)).grad_fn
    compiled = strictly(switching_off)
    for _ in range(2):
        with torch.enable_grad():
            compiled(torch.ones(2))
            assert not torch.is_grad_enabled()


def test_autocast():
    def f(a, b):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.relu(a @ b), a + 1

    assert_like_eager(f, lambda: [torch.randn(3, 4), torch.randn(4, 5)])


@pytest.mark.parametrize(
    "context", [partial(torch.autocast, "cpu"), torch.inference_mode, torch.no_grad]
)
def test_a_refused_graph_leaves_no_mode_on(context):
    def f(x):
        with context():
            return torch.while_loop(lambda x: x.max() < 9, lambda x: (x.exp(),), (x,))

    with pytest.raises(UnsupportedError):
        strictly(f, fullgraph=True)(torch.ones(3))
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_function_transforms():
    def f(x):
        return torch.vmap(torch.func.grad(lambda row: (row.sin() * row).sum()))(x)

    assert_like_eager(f, lambda: [torch.randn(3, 4)])


def test_an_input_given_other_data_is_left_to_pytorch():
    def f(x, y):
        x.data = y
        return x + 1

    with pytest.warns(FallbackWarning):
        assert_like_eager(f, lambda: [torch.randn(3), torch.randn(3)], leniently(f))


def test_an_empty_mask_must_fit_its_axis():
    def marked(x, y):
        x = x.clone()
        x[y[y > 2] > 0] = 0
        return x

    compiled, x = strictly(marked), torch.ones(4)
    assert not compiled(x, x * 9).any()
    with pytest.raises(IndexError, match="mask of size 0"):
        compiled(x, x)

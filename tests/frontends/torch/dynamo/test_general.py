"""One general engine serves the layouts, aliases and operators that fixed engines do."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_like_eager, keeping_graphs, leniently, strictly

from tenfuse import FallbackWarning
from tenfuse.cost_model import fixed
from tenfuse.frontends.torch.dynamo import compiled as compiled_module


def engines_for(function, make_args, sizes=(5, 8, 13), **settings):
    """The engines of each graph, after calls that are all like eager's."""
    compiled, graphs = keeping_graphs(function, dynamic=True, **settings)
    for n in sizes:
        assert_like_eager(function, lambda n=n: make_args(n), compiled)
    return [graph.engines for graph in graphs]


def assert_one_engine(function, make_args, sizes=(5, 8, 13)):
    assert list(map(len, engines_for(function, make_args, sizes))) == [1]


@pytest.fixture
def captures(monkeypatch):
    """A list that grows with each capture, which each new graph of Dynamo's also causes."""
    made, capture = [], compiled_module.capture
    monkeypatch.setattr(
        compiled_module, "capture", lambda *a, **k: (made.append(a), capture(*a, **k))[1]
    )
    return made


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.randn(n + 1, n).t(),
        lambda n: torch.randn(2 * n + 1, 3 * n)[1::2, 2::2],
        lambda n: torch.randn(n + 1).expand(n, n + 1),
        lambda n: torch.randn(2 * n).unfold(0, n + 2, 1),
        lambda n: torch.randn(n, 0),
        lambda n: torch.randn(n, n + 1, dtype=torch.complex64).conj(),
    ],
)
def test_inputs_of_any_layout(make):
    def f(x):
        y = x * 2
        return x, y, y[1:].t(), x[::2, 1:], x.reshape(-1), x.t().contiguous(), x.sum(0)

    assert_one_engine(f, lambda n: [make(n)], (6, 8, 14))


def test_an_input_with_gaps_is_written_where_it_lies():
    def make_args(n):
        base = torch.randn(n + 3, 3 * n)
        return [base[2:, 1 : n + 1]]

    assert_one_engine(lambda x: x.mul_(x.sum(0)).t()[1:], make_args)


def test_written_inputs_may_overlap_by_any_amount():
    def make_args(n):
        base = torch.randn(40)
        return base[20 - n : 20], base[18 - n // 2 :][:n]

    (engines,) = engines_for(lambda a, b: (a.mul_(2) + b, b[1:]), make_args, (7, 9, 12, 15))
    assert len(engines) == 2  # The first is for inputs that lie apart.


def test_operators_may_read_strides():
    def f(x):
        windows = x.as_strided((x.shape[0] - 1, 2), (x.stride(0), x.stride(0)))
        return windows * x.storage_offset(), windows

    assert_one_engine(f, lambda n: [torch.randn(n + 9, n + 1)[9:]])


@torch.no_grad()
def test_a_convolution_keeps_channels_last():
    layer = torch.nn.Conv2d(3, 4, 3)

    def make_args(n):
        return [torch.randn(2, 3, n + 1, n + 2).contiguous(memory_format=torch.channels_last)]

    assert_one_engine(lambda x: layer(x).relu(), make_args)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_composites_alias_as_in_eager(mode):
    def f(x):
        return F.dropout(x, training=False), x.float(), x.flatten(), x.t().flatten()

    with mode():
        assert_one_engine(f, lambda n: [torch.randn(n, n + 1)])


def test_composites_whose_native_code_needs_plain_sizes():
    def f(x):
        return F.interpolate(x, scale_factor=2.0), *x.chunk(2, 2)

    assert_one_engine(f, lambda n: [torch.randn(2, 3, n, n + 1)])


def test_an_operator_that_needs_plain_sizes_gets_fixed_engines():
    def f(x):
        return torch.empty_strided(x.shape, (2,)).copy_(x)

    (engines,) = engines_for(f, lambda n: [torch.randn(n)], (5, 8, 5))
    assert [len(engine.program.variables) for engine in engines] == [0, 0]


def test_sizes_and_branches_from_data_join_the_sizes_of_the_call():
    def f(x):
        x.mul_(2)
        return x[x[:, 0] > 0].t(), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))[1:]

    assert_one_engine(f, lambda n: [(-1) ** n * torch.rand(n, 3)])


def test_modes_and_transforms_inside_the_graph(captures):
    def f(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = x @ x.t()
        return y, torch.vmap(torch.func.grad(lambda row: (row.sin() * row).sum()))(x)

    compiled = strictly(f, dynamic=True, fullgraph=True)
    for n in (5, 8):
        assert_like_eager(f, lambda n=n: [torch.randn(n, 3)], compiled)
    assert len(captures) == 1


def test_an_integer_that_sizes_arrays_is_known_on_entry():
    def f(x, n):
        return x[:n].cumsum(0) + torch.arange(n), x[-n:]

    ((engine,),) = engines_for(f, lambda n: [torch.randn(20), n])
    assert engine.program.run_time_extents == 0


def test_normal_numbers_are_eagers_at_every_size():
    def f(x):
        return x + torch.randn_like(x), torch.rand(3)

    assert_one_engine(f, lambda n: [torch.zeros(n)], (19, 32, 16, 1000))


def test_a_missing_operator_is_called_at_every_size(captures):
    def f(x):
        return torch.special.airy_ai(x.t()) + 1

    compiled = leniently(f, dynamic=True)
    with pytest.warns(FallbackWarning, match="airy_ai"):
        for n in (3, 5, 9):
            assert_like_eager(f, lambda n=n: [torch.rand(n, 4)], compiled)
    assert len(captures) == 1


def test_sizes_that_were_equal_by_chance_may_come_apart():
    def f(a, b, c):
        return torch.cat([a, b, c]) * 2

    def make_args(lengths):
        tensors = [torch.randn(n) for n in lengths]
        for tensor in tensors:
            torch._dynamo.mark_dynamic(tensor, 0)
        return tensors

    compiled, graphs = keeping_graphs(f)
    for lengths in ((4, 4, 4), (6, 6, 6), (3, 5, 4), (7, 2, 9)):
        assert_like_eager(f, lambda lengths=lengths: make_args(lengths), compiled)
    assert [len(graph.engines) for graph in graphs] == [2]


def test_a_short_sequence_is_tuned_for_as_a_long_one():
    ((engine,),) = engines_for(torch.sin, lambda n: [torch.randn(3, n, 32)], [5])
    assert engine.program.typical_sizes == (3, fixed.TYPICAL_TOKENS, 32)


def test_a_shape_in_heavy_use_gets_its_own_engine(monkeypatch):
    monkeypatch.setattr(fixed, "GENERAL_ENGINE_LOSS", 1e12)
    (engines,) = engines_for(torch.sin, lambda n: [torch.randn(n)], [5] * 20 + [6, 5])
    assert [len(engine.program.variables) for engine in engines] == [1, 0]


def test_generation_compiles_nothing_after_its_second_prompt(captures):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).eval()
    prompts = [torch.randint(3, 50, (1, length)) for length in (5, 9, 3, 40, 17)]
    settings = {"max_new_tokens": 5, "min_new_tokens": 5, "do_sample": False}
    expected = [model.generate(prompt, **settings) for prompt in prompts]

    model.forward, counts = leniently(model.forward), []
    for prompt, tokens in zip(prompts, expected):
        assert torch.equal(model.generate(prompt, **settings), tokens)
        counts.append(len(captures))
    assert counts[1:] == [counts[1]] * 4
    # One variable stands for the length of every layer's keys and values.
    assert max(len(pattern.variables) for _, _, pattern, _ in captures) == 1


def test_fine_tuning_compiles_nothing_after_its_second_length(captures):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    compiled, counts = leniently(layer), []
    for length in (5, 7, 3, 12):
        x = torch.randn(2, length, 8)
        ours, theirs = (
            torch.autograd.grad(f(x).sin().sum(), [*layer.parameters()]) for f in (compiled, layer)
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
        counts.append(len(captures))
    assert counts[1:] == [counts[1]] * 3

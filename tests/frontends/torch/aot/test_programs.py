"""`build` for PyTorch's modules and functions."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_engine_agrees
from torch import nn

import tenfuse
from tenfuse import Dim, UnsupportedError, fake


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, *, extras, scale=1.0):
        hidden = self.linear(x + extras["shift"]) * scale
        return {"scores": hidden.softmax(-1), "parts": (hidden[0], hidden.argmax(-1))}


def test_arguments_and_results_nest_and_constants_are_compiled_in():
    model, x, extras = Scorer(), torch.randn(2, 4), {"shift": torch.randn(4)}
    engine = tenfuse.build(model, x, extras=extras, scale=2.0)
    result = engine(x.numpy(), extras=extras)
    assert result.scores is result["scores"] is result[0]
    assert_engine_agrees(lambda *a, **k: dict(engine(*a, **k)), model, x, extras=extras, scale=2.0)
    with pytest.raises(ValueError, match=r"scale was compiled in as 2.0, but is 3.0"):
        engine(x, extras=extras, scale=3.0)


def test_weights_are_frozen():
    model, x = nn.Linear(200, 200), torch.randn(2, 200)
    engine, before = tenfuse.build(model, x), model(x).detach()
    model.weight.data.zero_()
    assert_engine_agrees(engine, lambda _: before, x)


def test_tests_and_assertions_on_data_happen_on_each_call():
    def program(x):
        if x.isnan().any():
            raise FloatingPointError("it has a NaN")
        return x.sqrt() if x.min() >= 0 else x[x > 0]

    engine = tenfuse.build(program, fake(5, torch.float32))
    for x in (torch.rand(5), torch.arange(-2.0, 3)):
        assert_engine_agrees(engine, program, x)
    with pytest.raises(FloatingPointError, match="it has a NaN"):
        engine(torch.full((5,), torch.nan))


def test_a_path_that_no_size_can_take_is_not_run(capsys):

    def program(x):
        n = x.shape[0]
        answers = (bool(n > 1), bool(n == 1), bool(2 * n != 18), bool(n >= 9))
        print(answers)
        return x * sum(2**k * answer for k, answer in enumerate(answers))

    engine = tenfuse.build(program, fake(Dim("n", max=9), torch.float32))
    assert len(set(capsys.readouterr().out.splitlines())) == 3
    for n in (1, 2, 8, 9):
        assert_engine_agrees(engine, program, torch.randn(n))


class Conditional(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            total = x.sum()
        return torch.cond(total > 0, lambda x: x.sin(), lambda x: x * total, (x,))


@pytest.mark.parametrize("exported", [False, True])
def test_cond_is_a_branch(exported):
    model, x = Conditional(), torch.rand(5)
    engine = tenfuse.build(torch.export.export(model, (x,)) if exported else model, x)
    assert_engine_agrees(engine, torch.sin, x)
    assert_engine_agrees(engine, lambda x: x * x.sum(), -x)


def test_a_compiled_function_in_a_model_still_compiles_afterwards():
    graphs, x = [], torch.randn(3)

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def doubled(x):
        return x * 2

    assert_engine_agrees(tenfuse.build(lambda x: doubled(x) + 1, x), lambda x: doubled(x) + 1, x)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: x.numpy(), r"test_programs.py:\d+: Tensor.numpy takes data out"),
    ],
)
def test_what_an_engine_cannot_do_is_refused(program, message):
    with pytest.raises(UnsupportedError, match=message):
        tenfuse.build(program, torch.randn(3, 4))


def test_one_error_lists_every_missing_operator_with_its_line():
    def program(x):
        return torch.cummax(
            torch.erfinv(x),
            0,
        )

    table, line = tenfuse.core_decompositions(), program.__code__.co_firstlineno
    tenfuse.remove_decompositions(table, ["aten.erfinv", "aten.cummax"])
    listed = rf"aten.erfinv.* at .*test_programs.py:{line + 2}, .*cummax.*:{line + 1}"
    with pytest.raises(UnsupportedError, match=listed):
        tenfuse.build(program, torch.rand(3), decompositions=table)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    ("shape", "is_channels_last"),
    [
        ((1, 2, 6), False),
        ((1, 2, 6, 6), False),
        ((1, 4, 6, 80), False),
        ((1, 4, 6, 80), True),
        ((1, 3, 6, 80), True),
        ((1, 4, 6, 6, 6), False),
        ((1, 4, 6, 6, 6), True),
    ],
)
def test_nearest_resizing_by_a_scale_that_only_keeps_or_doubles(shape, is_channels_last, mode):
    def resized(x):
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else x
        scales = (1.15, 2.15, 1.1)[: x.ndim - 2]
        return nn.functional.interpolate(x, scale_factor=scales, mode=mode)

    x = torch.randn(shape)
    assert_engine_agrees(tenfuse.build(resized, x), resized, x)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mask_check", [True, False])
@pytest.mark.parametrize("norm", [None, nn.LayerNorm(4)])
def test_an_encoder_leaves_out_padded_positions_as_in_inference(norm, mask_check):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, norm, mask_check=mask_check).eval()
    x, trailing = torch.randn(2, 5, 4), torch.arange(5) >= torch.tensor([[3], [4]])
    with torch.no_grad():
        engine = tenfuse.build(model, x, src_key_padding_mask=trailing)
    for mask in (trailing, trailing.flip(1), trailing & False):
        assert_engine_agrees(engine, model, x, src_key_padding_mask=mask)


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

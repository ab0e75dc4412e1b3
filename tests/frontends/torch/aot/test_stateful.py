"""An engine advances its own copy of a PyTorch program's state, as the program would."""

import copy
import inspect
from collections import deque

import numpy as np
import pytest
import torch
import transformers as hf
from support import architectures
from support.state import assert_no_kernel_copies_state
from support.torch_checks import assert_close, assert_engine_agrees
from torch import nn
from torch.nn import functional as F

import tenfuse
from tenfuse import Dim, UnsupportedError, fake

N, BATCH = Dim("n"), Dim("batch")


class Module(nn.Module):
    """Its `forward` is `body`, and its attributes are the keywords."""

    def __init__(self, body, **attributes):
        super().__init__()
        self.body = body
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.body(self, x)


def check(model, example, shapes):
    engine = tenfuse.build(model, fake(example, torch.float32))
    for shape in shapes:
        assert_engine_agrees(engine, model, torch.randn(shape))
    return engine


def test_batch_norm_in_training_mode_moves_its_statistics():
    def body(self, x):
        return self.norm(x), self.norm.running_var * 1, self.norm.num_batches_tracked * 1

    check(Module(body, norm=nn.BatchNorm1d(3)), (BATCH, 3), [(5, 3), (2, 3), (5, 3)])
    with pytest.raises(UnsupportedError, match="a plain number is needed"):
        tenfuse.infer(Module(body, norm=nn.BatchNorm1d(3, momentum=None)), torch.ones(5, 3))


def rebinds(self, x):
    self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
    return x - self.mean


def writes(self, x):
    self.mean.data.mul_(0.9).add_(x.mean(0), alpha=0.1)
    return x - self.mean


def sets_data(self, x):
    before = self.mean.data
    self.mean.data = 0.9 * self.mean + 0.1 * x.mean(0)
    self.mean.mul_(2)
    return x - self.mean + before


@pytest.mark.parametrize("body", [rebinds, writes, sets_data])
def test_a_moving_average(body):
    check(Module(body, mean=nn.Buffer(torch.ones(3))), (N, 3), [(4, 3), (1, 3), (9, 3)])


@pytest.mark.parametrize("tail", [torch.zeros(1, 2, 4), None])
def test_a_streaming_convolution_keeps_its_tail(tail):
    def body(self, x):
        x = F.pad(x, (4, 0)) if self.tail is None else torch.cat([self.tail, x], -1)
        self.tail = x[..., -4:]
        return self.conv(x)

    model = Module(body, conv=nn.Conv1d(2, 3, 5), tail=tail)
    check(model, (1, 2, N), [(1, 2, n) for n in (7, 1, 2, 30)])


def test_a_recurrent_network_keeps_its_hidden_state_for_any_batch():
    def body(self, x):
        y, self.hidden = self.rnn(x, self.hidden)
        return y

    model = Module(body, rnn=nn.LSTM(3, 4), hidden=None)
    engine = check(model, (N, BATCH, 3), [(5, 2, 3), (1, 2, 3)])
    with pytest.raises(RuntimeError, match="hidden"):
        engine(torch.randn(2, 3, 3))
    assert_engine_agrees(engine, model, torch.randn(3, 2, 3))
    engine.reset()
    model.hidden = None
    for _ in range(2):
        assert_engine_agrees(engine, model, torch.randn(3, 5, 3))


def test_a_first_state_of_one_row_broadcasts_to_the_batch():
    def body(self, x):
        self.h = torch.tanh(self.h + x)
        return self.h

    check(Module(body, h=torch.ones(1, 3)), (BATCH, 3), [(4, 3)] * 3)


def test_a_position_slices_a_table_and_a_failed_call_leaves_it():
    def body(self, x):
        start, self.at = self.at, self.at + x.shape[0]
        self.seen[start : self.at] = x
        return x + self.table[start : self.at] + self.seen.sum(), self.at

    model = Module(body, at=0, table=torch.randn(12), seen=torch.zeros(12))
    engine = check(model, (N,), [3, 1, 4])
    with pytest.raises(RuntimeError):
        engine(torch.ones(7))
    assert_engine_agrees(engine, model, torch.randn(4))


def test_numbers_of_each_kind():
    def body(self, x):
        self.down, self.rate, self.seed = self.down - 1, self.rate * 0.5, self.seed * 75 % 65537
        self.total += x.sum().item()
        self.is_high = bool(x.sum() > 0) != self.is_high
        return x * self.down * self.rate + self.seed + self.total + self.is_high

    check(Module(body, down=1, rate=1.0, seed=1, total=0, is_high=False), (3,), [3] * 6)


def test_a_counter_that_python_needs_makes_phases():
    def body(self, x):
        self.turn = (self.turn + 1) % 3
        return self.layers[self.turn](x)

    layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))
    check(Module(body, turn=0, layers=layers), (3,), [3] * 7)


def attends(self, x):
    self.keys = x if self.keys is None else torch.cat([self.keys, x], 1)
    return (x @ self.keys.mT).softmax(-1) @ self.keys


@pytest.mark.parametrize("keys", [None, torch.zeros(2, 0, 8), torch.randn(2, 3, 8)])
@pytest.mark.parametrize("count", [1, N])
def test_a_cache_grows_in_place(keys, count):
    lengths = [1] * 9 if count == 1 else [3, 1, 1, 40, 1]
    engine = check(Module(attends, keys=keys), (2, count, 8), [(2, n, 8) for n in lengths])
    assert_no_kernel_copies_state(engine)


def test_a_cache_with_a_batch_grows_in_place():
    engine = check(Module(attends, keys=None), (BATCH, N, 8), [(3, n, 8) for n in (2, 1, 9)])
    assert_no_kernel_copies_state(engine)


@pytest.mark.parametrize(
    "keep",
    [
        lambda old, x: torch.cat([old, x])[-5:],
        lambda old, x: torch.cat([old[-2:], x]),
        lambda old, x: torch.cat([old, x])[:6],
        lambda old, x: torch.cat([x, old]),
        lambda old, x: torch.cat([old * 2, x]),
        lambda old, x: torch.cat([old, x[x > 0]]),
        lambda old, x: torch.cat([old, x, old[:1]]).mul_(2),
        lambda old, x: torch.cat([old, x]) if x.sum() > 0 else old,
    ],
)
def test_a_cache_that_is_trimmed_or_rebuilt(keep):
    def body(self, x):
        before, self.past = self.past, keep(self.past, x)
        return before.sum(), (self.past * torch.arange(self.past.shape[0])).sum()

    torch.manual_seed(0)
    check(Module(body, past=torch.zeros(0)), (N,), [2, 1, 4, 3, 9, 1])


def test_what_no_call_reads_is_not_kept():
    def body(self, x):
        self.total, self.last = self.total + x, x.softmax(0)
        self.log.append(self.total)
        self.calls += 1
        return self.total

    model = Module(body, total=torch.zeros(3), last=torch.zeros(3), log=[], calls=0)
    engine = check(model, (3,), [3] * 3)
    assert [each.name for each in engine.program.inputs] == ["x", "Module.total"]


def test_a_list_that_only_one_path_reads_is_state():
    def body(self, x):
        self.recent.append(x)
        return torch.stack(tuple(self.recent)).sum(0) if x.sum() > 0 else x

    torch.manual_seed(0)
    check(Module(body, recent=deque(maxlen=2)), (3,), [3] * 8)


def test_a_view_of_a_buffer_follows_its_writes():
    def body(self, x):
        self.whole += x
        self.calls += 1
        return self.part * self.calls

    whole = torch.zeros(3)
    check(Module(body, whole=whole, part=whole[1:], calls=0), (3,), [3] * 3)


def test_a_result_is_not_overwritten_by_a_later_call():
    model = Module(lambda self, x: self.sum.add_(x), sum=torch.zeros(3))
    engine = tenfuse.build(model, torch.ones(3))
    first, second = engine(torch.ones(3)), engine(torch.ones(3))
    second[:] = 9
    assert [first[0], engine(torch.ones(3))[0]] == [1, 3]


def test_state_that_shares_memory_and_is_written_in_place_is_refused():
    def twins(self, x):
        y = self.a.add_(x) + self.b
        self.a = self.b = y
        return y * 1

    def viewer(self, x):
        self.a.add_(x)
        y, self.b = self.b * 1, self.a[:] if x.sum() > 0 else x
        return y

    for body in (twins, viewer):
        with pytest.raises(UnsupportedError, match=r"changes Module\.[ab].*shares"):
            tenfuse.build(Module(body, a=torch.zeros(3), b=torch.ones(3)), torch.ones(3))


def test_results_that_nest_otherwise_in_a_later_call_are_refused():
    def body(self, x):
        self.frames.append(x)
        return sum(self.frames) if len(self.frames) == 2 else None

    with pytest.raises(UnsupportedError, match="depends on its state"):
        tenfuse.build(Module(body, frames=deque(maxlen=2)), torch.ones(3))


def test_the_engine_draws_from_its_own_copy_of_the_generator():
    model, x = nn.Sequential(nn.Linear(40, 40), nn.Dropout()), torch.ones(40)
    torch.manual_seed(5)
    engine = tenfuse.build(model, x)
    for _ in range(3):
        assert_engine_agrees(engine, model, x)


def test_a_program_that_seeds_the_generator_is_refused():
    def noisy(x):
        torch.manual_seed(0)
        return x + torch.rand(3)

    torch.manual_seed(0)
    with pytest.raises(UnsupportedError, match="cannot seed"):
        tenfuse.build(noisy, torch.ones(3))


@pytest.mark.parametrize("is_functional", [False, True])
def test_an_exported_program_that_writes_a_buffer(is_functional):
    model = Module(lambda self, x: self.sum.add_(x) * 2, sum=nn.Buffer(torch.zeros(3)))
    exported = torch.export.export(copy.deepcopy(model), (torch.ones(3),))
    engine = tenfuse.build(exported.run_decompositions() if is_functional else exported)
    for _ in range(3):
        assert_engine_agrees(engine, model, torch.randn(3))
    assert not exported.state_dict["sum"].any()


def mistral():
    sizes = architectures.ENCODER | {"num_key_value_heads": 1, "sliding_window": 5}
    return hf.MistralForCausalLM(hf.MistralConfig(vocab_size=50, **sizes)), {}


@pytest.mark.parametrize(
    ("architecture", "make_cache", "batch"),
    [
        (architectures.llama, lambda config: hf.DynamicCache(), 1),
        (architectures.gpt2, lambda config: hf.DynamicCache(config=config), BATCH),
        (architectures.llama, lambda config: hf.StaticCache(config, max_cache_len=32), 1),
        (mistral, lambda config: hf.DynamicCache(config=config), 1),
    ],
)
def test_a_cache_of_transformers(architecture, make_cache, batch):
    network = architectures.lively(architecture()[0])
    is_renamed = "cache" in inspect.signature(network.forward).parameters

    def body(self, tokens):
        cache = {"cache" if is_renamed else "past_key_values": self.cache}
        return self.network(tokens, **cache).logits

    model = Module(body, network=network, cache=make_cache(network.config))
    engine = tenfuse.build(model, fake((batch, N), torch.int64))
    for length in (3, 1, 1, 6, 1):
        tokens = architectures.tokens(1 if batch == 1 else 2, length)
        assert_close(torch.from_numpy(engine(tokens)), model(tokens))
        with pytest.raises(IndexError):
            engine(np.full(tokens.shape, 50))
    if architecture is not mistral:
        assert_no_kernel_copies_state(engine)

"""Recurrent layers and mixtures of experts, whose loops stay loops."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_engine_agrees
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import tenfuse
from tenfuse import Dim, fake

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True),
    "projected": lambda: nn.LSTM(3, 5, bias=False, proj_size=2),
    "gru": lambda: nn.GRU(3, 5, bidirectional=True),
    "tanh": lambda: nn.RNN(3, 5, 2),
    "relu": lambda: nn.RNN(3, 5, nonlinearity="relu", batch_first=True),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
def test_one_engine_serves_every_length(name):
    layer = LAYERS[name]()
    engine = tenfuse.build(layer, fake((Dim("m", max=300), Dim("n", max=300), 3), torch.float32))
    for sizes in ((1, 1), (2, 300), (37, 4)):
        assert_engine_agrees(engine, layer, torch.randn(*sizes, 3))


def test_a_single_sequence_with_a_given_state_is_not_written_out():
    layer, state = nn.LSTM(3, 5), (torch.randn(1, 5), torch.randn(1, 5))
    engine = tenfuse.build(layer, x := torch.randn(200, 3), state)
    assert_engine_agrees(engine, layer, x, state)
    assert len(engine.kernels) < 12


def test_packed_sequences_stop_at_their_own_lengths():
    layer = nn.LSTM(3, 5, bidirectional=True)

    def encode(x, lengths):
        outputs, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(outputs, total_length=6), state

    engine = tenfuse.build(encode, x := torch.randn(6, 3, 3), torch.tensor([1, 1, 1]))
    for lengths in ([2, 6, 4], [3, 1, 2]):
        assert_engine_agrees(engine, encode, x, torch.tensor(lengths))


def test_dropout_between_layers_is_refused():
    with pytest.raises(tenfuse.UnsupportedError, match=r"call eval\(\)"):
        tenfuse.build(nn.GRU(3, 5, 2, dropout=0.5), torch.randn(4, 3))


def test_each_group_of_rows_has_its_own_matrix():
    experts = torch.randn(3, 20, 8).mT

    def mixture(rows, ends):
        return F.grouped_mm(rows, experts, offs=ends)

    engine = tenfuse.build(mixture, rows := torch.randn(30, 8), fake(3, torch.int32))
    for ends in ([4, 11, 30], [0, 30, 30]):
        assert_engine_agrees(engine, mixture, rows, torch.tensor(ends, dtype=torch.int32))

"""Whole training steps, compiled strictly, against eager PyTorch. Dropout draws the same masks."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close

from benchmarks.training import Trainer, images, strictly, text
from tenfuse.frontends.torch.dynamo.compiled import CompiledGraph

TINY = {
    "convolutional": lambda: images(0.2, batch=4, side=8, width=2),
    "transformer": lambda: text(0.2, batch=2, length=4, width=8, layers=1, words=8),
}


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def graphs(monkeypatch):
    """The inputs of each compiled graph, at its latest call."""
    seen, call = {}, CompiledGraph.__call__
    monkeypatch.setattr(
        CompiledGraph, "__call__", lambda self, *xs: (seen.update({self: xs}), call(self, *xs))[1]
    )
    return seen


@pytest.mark.parametrize("name", TINY)
def test_fifty_steps_match_eager(name, graphs):
    task = TINY[name]()
    task.model.double()  # So that rounding has nothing to amplify.
    batches = [task.batch() for _ in range(50)]
    batches = [(x.double() if x.is_floating_point() else x, labels) for x, labels in batches]
    eager, ours = Trainer(task), Trainer(task, strictly)
    for trainer in (eager, ours):
        trainer.train(batches)
    assert ours.losses == pytest.approx(eager.losses, rel=1e-5)
    torch.testing.assert_close(ours.model.state_dict(), eager.model.state_dict(), rtol=0, atol=1e-5)
    # The forward pass, the backward pass and the optimiser, each compiled once. SGD's first step,
    # which starts the momentum, is another graph.
    is_sgd = isinstance(ours.optimiser, torch.optim.SGD)
    assert [len(graph.engines) for graph in graphs] == [1] * (3 + is_sgd)


def test_saved_images_have_channels_last_and_the_users_do_not(graphs):
    def program(x, weight):
        hidden = F.conv2d(x, weight).relu()
        return hidden, hidden[1], F.max_pool2d(hidden, 2).view(2, -1).sin()

    def outcome(function):
        results = function(x, weight)
        assert results[0].data_ptr() + results[0].stride(0) * 4 == results[1].data_ptr()
        return *results, *torch.autograd.grad(sum(r.sum() for r in results), (x, weight))

    x, weight = (torch.randn(s, requires_grad=True) for s in ((2, 3, 6, 6), (5, 3, 3, 3)))
    for got, expected in zip(outcome(strictly(program)), outcome(program), strict=True):
        assert_close(got, expected)
        assert got.stride() == expected.stride()
    _, saved = graphs.values()
    assert any(x.shape == (2, 5, 4, 4) and x.stride(1) == 1 for x in saved)

"""Whole training steps, against eager PyTorch: forward, backward and the optimiser."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.measure import Failure, wait_until_idle
from benchmarks.workload import OURS

_TURN = 5  # Steps that one contender takes in a row.
_LOSS_TOLERANCE = 1e-2  # Relative. Training amplifies differences in rounding.


class Transformer(nn.Module):
    """Predicts each next token."""

    def __init__(self, words, length, width, layers, dropout):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        settings = {"activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, dropout, **settings)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words))
        self.register_buffer("future", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, tokens):
        x = self.words(tokens) + self.places.weight
        for layer in self.layers:
            x = layer(x, self.future, is_causal=True)
        return self.head(x).flatten(0, 1)


def convolutional(width, dropout):
    def block(before, after):
        return nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()

    return nn.Sequential(
        *block(3, width),
        nn.MaxPool2d(2),
        *block(width, 2 * width),
        nn.MaxPool2d(2),
        *block(2 * width, 4 * width),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(4 * width, 10),
    )


@dataclass
class Task:
    """`batch()` makes inputs and labels from the default generator."""

    model: nn.Module
    optimiser: Callable[..., torch.optim.Optimizer]
    batch: Callable[[], tuple[torch.Tensor, torch.Tensor]]


def images(dropout, batch=32, side=32, width=32):
    """Tells ten noisy patterns apart."""
    patterns = torch.randn(10, 3, side, side)

    def noisy():
        labels = torch.randint(10, (batch,))
        return patterns[labels] + torch.randn(batch, 3, side, side), labels

    optimiser = partial(torch.optim.SGD, lr=0.01, momentum=0.9)
    return Task(convolutional(width, dropout), optimiser, noisy)


def text(dropout, batch=16, length=64, width=128, layers=2, words=256):
    """Learns to count in steps of one to three."""

    def counting():
        tokens = torch.randint(1, 4, (batch, length + 1)).cumsum(1) % words
        return tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()

    model = Transformer(words, length, width, layers, dropout)
    return Task(model, partial(torch.optim.AdamW, lr=1e-3), counting)


TASKS = {"convolutional": images, "transformer": text}


class Trainer:
    """Trains its own copy of a model, with its own stream of random numbers."""

    def __init__(self, task, compiler=None, layout=torch.preserve_format, **optimiser_settings):
        self.model = copy.deepcopy(task.model).to(memory_format=layout)
        self.optimiser = task.optimiser(self.model.parameters(), **optimiser_settings)
        self.losses, self.seconds, self._generator = [], [], torch.get_rng_state()
        self._loss = lambda x, labels: F.cross_entropy(self.model(x), labels)
        self._update = self.optimiser.step
        if compiler:
            self._loss, self._update = compiler(self._loss, fullgraph=True), compiler(self._update)

    def train(self, batches):
        torch.set_rng_state(self._generator)
        for x, labels in batches:
            start = time.perf_counter()
            self.optimiser.zero_grad()
            loss = self._loss(x, labels)
            loss.backward()
            self._update()
            self.losses.append(loss.item())
            self.seconds.append(time.perf_counter() - start)
        self._generator = torch.get_rng_state()


strictly = partial(torch.compile, backend="tenfuse", options={"strict": True})


class Result(NamedTuple):
    medians: dict[str, float]  # Seconds for a step.
    first_step: float
    losses: tuple[float, float]  # The first and the last.
    difference: float  # The largest relative one from eager's losses.

    def __str__(self):
        ours, peers = self.medians[OURS], self.medians.keys() - {OURS}
        fastest = min(peers, key=self.medians.__getitem__)
        lines = [f"{name:<22}{1e3 * seconds:8.2f} ms" for name, seconds in self.medians.items()]
        lines += [
            f"{self.medians[fastest] / ours:.2f}x the speed of the fastest peer ({fastest}), "
            f"{self.medians['eager'] / ours:.2f}x eager's; first step: {self.first_step:.1f} s",
            f"loss {self.losses[0]:.4f} to {self.losses[1]:.4f}, "
            f"within {self.difference:.1e} of eager's at every step",
        ]
        return "\n".join(f"  {line}" for line in lines)


def race(name: str, steps: int, dropout: float, inductor: bool) -> Result:
    torch.manual_seed(0)
    task = TASKS[name](dropout)
    batches = [task.batch() for _ in range(steps)]
    trainers: dict[str, Any] = {
        "eager": Trainer(task),
        "eager, fused": Trainer(task, fused=True),
        OURS: Trainer(task, strictly),
    }
    if batches[0][0].ndim == 4:
        trainers["eager, channels last"] = Trainer(task, None, torch.channels_last, fused=True)
    if inductor:
        trainers["Inductor"] = Trainer(task, torch.compile)
    for first in range(0, steps, _TURN):
        for trainer in trainers.values():
            wait_until_idle()
            trainer.train(batches[first : first + _TURN])
    ours, expected = trainers[OURS], trainers["eager"].losses
    difference = max(abs(got / wanted - 1) for got, wanted in zip(ours.losses, expected))
    if not difference < _LOSS_TOLERANCE:
        raise Failure(f"WRONG ANSWER: a loss differs from eager's by {difference:.1e}")
    medians = {label: statistics.median(each.seconds) for label, each in trainers.items()}
    return Result(medians, ours.seconds[0], (expected[0], expected[-1]), difference)

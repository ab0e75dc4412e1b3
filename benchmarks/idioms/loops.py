"""Samplers and filters, as people write them. Each draws once or solves once on every trip."""

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]
Generator = np.random.Generator


def walk(rng: Generator, steps: int) -> Array:
    path = np.zeros(steps)
    for t in range(1, steps):
        path[t] = path[t - 1] + rng.normal()
    return path


def walk_legacy(steps: int) -> Array:
    path = np.zeros(steps)
    for t in range(1, steps):
        path[t] = path[t - 1] + np.random.randn()
    return path


def walk_python(steps: int) -> int:
    x = farthest = 0
    for _ in range(steps):
        x += 1 if random.random() < 0.5 else -1
        farthest = max(farthest, abs(x))
    return farthest


def ising(rng: Generator, spins: Array, beta: float, flips: int) -> int:
    n, accepted = len(spins), 0
    for _ in range(flips):
        i, j = rng.integers(0, n), rng.integers(0, n)
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        cost = 2 * spins[i, j] * around
        if cost <= 0 or rng.random() < np.exp(-beta * cost):
            spins[i, j] = -spins[i, j]
            accepted += 1
    return accepted


def ising_legacy(spins: Array, beta: float, flips: int) -> int:
    n, accepted = len(spins), 0
    for _ in range(flips):
        i, j = np.random.randint(0, n), np.random.randint(0, n)
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        cost = 2 * spins[i, j] * around
        if cost <= 0 or np.random.rand() < np.exp(-beta * cost):
            spins[i, j] = -spins[i, j]
            accepted += 1
    return accepted


def gibbs(rng: Generator, count: int, thinning: int) -> Array:
    samples, x, y = np.empty((count, 2)), 0.0, 0.0
    for i in range(count):
        for _ in range(thinning):
            x = rng.gamma(3.0, 1 / (y * y + 4))
            y = rng.normal(1 / (x + 1), 1 / math.sqrt(2 * x + 2))
        samples[i, 0], samples[i, 1] = x, y
    return samples


def gibbs_legacy(count: int, thinning: int) -> Array:
    samples, x, y = np.empty((count, 2)), 0.0, 0.0
    for i in range(count):
        for _ in range(thinning):
            x = np.random.gamma(3.0, 1 / (y * y + 4))
            y = np.random.normal(1 / (x + 1), 1 / math.sqrt(2 * x + 2))
        samples[i, 0], samples[i, 1] = x, y
    return samples


def kalman(seen: Array, f: Array, h: Array, q: Array, r: Array) -> Array:
    x, p, states = np.zeros(4), np.eye(4), np.empty((len(seen), 4))
    for t in range(len(seen)):
        x, p = f @ x, f @ p @ f.T + q
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + r)
        x, p = x + gain @ (seen[t] - h @ x), (np.eye(4) - gain @ h) @ p
        states[t] = x
    return states


def gammaln(counts: Array, rate: float) -> float:
    total = 0.0
    for k in counts:
        total += k * np.log(rate) - rate - special.gammaln(k + 1)
    return total


def lgamma(counts: Array, rate: float) -> float:
    total = 0.0
    for k in counts:
        total += k * math.log(rate) - rate - math.lgamma(k + 1)
    return total


def _spins(rng: Generator) -> Array:
    return rng.choice([-1, 1], (64, 64))


def _model(rng: Generator) -> tuple[Array, ...]:
    f, h = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(4) + 0.1 * rng.random((4, 4))
    return rng.normal(size=(5000, 4)), f, h, 0.01 * np.eye(4), 0.5 * np.eye(4)


LOOPS: dict[Callable[..., Any], Callable[[Generator], tuple[Any, ...]]] = {
    walk: lambda rng: (rng, 200_000),
    walk_legacy: lambda rng: (200_000,),
    walk_python: lambda rng: (200_000,),
    ising: lambda rng: (rng, _spins(rng), 0.4, 100_000),
    ising_legacy: lambda rng: (_spins(rng), 0.4, 100_000),
    gibbs: lambda rng: (rng, 5000, 20),
    gibbs_legacy: lambda rng: (5000, 20),
    kalman: _model,
    gammaln: lambda rng: (rng.poisson(20, 100_000).astype(float), 19.5),
    lgamma: lambda rng: (rng.poisson(20, 100_000).astype(float), 19.5),
}

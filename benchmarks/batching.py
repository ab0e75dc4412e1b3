"""`vmap(grad(f))` and `hessian(f)`, against JAX in each of the ways that may be its fastest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import tenfuse
from benchmarks.gradients import Derivative
from benchmarks.workload import OURS, Jax, Workload

STEP = 0.05


def rates(y, p):
    prey, predators = y
    return p[0] * prey - p[1] * prey * predators, p[2] * prey * predators - p[3] * predators


def lotka_volterra(p, observed):
    """The misfit of a fourth-order Runge-Kutta solution."""
    y, misfit = np.array([1.0, 0.5]), 0.0
    for row in observed:
        k1 = np.array(rates(y, p))
        k2 = np.array(rates(y + STEP / 2 * k1, p))
        k3 = np.array(rates(y + STEP / 2 * k2, p))
        k4 = np.array(rates(y + STEP * k3, p))
        y = y + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        misfit += np.sum((y - row) ** 2)
    return misfit


def lotka_volterra_in_jax(unroll, checkpoint):
    """The state is a pair of scalars, which XLA makes far better code for than an array."""
    import jax

    def misfit(p, observed):
        def moved(y, step, k):
            return y[0] + step * k[0], y[1] + step * k[1]

        def advance(state, row):
            y, total = state
            k1 = rates(y, p)
            k2 = rates(moved(y, STEP / 2, k1), p)
            k3 = rates(moved(y, STEP / 2, k2), p)
            k4 = rates(moved(y, STEP, k3), p)
            y = moved(y, STEP / 6, [a + 2 * b + 2 * c + d for a, b, c, d in zip(k1, k2, k3, k4)])
            return (y, total + (y[0] - row[0]) ** 2 + (y[1] - row[1]) ** 2), None

        step = jax.checkpoint(advance, prevent_cse=False) if checkpoint else advance
        return jax.lax.scan(step, ((1.0, 0.5), 0.0), observed, unroll=unroll)[0][1]

    return jax.jit(jax.vmap(jax.grad(misfit), (0, None)))


class ParameterSets(Workload):
    name, reference = "vmap(grad) of an ODE: 1,000 parameter sets, 200 steps", "JAX"

    def inputs(self):
        rng = np.random.default_rng(0)
        return [rng.uniform(0.5, 1.5, (1000, 4)), rng.uniform(0.5, 1.5, (200, 2))]

    def contenders(self):
        ways = {"JAX": (1, False), "JAX unrolled": (4, False), "JAX checkpoint": (1, True)}
        peers = {
            name: partial(Jax, partial(lotka_volterra_in_jax, *way)) for name, way in ways.items()
        }
        return peers | {
            OURS: partial(Derivative, tenfuse.vmap(tenfuse.grad(lotka_volterra), (0, None)))
        }


def logistic(np, weights, features, labels):
    scores = features @ weights
    return np.sum(np.logaddexp(0, scores) - labels * scores)


def normal_regression(np, parameters, features, responses):
    """The mean and the logarithm of the spread are each linear in 25 features."""
    mean, log_spread = features[:, :25] @ parameters[:25], features[:, 25:] @ parameters[25:]
    return np.sum(log_spread + 0.5 * ((responses - mean) / np.exp(log_spread)) ** 2)


def mixture(np, parameters, features, _):
    """Ten normal components in two dimensions, each with a weight, two means and two spreads."""
    table = parameters.reshape(10, 5)
    weights, means, spreads = np.exp(table[:, 0]), table[:, 1:3], np.exp(table[:, 3:])
    squares = (((features[:, None, :2] - means) / spreads) ** 2).sum(-1)
    densities = weights / weights.sum() * np.exp(-0.5 * squares) / (spreads[:, 0] * spreads[:, 1])
    return -np.log(densities.sum(1)).sum()


def hessian_in_jax(likelihood, outer):
    import jax

    return jax.jit(getattr(jax, outer)(jax.grad(partial(likelihood, jax.numpy))))


@dataclass
class Hessian(Workload):
    likelihood: Callable
    rows: int
    reference = "JAX"

    @property
    def name(self):
        return f"50x50 Hessian: {self.likelihood.__name__}, {self.rows:,} observations"

    def inputs(self):
        rng = np.random.default_rng(0)
        labels = rng.integers(0, 2, self.rows).astype(float)
        return [rng.normal(0, 0.1, 50), rng.normal(size=(self.rows, 50)), labels]

    def contenders(self):
        return {
            "JAX": partial(Jax, partial(hessian_in_jax, self.likelihood, "jacfwd")),
            "JAX reverse": partial(Jax, partial(hessian_in_jax, self.likelihood, "jacrev")),
            OURS: partial(Derivative, tenfuse.hessian(partial(self.likelihood, np))),
        }


WORKLOADS = [
    ParameterSets(),
    *(
        Hessian(each, rows)
        for each in (logistic, normal_regression, mixture)
        for rows in (1_000, 10_000)
    ),
]

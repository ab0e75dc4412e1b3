"""Gradients through loops, against the same functions rewritten for JAX."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

import tenfuse
from benchmarks.workload import OURS, Contender, Jax, Jitted, Workload
from tenfuse.examples import heat


def halve(x):
    for _ in range(100):
        if np.sum(x) > 1:
            x = x / 2
    return np.sum(x)


def halve_in_jax():
    import jax

    def step(_, x):
        return jax.lax.cond(x.sum() > 1, lambda x: x / 2, lambda x: x, x)

    return jax.jit(jax.grad(lambda x: jax.lax.fori_loop(0, 100, step, x).sum()))


def misfit_in_jax(padded):
    """The update is written either as a store or as a padded sum, since either may be faster."""
    import jax

    def misfit(diffusivity, initial, observed):
        def step(_, u):
            curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            change = heat.TIME_STEP * diffusivity[1:-1, 1:-1] * curvature
            return u + jax.numpy.pad(change, 1) if padded else u.at[1:-1, 1:-1].add(change)

        return ((jax.lax.fori_loop(0, heat.STEPS, step, initial) - observed) ** 2).sum()

    return jax.jit(jax.value_and_grad(misfit))


class Repeated:
    """Times a call of microseconds by the thousand. The function leaves its inputs alone."""

    def run(self):
        start = time.perf_counter()
        for _ in range(1000):
            results = self.function(*self.arguments)
        return (time.perf_counter() - start) / 1000, results


class Derivative(Contender):
    engines = Jitted.engines


class RepeatedDerivative(Repeated, Derivative):
    pass


class RepeatedJax(Repeated, Jax):
    def __init__(self, load, inputs):
        super().__init__(load, inputs)
        compiled = load()  # The array's own method waits with less overhead than JAX's function.
        self.function = lambda x: compiled(x).block_until_ready()


class Halving(Workload):
    name, reference = "halving", "JAX"

    def inputs(self):
        return [np.linspace(0.1, 1.5, 8)]

    def contenders(self):
        return {
            "JAX": partial(RepeatedJax, halve_in_jax),
            OURS: partial(RepeatedDerivative, tenfuse.grad(halve)),
        }


@dataclass
class Heat(Workload):
    cells: int
    name, reference = "heat", "JAX"

    def inputs(self):
        truth, initial, observed = heat.experiment(self.cells)
        return [np.ones_like(truth), initial, observed]

    def contenders(self):
        return {
            "JAX": partial(Jax, partial(misfit_in_jax, False)),
            "JAX padded": partial(Jax, partial(misfit_in_jax, True)),
            OURS: partial(Derivative, tenfuse.value_and_grad(heat.misfit)),
        }

    def cost_in_forward_runs(self, repeats):
        """The gradient's time over that of the compiled misfit alone."""
        pair = self.contenders()[OURS](self.inputs()), Jitted(heat.misfit, self.inputs())
        times = [[contender.run()[0] for contender in pair] for _ in range(repeats + 1)]
        gradient, forward = np.median(times[1:], axis=0)
        return gradient / forward

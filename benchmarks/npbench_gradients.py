"""Gradients of NPBench's programs, against `jax.grad` of the suite's own rewrites.

The loss is the sum of the squares of the real results, both those returned and the arguments
written. The gradient is for every argument that is an array of reals.
"""

import copy
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import tenfuse
from benchmarks.measure import Failure, wait_until_idle
from benchmarks.suites import Npbench
from benchmarks.workload import Contender, Jax, Jitted, leaves

REWRITES = ("_jax", "_jax_lib")
HEADING = f"{'':<18}{'forward':>12}{'gradient':>12}{'cost':>7}{'JAX':>12}{'ratio':>8}"
# Long steps outweigh rounding, and short ones avoid kinks and jumps.
STEPS = (1e-6, 1e-3, 1e-8, 1e-4, 1e-2, 1e-5, 1e-7, 1e-9, 1e-10, 1e-11, 1e-12)
TOLERANCES = {np.dtype(np.float64): 1e-4, np.dtype(np.float32): 1e-2}
FLAT = 1e-10  # Finite differences cannot tell a slope below this share of the loss from none.
ENOUGH_SECONDS = 0.7  # Timed calls stop early once they have taken this long.


def is_real(value):
    return hasattr(value, "dtype") and value.dtype.kind == "f"


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


class Loss:
    """A program's loss. One run in NumPy tells which arguments it writes."""

    def __init__(self, program: Npbench) -> None:
        self.program, self.inputs = program, program.inputs()
        self.argnums = [n for n, x in enumerate(self.inputs) if is_real(x) and x.ndim]
        self.results = []
        if not self.argnums:
            return
        kernel, arguments = program.function("_numpy"), copy.deepcopy(self.inputs)
        returned = listed(kernel(*arguments))
        written = [
            n
            for n in self.argnums
            if n in program.written() or not np.array_equal(arguments[n], self.inputs[n], True)
            if not any(x is arguments[n] for x in returned)
        ]

        def real_results(returned, arguments):
            return [x for x in returned if is_real(x)] + [arguments[n] for n in written]

        def loss(*arguments):
            return sum(np.sum(x * x) for x in real_results(listed(kernel(*arguments)), arguments))

        self.function, self.results = loss, real_results(returned, arguments)

    def contenders(self) -> tuple[Contender, Contender]:
        """The compiled loss and its gradient."""
        gradient = tenfuse.grad(self.function, self.argnums)
        return Jitted(self.function, self.inputs), Contender(gradient, self.inputs)

    def check(self, gradients: list[np.ndarray]) -> None:
        """Compares each gradient with central differences in NumPy, along a random direction."""
        rng = np.random.default_rng(0)
        point = [x.astype(float) if n in self.argnums else x for n, x in enumerate(self.inputs)]
        plain = Contender(self.function, point)
        floor = FLAT * plain.run()[1]
        for n, gradient in zip(self.argnums, gradients, strict=True):
            centre = point[n]
            direction = rng.uniform(-1, 1, centre.shape) * (np.mean(np.abs(centre)) or 1)
            terms = gradient * direction
            slope, error = terms.sum(), TOLERANCES[gradient.dtype] * np.linalg.norm(terms)

            def loss_at(step, n=n, centre=centre, direction=direction):
                point[n] = centre + step * direction
                try:
                    return plain.run()[1]
                except np.linalg.LinAlgError:  # The step has left the program's domain.
                    return np.nan

            with np.errstate(all="ignore"):
                differences = ((loss_at(step) - loss_at(-step)) / (2 * step) for step in STEPS)
                if not any(abs(difference - slope) <= error + floor for difference in differences):
                    raise Failure(f"WRONG ANSWER: argument {n} differs from finite differences")
            point[n] = centre

    def gradient_in_jax(self, suffix: str):
        """Numbers are constants to JAX. Its loss has only those of our results that it returns."""
        import jax

        kernel = self.program.function(suffix)
        positions = [n for n, x in enumerate(self.inputs) if isinstance(x, np.ndarray)]

        def real_results(*arrays):
            given = dict(zip(positions, arrays))
            returned = kernel(*(given.get(n, x) for n, x in enumerate(self.inputs)))
            return [x for x in listed(returned) if is_real(x)]

        def is_wanted(got):
            return any(got.shape == x.shape and self.program.close(got, x) for x in self.results)

        def loss(*arrays):
            results = real_results(*arrays)
            return sum((results[n] * results[n]).sum() for n in wanted)

        results = leaves(jax.jit(real_results)(*self.arrays))
        if not results:
            raise Failure("it returns no real result")
        wanted = [n for n, x in enumerate(results) if is_wanted(x)] or range(len(results))
        return jax.jit(jax.grad(loss, [positions.index(n) for n in self.argnums]))

    @property
    def arrays(self) -> list[np.ndarray]:
        return [x for x in self.inputs if isinstance(x, np.ndarray)]


def median_seconds(contenders: list[Contender], repeats: int) -> list[float]:
    """Of calls made in turn, once the threads of earlier work have gone to sleep."""
    wait_until_idle()
    rounds = []
    while len(rounds) < repeats and sum(map(sum, rounds)) < ENOUGH_SECONDS:
        rounds.append([contender.run()[0] for contender in contenders])
    return list(map(statistics.median, zip(*rounds)))


@dataclass
class Row:
    name: str
    forward: float  # In seconds, as are the next two.
    gradient: float
    jax: float | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def cost(self) -> float:
        return self.gradient / self.forward

    @property
    def ratio(self) -> float:
        return self.jax / self.gradient

    def __str__(self) -> str:
        ours = f"{1e3 * self.forward:9.3f} ms{1e3 * self.gradient:9.3f} ms{self.cost:7.1f}"
        theirs = f"{1e3 * self.jax:9.3f} ms{self.ratio:8.2f}" if self.jax else ""
        return f"{self.name:<18}{ours}{theirs}  {'; '.join(self.notes)}".rstrip()


def measure(program: Npbench, with_jax: bool, repeats: int) -> Row | None:
    """None if the program has no gradient."""
    loss = Loss(program)
    if not loss.results:
        return None
    forward, gradient = loss.contenders()
    loss.check(gradient.run()[1])
    forward.run()
    row = Row(program.name, *median_seconds([forward, gradient], repeats))
    if not with_jax:
        return row
    times = []
    for suffix in (suffix for suffix in REWRITES if program.file(suffix).exists()):
        try:
            peer = Jax(partial(loss.gradient_in_jax, suffix), loss.arrays)
            peer.run()
        except ImportError as error:
            raise Failure(f"{error}; --no-jax leaves JAX out") from None
        except Exception as error:  # Mostly for a loop whose trips JAX does not know.
            row.notes.append(
                f"JAX cannot differentiate {suffix}: {str(error).splitlines()[0][:60]}"
            )
        else:
            times += median_seconds([peer], repeats)
    row.jax = min(times, default=None)
    if not (times or row.notes):
        row.notes.append("no rewrite for JAX")
    return row


def totals(rows: list[Row]) -> Iterator[str]:
    if raced := [row for row in rows if row.jax]:
        mean = statistics.geometric_mean(row.ratio for row in raced)
        least = min(raced, key=lambda row: row.ratio)
        yield f"Geometric mean over {len(raced)} programs: {mean:.2f}x JAX's speed"
        yield f"Least ratio: {least.ratio:.2f} ({least.name})"
    if rows:
        dearest = max(rows, key=lambda row: row.cost)
        yield f"Greatest cost of {len(rows)}: {dearest.cost:.1f} forward runs ({dearest.name})"

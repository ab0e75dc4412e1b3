"""Recovers a plate's diffusivity from how heat spreads through it, by gradient-based fitting.

Run it with `python -m tenfuse.examples.heat`. It needs SciPy.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import tenfuse

Field: TypeAlias = NDArray[np.float64]

STEPS = 500
TIME_STEP = 0.02  # In cells squared for unit diffusivity. It is stable for diffusivities below 12.


def simulate(diffusivity: Field, initial: Field, steps: int = STEPS) -> Field:
    """The temperature after `steps` explicit steps, with the edges held as they start."""
    u = initial.copy()
    for _ in range(steps):
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += TIME_STEP * diffusivity[1:-1, 1:-1] * curvature
    return u


def misfit(diffusivity: Field, initial: Field, observed: Field) -> Any:
    return np.sum((simulate(diffusivity, initial) - observed) ** 2)


def experiment(cells: int) -> tuple[Field, Field, Field]:
    """A plate with a patch that conducts well: its diffusivity, and its first and last states."""
    y, x = np.meshgrid(*[np.linspace(0, 1, cells)] * 2, indexing="ij")
    diffusivity = 1 + np.exp(-((x - 0.4) ** 2 + (y - 0.6) ** 2) / 0.03)
    initial = np.sin(np.pi * x) * np.sin(np.pi * y)
    return diffusivity, initial, simulate(diffusivity, initial)


def fit(initial: Field, observed: Field, iterations: int = 200) -> Field:
    """The diffusivity that best explains `observed`, starting from one everywhere."""
    from scipy.optimize import Bounds, minimize

    slope = tenfuse.value_and_grad(misfit)

    def objective(flat: Field) -> tuple[float, Field]:
        value, gradient = slope(flat.reshape(initial.shape), initial, observed)
        return value, gradient.ravel()

    options = {"maxiter": iterations, "ftol": 0, "gtol": 0}
    found = minimize(
        objective,
        np.ones(initial.size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(0.1, 10),
        options=options,
    )
    return np.reshape(found.x, initial.shape)


def main() -> None:
    truth, initial, observed = experiment(48)
    for name, guess in (("start", np.ones_like(truth)), ("fitted", fit(initial, observed))):
        error = np.abs(guess - truth)[1:-1, 1:-1].mean()
        print(f"{name}: misfit {misfit(guess, initial, observed):.2e}, mean error {error:.3f}")


if __name__ == "__main__":
    main()

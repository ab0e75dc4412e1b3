"""Fits a linear Gaussian state-space model by maximum likelihood, with standard errors.

A hidden cycle turns and decays, and noise drives it. Only its first coordinate is measured, with
more noise. Run it with `python -m tenfuse.examples.state_space`. It needs SciPy.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import tenfuse

Array: TypeAlias = NDArray[np.float64]

NAMES = ("damping", "frequency", "process noise", "sensor noise", "mean")
TRUTH = np.array([0.95, 0.3, 0.5, 1.0, 10.0])
SENSOR = np.array([1.0, 0.0])


def transition(damping: float, frequency: float) -> Array:
    cosine, sine = damping * np.cos(frequency), damping * np.sin(frequency)
    return np.array([[cosine, sine], [-sine, cosine]])


def simulate(parameters: Array, steps: int, seed: int = 0) -> Array:
    damping, frequency, process_noise, sensor_noise, mean = parameters
    rng, step = np.random.default_rng(seed), transition(damping, frequency)
    state, readings = np.zeros(2), np.empty(steps)
    for t in range(steps):
        state = step @ state + rng.normal(0, process_noise, 2)
        readings[t] = mean + SENSOR @ state + rng.normal(0, sensor_noise)
    return readings


def negative_log_likelihood(parameters: Array, readings: Array) -> Any:
    """A Kalman filter, which scores each reading against its forecast."""
    damping, frequency, process_noise, sensor_noise, mean = parameters
    step = transition(damping, frequency)
    state, covariance, total = np.zeros(2), np.zeros((2, 2)), 0.0
    for reading in readings:
        state = step @ state
        covariance = step @ covariance @ step.T + process_noise**2 * np.eye(2)
        error = reading - mean - SENSOR @ state
        variance = SENSOR @ covariance @ SENSOR + sensor_noise**2
        total += 0.5 * (np.log(2 * np.pi * variance) + error**2 / variance)
        gain = covariance @ SENSOR / variance
        state = state + gain * error
        covariance = covariance - variance * np.outer(gain, gain)
    return total


def fit(readings: Array) -> tuple[Array, Array]:
    """The estimates, and their standard errors."""
    from scipy.optimize import minimize

    found = minimize(
        tenfuse.value_and_grad(negative_log_likelihood),
        np.array([0.5, 1.0, 1.0, 1.0, readings.mean()]),
        args=(readings,),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 1), (0.05, 3), (0.01, None), (0.01, None), (None, None)],
    )
    information = tenfuse.hessian(negative_log_likelihood)(found.x, readings)
    return found.x, np.sqrt(np.diag(np.linalg.inv(information)))


def main() -> None:
    estimates, errors = fit(simulate(TRUTH, 5000))
    print(f"{'':<14}{'true':>8}{'estimate':>10}{'std. error':>12}")
    for name, true, estimate, error in zip(NAMES, TRUTH, estimates, errors):
        print(f"{name:<14}{true:8.3f}{estimate:10.3f}{error:12.4f}")


if __name__ == "__main__":
    main()

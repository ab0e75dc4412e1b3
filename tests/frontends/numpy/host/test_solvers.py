"""SciPy's solvers are host calls, whose callbacks are compiled."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse.linalg as spla
from scipy import integrate, optimize, stats
from support.eager import agrees, normal

import tenfuse

Y = np.array([1.0, 0.5, 2.0])


@dataclass
class Decay:
    rate: float
    shape: tuple = (3, 1)

    def slope(self, t, y):
        return np.array([-self.rate * y[0], -y[1], -y[2]])


def lorenz(state, t, rho, settings):
    x, y, z = state.reshape(settings.shape)[:, 0]
    return [10 * (y - x), x * (rho - z) - y, x * y - settings.rate * z]


def with_arguments(y):
    return integrate.odeint(lorenz, y, np.linspace(0, 0.1, 4), args=(y.sum(), Decay(y[1])))


def with_an_event(y):
    def half(t, state):
        return state[0] - y[0] / 2

    half.terminal = True
    sol = integrate.solve_ivp(Decay(y[1]).slope, (0, 9), y, events=half, dense_output=True)
    return sol.t, sol.y[:, -1] * 1, sol.y.shape, sol.success, sol.sol(0.1), sol.t_events[0] * 1


def closures_in_a_loop(y):
    total = 0.0
    for n in range(1, 8):
        root = optimize.brentq(lambda x: x**3 - n * y[0] - total, 0, 50)  # noqa: B023
        total += integrate.quad(lambda x: np.exp(-x * root) if x > 0.5 else 1.0, 0, 1)[0]  # noqa: B023
    return total


def fits(y):
    t = np.linspace(0, 1, 9)
    best, _ = optimize.curve_fit(lambda t, a, b: a * t + b, t, y[0] * t + y[1] + t * t)
    res = optimize.minimize(lambda x: (((x - y) ** 2).sum(), 2 * (x - y)), y * 0, jac=True)
    root = optimize.fsolve(lambda x, c: x * x - c, y, args=(y,))
    found = res["fun"], res.nit, f"{res.message}"
    x = res.x
    x[0] = 0
    return best.round(5), found, x, root


def matrix_free(y):
    operator = spla.LinearOperator((3, 3), lambda x: (y + 1) * x)
    return spla.cg(operator, y), operator @ y, integrate.quad(stats.norm(y[0]).pdf, 0, 1)[0]


@pytest.mark.parametrize(
    "program", [with_arguments, with_an_event, closures_in_a_loop, fits, matrix_free]
)
def test_programs(program):
    agrees(program, (Y,), (Y[::-1] + 1,))


def test_a_callback_prints_once_for_each_call_and_never_in_a_trial(capsys):
    def solve(y):
        def residual(x):
            print("at", x)
            return x - y[0]

        y[1] = optimize.bisect(residual, 0, 8)
        raise KeyError

    outputs = []
    for function in (tenfuse.jit(solve, strict=True), solve):
        with pytest.raises(KeyError):
            function(Y.copy())
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


def test_errors_of_the_solver_and_of_the_callback_are_raised():
    def solve(y):
        def residual(x):
            assert y[1] > 0, "negative"
            return x - y[0]

        return optimize.brentq(residual, 0, 8)

    compiled = agrees(solve, (Y,))
    with pytest.raises(AssertionError, match="negative"):
        compiled(Y * [1, -1, 1])
    with pytest.raises(ValueError, match="different signs"):
        compiled(Y * 100)


def test_a_callback_with_side_effects_is_refused_before_it_has_any():
    seen = []

    def logging(y):
        return optimize.brentq(lambda x: seen.append(x) or x - y[0], 0, 8)

    def clipping(y):
        def slope(state, t):
            state[0] = 0
            return state

        return integrate.odeint(slope, y, [0, 1])

    for program in (logging, clipping):
        with pytest.raises(tenfuse.UnsupportedError, match="changes an argument, or something"):
            tenfuse.jit(program, strict=True)(normal(3))
    assert not seen

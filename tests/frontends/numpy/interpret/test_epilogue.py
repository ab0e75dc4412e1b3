"""Results and side effects reach the caller with eager's types, identities and shared memory."""

import collections
import dataclasses

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse

X = normal(6)

Point = collections.namedtuple("Point", "x y")

GAIN = 2.0


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    time: float = 0.0
    extras: list = dataclasses.field(default_factory=list)

    @property
    def energy(self):
        return (self.position**2).sum()

    def __add__(self, other):
        return State(self.position + other * GAIN, self.time + 1)


def test_results_have_eager_types_and_identity():
    def results(x, t, n, s):
        zero_d = np.zeros(())
        y = x + 1
        return x, x.sum(), zero_d, t * 2, n + 1, s * 2, x[0] > 0, None, "text", y, y, y.T, x[::-2]

    agrees(results, (X, 0.5, 3, np.float32(2)))


def test_views_of_results_and_arguments():
    def views(a, z):
        local = a * 2
        wide = np.broadcast_to(a[0], (3, 4))
        return a.T[1:], local, local.reshape(-1)[::5], z.imag, wide, (a + 1)[0], a[2, 1, ...]

    agrees(views, (normal(3, 4), X + 2j), lambda: (normal(6, 4)[::-2], X + 2j))


def test_containers_in_and_out():
    def step(state, point, table, items):
        moved = dataclasses.replace(state + point.x, time=table["dt"])
        return moved, point._replace(y=state.energy), {"sum": sum(items), "in": table}, items

    agrees(step, (State(X), Point(X, 2.0), {"dt": 0.1}, [X, X * 2]))


def test_effects_happen_once_per_call(capsys, monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    total, log = 0.0, {"last": None}

    def noisy(x):
        global CALLS
        nonlocal total
        CALLS += 1
        total += x.sum()
        log["last"] = x[0]
        print("start", end=" ")
        for i in range(6):
            if x[i] > 0.5:
                print(f"{i}: {x[i]:.2f}", "%d" % i, x[:2].round(1))  # noqa: UP031

    compiled = tenfuse.jit(noisy, strict=True)
    for _ in range(3):
        compiled(X)
    assert (CALLS, log["last"], total) == (3, X[0], pytest.approx(3 * X.sum()))
    printed = capsys.readouterr().out
    noisy(X)
    assert printed == capsys.readouterr().out * 3

"""Random programs that raise, or meet a value beyond compiled code, after they have had effects."""

from dataclasses import dataclass

import numpy as np
from fuzz.observed import ObservedCase

_START = """from fuzz.observed import opaque
from scipy import linalg, signal

def report(value):
    print("seen", value)
    return value

def program(a, b, grid, p, k, x, state, box, log, rng):
    m, t, w = 1, 0, np.zeros(4)
"""


@dataclass
class State:
    u: np.ndarray
    clock: float
    steps: int
    history: list

    @property
    def loud(self):
        print("clock", self.clock)
        return self.clock

    def advance(self, dt):
        self.clock += dt
        self.history.append(self.clock)


class Writer:
    helpers, start, results = "", (), "m, t, w"  # Before the program, first in it, and last.

    def __init__(self, random):
        self.random, self.counters = random, []

    def pick(self, *options):
        return self.random.choice(options)

    def integer(self):
        return self.pick("k", "m", "2", "state.steps", "p[1]", *self.counters * 3)

    def real(self):
        element = f"{self.pick('a', 'b', 'state.u')}[{self.integer()} % 4]"
        return self.pick("x", "t", "0.5", "state.clock", "box['t']", element, element)

    def effect(self):
        i, x, (a, b) = self.integer(), self.real(), self.random.sample(["a", "b", "state.u"], 2)
        return self.pick(
            f"{a} += {x} % 4",
            f"{a}[{i} % 4] = {x} % 8 + 1",
            f"{a}[{i} % 3 :: 5] -= 1",
            f"{a}[1:-1] = ({a}[2:] + {a}[:-2]) % 8",
            f"{a}[p % 4] += 1",
            f"np.add.at({a}, p % 4, 0.5)",
            f"{a}[{b} > 3] = {x} % 4",
            f"{a}[:] = {b}[::-1]",
            f"{a}, {b} = {b}, {a}",
            f"grid[{i} % 4] += 1",
            f"grid[:, {i} % 4] = {x} % 4",
            f"grid[{i} % 4, {self.integer()} % 4] += 2",
            "grid[1:-1] = (grid[2:] + grid[:-2]) % 8",
            f"state.u = ({a} + 1) % 8",
            f"state.advance({x} % 2)",
            "state.steps += 1",
            f"box['t'] = {x} % 8 + 0.5",
            f"log.append(float({x}))",
            f"t = ({x} + 1) % 8",
            f"m = ({i} + 1) % 5",
            f"print({i}, {x})",
            f"t = report({x})",
            "t = state.loud",
            f"{a}[0] = rng.integers(9)",
            f"{a}[1] = np.random.randint(9)",
            f"w += rng.integers(0, 4, 4); {a}[2] = w[1] % 8",
            f"t = opaque({a}[:4], w) % 8; {b}[3] = w[0] % 8",
        )

    def failure(self):
        i, x, a = self.integer(), self.real(), self.pick("a", "b", "state.u")
        test = self.pick(f"{x} > {self.random.randrange(2, 8)}", f"{i} == {self.pick(1, 3, 4)}")
        return self.pick(
            f"if {test}: raise KeyError({self.pick('', 'repr(k)', i, repr('lost'))})",
            f'if {test}: raise KeyError(f"at {{{x}}}")',
            f"assert not {test}",
            f"t = {a}[{i} * (len(a) // 4)]",
            f"{a}[p * {i} * (len(a) // 16 + 1)] = 1",
            f"t = 6 // (int({i}) - 3)",
            f"t = math.floor(math.sqrt(5 - {x}))",
            f"t = np.linalg.inv(np.eye(2) * ({i} - 3))[0, 1]",
            f"for q in range(len(a)): {a}[q] += grid[0, int(b[q]) % 9 // 8 * 10**6]",
            f"{a} += 1 / 2 ** (int({i}) % 5 * 20) // 0.25",
            f"{a} *= 4 ** (2 - int({i}) % 4); {a} %= 8",
            f"m = 7 ** (int({i}) % 5 * 9) % 5",
            f"m = (int({a}[0]) << 61) % 5",
            f"t = round(abs((3.0 - float({x})) ** 0.5))",
            f"m = len(signal.find_peaks({a}, height=3)[0]) % 5",
            f"m = linalg.sqrtm(np.diag({a}[:2] - 2.25)).itemsize // 8",
            f"m = int(np.full(2, 1 if {test} else 0.5).dtype.kind == 'f')",
            f"t = (2**60 + 1 if {test} else 0.5) % 4",
        )

    def statement(self, depth):
        chance, i = self.random.random() + 0.17 * depth, f"i{depth}"
        if chance > 0.4:
            return [self.failure() if self.random.random() < 0.25 else self.effect()]
        if chance > 0.3:
            return [f"if {self.real()} > {self.random.randrange(6)}:", *self.suite(depth + 1)]
        head = self.pick(
            [f"for {i} in range({self.pick(3, 6, 'k + 2')}):"],
            [f"{i} = 0", f"while {i} < 5:", f"    {i} += 1"],
        )
        self.counters.append(i)
        body = self.suite(depth + 1)
        self.counters.pop()
        return head + body

    def suite(self, depth):
        count = self.pick(2, 3, 4)
        return ["    " + line for _ in range(count) for line in self.statement(depth)]


def failure_case(random, kind=Writer):
    writer = kind(random)
    lines = [f"    {line}" for line in (*writer.start, writer.effect())]
    lines += [*writer.suite(0), f"    {writer.failure()}", f"    return {writer.results}", ""]
    length, seed = random.choice([8, 40, 5000]), random.randrange(2**32)
    lay_out = random.choice([np.copy, np.asfortranarray, lambda x: np.tile(x, 2)[::-1, ::2]])

    def maker(call):
        def arguments():
            rng = np.random.default_rng([seed, call])
            a, b, u = (rng.integers(0, 16, length) / 2 for _ in range(3))
            grid = lay_out(rng.integers(0, 8, (6, length)) / 2)
            numbers = rng.integers(0, 8, 4), int(rng.integers(5)), float(rng.integers(8))
            return a, b, grid, *numbers, State(u, 0.0, call, []), {"t": 1.0}, [0.5], rng

        return arguments

    return ObservedCase(
        writer.helpers + _START + "\n".join(lines),
        list(map(maker, range(3))),
        unwinds=random.random() < 0.5,
        logs=random.random() < 0.5,
    )

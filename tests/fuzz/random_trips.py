"""Random loops of scalar statements, whose trips may run in the lanes of a vector.

All arithmetic is on small whole numbers, so that a compiled program must agree exactly.
"""

import numpy as np
from fuzz.cases import Case


class Writer:
    def __init__(self, random):
        self.random, self.oddness = random, random.choice([0.05, 0.15, 0.4])

    def pick(self, *options):
        return self.random.choice(options)

    def is_odd(self):
        return self.random.random() < self.oddness

    def index(self, inner):
        near = "i + 1", "i - 1", "i - 5", "i - k", "i - p[0]", "n - 1 - i", "(i + 4) % n"
        far = "p[i]", "k", "2", "i // 2", "int(u)", *inner, *(f"i - {j}" for j in inner)
        return self.pick(*near, *far) if self.is_odd() else "i"

    def element(self, names, inner):
        name, at = self.pick(*names), self.index(inner)
        other = self.pick("0", "1", "k", *inner)
        return (
            f"{name}[{at}]"
            if name.islower()
            else self.pick(f"A[{at}, {other}]", f"A[{other}, {at}]")
        )

    def number(self, inner):
        if self.is_odd():
            return self.pick(self.element("yzA", inner), "s", "c")
        return self.pick(self.element("x", inner), "u", "v", "i", *(f"x[{j}]" for j in inner))

    def value(self, inner):
        a, b = self.number(inner), self.number(inner)
        return self.pick(f"({a} + {b} * 3) % 11", f"abs({a} - {b}) % 9", f"min({a}, {b}, 8) % 9")

    def statement(self, inner, depth):
        test = (
            f"{self.number(inner)} {self.pick('>', '<', '!=')} {self.pick(4, self.number(inner))}"
        )
        chance = self.random.random() if depth < 3 else 1
        if chance < 0.25:
            otherwise = self.pick([], ["else:", *self.suite(inner, depth + 1)])
            return [f"if {test}:", *self.suite(inner, depth + 1), *otherwise]
        if chance < 0.4:
            name = f"j{depth}"
            body = self.suite((*inner, name), depth + 1)
            body += self.pick([], [f"    if {test}:", "        break"])
            return [f"for {name} in range({self.pick('6', '5 + k', 'p[1] % 7')}):", *body]
        if chance < 0.45:
            return [
                f"w{depth} = 0",
                f"while w{depth} < u:",
                f"    w{depth} += 2",
                "    v = (v + 1) % 7",
            ]
        local = f"{self.pick('u', 'v')} = float({self.value(inner)})"
        lasting = f"{self.element('yzA', inner)} {self.pick('=', '+=')} {self.value(inner)}"
        carried = (
            "s += u",
            "s = max(s, u)",
            "c += 1",
            "c += int(v)",
            "s, c = (u, i) if u > s else (s, c)",
        )
        return [
            self.pick(local, local, lasting, lasting, lasting if inner else self.pick(*carried))
        ]

    def suite(self, inner, depth):
        count = self.pick(1, 2, 3) + (depth == 0)
        return ["    " + line for _ in range(count) for line in self.statement(inner, depth)]

    def program(self):
        trips = self.pick(
            "2, n - 2", "2, n - 2", "n - 3, 1, -1", "2, n - 2, 2", "p[2] % 5, n - 2", "n"
        )
        loop = [f"for i in range({trips}):", "    u, v = float(x[i]), 1.0", *self.suite((), 0)]
        lines = ["n, s, c = len(x), 0.0, 0", *loop, "return s, c"]
        return "\n    ".join(["def program(x, y, z, A, p, k):", *lines]) + "\n"


def random_arguments(seed, size):
    rng = np.random.default_rng(seed)
    x, y, z, matrix = (rng.integers(0, 9, shape) for shape in (size, size, size, (size, size)))
    z = z.astype(rng.choice([np.float64, np.float32]))
    return x * 1.0, y * 1.0, z, matrix * 1.0, rng.integers(-3, size // 2, size), seed % 3


def trip_case(random):
    size, seed = random.choice([21, 40, 53]), random.randrange(2**32)
    return Case(Writer(random).program(), [lambda: random_arguments(seed, size)], 1e-12)

"""Nests of loops whose trips are often independent, for the derivatives that lift them."""

from unittest import mock

import numpy as np
from fuzz.random_gradients import GradientCase

SIZE = 6


class _Writer:
    def __init__(self, random):
        self.random, self.lines = random, []

    def pick(self, *choices):
        return self.random.choice(choices)

    def index(self, counters):
        i, j = self.pick(*counters), self.pick(*counters)
        return self.pick(
            *[i] * 6, j, f"{i} - 1", f"n - 1 - {i}", f"p[{i}]", f"({i} + {j}) // 2", "2"
        )

    def slices(self, counters):
        """Slices of one length."""
        i = self.pick(*counters)
        return self.pick(
            [":"],
            [":", "::-1", "p"],
            [f":{i}"],
            [f":{i} + 1", f"{i}::-1"],
            [f"{i}:"],
            [f"{i} + 1:"],
            [f"{i}:", f":n - {i}"],
            [f"{i} // 2:{i} // 2 + 3", "1:4"],
        )

    def place(self, arrays, counters, slices):
        array = self.pick(*arrays)
        index = [self.pick(*slices) if slices else self.index(counters)]
        if array.isupper():
            index.insert(self.pick(0, 1), self.index(counters))
        return f"{array}[{', '.join(index)}]"

    def value(self, counters, slices, depth=2):
        def other(slices=slices):
            return self.value(counters, slices, depth - 1)

        kind = self.random.randrange(8) if depth else 0
        if kind < 2:
            return self.place(self.pick("xA", "xA", "xA", "xAyB"), counters, slices)
        if kind < 4:
            return f"({other()} {self.pick(*'+-*')} {other(self.pick(slices, None))})"
        if kind == 4:
            return f"np.sin({other()} + {self.pick(*counters)})"
        if slices:
            return f"({self.place('xA', counters, [':'])} @ A[:, {self.pick(*slices)}])"
        inner = self.slices(counters)
        return self.pick(f"np.dot({other(inner)}, {other(inner)})", f"np.sum({other(inner)})")

    def statement(self, counters, indent):
        kind, pad = self.random.randrange(10), "    " * indent
        if not counters or (kind < 3 and len(counters) < 3):
            outer = [r for i in counters for r in (i, f"{i} + 1", f"{i} + 1, n", f"{i}, n")]
            counter = "ijk"[len(counters)]
            self.lines.append(
                f"{pad}for {counter} in range({self.pick('n', 'n', '1, n', *outer)}):"
            )
            self.block([*counters, counter], indent + 1)
        elif kind == 3 and indent < 5:
            i, j = self.pick(*counters), self.pick(*counters)
            test = self.pick(f"{i} != {j}", f"{i} > 0", f"{i} % 2", f"x[{i}] > x[{j} - 1]")
            for line in [f"if {test}:", "else:"][: self.pick(1, 2)]:
                self.lines.append(pad + line)
                self.block(counters, indent + 1)
        elif kind < 6:
            self.lines.append(
                f"{pad}s {self.pick('+=', '+=', '-=', '=')} {self.value(counters, None)}"
            )
        else:
            slices = self.pick(None, self.slices(counters))
            target, assign = (
                self.place("yB", counters, slices),
                self.pick("=", "+=", "+=", "-=", "*="),
            )
            self.lines.append(f"{pad}{target} {assign} {self.value(counters, slices)}")

    def block(self, counters, indent):
        for _ in range(self.pick(1, 1, 2)):
            self.statement(counters, indent)

    def program(self):
        self.lines = ["def program(x, y, p, A, B):", "    n, s = len(x), x[0]"]
        self.statement([], 1)
        return "\n".join(
            [*self.lines, "    return np.sin(s) + np.sin(y) @ x + np.sum(np.sin(B) * A)\n"]
        )


def lifting_small_nests():
    return mock.patch("tenfuse.transforms.autodiff.lifting.choosing.MIN_LIFTED_POINTS", 0)


class NestCase(GradientCase):
    def check(self, side=None):
        with lifting_small_nests():
            super().check(side)


def nest_case(random):
    seed = random.randrange(2**32)

    def arguments():
        rng = np.random.default_rng(seed)
        x, y, a, b = (rng.uniform(-0.7, 0.7, (SIZE,) * rank) for rank in (1, 1, 2, 2))
        return [x, y, rng.integers(-1, SIZE, SIZE), a, b]

    return NestCase(_Writer(random).program(), [arguments], checkpoint=random.random() < 0.1)

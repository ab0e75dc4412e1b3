"""Random Python programs of loops and branches over arrays.

All arithmetic is on small whole numbers, so that a compiled program must agree exactly.
"""

from typing import NamedTuple

import numpy as np
from fuzz.cases import Case

VECTORS, MATRICES, SCALARS = "xyz", "ABC", "st"
MARGIN = 3  # Counters stay this far from both ends, so that small offsets are in range.


class Scope(NamedTuple):
    """The counters of the loops around a statement, and how often it runs."""

    counters: tuple[str, ...] = ()
    trips: int = 1
    can_jump: bool = False


class Writer:
    def __init__(self, random, size):
        self.random, self.size = random, size
        # Programs with few features are those whose loops are independent.
        self.oddness = self.pick(0.05, 0.2, 0.5)

    def pick(self, *options):
        return self.random.choice(options)

    def is_odd(self):
        return self.random.random() < self.oddness

    def index(self, scope, axis=-1):
        if not scope.counters:
            return self.pick("0", "-1", "2", "n // 2", "k", "p[1]")
        if not self.is_odd():
            return scope.counters[max(axis, -len(scope.counters))]
        i, j = self.pick(*scope.counters), self.pick(*scope.counters)
        near = f"{i} + 1", f"{i} - 1", f"{i} - 2", f"{i} + 2", i, f"n - 1 - {i}", f"-{i}"
        far = f"{i} // 2", f"({i} + {j}) % n", f"{i} - {j}", f"p[{i}]", f"{i} // 2 * 2", f"{i} % 2"
        return self.pick(*near, *near, *far, "0", "k", f"{i} - k", f"({i} + {j}) // 2")

    def element(self, scope):
        if self.random.random() < (0.25 if len(scope.counters) > 1 else 0.7):
            return f"{self.pick(*VECTORS)}[{self.index(scope, self.pick(-1, -2))}]"
        first, second = self.pick((-2, -1), (-2, -1), (-1, -2))
        return f"{self.pick(*MATRICES)}[{self.index(scope, first)}, {self.index(scope, second)}]"

    def slices(self, scope):
        """Slices that have one length."""
        i = self.pick(*scope.counters or ["(k + 3)"])
        return self.pick(
            [":"],
            [":", ":", "::-1"],
            ["1:", ":-1"],
            ["1:-1", "1:-1", "2:", ":-2"],
            [":n // 2 * 2:2", "1::2", ":n // 2"],
            [f":{i}", f":{i}", f"1:{i} + 1", f"n - {i}:", f"{i} - 1::-1"],
            [f"{i}:", f"{i}:", f":-{i}", f"{i} - 1:-1"],
            [f"{i} - 1:{i} + 2", f"{i}:{i} + 3", ":3"],
        )

    def row(self, scope, slices):
        part, at, matrix = self.pick(*slices), self.index(scope), self.pick(*MATRICES)
        along = f"{matrix}[{at}, {part}]"
        return self.pick(f"{self.pick(*VECTORS)}[{part}]", along, along, f"{matrix}[{part}, {at}]")

    def block(self, rows, columns):
        matrix = self.pick(*MATRICES) + (".T" if self.is_odd() else "")
        return f"{matrix}[{self.pick(*rows)}, {self.pick(*columns)}]"

    def number(self, scope):
        if not self.is_odd():
            return self.element(scope)
        slices = self.slices(scope)
        a, b = self.row(scope, slices), self.row(scope, slices)
        return self.pick(*SCALARS, *scope.counters, f"{a}.sum()", f"({a} @ {b})", f"{a}.max()")

    def mixed(self, operand):
        terms = [operand() for _ in range(self.pick(1, 2, 2, 3))]
        return f"({self.pick(' + ', ' - ').join(terms)} * 3 + 1) % 17"

    def test(self, scope):
        simple = f"{self.number(scope)} > {self.pick(2, 8, 14, self.number(scope))}"
        i = self.pick(*scope.counters or ["k"])
        counting = self.pick(f"{i} % 3 == 0", f"{i} > n // 2", f"{i} != {self.index(scope)}")
        return self.pick(simple, simple, counting, f"{counting} {self.pick('and', 'or')} {simple}")

    def assignment(self, scope):
        slices, columns = self.slices(scope), self.slices(scope)
        makers = [lambda: self.element(scope)] * 2
        if scope.trips <= 4 * self.size:
            makers += [lambda: self.row(scope, slices)] * 2
        if scope.trips <= 16:
            makers += [lambda: self.block(slices, columns)] * 6
        maker = self.pick(*makers)
        value = self.mixed(lambda: self.number(scope) if self.is_odd() else maker())
        target, sign = maker(), self.pick("=", "=", "=", "+=")
        return f"{target} {sign} {self.pick(value, value, maker() + ' % 5')}"

    def rebinding(self, scope):
        names = VECTORS if scope.trips > 16 else self.pick(VECTORS, MATRICES)
        a, b, c = self.random.sample(names, 3)
        first, second, scalar = self.element(scope), self.element(scope), self.pick(*SCALARS)
        options = [
            f"{scalar} = {self.mixed(lambda: self.number(scope))}",
            f"{scalar} += {self.element(scope)}",
            f"{scalar} = max({scalar}, {self.element(scope)})",
            f"{first}, {second} = {second}, {first}",
            "s, t = t, s",
        ]
        if scope.trips <= 4 * self.size:
            options += [f"{a}, {b} = {b}, {a}"] * 2 + [f"{a}, {b}, {c} = {b}, {c}, {a}"]
            options += [f"{a} = {b}.copy()", f"{a} = ({a} + {b}[::-1]) % 13", f"{a}[:] = {b}"]
            options += [f"{a} = {b}", f"{a} = np.cumsum({b}, axis=0) % 11"]
        return self.pick(*options)

    def loop(self, scope, depth):
        name, low, high = f"i{depth}", MARGIN, f"n - {MARGIN}"
        long = scope.trips <= self.size and self.random.random() < 0.7
        if not long:
            high = self.pick("8", "9", "5 + k", "4 + p[0] % 4")
        elif scope.counters and self.random.random() < 0.4:
            outer = scope.counters[-1]
            low, high = self.pick((low, outer), (outer, high), (f"{outer} + 1", high))
        inner = Scope((*scope.counters, name), scope.trips * (self.size if long else 4), True)
        body = self.suite(inner, depth + 1)
        forms = [[f"for {name} in range({low}, {high}):", *body]]
        if self.is_odd():
            forms = [
                [f"for {name} in range({low}, {high}, 2):", *body],
                [f"for {name} in range({high} - 1, {low} - 1, -1):", *body],
                [f"{name} = {low} - 1", f"while {name} + 1 < {high}:", f"    {name} += 1", *body],
                [*forms[0], "else:", *self.suite(scope, depth + 1)],
            ]
        return self.pick(*forms)

    def statement(self, scope, depth):
        looping = (0.8, 0.4, 0.15, 0, 0)[depth] if scope.trips <= self.size**2 / 2 else 0
        if self.random.random() < looping:
            return self.loop(scope, depth)
        if depth < 4 and self.random.random() < 0.2:
            lines = [f"if {self.test(scope)}:", *self.suite(scope, depth + 1)]
            if scope.can_jump and self.is_odd():
                lines.append("    " + self.pick("break", "continue", "return x, y, A, B, t, s"))
            return lines + self.pick([], ["else:", *self.suite(scope, depth + 1)])
        rebinds = self.is_odd() or (scope.trips <= 16 and self.random.random() < 0.3)
        return [self.rebinding(scope) if rebinds else self.assignment(scope)]

    def suite(self, scope, depth):
        count = self.pick(1, 1, 2, 3)
        return ["    " + line for _ in range(count) for line in self.statement(scope, depth)]

    def program(self):
        made = self.pick([], ["C = A + 1", "z = np.zeros(n)"], ["B = B.copy()", "y = y * 2"])
        start = ["    " + line for line in ("n = len(x)", "s, t = x[0], y[0]", *made)]
        body, end = self.suite(Scope(), 0), "    return x, y, A, B, s, t"
        return "\n".join(["def program(x, y, z, A, B, C, p, k):", *start, *body, end, ""])


def random_arguments(seed, size):
    rng = np.random.default_rng(seed)
    shapes = [(size,)] * 3 + [(size, size)] * 3
    arrays = [rng.integers(0, 17, shape).astype(float) for shape in shapes]
    positions, fortran = rng.integers(0, size, size), rng.random(6) < rng.choice([0, 0, 0.5, 1])
    arrays = [np.asfortranarray(x) if turned else x for x, turned in zip(arrays, fortran)]
    return (*arrays, positions, seed % 3)


def loop_case(random):
    size, seed = random.choice([12, 13, 20, 37]), random.randrange(2**32)
    return Case(Writer(random, size).program(), [lambda: random_arguments(seed, size)], 1e-12)

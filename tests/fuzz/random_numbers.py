"""Random Python programs over numbers, containers and small arrays, with every kind of jump."""

import numpy as np
from fuzz.cases import Case

INTEGERS, FLOATS, ARRAYS = "mn", "uv", "abw"


class _Writer:
    def __init__(self, random):
        self.random, self.counters = random, []

    def pick(self, *options):
        """One of the options, called if it is a function, so that only it is written."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def integer(self, depth=2):
        if depth == 0 or self.random.random() < 0.4:
            return self.pick(*INTEGERS, *self.counters * 2, "k", "1", "2", "3", "(-2)", "len(a)")
        i, j = self.integer(depth - 1), self.integer(depth - 1)
        return self.pick(
            *(f"({i} {operator} {j})" for operator in "++--*&^"),
            *(f"({i} {operator} {self.pick(2, 3, 4, -3, j)})" for operator in ("//", "%")),
            f"{self.pick('min', 'max')}({i}, {j})",
            f"abs({i})",
            f"int(p[{i} % 8])",
            lambda: f"{self.pick('int', 'round', 'math.floor')}({self.real(depth - 1)} % 9)",
            lambda: f"({i} if {self.test(depth - 1)} else {j})",
            lambda: f"len({self.part(depth - 1)})",
            lambda: f"int({self.test(depth - 1)})",
        )

    def real(self, depth=2):
        if depth == 0 or self.random.random() < 0.3:
            return self.pick(*FLOATS, "x", "0.5", "2.0", lambda: self.element(0), "box['t']")
        x, y = self.real(depth - 1), self.pick(self.real, self.real, self.integer_or_zero)
        return self.pick(
            *(f"({x} {operator} {y})" for operator in "++--"),
            f"{self.pick('min', 'max')}({x}, {y})",
            f"({x} * 3)",
            f"({x} // 2)",
            f"abs({x})",
            f"float({y})",
            f"({x} or {y})",
            f"np.{self.pick('where(k > 1, 2, ', 'full(2, ', 'clip(p[0], 1, ')}{y}).max()",
            f"np.array([{y}, {self.pick(1, 'u', 'v')}])[0]",
            f"helper({self.pick(*ARRAYS)}, {x})",
            lambda: self.element(depth - 1),
            lambda: f"{self.part(depth - 1)}.sum()",
            lambda: f"({x} if {self.test(depth - 1)} else {y})",
        )

    def integer_or_zero(self):
        return self.pick("0", lambda: self.integer(1))

    def element(self, depth):
        index = self.integer(depth)
        return f"{self.pick(*ARRAYS)}[{self.pick(index, *[f'{index} % 8'] * 5)}]"

    def part(self, depth):
        name = self.pick(*ARRAYS)
        low, high = (self.pick("", lambda: self.integer(depth)) for _ in "lh")
        return self.pick(
            *[f"{name}[{low}:{high}:{self.pick('', '', 2, -1, -3)}]"] * 3,
            lambda: f"{name}[{self.pick(*ARRAYS)} > {self.real(0)}]",
        )

    def test(self, depth=1):
        operand = self.pick(lambda: self.integer, lambda: self.real)
        simple = f"{operand(depth)} {self.pick('<', '>', '<=', '==', '!=')} {operand(0)}"
        if depth == 0:
            return f"({simple})"
        return self.pick(
            *[f"({simple})"] * 3,
            f"(not {simple})",
            f"(0 <= {self.integer(1)} < 4)",
            f"({self.integer(1)} in (1, 3))",
            lambda: f"({simple} {self.pick('and', 'or')} {self.test(depth - 1)})",
        )

    def assignment(self):
        a, b = self.random.sample(ARRAYS, 2)
        return self.pick(
            *[lambda: f"{self.pick(*INTEGERS)} = {self.integer()} % 11 - 2"] * 2,
            *[lambda: f"{self.pick(*FLOATS)} = {self.real()} % 16"] * 2,
            *[lambda: f"{self.element(1)} {self.pick('=', '+=')} {self.real()} % 16"] * 2,
            lambda: f"{self.part(1)} {self.pick('=', '+=')} {self.real(1)} % 16",
            lambda: f"box['t'] = {self.real()} % 16",
            lambda: f"{self.pick(*FLOATS)} = {self.integer(1)}",
            f"{self.pick(*INTEGERS)} += 1",
            "u, v = v, u",
            "m, n = n, (m + n) % 7",
            self.pick(f"{a}, {b} = {b}, {a}", f"{a} = {b}", f"{a} = {b}[::-1]", f"{a} += {b} % 2"),
            self.pick(f"{a} = {b} + 1", f"{a} = np.roll({b}, m)", f"{a} = {a}.copy()"),
            lambda: f"{a} = {a} if {self.test()} else {b}",
            lambda: f"log.append(float({self.real(1)}))",
            self.pick(f"log.append({a}[0])", f"rows.append({a}.copy())", f"rows.append({a})"),
            self.pick(
                "u = log[-1]",
                "n = len(log) + len(rows)",
                "v = sum(log) % 16",
                "v = np.array(log).max()",
                f"{a} = np.stack(rows).sum(0) % 8",
                f"{a} = rows[-1] + 1",
                f"u = sum([item + m for item in np.tile({a}, 2) if item != v]) % 16",
            ),
        )

    def loop(self, depth):
        i, a = f"i{depth}", self.pick(*ARRAYS)
        low, high = (f"{self.integer(1)} % {size}" for size in (4, 9))
        head = self.pick(
            [f"for {i} in range({self.pick(3, 6, 8, high)}):"],
            [f"for {i} in range({low}, {high}, {self.pick(1, 2)}):"],
            [f"for {i} in range({high}, {low}, -1):"],
            [f"for {i} in reversed(range({high})):"],
            [f"for {i}, v in enumerate({self.pick(a, f'{a}[{low}:]', f'{a}[::-2]')}):"],
            [f"for {i}, u in zip(range({high}), {a}):"],
            [f"{i} = 0", f"while {i} < 7 and {self.test()}:", f"    {i} += 1"],
            [f"{i} = 0", "while True:", f"    {i} += 1", f"    if {i} > {high}: break"],
        )
        self.counters.append(i)
        body = self.suite(depth + 1)
        self.counters.pop()
        return head + body + self.pick([], [], [], lambda: ["else:", *self.suite(depth + 1)])

    def statement(self, depth):
        chance = self.random.random() + 0.15 * depth
        if chance < 0.35:
            return self.loop(depth)
        if chance > 0.6:
            return [self.assignment()]
        lines = [f"if {self.test()}:", *self.suite(depth + 1)]
        jumps = [
            "return v, u, n, m, b, box, log, np.array(rows)",
            "raise KeyError",
            *["break", "continue"] * 3,
        ]
        if self.random.random() < 0.35:
            lines.append("    " + self.pick(*jumps[: None if self.counters else 1]))
        return lines + self.pick([], lambda: ["else:", *self.suite(depth + 1)])

    def suite(self, depth):
        count = self.pick(1, 2, 2, 3)
        return ["    " + line for _ in range(count) for line in self.statement(depth)]


_START = """def helper(array, limit):
    for item in array:
        if item > limit:
            return item
    return limit

def program(a, b, p, k, x):
    m, n, u, v, w, box = 0, k, 0, x, np.zeros(8), {'t': 1.0}
    log, rows = [x], [b + 1]
"""


def number_case(random):
    body = "\n".join(_Writer(random).suite(0))
    seed = random.randrange(2**32)

    def maker(call):
        def arguments():
            rng = np.random.default_rng([seed, call])
            a, b, p = rng.integers(0, 12, (3, 8))
            return a / 2, b / 2, p, int(rng.integers(-1, 5)), float(rng.integers(9))

        return arguments

    return Case(
        f"{_START}{body}\n    return u, v, m, n, a, box, log, np.array(rows)\n",
        list(map(maker, range(3))),
    )

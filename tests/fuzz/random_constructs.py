"""Random programs with handlers, generators, recursion, long ints and containers keyed by data."""

from fuzz.random_failures import Writer, failure_case

_HELPERS = """import itertools

def above(array, limit):
    for n in range(6):
        if array[n] > limit:
            yield n
        array[n + 1] = (array[n + 1] + 1) % 8

def halve(array, low, high):
    if high - low < 2:
        array[low] = (array[low] + 1) % 8
        return array[low]
    middle = (low + high) // 2
    return (2 * halve(array, low, middle) + halve(array, middle, high)) % 8

def divisor(m, n):
    return m if n == 0 else divisor(n, m % n)

"""


class _Writer(Writer):
    helpers = _HELPERS
    start = ("stack, counts, seen, rows, seed = [1], {}, set(), [[], [], []], 1",)
    results = "m, t, w, stack, counts, sorted(seen), rows, seed"

    def effect(self):
        if self.random.random() < 0.4:
            return super().effect()
        i, x, a = f"int({self.integer()})", f"float({self.real()})", self.pick("a", "b", "state.u")
        key = self.pick(f"{i} % 5", f"int({x}) % 5")
        return self.pick(
            f"stack.append({key})",
            f"if {x} > 3: stack.append({key})",
            f"if stack: m = stack.pop({self.pick('', 0)})",
            f"if stack: stack[{i} % len(stack)] = {key}",
            f"m = stack.index({key}) % 5 if {key} in stack else len(stack) % 5",
            f"m = sum(stack[{self.pick('1:', '-2:', '::2')}]) % 5",
            self.pick("stack.sort()", "stack.reverse()", "stack = stack[-3:]"),
            f"counts[{key}] = counts.get({key}, 0) + 1",
            f"m = counts.pop({key}, 2) % 5",
            "for key, count in counts.items(): m = (2 * m + key + count) % 5",
            f"seen.add({key})",
            f"if {key} in seen: seen.discard({key}); {a}[0] += 1",
            f"rows[{key} % 3].append({x})",
            f"t = sum(rows[{key} % 3], 0.0) % 8",
            f"t = (0.5, 2.0, 3.5, {x}, 1.0)[{key}]",
            f"for q in above({a}, {x}): m = (m + q) % 5; {a}[q + 1] = m",
            f"m = next(above({a}, {x}), 0) % 5",
            f"t = sum(y % 4 for y in {a}[:6] if y > {x}) % 8",
            f"m = int(any(y > {x} for y in {a}[:6]))",
            f"for q, r in itertools.combinations(range({key} + 1), 2): {a}[q] = ({a}[r] + q) % 8",
            f"for q, r in itertools.product(range({key}), p % 4): grid[q, r] += 1",
            f"t = halve({a}, 0, {key} + 2)",
            f"m = divisor({key} * 6, 4 + {i} % 9) % 5",
            f"seed = (seed * 6364136223846793005 + {key}) % 2**64; m = (seed >> 40) % 5",
        )

    def statement(self, depth):
        if self.counters and self.random.random() < 0.1:
            return [f"if {self.real()} > 4: {self.pick('break', 'continue')}"]
        if depth > 1 or self.random.random() > 0.15:
            return super().statement(depth)
        body = [self.effect(), self.failure(), self.effect()]
        caught = self.pick("Exception", "LookupError", "(ArithmeticError, ValueError, IndexError)")
        heads = [f"except {caught}:", *self.pick([], [], ["else:"], ["finally:"])]
        clauses = [line for head in heads for line in (head, f"    {self.effect()}")]
        return ["try:", *(f"    {line}" for line in body), *clauses]

    def suite(self, depth):
        return ["    " + line for _ in range(2) for line in self.statement(depth)]


def construct_case(random):
    return failure_case(random, _Writer)

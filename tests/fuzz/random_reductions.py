"""Random programs of reductions, scans and offsets, on arrays large enough for threads.

Every array lies along some of the arguments' axes, a few elements short, so that its nests can
share bodies and sweeps with the others'. All values are whole, and small enough for exact sums.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from fuzz.cases import Case

SHAPES = [
    *[(40_000, 8), (20_011, 5), (30_000, 3), (5_000, 33), (2_000, 64), (400, 401), (150, 1_100)],
    *[(17, 9_000), (14, 20_000), (150_001,), (3_000, 14, 4), (60, 50, 40), (14, 700, 17)],
]
_SHORTEST_SHIFTED = 12  # A shorter axis is always read whole.
_LARGEST_INPUT = 9
_TOTALS = ["sum"] * 5 + ["max", "max", "min", "argmax", "argmax", "argmin", "any", "count_nonzero"]


class Array(NamedTuple):
    """`lengths` has one for each of the arguments' axes: None if it lacks it, 1 if it was kept."""

    code: str
    lengths: tuple
    bound: int

    @property
    def spans(self):
        """The arguments' axes along which it varies."""
        return [axis for axis, n in enumerate(self.lengths) if n not in (None, 1)]

    def own_axis(self, axis):
        return sum(n is not None for n in self.lengths[:axis])


class Writer:
    def __init__(self, random):
        self.random, self.shape = random, random.choice(SHAPES)
        self.dtype = self.pick("f8", "f8", "f4", "i8")
        self.limit = 2**23 if self.dtype == "f4" else 2**50
        self.axis = self.pick(len(self.shape) - 1, random.randrange(len(self.shape)))  # The usual.
        self.arrays = [Array(name, self.shape, _LARGEST_INPUT) for name in "xy"]
        self.counter, self.serial = None, 0

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, share):
        return self.random.random() < share

    def recent(self):
        return self.pick(*self.arrays, *self.arrays[-3:] * 2)

    def box(self, model):
        """Lengths like those of `model`, with room for offsets."""
        return tuple(
            n - self.pick(0, 0, 1, 2, 3) if n and n >= _SHORTEST_SHIFTED else n
            for n in model.lengths
        )

    def window(self, array, box):
        """`array` cut or broadcast to `box`, or None if it does not fit."""
        keys = []
        for have, want in zip(array.lengths, box):
            if have not in (None, 1) and (want in (None, 1) or have < want):
                return None
            if have is None or want is None:
                keys += ["None"] * (want is not None) + ["0"] * (have is not None)
            elif have in (1, want):
                keys.append("::-1" if self.chance(0.02) else ":")
            elif self.counter and self.chance(0.15):
                start = f"{self.counter} % {have - want + 1}"
                keys.append(f"{start} : {start} + {want}")
            else:
                start = self.pick(0, have - want, self.random.randint(0, have - want))
                keys.append(f"{start or ''}:{start + want - have or ''}")
        return array._replace(code=f"{array.code}[{', '.join(keys)}]" if keys else array.code)

    def expression(self, model, box):
        """Something of exactly the shape `box`, from `model` and any others that fit."""
        code, _, bound = self.window(model, box)
        for _ in range(self.pick(0, 1, 1, 2, 3)):
            others = (self.window(self.pick(model, self.recent()), box) for _ in range(5))
            other = next(filter(None, others), None) or self.window(model, box)
            forms = ["({} + {})", "({} - {})", "({} - {})", "np.maximum({}, {})", "({} * {})"]
            form = self.pick(*forms, "np.where({1} > 2, {0}, 1)")
            grown = bound * other.bound if "*" in form else bound + other.bound
            if grown < self.limit:
                code, bound = form.format(code, other.code), grown
        return Array(code, box, bound)

    def summable(self, array, count):
        if array.bound * count < self.limit:
            return array
        return array._replace(code=f"({array.code} % 11)", bound=11)

    def define(self, array):
        self.serial += 1
        self.arrays.append(array._replace(code=f"t{self.serial}"))
        return f"t{self.serial} = {array.code}"

    def axis_of(self, array):
        return (
            self.axis if self.axis in array.spans and self.chance(0.8) else self.pick(*array.spans)
        )

    def reductions(self, model):
        """A few over one box, which may then share a nest."""
        box, axes, lines = self.box(model), {self.axis_of(model)}, []
        axes |= {self.pick(*model.spans)} if self.chance(0.2) else set()
        for _ in range(self.pick(1, 2, 2, 3)):
            name, keeps = self.pick(*_TOTALS), self.chance(0.3)
            name = "sum" if name.startswith("arg") and len(axes) > 1 else name
            count = math.prod(box[axis] for axis in axes)
            terms = self.summable(self.expression(model, box), count)
            own = tuple(map(terms.own_axis, sorted(axes)))
            code = f"np.{name}({terms.code}, {own[0] if len(own) == 1 else own}, keepdims={keeps})"
            lengths = [(1 if keeps else None) if a in axes else n for a, n in enumerate(box)]
            bound = terms.bound * count if name == "sum" else max(terms.bound, count)
            lines.append(self.define(Array(code + " * 1" * (name == "any"), tuple(lengths), bound)))
        return lines

    def scan(self, model):
        box, axis = self.box(model), self.pick(self.axis_of(model), self.pick(*model.spans))
        terms = self.summable(self.expression(model, box), box[axis])
        function = self.pick("np.cumsum", "np.cumsum", "np.maximum.accumulate")
        code = f"{function}({terms.code}, {terms.own_axis(axis)})"
        return [self.define(Array(code, box, terms.bound * box[axis]))]

    def stencil(self, model):
        array = self.expression(model, self.box(model))
        return [self.define(array._replace(code=f"{array.code} + 0"))]

    def shift(self, model):
        axis = self.pick(*model.spans)
        own, lengths = model.own_axis(axis), list(model.lengths)
        if self.chance(0.4):
            code = f"np.roll({model.code}, {self.pick(1, -1, 2)}, {own})"
        else:
            widths = [(0, 0)] * sum(n is not None for n in lengths)
            widths[own] = self.pick((1, 1), (2, 0), (0, 1))
            lengths[axis] += sum(widths[own])
            code = f"np.pad({model.code}, {widths}, {self.pick('constant', 'edge')!r})"
        return [self.define(Array(code, tuple(lengths), model.bound))]

    def lookup(self, model):
        """The elements of one array where another is greatest."""
        box, axis = self.box(model), self.axis_of(model)
        table, keys = (self.expression(model, box) for _ in range(2))
        own = table.own_axis(axis)
        code = f"np.take_along_axis({table.code}, {keys.code}.argmax({own}, keepdims=True), {own})"
        return [self.define(Array(code, (*box[:axis], 1, *box[axis + 1 :]), table.bound))]

    def write(self, model):
        """What is stored stays within its array's bound, however often a loop stores it."""
        box = self.box(model)
        target, value = self.window(model, box), self.expression(model, box)
        return [f"{target.code} = ({value.code}) % {min(model.bound, 7) + 1}"]

    def block(self, _):
        """A loop or a branch, whose own arrays leave it only by its writes."""
        before, outer, self.serial = list(self.arrays), self.counter, self.serial + 1
        if outer or self.chance(0.25):
            head = f"if {self.pick('k', outer or 'k')} % 2:"
        else:
            self.counter = f"i{self.serial}"
            head = f"for {self.counter} in range({self.pick('k', 'k', 2, 5)}):"
        lines = self.statements(self.pick(1, 2, 3))
        for _ in range(self.pick(1, 2)):
            lines += self.write(self.pick(*(array for array in before if array.spans)))
        self.arrays, self.counter = before, outer
        return [head, *(f"    {line}" for line in lines)]

    def statements(self, count):
        kinds = [self.reductions] * 4 + [self.stencil] * 5 + [self.scan] * 2
        kinds += [self.shift, self.lookup, self.write, self.block]
        lines = []
        for _ in range(count):
            kind, model = self.pick(*kinds), self.recent()
            if (kind == self.reductions and self.chance(0.5)) or not model.spans:
                model = self.pick(*self.arrays[:2])
            lines += kind(model)
        return lines


def reduction_case(random):
    writer = Writer(random)
    lines = writer.reductions(writer.arrays[0]) + writer.statements(random.randint(1, 6))
    # What is not returned may live in a few rows for each thread.
    names = [array.code for array in writer.arrays[2:]]
    mentions = Counter(re.findall(r"\w+", " ".join(lines)))
    kept = [name for name in names if writer.chance(0.9 if mentions[name] == 1 else 0.2)]
    body = "".join(f"    {line}\n" for line in [*lines, f"return [{', '.join(kept)}]"])
    seed, trips, order = random.randrange(2**32), random.randint(1, 3), random.choice("CCCF")

    def arguments():
        size = (2, *writer.shape)
        x, y = np.random.default_rng(seed).integers(-_LARGEST_INPUT, _LARGEST_INPUT + 1, size, "i1")
        return x.astype(writer.dtype, order), y.astype(writer.dtype), trips

    return Case(f"def program(x, y, k):\n{body}", [arguments])

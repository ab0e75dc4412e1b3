"""Random NumPy programs of shifted slices, writes through views and reductions."""

import random

import numpy as np

GRIDS = [
    (1500,),
    (70, 37),
    (41, 130),
    (300, 3),
    (23, 19, 26),
    (12, 30, 7),
    (3, 40, 33),
    (9, 5, 6, 11),
]


def random_stencil(seed):
    """The source of a function `f(a, b, c)`, and a maker of its arguments."""
    writer = _Writer(random.Random(seed))
    layouts = [writer.random.choice(["C"] * 5 + ["F", "reversed", "gapped"]) for _ in "abc"]
    dtype = writer.random.choice([np.float64, np.float64, np.float32])

    def make_arguments():
        rng = np.random.default_rng(seed)
        return [_laid_out(rng.uniform(-1, 1, writer.grid).astype(dtype), way) for way in layouts]

    return writer.function(), make_arguments


def _laid_out(array, layout):
    if layout == "reversed":
        return np.flip(array)
    if layout == "gapped":
        return np.stack([array, array, array], axis=-1)[..., 1]
    return np.asarray(array, order=layout)


class _Writer:
    def __init__(self, source):
        self.random = source
        self.grid = source.choice(GRIDS)
        self.shapes = dict.fromkeys("abc", self.grid)

    def function(self):
        lines = [self.statement(f"t{k}") for k in range(self.random.randint(2, 9))]
        results = self.random.sample(sorted(self.shapes), 2)
        body = "".join(f"    {line}\n" for line in lines)
        return f"def f(a, b, c):\n{body}    return {results[0]} * 1, {results[1]}.sum(axis=-1)\n"

    def statement(self, name):
        choice = self.random.random()
        if choice < 0.1:
            self.shapes[name] = self.grid
            return f"{name} = " + self.random.choice(["np.zeros_like(a)", "b.copy()"])
        if choice < 0.5:
            shape = self.smaller(self.random.choice(list(self.shapes.values())))
            line = f"{name} = 0.5 * {self.value(shape, 2)}"
            self.shapes[name] = shape
            return line
        target = self.random.choice(sorted(self.shapes))
        shape = self.smaller(self.shapes[target])
        if self.random.random() < 0.3:
            axis = self.random.randrange(len(shape))
            shape = (
                *shape[:axis],
                self.random.choice([1, -(-shape[axis] // 2)]),
                *shape[axis + 1 :],
            )
        operator = self.random.choice(["=", "=", "+=", "*="])
        return f"{self.slice(target, shape)} {operator} {self.value(shape, 2)}"

    def smaller(self, shape):
        return tuple(max(n - self.random.choice([0, 0, 1, 2]), 1) for n in shape)

    def slice(self, name, shape):
        keys = []
        for n, length in zip(shape, self.shapes[name]):
            step = 2 if 2 * n <= length + 1 and self.random.random() < 0.5 else 1
            start = self.random.randint(0, length - (n - 1) * step - 1)
            keys.append(f"{start}:{start + (n - 1) * step + 1}:{step}")
        flip = "[..., ::-1]" if self.random.random() < 0.04 else ""
        return f"{name}[{', '.join(keys)}]{flip}"

    def value(self, shape, depth):
        if depth == 0:
            fitting = [k for k, own in self.shapes.items() if min(np.subtract(own, shape)) >= 0]
            return self.slice(self.random.choice(fitting + fitting[-1:] * 2), shape)
        x, y = self.value(shape, depth - 1), self.value(shape, self.random.randrange(depth))
        axis = self.random.randrange(len(shape))
        thin = self.value((*shape[:axis], 1, *shape[axis + 1 :]), 0)
        reduction = self.random.choice(["mean", "max"])
        return self.random.choice(
            [
                f"({x} + {y})",
                f"({x} - {y})",
                f"np.tanh({x} * {y})",
                f"({x} / (2 + abs({y})))",
                f"np.maximum({x}, {y})",
                f"({x} * {thin})",
                f"({x} - {y}.{reduction}(axis={axis}, keepdims=True))",
            ]
        )

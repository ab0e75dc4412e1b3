"""Random programs on small arrays, rich in aliases, stores, regions and symbolic sizes."""

import random

import numpy as np
from support.graphs import Builder

from tenfuse import ops
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import interval, product

SHAPES = [(), (4,), (4,), (4,), (2, 2), (3, 4), (4, 3)]


def random_program(seed, smooth=False):
    """A graph and arguments for it. A smooth one keeps clear of ties and of special values."""
    maker = _Maker(seed, smooth)
    pool = [maker.b.parameter(shape, name=name) for shape, name in zip(maker.shapes(3), "abx")]
    parameters = list(pool)
    maker.statements(pool, maker.random.randint(3, 14), depth=0)
    graph = maker.b.returning(*maker.random.sample(pool, 2), pool[-1])
    for parameter, final in zip(parameters, pool):
        if maker.random.random() < 0.5:
            graph.writes[parameter] = final
    generator = np.random.default_rng(seed)
    return graph, [np.array(generator.normal(size=p.shape)) for p in parameters]


class _Maker:
    """The pool holds the program's variables, each of one fixed shape."""

    def __init__(self, seed, smooth):
        self.random, self.b, self.smooth = random.Random(seed), Builder(), smooth
        self.integers = []

    def shapes(self, count):
        return self.random.choices(SHAPES, k=count)

    def statements(self, pool, count, depth):
        kinds = [self.define, self.rebind, self.store, self.store, self.scatter, self.prefix]
        kinds += [self.swap, *[self.loop, self.branch] * (depth < 2)]
        for _ in range(count):
            self.random.choice(kinds)(pool, self.random.randrange(len(pool)), depth)

    def define(self, pool, _, depth):
        pool.append(self.value(pool, *self.shapes(1)))
        pool[-1].name = pool[-1].name or self.random.choice([None, "x", "y", "i", "np", "t1"])

    def rebind(self, pool, k, depth):
        pool[k] = self.value(pool, pool[k].shape)

    def swap(self, pool, k, depth):
        j = self.random.choice([j for j, v in enumerate(pool) if v.shape == pool[k].shape])
        pool[j], pool[k] = pool[k], pool[j]

    def store(self, pool, k, depth):
        index_map = self.index_map(pool[k].shape)
        part = self.value(pool, index_map.shape)
        if self.random.random() < 0.5:
            part = self.b("add", self.b(ops.View(index_map), pool[k]), part)
        pool[k] = self.b(ops.Update(index_map), pool[k], part)

    def scatter(self, pool, k, depth):
        index_map = self.index_map(pool[k].shape)
        if index_map.shape:
            indices = self.indices(index_map.shape[0], *self.shapes(1))
            part = self.value(pool, indices.shape + index_map.shape[1:])
            combine = self.random.choice([None, "add", "maximum", "multiply"])
            pool[k] = self.b(ops.Scatter(index_map, combine), pool[k], part, indices)

    def prefix(self, pool, k, depth):
        """`a[:n] = sin(b[:n][::-1])`, where `n` is known only at run time."""
        b, flags = self.b, self.b("less", self.value(pool, (4,)), 0.123)
        count = b.sum(b(ops.Cast(np.dtype(np.int64)), flags))
        known = [b(ops.Iota((), n % 5)) for n in [2, *self.integers]]
        n = b.bind(self.random.choice([count, self.random.choice(known)]), 0, 4)
        part = b("sin", b.view(self.value(pool, (4,)), (n,), lambda i: [n - 1 - i]))
        if pool[k].shape == (4,):
            pool[k] = b.update(pool[k], lambda i: [i], part)
        else:
            pool[k] = b("add", pool[k], b.sum(part))

    def loop(self, pool, _, depth):
        trips = self.random.choice([0, 1, 2, 3, 3, None, *(n % 3 for n in self.integers)])
        stops = trips is None or self.random.random() < 0.3

        def step(counter, *state):
            self.integers.append(counter)
            results = self.block([*state, *pool[len(state) :]], depth)[: len(state)]
            self.integers.pop()
            if not stops:
                return results
            limit = self.b("less", self.b(ops.Iota((), counter)), 3)
            return [self.b("bitwise_and", limit, self.condition(results)), *results]

        carried = self.random.randint(1, len(pool))
        proceed = self.condition(pool) if stops else None
        pool[:carried] = self.b.loop(trips, pool[:carried], step, proceed)

    def branch(self, pool, _, depth):
        pool[:] = self.b.branch(self.condition(pool), *[lambda: self.block(pool, depth)] * 2)

    def block(self, pool, depth):
        inner = list(pool)
        self.statements(inner, self.random.randint(0, 4), depth + 1)
        return inner[: len(pool)]

    def condition(self, pool):
        if self.random.random() < 0.2:
            return self.b("less", self.b(ops.Iota((), self.position(3))), 2)
        return self.b("less", self.value(pool, ()), 0.567)

    def position(self, extent):
        return (self.random.choice([0, *self.integers]) + self.random.randrange(extent)) % extent

    def indices(self, extent, shape):
        if self.random.random() < 0.4:
            return self.b(ops.Iota(shape, (sum(index_of(shape)) + self.position(extent)) % extent))
        picks = [self.random.randrange(extent) for _ in range(product(shape))]
        return self.b.constant(np.reshape(picks, shape))

    def index_map(self, base):
        """A window that holds no element twice."""
        index_map = IndexMap.identity(base)
        for _ in range(self.random.randint(0, 2)):
            shape = index_map.shape
            order = self.random.sample(range(len(shape)), len(shape))
            flat = self.random.choice([shape[::-1], (product(shape),), (1, *shape)])
            steps = [self.slicing(shape)] * 2
            steps += [IndexMap.transpose(shape, order), IndexMap.reshape(shape, flat)]
            index_map = index_map.then(self.random.choice(steps))
        return index_map

    def slicing(self, base):
        shape = tuple(self.random.randint(1, n) for n in base if self.random.random() < 0.7)
        shape = shape if all(m <= n for m, n in zip(shape, base)) else ()
        index = []
        for i, count, extent in zip(index_of(shape), shape, base):
            step = self.random.choice([1, 1, -1, 2 if 2 * count <= extent + 1 else 1])
            start = self.position(extent - abs(step) * (count - 1))
            index.append(start + (i if step > 0 else i - count + 1) * step)
        return IndexMap(shape, (*index, *map(self.position, base[len(shape) :])))

    def value(self, pool, shape, depth=0):
        b, choice = self.b, self.random.choice
        kind = self.random.randrange(10 if depth < 2 else 4)
        alike = [value for value in pool if value.shape == shape]

        def operand(shape=shape):
            return self.value(pool, shape, depth + 1)

        if kind <= 1 and alike:
            return choice(alike)
        if kind <= 2:
            return self.view(choice(pool), shape)
        if kind == 3:
            special = [] if self.smooth else [0.0, -0.0, 1.0, -1.0, 2.0, np.inf]
            return b.full(shape, choice([self.random.uniform(-2, 2), *special]))
        if kind == 4:
            return b(choice(["negative", "tanh", "sin", "absolute"]), operand())
        if kind <= 6:
            functions = ["add", "subtract", "multiply", "maximum", *["divide"] * (not self.smooth)]
            return b(choice(functions), operand(), operand(choice([shape, ()])))
        if kind == 7:
            return b("where", b("less", operand(), 0.345), operand(), operand())
        if kind == 8:
            return b(ops.Gather(), operand((4,)), self.indices(4, shape))
        if len(shape) == 2 and self.random.random() < 0.5:
            return b(ops.MatMul(), operand((shape[0], 1)), operand((1, shape[1])))
        combine = choice(["add", "multiply", "maximum"])
        if shape and self.random.random() < 0.5:
            return b(ops.Scan(combine, 0), operand())
        return b(ops.Reduce(combine, (0,)), operand((2, *shape)))

    def view(self, base, shape):
        if product(base.shape) == product(shape):
            return self.b(ops.View(IndexMap.reshape(base.shape, shape)), base)
        index = []
        for extent in base.shape:
            i = self.random.choice([0, *index_of(shape)])
            slack = extent - int(interval(i)[1])
            index.append(i + self.position(slack) if slack > 0 else i % extent)
        return self.b(ops.View(IndexMap(shape, tuple(index))), base)

"""Derivatives of programs whose arguments, attributes and globals share memory and identity.

The eager program, on objects that are shared in the same way, gives the value, the side effects
and, by finite differences, the slope. The arguments must come back as they went in.
"""

from dataclasses import dataclass
from random import Random

import numpy as np
from fuzz.cases import Case, Skipped

import tenfuse

_HEAD = """\
import tenfuse

class Model:
    def __init__(self, flat, weight):
        self.flat, self.weight, self.rate, self.log = flat, weight, 0.5, []
    def predict(self):
        return np.tanh(self.weight * self.rate)
    def step(self, k):
        self.weight = self.weight * np.cos(k)
        self.log.append(k)

def simulate():
    return np.sin(settings["rate"] * settings["field"])

def closing_over(held):
    def bump(k):
        held[0] += k
    return bump

def weighed(array):
    return np.sum(np.sin(array.ravel(order="K") + np.arange(array.size)))

def by_grad(x, direction, *rest):
    value, slope = tenfuse.value_and_grad(program)(x, *rest)
    return value, np.sum(slope * direction)

def by_jvp(x, direction, *rest):
    return tenfuse.jvp(lambda x: program(x, *rest), (x,), (direction,))

def by_vjp(x, direction, *rest):
    value, pullback = tenfuse.vjp(lambda x: program(x, *rest), x)
    first = pullback(1.0)[0]
    spoil(x, *rest)
    return value, np.sum((pullback(3.0)[0] - 2 * first) * direction)

def spoil(x, other, model, table, items):
    for array in (x, other, model.flat, model.weight, table["field"], items[0], grid):
        array += 0.25
    model.rate = table["rate"] = settings["rate"] = 2.5

def program(x, other, model, table, items):
    total = 0.0
"""
_ARRAYS = ["x", "x", "other", "model.weight", "table['field']", "items[0]", "items[1]", "grid"]
_ARRAYS += ["settings['field']", "twin.weight", "model.flat[:12].reshape(3, 4)"]
_NUMBERS = ["model.rate", "twin.rate", "table['rate']", "settings['rate']"]
_LAYOUTS = [
    lambda flat: flat[:12].reshape(3, 4),
    lambda flat: flat[:12].reshape(4, 3).T,
    lambda flat: flat[6:18].reshape(3, 4),
    lambda flat: flat[::2].reshape(3, 4),
    lambda flat: flat[1::2].reshape(4, 3).T,
    lambda flat: flat[:12].reshape(3, 4)[::-1],
    lambda flat: flat.reshape(4, 6)[:, 1:4].T,
    lambda flat: flat.reshape(3, 8)[:, :4],
]


def _statement(random, transform):
    def array():
        return random.choice(_ARRAYS)

    def number():
        return random.choice([random.choice(_NUMBERS), f"{array()}[1, 2]", "np.sin(total)"])

    def term():
        return random.choice([f"np.sin({array()})", f"{array()} * {number()}", "simulate()"])

    order = random.choice("CFAK")
    # An argument that is changed and kept is kept as a copy, which has no eager counterpart.
    kept = "" if transform == "by_grad" else ".copy('K')"
    simple = random.choice(
        [
            f"{array()}[...] = {term()}",
            f"{array()}[1:] *= np.cos({term()})[:-1]",
            f"{array()}[0, 1] += {number()}",
            f"{array()}.ravel(order='{order}')[::5] *= 1.5",
            f"{array()}.T.reshape(-1)[2:7] += {number()}",
            f"model.flat[3:15] = np.ravel({term()}, '{order}')",
            f"{random.choice(_NUMBERS)} = np.cos({number()})",
            f"{random.choice(['model', 'twin'])}.step({number()})",
            f"{random.choice(['table', 'settings'])}['field'] = {term()}",
            f"items[0], items[1] = items[1]{kept}, {array()}{kept}",
            f"bump({number()})",
            f"history.append({term()})",
            f"total += weighed({term()})",
            f"total += np.sum(model.predict() * {array()})",
            "total += len(twin.log) + x.flags.f_contiguous + 2 * other.flags.c_contiguous",
        ]
    )
    in_place = simple.startswith("bump") or any(s in simple for s in ("[...] =", "] *=", "] +="))
    around = ["for _ in range(40):", f"if {array()}[0, 0] > 0:", "", "", ""]
    header = random.choice(around) if in_place and "*= 1.5" not in simple else ""
    if header.startswith("for"):
        simple = f"{array()}[1] += 0.02 * np.sin({array()}[2])"
    return f"    {header}\n        {simple}\n" if header else f"    {simple}\n"


def _world(space, seed):
    """Binds the globals and returns the arguments. The seed decides what is shared."""
    random, rng = Random(seed), np.random.default_rng(seed)
    flats, made = [rng.uniform(-1, 1, 24) for _ in range(3)], []

    def array():
        if made and random.random() < 0.15:
            return random.choice(made)
        flat = random.choice(flats) if random.random() < 0.5 else rng.uniform(-1, 1, 24)
        made.append(random.choice(_LAYOUTS)(flat))
        return made[-1]

    def maybe(shared, fresh):
        return shared if random.random() < 0.5 else fresh

    x = maybe(array(), random.choice(_LAYOUTS)(rng.uniform(-1, 1, 24)))
    model = space["Model"](flats[0], maybe(random.choice(_LAYOUTS)(flats[0]), array()))
    table = {"rate": 0.7, "field": array()}
    space["settings"] = maybe(table, {"rate": 0.3, "field": array()})
    space["twin"] = maybe(model, space["Model"](flats[1], array()))
    space.update(grid=array(), history=[], bump=space["closing_over"](array()))
    return [x, array(), model, table, [array(), array()]]


def _held(arguments):
    x, other, model, table, items = arguments
    return [x, other, *vars(model).values(), *model.log, *table.values(), *items]


def _outside(space):
    twin, held = space["twin"], space["bump"].__closure__[0].cell_contents
    return [space["grid"], held, twin.weight, twin.rate, *space["settings"].values()]


@dataclass
class SharingCase(Case):
    """Each of `calls` is a seed for the objects of one call."""

    transform: str = "by_grad"
    inside_jit: bool = False

    def check(self, side=None):
        space = self.function().__globals__
        derivative = space[self.transform]
        if self.inside_jit:
            derivative = tenfuse.jit(derivative, strict=True)
        elif self.transform == "by_grad":
            compiled = tenfuse.value_and_grad(space["program"])

            def derivative(x, direction, *rest):
                value, slope = compiled(x, *rest)
                return value, np.sum(slope * direction)

        for seed in self.calls:
            self._check_call(space, derivative, seed)

    def _check_call(self, space, derivative, seed):
        direction = np.random.default_rng(seed).normal(size=(3, 4))
        value, slopes = self._reference(space, seed, direction)
        expected = self._effects(space, seed)
        x, *rest = arguments = _world(space, seed)
        before = _held(arguments)
        try:
            found = derivative(x, direction, *rest)
        except tenfuse.UnsupportedError as error:
            if isinstance(error.__cause__, tenfuse.UnsupportedError | None):
                raise Skipped(str(error)) from error
            raise
        np.testing.assert_allclose(found[0], value, 1e-9, 1e-9)
        assert np.isclose(found[1], slopes, 1e-5, 1e-5).any(), f"{found[1]} for {slopes}"
        if self.transform == "by_grad":
            assert list(map(id, _held(arguments))) == list(map(id, before))
        state = [*_held(arguments), *_outside(space), *space["history"]]
        for position, pair in enumerate(zip(state, expected, strict=True)):
            np.testing.assert_allclose(*pair, 1e-9, 1e-9, err_msg=f"leaf {position}")

    def _reference(self, space, seed, direction):
        """The value, and the slopes that may be right.

        If a copy of `x` changes the value, the sharing matters, and `x` must move in place. If
        nothing is written, it must move alone. Between the two, a change may have been harmless.
        """

        def moved(step, in_place):
            x, *rest = _world(space, seed)
            if not in_place:
                span = np.lib.stride_tricks.as_strided(np.zeros(99)[49:], x.shape, x.strides)
                span[...], x = x, span
            x += step * direction
            return space["program"](x, *rest)

        def slope(in_place):
            fine, coarse = (
                (moved(h, in_place) - moved(-h, in_place)) / (2 * h) for h in (1e-6, 1e-5)
            )
            if not abs(fine - coarse) < 1e-6 * (1 + abs(fine)):
                raise Skipped("the program is not smooth here")
            return fine

        if (value := moved(0, True)) != moved(0, False):
            return value, [slope(True)]
        body = self.source.partition("def program")[2]
        writes = any(sign in body for sign in ("] =", "] *=", "] +=", "bump"))
        return value, [slope(False), *[slope(True)] * writes]

    def _effects(self, space, seed):
        """The state that the eager program leaves, once its changes to arguments are undone."""
        arguments = _world(space, seed)
        _, _, model, table, items = arguments
        arrays = [each for each in _held(arguments) if isinstance(each, np.ndarray)]
        saved = [each.copy() for each in arrays], dict(vars(model)), dict(table), list(items)
        space["program"](*arguments)
        if self.transform != "by_grad":  # The rest are no arguments there, but a closure's.
            arrays, saved = arrays[:1], (saved[0], vars(model), table, items)
        for array, old in zip(arrays, saved[0]):
            array[...] = old
        if self.transform == "by_grad":
            vars(model).update(saved[1], log=[])
            table.update(saved[2])
            items[:] = saved[3]
        if self.transform == "by_vjp":
            space["spoil"](*arguments)
        return [*_held(arguments), *_outside(space), *space["history"]]


def sharing_case(random):
    transform = random.choice(["by_grad", "by_grad", "by_vjp", "by_jvp"])
    body = "".join(_statement(random, transform) for _ in range(random.randint(1, 5)))
    last = " + ".join(f"weighed({array})" for array in ["x", *random.sample(_ARRAYS, 2)])
    source = f"{_HEAD}{body}    return total + {last} + simulate().sum()\n"
    seeds = [random.randrange(2**32) for _ in range(random.choice([1, 1, 2]))]
    return SharingCase(source, seeds, transform=transform, inside_jit=random.random() < 0.25)

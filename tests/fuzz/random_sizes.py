"""Random programs that are compiled once, with `Dim`s, and then called at many sizes.

The writer knows each array's shape by the names of its sizes. Only the integers `p` and `q` decide
sizes from data, so that rounding cannot change one.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from fuzz.cases import Case, Skipped, assert_agree, outcome
from support.guarded import guarded

import tenfuse
from tenfuse.driver.compiler import compile_graph
from tenfuse.ir.indexing import stride_symbol

_SHAPES = {"a": "nm", "b": "mk", "c": "nm", "v": "n", "t": "knm", "p": "n", "q": "m"}
_COUNTS = {"n": "p", "m": "q"}  # The integers, from 0 to 2, that have each size.
_EDGES = [0, 1, 1, 2, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 47, 64, 65, 130]
_LONG = [1000, 4099, 20_001]


@dataclass
class SizedCase(Case):
    """`layouts` say how each argument lies in memory. The strides of some vary with the call."""

    examples: tuple = ()
    layouts: tuple = ()
    atomic: bool = False

    def check(self, side=None):
        eager = self.function()
        try:
            graph = tenfuse.capture(eager, *self.examples)
        except tenfuse.UnsupportedError as error:
            raise Skipped(str(error)) from error
        except (ValueError, IndexError) as error:
            if all(isinstance(outcome(eager, make())[0], type(error)) for make in self.calls):
                raise Skipped("the program raises at every size") from error
            raise
        strides = list(map(_strides, graph.parameters, self.layouts))
        engine = compile_graph(graph, strides, atomic=self.atomic)
        for make in self.calls:
            want = outcome(eager, make())
            if self.atomic and isinstance(want[0], Exception):
                want = want[0], make()
            results = []
            for threads in (3, 1):
                tenfuse.set_num_threads(threads)
                results.append(outcome(engine.run, guarded(make(), side)))
            try:
                assert_agree(results[0], want, self.tolerance)
                assert_agree(results[1], results[0], exactly=True)
            except Exception as error:
                error.add_note(f"with {make.args[0]}, laid out as {self.layouts}")
                raise


def _strides(parameter, layout):
    if layout == "C":
        return None
    rank = len(parameter.shape)
    strides = [stride_symbol(f"{parameter.name}{k}", 99 ** (rank - k)).expr for k in range(rank)]
    if layout == "gapped":
        return (-strides[0], *strides[1:])
    return (*strides[:-1], 1) if layout == "padded" else (1, *strides[:0:-1])


def _laid_out(array, layout):
    if layout == "F":
        return np.asfortranarray(array)
    if layout == "gapped":
        return np.stack([array, array], axis=-1)[::-1, ..., 1]
    return np.concatenate([array] * (2 if layout == "padded" else 1), -1)[..., : array.shape[-1]]


def _arguments(sizes, dtype, layouts, seed):
    rng, arrays = np.random.default_rng(seed), []
    for (name, shape), layout in zip(_SHAPES.items(), layouts):
        shape = [sizes[n] for n in shape]
        array = (
            rng.integers(0, 3, shape) if name in "pq" else rng.uniform(-1, 1, shape).astype(dtype)
        )
        arrays.append(_laid_out(array, layout))
    return tuple(arrays)


def sized_case(random):
    writer, dtype = _Writer(random), random.choice([np.float64, np.float64, np.float32])
    source, dims = writer.program(), {name: _dim(random, name) for name in "nmk"}
    layouts = tuple(random.choice(["C"] * 6 + ["F", "padded", "gapped"]) for _ in _SHAPES)
    choices = [{name: random.choice(_EDGES) for name in dims} for _ in range(9)]
    choices += [dict.fromkeys(dims, size) for size in (0, 1)]
    for name in () if writer.is_quadratic else dims:
        choices.append({n: random.choice(_LONG if n == name else _EDGES[:10]) for n in dims})
    calls = []
    for sizes in choices:
        sizes = {n: min(max(sizes[n], dim.min), dim.max or sizes[n] + 3) for n, dim in dims.items()}
        calls.append(partial(_arguments, sizes, dtype, layouts, random.randrange(2**32)))
    examples = tuple(
        tenfuse.fake(tuple(map(dims.get, shape)), np.int64 if name in "pq" else dtype)
        for name, shape in _SHAPES.items()
    )
    tolerance = 1e-9 if dtype is np.float64 else 2e-3
    atomic = random.random() < 0.5
    return SizedCase(source, calls, tolerance, examples=examples, layouts=layouts, atomic=atomic)


def _dim(random, name):
    least, most = random.choice([0, 0, 1, 1, 2]), random.choice([None] * 6 + [5, 40, 5000])
    typical = random.choice([None, None, None, 1, 3, 16, 100, 500])
    typical = typical and min(max(typical, least), most or typical + 1)
    return tenfuse.Dim(name, least, most, typical)


class _Writer:
    def __init__(self, random):
        self.random, self.lines = random, []
        self.shapes = {name: tuple(shape) for name, shape in _SHAPES.items() if name not in "pq"}
        self.is_quadratic = False  # Whether the work grows with the square of some size.

    def program(self):
        kinds = [self.pointwise, self.stencil, self.view, self.joined, self.along, self.reduced]
        kinds += [self.product, self.attention, self.convolution, self.selected, self.selected]
        kinds += [self.update, self.update, self.loop, self.loop, self.indexed]
        for _ in range(self.random.randint(2, 6)):
            names = list(self.shapes)
            x = self.random.choice(names + names[-1:] * 5)
            self.random.choice(kinds)(x, self.shapes[x], self.random.randrange(len(self.shapes[x])))
        *others, last = self.shapes
        lines = [*self.lines, f"return [{last} * 1, {self.random.choice(others)} * 1]"]
        return f"def program({', '.join(_SHAPES)}):\n" + "".join(f"    {x}\n" for x in lines)

    def define(self, shape, *choices):
        name = f"x{len(self.shapes)}"
        self.lines.append(f"{name} = {self.random.choice(choices)}")
        self.shapes[name] = tuple(shape)
        return name

    def peer(self, shape):
        """An array that broadcasts to `shape`, of which one exists."""
        fitting = [name for name, own in self.shapes.items() if own == shape[-len(own) :]]
        return self.random.choice(fitting)

    def pointwise(self, x, shape, _):
        y = self.peer(shape)
        self.define(shape, f"np.tanh({x} * {y})", f"{x} - {y}", f"np.maximum({x}, {y} / 2)")

    def stencil(self, x, shape, axis):
        y = self.define(shape, f"np.tanh({x})", f"np.exp(-abs({x}))")
        left, middle, right = (_sliced(y, axis, key) for key in (":-2", "1:-1", "2:"))
        self.define(_with(shape, axis, f"{shape[axis]}-2"), f"{left} + {middle} * {right}")

    def view(self, x, shape, axis):
        key = self.random.choice(["1:", "::2", "::-1", ":5", "-3:", "1::3", f":len({x}) // 2"])
        size = shape[axis] if key == "::-1" else f"{shape[axis]}[{key}]"
        shape, text = self.random.choice(
            [
                (_with(shape, axis, size), _sliced(x, axis, key)),
                (shape[::-1], f"{x}.T"),
                (shape[::-1], f"{x}.copy().reshape({x}.shape[::-1])"),
                (["*".join(shape)], f"{x}.flatten()"),
            ]
        )
        self.define(shape, text)

    def joined(self, x, shape, axis):
        widths = [(2, 1) if k == axis else (0, 0) for k in range(len(shape))]
        self.define(
            _with(shape, axis, f"joined{len(self.shapes)}*"),
            f"np.concatenate([{x}, {_sliced(x, axis, '1:')} * 2, {x}], {axis})",
            f"np.pad({x}, {widths})",
        )

    def along(self, x, shape, axis):
        self.define(
            shape,
            f"np.sort({x}, {axis})",
            f"np.tanh(np.cumsum({x}, {axis}) / 50)",
            f"np.roll({x}, 3, {axis})",
            f"{x} - {x}.max({axis}, keepdims=True, initial=-1)",
            f"{x} / (1 + abs({x}).sum({axis}, keepdims=True))",
        )

    def reduced(self, x, shape, axis):
        if len(shape) == 1:
            self.define(["1"], f"{x}.sum(keepdims=True)", f"{x}.min(keepdims=True)")
        else:
            kept = shape[:axis] + shape[axis + 1 :]
            self.define(kept, f"{x}.sum({axis})", f"{x}.max({axis})", f"({x} * {x}).sum({axis})")

    def product(self, x, shape, _):
        matrices = {name: own for name, own in self.shapes.items() if len(own) == 2}
        matrices |= {f"{name}.T": own[::-1] for name, own in matrices.items()}
        fitting = [name for name, own in matrices.items() if own[0] == shape[-1]]
        y = self.random.choice(fitting or [None])
        if y and "*" not in "".join((*shape, *matrices[y])):
            self.is_quadratic |= matrices[y][1][0] in [size[0] for size in shape[:-1]]
            self.define((*shape[:-1], matrices[y][1]), f"{x} @ {y} / 8", f"np.tanh({x} @ {y} / 8)")
        elif len(shape) == 1 and "*" not in shape[0]:
            self.is_quadratic = True
            self.define(shape * 2, f"np.cumsum(np.outer({x}, {x}), 0) / 50")

    def attention(self, x, shape, _):
        if len(shape) > 1 and "*" not in "".join(shape):
            self.is_quadratic, y = True, self.peer(shape)
            y = y if len(self.shapes[y]) > 1 else x
            self.lines += [
                f"s = {x} @ {y}.swapaxes(-1, -2) / 8",
                "s = np.exp(s - s.max(-1, keepdims=True))",
            ]
            self.define(shape, f"s / s.sum(-1, keepdims=True) @ {y}")

    def convolution(self, x, shape, axis):
        windows = f"np.lib.stride_tricks.sliding_window_view({x}, 3, {axis})"
        taps = f"np.array([0.5, -1, 0.25], {x}.dtype)"
        self.define(_with(shape, axis, f"{shape[axis]}-2"), f"{windows} @ {taps}")

    def selected(self, x, shape, axis):
        if counts := _COUNTS.get(shape[axis]):
            how, text = self.random.choice(
                [
                    ("mask", _sliced(x, axis, f"{counts} > 0")),
                    ("rare", _sliced(x, axis, f"{counts} > 1")),
                    ("repeat", f"np.repeat({x}, {counts}, {axis})"),
                    ("prefix", _sliced(x, axis, f":{counts}.sum() // 2")),
                ]
            )
            self.define(_with(shape, axis, f"{shape[axis]} {how}"), text)

    def indexed(self, x, shape, axis):
        """It fails at small sizes."""
        self.is_quadratic = True
        self.define(_with(shape, axis, "m"), _sliced(x, axis, "q * 2"))

    def update(self, x, shape, axis):
        part = partial(_sliced, x, axis)
        self.lines.append(
            self.random.choice(
                [
                    f"{part('1:')} += {part(':-1')} / 2",
                    f"{part('1:-1')} = ({part('2:')} + {part(':-2')}) / 2",
                    f"{part('::2')} *= 0.5",
                    f"{part('2')} = 0.25",
                    f"{x}[...] = np.tanh({x} + {self.peer(shape)})",
                ]
            )
        )

    def loop(self, x, shape, axis):
        part, rows = partial(_sliced, x, axis), f"for i in range(len({x})):"
        smoothing = f"({part('2:')} + {part(':-2')}) / 2"
        choices = [
            ["for i in range(3):", f"    {part('1:-1')} = {smoothing}"],
            ["for i in range(q.sum() % 4):", f"    {x}[...] = np.tanh(np.flip({x}, {axis}))"],
            [f"for i in range(1, len({x}) - 1):", f"    {x}[i] = np.tanh({x}[i - 1] + {x}[i + 1])"],
        ]
        if "*" not in shape[0]:
            choices += [
                [rows, f"    {x}[i] /= 1 + np.exp({x}[i]).sum() / 99"],
                [rows, f"    {x}[i] = np.tanh(np.cumsum({x}[: i + 1], 0).sum(0) / 999)"],
                [
                    rows,
                    "    r = v[p > i % 3]",
                    f"    {x}[i] += np.sort(np.outer(r, r)).sum() / 999",
                ],
                ["r = v[p > 0]", rows, f"    {x}[i] += np.cumsum(np.sin(r * i)).sum() / 999"],
            ]
        if len(shape) > 1 and "*" not in "".join(shape):
            inner = f"    for j in range(1, {x}.shape[1] - 1):"
            choices += [
                [f"for i in range(1, len({x}) - 1):", inner, f"        {x}[i, j] *= 0.5"],
                [rows, f"    {x}[i] = np.sort({x}[i], 0)"],
                [rows, f"    {x}[i, :i] += {x}[i, :i][::-1] / 2"],
            ]
        chosen = self.random.choice(choices)
        self.is_quadratic |= rows in chosen
        self.lines += chosen


def _sliced(name, axis, key):
    return f"{name}[{':, ' * axis}{key}]"


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])

"""Random ONNX graphs, compared with ONNX Runtime, and where that differs with ONNX's evaluator.

PYTHONPATH=tests python -m fuzz.random_onnx FIRST_SEED COUNT

Each node is run as it is added, once for each set of sizes. So the steps below need no shape rules,
and may propose what is invalid: a step that ONNX Runtime refuses is dropped.
"""

import collections
import contextlib
import faulthandler
import math
import os
import sys
import traceback
from random import Random

import numpy as np
import onnx
import onnxruntime
from fuzz.hunt import conditions
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support.guarded import guarded

import tenfuse
from tenfuse.driver.pass_manager import VerifierError

_MOST_ELEMENTS, _TOLERANCE, _END = 200_000, 1e-4, 2**63 - 1


class Dropped(Exception):
    pass


def run_in_onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, feed) for feed in feeds]


class Graph:
    """A value is a name. A length is an int, or a tuple if it differs from run to run."""

    def __init__(self, seed):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.opset = self.pick(11, 12, 13, 14, 17, 18, 19, 21, 23)
        self.runs = self.pick(1, 3)
        self.nodes, self.weights, self.arrays, self.ends = [], set(), {}, []

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def some(self, count, *choices):
        return (
            [self.pick(*choices)] * count
            if self.chance()
            else self.random.choices(choices, k=count)
        )

    def length(self, *choices):
        if self.runs == 1 or self.chance(0.3):
            return self.pick(*choices)
        return (choices[0], *self.random.sample(choices[1:], 2))

    def shape(self, x):
        lengths = zip(*(array.shape for array in self.arrays[x]))
        return [each if len(set(each)) > 1 else each[0] for each in lengths]

    def fixed(self, x, axis):
        if not isinstance(length := self.shape(x)[axis], int):
            raise Dropped
        return length

    def axis(self, x):
        return self.random.randrange(-len(self.shape(x)), len(self.shape(x)))

    def _named(self, arrays):
        self.arrays[name := f"v{len(self.arrays)}"] = arrays
        return name

    def constant(self, value, dtype=None):
        array = np.asarray(value, dtype)
        self.weights.add(name := self._named([array.astype(dtype or _narrow(array))] * self.runs))
        return name

    def input(self, shape):
        shapes = [[n if isinstance(n, int) else n[k] for n in shape] for k in range(self.runs)]
        if max(map(math.prod, shapes)) > _MOST_ELEMENTS:
            raise Dropped
        return self._named([self.numbers.normal(size=each).astype("f4") for each in shapes])

    def weight(self, *shape, scale=1.0):
        """Mostly a constant, and sometimes an input."""
        if not all(isinstance(n, int) for n in shape):
            return self.input(shape)
        if math.prod(shape) > _MOST_ELEMENTS:
            raise Dropped
        if shape and self.chance(0.2):
            return self._derived(shape, scale)
        array = self.numbers.normal(scale=scale, size=shape).astype("f4")
        return self.constant(array) if self.chance(0.9) else self._named([array] * self.runs)

    def _derived(self, shape, scale):
        """A weight that is shared, or that nodes make from others."""
        axis = self.random.randrange(len(shape))
        before, n, after = shape[:axis], shape[axis], shape[axis + 1 :]

        def part(length):
            return self.weight(*before, length, *after, scale=scale)

        match self.pick(*range(7)):
            case 0:
                return self("Slice", part(2 * n), [-1], [-_END], [axis], [-2])
            case 1:
                return self("Expand", part(1), shape)
            case 2 if n > 1:
                return self("Concat", part(1), part(n - 1), axis=axis)
            case 3:
                steps = self.numbers.integers(-128, 128, shape, "i1")
                scales = self.numbers.uniform(0.5, 1, n) * scale / 64
                return self("DequantizeLinear", steps, scales, np.ones(n, "i1"), axis=axis)
            case 4:
                return self("Mul", part(n), part(1))
        alike = [x for x in sorted(self.weights) if self.arrays[x][0].shape == shape]
        return self.pick(*(x for x in alike if self.arrays[x][0].dtype == "f4"))

    def broadcastable(self, x):
        shape, kept = self.shape(x), self.pick(0, 1, 1, 1, 2, 9)
        axes = self.random.sample(range(len(shape)), min(kept, len(shape)))
        shape = [n if axis in axes else 1 for axis, n in enumerate(shape)]
        return self.weight(*shape[self.pick(0, min(axes, default=len(shape))) :])

    def __call__(self, op, *inputs, outputs=1, **attributes):
        """Adds a node. An attribute that is an input in this opset becomes one."""
        schema = onnx.defs.get_schema(op, self.opset) if onnx.defs.has(op, self.opset) else None
        if not schema:
            raise Dropped
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        for name in sorted({"axes", "split"} & attributes.keys() - schema.attributes.keys()):
            inputs.append(self.constant(attributes.pop(name), "i8"))
        names = [f"v{len(self.arrays) + k}" for k in range(outputs)]
        node = helper.make_node(op, inputs, names, **attributes)
        try:
            results = run_in_onnx_runtime(*self.model([node], names))
        except Exception:
            raise Dropped from None
        for array in (array for run in results for array in run):
            if not 0 < array.size <= _MOST_ELEMENTS or array.ndim > 6 or np.isnan(array).any():
                raise Dropped
        self.nodes.append(node)
        made = [self._named(list(arrays)) for arrays in zip(*results)]
        return made if outputs > 1 else made[0]

    def model(self, nodes, outputs):
        """The model of these nodes, and its inputs for each run."""
        made = {name for node in nodes for name in node.output}
        read = dict.fromkeys(x for node in nodes for x in node.input if x and x not in made)
        inputs = [x for x in read if x not in self.weights]
        graph = helper.make_graph(
            nodes,
            "random",
            [self._declared(x) for x in inputs],
            [onnx.ValueInfoProto(name=x) for x in outputs],
            [numpy_helper.from_array(self.arrays[x][0], x) for x in read if x in self.weights],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        feeds = [{x: self.arrays[x][k] for x in inputs} for k in range(self.runs)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds

    def _declared(self, x):
        dtype = helper.np_dtype_to_tensor_dtype(self.arrays[x][0].dtype)
        shape = [n if isinstance(n, int) else "n{}_{}_{}".format(*n) for n in self.shape(x)]
        return helper.make_tensor_value_info(x, dtype, shape)


def _narrow(array):
    return "f4" if array.dtype.kind == "f" else array.dtype


def _sliding(g, rank, kernel):
    if rank < 1:
        raise Dropped
    settings = {"strides": g.some(rank, 1, 1, 2, 3)}
    if g.chance(0.25):  # Where a stride is longer than the kernel, ONNX Runtime departs.
        settings["strides"] = list(map(min, settings["strides"], kernel))
        return settings | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    pads = [g.random.randrange(k) for k in kernel * 2]
    return settings | {"pads": pads, "dilations": g.some(rank, 1, 1, 1, 2, 3)}


def convolution(g, x):
    rank, channels = len(g.shape(x)) - 2, g.fixed(x, 1)
    op = g.pick("Conv", "Conv", "ConvTranspose")
    group = g.pick(1, 1, channels, g.pick(*(n for n in range(1, 65) if channels % n == 0)))
    each = g.pick(1, 1, 2, 3, 5) if group > 4 else g.pick(1, 3, 8, 17, 32, channels // group)
    kernel = g.some(rank, 1, 2, 3, 3, 4, 5)
    settings = _sliding(g, rank, kernel)
    if g.chance(0.3):  # As Winograd's method wants it.
        group, each, kernel = 1, g.pick(32, 49, 64, channels), [3] * rank
        settings = {"pads": g.some(2 * rank, 1, 1, 0, 2)}
    shape = (each * group, channels // group) if op == "Conv" else (channels, each)
    if op == "ConvTranspose" and "dilations" in settings:
        settings["output_padding"] = [g.random.randrange(n) for n in settings["strides"]]
    weight = g.weight(*shape, *kernel, scale=(channels // group * math.prod(kernel)) ** -0.5)
    bias = [g.weight(each * group)] if g.chance() else []
    x = g(op, x, weight, *bias, group=group, **settings)
    for _ in range(g.pick(0, 1, 1, 2, 3)):
        x = g.pick(batch_norm, batch_norm, arithmetic, arithmetic, activation, selection)(g, x)
    return x


def batch_norm(g, x):
    channels = g.fixed(x, 1)
    scale, bias, mean = (g.weight(channels) for _ in range(3))
    if g.chance(0.2) and g.shape(x)[2:]:
        return g("InstanceNormalization", x, scale, bias, epsilon=0.1)
    return g("BatchNormalization", x, scale, bias, mean, g.numbers.uniform(0.5, 2, channels))


def pool(g, x):
    if g.chance(0.15):
        return g(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    op, rank = g.pick("MaxPool", "AveragePool"), len(g.shape(x)) - 2
    kernel = g.some(rank, 1, 2, 2, 3, 3)
    settings = _sliding(g, rank, kernel)
    if "pads" in settings:
        settings["ceil_mode"] = g.pick(0, 1)
        # ONNX Runtime makes up a window where none fits, and a value for one that is all padding.
        for n, k, gap in zip(g.shape(x)[2:], kernel, settings["dilations"]):
            if np.min(n) <= (k - 1) * gap:
                raise Dropped
        if max(settings["dilations"]) == 1 or (op == "AveragePool" and settings["ceil_mode"]):
            del settings["dilations"]
    if op == "AveragePool":
        settings["count_include_pad"] = g.pick(0, 1)
    return g(op, x, kernel_shape=kernel, **settings)


def resize(g, x):
    rank, mode = len(g.shape(x)) - 2, g.pick("nearest", "nearest", "linear", "cubic")
    transform = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    settings = {"mode": mode, "coordinate_transformation_mode": transform}
    settings["nearest_mode"] = g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    absent = np.zeros(0) if g.opset < 13 else ""
    if g.chance():
        return g("Resize", x, absent, [1, 1, *g.some(rank, 2.0, 2.0, 0.5, 1.5, 3.0)], **settings)
    front = g("Slice", g("Shape", x), [0], [2])
    other = g("Slice", g("Shape", g.pick(*g.ends)), [2], [_END])
    sizes = g("Concat", front, g.pick(other, g.some(rank, 1, 4, 7, 12)), axis=0)
    return g("Resize", x, absent, absent, sizes, **settings)


def pad(g, x):
    rank, mode = len(g.shape(x)), g.pick("constant", "constant", "edge", "reflect", "wrap")
    first = g.pick(0, 1, 2, 2) if rank > 2 else 0
    amounts = (0, 1, 2, -1) if mode == "constant" else (0, 1, 2)
    pads = [g.pick(*amounts) * (k % rank >= first) for k in range(2 * rank)]
    if mode == "wrap" and g.opset < 19:
        raise Dropped
    return g("Pad", x, pads, g.pick(0.0, 0.0, 1.5), mode=mode)


def activation(g, x):
    match g.pick(*range(10)):
        case 0:
            return g("Clip", x, g.pick("", 0.0, -1.0), g.pick(6.0, 0.5))
        case 1:
            return g("PRelu", x, g.broadcastable(x))
        case 2:
            return g("Mul", x, g(g.pick("Sigmoid", "HardSigmoid"), x))
        case 3:
            return g("Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, 2**0.5)), 1.0)), 0.5)
    names = "Relu Relu Relu LeakyRelu Tanh Sigmoid Elu HardSwish Gelu Softplus Neg Abs Identity"
    return g(g.pick(*names.split()), x)


def arithmetic(g, x):
    if g.chance(0.15):
        return g("Div", x, g("Add", g("Abs", g.broadcastable(x)), 0.5))
    other = g.broadcastable(x) if g.chance(0.85) else g.pick(0.0, 1.0, -1.0)
    return g(g.pick("Add", "Sub", "Mul", "Mul", "Max"), *g.random.sample([x, other], 2))


def join(g, x):
    """With an earlier value, which so gets a second user."""
    shape, axis = g.shape(x), g.axis(x)
    if g.chance(0.6):
        fit = [y for y in g.ends if len(g.shape(y)) == len(shape)]
        fit = [y for y in fit if all(m in (1, n) for m, n in zip(g.shape(y), shape))]
        return g(g.pick("Add", "Add", "Mul", "Sub", "Min"), *g.random.sample([x, g.pick(*fit)], 2))

    def others(y):
        return [n for k, n in enumerate(g.shape(y)) if k != axis % len(shape)]

    fit = [y for y in g.ends if len(g.shape(y)) == len(shape) and others(y) == others(x)]
    return g("Concat", x, *g.some(g.pick(1, 2), *fit), axis=axis)


def linear(g, x, features=None):
    depth, features = g.fixed(x, -1), features or g.pick(1, 3, 8, 16, 33, 70, g.fixed(x, -1))
    if g.chance(0.3):
        weight = g("Transpose", g.weight(features, depth, scale=depth**-0.5))
    else:
        weight = g.weight(depth, features, scale=depth**-0.5)
    x = g("MatMul", x, weight)
    return g("Add", x, g.weight(features)) if g.chance() else x


def product(g, x):
    shape, n = g.shape(x), g.pick(1, 2, 7, 16, 40)
    batch = [g.pick(1, m) if m != 1 else g.pick(1, 1, 3) for m in shape[:-2]]
    batch = batch[g.pick(0, 1, 9) :]
    match g.pick(*range(6)):
        case 0:
            return g("MatMul", g.weight(*batch, n, shape[-2], scale=0.3), x)
        case 1:
            return g("MatMul", x, g.weight(*batch, shape[-1], n, scale=0.3))
        case 2:
            return g("MatMul", x, g.weight(shape[-1], scale=0.3))
        case 3:
            rank = len(shape)
            return g("MatMul", x, g("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2]))
    x, a, b = g("Flatten", x, axis=g.axis(x)), g.pick(0, 0, 1), g.pick(0, 1)
    rows, depth = g.shape(x)[:: -1 if a else 1]
    weight = g.weight(*(depth, n)[:: -1 if b else 1], scale=np.max(depth) ** -0.5)
    bias = g.weight(*g.pick((), (n,), (1, n), (rows, 1), (rows, n)))
    scales = {"alpha": g.pick(1.0, -0.5), "beta": g.pick(1.0, 0.0, 2.0)}
    return g("Gemm", x, weight, bias, transA=a, transB=b, **scales)


def siblings(g, x):
    """Layers that share an input, each seen through views and scales, and then brought together."""
    features, seed, ends = g.pick(4, 12, 24, g.fixed(x, -1)), g.random.random(), []
    for _ in range(g.pick(2, 3)):
        y, outer = linear(g, x, features), g.random
        g.random = Random(seed)  # So that the shapes match.
        try:
            for _ in range(g.pick(0, 1, 2, 3)):
                y = g.pick(movement, selection, arithmetic, arithmetic)(g, y)
        finally:
            g.random = outer
        ends.append(y)
    rank = len(g.shape(y))
    if g.chance():
        return g("Concat", *ends, axis=g.axis(y))
    g.ends += ends[2:]
    turned = g("Transpose", ends[1], perm=[*range(rank - 2), rank - 1, rank - 2])
    return g("Mul", g("MatMul", ends[0], turned), 0.1)


def indexed(g, x):
    """Positions and sizes that are data. They come from inputs, where no rounding decides them."""
    axis = g.axis(x)
    scores = g.input(g.shape(x))
    match g.pick(*range(5)):
        case 0:
            return g("GatherElements", x, g("ArgMax", scores, axis=axis), axis=axis)
        case 1 | 2:
            _, places = g("TopK", scores, [g.pick(1, 2, 3)], axis=axis, outputs=2)
            part = g("GatherElements", x, places, axis=axis)
            return g.pick(part, g("ScatterElements", x, places, g("Neg", part), axis=axis))
        case 3:
            kept = g("Greater", g.input([g.shape(x)[axis]]), -1.0)
            return g("Compress", x, kept, axis=axis)
    return g("Where", g("Greater", scores, 0.0), x, g.broadcastable(x))


def _softmax(g, x, axis):
    if g.chance(0.7):
        return g("Softmax", x, axis=axis)
    each = g("Exp", g("Sub", x, g("ReduceMax", x, axes=[axis])))
    return g("Div", each, g("ReduceSum", each, axes=[axis if g.chance(0.8) else -1]))


def attention(g, x):
    if len(g.shape(x)) != 3:
        x = g("Reshape", x, [0, -1, g.fixed(x, -1)])
    heads, depth = g.pick(1, 2, 3, 4), g.pick(1, 4, 8, 17, 32)
    shared = g.pick(heads, heads, 1)
    memory = x if g.chance(0.7) else g.input([g.shape(x)[0], g.length(1, 8, 19, 70), 6])

    def split(y, count, order):
        return g(
            "Transpose", g("Reshape", linear(g, y, count * depth), [0, 0, count, -1]), perm=order
        )

    q, v = split(x, heads, [0, 2, 1, 3]), split(memory, shared, [0, 2, 1, 3])
    scores = g("MatMul", g("Mul", q, depth**-0.5), split(memory, shared, [0, 2, 3, 1]))
    for _ in range(g.pick(0, 1, 2, 3)):
        if g.chance():
            scores = g.pick(arithmetic, arithmetic, arithmetic, activation)(g, scores)
            continue
        lowest = g.pick(-math.inf, -1e4, float(np.finfo("f4").min), 0.0)
        rows, keys = (g("Range", 0, g("Gather", g("Shape", scores), k), 1) for k in (2, 3))
        hidden = g("Less", g("Unsqueeze", rows, axes=[1]), keys)
        if g.chance(0.3):
            hidden = g("Greater", g.broadcastable(scores), 0.5)
            lowest = g.pick(-math.inf, -30.0)
        if g.chance():
            scores = g("Add", scores, g("Where", hidden, lowest, 0.0))
        else:
            scores = g(
                "Where", *g.pick((hidden, lowest, scores), (g("Not", hidden), scores, lowest))
            )
        if lowest < -30:  # Only the softmax may follow, or rounding would decide the result.
            break
    weights = _softmax(g, scores, g.pick(-1, -1, -1, 3, 3, 2, 1))
    if g.chance(0.15):
        g.ends.append(weights)
    if g.chance(0.15):
        weights = g.pick(arithmetic, lambda g, y: g("Transpose", y, perm=[0, 1, 3, 2]))(g, weights)
    return g("Reshape", g("Transpose", g("MatMul", weights, v), perm=[0, 2, 1, 3]), [0, 0, -1])


def layer_norm(g, x):
    axis = g.pick(-1, -1, g.axis(x))
    if g.chance(0.3):
        scale, bias = (g.weight(*g.shape(x)[axis:]) for _ in range(2))
        return g("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.01)
    centred = g("Sub", x, g("ReduceMean", x, axes=[axis])) if g.chance(0.8) else x
    spread = g.pick(centred, centred, x)
    squares = g("Pow", spread, 2.0) if g.chance() else g("Mul", spread, spread)
    variance = g("Add", g("ReduceMean", squares, axes=[g.pick(axis, axis, g.axis(x))]), 0.01)
    if g.chance(0.2):
        g.ends.append(g.pick(centred, variance))
    if g.chance(0.3):
        return g("Mul", centred, g("Pow", variance, -0.5))
    return arithmetic(g, g("Div", centred, g("Sqrt", variance)))


def reduction(g, x):
    axis = g.axis(x)
    match g.pick(*range(6)):
        case 0:
            return g(g.pick("Softmax", "LogSoftmax"), x, axis=axis)
        case 1:
            return g("CumSum", x, axis, reverse=g.pick(0, 1), exclusive=g.pick(0, 1))
    axes = sorted({axis % len(g.shape(x)), g.axis(x) % len(g.shape(x))})
    op = "Reduce" + g.pick("Mean", "Mean", "Sum", "Max", "Min", "L2", "LogSumExp")
    return g(op, x, axes=axes, keepdims=g.pick(0, 1, 1))


def _size(g, x, axis):
    """A vector of one number, which is computed from a length."""
    n = g("Unsqueeze", g("Gather", g("Shape", x), axis), axes=[0])
    match g.pick(*range(5)):
        case 0:
            return g(g.pick("Div", "Mod"), g("Sub", n, g.pick(0, 1, 5)), g.pick(2, 3, -2))
        case 1:
            scaled = g("Mul", g("Cast", n, to=1), g.pick(0.5, 0.75, -0.5, 0.3, 0.7))
            return g("Cast", g(g.pick("Floor", "Ceil", "Identity"), scaled), to=7)
        case 2:
            return g("Sub", *g.random.sample([n, g.pick(1, 3)], 2))
    return n


def selection(g, x):
    axis = g.axis(x)
    least = int(np.min(g.shape(x)[axis]))
    match g.pick(*range(5)):
        case 0:
            places = g.numbers.integers(-least, least, g.pick((), (1,), (5,), (2, 3)))
            return g("Gather", x, places, axis=axis)
        case 1:
            length = g.fixed(x, axis)
            first = g.pick(length // 2, 1)
            a, b = g("Split", x, axis=axis, split=[first, length - first], outputs=2)
            g.ends.append(a)
            return g("Mul", a, activation(g, b)) if g.shape(a) == g.shape(b) else b
    step = g.pick(1, 1, 2, 3, -1, -2)
    start = g.pick([0], [1], [-2], [-99], _size(g, x, axis))
    end = g.pick([_END if step > 0 else -_END], [-1], [5], _size(g, x, g.axis(x)))
    return g("Slice", x, g.pick(start, [0 if step > 0 else -1]), end, [axis], [step])


def movement(g, x):
    rank, axis = len(g.shape(x)), g.axis(x) % len(g.shape(x))
    match g.pick(*range(8)):
        case 0:
            front, back = (g("Slice", g("Shape", x), [a], [b]) for a, b in [(0, 1), (2, _END)])
            split = g("Reshape", x, g("Concat", front, [g.pick(2, 3, 4), -1], back, axis=0))
            shuffled = g("Transpose", split, perm=[0, 2, 1, *range(3, rank + 1)])
            return g("Reshape", shuffled, g("Shape", x))
        case 1:
            return g("Reshape", x, [*[0] * axis, *g.pick([-1], [-1, 2], [3, -1], [1, -1])])
        case 2:
            return g("Reshape", x, g("Concat", [-1], _size(g, x, axis), axis=0))
        case 3:
            wider = g("Unsqueeze", x, axes=[axis])
            return g("Expand", wider, [g.pick(2, 3), *[1] * (rank - axis)])
        case 4:
            return g("Tile", x, g.some(rank, 1, 1, 2))
        case 5:
            if g.chance():
                return g("SpaceToDepth", x, blocksize=2)
            return g("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"))
    return g("Transpose", x, perm=g.random.sample(range(rank), rank))


_ANY = [activation, arithmetic, join, join, selection, movement, reduction, pad, indexed]
_IMAGES = [*[convolution] * 6, batch_norm, pool, pool, resize, resize, *_ANY]
_SEQUENCES = [*[linear, product, attention, siblings] * 2, linear, layer_norm, layer_norm, *_ANY]


def random_graph(seed):
    """The graph, and the values that are its outputs."""
    g = Graph(seed)
    if g.chance(0.55):
        rank = g.pick(1, 2, 2, 2, 3)
        sizes = {1: (1, 6, 31, 130), 2: (g.pick(1, 4), 7, 12, 17, 30), 3: (2, 3, 5, 6)}[rank]
        shape = [g.pick(1, 3, 4, 7, 16, 32, 45, 64), *(g.length(*sizes) for _ in range(rank))]
        steps = _IMAGES
    else:
        shape = [g.length(1, 5, 8, 16, 37, 67, 150) for _ in range(g.pick(0, 1, 1, 1, 1, 1, 2))]
        shape[1:] = [g.pick(2, 5)] * len(shape[1:])
        shape, steps = [*shape, g.pick(1, 5, 16, 24, 65, 65 if shape[1:] else 400)], _SEQUENCES
    g.ends.append(g.input([g.length(1, 2, 3), *shape]))
    wanted = g.pick(3, 5, 8, 12)
    for _ in range(60):
        x, before = g.ends[-1] if g.chance(0.75) else g.pick(*g.ends), len(g.ends)
        try:
            y = g.pick(*(steps if g.chance(0.9) else _IMAGES + _SEQUENCES))(g, x)
            # Far from one, a value would carry its rounding errors through any function.
            if not g.shape(y) or max(abs(array).max() for array in g.arrays[y]) > 100:
                raise Dropped
            g.ends.append(y)
        except (Dropped, IndexError):  # The step needs more axes.
            del g.ends[before:]
        if len(g.ends) > wanted:
            break
    read = {name for node in needed(g.nodes, g.ends) for name in node.input}
    return g, [x for x in dict.fromkeys(g.ends[1:]) if x not in read or g.chance(0.15)]


def needed(nodes, outputs):
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1]


def _agrees(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    largest = np.abs(want, dtype=float).max(initial=1, where=np.isfinite(want))
    return np.allclose(got, want, rtol=0, atol=_TOLERANCE * largest)


def check(g, nodes, outputs, seed):
    """Raises at a fault. Says whether ONNX Runtime agreed, or only the evaluator."""
    model, feeds = g.model(needed(nodes, outputs), outputs)
    try:
        runs = run_in_onnx_runtime(model, feeds)
    except Exception:  # Its shape inference can contradict its kernels.
        return "refused by ONNX Runtime"
    examples, verdict = {}, "agree"
    for name in feeds[0] if seed % 2 else ():  # The others are left with no limits.
        shape = [
            n if isinstance(n, int) else tenfuse.Dim("n{}_{}_{}".format(*n), max=max(n))
            for n in g.shape(name)
        ]
        examples[name] = tenfuse.fake(shape, feeds[0][name].dtype)
    with conditions(seed) as side:
        engine = tenfuse.build(model, winograd=seed % 3 == 0, **examples)
        for feed, expected in zip(feeds, runs):
            results = engine.flat_call(*guarded(list(feed.values()), side))
            for name, got, want in zip(outputs, results, expected, strict=True):
                if _agrees(got, want):
                    continue
                with contextlib.suppress(Exception):  # The evaluator has gaps of its own.
                    if _agrees(got, ReferenceEvaluator(model).run([name], feed)[0]):
                        verdict = "agree with the evaluator alone"
                        continue
                off = abs(got - want).max() if got.shape == want.shape else got.shape
                raise AssertionError(f"{name} of shape {want.shape} differs: {off}")
    return verdict


def shrunk(g, outputs, seed, error):
    """A model that fails alike, with fewer outputs and with inputs in place of nodes."""

    def fails(nodes, outputs):
        try:
            check(g, nodes, outputs, seed)
        except (Exception, VerifierError) as found:
            return type(found) is type(error)
        return False

    nodes = needed(g.nodes, outputs)
    ends = [x for x in g.ends[1:] if any(x in node.output for node in nodes)]
    outputs = next(([x] for x in ends if fails(nodes, [x])), outputs)
    for x in reversed(ends):
        fewer = [node for node in nodes if x not in node.output]
        kept = [y for y in outputs if any(y in node.output for node in fewer)]
        if kept and needed(fewer, kept) != needed(nodes, outputs) and fails(fewer, kept):
            nodes, outputs = fewer, kept
    return g.model(needed(nodes, outputs), outputs)[0]


def described(model):
    for weight in model.graph.initializer:
        if math.prod(weight.dims) > 12:
            weight.ClearField("raw_data")
    return onnx.printer.to_text(model)


def main(first, count):
    os.environ.setdefault("TENFUSE_PASSES", "verify")
    faulthandler.enable()
    verdicts = collections.Counter()
    for seed in range(int(first), int(first) + int(count)):
        print(seed, end="\r", file=sys.stderr)  # It names the graph that crashes or hangs.
        g, outputs = random_graph(seed)
        try:
            verdict = check(g, g.nodes, outputs, seed) if outputs else "empty"
        except tenfuse.UnsupportedError as error:
            verdict = f"refused: {error}"
        except (Exception, VerifierError) as error:
            verdict, text = "failed", "".join(traceback.format_exception(error, limit=-3))
            print(f"{described(shrunk(g, outputs, seed, error))}\n{text[-1500:]}")
        if verdict != "agree":
            print(f"seed {seed}: {verdict}\n", flush=True)
        verdicts[verdict] += 1
    print(dict(verdicts))
    return bool(verdicts["failed"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

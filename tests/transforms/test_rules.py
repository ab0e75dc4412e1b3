"""Every derivative rule against finite differences, and every batching rule against a loop."""

import functools
from contextlib import suppress

import numpy as np
import pytest
from support.rule_samples import all_samples

from tenfuse import UnsupportedError, grad, jvp, value_and_grad, vmap
from tenfuse.backends.python import to_function
from tenfuse.driver.pipeline import optimise
from tenfuse.frontends.numpy.jit.listing import capture
from tenfuse.ir.verify import verify
from tenfuse.ops import slopes
from tenfuse.ops.operation import Operation
from tenfuse.transforms.autodiff.activity import active_values

SAMPLES = all_samples()
DIFFERENTIABLE = [name for name, sample in SAMPLES.items() if sample.order]
# The derivatives of these have primitives that occur nowhere else.
WITH_MORE_UNDER_DERIVATIVES = ["structure-stencil", "structure-matmul", "elementwise-beta"]


def runnable(graph):
    verify(graph)
    return to_function(optimise(graph))


def flat(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def reference(sample):
    if sample.is_eager:
        return sample.function
    return runnable(capture(sample.function, *sample.arguments()))


def inner(arrays, others):
    return sum([np.sum(a * b) for a, b in zip(arrays, others)])


class Loss:
    """A sample, as one number that depends on its floats. It is not linear in any result."""

    def __init__(self, sample):
        generator = np.random.default_rng(1)
        self.sample, self.arguments = sample, sample.arguments()
        self.places = [k for k, x in enumerate(self.arguments) if x.dtype.kind == "f"]
        self.point = [self.arguments[k] for k in self.places]
        self.u, self.v = ([generator.normal(size=x.shape) for x in self.point] for _ in "uv")
        self.eager = reference(sample)
        results = flat(self.eager(*self.arguments))
        self.shifts = [generator.normal(size=(3, *np.shape(y))) for y in results]

    def through(self, function, point):
        given = dict(zip(self.places, point))
        total = 0.0
        results = flat(function(*[given.get(k, x) for k, x in enumerate(self.arguments)]))
        for y, shift in zip(results, self.shifts):
            y = np.real(y) + shift[2] * np.imag(y) if np.iscomplexobj(y) else y
            total = total + np.sum((y + shift[0]) * (y + shift[1]))
        return total

    def at(self, along_u, along_v):
        moved = [x + along_u * u + along_v * v for x, u, v in zip(self.point, self.u, self.v)]
        return self.through(self.eager, moved)

    def derivatives(self):
        """The graph of the value, the slope along `v` twice, and the second along `u` and `v`."""
        u, v, order = self.u, self.v, self.sample.order

        def loss(point):
            return self.through(self.sample.function, point)

        def program(point):
            if order == 1:
                return [*jvp(loss, [point], [v]), inner(grad(loss)(point), v)]
            (value, _), (forward, over_reverse) = jvp(value_and_grad(loss), [point], [v])
            reverse, twice = value_and_grad(lambda x: inner(grad(loss)(x), v))(point)
            over_forward = grad(lambda x: jvp(loss, [x], [v])[1])(point)
            return [
                value,
                forward,
                reverse,
                *[inner(h, u) for h in (over_reverse, twice, over_forward)],
            ]

        return capture(program, self.point)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_agree_with_differences(name):
    loss = Loss(SAMPLES[name])
    value, forward, reverse, *second = runnable(loss.derivatives())(*loss.point)
    tolerance, h = loss.sample.tolerance, 1e-4
    near = functools.partial(pytest.approx, rel=tolerance, abs=tolerance * (1 + abs(value)) / 10)
    assert value == pytest.approx(loss.at(0, 0), rel=tolerance**2)
    assert forward == near((loss.at(0, h / 10) - loss.at(0, -h / 10)) / (h / 5))
    assert reverse == pytest.approx(forward, rel=tolerance / 1e4, abs=1e-11)
    if second:
        mixed = loss.at(h, h) - loss.at(h, -h) - loss.at(-h, h) + loss.at(-h, -h)
        assert second[0] == near(mixed / (4 * h * h))
        assert second[1:] == pytest.approx(second[:1] * 2, rel=tolerance / 1e4, abs=1e-10)


@pytest.mark.parametrize("name", [name for name, x in SAMPLES.items() if x.is_batched])
def test_batches_agree_with_a_loop(name):
    """Each operand is batched alone, and then all are."""
    sample = SAMPLES[name]
    items, eager = [sample.arguments(seed) for seed in range(2)], reference(sample)
    stacks, first, count = [*map(np.stack, zip(*items))], items[0], len(items[0])
    choices = [{k} for k in range(count)] + [{*range(count)}] * (count > 1)
    all_axes = [[0 if k in chosen else None for k in range(count)] for chosen in choices]

    def mixed(axes, mapped, shared):
        return [y if axis is None else x for axis, x, y in zip(axes, mapped, shared)]

    def program(stacks, first):
        return [vmap(sample.function, axes)(*mixed(axes, stacks, first)) for axes in all_axes]

    found = runnable(capture(program, stacks, first))(*stacks, *first)
    loops = ([flat(eager(*mixed(axes, item, first))) for item in items] for axes in all_axes)
    expected = [np.stack(results) for loop in loops for results in zip(*loop)]
    for got, wanted in zip(found, expected, strict=True):
        close = sample.tolerance**2
        np.testing.assert_allclose(got, wanted, rtol=close, atol=close, strict=True)


def primitives_with(*methods):
    found, work = set(), [Operation]
    while work:
        kinds = [k for k in work.pop().__subclasses__() if k.__module__.startswith("tenfuse.")]
        found |= {kind.__name__ for kind in kinds if not vars(kind).keys().isdisjoint(methods)}
        work += kinds
    return found


def reached(graph):
    """The primitives and functions between the graph's parameters and its results."""
    active = active_values(graph, graph.parameters, graph.results)
    for node in graph.walk():
        if not active.isdisjoint(node.outputs):
            yield from (kind.__name__ for kind in type(node.op).__mro__)
            yield node.op.name


@functools.cache
def graphs():
    """Each sample with its graph, and a few with their derivatives' graphs too."""
    found = [(SAMPLES[x], Loss(SAMPLES[x]).derivatives()) for x in WITH_MORE_UNDER_DERIVATIVES]
    for sample in SAMPLES.values():
        with suppress(UnsupportedError):  # Some compile only under a transformation.
            found.append((sample, capture(sample.function, *sample.arguments())))
    return found


def test_every_derivative_rule_has_a_sample():
    found = {name for sample, graph in graphs() if sample.order for name in reached(graph)}
    missing = (primitives_with("tangent", "adjoint") | set(slopes.SLOPES)) - found
    assert not missing


def test_every_batching_rule_has_a_sample():
    kinds = {type(node.op) for x, graph in graphs() if x.is_batched for node in graph.walk()}
    missing = primitives_with("batch") - {base.__name__ for kind in kinds for base in kind.__mro__}
    assert not missing


@pytest.mark.parametrize("name", WITH_MORE_UNDER_DERIVATIVES)
def test_batches_of_gradients_agree_with_a_loop(name):
    loss = Loss(SAMPLES[name])
    stacks = [*map(np.stack, zip(loss.point, loss.sample.arguments(1)))]

    def gradient(point):
        return grad(lambda x: loss.through(loss.sample.function, x))(point)

    found = runnable(capture(lambda stacks: vmap(gradient)(stacks), stacks))(*stacks)
    alone = runnable(capture(gradient, loss.point))
    for got, *wanted in zip(found, *(alone(*item) for item in zip(*stacks)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-10)

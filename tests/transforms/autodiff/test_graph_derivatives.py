"""Both modes, and their compositions, against central differences."""

from itertools import count

import numpy as np
import pytest
from fuzz.random_graphs import random_program
from support.graphs import Builder, index_map, names

from tenfuse import ops
from tenfuse.backends.python import to_function
from tenfuse.driver.pipeline import optimise, tidy
from tenfuse.errors import UnsupportedError
from tenfuse.ir.open_arrays import OPEN
from tenfuse.ir.sizes import Symbol
from tenfuse.ir.verify import verify
from tenfuse.transforms.autodiff import jvp, vjp

SERIALS = count()
F32, F64, I64 = map(np.dtype, ("f4", "f8", "i8"))


def new_symbol(low, high):
    return Symbol(f"d{next(SERIALS)}", low, high)


def run(graph, *arguments):
    verify(graph)
    return to_function(optimise(graph))(*arguments)


def inner(arrays, others):
    return sum(np.sum(a * b) for a, b in zip(arrays, others, strict=True))


def check(graph, *arguments, order=1, checkpoint=False):
    generator, wrt, n = np.random.default_rng(0), range(len(arguments)), len(graph.results)
    steps = [generator.normal(size=value.shape) for value in graph.parameters]
    seeds = [generator.normal(size=value.shape) for value in graph.results]
    function = to_function(graph)
    above, below = (
        inner(function(*(a + h * step for a, step in zip(arguments, steps))), seeds)
        for h in (1e-6, -1e-6)
    )
    forward = inner(run(jvp(graph, wrt, new_symbol), *arguments, *steps)[n:], seeds)
    assert forward == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-7)
    reverse = vjp(graph, wrt, new_symbol, checkpoint)
    assert inner(run(reverse, *arguments, *seeds)[n:], steps) == pytest.approx(forward, rel=1e-9)
    if order > 1:
        check(tidy(reverse), *arguments, *seeds, order=order - 1)


def tapes(graph):
    """The shapes of the tapes that the gradient fills."""
    nodes = optimise(vjp(graph, range(len(graph.parameters)), new_symbol)).walk()
    return [node.outputs[0].shape for node in nodes if isinstance(node.op, ops.Empty)]


def test_a_scatter_that_divides():
    """No NumPy function gives this primitive, so it has no place in the table of samples."""
    b = Builder()
    x, op = b.parameter((3, 4)), ops.Scatter(index_map((3,), lambda i: [i, 1]), "divide")
    y = b(op, x, b.view(x, (2, 2), lambda i, j: [i, j + 2]), b.constant([[2, 0], [2, 2]]))
    check(b.returning(b("sin", y)), np.random.default_rng(1).normal(size=(3, 4)), order=2)


def test_a_cast_returns_the_adjoint_to_its_dtype():
    b = Builder()
    graph = b.returning(b(ops.Cast(F64), b.parameter(dtype=F32)))
    adjoint = run(vjp(graph, [0], new_symbol), np.float32(1), 0.5)[1]
    tangent = run(jvp(graph, [0], new_symbol), np.float32(1), np.float32(0.5))[1]
    assert (adjoint, adjoint.dtype, tangent, tangent.dtype) == (0.5, F32, 0.5, F64)


@pytest.mark.parametrize("seed", range(45))
def test_random_programs(seed, monkeypatch):
    monkeypatch.setattr("tenfuse.transforms.autodiff.preparation.MAX_UNCHECKPOINTED_TRIPS", 1)
    graph, arguments = random_program(seed, smooth=True)
    graph.results, graph.writes = [*graph.results, *graph.writes.values()], {}
    check(tidy(graph), *arguments, order=1 + (seed % 5 == 0), checkpoint=seed % 3 == 0)


def test_a_zero_adjoint_wins_and_still_has_a_derivative():
    b = Builder()
    gradient = vjp(b.returning(b("sqrt", b.parameter((2,)))), [0], new_symbol)
    assert run(gradient, np.array([0.0, -1.0]), np.zeros(2))[1].tolist() == [0, 0]
    along_seed = run(jvp(gradient, [1], new_symbol), np.full(2, 4.0), np.zeros(2), np.ones(2))
    assert along_seed[-1].tolist() == [0.25, 0.25]


@pytest.mark.parametrize("transform", [jvp, vjp])
@pytest.mark.parametrize("name", ["gamma", "bitcast"])
def test_no_derivative_is_an_error_that_says_where(transform, name):
    b = Builder()
    x = b.parameter()
    bits = b(ops.Bitcast(F64), b("add", b(ops.Bitcast(I64), x), 1))
    host = b(ops.HostCall("gamma", None, (x.type,)), x)
    with pytest.raises(UnsupportedError, match=f"{name}, used at model.py:7, has no"):
        transform(b.returning(host if name == "gamma" else bits), [0], new_symbol)


def test_the_adjoint_of_a_stencil_is_a_sum_of_shifted_arrays():
    b = Builder()
    x = b.parameter((10,))
    left, middle, right = (b.view(x, (8,), lambda i, k=k: [i + k]) for k in range(3))
    graph = b.returning(b("add", b("subtract", left, middle), right))
    gradient = optimise(vjp(graph, [0], new_symbol))
    stores = [node for node in gradient.nodes if isinstance(node.op, ops.Update)]
    assert len(stores) == 3 and len({store.inputs[0] for store in stores}) == 1
    assert not any(name.startswith("scatter") for name in names(gradient))


def test_a_linear_loop_needs_no_tape():
    b = Builder()
    graph = b.returning(*b.loop(9, [b.parameter((5,))], lambda _, x: [b("multiply", x, 0.9)]))
    assert tapes(graph) == []


def test_one_state_is_saved_rather_than_all_that_is_made_from_it():
    b = Builder()
    weights = b.parameter((5,))

    def step(_, x):
        return [b("multiply", b("sin", b("exp", x)), b("cos", b("multiply", x, weights)))]

    assert tapes(b.returning(*b.loop(9, [b.parameter((5,))], step))) == [(9, 5)]


def test_only_the_elements_that_were_read_are_saved():
    b = Builder()

    def row(i, a):
        def element(j, a):
            return [b.update(a, lambda: [i, j], b("sin", b.view(a, (), lambda: [j, i])))]

        return b.loop(3, [a], element)

    graph = b.returning(*b.loop(20, [b.parameter((20, 20))], row))
    assert tapes(graph) == [(20, 3)]
    check(graph, np.random.default_rng(0).normal(size=(20, 20)))


def test_only_the_overwritten_part_is_saved_of_an_array_that_is_read_whole():
    b = Builder()

    def step(i, x):
        return [b.update(x, lambda: [i], b.sum(b("sin", x)))]

    graph = b.returning(*b.loop(6, [b.parameter((6,))], step))
    assert tapes(graph) == [(6,)]
    check(graph, np.linspace(0, 1, 6), order=2)


def test_the_tape_of_a_while_loop_is_open_and_needs_no_trial_run():
    b = Builder()

    def step(_, x):
        x = b("sin", x)
        return [b("greater", x, 0.1), x]

    graph = b.returning(*b.loop(None, [b.parameter()], step, b.constant(True)))
    assert tapes(graph) == [(OPEN,)]
    gradient = optimise(vjp(graph, [0], new_symbol))
    assert sum(isinstance(node.op, ops.Loop) for node in gradient.walk()) == 2
    check(graph, 1.0, order=3)
    check(graph, 1.0, checkpoint=True)

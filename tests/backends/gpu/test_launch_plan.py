"""Loops, branches, checks and host calls, and what the host has to do for them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.gpu_checks import commands_of, engine_for
from support.graphs import Builder, interpret

from tenfuse import ops
from tenfuse.driver.compiler import compile_graph
from tenfuse.ir.graph import ArrayType
from tenfuse.runtime.cuda import CudaExecutor, plan, timing

LARGE = 1100  # Takes more than one block.


def agreeing_engine(graph, *arguments):
    """Runs it three times, since a stretch is launched, then recorded, then replayed."""
    engine = compile_graph(graph)
    for scale in (1, 2, 3):
        given = [np.array(argument * scale) for argument in arguments]
        expected = interpret(graph, *given)
        for got, want in zip([*engine.run(*given), *given], expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)
    return engine


def rolled(b, x):
    (length,) = x.shape
    return b.view(x, x.shape, lambda i: [(i + 1) % length])


def counted(b, counter):
    return b(ops.Cast(np.dtype(float)), b(ops.Iota((), counter)))


def stirring(length):
    b = Builder()

    def step(counter, x):
        return [b("add", b("subtract", x, rolled(b, x)), counted(b, counter))]

    return b.returning(*b.loop(5, [b.parameter((length,))], step))


def test_a_small_loop_is_one_launch():
    engine = agreeing_engine(stirring(100), np.arange(100.0) ** 2)
    assert len(commands_of(engine, plan.Launch)) == 1 and not commands_of(engine, plan.LaunchLoop)


def test_a_counted_loop_is_one_graph():
    engine = agreeing_engine(stirring(LARGE), np.arange(float(LARGE)) ** 2)
    assert commands_of(engine, plan.SwapSlots)
    (replay,) = commands_of(engine, plan.Replay)
    assert any(isinstance(step, plan.LaunchLoop) for step in replay.body)


@pytest.mark.parametrize("trips", [4, 5])
def test_a_swapped_argument_ends_in_its_own_memory(trips):
    b = Builder()
    x = b.parameter((LARGE,))
    (b.graph.writes[x],) = b.loop(trips, [x], lambda _, x: [b("subtract", x, rolled(b, x))])
    assert commands_of(agreeing_engine(b.graph, np.arange(float(LARGE)) ** 3), plan.SwapSlots)


@pytest.mark.parametrize("length", [10, LARGE])
def test_a_while_loop_around_a_branch(length):
    b = Builder()

    def step(counter, x):
        arms = (lambda: [b("multiply", x, 1.5)]), (lambda: [b("add", rolled(b, x), x)])
        (x,) = b.branch(b("less", b.sum(x), 4.0 * length), *arms)
        return [b("less", b.sum(x), 20.0 * length), x]

    graph = b.returning(*b.loop(None, [b.parameter((length,))], step, b.constant(True)))
    engine = agreeing_engine(graph, np.linspace(1, 2, length))
    assert bool(commands_of(engine, plan.LaunchBranch)) == (length == LARGE)


@pytest.mark.parametrize("length", [10, LARGE])
def test_nothing_is_written_after_a_failed_check(length):
    b = Builder()
    x, limit = b.parameter((length,)), b.parameter()

    def step(counter, x):
        b(ops.Check(ValueError, "{} is too much"), b("less", b.sum(x), limit), b.sum(x))
        return [b("add", x, 1.0)]

    (b.graph.writes[x],) = b.loop(5, [x], step)
    engine = compile_graph(b.graph)
    for _ in range(3):
        array = np.zeros(length)
        with pytest.raises(ValueError, match=f"^{3.0 * length} is too much"):
            engine.run(array, np.array(2.5 * length))
        assert (array == 3).all()
        engine.run(array, np.array(np.inf))
        assert (array == 8).all()


def test_a_wild_index_leaves_the_arguments_as_they_were():
    def program(x, at):
        y = x[at]
        x[...] = (y - y.max()).cumsum()[::-1]

    x, at = np.arange(float(LARGE)), np.full(LARGE, 2**40)
    engine = engine_for(program, x, at)
    with pytest.raises(IndexError):
        engine(x, at)
    np.testing.assert_array_equal(x, np.arange(LARGE))


def test_a_host_call_gets_views_with_run_time_sizes():
    b = Builder()
    x, n = b.parameter((6, 4)), b.bind(b.parameter((), np.int64), 0, 6)
    view = b.view(x, (n,), lambda i: [5 - i, 1])
    results = (ArrayType(x.dtype, (n,)), ArrayType(np.dtype(bool), ()))
    call = ops.HostCall("sort", lambda a: [np.sort(a), np.array(a.flags.writeable)], results)
    ordered, writeable = b.emit(call, view).outputs
    engine = compile_graph(b.returning(b("negative", ordered), writeable))
    array = np.arange(24.0).reshape(6, 4)
    assert [r.tolist() for r in engine.run(array, np.array(3))] == [[-13, -17, -21], False]
    assert engine.run(array, np.array(0))[0].shape == (0,)


def test_threads_share_an_unpickled_engine():
    engine = pickle.loads(pickle.dumps(compile_graph(stirring(LARGE))))
    inputs = np.random.default_rng(0).integers(0, 99, (8, LARGE)).astype(float)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(engine, inputs))
    np.testing.assert_array_equal(results, [engine(x) for x in inputs])


def two_branches(x, y):
    a, b = x - x.mean(0), y - y.mean(0)
    return abs(a).max(0) * abs(b).max(0)[::-1]


def test_independent_branches_overlap():
    x, y = (np.random.default_rng(0).normal(size=(rows, 1200)) for rows in (9, 7))
    engine = engine_for(two_branches, x, y)
    (overlap,) = commands_of(engine, plan.Overlap)
    assert overlap.needs.count([]) == 2
    for scale in (1, 2, 3):
        arguments = x * scale, y + scale
        np.testing.assert_allclose(engine(*arguments), two_branches(*arguments), atol=1e-13)


def test_a_stopwatch_times_the_phases_and_the_kernels():
    engine = compile_graph(stirring(LARGE))
    stopwatch = timing.Stopwatch(engine, [np.ones(LARGE)])
    for _ in range(3):
        assert min(stopwatch.run()) > 0
    _, tally = CudaExecutor(engine.program, (), None).timed(np.ones(LARGE))
    assert len(tally) == len(engine.kernels) and min(tally)[0] > 0
    assert 5 in [calls for _, calls in tally]

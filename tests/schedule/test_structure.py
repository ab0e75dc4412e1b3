"""What the scheduler makes of typical programs. Each is also checked against NumPy."""

import math

import numpy as np
import pytest

import tenfuse
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import optimise, pipeline_for
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.expressions import Apply
from tenfuse.loopir.statements import For, Kind, Nest, ParallelFor, SwapBuffers, users_of, walk


class Scheduled:
    def __init__(self, function, *shapes):
        def arguments():
            rng = np.random.default_rng(0)
            return [rng.uniform(0.5, 1.5, shape) for shape in shapes]

        eager, compiled = arguments(), arguments()
        fast = tenfuse.jit(function, strict=True)
        want, got = function(*eager), fast(*compiled)
        for ours, theirs in zip([got, *compiled], [want, *eager]):
            if theirs is not None:
                np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12)
        self.kernels = fast.engine(*compiled).kernels
        graph = optimise(tenfuse.capture(function, *arguments()))
        self.program = pipeline_for("cpu", "x86-64-v4").schedule(Request(graph, None), graph)

    def steps(self, kind):
        return [step for step in walk(self.program.body) if isinstance(step, kind)]

    def temporaries(self, space):
        return [b.shape for b in users_of(self.program.body) if b.space is space and b.shape]

    def count(self, function):
        scalars = [scalar for nest in self.steps(Nest) for scalar in nest.scalars]
        return sum(isinstance(s, Apply) and s.function == function for s in scalars)


def test_cheap_producers_are_inlined():
    def f(x):
        doubled = 2 * x
        return doubled[1:] + doubled[:-1]

    scheduled = Scheduled(f, (400, 300))
    assert len(scheduled.steps(Nest)) == 1
    assert scheduled.program.shared_bytes == scheduled.program.private_bytes == 0


def test_a_costly_producer_slides_and_runs_once():
    def f(x):
        t = np.tanh(x)
        return t[2:, 1:] + t[1:-1, :-1] + t[:-2, 1:]

    scheduled = Scheduled(f, (300, 2000))
    assert scheduled.count("tanh") == len(scheduled.kernels) == 1
    assert scheduled.temporaries(Space.PRIVATE) == [(3, 2000)]
    assert scheduled.temporaries(Space.SHARED) == []


def test_short_rows_slide_in_blocks():
    def f(x):
        t = np.exp(x)
        return t[1:] - t[:-1]

    scheduled = Scheduled(f, (100_003,))
    ((length,),) = scheduled.temporaries(Space.PRIVATE)
    assert 512 < length < 5000 and scheduled.temporaries(Space.SHARED) == []


def test_siblings_with_different_boxes_share_one_body():
    def f(x, a, b):
        t = np.tanh(x)
        a[1:-2, 2:-2] = t[1:-2, 2:-2] + 1
        b[2:-2, 1:-2, :, 0] = t[2:-2, 1:-2] * 2
        b[2:-2, 1:-2, 1:, 1] = t[2:-2, 1:-2, 1:] * 3

    scheduled = Scheduled(f, (40, 50, 26), (40, 50, 26), (40, 50, 26, 2))
    assert len(scheduled.steps(Nest)) == scheduled.count("tanh") == 1
    assert scheduled.program.shared_bytes == scheduled.program.private_bytes == 0


def test_an_update_costs_its_slice():
    def f(a):
        a[5, 3:9] += a[7, 3:9]

    scheduled = Scheduled(f, (500, 500))
    assert [nest.extents for nest in scheduled.steps(Nest)] == [(6,)]


def test_an_overlapping_update_copies_only_its_slice():
    def f(a):
        a[5, 1:] = a[5, :-1]

    assert Scheduled(f, (500, 500)).temporaries(Space.SHARED) == [(499,)]


def test_softmax_is_one_pass_with_no_full_temporary():
    def f(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    scheduled = Scheduled(f, (3, 4, 200, 300))
    assert scheduled.count("exp") == len(scheduled.kernels) == 1
    assert scheduled.program.shared_bytes == 0 and scheduled.program.private_bytes < 40_000


def test_a_reduction_takes_in_its_producer():
    def f(x, y):
        return np.sum(np.sqrt(x) * y), np.sum(x - y)

    scheduled = Scheduled(f, (1000, 700), (1000, 700))
    assert len(scheduled.steps(ParallelFor)) == 1 and scheduled.program.shared_bytes < 10_000


def test_temporaries_that_are_not_alive_together_share_memory():
    def f(x):
        for _ in range(4):
            x = np.tanh(x)
            x = x + x.T + x[::-1]
        return x

    assert Scheduled(f, (300, 300)).program.shared_bytes < 3.1 * 300 * 300 * 8


def test_independent_scalar_loops_become_one_nest():
    def f(a, b):
        for j in range(1, 299):
            for i in range(400):
                if a[i, j] > 1:
                    b[i, j] = a[i, j - 1] + a[i, j + 1]

    scheduled = Scheduled(f, (400, 300), (400, 300))
    (sweep,) = scheduled.program.body
    assert [nest.extents for nest in sweep.nests] == [(400, 298)]


def test_independent_rows_of_a_recurrence_are_threaded():
    def f(a):
        for i in range(300):
            for j in range(1, i):
                a[i, j] += 0.5 * a[i, j - 1]

    (sweep,) = Scheduled(f, (300, 300)).program.body
    assert isinstance(sweep, ParallelFor)


@pytest.mark.parametrize("offset", [-1, 1])
def test_dependent_trips_stay_in_order(offset):
    def f(a):
        for i in range(1, 399):
            for j in range(1, 299):
                a[i, j] = 0.5 * (a[i + offset, j + 1] + a[i, j])

    scheduled = Scheduled(f, (400, 300))
    assert isinstance(scheduled.program.body[0], For)


@pytest.mark.parametrize("steps", [40, 41])
def test_a_stencil_in_place_in_a_loop_swaps_buffers(steps):
    def f(p):
        for _ in range(steps):
            p[1:-1, 1:-1] = 0.25 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2])

    scheduled = Scheduled(f, (30, 40))
    (loop,) = scheduled.steps(For)
    inside = list(walk(loop.body))
    assert sum(isinstance(step, SwapBuffers) for step in inside) == 1
    assert [s.kind for s in inside if isinstance(s, Nest) and s.extents] == [Kind.MAP]


def roots(x, out):
    for i in range(len(x)):
        out[i] = math.sqrt(x[i])


def test_a_loop_with_checks_is_vectorised_and_still_fails_at_the_right_trip():
    scheduled = Scheduled(roots, (50_000,), (50_000,))
    assert any(nest.extents == (50_000,) for s in scheduled.steps(ParallelFor) for nest in s.nests)
    x, out = np.full(50_000, 4.0), np.zeros(50_000)
    x[777] = -1
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        tenfuse.jit(roots, strict=True)(x, out)
    assert out.tolist() == [2] * 777 + [0] * 49_223


def test_a_threaded_loop_reports_its_earliest_failure():
    def f(table, picks):
        totals = np.zeros(len(picks))
        for i in range(len(picks)):
            for j in range(picks.shape[1]):
                totals[i] += table[picks[i, j]]
        return totals

    fast, picks = tenfuse.jit(f, strict=True), np.ones((400, 300), dtype=int)
    assert fast(np.arange(5.0), picks).tolist() == [300] * 400
    picks[390, 0], picks[190, 7] = 9, 6
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        fast(np.arange(5.0), picks)


def test_a_flattened_computation_is_walked_in_rows():
    def f(x, scale):
        return (x * scale).flatten()[1:] + 1

    scheduled = Scheduled(f, (500, 26), (26,))
    assert not any("%" in str(size) for nest in scheduled.steps(Nest) for size in nest.integers)


def test_a_short_sum_with_a_distant_limit_does_not_walk_a_whole_chunk():
    def f(x, share):
        return x[: int(10 * share[0])].sum()

    sums = [nest for nest in Scheduled(f, (100_000,), (1,)).steps(Nest) if nest.along]
    assert len(sums) == 2 and not any(isinstance(nest.extents[-1], int) for nest in sums)


def test_stores_with_edges_to_main_memory_leave_the_edges_alone():
    def f(a, b):
        for corner in range(4):
            a[:, 1:, corner] = np.tanh(b[:, 1:] * corner - b[:, :-1])

    Scheduled(f, (6000, 26, 4), (6000, 26))


@pytest.mark.parametrize(("side", "sweeps"), [(120, 2), (20, 0)])
def test_threads_copy_back_what_threads_computed(side, sweeps):
    def f(p):
        for _ in range(30):
            p[1:-1, 1:-1] = (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]) / 4.1
            p[:, 0] = p[:, 1]
            p[0] = p[1]

    assert len(Scheduled(f, (side, side)).steps(ParallelFor)) == sweeps


@pytest.mark.parametrize("total", [np.sum, np.max, np.argmax])
def test_rows_computed_again_leave_a_second_total_alone(total):
    def f(x, y):
        passing, lasting = total(x * y, axis=1), total(x * x, axis=1)
        return passing[2:] - passing[:-2], lasting

    x, y = np.random.default_rng(0).integers(1, 99, (2, 40_000, 8)).astype(float)
    for got, want in zip(tenfuse.jit(f, strict=True)(x, y), f(x, y), strict=True):
        np.testing.assert_array_equal(got, want)

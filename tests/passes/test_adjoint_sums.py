"""Adjoint stencils: one pass for each array, with boundary conditions as small stores in place."""

import numpy as np
from support.finite_differences import close
from support.overrides import overriding
from support.schedules import Scheduled

import tenfuse
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import optimise, pipeline_for
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import For, Kind, Nest, ParallelFor, SwapBuffers, walk

SHAPE = (40, 30)


def loops_of_gradient(loss, *arguments):
    """The statements of the forward loop and of its reverse, once the gradient has been checked."""
    slope, rng = tenfuse.grad(loss, range(len(arguments))), np.random.default_rng(0)
    directions = [rng.normal(size=x.shape) for x in arguments]
    ahead, behind = (
        loss(*(x + step * d for x, d in zip(arguments, directions))) for step in (1e-6, -1e-6)
    )
    close(sum(map(np.vdot, slope(*arguments), directions)), (ahead - behind) / 2e-6)
    graph = optimise(tenfuse.capture(slope, *arguments))
    program = pipeline_for("cpu", "x86-64-v3").schedule(Request(graph, None), graph)
    return [list(walk(stmt.body)) for stmt in program.body if isinstance(stmt, For)]


def passes(stmts):
    return [s for s in stmts if isinstance(s, Nest) and 2 * s.points > np.prod(SHAPE)]


def fields(count):
    return list(np.random.default_rng(1).uniform(0, 1, (count, *SHAPE)))


def test_a_step_and_its_tape_are_one_pass_and_totals_stay_in_place():
    def loss(u, k):
        u = u.copy()
        for _ in range(20):
            curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            u[1:-1, 1:-1] += 0.1 * k[1:-1, 1:-1] * curvature
        return np.sum(u * u)

    forward, reverse = loops_of_gradient(loss, *fields(2))
    assert (len(passes(forward)), len(passes(reverse))) == (1, 2)
    assert not any(isinstance(stmt, SwapBuffers) for stmt in reverse)


def test_boundary_conditions_take_no_pass_over_the_array():
    def loss(p):
        p = p.copy()
        for _ in range(20):
            p[1:-1, 1:-1] = 0.25 * (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1])
            p[:, -1] = p[:, -2]
            p[0] = p[1]
            p[:, 0] = p[:, 1]
            p[-1] = 0
        return np.sum(p * p)

    _, reverse = loops_of_gradient(loss, *fields(1))
    assert len(passes(reverse)) == 2  # One scales the adjoint, and one gathers it.


def test_rolls_and_the_sums_for_scalars_share_the_passes_of_the_stencil():
    def loss(u, rates):
        for _ in range(20):
            around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
            u = u + rates[0] * (around - 4 * u) - rates[1] * u
        return np.sum(u * u)

    _, reverse = loops_of_gradient(loss, *fields(1), np.array([0.1, 0.01]))
    assert [nest.kind for nest in passes(reverse)] == [Kind.MAP]


def test_tapes_too_large_for_the_cache_have_aligned_rows_that_stream():
    def loss(u, k):
        u = u.copy()
        for _ in range(20):
            u[1:-1, 1:-2] += k[1:-1, 1:-2] * (u[2:, 1:-2] + u[1:-1, :-3] - 2 * u[1:-1, 3:])
        return np.sum(u * u)

    with overriding("caches.min_streamed_bytes=1 caches.min_tape_row=1"):
        forward, _ = loops_of_gradient(loss, *(0.1 * field for field in fields(2)))
    (tape,) = [store for nest in passes(forward) for store in nest.stores if store.streamed]
    assert (tape.buffer.shape, tape.streamed) == ((20, 38, 32), range(1, 28))


def test_two_fields_advance_in_one_pass():
    def loss(u, v):
        for _ in range(20):
            u, v = 0.5 * (np.roll(u, 1, 0) + v), 0.5 * (np.roll(v, 1, 1) - u)
        return np.sum(u * v)

    forward, _ = loops_of_gradient(loss, *fields(2))
    assert len(passes(forward)) == 1


def test_a_source_and_receivers_take_no_pass_over_a_wave():
    def loss(speed, u):
        before, heard = u, np.zeros((20, 8))
        for t in range(20):
            curvature = np.pad(u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1], 1)
            before, u = u, 2 * u - before + 0.1 * speed * curvature
            u[5, 7] += 1
            heard[t] = u[2, ::4]
        return np.sum(heard * heard)

    forward, reverse = loops_of_gradient(loss, *fields(2))
    assert len(passes(forward)) == 1
    assert len(passes(reverse)) <= 2


def test_a_flux_slides_along_a_large_array():
    def diffuse(u):
        for _ in range(20):
            flux = np.tanh(u)
            u[1:-1] += 0.1 * (flux[2:] + flux[:-2])

    scheduled = Scheduled(diffuse, (200, 100))
    assert len(scheduled.stmts(ParallelFor)) == 2  # The other moves the argument back.
    assert scheduled.temporaries(Space.PRIVATE)


def test_a_sum_in_the_program_keeps_its_order():
    slope = tenfuse.grad(lambda x: np.sum(x[1:] * x[:-1]) + x[0] * x[1])

    def swamped(x, large):
        return slope(x) + large - large

    x, large = np.linspace(1, 2, 40), np.full(40, 1e30)
    np.testing.assert_array_equal(tenfuse.jit(swamped, strict=True)(x, large), np.zeros(40))


def test_a_sum_is_not_stored_into_a_version_that_another_sum_has_absorbed():
    def loss(u):
        total = 0.0
        for _ in range(20):
            total += np.sum(np.cos(u[1:]))
            u = -u
            total += np.sum(np.sin(u))
            total += np.sum(np.sin(u[1:]))
        return total + np.sum(u**3)

    loops_of_gradient(loss, *fields(1))

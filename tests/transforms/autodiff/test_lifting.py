"""Loops that are lifted before they are reversed, against the reverse of the loop itself."""

import numpy as np
import pytest

import tenfuse
from tenfuse import Dim, grad, jvp, value_and_grad
from tenfuse.backends.python import to_function
from tenfuse.driver.pipeline import optimise
from tenfuse.ops import Branch, Loop, Scatter
from tenfuse.transforms.autodiff.lifting import keeping_loops

N = 24


def triangular_dots(a, b):
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    return b


def half_of_a_gram(a, b):
    for i in range(len(b)):
        b[i:, i] = b[i, i:] = a[:, i] @ a[:, i:] / 3
    return b


def above_the_diagonal(a, b):
    for i in range(len(b) - 1):
        b[i, i + 1 :] = a[i + 1 :] @ a[i]
    return b


def below_the_diagonal(a, b):
    for i in range(1, len(b)):
        for j in range(i):
            b[i, j] = np.dot(a[:, i], a[:, j])
    return b


def rank_one_updates(a, b):
    for i in range(len(b)):
        b[i, : i + 1] *= 0.5
        for k in range(a.shape[1]):
            b[i, : i + 1] -= a[i, k] * a[: i + 1, k] + 2 * a[k, i] * a[: i + 1, k]
    return b


def windows(a, b):
    for i in range(len(a) - 2):
        for j in range(len(a) - 4):
            b[i, j] = np.sum(a[i : i + 3, j : j + 5 : 2][::-1] * a[:3, :3])
    return b


def pooling(a, b):
    for i in range(len(a) // 2):
        for j in range(len(a) // 2):
            b[i, j] = np.max(np.round(a[2 * i : 2 * i + 2, 2 * j : 2 * j + 2]) * a[0, 0])
    return b


def forces(a, b):
    for i in range(len(a)):
        for j in range(len(a)):
            if i != j:
                gap = a[j, :3] - a[i, :3]
                b[i, :3] += gap / np.sqrt(np.sum(gap * gap))
    return b


def energy(a, b):
    total = 0.0
    for i in range(len(a)):
        for j in range(i):
            if a[i, j] > 0:
                total += np.log(a[i, j]) * b[j, i]
            else:
                total -= a[i - 1, j]
    return total


def lags(a, b):
    for i in range(len(a)):
        b[0, i] = np.sum(a[:, i:] * a[::-1, : len(a) - i])
    return b


def recurrence(a, b):
    for i in range(1, len(b)):
        b[i] += a[i, :i] @ b[:i] / len(b)
    return b


def running_total(a, b):
    total = 0.0
    for i in range(len(b)):
        total += np.sum(a[i])
        b[i] *= total
    return b


TRIANGLES = [triangular_dots, half_of_a_gram, above_the_diagonal, below_the_diagonal]
LIFTED = [*TRIANGLES, rank_one_updates, windows, pooling, forces, energy, lags]


def loss_of(program):
    return lambda a, b: np.sum(np.sin(program(a, b) / 8))


def arrays(n=N):
    return list(np.random.default_rng(0).normal(size=(2, n, n)))


def graph_of(function, *arguments):
    return optimise(tenfuse.capture(function, *arguments))


def run(graph, *arguments):
    return to_function(graph)(*(x.copy() for x in arguments))


def count(graph, kind):
    return sum(isinstance(node.op, kind) for node in graph.walk())


def with_and_without_lifting(function):
    with keeping_loops():
        kept = graph_of(function, *arrays())
    return graph_of(function, *arrays()), kept


@pytest.mark.parametrize("program", LIFTED)
def test_the_reverse_has_no_loop_and_no_scatter(program):
    lifted, kept = with_and_without_lifting(grad(loss_of(program), (0, 1)))
    assert count(lifted, Loop) <= count(graph_of(program, *arrays()), Loop) < count(kept, Loop)
    assert not count(lifted, Scatter) or program in (energy, lags)  # Those wrap round, or skew.
    np.testing.assert_allclose(run(lifted, *arrays()), run(kept, *arrays()), 1e-10, 1e-12)


@pytest.mark.parametrize("program", [recurrence, running_total])
def test_trips_that_depend_on_each_other_stay(program):
    lifted, kept = with_and_without_lifting(grad(loss_of(program), (0, 1)))
    assert count(lifted, Loop) == count(kept, Loop)


@pytest.mark.parametrize("program", [triangular_dots, rank_one_updates])
@pytest.mark.parametrize("poison", [np.inf, np.nan])
def test_infinities_and_nans_spread_only_as_in_the_loop(program, poison):
    lifted, kept = with_and_without_lifting(value_and_grad(loss_of(program), (0, 1)))
    for which, place in [(0, (2, 20)), (0, (20, 2)), (1, (1, 5)), (1, (20, 5))]:
        arguments = arrays()
        arguments[which][place] = poison
        for got, want in zip(run(lifted, *arguments), run(kept, *arguments), strict=True):
            np.testing.assert_allclose(got, want, 1e-10, 1e-12)


def test_a_sum_that_is_a_loop_keeps_its_order():
    def total(x):
        s = np.float32(0)
        for i in range(len(x)):
            s += x[i] * x[i]
        return s

    x = np.float32([1e4, *np.ones(999)])
    value, slope = value_and_grad(total)(x)
    assert value == total(x) != np.sum(x * x)
    np.testing.assert_array_equal(slope, 2 * x)
    assert not count(graph_of(grad(total), x), Loop)


def test_indices_from_data_are_still_checked():
    def misfit(levels, groups, y):
        total = 0.0
        for i in range(len(y)):
            total += (y[i] - levels[groups[i]]) ** 2
        return total

    levels, groups, y = np.arange(5.0), np.arange(300) % 7 - 2, np.ones(300)
    slope, want = grad(misfit), np.zeros(5)
    np.add.at(want, groups, 2 * (levels[groups] - y))
    np.testing.assert_allclose(slope(levels, groups, y), want)
    assert count(graph_of(slope, levels, groups, y), Loop) == 1
    with pytest.raises(IndexError):
        slope(levels, groups + 1, y)


@pytest.mark.parametrize("program", [triangular_dots, forces])
def test_second_derivatives(program):
    def curvature(a, b):
        slope = grad(loss_of(program))
        twice = grad(lambda a: np.sum(slope(a, b) * b))(a)
        return twice, jvp(lambda a: slope(a, b), (a,), (b,))[1]

    lifted, kept = (run(graph, *arrays()) for graph in with_and_without_lifting(curvature))
    np.testing.assert_allclose(lifted, [kept[0]] * 2, 1e-8, 1e-10)


def test_one_engine_serves_any_size():
    slope, n = grad(loss_of(triangular_dots), (0, 1)), Dim("n", 0, typical=N)
    engine = tenfuse.build(lambda a, b: slope(a, b), *[tenfuse.fake((n, n), np.float64)] * 2)
    for size in (0, 1, 2, 31):
        with keeping_loops():
            want = run(graph_of(slope, *arrays(size)), *arrays(size)) if size else arrays(0)
        np.testing.assert_allclose(engine(*arrays(size)), want, 1e-10, 1e-12)


def test_no_array_of_pairs_is_made_if_their_number_may_grow():
    def total(x):
        s = 0.0
        for i in range(len(x)):
            for j in range(len(x)):
                s += np.sin(x[i] - x[j] / 2)
        return s

    assert not count(graph_of(grad(total), np.ones(N)), Loop)
    assert count(graph_of(grad(total), tenfuse.fake((Dim("n", typical=N),), np.float64)), Loop)


@pytest.mark.parametrize("program", TRIANGLES)
def test_a_forward_run_makes_one_product_of_a_triangle(program):
    compiled = tenfuse.jit(program, strict=True)
    assert not count(graph_of(program, *arrays()), Loop)
    for poison in (0, np.inf):
        (a, b), (c, d) = ours, theirs = arrays(), arrays()
        a[3, 9] = b[3, 9] = c[3, 9] = d[3, 9] = poison
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(compiled(*ours), program(*theirs), 1e-10, 1e-12)


@pytest.mark.parametrize(
    "gram", [lambda a: a.T @ a, lambda a: np.sum(a[:, None] * a[None], axis=2), lambda a: a @ a]
)
def test_a_gram_matrix_is_reversed_with_one_product(gram):
    def loss(a, b):
        return np.sum(np.sin(gram(a)) * b)

    def derivatives(a, b):
        slope = grad(loss)
        return slope(a, b), grad(lambda a: np.sum(slope(a, b) * b))(a)

    (a, b), step = arrays(), 1e-6
    graph = graph_of(derivatives, a, b)
    (slope, curvature), ends = run(graph, a, b), (a + step * b, a - step * b)
    np.testing.assert_allclose(
        np.vdot(slope, b), -np.diff([loss(x, b) for x in ends]) / 2 / step, 1e-6
    )
    ahead, behind = (run(graph, x, b)[0] for x in ends)
    np.testing.assert_allclose(curvature, (ahead - behind) / 2 / step, 1e-5, 1e-5)
    is_symmetric = np.allclose(gram(a), gram(a).T)
    assert count(graph_of(grad(loss), a, b), Branch) == (1 if is_symmetric else 2)


def test_the_source_keeps_the_loops():
    assert "in reversed(range(" in grad(loss_of(windows)).source(*arrays())

"""Smooth functions whose parts are not: powers of roots at zero, and data that is left out."""

import itertools

import numpy as np
import pytest
from numpy.linalg import norm
from support.finite_differences import close, differences

from tenfuse import grad, jit, jvp, value_and_grad

V = np.array([0.8, -0.5, 1.1, 0.6, -1.4, 0.3])
POINTS = [np.zeros(6), np.array([0, 0, 0.4, -0.3, 0, 1.2])]
TWO, HALF = 2.0, 0.5  # Run-time values, as all floats from outside are.


def rows(x):
    return x.reshape(3, 2)


def squares(x):
    return (rows(x) ** 2).sum(1)


def stored_in_a_loop(x):
    lengths = np.empty(30)
    for i in range(30):
        lengths[i] = norm(rows(x)[i % 3])
    return lengths[:3] ** 2


def chosen_by_a_branch(x):
    length = norm(x[:2]) if x[5] < 1 else abs(x[0])
    return length * length


def added_in_a_loop(x):
    total = 0.0
    for i in range(60):
        r = np.hypot(x[i % 6], x[(i + 1) % 6])
        total += np.exp(-r * r / 2)
    return total


# Each with the same function in a form that has no root.
POWERS = {
    "cbrt": (lambda x: np.cbrt(x) ** 3, lambda x: x),
    "cbrt as a product": (lambda x: 4 * (r := np.cbrt(x)) * r * r, lambda x: 4 * x),
    "cbrt to the sixth": (lambda x: (np.cbrt(x) / 2) ** 6, lambda x: x * x / 64),
    "cbrt negated": (lambda x: (-np.cbrt(x))[::-1] ** 3, lambda x: -x[::-1]),
    "sqrt": (lambda x: np.sqrt(x[[0, 2]]) ** 2, lambda x: x[[0, 2]]),
    "sqrt to the fourth": (lambda x: np.sqrt(x[4:]) ** 4, lambda x: x[4:] ** 2),
    "sqrt of sqrt": (lambda x: np.sqrt(np.sqrt(x[4:])) ** 4, lambda x: x[4:]),
    "a third": (lambda x: (x[4:] ** (1 / 3)) ** 3, lambda x: x[4:]),
    "a run-time half": (lambda x: (squares(x) ** HALF) ** 2, squares),
    "norm": (lambda x: norm(x) ** 2, lambda x: x @ x),
    "norm to the fourth": (lambda x: norm(x) ** 4, lambda x: (x @ x) ** 2),
    "a run-time two": (lambda x: norm(x) ** TWO + abs(x) ** TWO, lambda x: x @ x + x * x),
    "an odd power": (lambda x: x[0] * (r := norm(x)) * r * r, lambda x: x[0] * (x @ x) ** 1.5),
    "abs": (lambda x: abs(x) ** 2, lambda x: x * x),
    "abs of complex": (lambda x: abs(x[::2] + 1j * x[1::2]) ** 2, squares),
    "a spectrum": (lambda x: (abs(np.fft.fft(x)) ** 2).sum(), lambda x: 6 * x @ x),
    "hypot": (lambda x: np.hypot(x[::2], x[1::2]) ** 2, squares),
    "square": (lambda x: np.square(norm(rows(x), axis=1)), squares),
    "keepdims": (lambda x: norm(rows(x), axis=1, keepdims=True).T[0] ** 2, squares),
    "scaled": (lambda x: (3 * norm(rows(x), axis=1) / TWO) ** 2, lambda x: 2.25 * squares(x)),
    "dotted": (lambda x: (r := norm(rows(x), axis=1)) @ r, lambda x: x @ x),
    "norm of norms": (lambda x: norm(norm(rows(x), axis=0)) ** 2, lambda x: x @ x),
    "root of abs": (lambda x: np.sqrt((abs(x) ** 2).sum()) ** 2, lambda x: x @ x),
    "gathered": (lambda x: norm(rows(x), axis=1)[[2, 0, 0]] ** 2, lambda x: squares(x)[[2, 0, 0]]),
    "masked": (lambda x: norm(rows(x), axis=1)[V[:3] > 0] ** 2, lambda x: squares(x)[::2]),
    "joined": (lambda x: np.append(abs(x[:3]), x[3:]) ** 2, lambda x: x * x),
    "where": (lambda x: np.where(V > 0, abs(x), x) ** 2, lambda x: x * x),
    "nearest": (
        lambda x: norm(rows(x) - rows(V) * [[0], [9], [9]], axis=1).min() ** 2,
        lambda x: squares(x)[0],
    ),
    "clipped": (lambda x: np.clip(norm(rows(x), axis=1), 0, 9) ** 2, squares),
    "huber": (lambda x: np.minimum(abs(x), 1) ** 2, lambda x: np.minimum(x * x, 1)),
    "no rest length": (lambda x: (TWO - 2 - norm(x)) ** 2, lambda x: x @ x),
    "std": (lambda x: rows(x).std(1) ** 2, lambda x: rows(x).var(1)),
    "nanstd": (lambda x: np.nanstd(x) ** 2, np.var),
    "loop": (stored_in_a_loop, squares),
    "branch": (chosen_by_a_branch, lambda x: squares(x)[0] if x[5] < 1 else x[0] ** 2),
    "body": (added_in_a_loop, lambda x: 10 * np.exp(-(x * x + np.roll(x, 1) ** 2) / 2).sum()),
}


def second_derivatives(function, x):
    """Along V: forward over reverse, reverse over reverse, and reverse over forward."""
    return [
        jvp(grad(function), [x], [V])[1],
        grad(lambda x: grad(function)(x) @ V)(x),
        grad(lambda x: jvp(function, [x], [V])[1])(x),
    ]


@pytest.mark.parametrize("name", POWERS)
def test_a_power_of_a_root_has_its_true_derivatives(name):
    rooted, plain = POWERS[name]

    def function(x):
        return np.sum(np.sin(rooted(x) / 8 + 0.3))

    def reference(x):
        return np.sum(np.sin(plain(x) / 8 + 0.3))

    def everything(x):
        value, slope = value_and_grad(function)(x)
        return value, slope, jvp(function, [x], [V])[1], second_derivatives(function, x)

    compiled = jit(everything, strict=True)
    for x in POINTS:
        value, slope, tangent, curvatures = compiled(x)
        expected = differences(reference, x)
        close([value, *slope, tangent], [reference(x), *expected, expected @ V])
        above, below = (differences(reference, x + h * V) for h in (1e-3, -1e-3))
        np.testing.assert_allclose(curvatures, [(above - below) / 2e-3] * 3, 1e-3, 1e-5)


def test_a_ridge_penalty_at_zero():
    assert jvp(grad(lambda w: norm(w) ** 2), [np.zeros(2)], [np.ones(2)])[1].tolist() == [2, 2]


@pytest.mark.parametrize("exponent", [2.5, 3, 5])
def test_a_higher_power_of_a_norm_is_flat_at_zero(exponent):
    assert not np.any(second_derivatives(lambda x: norm(x) ** exponent, np.zeros(6)))
    assert jvp(lambda s: np.sqrt(s) ** exponent, [0.0], [1.0])[1] == 0


def test_an_infinite_slope_stays_infinite():
    for function in (np.sqrt, lambda x: np.sqrt(2 * x), lambda x: np.sqrt((x + 1) ** 2 - 1)):
        assert grad(function)(0.0) == np.inf


def expanding_window(x):
    total = 0.0
    for i in range(1, x.size + 1):
        total += np.std(x[:i])
    return total


def distances_in_loops(x):
    total = 0.0
    for i in range(36):
        square = 0.0
        for k in range(40):
            square += (x[(i + k) % 6] - x[(i // 6 + k) % 6]) ** 2
        total += square**0.5
    return total


def masked_deviation(x):
    mask = np.eye(6)[2]
    d = x - (mask * x).sum() / mask.sum()
    return np.sqrt((mask * d * d).sum() / mask.sum()) + x[0]


@pytest.mark.parametrize(
    "function",
    [
        expanding_window,
        distances_in_loops,
        masked_deviation,
        lambda x: np.sqrt(np.cov(np.full(4, x[0]))) + x[1],
        lambda x: np.std(np.full(4, x[0])) + x[:, None].std(1) @ x + x[1],
        lambda x: np.nanstd(x * [1, *[np.nan] * 5]) + x[1],
        lambda x: norm(rows(x)[:, None] - rows(x), axis=-1).sum(),
    ],
)
def test_the_deviation_of_equal_elements_is_flat(function):
    slope = grad(function)
    close(slope(V), differences(function, V))
    close(grad(lambda x: slope(x) @ V[::-1])(V), differences(slope, V) @ V[::-1])


def with_a_gap(*shape):
    data = np.random.default_rng(0).normal(size=shape)
    data[(2, *[1] * (len(shape) - 1))] = np.nan
    return data


def network(w, data):
    hidden = np.tanh(data @ np.outer(w, w))
    return np.nanmean(np.tanh(hidden @ np.outer(np.sin(w), w)) ** 2)


def masked_fit(w, data):
    errors = data @ w - 1
    return (errors[~np.isnan(errors)] ** 2).sum()


def in_a_loop(w, data):
    total = 0.0
    for row in data:
        total += np.nansum(np.sin(np.outer(w, w) @ row))
    return total


def systems(w, data):
    return data[:, :, None] * data[:, None] + np.diag(w * w + 1)


GAPS = {
    "fit": lambda w, data: np.nansum((data @ w - 1) ** 2),
    "on the right": lambda w, data: np.nansum((np.outer(w, w) @ data.T) ** 2),
    "infinite": lambda w, data: (e := np.where(np.isnan(data), np.inf, data) @ w)[
        np.isfinite(e)
    ].std(),
    "where": lambda w, data: np.where(np.isnan(data).any(1), 0, np.sin(data.dot(w))).sum(),
    "einsum": lambda w, data: np.nansum(np.einsum("ni,ij,nj->n", data, np.outer(w, w), data)),
    "batched": lambda w, data: np.nansum(np.sin(data.reshape(-1, 2, 3) @ rows(w))),
    "network": network,
    "masked": masked_fit,
    "loop": in_a_loop,
    "solve": lambda w, data: np.nansum(np.linalg.solve(np.outer(w, w) + np.eye(6), data.T) ** 2),
    "solve each": lambda w, data: np.nansum(np.linalg.solve(systems(w, data), w)),
    "inv": lambda w, data: np.nansum(np.linalg.inv(systems(w, data))),
    "det": lambda w, data: np.nanmean(np.linalg.det(systems(w, data))) / 100,
    "slogdet": lambda w, data: np.nansum(np.linalg.slogdet(systems(w, data))[1]),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("count", [4, 100])
@pytest.mark.parametrize("name", GAPS)
def test_rows_that_are_left_out_give_no_nan(name, count):
    data = with_a_gap(count, 6)

    def function(w):
        return GAPS[name](w, data) / count

    slope = grad(function)
    close(slope(V), differences(function, V))
    if count == 4:
        close(second_derivatives(function, V), [differences(slope, V) @ V] * 3)


def test_the_source_leaves_the_same_rows_out():
    slope, data, namespace = grad(network), with_a_gap(5, 6), {}
    exec(slope.source(V, data), namespace)
    close(namespace["grad_network"](V, data), slope(V, data))


@pytest.mark.parametrize("count", [4, 200])
def test_a_nan_that_is_used_still_shows(count):
    assert np.isnan(grad(lambda w, data: np.sin(data @ w).sum())(V, with_a_gap(count, 6))).all()


def leibniz(a):
    total = 0.0
    for order in itertools.permutations(range(a.shape[-1])):
        term = (-1) ** sum(i > j for i, j in itertools.combinations(order, 2))
        for row, column in enumerate(order):
            term = term * a[..., row, column]
        total = total + term
    return total


@pytest.mark.parametrize(
    "a",
    [
        [[0.0]],
        [[1.0, 2], [2, 4]],
        np.arange(1.0, 10).reshape(3, 3),
        np.diag([2.0, 0, 3, 0]),
        [np.zeros((3, 3)), np.ones((3, 3)), np.eye(3)[::-1], np.diag([1.0, 0, -2])],
    ],
)
def test_the_determinant_of_a_singular_matrix(a):
    a = np.array(a)
    direction = np.random.default_rng(0).normal(size=a.shape)

    def loss(a, det=np.linalg.det):
        return np.sin(det(a) + 1).sum()

    reference = grad(lambda a: loss(a, leibniz))
    close(grad(loss)(a), differences(lambda a: loss(a, leibniz), a))
    close(jvp(loss, [a], [direction])[1], np.sum(reference(a) * direction))
    expected = jvp(reference, [a], [direction])[1]
    close(jvp(grad(loss), [a], [direction])[1], expected)
    close(grad(lambda a: np.sum(grad(loss)(a) * direction))(a), expected)


def test_the_third_derivative_of_a_determinant():
    a, direction = np.random.default_rng(0).normal(size=(2, 4, 4))

    def third(det):
        return grad(grad(grad(lambda t: det(a + np.sin(t * direction)))))(0.3)

    close(third(np.linalg.det), third(leibniz))

import pickle
import re

import numpy as np
import pytest

from tenfuse import grad, hessian, jacobian, vmap


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2.0, shape)


def differences(function, x, step=1e-6):
    steps = np.eye(x.size).reshape(-1, *x.shape) * step
    columns = [(function(x + each) - function(x - each)) / (2 * step) for each in steps]
    return np.stack(columns, -1).reshape(np.shape(function(x)) + x.shape)


def check(function, x, transform=jacobian, reference=None):
    expected = differences(reference or function, x)
    np.testing.assert_allclose(transform(function)(x), expected, 1e-6, 1e-7, strict=True)


def trajectory(p):
    y, rows = np.array([1.0, 0.0]), []
    for _ in range(30):
        y = y + 0.1 * np.array([y[1], -p[0] * np.sin(y[0]) - p[1:].mean() * y[1]])
        rows.append(y)
    return np.array(rows)


def settled(x):
    y = x
    while np.max(y) > 0.01:
        y = np.sin(y) * x / 3
    return y


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: np.outer(x, np.exp(x)), (3,)),
        (lambda x: np.tanh(x).sum(0), (4, 2)),
        (lambda x: np.sum(x**3), (2, 2)),
        (lambda x: np.sin(x)[None], ()),
        (lambda x: np.fft.fft(x), (4,)),
        (lambda x: np.fft.fft(x)[1:3], (8,)),
        (lambda x: np.linalg.solve(np.outer(x, x) + np.eye(12), x), (12,)),
        (lambda x: x[x > 1] ** 2, (9,)),
        (lambda x: np.sum(x[x > 1] * np.ones((2, 1)), 1), (9,)),
        (lambda x: values(40, 20) @ x[1:-2] * x[0], (23,)),
        (trajectory, (20,)),
        (lambda p: trajectory(p)[-10:], (50,)),
        (settled, (18,)),
        (lambda x: settled(x)[:2], (3,)),
    ],
)
def test_jacobians(function, shape):
    check(function, values(*shape))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda p: np.sum(trajectory(p) ** 2), (19,)),
        (lambda x: settled(x).prod() * 1e4, (3,)),
        (lambda x: np.linalg.slogdet(x @ x.T + np.eye(3))[1], (3, 2)),
    ],
)
def test_hessians(function, shape):
    check(function, values(*shape), hessian, grad(function))


def test_the_mode_follows_the_shapes():
    assert "_dot" in jacobian(trajectory).source(values(3))
    assert "Reverse of" in jacobian(trajectory).source(values(100))


def test_a_product_with_the_seeds_is_not_made():
    def likelihood(w, x):
        return np.sum(np.exp(x @ w[:-1] * w[-1]))

    w, x = values(20) / 20, values(100, 19)
    second = hessian(likelihood)
    expected = differences(lambda w: grad(likelihood)(w, x), w)
    np.testing.assert_allclose(second(w, x), expected, 1e-6)
    assert re.sub("#.*", "", second.source(w, x)).count(" @ ") == 2


def test_the_jacobian_of_a_product_is_its_matrix():
    w, x = values(20), values(100, 20)
    first = jacobian(lambda w, x: x @ w)
    np.testing.assert_array_equal(first(w, x), x)
    assert " @ " not in first.source(w, x)


def test_containers_and_aux():
    def model(p, k, x):
        return {"y": p["a"] * x + p["b"], "n": 3}, ("text", x.sum() * k)

    p, x = {"a": 2.0, "b": values(3)}, values(3, seed=1)
    found, aux = jacobian(model, (0, 2), has_aux=True)(p, 2, x)
    expected = {
        "y": ({"a": x, "b": np.eye(3)}, 2 * np.eye(3)),
        "n": ({"a": 0, "b": [0] * 3}, [0] * 3),
    }
    np.testing.assert_equal(found, expected)
    assert aux == ("text", pytest.approx(2 * x.sum()))


def test_the_blocks_of_a_hessian():
    (aa, ab), (ba, bb) = hessian(lambda a, b: a**2 * np.sum(b**3), (0, 1))(2.0, b := values(2))
    np.testing.assert_allclose([*ab, *ba, aa], [*12 * b**2, *12 * b**2, 2 * np.sum(b**3)])
    np.testing.assert_allclose(bb, np.diag(24 * b))


def test_effects_happen_once(capsys):
    def loss(x):
        for step in range(20):
            print(step)
            x = np.sin(x)
        return np.sum(x * np.random.default_rng(0).random(x.shape))

    hessian(loss)(values(40))
    assert capsys.readouterr().out.split() == [*map(str, range(20))]


def test_mapped_and_pickled():
    ps = values(20, 3)
    one = pickle.loads(pickle.dumps(jacobian(trajectory)))
    np.testing.assert_allclose(vmap(one)(ps), [one(p) for p in ps], 1e-11, 1e-14)


def test_any_size():
    second = hessian(lambda x: np.sum(x[1:] * x[:-1] ** 2))
    for size in (5, 2, 30, 7, 11, 1, 0):
        x = values(size)
        beside = 2 * x[:-1, None] * np.eye(size, k=1)[:-1]
        expected = np.zeros((size, size))
        expected[:-1] = beside + x[1:, None] * np.eye(size)[:-1]
        np.testing.assert_allclose(second(x), expected + expected.T)


def test_both_modes_give_the_precision_of_the_argument():
    x, weights = np.ones(3, np.float32), np.arange(3.0)
    for rows in 3, 2:
        found = jacobian(lambda x, rows=rows: (x * weights)[:rows])(x)
        np.testing.assert_array_equal(found, np.diag(weights)[:rows].astype("f"), strict=True)

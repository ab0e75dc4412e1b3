"""`has_aux`: results that pass by a derivative."""

import pickle

import numpy as np
import pytest

import tenfuse

X = np.array([1.0, 2.0, 3.0])


def loss(x):
    y = np.sort(x * x)
    return y.sum(), {"y": y, "steps": 3, "top": np.argmax(x), "name": "fit", "none": None}


def assert_is_aux(aux):
    np.testing.assert_equal(aux, loss(X)[1])
    assert list(map(type, aux.values())) == list(map(type, loss(X)[1].values()))


def test_gradients_hand_over_any_structure():
    gradient, aux = pickle.loads(pickle.dumps(tenfuse.grad(loss, has_aux=True)))(X)
    np.testing.assert_equal(gradient, 2 * X)
    assert_is_aux(aux)
    (value, aux), gradient = tenfuse.value_and_grad(loss, has_aux=True)(X)
    np.testing.assert_equal((value, gradient), (14.0, 2 * X))
    assert_is_aux(aux)


def test_jvp_and_vjp_put_it_last():
    value, tangent, aux = tenfuse.jvp(loss, (X,), (np.ones(3),), has_aux=True)
    assert (value, tangent) == (14.0, 12.0)
    assert_is_aux(aux)
    value, pullback, aux = tenfuse.vjp(loss, X, has_aux=True)
    np.testing.assert_equal((value, pullback(2.0)), (14.0, (4 * X,)))
    assert_is_aux(aux)


def test_an_outer_derivative_passes_through_it():
    inner = tenfuse.grad(lambda x: (np.sum(x**2), x**3), has_aux=True)
    outer = tenfuse.grad(lambda x: np.sum(inner(x)[0] + inner(x)[1]))
    np.testing.assert_allclose(outer(X), 2 + 3 * X**2)


@pytest.mark.parametrize("function", [lambda x: x[:2], lambda x: (x[0], x, x)])
def test_the_result_must_be_a_pair(function):
    with pytest.raises(TypeError, match=r"must return \(value, aux\)"):
        tenfuse.grad(function, has_aux=True)(X)

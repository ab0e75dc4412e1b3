"""What a derivative may be taken along: complex numbers, objects and containers."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import tenfuse

Z = np.array([1 + 2j, -0.5 + 0.3j, 0.2 - 1j])
close = np.testing.assert_allclose


def power(z):
    w = z.copy()
    for _ in range(6):
        w[1:] = np.sin(w[:-1]) * z[1:].conj()
    return np.sum(np.abs(w) ** 2) + np.angle(z @ z)


def test_a_gradient_has_the_slopes_along_both_parts():
    def slopes(unit):
        return np.array([power(Z + h) - power(Z - h) for h in 1e-6 * unit * np.eye(3)]) / 2e-6

    expected = slopes(1) + 1j * slopes(1j)
    close(tenfuse.grad(power)(Z), expected, 1e-7)
    close(tenfuse.jvp(power, (Z,), (Z[::-1],))[1], np.vdot(expected, Z[::-1]).real, 1e-7)
    assert tenfuse.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 + 8j)
    assert tenfuse.grad(lambda z: z.imag.sum())(Z.astype("c8")).dtype == np.complex64


def test_a_pullback_is_the_conjugate_transpose_of_a_tangent():
    close(tenfuse.jvp(np.exp, (Z,), (1j * Z,))[1], np.exp(Z) * 1j * Z)
    close(tenfuse.vjp(np.exp, Z)[1](1j * Z)[0], np.exp(Z).conj() * 1j * Z)
    close(tenfuse.jacobian(lambda z: np.abs(z) ** 2)(Z), np.diag(2 * Z))


def test_a_holomorphic_function_has_its_complex_derivative():
    def cubes(z):
        return np.sum(z**3)

    close(tenfuse.grad(cubes, holomorphic=True)(Z), 3 * Z**2)
    close(tenfuse.hessian(cubes, holomorphic=True)(Z), np.diag(6 * Z))
    for refused in (tenfuse.grad(cubes), tenfuse.jacobian(cubes)):
        with pytest.raises(TypeError, match="say holomorphic=True"):
            refused(Z)
    with pytest.raises(TypeError, match="needs complex arguments"):
        tenfuse.grad(cubes, holomorphic=True)(Z.real)


class Layer:
    __slots__ = ("activation", "weights")

    def __init__(self, weights):
        self.weights, self.activation = weights, np.tanh


class Network:
    def __init__(self):
        self.layers, self.bias = [Layer(np.ones(2)), Layer(np.zeros(2))], 0.5
        self.repeats, self.name = 2, "small"

    def loss(self):
        total = sum(layer.activation(layer.weights).sum() for layer in self.layers)
        return self.repeats * total + self.bias**2


def test_the_gradient_of_a_plain_object_has_its_attributes_that_hold_floats():
    gradient = tenfuse.grad(Network.loss)(Network())
    assert (type(gradient), set(vars(gradient)), gradient.bias) == (Network, {"layers", "bias"}, 1)
    close([x.weights for x in gradient.layers], [[2 / np.cosh(1) ** 2] * 2, [2, 2]])
    tangent = tenfuse.jvp(Network.loss, (Network(),), (Network(),))[1]
    close(tangent, 4 / np.cosh(1) ** 2 + 0.5)


def test_named_tuples_namespaces_and_lists_keep_their_structure():
    Pair = namedtuple("Pair", "a b")
    gradient = tenfuse.grad(lambda p: p.a.k * sum(p.b))(Pair(SimpleNamespace(k=2.0), [1.0, 2.0]))
    assert gradient == Pair(SimpleNamespace(k=3.0), [2.0, 2.0])


def test_an_integer_among_the_parameters_is_named():
    with pytest.raises(
        TypeError, match=r"type int, which is \['net'\]\[1\] of argument 0: make it"
    ):
        tenfuse.grad(lambda p: p["a"])({"a": 1.0, "net": [2.0, 3]})

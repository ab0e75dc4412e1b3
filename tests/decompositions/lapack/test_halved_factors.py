import re

import numpy as np
import pytest

import tenfuse
from tenfuse.decompositions.lapack.derivatives import triangular


@pytest.mark.parametrize("unit", [1, 1 + 0.5j])
def test_a_cholesky_factor_by_halves_has_the_same_gradient(monkeypatch, unit):
    def loss(x):
        z = x * unit + x.mT
        factor = np.linalg.cholesky(z @ z.conj().mT + np.eye(11))
        return np.sum(np.sin(factor.real + factor.imag))

    def gradient():
        source, namespace = tenfuse.grad(loss).source(x), {}
        exec(source, namespace)
        return len(source), namespace[re.findall(r"^def (\w+)", source, re.MULTILINE)[-1]](x)

    x = np.random.default_rng(0).normal(size=(2, 11, 11))
    short, whole = gradient()
    monkeypatch.setattr(triangular, "MIN_HALVED_ORDER", 4)
    long, halved = gradient()
    assert long > short
    np.testing.assert_allclose(halved, whole, rtol=1e-9, atol=1e-11)

"""Attention as people write it becomes one primitive, and gives the answers that it gave."""

import numpy as np
import pytest
from support.eager import agrees, normal
from support.graphs import names

import tenfuse
from tenfuse.driver.pipeline import optimise


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def plain(q, k, v, allowed):
    return softmax(q[0] @ k[0].T / 3.0) @ v[0]


def filled(q, k, v, allowed):
    return softmax(np.where(allowed, q @ k.mT * 0.25, -1e9)) @ v


def filled_in_place_then_biased(q, k, v, allowed):
    scores = q @ k.mT
    scores[:, ~allowed] = -np.inf
    return softmax((scores - np.arange(12.0)) * 0.5) @ v


def with_einsum(q, k, v, allowed):
    scores = np.einsum("hkd,hqd->hkq", k, q) + np.where(allowed, 0, -np.inf).T
    return np.einsum("hke,hkq->qhe", v, softmax(scores, 1))


def divided_late(q, k, v, allowed):
    scores = q @ k.mT * q[:, :1, :1]  # A temperature for each head.
    e = np.exp(scores - scores.max(-1)[..., None])
    return e @ v / e.sum(-1)[..., None]


def with_heads_regrouped(q, k, v, allowed):
    scores = (q @ k.mT).reshape(2, 2, 9, 12) + allowed
    return softmax(scores).reshape(4, 9, 12) @ v


def with_nan_hidden(q, k, v, allowed):
    weights = softmax(q @ k.mT + np.where(allowed, 0, -np.inf))
    return np.where(np.isnan(weights), 0, weights) @ v


def along_the_queries(q, k, v, allowed):
    return softmax(q @ k.mT, 1) @ v


def with_weights_returned(q, k, v, allowed):
    weights = softmax(q @ k.mT)
    return weights @ v, weights


def scaled_for_each_key(q, k, v, allowed):
    return softmax(q @ k.mT * np.arange(12.0)) @ v


def divided_by_another_row(q, k, v, allowed):
    scores = q @ k.mT
    e = np.exp(scores - scores.max(-1)[..., None])
    return e @ v / e.sum(-1)[:, ::-1, None]


def arguments():
    q, k, v = normal(4, 9, 5), normal(4, 12, 5, seed=1), normal(4, 12, 3, seed=2)
    allowed = normal(9, 12) < 0.5
    allowed[2], allowed[:, 7] = False, False
    q[1, 4, 0] = k[2, 7, 0] = np.nan
    return q, k, v, allowed


def operations(function, *args):
    return names(optimise(tenfuse.capture(function, *args)))


JOINED = [plain, filled, with_einsum, divided_late, with_heads_regrouped, with_nan_hidden]
APART = [along_the_queries, with_weights_returned, scaled_for_each_key, divided_by_another_row]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("function", [*JOINED, filled_in_place_then_biased, *APART])
def test_each_way_of_writing_it(function):
    agrees(function, arguments)
    found = operations(function, *arguments())
    expected = (0, 2) if function in APART else (1, 0)
    assert (found.count("attention"), found.count("matmul")) == expected


def test_float32_scaled_by_a_numpy_float_in_a_loop():
    def layers(x, count):
        for _ in range(count):
            x[:] = softmax(x @ x.T / np.sqrt(x.shape[-1])) @ x
        return x

    x = normal(20, 6).astype(np.float32)
    agrees(layers, (x, 40))
    assert "matmul" not in operations(layers, x, 40)


def test_gradients_keep_their_values():
    q, k, v = normal(2, 9, 5), normal(2, 12, 5, seed=1), normal(2, 12, 3, seed=2)

    def loss(q):
        return (plain(q, k, v, None) ** 2).sum()

    step = 1e-6 * normal(*q.shape, seed=3)
    change = (loss(q + step) - loss(q - step)) / 2
    np.testing.assert_allclose((tenfuse.grad(loss)(q) * step).sum(), change, rtol=1e-6)

import numpy as np
import pytest
import scipy.linalg
import scipy.signal

import tenfuse
from tenfuse.driver.pipeline import optimise
from tenfuse.ops import Branch
from tenfuse.ops.linalg import Gufunc


def calls_made(function, *arguments):
    fast = tenfuse.jit(function, strict=True)
    np.testing.assert_allclose(fast(*arguments), function(*arguments), rtol=1e-12)
    engine = fast.engine(*arguments)
    _, tally = engine.timed(*(np.asarray(x) for x in arguments))
    return [calls for kernel, (_, calls) in zip(engine.kernels, tally) if kernel.kind == "host"]


def test_a_pure_call_on_the_same_operands_is_made_once():
    def evolve(a, picks):
        x = np.ones(2)
        for pick in picks:
            x = scipy.linalg.expm(2 * scipy.linalg.expm(a)) @ x * a[0, pick]
            x = scipy.signal.lfilter([1.0], [1.0, 0.5], x)
        return x

    assert calls_made(evolve, np.eye(2) / 4 + 0.01, np.array([0, 1, 1, 0] * 10)) == [1, 1, 40]


def test_it_is_not_made_unless_the_loop_reaches_it():
    @tenfuse.jit(strict=True)
    def total(a, trips):
        x = 0.0
        for _ in range(trips[0]):
            print("trip")
            x += scipy.linalg.pinv(a)[0, 0]
        return x

    assert total(np.eye(2), np.array([3])) == 3
    assert total(np.full((2, 2), np.nan), np.array([0])) == 0
    with pytest.raises(ValueError, match="infs or NaNs"):
        total(np.full((2, 2), np.nan), np.array([3]))


def test_an_svd_is_made_once_and_only_if_the_loop_reaches_it():
    def shrink(a, x):
        while x.sum() > 0.1:
            x = np.linalg.pinv(a) @ x
        return x

    a, x, fast = np.eye(3) * 2 + 0.1, np.ones(3), tenfuse.jit(shrink, strict=True)
    np.testing.assert_allclose(fast(a, x), shrink(a, x), rtol=1e-12)
    graph = optimise(tenfuse.capture(shrink, a, x))
    (branch,) = (node for node in graph.walk() if isinstance(node.op, Branch))
    assert [type(node.op) for node in branch.regions[0].nodes] == [Gufunc]
    a[0, 0] = np.inf  # LAPACK would never return.
    assert not fast(a, 0 * x).any()

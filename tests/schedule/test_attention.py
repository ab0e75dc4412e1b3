"""The blocked kernel against attention's NumPy spelling, computed in float64."""

from typing import NamedTuple

import numpy as np
import pytest
from support.graphs import Builder

import tenfuse
from tenfuse import ops
from tenfuse.backends.cpu.target import host_target
from tenfuse.backends.python import to_function
from tenfuse.driver.compiler import compile_graph
from tenfuse.passes.attention import expand_attention


class Case(NamedTuple):
    rows: int
    keys: int
    depth: int = 8
    features: int = 8
    heads: int = 2
    masks: int = 0
    horizon: int | None = None
    dtype: str = "f4"
    transposed: bool = False  # Whether tokens are the contiguous axis.
    allows_empty: bool = True


def reference(query, key, value, bias=0, keep=True, *, scale, horizon, allows_empty):
    scores = np.where(keep, query.astype(float) @ key.mT * scale, 0) + bias
    if horizon is not None:
        scores[..., ~np.tri(*scores.shape[-2:], horizon, bool)] = -np.inf
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - peak)
        result = weights @ value / weights.sum(-1, keepdims=True)
    return np.where((peak == -np.inf) & allows_empty, 0, result).swapaxes(0, 1)


def operands(case):
    normal, heads = np.random.default_rng(0).normal, case.heads
    shapes = [(case.rows, case.depth), (case.keys, case.depth), (case.keys, case.features)]
    arrays = [
        normal(size=(heads, width, tokens)).astype(case.dtype).mT
        if case.transposed
        else normal(size=(tokens, heads, width)).astype(case.dtype).swapaxes(0, 1)
        for tokens, width in shapes
    ]
    bias = normal(size=(heads, case.rows, case.keys)).astype(case.dtype)
    bias[bias > 1] = -np.inf
    bias[:, 1:2], bias[:, 2:3] = -np.inf, np.finfo(case.dtype).min
    return [*arrays, bias, normal(size=bias.shape) < 1][: 3 + case.masks]


def graph_of(case, arrays):
    b = Builder()
    op = ops.Attention(0.3, case.horizon, case.allows_empty)
    return b.returning(b(op, *(b.parameter(x.shape, x.dtype) for x in arrays)))


def assert_right(got, case, arrays):
    settings = {"horizon": case.horizon, "allows_empty": case.allows_empty}
    tolerance = 1e-5 if case.dtype == "f4" else 1e-13
    expected = reference(*arrays, scale=0.3, **settings)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def engine_for(graph, arrays, target=None):
    strides = [tuple(step // x.itemsize for step in x.strides) for x in arrays]
    return compile_graph(graph, strides, target=target)


CASES = [
    Case(32, 64, 48, 48),
    Case(37, 1501, 5, 19),
    Case(1301, 9, 3, 130, heads=1),
    Case(700, 700, heads=3, horizon=0),
    Case(21, 1200, horizon=1179, masks=1),
    Case(21, 40, horizon=-9, masks=2, dtype="f8", allows_empty=False),
    Case(13, 33, 17, 1, masks=2, transposed=True),
    Case(1, 1100, 64, 64, masks=1),
    Case(3, 7, 6, 5, horizon=2, dtype="f8", transposed=True),
    Case(5, 1, 1, 3),
    Case(5, 0),
    Case(5, 6, depth=0),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case):
    arrays = operands(case)
    (got,) = engine_for(graph_of(case, arrays), arrays).run(*arrays)
    assert_right(got, case, arrays)


@pytest.mark.skipif("+avx2" not in host_target().features, reason="needs AVX2")
@pytest.mark.parametrize("case", CASES[4:8], ids=str)
def test_values_with_narrow_vectors(case):
    arrays = operands(case)
    (got,) = engine_for(graph_of(case, arrays), arrays, "x86-64-v3").run(*arrays)
    assert_right(got, case, arrays)


def test_the_expansion_and_the_spelling_mean_the_same():
    case = CASES[5]._replace(allows_empty=True)
    arrays = operands(case)
    graph = graph_of(case, arrays)
    assert_right(*engine_for(expand_attention(graph), arrays).run(*arrays), case, arrays)
    assert_right(*to_function(graph)(*arrays), case, arrays)


def test_a_score_that_is_not_finite_spoils_only_its_own_row():
    case = Case(9, 900, masks=1)
    arrays = operands(case)
    arrays[3][0, 4, 5], arrays[3][1, 6, 899], arrays[0][0, 8, 0] = np.nan, np.inf, np.nan
    (got,) = engine_for(graph_of(case, arrays), arrays).run(*arrays)
    assert np.isnan(got).any(-1).sum() == 3
    assert_right(got, case, arrays)


def test_one_engine_serves_every_length_with_a_horizon_that_moves():
    case = Case(70, 900, 16, 24)
    arrays, b = operands(case), Builder()
    q, k, v = (b.parameter(x.shape, x.dtype) for x in arrays)
    rows, keys = (b.bind(b.parameter((), "i8"), 0, most) for most in case[:2])
    parts = [
        b.view(x, (case.heads, tokens, x.shape[-1]), lambda *at: at)
        for x, tokens in ((q, rows), (k, keys), (v, keys))
    ]
    graph = b.returning(b(ops.Attention(0.3, keys - rows, True), *parts))
    engine = engine_for(graph, [*arrays, np.array(0), np.array(0)])
    for m, n in [(70, 900), (1, 1), (1, 777), (3, 16), (4, 17), (33, 20), (0, 5), (5, 0)]:
        got = engine.run(*arrays, np.array(m), np.array(n))[0]
        used = [x[:, :tokens] for x, tokens in zip(arrays, (m, n, n))]
        assert_right(got, case._replace(horizon=n - m), used)


def test_results_do_not_depend_on_the_threads():
    arrays, before = operands(case := CASES[3]), tenfuse.get_num_threads()
    engine, results = engine_for(graph_of(case, arrays), arrays), []
    try:
        for threads in (1, 2, 7):
            tenfuse.set_num_threads(threads)
            results += engine.run(*arrays)
    finally:
        tenfuse.set_num_threads(before)
    assert all(np.array_equal(results[0], other) for other in results)


def test_scratch_does_not_grow_with_the_length():
    b = Builder()
    x = b.parameter((4, 65536, 32), "f4")
    engine = compile_graph(b.returning(b(ops.Attention(0.2), x, x, x)))
    assert engine.scratch_bytes < host_target().processor.l2_bytes * tenfuse.get_num_threads()
    (kernel,) = engine.kernels
    assert kernel.operators == ("attention",)
    assert kernel.flops == 4 * 4 * 32 * 65536**2

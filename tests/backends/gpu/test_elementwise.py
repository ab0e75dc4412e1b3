"""Exact functions and casts give NumPy's bits, and math functions come within a few ulp."""

import math

import numpy as np
import pytest
from support.gpu_checks import execute, thinned
from support.graphs import Builder
from support.special_values import COMPUTED, REAL, edges, pairs, samples
from support.vector_kernels import assert_identical

from tenfuse.backends.cpu import vecmath
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, HALVES, kind
from tenfuse.ops import ELEMENTWISE, Cast

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def apply_each(names, operands):
    b = Builder()
    parameters = [b.parameter(operand.shape, operand.dtype) for operand in operands]
    graph = b.returning(*(b(name, *parameters[: ELEMENTWISE[name].arity]) for name in names))
    return zip(names, execute(graph, operands))


@pytest.mark.parametrize("dtype", thinned(COMPUTED, 2), ids=str)
def test_exact_functions(dtype):
    skipped = (
        "complex",
        "where",
        "multiply_add",
        "gamma",
        "lgamma",
        *(vecmath.FUNCTIONS if dtype.kind == "f" else ()),
    )
    names = [n for n, rule in ELEMENTWISE.items() if dtype.kind in rule.kinds and n not in skipped]
    a, b = pairs(dtype)
    for name, actual in apply_each(names, [a, b]):
        kept = b >= 0 if name == "power" else slice(None)
        expected = getattr(np, name)(*[a[kept], b[kept]][: ELEMENTWISE[name].arity])
        if name in ("maximum", "minimum"):  # NumPy's choice between two zeros depends on the CPU.
            expected = np.where(a == b, b, expected)
        assert_identical(actual[kept], expected, name)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_math_functions(dtype):
    operands = pairs(dtype)
    for name, actual in apply_each(list(vecmath.FUNCTIONS), operands):
        function = getattr(np, name, None) or np.vectorize(getattr(math, name), [float])
        wide = [operand.astype(float) for operand in operands[: ELEMENTWISE[name].arity]]
        expected, info = function(*wide).astype(dtype), np.finfo(dtype)
        limits = {"rtol": 5 * info.eps, "atol": 4 * info.smallest_subnormal}
        np.testing.assert_allclose(actual, expected, **limits, err_msg=name)


def test_gamma_functions():
    x = np.array([-2.5, 0.5, 3, 20, 0, -1])
    expected = {"gamma": [math.inf, math.nan], "lgamma": [math.inf, math.inf]}
    for name, actual in apply_each(list(expected), [x]):
        np.testing.assert_allclose(actual, [*map(getattr(math, name), x[:4]), *expected[name]])


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_tanh_saturates_exactly(dtype):
    ((_, actual),) = apply_each(["tanh"], [np.array([-1e30, -20, 20, 1e30], dtype)])
    assert actual.tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_products_are_rounded_before_they_are_added(dtype):
    x, y, z = np.random.default_rng(0).normal(size=(3, 1000)).astype(dtype)
    b = Builder()
    p, q, r = (b.parameter(x.shape, dtype) for _ in range(3))
    (actual,) = execute(b.returning(b("add", b("multiply", p, q), r)), [x, y, z])
    assert_identical(actual, x * y + z)


@pytest.mark.parametrize("source", thinned(REAL, 2), ids=str)
def test_casts(source):
    x = np.append(edges(source), samples(source))
    b = Builder()
    parameter = b.parameter(x.shape, source)
    results = execute(b.returning(*(b(Cast(dtype), parameter) for dtype in REAL)), [x])
    for dtype, actual in zip(REAL, results):
        defined = np.full(len(x), True)
        if kind(source) == "f" and dtype.kind in "iu":
            whole, info = np.trunc(x.astype(FLOAT64)), np.iinfo(dtype)
            defined = (whole >= info.min) & (whole < info.max + 1)
        assert_identical(actual[defined], x[defined].astype(dtype), dtype)


@pytest.mark.parametrize("source", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_rounding_at_and_beside_ties(half, source):
    steps = np.arange(2**15, dtype=np.uint16).view(half).astype(FLOAT64)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(source)[::7]
    x = np.concatenate([ties, np.nextafter(ties, np.inf), -np.nextafter(ties, 0)])
    b = Builder()
    (actual,) = execute(b.returning(b(Cast(half), b.parameter(x.shape, source))), [x])
    assert_identical(actual, x.astype(half))


def test_zero_divided_by_any_float64():
    divisors = np.append(edges(FLOAT64), [5e-324, -5e-324])
    for zero in (0.0, -0.0):
        ((_, actual),) = apply_each(["divide"], [np.full_like(divisors, zero), divisors])
        assert_identical(actual, zero / divisors)

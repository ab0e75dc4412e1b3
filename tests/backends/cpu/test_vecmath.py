"""The math functions: accuracy, special values, exact results and saturation."""

import numpy as np
import pytest
import scipy.special
from support.math_accuracy import arguments, compiled, eager, reference, ulp_errors, worst_error
from support.vector_kernels import (
    FOREIGN,
    RUNNABLE,
    assert_identical,
    map_module,
    run,
    undefined_symbols,
)

from tenfuse.backends.cpu.elementwise import apply
from tenfuse.backends.cpu.target import compile_object
from tenfuse.backends.cpu.vecmath import FUNCTIONS
from tenfuse.ir.dtypes import FLOAT32, FLOAT64
from tenfuse.ops.elementwise import ELEMENTWISE

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str),
]
each_target = pytest.mark.parametrize("target", RUNNABLE)


def all_functions(*vecs):
    return [apply(name, *vecs[: ELEMENTWISE[name].arity]) for name in FUNCTIONS]


def special_pairs(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 1e20, info.max, np.inf, np.nan]
    numbers = np.array([sign * size for size in sizes for sign in (1, -1)], dtype)
    return [axis.ravel() for axis in np.meshgrid(numbers, numbers)]


@each_target
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulp(name, target, dtype):
    error, operands = worst_error(name, dtype, 16_000, target)
    assert error < 4, operands


@each_target
def test_special_values(target, dtype):
    pair = special_pairs(dtype)
    for name, actual in zip(FUNCTIONS, run(all_functions, pair, 4, RUNNABLE[target])):
        operands = pair[: ELEMENTWISE[name].arity]
        expected = eager(name)(*operands)
        special = ~np.isfinite(expected) | (operands[0] == 0) | np.isinf(operands[0])
        assert_identical(actual[special], expected[special], name)
        ordinary = [operand[~special] for operand in operands]
        errors = ulp_errors(actual[~special], reference(name, *ordinary))
        assert errors.max() < 4, (name, [operand[errors.argmax()] for operand in ordinary])


@each_target
def test_same_bits_at_every_lane_count(target, dtype):
    pair = [np.append(*both) for both in zip(arguments("hypot", dtype, 4000), special_pairs(dtype))]
    scalar = run(all_functions, pair, 1, RUNNABLE[target])
    for lanes in (2, 5, 24) if target == "host" else (8,):
        vector = run(all_functions, pair, lanes, RUNNABLE[target])
        for name, actual, expected in zip(FUNCTIONS, vector, scalar):
            assert_identical(actual, expected, f"{name} at {lanes} lanes")


@each_target
def test_exact_results_are_exact(target, dtype):
    whole = np.arange(-20, 21)
    tens = np.arange(11 if dtype == FLOAT32 else 23)
    bases, exponents = (axis.ravel() for axis in np.meshgrid(np.arange(-15, 16), np.arange(7)))
    cases = [
        ("exp2", [whole], 2.0**whole),
        ("log2", [2.0**whole], whole),
        ("log10", [[10 ** int(n) for n in tens]], tens),
        ("cbrt", [whole**3], whole),
        ("power", [bases, exponents], bases**exponents),
        ("power", [whole**2, whole * 0 + 0.5], abs(whole)),
        ("power", [tens * 0 + 10, tens], [10 ** int(n) for n in tens]),
        ("hypot", [3 * whole, 4 * whole], 5 * abs(whole)),
        ("sin", [[np.pi / 2]], [1]),
        ("cos", [[np.pi]], [-1]),
        ("arctan", [[1]], [np.pi / 4]),
        ("arcsin", [[1]], [np.pi / 2]),
        ("arccos", [[1, -1]], [0, np.pi]),
    ]
    for name, operands, expected in cases:
        actual = compiled(name, [np.array(operand, dtype) for operand in operands], 4, target)
        assert_identical(actual, np.array(expected, dtype), name)


@each_target
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturation_is_correctly_rounded(name, target, dtype):
    """Programs take 1 + tanh(x), of which the last bit of tanh is then a large part."""
    first, last = {"tanh": (6, 25), "erf": (2.5 if dtype == FLOAT32 else 4, 7)}[name]
    x = np.linspace(-first, -last, 2001, dtype=dtype)
    actual, exact = compiled(name, [x], target=target), reference(name, x)
    assert ulp_errors(actual, exact).max() < 0.51
    assert np.array_equal(actual == -1, exact.astype(dtype) == -1)


def test_angle_nearest_to_a_quarter_turn(dtype):
    x = np.array([16367173 * 2.0**72 if dtype == FLOAT32 else 6381956970095103 * 2.0**797], dtype)
    for name in ("sin", "cos", "tan"):
        assert ulp_errors(compiled(name, [x]), reference(name, x)).max() < 4


@each_target
def test_constant_exponents(target, dtype):
    exponents = [0, 1, 2, 3, 4, 5, 6, 7, 12, 31, 32, 33, -1, -2, -3, -4, -5, -6, -12, -32]
    exponents += [0.5, 1.5, 2.5, 3.5, 7.5, -0.5, -1.5, -2.5, -3.5, -9.5]
    info, near = np.finfo(dtype), np.linspace(0.3, 1.5, 50)
    # Bases whose powers are about to overflow, or to vanish.
    limits = np.longdouble([info.max, info.tiny, info.smallest_subnormal * 3])
    edges = [(near * limit) ** (1 / n) for n in exponents[1:] for limit in limits]
    usual = arguments("exp", dtype, 16_000)[0], special_pairs(dtype)[0]
    x = np.concatenate([*usual, *edges], dtype=dtype)

    def body(vec):
        return [apply("power", vec, vec.like(exponent)) for exponent in exponents]

    for exponent, actual in zip(exponents, run(body, [x], 8, RUNNABLE[target])):
        exact = reference("power", x, np.full_like(x, exponent))
        assert ulp_errors(actual, exact).max() < 4, exponent


@each_target
def test_gamma_functions_are_the_same_for_one_number(target, dtype):
    x = np.append(arguments("exp", dtype, 4000)[0], special_pairs(dtype)[0])
    for name in ("gamma", "lgamma"):
        scalar, vector = (compiled(name, [x], lanes, target) for lanes in (1, 8))
        assert_identical(vector, scalar, name)
    is_usual = np.isfinite(x) & (abs(x) > np.finfo(float).tiny)
    expected = scipy.special.gammaln(x[is_usual])
    np.testing.assert_allclose(scalar[is_usual], expected, *[50 * np.finfo(dtype).eps] * 2)


@pytest.mark.parametrize("lanes", [1, 4])
def test_another_architecture_needs_no_library(lanes, dtype):
    module, _ = map_module(all_functions, [dtype, dtype], lanes, FOREIGN)
    assert undefined_symbols(compile_object(module, FOREIGN)) == []

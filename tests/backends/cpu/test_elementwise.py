"""The exact elementwise functions and the casts give NumPy's bits."""

import itertools

import numpy as np
import pytest
from support.special_values import COMPUTED, REAL, edges, pairs, samples
from support.vector_kernels import (
    FOREIGN,
    RUNNABLE,
    assert_identical,
    map_module,
    run,
    undefined_symbols,
)

from tenfuse.backends.cpu import vecmath
from tenfuse.backends.cpu.elementwise import apply, bitcast, cast
from tenfuse.backends.cpu.target import compile_object
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, HALVES, kind
from tenfuse.ops.elementwise import ELEMENTWISE

SETUPS = [("host", 1), ("host", 3), ("host", 16)] + [(n, 4) for n in RUNNABLE if n != "host"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exact_functions(dtype):
    inexact = vecmath.FUNCTIONS if dtype.kind == "f" else ()
    return [
        name
        for name, signature in ELEMENTWISE.items()
        if dtype.kind in signature.kinds
        and name not in (*inexact, "complex", "where", "multiply_add", "gamma", "lgamma")
    ]


def check(name, actual, *operands):
    if name == "power":  # A negative exponent must only not hang.
        defined = operands[1] >= 0
        actual, operands = actual[defined], [operand[defined] for operand in operands]
    expected = getattr(np, name)(*operands)
    if name in ("maximum", "minimum"):  # NumPy's choice between two zeros depends on the CPU.
        expected = np.where(operands[0] == operands[1], operands[1], expected)
    assert_identical(actual, expected, name)


def apply_each(names):
    return lambda *vecs: [apply(name, *vecs[: ELEMENTWISE[name].arity]) for name in names]


@pytest.mark.parametrize(("target", "lanes"), SETUPS)
@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_exact_functions(dtype, target, lanes):
    names, operands = exact_functions(dtype), pairs(dtype)
    for name, actual in zip(names, run(apply_each(names), operands, lanes, RUNNABLE[target])):
        check(name, actual, *operands[: ELEMENTWISE[name].arity])


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64", "float64"])
def test_constant_operands(dtype, lanes):
    dtype = np.dtype(dtype)
    shortcuts = "maximum minimum floor_divide remainder fmod power left_shift right_shift"
    names = [name for name in shortcuts.split() if name in exact_functions(dtype)]
    extremes = [-0.0, np.nan] if dtype.kind == "f" else [np.iinfo(dtype).min, 64]
    numbers = np.array([0, 1, -1, 7, -8, *extremes]).astype(dtype)
    cases = list(itertools.product(names, numbers, [1]))
    cases += itertools.product(["maximum", "minimum"], numbers, [-1])
    x = np.append(edges(dtype), samples(dtype))

    def body(vec):
        constant = vec.function.constant
        return [apply(name, *[vec, constant(n, dtype)][::order]) for name, n, order in cases]

    for (name, number, order), actual in zip(cases, run(body, [x], lanes)):
        check(name, actual, *[x, np.full_like(x, number)][::order])


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_where_splats_a_scalar(dtype):
    mask, x, other = samples(BOOL), samples(dtype), dtype.type(1)

    def body(condition, vec):
        return [apply("where", condition, vec, vec.function.constant(other, dtype))]

    assert_identical(run(body, [mask, x], 8)[0], np.where(mask, x, other))


def cast_to_each(vec):
    return [cast(vec, dtype) for dtype in REAL]


@pytest.mark.parametrize(("target", "lanes"), SETUPS)
@pytest.mark.parametrize("source", REAL, ids=str)
def test_casts(source, target, lanes):
    x = np.append(edges(source), samples(source))
    if source in HALVES:
        x = np.arange(2**16, dtype=np.uint16).view(source)
    for dtype, actual in zip(REAL, run(cast_to_each, [x], lanes, RUNNABLE[target])):
        defined = np.full(len(x), True)
        if kind(source) == "f" and dtype.kind in "iu":
            whole, info = np.trunc(x.astype(FLOAT64)), np.iinfo(dtype)
            defined = (whole >= info.min) & (whole < info.max + 1)
        assert_identical(actual[defined], x[defined].astype(dtype), dtype)


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("source", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_rounding_at_and_beside_every_tie(half, source, target):
    steps = np.arange(2**15, dtype=np.uint16).view(half).astype(FLOAT64)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(source)
    x = np.concatenate([ties, np.nextafter(ties, np.inf), -np.nextafter(ties, 0)])
    (actual,) = run(lambda vec: [cast(vec, half)], [x], 8, RUNNABLE[target])
    assert_identical(actual, x.astype(half))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_integers_are_rounded_to_bfloat16_through_float32_as_in_pytorch(dtype):
    top = 8 * np.dtype(dtype).itemsize - 2
    tie = 2**top + 2 ** (top - 8)
    (actual,) = run(lambda vec: [cast(vec, BFLOAT16)], [np.array([tie, tie + 1], dtype)], 4)
    assert actual.astype(FLOAT64).tolist() == [2**top, 2**top]


def test_bitcast():
    x = samples(FLOAT32)
    (actual,) = run(lambda vec: [bitcast(vec, np.dtype(np.uint32))], [x], 8)
    assert_identical(actual, x.view(np.uint32))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_another_architecture_needs_no_library(dtype, lanes):
    functions = apply_each([] if dtype in HALVES else exact_functions(dtype))
    module, _ = map_module(
        lambda a, b: functions(a, b) + cast_to_each(a), [dtype, dtype], lanes, FOREIGN
    )
    assert undefined_symbols(compile_object(module, FOREIGN)) == []

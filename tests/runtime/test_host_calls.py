import gc
import traceback

import ml_dtypes
import numpy as np
import pytest
from support.native_programs import F64, fixed_output, program, words

from tenfuse.errors import EngineError
from tenfuse.runtime import (
    Engine,
    HostArray,
    HostCallInfo,
    OverlapError,
    ParameterSpec,
    SourceLocation,
)
from tenfuse.runtime.host import call_host

X = np.arange(6.0).reshape(2, 3)


def calling(dtype=F64):
    """Copies x to the arena, and returns the second result of `solve(x.T[::-1])`."""
    size = dtype.itemsize
    body = f"""
      %x = load [{6 * size} x i8], ptr %s0
      store [{6 * size} x i8] %x, ptr %arena
      %start = ptrtoint ptr %arena to i64
      %operand = add i64 %start, {2 * size}
      %result = ptrtoint ptr %s1 to i64
      {words("places", ["%operand", 3, 2, -1, 3, 0, "%result", 3, 2, 2, 1])}
      %status = call i32 %host(ptr %context, i64 0, ptr %places)
      ret i32 %status"""
    matrix = HostArray(dtype, 2)
    return program(
        body,
        inputs=(ParameterSpec("x", dtype, (2, 3), (3, 1)),),
        outputs=(fixed_output((3, 2), dtype),),
        host_calls=(
            HostCallInfo(
                "solve", (matrix,), (HostArray(F64, 0), matrix), SourceLocation("m.py", 7)
            ),
        ),
        shared_bytes=6 * size,
    )


@pytest.mark.parametrize("dtype", [F64, np.dtype(ml_dtypes.bfloat16), np.dtype(np.complex64)])
def test_a_host_call_reads_strided_operands_and_fills_its_results(dtype):
    x = X.astype(dtype)
    result = Engine(calling(dtype), [lambda a: (0.0, a + a)])(x)
    assert np.array_equal(result, (x + x).T[::-1])


def test_operands_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        Engine(calling(), [lambda a: a.fill(0)])(X)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda a: (0.0, a.T), ValueError, r"1 of solve .* \(3, 2\), but it returned .* \(2, 3\)"),
        (lambda a: (0.0, a.astype("f4")), ValueError, "as float64 .* but it returned float32"),
        (lambda a: (a,), TypeError, "solve must return 2 results, but returned 1"),
        (lambda a: None, TypeError, "solve must return 2 results, but returned NoneType"),
    ],
)
def test_a_wrong_result_names_the_function(function, error, message):
    with pytest.raises(error, match=message):
        Engine(calling(), [function])(X)


@pytest.mark.parametrize("error", [np.linalg.LinAlgError, OverlapError, KeyboardInterrupt])
def test_an_exception_comes_through_once_and_its_operands_stay_readable(error):
    seen = []

    def fail_at_first(a):
        seen.append(a)
        if len(seen) == 1:
            raise error("singular")
        return 0.0, a

    engine = Engine(calling(), [fail_at_first])
    with pytest.raises(error, match="singular") as caught:
        engine(X)
    assert ("m.py", 7) in [frame[:2] for frame in traceback.extract_tb(caught.tb)]
    assert np.array_equal(engine(-X), -X.T[::-1])
    del engine, caught
    gc.collect()
    assert np.array_equal(seen[0], X.T[::-1])


def test_a_host_call_may_run_its_own_engine():
    def recurse(a):
        inner = engine(X + a.min() + 1) if a.min() < 2 else 0
        return 0.0, a + inner

    engine = Engine(calling(), [recurse])
    assert np.array_equal(engine(X), (3 * X + 3).T[::-1])


def test_results_may_take_the_places_of_the_operands():
    a, b, vector = np.zeros(2), np.ones(2), HostArray(F64, 1)
    call_host(
        HostCallInfo("swap", (vector,) * 2, (vector,) * 2), lambda a, b: (b, a), [a, b], [a, b]
    )
    assert (a.tolist(), b.tolist()) == ([1, 1], [0, 0])


def test_every_host_call_needs_its_function():
    with pytest.raises(EngineError, match="solve"):
        Engine(calling())

import dataclasses
import gc
import pickle
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native_programs import F64, I64, accumulate, fixed_output, program, run_python, words

from tenfuse.backends.cpu.target import NAMED_TARGETS, host_target
from tenfuse.errors import EngineError
from tenfuse.runtime import (
    CheckInfo,
    Engine,
    OverlapError,
    ParameterSpec,
    SourceLocation,
    error_name,
)

WEIGHTS = np.arange(1.0, 5)


@pytest.fixture(scope="module")
def engine():
    return Engine(accumulate())


def test_run_writes_in_place_and_returns_fresh_arrays(engine):
    total, x = np.ones(4), np.arange(4.0)
    [first], [second] = engine.run(total, x), engine.run(total, x)
    assert np.array_equal(total, 1 + 2 * x)
    assert np.array_equal(first, (1 + x) * WEIGHTS)
    assert np.array_equal(second, total * WEIGHTS)


@pytest.mark.parametrize("arrays", [(np.ones(4),), (np.ones(4), 1.0), (np.ones(4),) * 3])
def test_run_refuses_what_is_not_one_array_for_each_input(engine, arrays):
    with pytest.raises(TypeError, match="one ndarray for each"):
        engine.run(*arrays)


@pytest.mark.parametrize("stride", [1, -1, 2, 0])
def test_run_refuses_exactly_the_overlapping_byte_ranges(stride):
    engine = Engine(accumulate(stride=stride))
    for start in range(4, 20):
        memory = np.ones(32)
        total, x = memory[12:16], np.ndarray(4, F64, memory, 8 * start, 8 * stride)
        if np.may_share_memory(total, x):
            with pytest.raises(OverlapError, match="'total' is written, and overlaps input 'x'"):
                engine.run(total, x)
            assert (memory == 1).all()
        else:
            assert np.array_equal(engine.run(total, x)[0], 2 * WEIGHTS)


def test_inputs_that_are_only_read_or_are_empty_may_overlap():
    inputs = (ParameterSpec("a", F64, (4,), (1,)),) * 2 + (
        ParameterSpec("c", F64, (0,), (1,), written=True),
    )
    a = np.ones(4)
    assert Engine(program("ret i32 0", inputs=inputs)).run(a, a, a[2:][:0]) == []


def test_call_takes_arguments_by_position_or_name(engine):
    assert np.array_equal(engine(x=np.ones(4), total=np.ones(4)), 2 * WEIGHTS)
    assert np.array_equal(engine(np.ones(4), x=np.ones(4)), 2 * WEIGHTS)


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ([np.ones(5)], {}, ValueError, r"'x' must be float64 of shape \(4,\), but .* \(5,\)"),
        ([np.ones(4, "f4")], {}, ValueError, "'x' must be float64 .* but is float32"),
        ([np.ones(4, ">f8")], {}, ValueError, "'x' must be float64 .* but is >f8"),
        (["text"], {}, TypeError, "'x' must be an array, not str"),
        ([np.ma.ones(4)], {}, TypeError, "masked"),
        ([], {}, TypeError, r"missing inputs: \['x'\]"),
        ([], {"y": 1}, TypeError, "no input 'y'"),
        ([], {"total": 1}, TypeError, "'total' was given twice"),
        ([1, 2], {}, TypeError, "got 3 arguments"),
    ],
)
def test_call_names_the_wrong_argument(engine, args, named, error, message):
    with pytest.raises(error, match=message):
        engine(np.ones(4), *args, **named)


def test_call_refuses_to_write_a_read_only_array(engine):
    with pytest.raises(ValueError, match=r"'total' .* read-only"):
        engine(np.frombuffer(bytes(32)), np.ones(4))


@pytest.mark.parametrize("stride", [1, -3])
def test_call_copies_other_layouts_in_and_out(stride):
    memory = np.zeros(8)
    unaligned = np.ndarray(4, F64, bytearray(33), 1)
    unaligned[:] = WEIGHTS
    assert np.array_equal(Engine(accumulate(stride=stride))(memory[::-2], unaligned), WEIGHTS**2)
    assert memory.tolist() == [0, 4, 0, 3, 0, 2, 0, 1]


def test_code_for_a_broadcast_takes_only_arrays_that_repeat():
    engine = Engine(accumulate(stride=0))
    assert np.array_equal(engine(np.zeros(4), np.ones(4)), WEIGHTS)
    with pytest.raises(ValueError, match="'x' was compiled for strides"):
        engine(np.zeros(4), WEIGHTS)


def test_call_accepts_overlapping_ranges_only_if_no_element_is_shared():
    engine = Engine(accumulate(stride=5))
    memory = np.ones(16)
    assert np.array_equal(engine(memory[1:5], memory[::5]), 2 * WEIGHTS)
    assert memory[:6].tolist() == [1, 2, 2, 2, 2, 1]
    for total in (memory[2:6], memory[:8:2]):
        with pytest.raises(OverlapError, match="shares memory with input 'x'"):
            engine(total, memory[::5])


def test_call_writes_through_dlpack(engine):
    class Tensor:
        data = np.ones(4)
        __dlpack__, __dlpack_device__ = data.__dlpack__, data.__dlpack_device__

    engine(Tensor(), WEIGHTS)
    assert np.array_equal(Tensor.data, 1 + WEIGHTS)


def test_a_python_number_takes_the_inputs_dtype_if_its_kind_fits():
    int32 = np.dtype(np.int32)
    body = "%n = load i32, ptr %s0\nstore i32 %n, ptr %s1\nret i32 0"
    inputs, outputs = (ParameterSpec("n", int32, (), ()),), (fixed_output((), int32),)
    engine = Engine(program(body, inputs=inputs, outputs=outputs))
    assert engine(7) == 7
    with pytest.raises(ValueError, match="must be int32"):
        engine(7.5)


@pytest.mark.parametrize("shared_bytes", [0, 5 << 20])
def test_the_arena_and_the_constants_are_aligned(shared_bytes):
    body = """
      store ptr %arena, ptr %s0
      %second = getelementptr ptr, ptr %s0, i64 1
      store ptr %s1, ptr %second
      ret i32 0"""
    parts = {"outputs": (fixed_output((2,), I64),), "constants": (np.ones(9)[1:],)}
    engine = Engine(program(body, shared_bytes=shared_bytes, **parts))
    assert (engine() % 64 == 0).all()
    assert engine.scratch_bytes == shared_bytes


def test_an_output_that_cannot_be_had_raises_memory_error():
    with pytest.raises(MemoryError):
        Engine(program("ret i32 0", outputs=(fixed_output((2**57,)),)))()


class DivergedError(Exception):
    pass


def failing(error, source=None):
    body = words("values", [-3, np.float64(2.5).view(np.int64), -1])
    body += "\n%all = load [3 x i64], ptr %values\nstore [3 x i64] %all, ptr %details\nret i32 2"
    checks = (
        CheckInfo("ValueError", "other"),
        CheckInfo(error_name(error), "{} {} {}", "ifu", source),
    )
    return program(body, checks=checks)


def test_a_failed_check_raises_at_the_users_line(tmp_path):
    script = tmp_path / "model.py"
    script.write_text("def step(a, i):\n    return a[i] + something_long\n")
    with pytest.raises(IndexError, match=f"^-3 2.5 {2**64 - 1}$") as caught:
        Engine(failing(IndexError, SourceLocation(str(script), 2)))()
    assert traceback.format_tb(caught.tb)[-1].splitlines() == [
        f'  File "{script}", line 2, in <compiled>',
        "    return a[i] + something_long",
    ]


def test_an_exception_class_that_is_not_built_in_must_be_given():
    with pytest.raises(DivergedError):
        Engine(failing(DivergedError), errors=[DivergedError])()
    with pytest.raises(EngineError, match="DivergedError"):
        Engine(failing(DivergedError))


def test_threads_share_an_engine():
    engine = Engine(accumulate(size=10_000))

    def work(n):
        total, x = np.zeros(10_000), np.full(10_000, float(n))
        return [engine(total, x) for _ in range(50)][-1][-1]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(8))) == [50 * n * 10_000 for n in range(8)]


def test_an_engine_pickles_after_it_has_run(engine):
    engine(np.ones(4), np.ones(4))
    assert np.array_equal(pickle.loads(pickle.dumps(engine))(np.ones(4), np.ones(4)), 2 * WEIGHTS)


def test_code_is_freed_with_its_engine():
    engine = Engine(accumulate())
    engine(np.ones(4), np.ones(4))
    library = weakref.ref(engine._executor.library)
    gc.disable()
    try:
        del engine
        assert library() is None
    finally:
        gc.enable()


def test_code_that_cannot_run_here_is_refused():
    foreign = NAMED_TARGETS["aarch64" if host_target().is_x86 else "x86-64-v3"]
    with pytest.raises(EngineError, match="architecture"):
        Engine(program("ret i32 0", target=foreign))()
    with pytest.raises(EngineError, match="needs avx9000"):
        Engine(dataclasses.replace(program("ret i32 0"), features=("avx9000",)))()
    with pytest.raises(EngineError, match="cannot load"):
        body = "call void @no_such_function()\nret i32 0"
        Engine(program(body, "declare void @no_such_function()"))()


def test_another_operating_system_gets_a_clear_message(monkeypatch):
    engine = Engine(program("ret i32 0"))
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(EngineError, match="tenfuse runs on Linux"):
        engine()


def test_code_loads_when_the_free_pages_lie_gigabytes_apart():
    script = r"""
        import mmap
        from support.native_programs import fixed_output, program
        from tenfuse.runtime import Engine

        body = "%x = load volatile double, ptr @x\nstore double %x, ptr %s0\nret i32 0"
        reading = program(body, "@x = internal constant double 2.5", outputs=(fixed_output(()),))
        Engine(reading)()
        pages, gaps = [], []
        for _ in range(20):
            pages += [mmap.mmap(-1, 1, mmap.MAP_PRIVATE) for _ in range(600)]
            gaps.append(mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE, prot=0))
        for page in pages[300::600]:
            page.close()
        engines = [Engine(reading) for _ in range(20)]
        print(sum(engine() for engine in engines))"""
    assert run_python(script) == "50.0"

"""When memory is read and freed, on a mock driver that works as late as CUDA may."""

import ctypes
import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tenfuse
from tenfuse.runtime.cuda import driver


class LazyDriver:
    """One stream, which does nothing until it is waited for. Launches only leave a record."""

    def __init__(self):
        self.pending, self.memory, self.uploads, self.launches = [], [], [], 0
        self.limit, self.freed_while_busy, self.grids, self.arguments = float("inf"), [], [], []

    def __getattr__(self, name):
        return (lambda *_: (0, 1)) if name.startswith("cu") else getattr(REAL, name)

    def cuMemAlloc(self, nbytes):
        if nbytes > self.limit:
            return REAL.CUresult.CUDA_ERROR_OUT_OF_MEMORY, 0
        self.memory.append(np.zeros(nbytes, np.uint8))
        return 0, self.memory[-1].ctypes.data

    def cuMemFree(self, address):
        self.freed_while_busy.append(bool(self.pending))
        return (0,)

    def cuMemcpyAsync(self, target, source, nbytes, stream):
        def copy():
            self.uploads.append(ctypes.string_at(source, nbytes))
            ctypes.memmove(target, source, nbytes)

        self.pending.append(copy)
        return (0,)

    def cuLaunchKernel(self, function, blocks, *rest):
        arguments = ctypes.cast(rest[-2], ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)))
        self.arguments.append({arguments[k][0] for k in range(3)})  # Every kernel has so many.
        self.grids.append(blocks)
        self.pending.append(lambda: setattr(self, "launches", self.launches + 1))
        return (0,)

    def cuEventCreate(self, flags):
        return 0, SimpleNamespace(happened=True)

    def cuEventRecord(self, event, stream):
        event.happened = False
        self.pending.append(lambda: setattr(event, "happened", True))
        return (0,)

    def cuEventSynchronize(self, event):
        while not event.happened:
            self.pending.pop(0)()
        return (0,)

    def cuStreamSynchronize(self, stream):
        while self.pending:
            self.pending.pop(0)()
        return (0,)


class GpuArray:
    """What tenfuse uses of a CuPy array."""

    def __init__(self, shape, dtype):
        self.memory = np.zeros(shape, dtype)
        self.data, self.device = SimpleNamespace(ptr=self.memory.ctypes.data), SimpleNamespace(id=0)

    def __getattr__(self, name):
        return getattr(self.memory, name)

    def __getitem__(self, index):
        return self.memory[index]


REAL, X = driver.cu, np.arange(64, dtype="f4")


@pytest.fixture
def gpu(monkeypatch):
    cuda = SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=7))
    cupy = SimpleNamespace(ndarray=GpuArray, empty=GpuArray, cuda=cuda)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(driver, "architecture", lambda _: "sm_90")
    monkeypatch.setattr(driver, "_context", lambda _: 1)
    monkeypatch.setattr(driver, "cu", mock := LazyDriver())
    yield mock
    gc.collect()  # What the mock made must not be released through the real driver.


def test_a_call_waits_for_its_uploads_but_not_for_its_kernels(gpu):
    engine, on_host = tenfuse.build(lambda a, b: a + b, X, X, target="sm_90"), X.copy()
    engine.run(GpuArray(64, "f4"), on_host)
    on_host[:] = -1
    assert gpu.launches == 0
    gpu.cuStreamSynchronize(7)
    assert gpu.uploads[0] == X.tobytes() and gpu.launches == 1


def test_a_call_with_all_arrays_on_the_gpu_waits_for_nothing(gpu):
    engine, arrays = tenfuse.build(lambda a: a + 1, X, target="sm_90"), [GpuArray(64, "f4")]
    arrays += engine.run(*arrays)
    assert gpu.pending and not gpu.uploads and not gpu.launches


def doubled(a):
    a *= 2


ANY_LENGTH = tenfuse.fake((tenfuse.Dim("n", min=0),), "f4")


def test_an_argument_of_any_size_is_written_where_it_lies(gpu):
    engine = tenfuse.build(doubled, ANY_LENGTH, target="sm_90")
    arrays = [GpuArray(length, "f4") for length in (16, 0, 5000)]
    for array in arrays:
        engine.run(array)
    assert gpu.grids == [1, 10]
    assert gpu.arguments == [{len(each.memory), each.data.ptr, 0} for each in arrays[::2]]
    gpu.cuStreamSynchronize(7)
    assert not gpu.uploads
    arrays[2].memory = arrays[2].memory[::2]
    with pytest.raises(ValueError, match=r"must have strides \(1,\) in elements, but has \(2,\)"):
        engine.run(arrays[2])


def test_an_arena_is_freed_only_once_the_gpu_has_finished_with_it(gpu):
    engine = tenfuse.build(lambda a: np.cumsum(a)[::-1] * 2, ANY_LENGTH, target="sm_90")
    engine.run(GpuArray(100, "f4"))
    assert gpu.pending
    engine.run(GpuArray(5000, "f4"))
    gpu.limit = 100_000
    with pytest.raises(MemoryError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        engine.run(GpuArray(50_000, "f4"))
    assert gpu.freed_while_busy == [False, False]
    assert engine.run(GpuArray(5000, "f4"))[0].shape == (5000,)


def test_an_argument_that_is_written_before_an_allocation_is_copied_first(gpu):
    def program(a):
        a += 1
        return a[a > 0]

    engine, array = tenfuse.build(program, X, target="sm_90"), GpuArray(64, "f4")
    array.memory[:] = X
    engine.run(array)
    assert gpu.uploads[0] == X.tobytes() and not any(array.data.ptr in a for a in gpu.arguments)

"""Host memory is read before a call returns, on a mock driver that works as late as CUDA may."""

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

    def __getattr__(self, name):
        return (lambda *_: (0, 1)) if name.startswith("cu") else getattr(REAL, name)

    def cuMemAlloc(self, nbytes):
        self.memory.append(np.zeros(nbytes, np.uint8))
        return 0, self.memory[-1].ctypes.data

    def cuMemcpyAsync(self, target, source, nbytes, stream):
        def copy():
            self.uploads.append(ctypes.string_at(source, nbytes))
            ctypes.memmove(target, source, nbytes)

        self.pending.append(copy)
        return (0,)

    def cuLaunchKernel(self, *_):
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


REAL, X = driver.cu, np.arange(64, dtype="f4")


@pytest.fixture
def gpu(monkeypatch):
    cuda = SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=7))
    cupy = SimpleNamespace(ndarray=GpuArray, empty=GpuArray, ascontiguousarray=None, cuda=cuda)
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

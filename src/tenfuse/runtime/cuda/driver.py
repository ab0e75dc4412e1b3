"""A GPU, through the CUDA driver. Every return code is checked."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from tenfuse.errors import EngineError
from tenfuse.runtime.cuda.device import Work
from tenfuse.runtime.cuda.plan import NEEDS_EXTRA, KernelImage

try:
    from cuda.bindings import driver as cu
except ImportError as error:
    raise EngineError(NEEDS_EXTRA) from error

_NODE_FIELDS = (
    "func",
    *(f"{level}Dim{axis}" for level in ("grid", "block") for axis in "XYZ"),
    "sharedMemBytes",
    "kernelParams",
)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    returned = function(*arguments)
    if returned[0]:
        is_short = returned[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        message = f"{function.__name__} failed with {returned[0].name}"
        raise MemoryError(message) if is_short else EngineError(message)
    return returned[-1]


@cache
def _initialise() -> None:
    try:
        _call(cu.cuInit, 0)
    except (EngineError, RuntimeError) as error:  # With no driver, it is a RuntimeError.
        raise EngineError('device="cuda" needs an NVIDIA GPU and its driver; found none') from error


def current_ordinal() -> int:
    """The number of the GPU that this thread last used, or else 0."""
    _initialise()
    return int(_call(cu.cuCtxGetDevice)) if int(_call(cu.cuCtxGetCurrent)) else 0


def _attribute(ordinal: int, name: str) -> int:
    _initialise()
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_call(cu.cuDeviceGetAttribute, attribute, ordinal))


def _capability(ordinal: int) -> list[str]:
    return [str(_attribute(ordinal, f"COMPUTE_CAPABILITY_{part}")) for part in ("MAJOR", "MINOR")]


@cache
def architecture(ordinal: int) -> str:
    """A name such as "sm_90"."""
    return "sm_" + "".join(_capability(ordinal))


def model_name(ordinal: int) -> str:
    """A name such as "NVIDIA H200"."""
    _initialise()
    name: bytes = _call(cu.cuDeviceGetName, 256, ordinal)
    return name.partition(b"\0")[0].decode()


def describe(ordinal: int) -> dict[str, str]:
    """Facts about a GPU, for a report."""
    shared_bytes = _attribute(ordinal, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR")
    return {
        "Selected Device": model_name(ordinal),
        "Compute Capability": ".".join(_capability(ordinal)),
        "SMs": str(_attribute(ordinal, "MULTIPROCESSOR_COUNT")),
        "Device Global Memory": f"{_call(cu.cuDeviceTotalMem, ordinal) >> 20} MiB",
        "Shared Memory per SM": f"{shared_bytes >> 10} KiB",
        "Memory Bus Width": f"{_attribute(ordinal, 'GLOBAL_MEMORY_BUS_WIDTH')} bits",
    }


@cache
def _context(ordinal: int) -> Any:
    """The primary context, which PyTorch and CuPy use too."""
    return _call(cu.cuDevicePrimaryCtxRetain, ordinal)


@contextmanager
def _inside(context: Any) -> Iterator[None]:
    _call(cu.cuCtxPushCurrent, context)
    try:
        yield
    finally:
        _call(cu.cuCtxPopCurrent)


class _Owner:
    """Releases the driver's objects when it is collected, once the GPU has finished with them."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._owned: list[tuple[Callable[..., Any], Any]] = []
        self._addresses: set[int] = set()
        weakref.finalize(self, _release, context, self._owned, self._addresses).atexit = False

    def _own(self, release: Callable[..., Any], create: Callable[..., Any], *arguments: Any) -> Any:
        with _inside(self._context):
            handle = _call(create, *arguments)
        self._owned.append((release, handle))
        return handle

    def allocate(self, nbytes: int) -> int:
        with _inside(self._context):
            address = int(_call(cu.cuMemAlloc, max(nbytes, 1)))
        self._addresses.add(address)
        return address

    def free(self, address: int) -> None:
        self._addresses.remove(address)
        with _inside(self._context):
            _call(cu.cuMemFree, address)


def _release(
    context: Any, owned: list[tuple[Callable[..., Any], Any]], addresses: set[int]
) -> None:
    with _inside(context):
        _call(cu.cuCtxSynchronize)
        for release, handle in owned:
            _call(release, handle)
        for address in addresses:
            _call(cu.cuMemFree, address)


class HostBlock(_Owner):
    """Page-locked memory, which every GPU knows as such."""

    def __init__(self, nbytes: int) -> None:
        super().__init__(_context(current_ordinal()))
        request = max(nbytes, 1), cu.CU_MEMHOSTALLOC_PORTABLE
        self.address = int(self._own(cu.cuMemFreeHost, cu.cuMemHostAlloc, *request))
        self.nbytes = nbytes


class _Event:
    def __init__(self) -> None:
        self.handle = _call(cu.cuEventCreate, 0)
        weakref.finalize(self, _call, cu.cuEventDestroy, self.handle).atexit = False


class _Kernel(NamedTuple):
    handle: Any
    function: KernelImage


class Gpu(_Owner):
    def __init__(self, ordinal: int, target: str) -> None:
        present = architecture(ordinal)
        # Code for sm_90 and later uses instructions that the next minor version may lack.
        if present != target and not (target[:-1] == present[:-1] == "sm_8" and target < present):
            raise EngineError(f"the engine was built for {target}, but the GPU is {present}")
        super().__init__(_context(ordinal))

    def load(self, function: KernelImage, code: bytes) -> _Kernel:
        module = self._own(cu.cuModuleUnload, cu.cuModuleLoadData, code)
        with _inside(self._context):
            handle = _call(cu.cuModuleGetFunction, module, function.name.encode())
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call(cu.cuFuncSetAttribute, handle, limit, function.shared_bytes)
        return _Kernel(handle, function)

    def keep(self, source: int, nbytes: int) -> int:
        address = self.allocate(nbytes)
        with _inside(self._context):
            _call(cu.cuMemcpyHtoD, address, source, nbytes)
            _call(cu.cuStreamSynchronize, 0)  # The copy returns before it has arrived.
        return address

    def queue(self) -> "GpuQueue":
        return GpuQueue(self._context)


class GpuQueue(_Owner):
    def __init__(self, context: Any) -> None:
        super().__init__(context)
        independent = cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream = int(self._own(cu.cuStreamDestroy, cu.cuStreamCreate, independent))
        untimed = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._finished = self._own(cu.cuEventDestroy, cu.cuEventCreate, untimed)
        self._graph: Any = None  # While one is being recorded, launches become its nodes.
        self._tips: list[Any] = []  # The nodes that the next one must follow.

    def begin(self, stream: int | None) -> int:
        stream = self._stream if stream is None else stream
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            _call(cu.cuStreamWaitEvent, stream, self._finished, 0)
        except EngineError:
            _call(cu.cuCtxPopCurrent)
            raise
        return stream

    def end(self, stream: int) -> None:
        try:
            _call(cu.cuEventRecord, self._finished, stream)
        finally:
            _call(cu.cuCtxPopCurrent)

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        if nbytes:
            _call(cu.cuMemcpyAsync, target, source, nbytes, stream)

    def wait(self, stream: int) -> None:
        _call(cu.cuStreamSynchronize, stream)

    def wait_for(self, event: _Event) -> None:
        _call(cu.cuEventSynchronize, event.handle)

    def launcher(self, kernel: _Kernel, blocks: int, arguments: list[int]) -> Work:
        table = (ctypes.c_void_p * len(arguments))(*arguments)
        handle, function = kernel
        shape = (blocks, 1, 1, function.threads, 1, 1, function.shared_bytes)

        def launch(stream: int) -> None:
            if self._graph is None:
                _call(cu.cuLaunchKernel, handle, *shape, stream, ctypes.addressof(table), 0)
                return
            node = cu.CUDA_KERNEL_NODE_PARAMS()
            for field, value in zip(_NODE_FIELDS, (handle, *shape, ctypes.addressof(table))):
                setattr(node, field, value)
            tips = self._tips
            self._tips = [_call(cu.cuGraphAddKernelNode, self._graph, tips, len(tips), node)]

        return launch

    def overlap(self, works: Sequence[Work], needs: Sequence[Sequence[int]], stream: int) -> None:
        """Makes branches in the graph, which the driver runs on separate streams."""
        start, nodes = self._tips, list[Any]()
        for work, needed in zip(works, needs):
            self._tips = [nodes[earlier] for earlier in needed] or start
            work(stream)
            nodes += self._tips
        awaited = {earlier for needed in needs for earlier in needed}
        self._tips = [node for number, node in enumerate(nodes) if number not in awaited]

    def event(self, stream: int) -> _Event:
        event = _Event()
        _call(cu.cuEventRecord, event.handle, stream)
        return event

    def between(self, first: _Event, second: _Event) -> float:
        with _inside(self._context):
            self.wait_for(second)
            return float(_call(cu.cuEventElapsedTime, first.handle, second.handle))

    def recorded(self, work: Work) -> Work:
        # Capturing a stream instead would fail any thread that waited for the whole GPU meanwhile.
        graph = self._graph = _call(cu.cuGraphCreate, 0)
        try:
            work(self._stream)
            executable = _call(cu.cuGraphInstantiate, graph, 0)
        finally:
            self._graph, self._tips = None, []
            _call(cu.cuGraphDestroy, graph)

        def replay(stream: int) -> None:
            _call(cu.cuGraphLaunch, executable, stream)

        # The driver lets a graph that is still running finish.
        weakref.finalize(replay, _call, cu.cuGraphExecDestroy, executable).atexit = False
        return replay

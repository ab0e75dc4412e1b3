"""Stands in for a GPU under `TRITON_INTERPRET=1`, so that kernels and plans can be tested anywhere.

Kernels run in Triton's interpreter, on host memory. NumPy supplies what that lacks.
"""

import ctypes
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from tenfuse.runtime.cuda.device import Work
from tenfuse.runtime.cuda.plan import KernelImage
from tenfuse.runtime.program import Array

_running = threading.Lock()  # The interpreter keeps its state in globals.


class InterpretedDevice:
    """Both the device and its queues. Work is done at once, so streams mean nothing."""

    def __init__(self) -> None:
        self._memory: dict[int, Array] = {}
        self._recording: list[Callable[[], None]] | None = None

    def queue(self) -> "InterpretedDevice":
        return InterpretedDevice()

    def load(self, function: KernelImage, code: bytes) -> tuple[Any, list[Any]]:
        namespace = {"tl": tl, "jit": InterpretedFunction, **_STAND_INS}
        exec(compile(code, f"<interpreted {function.name}>", "exec"), namespace)
        return namespace[function.name], [tl.str_to_ty(name, None) for name in function.parameters]

    def allocate(self, nbytes: int) -> int:
        # As on a GPU, new memory holds garbage.
        block = np.full(nbytes + 16, 0xFF, np.uint8)
        self._memory[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address: int) -> None:
        del self._memory[address]

    def keep(self, source: int, nbytes: int) -> int:
        address = self.allocate(nbytes)
        self.copy(address, source, nbytes, 0)
        return address

    def begin(self, stream: int | None) -> int:
        return 0

    def end(self, stream: int) -> None:
        pass

    def wait(self, stream: int) -> None:
        pass

    def wait_for(self, event: float) -> None:
        pass

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def launcher(self, kernel: tuple[Any, list[Any]], blocks: int, arguments: list[int]) -> Work:
        function, types = kernel
        slots = [ctypes.c_int64.from_address(address) for address in arguments]

        def run(values: list[Any]) -> None:
            with _running, np.errstate(all="ignore"):
                function[(blocks,)](*values)

        def launch(stream: int) -> None:
            values = [
                _tensor(np.array(slot.value, np.uint64 if type_.is_ptr() else np.int64), type_)
                for slot, type_ in zip(slots, types)
            ]
            if self._recording is None:
                run(values)
            else:
                self._recording.append(partial(run, values))

        return launch

    def overlap(self, works: Sequence[Work], needs: Sequence[Sequence[int]], stream: int) -> None:
        """Always runs the last launch that is ready, so that a missing dependence shows."""
        waiting = set(range(len(works)))
        while waiting:
            waiting.remove(ready := max(k for k in waiting if waiting.isdisjoint(needs[k])))
            works[ready](stream)

    def event(self, stream: int) -> float:
        return time.perf_counter()

    def between(self, first: float, second: float) -> float:
        return 1000 * (second - first)

    def recorded(self, work: Work) -> Work:
        launches = self._recording = []
        work(0)
        self._recording = None

        def replay(stream: int) -> None:
            for launch in launches:
                launch()

        return replay


def _tensor(data: Array, element: Any) -> Any:
    type_ = tl.block_type(element, list(data.shape)) if data.shape else element
    return tl.tensor(TensorHandle(np.atleast_1d(data), element), type_)


def _data(tensor: Any) -> Array:
    data: Array = tensor.handle.data.reshape([int(extent) for extent in tensor.shape])
    return data


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_tensors(*operands: Any) -> Any:
        arrays = [_data(operand) for operand in operands]
        return _tensor(np.asarray(function(*arrays), arrays[0].dtype), operands[0].dtype)

    return on_tensors


def _scan(tile: Any, axis: int, combine: Any) -> Any:
    """Replaces Triton's interpreted scan, which slowly calls `combine` once for each element."""
    data, reach = np.moveaxis(_data(tile), axis, 0).copy(), 1
    while reach < len(data):
        for_first = _tensor(np.resize(data[:-reach], data.shape), tile.dtype)
        for_second = _tensor(np.resize(data[reach:], data.shape), tile.dtype)
        data[reach:] = _data(combine.fn(for_first, for_second))[:-reach]
        reach *= 2
    return _tensor(np.moveaxis(data, 0, axis).copy(), tile.dtype)


def _reduce(tile: Any, axis: int, combine: Any) -> Any:
    while (data := _data(tile)).shape[axis] > 1:
        tile = combine.fn(*(_tensor(half.copy(), tile.dtype) for half in np.split(data, 2, axis)))
    return _tensor(data.squeeze(axis), tile.dtype)


def _dot(left: Any, right: Any, total: Any, **options: Any) -> Any:
    """Replaces Triton's interpreted `dot`, which takes the bits of a bfloat16 for an integer."""
    sums = _data(total)
    a, b = (
        (_data(t).view(ml_dtypes.bfloat16) if t.dtype.is_bf16() else _data(t)).astype(sums.dtype)
        for t in (left, right)
    )
    if options["input_precision"] == "tf32":  # Tensor cores ignore the last 13 bits.
        a, b = ((each.view(np.uint32) & 0xFFFFE000).view(np.float32) for each in (a, b))
    return _tensor(sums + a @ b, total.dtype)


def _splat(type_: Any, scalar: Any) -> Any:
    """Replaces Triton's interpreted splat, which gives a comparison the dtype of its operands."""
    return TensorHandle(np.full(type_.shape, scalar.data.flat[0], scalar.data.dtype), scalar.dtype)


def _atomic(operation: Any, pointer: Any, operand: Any, mask: Any, *ordering: Any) -> Any:
    """A GPU's atomic sum of float32s takes a denormal term for zero."""
    if operand.data.dtype == np.float32:
        is_normal = ~(np.abs(operand.data) < np.finfo(np.float32).tiny)
        operand = TensorHandle(np.where(is_normal, operand.data, 0), operand.dtype)
    return _exact_atomic(operation, pointer, operand, mask, *ordering)


def _tgamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


_exact_atomic = interpreter_builder.create_atomic_rmw
interpreter_builder.create_atomic_rmw = _atomic
interpreter_builder.create_splat = _splat
interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)

_SAME_NAMES = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh atan2 hypot pow fmod copysign floor ceil trunc rint"""
_LIBDEVICE = {
    **{name: getattr(np, name) for name in _SAME_NAMES.split()},
    **{name: np.vectorize(getattr(math, name), [float]) for name in ("erf", "erfc")},
    "tgamma": np.vectorize(_tgamma, [float]),
    "lgamma": np.vectorize(_lgamma, [float]),
    "sqrt_rn": np.sqrt,
    "div_rn": np.divide,
}
_STAND_INS = {
    "libdevice": SimpleNamespace(**{name: _lifted(rule) for name, rule in _LIBDEVICE.items()}),
    "associative_scan": _scan,
    "reduce": _reduce,
    "dot": _dot,
}

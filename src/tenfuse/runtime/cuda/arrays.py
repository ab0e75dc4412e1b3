"""Other libraries' arrays on the GPU, which are used where they lie.

DLPack describes any of them, but takes microseconds for each. So PyTorch and CuPy are asked
directly for addresses, for the current stream and for results, which their own allocators then own.
"""

import ctypes
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tenfuse.runtime import arguments
from tenfuse.runtime.program import DType, InputSpec, strides_of
from tenfuse.runtime.sizing import SizedInput

_DLPACK_CUDA = 2
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_BOOL = 6
_DEFAULT_STREAM = 1  # The default stream's number, both to DLPack and to the driver.


class ArrayLibrary(NamedTuple):
    """`empty` makes a result beside a given array. Without it, results are NumPy's.

    `restrided` copies an array into a layout that has no gaps.
    """

    address: Callable[[Any], int]
    ordinal: Callable[[Any], int]
    stream: Callable[[int], int | None]
    empty: Callable[[Any, tuple[int, ...], DType], Any] | None = None
    restrided: Callable[[Any, InputSpec], Any] | None = None


@dataclass(frozen=True)
class DLPackArray:
    """An array as DLPack describes it. It is ready for work on the default stream."""

    address: int
    ordinal: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    capsule: object = None  # Keeps the memory alive.


def library_of(kind: type) -> ArrayLibrary | None:
    """The library of a type of array on the GPU, if its arrays can be used directly."""
    if kind is DLPackArray:
        return ArrayLibrary(attrgetter("address"), attrgetter("ordinal"), lambda _: _DEFAULT_STREAM)
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        return ArrayLibrary(
            torch.Tensor.data_ptr,
            torch.Tensor.get_device,
            lambda ordinal: int(torch._C._cuda_getCurrentRawStream(ordinal)),
            _reporting_shortage(
                lambda like, shape, dtype: like.new_empty(shape, dtype=getattr(torch, _name(dtype)))
            ),
            _reporting_shortage(
                lambda array, to: array.new_empty_strided(to.shape, to.strides).copy_(array)
            ),
        )
    if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        return ArrayLibrary(
            attrgetter("data.ptr"),
            attrgetter("device.id"),
            lambda ordinal: int(cupy.cuda.get_current_stream(ordinal).ptr),
            lambda like, shape, dtype: cupy.empty(shape, dtype),
            _restrided_by_cupy,
        )
    return None


def _reporting_shortage(allocating: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's error for a lack of memory is no `MemoryError`, as CuPy's and NumPy's are."""

    def allocate(*operands: Any) -> Any:
        try:
            return allocating(*operands)
        except sys.modules["torch"].cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error

    return allocate


def _restrided_by_cupy(array: Any, to: InputSpec) -> Any:
    cupy = sys.modules["cupy"]
    copy = cupy.ndarray(to.shape, to.dtype, cupy.empty(to.shape, to.dtype).data, to.byte_strides)
    copy[...] = array
    return copy


@cache
def _name(dtype: DType) -> str:
    """`dtype.name`, which NumPy takes microseconds to compute."""
    return dtype.name


def checked(input_: InputSpec | SizedInput, value: Any) -> Any:
    """An argument as `run` takes it, if it is what the code was compiled for."""
    if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] != _DLPACK_CUDA:
        return arguments.checked(input_, value)
    is_native = library_of(type(value)) is not None
    value = value.detach() if getattr(value, "requires_grad", False) else value
    if getattr(value, "is_neg", bool)():  # As `z.conj().imag` is. DLPack would drop the sign.
        raise ValueError(f"input {input_.name!r} is a negated view; pass its `resolve_neg()`")
    try:
        # -1 asks for no ordering: work on those libraries' arrays goes on their own stream.
        found = _exported(value.__dlpack__(stream=-1 if is_native else _DEFAULT_STREAM))
    except (BufferError, RuntimeError, KeyError) as error:
        raise ValueError(f"input {input_.name!r} cannot be read by DLPack: {error}") from error
    input_.require_type(found.dtype, found.shape)
    # The strides of an input with run-time sizes follow from the whole call.
    if isinstance(input_, InputSpec) and not _has_strides(input_, found):
        raise _wrong_strides(input_, found)
    return value if is_native else found


def laid_out(input_: InputSpec, array: Any, library: ArrayLibrary, may_copy: bool) -> Any:
    """An array on the GPU, or else a copy of it there, with the strides that the code expects."""
    if _has_strides(input_, array):
        return array
    has_no_gaps = input_.span == (0, math.prod(input_.shape) * input_.dtype.itemsize)
    if may_copy and has_no_gaps and library.restrided:
        return library.restrided(array, input_)
    raise _wrong_strides(input_, array)


def _has_strides(input_: InputSpec, array: Any) -> bool:
    steps = zip(input_.shape, strides_of(array), input_.strides)
    return 0 in input_.shape or all(n == 1 or ours == theirs for n, ours, theirs in steps)


def _wrong_strides(input_: InputSpec, array: Any) -> ValueError:
    return ValueError(
        f"input {input_.name!r} must have strides {input_.strides} in elements, "
        f"but has {strides_of(array)}"
    )


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _exported(capsule: object) -> DLPackArray:
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    name = "bool" if tensor.code == _DLPACK_BOOL else f"{_DLPACK_KINDS[tensor.code]}{tensor.bits}"
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple(tensor.strides[: tensor.ndim])
    else:
        strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    address = tensor.data + tensor.byte_offset
    return DLPackArray(address, tensor.device_id, np.dtype(name), shape, strides, capsule)

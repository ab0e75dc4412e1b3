"""Other libraries' arrays on the GPU, which are used where they lie.

DLPack describes any of them, but takes microseconds for each. So PyTorch and CuPy are asked
directly for addresses, for the current stream and for results, which their own allocators then own.
"""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tenfuse.runtime import arguments
from tenfuse.runtime.program import DType, InputSpec
from tenfuse.runtime.sizing import SizedInput

_DLPACK_CUDA = 2
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_BOOL = 6
_DEFAULT_STREAM = 1  # The default stream's number, both to DLPack and to the driver.


class ArrayLibrary(NamedTuple):
    """`empty` makes a result beside a given array. Without it, results are NumPy's."""

    address: Callable[[Any], int]
    ordinal: Callable[[Any], int]
    stream: Callable[[int], int | None]
    empty: Callable[[Any, tuple[int, ...], DType], Any] | None = None
    packed: Callable[[Any], Any] = np.ndarray.copy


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
            lambda like, shape, dtype: like.new_empty(shape, dtype=getattr(torch, _name(dtype))),
            torch.Tensor.contiguous,
        )
    if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        return ArrayLibrary(
            attrgetter("data.ptr"),
            attrgetter("device.id"),
            lambda ordinal: int(cupy.cuda.get_current_stream(ordinal).ptr),
            lambda like, shape, dtype: cupy.empty(shape, dtype),
            cupy.ascontiguousarray,
        )
    return None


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
    if isinstance(input_, InputSpec):  # An input of run-time size is copied, whatever its strides.
        _require_strides(input_, found)
    return value if is_native else found


def _require_strides(input_: InputSpec, found: DLPackArray) -> None:
    steps = zip(found.shape, found.strides, input_.strides)
    if 0 not in found.shape and any(n > 1 and ours != theirs for n, ours, theirs in steps):
        raise ValueError(
            f"input {input_.name!r} must have strides {input_.strides} in elements, "
            f"but has {found.strides}"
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

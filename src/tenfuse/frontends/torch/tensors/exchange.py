"""Hands tensors to engines and takes their results back, without copying."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.ir.dtypes import BFLOAT16

_MOST_COPIED = 2**16  # Bytes in a result that is copied, which takes a few microseconds.


class InputAdapter:
    """Presents the memory at `layout` to an engine, given a tensor that starts at `start` in it."""

    def __init__(self, layout: TensorLayout, dtype: torch.dtype, start: int = 0) -> None:
        self._layout, self._dtype, self._start = layout, numpy_dtype(dtype), start
        self._latest: tuple[int, NDArray[Any] | None] = (0, None)

    def on_cpu(self, tensor: torch.Tensor) -> NDArray[Any]:
        """An array that is valid while the tensor's memory is.

        `Tensor.numpy()` is slower, lacks bfloat16, and stops the tensor from ever being resized.
        """
        pointer, array = self._latest
        if tensor.data_ptr() != pointer or array is None:
            pointer, size = tensor.data_ptr(), self._dtype.itemsize
            interface = {
                "version": 3,
                "data": (pointer - self._start * size, False),
                "typestr": f"|V{size}",
                "shape": self._layout.shape,
                "strides": tuple(stride * size for stride in self._layout.strides),
            }
            array = np.asarray(_Exporter(interface)).view(self._dtype)
            self._latest = pointer, array
        return array

    def on_gpu(self, tensor: torch.Tensor) -> torch.Tensor:
        """An engine reads only the address of a parameter whose shape is fixed."""
        if not self._start:
            return tensor
        return tensor.as_strided((1,), (1,), tensor.storage_offset() - self._start)

    def viewed_on_gpu(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.as_strided(*self._layout[:2], tensor.storage_offset() - self._start)


class _Exporter:
    def __init__(self, interface: dict[str, Any], owner: object = None) -> None:
        self.__array_interface__, self._owner = interface, owner


def shared_array(tensor: torch.Tensor) -> NDArray[Any]:
    """An array on the memory of a CPU tensor that has elements, which it keeps alive."""
    array = InputAdapter(TensorLayout.of(tensor), tensor.dtype).on_cpu(tensor)
    interface = array.__array_interface__
    return np.asarray(_Exporter(interface, tensor)).view(array.dtype)


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """A copy in host memory."""
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    if not tensor.numel():
        return np.empty(tensor.shape, numpy_dtype(tensor.dtype))
    return shared_array(tensor).copy()


def to_result(array: NDArray[Any] | torch.Tensor) -> torch.Tensor:
    """A tensor for the user. Only memory that PyTorch has allocated can grow under `resize_`."""
    tensor = to_tensor(array)
    return tensor.clone() if tensor is not array and array.nbytes <= _MOST_COPIED else tensor


def to_tensor(array: NDArray[Any] | torch.Tensor) -> torch.Tensor:
    if isinstance(array, torch.Tensor):  # An engine returns tensors for inputs on a GPU.
        return array
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)

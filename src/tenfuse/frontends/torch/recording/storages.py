"""Pairs each storage of PyTorch's fake tensors with a storage of our fake arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tenfuse.decompositions.basics import Array, apply, as_array, broadcast, full, primitive
from tenfuse.decompositions.extents import conform
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.conventions import converted
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.layout import TensorLayout, index_map
from tenfuse.frontends.torch.tensors.schemas import is_empty
from tenfuse.ir.dtypes import DType, kind, part_dtype
from tenfuse.ir.sizes import symbols_in
from tenfuse.ops import Bitcast
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage


@dataclass(eq=False)
class StorageBinding:
    """One of our storages, bound to one of PyTorch's, in which its elements lie at `layout`."""

    storage: Storage
    layout: TensorLayout
    owner: torch.Tensor  # Kept, so that no later storage gets the same identity.
    partial: bool = False  # Whether the real storage may hold more than these elements.

    def view(self, layout: TensorLayout, dtype: DType) -> Array:
        own = self.storage.value.dtype
        if dtype == own:
            if not self.layout.covers(layout):
                raise UnsupportedError("a view reaches beyond the memory of its base")
            return FakeArray(self.storage, index_map(self.layout, layout))
        return self._reinterpreted(layout, dtype, own)

    def _reinterpreted(self, layout: TensorLayout, dtype: DType, own: DType) -> Array:
        """A storage has one dtype, so all but the plain real and imaginary parts are copies."""
        if own.kind == "c" and dtype == part_dtype(own):
            shape, strides, offset = layout
            if all(stride % 2 == 0 or n == 1 for n, stride in zip(shape, strides)):
                whole = self.view(
                    TensorLayout(shape, tuple(s // 2 for s in strides), offset // 2), own
                )
                return whole.imag if offset % 2 else whole.real
            whole = FakeArray.holding(self.storage.value)
            shape, strides, offset = _doubled(self.layout)
            pairs: Array = np.stack([whole.real, whole.imag], axis=-1)
            return pairs.view_through(
                index_map(TensorLayout((*shape, 2), (*strides, 1), offset), layout)
            )
        if dtype.kind == "c" and own == part_dtype(dtype):
            real = _doubled(layout)
            imaginary = real._replace(offset=real.offset + 1)
            return apply("complex", self.view(real, own), self.view(imaginary, own))
        if own.itemsize == dtype.itemsize and {kind(own), kind(dtype)} <= set("iuf"):
            return primitive(Bitcast(dtype), self.view(layout, own))
        raise UnsupportedError(f"memory of {own} cannot be viewed as {dtype}")


def _doubled(layout: TensorLayout) -> TensorLayout:
    return TensorLayout(
        layout.shape, tuple(2 * stride for stride in layout.strides), 2 * layout.offset
    )


class StorageMap:
    """What each fake tensor holds. Tensors that share a storage see each other's writes."""

    def __init__(self) -> None:
        self._bindings: dict[int, StorageBinding] = {}

    def find(self, tensor: torch.Tensor) -> StorageBinding | None:
        return self._bindings.get(tensor.untyped_storage()._cdata)

    def is_partial(self, tensor: torch.Tensor) -> bool:
        binding = self.find(tensor)
        return binding is not None and binding.partial

    def add(self, tensor: torch.Tensor, storage: Storage, layout: TensorLayout) -> StorageBinding:
        binding = self._bindings[tensor.untyped_storage()._cdata] = StorageBinding(
            storage, layout, tensor
        )
        return binding

    def read(self, tensor: torch.Tensor) -> Array:
        layout, dtype = TensorLayout.of(tensor), numpy_dtype(tensor.dtype)
        if 0 in layout.shape:
            if layout.symbols:
                return full(layout.shape, converted(0, dtype))
            return as_array(np.empty(layout.shape, dtype))
        binding = self.find(tensor)
        if binding is None:
            raise UnsupportedError("the graph uses a tensor that is not one of its inputs")
        return _with_lazy_signs(tensor, binding.view(layout, dtype))

    def write(self, tensor: torch.Tensor, contents: Any) -> None:
        if is_empty(tensor):
            return
        target = self.read(tensor)
        binding = self.find(tensor)
        if not TensorLayout.of(tensor).is_nested:
            raise UnsupportedError("it writes to a tensor whose elements may share memory")
        if binding is None or target.storage is not binding.storage:
            raise UnsupportedError("it writes through a conjugate view, or one of another dtype")
        new = _fitted(contents, tensor)
        # `a[key] += b` ends by copying the updated view onto itself.
        is_same_view = new.storage == target.storage and new.index_map == target.index_map
        if not (is_same_view and new.part == target.part):
            target.store(new.value)

    def define(self, tensor: torch.Tensor, contents: Any) -> None:
        """Gives a new tensor its contents, laid out in the order that PyTorch would use."""
        layout = TensorLayout.of(tensor)
        if 0 in layout.shape:
            return
        if layout.symbols or (layout.is_nested and layout.span == math.prod(layout.shape)):
            array = _with_lazy_signs(tensor, _fitted(contents, tensor))
            value = array.permuted(layout.order).value
            self.add(tensor, Storage.holding(value), layout.permuted(layout.order))
        else:
            blank = full((layout.span,), converted(0, numpy_dtype(tensor.dtype)))
            self.add(tensor, blank.storage, TensorLayout((layout.span,), (1,), layout.offset))
            self.write(tensor, contents)


def _fitted(contents: Any, tensor: torch.Tensor) -> Array:
    """`contents` in the tensor's dtype. A single number fills it."""
    array, shape = converted(contents, numpy_dtype(tensor.dtype)), TensorLayout.of(tensor).shape
    if array.ndim == len(shape) and symbols_in(*shape, *array.extents):
        return conform(array, shape, "an operator's result has another size than PyTorch expects")
    if array.extents not in (shape, ()):
        raise UnsupportedError(f"its decomposition gave the shape {array.shape}, not {shape}")
    return broadcast(array, shape)


def _with_lazy_signs(tensor: torch.Tensor, array: Array) -> Array:
    array = np.conjugate(array) if tensor.is_conj() else array
    return -array if tensor.is_neg() else array

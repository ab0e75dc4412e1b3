"""NumPy arrays in page-locked memory, which the GPU copies directly and at the bus's full speed."""

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tenfuse.runtime.program import Array, DType

_KEPT_BLOCKS = 2  # A loop still holds its last result while it makes the next.


def pinned(array: ArrayLike) -> Array:
    """A page-locked copy in C order. A run that is given one returns page-locked results."""
    source = np.asarray(array)
    copy = PinnedPool().take(source.shape, source.dtype)
    copy[...] = source
    return copy


def is_pinned(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _Lease)


class _Lease:
    """The base of a block's array and of its views, so it lives as long as any of them."""

    def __init__(self, block: Any) -> None:
        self._block = block
        data = (block.address, False)
        self.__array_interface__ = {"shape": (block.nbytes,), "typestr": "u1", "data": data}


class PinnedPool:
    """Makes arrays. Locking pages is slow, so it reuses the memory of those that were dropped."""

    def __init__(self) -> None:
        self._leases: dict[Any, weakref.ref[_Lease]] = {}

    def take(self, shape: tuple[int, ...], dtype: DType) -> Array:
        from tenfuse.runtime.cuda.driver import HostBlock

        nbytes = math.prod(shape) * dtype.itemsize
        self._leases = {b: lease for b, lease in self._leases.items() if b.nbytes >= nbytes}
        block = next((block for block, lease in self._leases.items() if not lease()), None)
        lease = _Lease(block := block or HostBlock(nbytes))
        if block in self._leases or len(self._leases) < _KEPT_BLOCKS:
            self._leases[block] = weakref.ref(lease)
        return np.asarray(lease)[:nbytes].view(dtype).reshape(shape)

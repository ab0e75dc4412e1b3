"""Copies a call's arguments, so that it can be made without changing them."""

import copy
import ctypes
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds


def faithful_copy(tree: Any) -> Any:
    """A deep copy whose arrays have the same strides, and overlap as the originals do."""
    seen: dict[int, Any] = {}
    copy.deepcopy(tree, seen)
    found = (x for x in seen.get(id(seen), ()) if type(x) is np.ndarray)
    arrays = sorted((x for x in found if x.size and not x.dtype.hasobject), key=byte_bounds)
    groups: list[list[Any]] = []
    for array in arrays:
        if not groups or byte_bounds(array)[0] >= max(byte_bounds(x)[1] for x in groups[-1]):
            groups.append([])
        groups[-1].append(array)
    copies = {}
    for group in groups:
        low, high = byte_bounds(group[0])[0], max(byte_bounds(x)[1] for x in group)
        memory = np.frombuffer(ctypes.string_at(low, high - low), np.uint8).copy()
        for x in group:
            copies[id(x)] = np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - low, x.strides)
            copies[id(x)].flags.writeable = x.flags.writeable
    return copy.deepcopy(tree, copies)

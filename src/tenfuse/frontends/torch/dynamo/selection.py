"""Indexing by an integer that is known only at run time, as in `cache[:, step] = key`.

The result is a view at a run-time offset. PyTorch's fake tensors cannot describe that, so they
see the view at position 0, and `StorageMap` adds the offset.
"""

from typing import Any

import torch

from tenfuse.decompositions.slicing import position
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.tracing.number import FakeNumber

_MASKS = (torch.bool, torch.uint8)


def select(tensor: torch.Tensor, axis: int, index: FakeNumber, memory: StorageMap) -> torch.Tensor:
    offset = position(index, axis, tensor.shape[axis]) * tensor.stride(axis)
    first = tensor.select(axis, 0)
    return memory.shifted(first, offset) if first.numel() else first


def select_at_run_time(
    tensor: torch.Tensor, key: Any, memory: StorageMap
) -> tuple[torch.Tensor, Any]:
    """A view and a key that pick what `tensor[key]` does, with no run-time integer in the key."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if not any(map(_is_run_time_integer, entries)):
        return tensor, key
    skipped = tensor.ndim - sum(map(_axes_used, entries))
    axis, rest = 0, []
    for entry in entries:
        if _is_run_time_integer(entry):
            index = entry if isinstance(entry, FakeNumber) else memory.read(entry).item()
            tensor = select(tensor, axis, index, memory)
        else:
            rest.append(entry)
            axis += skipped if entry is ... else _axes_used(entry)
    return tensor, tuple(rest)


def _is_run_time_integer(entry: Any) -> bool:
    if isinstance(entry, torch.Tensor):
        return not entry.ndim and entry.dtype not in _MASKS
    return isinstance(entry, FakeNumber) and entry.python_type is int


def _axes_used(entry: Any) -> int:
    if isinstance(entry, torch.Tensor) and entry.dtype in _MASKS:
        return entry.ndim
    return 0 if entry is None or entry is ... or isinstance(entry, bool) else 1

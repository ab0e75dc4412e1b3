"""Indexing by an integer that is known only at run time, as in `cache[:, step] = key`.

PyTorch's C++ wants a plain integer in a key, but `select` takes a symbolic one.
"""

from typing import Any

import torch

_MASKS = (torch.bool, torch.uint8)


def select_at_run_time(tensor: torch.Tensor, key: Any) -> tuple[torch.Tensor, Any]:
    """A view and a key that pick what `tensor[key]` does, with no run-time integer in the key."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if not any(map(_is_run_time_integer, entries)):
        return tensor, key
    skipped = tensor.ndim - sum(map(_axes_used, entries))
    axis, rest = 0, []
    for entry in entries:
        if _is_run_time_integer(entry):
            index: Any = entry.item() if torch.is_tensor(entry) else entry
            tensor = tensor.select(axis, index)
        else:
            rest.append(entry)
            axis += skipped if entry is ... else _axes_used(entry)
    return tensor, tuple(rest)


def _is_run_time_integer(entry: Any) -> bool:
    if isinstance(entry, torch.Tensor):
        return not entry.ndim and entry.dtype not in _MASKS
    return isinstance(entry, torch.SymInt)


def _axes_used(entry: Any) -> int:
    if isinstance(entry, torch.Tensor) and entry.dtype in _MASKS:
        return entry.ndim
    return 0 if entry is None or entry is ... or isinstance(entry, bool) else 1

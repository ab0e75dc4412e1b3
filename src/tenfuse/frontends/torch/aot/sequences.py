"""Packed and jagged sequences, written with masks. PyTorch's own versions read the lengths."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher

from tenfuse.errors import UnsupportedError


def _require(holds: Tensor, message: str) -> None:
    torch._assert_async(holds.all(), message)


def _within(lengths: Tensor, longest: Any) -> Tensor:
    """For each sequence and position, whether the sequence reaches that far."""
    return torch.arange(longest, device=lengths.device) < lengths[:, None]


def _spread(values: Tensor, mask: Tensor, padding: float) -> Tensor:
    padded = values.new_full((*mask.shape, *values.shape[1:]), padding)
    padded[mask] = values
    return padded


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x = x.transpose(0, 1) if batch_first else x
    _require((lengths > 0) & (lengths <= x.shape[0]), "a length is not from 1 to the padded one")
    _require(lengths[1:] <= lengths[:-1], "the lengths must be sorted in decreasing order")
    mask = _within(lengths, x.shape[0]).T
    counts = mask.sum(1)
    return x[mask], counts[counts > 0]


def _unpack(
    values: Tensor, counts: Tensor, batch_first: bool, padding: float, total_length: Any
) -> tuple[Tensor, Tensor]:
    batch: Any = counts[0].item()
    torch._check(batch >= 0)  # type: ignore[no-untyped-call]
    torch._check(batch <= values.shape[0])  # type: ignore[no-untyped-call]
    mask = _within(torch.constant_pad_nd(counts, (0, total_length - counts.shape[0])), batch)
    padded = _spread(values, mask, padding)
    return padded.transpose(0, 1) if batch_first else padded, mask.sum(0)


def _lengths(offsets: Sequence[Tensor]) -> Tensor:
    if len(offsets) != 1:
        raise UnsupportedError("a tensor with several jagged axes is not supported")
    return offsets[0].diff()


def _to_padded(
    values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[Any], padding_value: float = 0
) -> Tensor:
    mask = _within(_lengths(offsets), max_lengths[0])
    places = offsets[0][:-1, None] + torch.arange(max_lengths[0], device=values.device)
    return _spread(values[places[mask]], mask, padding_value)


def _to_jagged(dense: Tensor, offsets: Sequence[Tensor], total_L: Any = None) -> Tensor:
    lengths = _lengths(offsets)
    _require((lengths >= 0) & (lengths <= dense.shape[1]), "a length exceeds the padded one")
    values = dense[_within(lengths, dense.shape[1])]
    torch._check(total_L is None or values.shape[0] == total_L)  # type: ignore[no-untyped-call]
    return values


def _split(*args: Any, **keywords: Any) -> Any:
    """Runs the Python version, which asks for each position; the C++ reads their memory."""
    with enable_python_dispatcher():
        return torch.tensor_split(*args, **keywords)


REWRITES: dict[str, Callable[..., Any]] = {
    "_pack_padded_sequence": _pack,
    "_pad_packed_sequence": _unpack,
    "_jagged_to_padded_dense_forward": _to_padded,
    "_padded_dense_to_jagged_forward": _to_jagged,
    "tensor_split": _split,
}

"""Which parameter of the engine each input tensor lies in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.ir.sizes import Size
from tenfuse.tracing.layout import is_packed


class InputRegion(NamedTuple):
    """Memory that becomes one parameter. `members` pairs an input's position with its offset."""

    layout: TensorLayout
    members: tuple[tuple[int, Size], ...]
    is_whole_storage: bool = False


def own_region(position: int, layout: TensorLayout) -> InputRegion:
    """The region of one tensor, which is right unless it is written and overlaps another."""
    layout = layout.unexpanded()
    if layout.symbols:
        # Only in a packed array can a position be divided into indices at every size.
        layout = layout.permuted(layout.order)
        has_axes = is_packed(layout.shape, layout.strides)
    else:
        has_axes = layout.is_nested
    return InputRegion(layout if has_axes else TensorLayout.flat(layout.span), ((position, 0),))


def shared_regions(inputs: Sequence[Any], whole_storages: bool) -> tuple[InputRegion, ...]:
    """A flat region for each set of tensors that overlap, or else for each whole storage."""
    spans = {n: _address_range(x, whole_storages) for n, x in enumerate(inputs) if _has_elements(x)}
    groups: list[list[int]] = []
    reach = 0
    for position in sorted(spans, key=spans.__getitem__):
        begin, end = spans[position]
        if begin >= reach:
            groups.append([])
        groups[-1].append(position)
        reach = max(reach, end)

    regions = []
    for group in sorted(map(sorted, groups)):
        if len(group) == 1 and not whole_storages:
            continue
        first = inputs[group[0]]
        begin, end = min(spans[n][0] for n in group), max(spans[n][1] for n in group)
        if any(inputs[n].dtype != first.dtype for n in group):
            raise UnsupportedError("inputs of different dtypes share memory")
        members = tuple((n, (inputs[n].data_ptr() - begin) // first.itemsize) for n in group)
        layout = TensorLayout.flat((end - begin) // first.itemsize)
        regions.append(InputRegion(layout, members, whole_storages))
    return tuple(regions)


def _has_elements(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() > 0


def _address_range(tensor: torch.Tensor, whole_storage: bool) -> tuple[int, int]:
    """The addresses of the first byte and of the one past the last."""
    if whole_storage:
        storage = tensor.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return tensor.data_ptr(), tensor.data_ptr() + TensorLayout.of(tensor).span * tensor.itemsize

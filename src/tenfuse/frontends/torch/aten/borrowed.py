"""The long tail: operators written in other ATen operators, by PyTorch or else here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch._prims_common import clone_preserve_strides

from tenfuse.decompositions.registry import Borrowed, core_decompositions, register_decomposition
from tenfuse.frontends.torch.tensors.schemas import is_composite, is_view
from tenfuse.tracing.dispatch import packet_of

ops = torch.ops.aten


def _as_strided_scatter(x: Tensor, part: Tensor, *layout: Any) -> Tensor:
    result: Tensor = clone_preserve_strides(x)  # type: ignore[no-untyped-call]
    result.as_strided(*layout).copy_(part)
    return result


def _trilinear(a: Tensor, b: Tensor, c: Tensor, *dims: Any) -> Tensor:
    """`dims` lists the new axes of each factor, and then the axes to sum over."""
    rank = a.ndim + len(dims[0])
    *missing, summed = ({dim % rank for dim in group} for group in dims[:4])
    axes = [[axis for axis in range(rank) if axis not in group] for group in (*missing, summed)]
    return torch.einsum(a, axes[0], b, axes[1], c, axes[2], axes[3])


def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    along = gradient * direction
    of_length = (along.sum(others, keepdim=True) if others else along) / norms
    return length / norms * (gradient - direction * of_length / norms), of_length


def _masked_softmax(x: Tensor, mask: Tensor, dim: int | None = None, kind: Any = None) -> Tensor:
    """A mask of kind 1 hides keys, for each sequence."""
    mask = mask[:, None, None] if kind == 1 and mask.ndim == 2 and x.ndim == 4 else mask
    return x.masked_fill(mask, -torch.inf).softmax(-1 if dim is None else dim)


def _copied(view: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    views = view(*args, **keywords)
    return views.clone() if isinstance(views, Tensor) else [each.clone() for each in views]


_OURS: dict[str, Callable[..., Any]] = {
    "as_strided_scatter.default": _as_strided_scatter,
    "_trilinear.default": _trilinear,
    "_weight_norm_interface_backward.default": _weight_norm_backward,
    "_masked_softmax.default": _masked_softmax,
    "_convolution.default": lambda *args: ops.convolution(*args[:9]),
    "_int_mm.default": lambda a, b: a.int() @ b.int(),
    "_assert_tensor_metadata.default": lambda *args, **keywords: None,
    "native_channel_shuffle.default": ops.channel_shuffle,
    "select_copy.int": partial(_copied, ops.select),
    "slice_copy.Tensor": partial(_copied, ops.slice),
    "split_copy.Tensor": partial(_copied, ops.split),
    "detach_copy.default": partial(_copied, ops.detach),
    "view_as_real_copy.default": partial(_copied, ops.view_as_real),
    "view_as_complex_copy.default": partial(_copied, ops.view_as_complex),
}


def borrow() -> None:
    """Fills the core table's gaps. Views and PyTorch's composites need no entries."""
    core = core_decompositions()
    theirs = {
        str(op): function
        for op, function in decomposition_table.items()
        if isinstance(op, OpOverload)
        and op.namespace == "aten"
        and not op.name().startswith("aten::log_normal")  # type: ignore[no-untyped-call]  # It draws otherwise than the kernel.
        and torch._C._dispatch_has_kernel(op.name())  # type: ignore[no-untyped-call]
        and not (is_view(op) or is_composite(op))
        and (op._schema.is_mutable or packet_of(str(op)) not in core)
    }
    for name, function in (theirs | {f"aten.{name}": f for name, f in _OURS.items()}).items():
        if name not in core:
            register_decomposition(name)(Borrowed(function))

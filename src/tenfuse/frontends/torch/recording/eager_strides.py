"""The layouts that PyTorch's CPU kernels give their results, where its fake tensors say otherwise.

Fake tensors take many layouts from decompositions, which promise only the same values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import OpCall
from tenfuse.tracing.layout import inverse

Order = Sequence[int]  # The axes from outermost to innermost.


def _packed(call: OpCall, rank: int) -> Order:
    return range(rank)


def _suggested(call: OpCall, rank: int) -> Order:
    """Channels last if the first operand's strides look like that, as `suggest_memory_format`."""
    shape, strides, _ = TensorLayout.of(call.tensors()[0]).typical()
    order = (0, *range(2, rank), 1)
    if rank not in (4, 5) or len(shape) != rank or not strides[1]:
        return range(rank)
    least = strides[1]
    for axis in reversed(order):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return range(rank)
        least = strides[axis] * max(shape[axis], 1)
    return order


def _iterated(tensors: Sequence[torch.Tensor], rank: int) -> Order:
    """As `TensorIterator` sorts the axes: the first operand that runs along both decides."""
    layouts = [TensorLayout.of(x).typical() for x in tensors]
    shapes = [(1,) * (rank - len(shape)) + shape for shape, _, _ in layouts]
    lengths = [max(column) for column in zip(*shapes)]
    operands = [
        [
            s if n == length else 0
            for s, n, length in zip((0,) * (rank - len(own)) + own, shape, lengths)
        ]
        for (_, own, _), shape in zip(layouts, shapes)
    ]

    def comparison(a: int, b: int) -> int:
        for strides in operands:
            if strides[a] and strides[b]:
                if strides[a] != strides[b]:
                    return strides[a] - strides[b]
                if lengths[a] > lengths[b]:
                    return 1
        return 0

    inward = list(range(rank))[::-1]
    for start in range(1, rank):
        moving = start
        for other in reversed(range(start)):
            if (sign := comparison(inward[other], inward[moving])) < 0:
                break
            if sign:
                inward[other], inward[moving] = inward[moving], inward[other]
                moving = other
    return inward[::-1]


def _pointwise(call: OpCall, rank: int) -> Order:
    return _iterated(call.tensors(), rank)


def _like_first(call: OpCall, rank: int) -> Order:
    return _iterated(call.tensors()[:1], rank)


def _rolled(call: OpCall, rank: int) -> Order:
    """`roll` joins two slices along each axis. With no axis, or an empty slice, it packs."""
    x, shifts = call.args[:2]
    axes = call.args[2] if call.args[2:] else ()
    steps = (shift % x.shape[axis] for shift, axis in zip(shifts, axes))
    is_joined = len(axes) and not any(type(step) is int and not step for step in steps)
    return _suggested(call, rank) if is_joined else range(rank)


_RULES: dict[str, Callable[[OpCall, int], Order]] = {
    name: rule
    for names, rule in {
        """copysign div floor_divide logaddexp logaddexp2 logical_and logical_or logical_xor
        heaviside xlogy special_xlog1py native_dropout_backward""": _pointwise,
        """native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
        _batch_norm_with_update _batch_norm_no_update reflection_pad2d reflection_pad3d
        replication_pad2d replication_pad3d max_unpool2d channel_shuffle upsample_nearest2d
        upsample_nearest3d _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_bilinear2d
        upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa
        _upsample_bicubic2d_aa""": _suggested,
        """log_sigmoid_forward normal one_hot max_pool1d upsample_nearest1d upsample_linear1d
        _upsample_nearest_exact1d isin rrelu_with_noise""": _packed,
        "index_fill": _like_first,
        "roll": _rolled,
    }.items()
    for name in names.split()
}


def has_rule(op: torch._ops.OpOverload) -> bool:
    return op.namespace == "aten" and op._opname in _RULES


def eager_order(call: OpCall, result: Any) -> Order | None:
    """The order of the axes of the call's first result, unless `result` has it already."""
    if not (has_rule(call.op) and torch.is_tensor(result) and result.ndim > 1 and result.is_cpu):
        return None
    if any(result is x for x in call.written()):
        return None
    if not call.tensors() or 0 in (layout := TensorLayout.of(result)).shape:
        return None
    order = _RULES[call.op._opname](call, result.ndim)
    wanted, found = ([a for a in each if layout.shape[a] != 1] for each in (order, layout.order))
    return None if wanted == found else order


def laid_out(call: OpCall, returned: Any) -> Any:
    """The fake results of a call, of which the first is made anew if its layout is not eager's."""
    first, *others = returned if isinstance(returned, tuple) and returned else (returned,)
    if (order := eager_order(call, first)) is None:
        return returned
    blank = first.new_empty([first.shape[axis] for axis in order]).permute(inverse(order))
    return (blank, *others) if others else blank


def is_packed_composite(function: Any) -> bool:
    """Whether fake tensors decompose `function` before any dispatch mode sees it."""
    return getattr(function, "__name__", "") in ("max_pool1d", "one_hot")


def as_in_eager(function: Any, result: Any) -> Any:
    is_packed = is_packed_composite(function) and torch.is_tensor(result)
    return result.contiguous() if is_packed and not result.requires_grad else result


def copied_in(order: Order, tensor: torch.Tensor) -> torch.Tensor:
    # With symbolic sizes, a fake `clone` may keep its operand's order despite a `memory_format`.
    permuted = tensor.permute(tuple(order))
    packed = permuted.new_empty(permuted.shape).copy_(permuted)
    return packed.permute(inverse(order))

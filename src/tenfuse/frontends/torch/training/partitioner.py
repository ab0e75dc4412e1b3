"""Splits a training graph into its two passes, with channels last between the convolutions.

Convolutions are computed with channels last. Within one graph the scheduler sees to that, but what
the forward pass saves for the backward one would be transposed on the way out and again on the way
in. So those tensors get that layout, and whatever could notice gets a copy in the traced one.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import default_partition
from torch.utils.checkpoint import CheckpointPolicy

from tenfuse.frontends.torch.tensors.schemas import tensors_in

aten = torch.ops.aten

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_ANY_LAYOUT = ("conv", "batch_norm", "pool", "upsample")  # Parts of operators' names.


def partition(joint: fx.GraphModule, inputs: Any, **settings: Any) -> Any:
    _save_draws(joint)
    changed: set[fx.Node] = set()
    for node in list(joint.graph.nodes):
        if _is_convolved(node) and node.meta["val"].is_contiguous():
            layout = _CHANNELS_LAST[node.meta["val"].ndim]
            changed.add(_copied(node, layout, list(node.users)))
    for node in list(joint.graph.nodes):
        if node in changed or (changed & {*node.all_input_nodes}):
            changed.add(node)
            if particular := [user for user in node.users if not _takes_any_layout(user)]:
                _copied(node, torch.contiguous_format, particular)
    joint.recompile()
    return default_partition(joint, inputs, **settings)


def with_plain_gradients(module: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `run` to resolve lazily conjugate, negated or zero gradients, which no guard checks."""
    nodes = module.graph.find_nodes(op="placeholder")
    positions = [n for n, node in enumerate(nodes) if node.name.startswith("tangents")]

    def resolving(*inputs: Any) -> Any:
        given = list(inputs)
        for position in positions:
            given[position] = _plain(given[position])
        return run(*given)

    return resolving if positions else run


def _plain(gradient: Any) -> Any:
    if not isinstance(gradient, torch.Tensor):
        return gradient
    if gradient._is_zerotensor():
        return torch.zeros_like(gradient)
    return gradient.resolve_conj().resolve_neg()


def _save_draws(joint: fx.GraphModule) -> None:
    """A checkpoint keeps its random numbers, so that the generator need not be rewound."""
    for node in joint.graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_random and "recompute" in node.meta:
            for each in (node, *(user for user in node.users if user.target is operator.getitem)):
                each.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _is_convolved(node: fx.Node) -> bool:
    """Whether it is a convolution's result, or the gradient of a convolution's input."""
    if node.target is operator.getitem:
        parts, position = node.args
        found = getattr(parts, "target", None) is aten.convolution_backward.default and not position
    else:
        found = node.target is aten.convolution.default
    return found and getattr(node.meta.get("val"), "ndim", 0) in _CHANNELS_LAST


def _takes_any_layout(node: fx.Node) -> bool:
    """Whether the layouts of the node's operands decide only that of its result."""
    op = node.target
    if op is operator.getitem:
        return True
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten" or op._schema.is_mutable:
        return False
    if op in (aten.detach.default, aten.alias.default):
        return all(map(_takes_any_layout, node.users))
    is_known = torch.Tag.pointwise in op.tags or any(part in op._opname for part in _ANY_LAYOUT)
    is_random = torch.Tag.nondeterministic_seeded in op.tags  # Draws follow memory order.
    is_plain = all(result.is_contiguous() for result in tensors_in(node.meta.get("val")))
    return is_known and is_plain and not is_random


def _copied(node: fx.Node, layout: torch.memory_format, users: list[fx.Node]) -> fx.Node:
    with node.graph.inserting_after(node):
        copy = node.graph.call_function(aten.clone.default, (node,), {"memory_format": layout})
    copy.meta.update(node.meta)
    for user in users:
        user.replace_input_with(node, copy)
    return copy

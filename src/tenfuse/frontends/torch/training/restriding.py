"""Gives the results of a training graph the strides that they have in eager PyTorch.

AOTAutograd chooses between views and copies by the strides of fake tensors. So its graphs must
keep those, and only what they return can be laid out otherwise.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tenfuse.frontends.torch.recording.eager_strides import (
    Order,
    as_in_eager,
    eager_order,
    has_rule,
    laid_out,
)
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import OpCall, OpCallMode, tensors_in
from tenfuse.pytree import SEQUENCES


def departs_from_eager(graph: fx.Graph) -> bool:
    """Whether some operator in a graph of ATen's was traced with other strides than eager's."""
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and has_rule(node.target):
            args, kwargs = fx.map_arg((node.args, node.kwargs), _example)
            first = tensors_in(_example(node))[:1]
            if first and eager_order(OpCall(node.target, args, kwargs), first[0]) is not None:
                return True
    return False


def _example(node: fx.Node) -> Any:
    """The node's fake value, with the sizes that it had in the trace."""

    def plain(x: Any) -> Any:
        if not isinstance(x, FakeTensor) or not x._has_symbolic_sizes_strides:
            return x
        shape, strides = ([optimization_hint(n, 2) for n in each] for each in (x.shape, x.stride()))
        with x.fake_mode:
            return torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)

    return SEQUENCES.map(plain, node.meta.get("val"))


def eager_orders(module: fx.GraphModule, inputs: Sequence[Any]) -> list[Order | None]:
    """The order of each result's axes; None if it is no tensor, or must stay where it lies."""
    with FakeTensorMode() as fakes:
        given = [fakes.from_tensor(x) if torch.is_tensor(x) else x for x in inputs]
        with _EagerStrides():
            results = _EagerStridesInterpreter(module).run(*given)
    sharers = Counter(x.untyped_storage()._cdata for x in tensors_in([given, results]))

    def is_free(x: Any) -> bool:
        is_own = torch.is_tensor(x) and sharers[x.untyped_storage()._cdata] == 1
        return is_own and TensorLayout.of(x).span == x.numel()

    return [TensorLayout.of(x).order if is_free(x) else None for x in results]


class _EagerStridesInterpreter(fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return as_in_eager(target, target(*args, **kwargs))


class _EagerStrides(OpCallMode):
    supports_higher_order_operators = True

    def dispatch(self, call: OpCall) -> Any:
        returned = call.run()
        return laid_out(call, returned) if isinstance(call.op, torch._ops.OpOverload) else returned

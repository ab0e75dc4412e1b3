"""Makes the results that are views in eager views for autograd too.

A graph that needs no gradients may return a view that is later written with a value that does.
The gradient then reaches the base and its other views only if autograd knows of the relation.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor


class ViewReplay:
    """Finds the views among Dynamo's example values. AOTAutograd replays its own views."""

    def __init__(self, module: fx.GraphModule) -> None:
        returned = module.graph.output_node().args[0]
        outputs = returned if isinstance(returned, tuple | list) else ()
        self._inputs = module.graph.find_nodes(op="placeholder")
        by_base: dict[int, list[int]] = {}
        for position, node in enumerate([*self._inputs, *outputs]):
            example = node.meta.get("example_value") if isinstance(node, fx.Node) else None
            if isinstance(example, FakeTensor) and example.layout == torch.strided:
                base = example if example._base is None else example._base
                by_base.setdefault(id(base), []).append(position)
        # A family has one base. Its positions count the inputs and then the results.
        self.families = [
            family
            for family in by_base.values()
            if len(family) > 1 and family[-1] >= len(self._inputs)
        ]

    def related(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
        count = len(self._inputs)
        tensors, given = [*inputs[:count], *results], set(map(id, inputs))
        views: dict[int, torch.Tensor] = {}
        for family in self.families:
            first, *others = members = [tensors[position] for position in family]
            if all(x is first for x in others):
                continue
            base = first if family[0] < count else _whole(first)
            for x in members:
                if id(x) not in given and _can_view(base, x):
                    views[id(x)] = base.as_strided(x.shape, x.stride(), x.storage_offset())
        return tuple(views.get(id(x), x) for x in results)


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    length = tensor.untyped_storage().nbytes() // tensor.itemsize
    return tensor.as_strided((length,), (1,), 0).detach()


def _can_view(base: torch.Tensor, x: torch.Tensor) -> bool:
    is_alike = (x.dtype, x.is_conj(), x.is_neg()) == (base.dtype, base.is_conj(), base.is_neg())
    return is_alike and x.untyped_storage()._cdata == base.untyped_storage()._cdata

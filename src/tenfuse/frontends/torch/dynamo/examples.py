"""What the example values in a graph from Dynamo or AOTAutograd say of its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, tensors_in


def input_nodes(module: fx.GraphModule) -> list[fx.Node]:
    """The placeholders, and then the tensor attributes, which may change between calls too."""
    attributes = [
        node
        for node in module.graph.find_nodes(op="get_attr")
        if isinstance(attribute(module, node), torch.Tensor)
    ]
    return [*module.graph.find_nodes(op="placeholder"), *attributes]


def attribute(module: fx.GraphModule, node: fx.Node) -> Any:
    return fx.graph_module._get_attr(module, str(node.target))


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def symbols_of(numbers: Iterable[Any]) -> set[sympy.Symbol]:
    """The symbols of PyTorch's that these numbers are made from."""
    return {s for n in numbers if isinstance(n, SYMBOLIC) for s in n.node.expr.free_symbols}


def has_open_layout(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and bool(
        symbols_of((*example.shape, *example.stride()))
    )


def sizing_integers(module: fx.GraphModule, inputs: Sequence[Any]) -> list[int]:
    """The positions of the integers that the size or the stride of some tensor depends on."""
    examples = tensors_in(list(map(example_of, module.graph.nodes)))
    tensors = [x for x in examples if x.layout == torch.strided and x._has_symbolic_sizes_strides]
    of_shapes = symbols_of(n for x in tensors for n in x.shape)
    of_layouts = of_shapes | symbols_of(n for x in tensors for n in x.stride())
    return [
        position
        for position, (node, x) in enumerate(zip(input_nodes(module), inputs))
        if type(x) is int
        and symbols_of([example_of(node)]) & (of_layouts if node.users else of_shapes)
    ]


def is_data_dependent(module: fx.GraphModule) -> bool:
    """Whether Dynamo has left sizes, numbers or branches that depend on data in the graph."""
    nodes, cond = module.graph.nodes, torch.ops.higher_order.cond
    return any(node.meta.get("unbacked_bindings") or node.target is cond for node in nodes)

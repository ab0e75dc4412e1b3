"""The `torch.compile` back end."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from tenfuse.frontends.torch import aten  # noqa: F401  (registers the decompositions)
from tenfuse.frontends.torch.dynamo.compiled import CompiledGraph
from tenfuse.frontends.torch.tensors.schemas import tensors_in


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph from TorchDynamo. Every `mode` gives the same code.

    With `options={"strict": True}`, what cannot be compiled is an error instead of a warning.
    """
    settings = dict(options or {})
    strict = bool(settings.pop("strict", False))
    if settings:
        raise ValueError(f"unknown options {sorted(settings)}; tenfuse has only 'strict'")
    if not _needs_gradients(module):
        return CompiledGraph(module, strict)

    # AOTAutograd is slow to import, and inference does without it.
    from tenfuse.frontends.torch.training.differentiable import DifferentiableGraph

    return DifferentiableGraph(module, example_inputs, strict)


def _needs_gradients(module: fx.GraphModule) -> bool:
    """Whether to use AOTAutograd, which is slow and rewrites writes as copies."""
    nodes = module.graph.nodes
    enables = any(node.target is torch._C._set_grad_enabled for node in nodes)
    tensors = tensors_in([node.meta.get("example_value") for node in nodes])
    return (torch.is_grad_enabled() or enables) and any(t.requires_grad for t in tensors)

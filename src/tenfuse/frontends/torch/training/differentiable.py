"""What Dynamo calls in place of a graph that needs gradients. AOTAutograd splits its two passes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func

from tenfuse.frontends.torch.dynamo.compiled import CompiledGraph
from tenfuse.frontends.torch.recording.eager_strides import Order, copied_in, is_packed_composite
from tenfuse.frontends.torch.recording.recovery import Unfinished
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.training.partitioner import partition, with_plain_gradients
from tenfuse.frontends.torch.training.restriding import departs_from_eager, eager_orders


class DifferentiableGraph:
    def __init__(self, module: fx.GraphModule, examples: Sequence[Any], strict: bool) -> None:
        self._module, self._strict = module, strict
        self._restrides = any(is_packed_composite(node.target) for node in module.graph.nodes)
        self._orders: list[Order | None] | None = None
        split = aot_autograd(
            fw_compiler=self._forward_pass, bw_compiler=self._backward_pass, partition_fn=partition
        )
        self._run = split(module, examples)

    def _forward_pass(self, graph: fx.GraphModule, _: Sequence[Any]) -> Any:
        self._forward = CompiledGraph(graph, self._strict)
        self._forward.finishes = False
        self._restrides |= departs_from_eager(graph.graph)
        return make_boxed_func(self._forward)

    def _backward_pass(self, graph: fx.GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(with_plain_gradients(graph, CompiledGraph(graph, self._strict)))

    def __call__(self, *inputs: Any) -> Any:
        """The forward pass defers its writes, so a call that fails is finished here, in eager."""
        try:
            results = self._run(*inputs)
        except Unfinished as caught:
            unfinished = caught
        else:
            return self._with_eager_strides(inputs, results) if self._restrides else results
        return self._forward.finish(unfinished, partial(self._module, *inputs))

    def _with_eager_strides(self, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        # Dynamo guards the strides, and which sizes are one. So one answer serves every call.
        if self._orders is None:
            try:
                self._orders = eager_orders(self._module, inputs)
            except Exception:  # Fake tensors cannot follow sizes or branches that depend on data.
                self._orders = [None] * len(results)
        return [
            x if order is None or order == TensorLayout.of(x).order else copied_in(order, x)
            for x, order in zip(results, self._orders)
        ]

"""Calls the engine of a captured graph on tensors, where they lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from tenfuse.driver.compiler import compile_graph
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.generator import default_generator_state
from tenfuse.frontends.torch.dynamo.capture import CapturedFxGraph
from tenfuse.frontends.torch.dynamo.outputs import OutputBuilder
from tenfuse.frontends.torch.recording.recovery import attempt
from tenfuse.frontends.torch.tensors.exchange import InputAdapter
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.ir.sizes import symbols_in


class _Binding(NamedTuple):
    """What follows from the variables' `values`."""

    values: tuple[int, ...] | None
    extents: list[Any]  # An empty array for each variable.
    adapters: list[tuple[int, Callable[[torch.Tensor], Any]]]


class GraphEngine:
    def __init__(
        self,
        captured: CapturedFxGraph,
        inputs: Sequence[Any],
        convert: Callable[[Any], torch.Tensor],
    ) -> None:
        pattern = captured.pattern
        self._to_tensor = convert
        self._integers, self._written = captured.integers, captured.written
        self._outputs = OutputBuilder(captured.outputs, pattern.variables)
        self._devices, self._draws = captured.outputs.devices, captured.draws
        self._flips_grad_mode = captured.grad_mode != torch.is_grad_enabled()
        self._gpu = only_gpu(captured.devices)

        adapters: list[Any] = []
        self._varying: list[tuple[int, int, torch.dtype, bool]] = []
        places = []
        for number, (layout, ((position, start), *_), _) in enumerate(pattern.regions):
            dtype, is_cuda = inputs[position].dtype, inputs[position].is_cuda
            adapter = InputAdapter(layout, dtype, start)  # type: ignore[arg-type]
            adapters.append((position, adapter.on_gpu if is_cuda else adapter.on_cpu))
            if layout.symbols or symbols_in(start):
                self._varying.append((number, position, dtype, is_cuda))
                places.append((*layout[:2], start))
        self._places = pattern.function_of(tuple(places))
        self._binding = _Binding(None if pattern.variables else (), [], adapters)

        # Nothing takes back what a failed run has written to a GPU's memory.
        is_final, device = self._gpu and captured.graph.writes, "cuda" if self._gpu else None
        graph, strides = captured.graph, captured.strides
        self.engine = compile_graph(graph, strides, device=device, atomic=not is_final)
        self._attempt = self.engine.run if is_final else partial(attempt, self.engine.run)

    def run(self, inputs: Sequence[Any], values: tuple[int, ...] = ()) -> Any:
        """`values` are those of the pattern's variables in this call."""
        bound, extents, adapters = self._binding
        if values != bound:
            _, extents, adapters = self._binding = self._bound(values)
        arrays = [present(inputs[position]) for position, present in adapters]
        if self._integers:
            arrays += [np.array(inputs[position], np.int64) for position in self._integers]
        if self._draws:
            with default_generator_state() as state:
                made = self._attempt(*extents, *arrays, state)
        else:
            made = self._attempt(*extents, *arrays)
        results = [*map(self._to_tensor, made)]
        if self._gpu:
            results = [result.to(device) for result, device in zip(results, self._devices)]
        if self._written:
            torch.autograd.graph.increment_version([inputs[n] for n in self._written])
        if self._flips_grad_mode:
            torch.set_grad_enabled(not torch.is_grad_enabled())
        return self._outputs.build(inputs, results, values)

    def _bound(self, values: tuple[int, ...]) -> _Binding:
        adapters = self._binding.adapters.copy()
        for (number, position, dtype, is_cuda), place in zip(self._varying, self._places(*values)):
            shape, strides, start = place
            adapter = InputAdapter(TensorLayout(shape, strides), dtype, start)
            adapters[number] = position, adapter.viewed_on_gpu if is_cuda else adapter.on_cpu
        return _Binding(values, [np.empty((0, n), bool) for n in values], adapters)


def only_gpu(devices: set[torch.device]) -> torch.device | None:
    others = [device for device in devices if device.type != "cpu"]
    if len(others) > 1 or any(device.type != "cuda" for device in others):
        raise UnsupportedError(f"the graph uses the devices {sorted(map(str, devices))}")
    return others[0] if others else None

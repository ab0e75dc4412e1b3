"""What Dynamo calls in place of a graph: an engine for each layout of the inputs that it meets."""

import os
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.autograd import forward_ad

from tenfuse.driver.compiler import compile_graph
from tenfuse.errors import FallbackWarning, UnsupportedError
from tenfuse.frontends.torch.aten.generator import default_generator_state
from tenfuse.frontends.torch.dynamo.capture import (
    CapturedFxGraph,
    NeedsValues,
    attribute,
    capture,
    input_nodes,
)
from tenfuse.frontends.torch.dynamo.dynamic import DynamicEngine, example_of, has_dynamic_shapes
from tenfuse.frontends.torch.dynamo.inputs import InputRegion, merged_regions, separate_regions
from tenfuse.frontends.torch.dynamo.view_replay import ViewReplay
from tenfuse.frontends.torch.recording.fx_interpreter import is_aten
from tenfuse.frontends.torch.recording.recorder import NeedsStorages, describe_missing
from tenfuse.frontends.torch.recording.recovery import Unfinished, attempt
from tenfuse.frontends.torch.tensors.exchange import InputAdapter, to_result, to_tensor
from tenfuse.runtime import Engine, OverlapError

Runner = Callable[[Sequence[Any]], Any]

_MOST_SPECIALISED = 3


class CompiledGraph:
    """Finds or compiles the engine for each call.

    Dynamo guards dtypes and devices, but sizes and overlaps may vary between calls. The first few
    sizes get a static engine each, unless `dynamic` asks for a dynamic one at once.
    """

    def __init__(self, module: fx.GraphModule, strict: bool, dynamic: bool = False) -> None:
        self.engines: list[Engine] = []
        self.finishes = True  # If False, a failed call raises `Unfinished` to its caller.
        self._module, self._strict = module, strict
        self._attributes = [node for node in input_nodes(module) if node.op == "get_attr"]
        self._tensors: list[int] = []  # The inputs whose layouts are compiled in.
        self._fixed: list[int] = []  # The inputs whose values are compiled in.
        self._whole_storages = False
        self._runners: dict[Hashable, Runner] = {}
        self._dynamic_engines: list[DynamicEngine] = []
        self._dynamic_by_layout: dict[Hashable, DynamicEngine | None] = {}
        self._most_runners = 0 if dynamic else _MOST_SPECIALISED
        self._may_compile_dynamic = True
        self._warned = False
        self._views = ViewReplay(module)
        self._run: Runner = self._run_first

    def __call__(self, *inputs: Any) -> Any:
        try:
            return self._attempt(*inputs)
        except Unfinished as caught:
            if not self.finishes:
                raise
            unfinished = caught
        return self.finish(unfinished, partial(self._module, *inputs))

    def _attempt(self, *inputs: Any) -> Any:
        if self._attributes:
            inputs += tuple(attribute(self._module, node) for node in self._attributes)
        if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
            return self._fall_back(UnsupportedError("an input has a forward-mode tangent"))(inputs)
        results = self._run(inputs)
        return self._views.related(inputs, results) if self._views.families else results

    def finish(self, unfinished: Unfinished, eager: Callable[[], Any]) -> Any:
        results = unfinished.finish(eager)
        self._warn(f"{unfinished.error}; PyTorch has finished this call")
        return results

    def _eager(self, inputs: Sequence[Any]) -> Any:
        return self._module(*inputs[: len(inputs) - len(self._attributes)])

    def _run_first(self, inputs: Sequence[Any]) -> Any:
        try:
            _require_plain(inputs)
        except UnsupportedError as error:
            self._run = self._fall_back(error)
        else:
            self._tensors = [n for n, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
            self._fixed = _inputs_to_fix(self._module, inputs)
            self._run = (
                self._run_dynamic if has_dynamic_shapes(self._module) else self._run_separate
            )
        return self._run(inputs)

    def _run_dynamic(self, inputs: Sequence[Any]) -> Any:
        has_static = self._key(inputs, None) in self._runners
        is_full = len(self._runners) >= self._most_runners
        if is_full and not has_static and (dynamic := self._dynamic_for(inputs)):
            return dynamic.run(inputs)
        return self._run_separate(inputs)

    def _dynamic_for(self, inputs: Sequence[Any]) -> DynamicEngine | None:
        key = tuple((inputs[n].shape, inputs[n].stride()) for n in self._tensors)
        if key not in self._dynamic_by_layout:
            dynamic = next((each for each in self._dynamic_engines if each.fits(inputs)), None)
            self._dynamic_by_layout[key] = dynamic or self._compile_dynamic(inputs)
        dynamic = self._dynamic_by_layout[key]
        return dynamic if dynamic and dynamic.allows(inputs) else None

    def _compile_dynamic(self, inputs: Sequence[Any]) -> DynamicEngine | None:
        if not self._may_compile_dynamic:
            return None
        try:
            dynamic = DynamicEngine(self._module, inputs)
        except Exception as error:  # The static route reports the program's own errors.
            if os.environ.get("TENFUSE_DEBUG"):
                print(f"tenfuse: each size needs its own engine: {error}", file=sys.stderr)
            self._may_compile_dynamic = False
            return None
        if not dynamic.fits(inputs):
            self._may_compile_dynamic = False
            return None
        self._dynamic_engines.append(dynamic)
        self.engines.append(dynamic.engine)
        return dynamic

    def _run_separate(self, inputs: Sequence[Any]) -> Any:
        try:
            return self._runner(inputs, None)(inputs)
        except OverlapError:
            pass
        except NeedsStorages:
            self._run, self._whole_storages = self._run_merged, True
        return self._run_merged(inputs)

    def _run_merged(self, inputs: Sequence[Any]) -> Any:
        try:
            regions = merged_regions(inputs, self._whole_storages)
        except UnsupportedError as error:
            return self._fall_back(error)(inputs)
        return self._runner(inputs, regions)(inputs)

    def _key(self, inputs: Sequence[Any], regions: Hashable) -> Hashable:
        layouts = [(inputs[n].shape, inputs[n].stride()) for n in self._tensors]
        return (regions, *layouts, *[_value_key(inputs[n]) for n in self._fixed])

    def _runner(self, inputs: Sequence[Any], regions: tuple[InputRegion, ...] | None) -> Runner:
        runner = self._runners.get(self._key(inputs, regions))
        if runner is None:
            try:
                runner = self._compile(inputs, regions or separate_regions(inputs))
            except UnsupportedError as error:
                runner = partial(self._run_data_dependent, error)
            except Exception as error:
                if self._strict or isinstance(error, NeedsStorages | Warning):
                    raise
                runner = partial(self._run_despite, error)
            self._runners[self._key(inputs, regions)] = runner
        return runner

    def _run_data_dependent(self, refusal: UnsupportedError, inputs: Sequence[Any]) -> Any:
        """Only a dynamic engine has sizes and branches that depend on data."""
        dynamic = self._dynamic_for(inputs) if _is_data_dependent(self._module) else None
        return dynamic.run(inputs) if dynamic else self._fall_back(refusal)(inputs)

    def _run_despite(self, error: Exception, inputs: Sequence[Any]) -> Any:
        """If the error is the program's own, PyTorch raises it too, after the writes before it."""
        results = self._eager(inputs)
        self._warn(f"compiling raised {error!r}; PyTorch runs the whole graph")
        return results

    def _compile(self, inputs: Sequence[Any], regions: tuple[InputRegion, ...]) -> Runner:
        captured = self._capture(inputs, regions, may_draw=True)
        # An operator that falls back to PyTorch would not see the draws made before it.
        calls_back = captured.missing and not self._strict
        if captured.draws and (calls_back or _only_gpu(captured.devices)):
            captured = self._capture(inputs, regions, may_draw=False)
        if captured.missing:
            self._report(
                describe_missing(captured.missing), "PyTorch runs those, and tenfuse the rest"
            )
        convert = to_tensor if is_aten(self._module.graph) else to_result
        specialised = _StaticEngine(captured, inputs, regions, convert)
        self.engines.append(specialised.engine)
        return specialised.run

    def _capture(
        self, inputs: Sequence[Any], regions: tuple[InputRegion, ...], may_draw: bool
    ) -> CapturedFxGraph:
        while True:
            try:
                return capture(self._module, inputs, regions, self._fixed, may_draw)
            except NeedsValues as need:
                self._fixed = sorted({*self._fixed, *need.positions})
                self._runners.clear()

    def _fall_back(self, error: UnsupportedError) -> Runner:
        self._report(str(error), "PyTorch runs the whole graph")
        return self._eager

    def _report(self, cause: str, consequence: str) -> None:
        if self._strict:
            raise UnsupportedError(cause) from None
        self._warn(f"{cause}; {consequence}")

    def _warn(self, message: str) -> None:
        if not self._warned:
            warnings.warn(message, FallbackWarning, stacklevel=2)
            self._warned = True


class _StaticEngine:
    def __init__(
        self,
        captured: CapturedFxGraph,
        inputs: Sequence[Any],
        regions: Sequence[InputRegion],
        convert: Callable[[Any], torch.Tensor],
    ) -> None:
        self._to_tensor = convert
        self._integers, self._written = captured.integers, captured.written
        self._outputs = captured.outputs
        self._draws = captured.draws
        self._flips_grad_mode = captured.grad_mode != torch.is_grad_enabled()
        self._gpu = _only_gpu(captured.devices)
        self._adapters: list[tuple[int, Callable[[torch.Tensor], Any]]] = []
        for region in regions:
            position, start = region.members[0]
            tensor = inputs[position]
            adapter = InputAdapter(region.layout, tensor.dtype, start)
            self._adapters.append((position, adapter.on_gpu if tensor.is_cuda else adapter.on_cpu))
        strides = [region.layout.strides for region in regions] + [()] * len(self._integers)
        if self._draws:
            strides.append((1,))  # The generator's state.
        # Nothing takes back what a failed run has written to a GPU's memory.
        is_final, device = self._gpu and captured.graph.writes, "cuda" if self._gpu else None
        self.engine = compile_graph(captured.graph, strides, device=device, atomic=not is_final)
        self._attempt = self.engine.run if is_final else partial(attempt, self.engine.run)

    def run(self, inputs: Sequence[Any]) -> Any:
        arrays = [present(inputs[position]) for position, present in self._adapters]
        if self._integers:
            arrays += [np.array(inputs[position], np.int64) for position in self._integers]
        if self._draws:
            with default_generator_state() as state:
                made = self._attempt(*arrays, state)
        else:
            made = self._attempt(*arrays)
        results = [*map(self._to_tensor, made)]
        if self._gpu:
            results = [result.to(device) for result, device in zip(results, self._outputs.devices)]
        if self._written:
            torch.autograd.graph.increment_version([inputs[n] for n in self._written])
        if self._flips_grad_mode:
            torch.set_grad_enabled(not torch.is_grad_enabled())
        return self._outputs.build(inputs, results)


def _inputs_to_fix(module: fx.GraphModule, inputs: Sequence[Any]) -> list[int]:
    """The inputs to specialise on: sizes, strides, and whatever is neither a tensor nor an int."""
    examples = list(map(example_of, input_nodes(module)))
    tensors = [x for x in examples if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    sizes = {str(n) for tensor in tensors for n in (*tensor.shape, *tensor.stride())}
    return [
        position
        for position, (x, example) in enumerate(zip(inputs, examples))
        if not isinstance(x, torch.Tensor) and (type(x) is not int or str(example) in sizes)
    ]


def _is_data_dependent(module: fx.GraphModule) -> bool:
    nodes, cond = module.graph.nodes, torch.ops.higher_order.cond
    return any(node.meta.get("unbacked_bindings") or node.target is cond for node in nodes)


def _value_key(value: Any) -> Hashable:
    """A cache key. Floats are compared as text, so that 0.0 and -0.0 differ and NaN equals NaN."""
    value = value.item() if isinstance(value, torch.Tensor) else value
    return repr(value) if isinstance(value, float) else value


def _has_tangent(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]


def _require_plain(inputs: Sequence[Any]) -> None:
    for x in inputs:
        if isinstance(x, torch.Tensor):
            if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                raise UnsupportedError(f"the tensor subclass {type(x).__name__} is not supported")
            if x.layout != torch.strided or x.is_nested:
                raise UnsupportedError(f"tensors with the layout {x.layout} are not supported")


def _only_gpu(devices: set[torch.device]) -> torch.device | None:
    others = [device for device in devices if device.type != "cpu"]
    if len(others) > 1 or any(device.type != "cuda" for device in others):
        raise UnsupportedError(f"the graph uses the devices {sorted(map(str, devices))}")
    return others[0] if others else None

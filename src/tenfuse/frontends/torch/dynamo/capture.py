"""Runs an FX graph on fake tensors, and gives our graph of what it does."""

import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._C import _functorch
from torch._C._dynamo.guards import GlobalStateGuard
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.amp.autocast_mode import _exit_autocast
from torch.autograd.grad_mode import _exit_inference_mode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from tenfuse.decompositions import core_decompositions
from tenfuse.decompositions.basics import python_type, widened
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.generator import MersenneTwister
from tenfuse.frontends.torch.dynamo.inputs import InputRegion
from tenfuse.frontends.torch.dynamo.outputs import Outputs
from tenfuse.frontends.torch.dynamo.selection import select, select_at_run_time
from tenfuse.frontends.torch.recording.eager_strides import as_in_eager
from tenfuse.frontends.torch.recording.fx_interpreter import is_aten, line_of
from tenfuse.frontends.torch.recording.recorder import MissingOp, NeedsStorages, Recorder
from tenfuse.frontends.torch.recording.storages import StorageBinding, StorageMap
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import tensors_in
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Graph, SourceLine, Value
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import Trace

_ITEM = ("item", torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)
# Parts of the errors that PyTorch's C++ raises when it reads a fake tensor's memory.
_NO_DATA = ("its data is not allocated yet", "Cannot access data pointer")
_EXITS = (_exit_autocast, _exit_inference_mode)
_SELECT = ("select", torch.select, torch.ops.aten.select.int)
_OFFSET = ("storage_offset", torch.ops.aten.sym_storage_offset.default)
_OPERATORS = "add sub mul truediv floordiv mod pow neg abs eq ne lt le gt ge"
# Operations on numbers that can wait until run time. Any other needs their values now.
_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    **{function: function for function in operator.attrgetter(*_OPERATORS.split())(operator)},
    torch.sym_float: partial(call, float),
    torch.sym_int: partial(call, int),
}


class NeedsValues(Exception):
    """The graph can be captured only for fixed values of the inputs at `positions`."""

    def __init__(self, positions: frozenset[int]) -> None:
        self.positions = positions


@dataclass
class CapturedFxGraph:
    """The graph takes the regions, the integer inputs at `integers`, and any generator's state."""

    graph: Graph
    integers: list[int]
    written: list[int]  # The inputs that are changed in place.
    outputs: Outputs
    missing: list[MissingOp]
    devices: set[torch.device]
    grad_mode: bool  # The mode that the graph leaves behind.
    draws: bool  # Whether the graph draws random numbers.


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


def capture(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    regions: Sequence[InputRegion],
    fixed: Sequence[int],
    may_draw: bool = False,
) -> CapturedFxGraph:
    """Specialises on the layouts of `inputs`, and on the values of those at `fixed`.

    Without `may_draw`, random operators count as missing.
    """
    before = GlobalStateGuard()
    with ExitStack() as undo:
        # A capture that stops half-way must not leave the graph's modes switched on.
        undo.enter_context(torch._C._PreserveDispatchKeyGuard())
        depth = _functorch.get_dynamic_layer_stack_depth()
        undo.callback(_functorch.pop_dynamic_layer_stack_and_undo_to_depth, depth)
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            captured = _FxTracer(module, inputs, fixed).run(regions, may_draw)
        if not before.check():
            raise UnsupportedError(f"the graph changes PyTorch's settings: {before.reason()}")
    return captured


class _FxTracer:
    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any], fixed: Sequence[int]) -> None:
        self.module, self.inputs, self.fixed = module, inputs, fixed
        self.nodes = input_nodes(module)
        self.source: SourceLine | None = None
        self.trace = Trace(core_decompositions(), lambda: self.source)
        self.memory = StorageMap()
        self.recorder = Recorder(self.memory)
        self.recorder.keeps_traced_strides = is_aten(module.graph)
        self.symbols = ShapeEnv()
        self.fakes = FakeTensorMode(shape_env=self.symbols, allow_fallback_kernels=False)
        self.values: dict[fx.Node, Any] = dict(zip(self.nodes, inputs, strict=True))
        self.origins: dict[fx.Node, frozenset[int]] = {}  # The inputs behind each fake number.
        self.parameters: dict[StorageBinding, Value] = {}

    def run(self, regions: Sequence[InputRegion], may_draw: bool) -> CapturedFxGraph:
        integers = [n for n, x in enumerate(self.inputs) if type(x) is int and n not in self.fixed]
        twister = MersenneTwister()
        with self.trace.active(), twister.active() if may_draw else nullcontext():
            with self.fakes:
                self._declare(regions, integers)
                given = [self.values[node] for node in self.nodes]
                places, versions = SEQUENCES.map(self._place, given), list(map(_version, given))
                results = self._interpret()
            if SEQUENCES.map(self._place, given) != places:
                raise UnsupportedError("the graph changes the layout or storage of an input")
            outputs = Outputs(results, given, self.memory)
        graph, written = self.trace.graph, []
        graph.results = outputs.values
        for region, (binding, parameter) in zip(regions, self.parameters.items()):
            if binding.storage.value is not parameter:
                graph.writes[parameter] = binding.storage.value
                written += [n for n, _ in region.members if _is_counted(given[n], versions[n])]
        if draws := twister.state is not None:
            graph.parameters.append(twister.parameter)
            graph.writes[twister.parameter] = twister.state.storage.value
        # PyTorch makes meta tensors only to work out sizes, as in forward-mode derivatives.
        devices = {device for device in self.recorder.devices if device.type != "meta"}
        devices |= {x.device for x in tensors_in([given, results])}
        missing = self.recorder.missing
        return CapturedFxGraph(
            graph, integers, written, outputs, missing, devices, torch.is_grad_enabled(), draws
        )

    def _declare(self, regions: Sequence[InputRegion], integers: list[int]) -> None:
        for node, real in zip(self.nodes, self.inputs):
            if isinstance(real, torch.Tensor) and not real.numel():
                self.values[node] = torch.empty_strided(real.shape, real.stride(), **_like(real))
        for layout, members, is_whole_storage in regions:
            first = self.inputs[members[0][0]]
            parameter = self._parameter(members[0][0], numpy_dtype(first.dtype), layout.shape)
            base = torch.empty(layout.span, **_like(first))
            binding = self.memory.add(base, Storage(parameter, layout.strides), layout)
            binding.partial = not is_whole_storage
            self.parameters[binding] = parameter
            for position, offset in members:
                real = self.inputs[position]
                fake = base.as_strided(real.shape, real.stride(), offset)
                fake = fake.conj() if real.is_conj() else fake
                self.values[self.nodes[position]] = fake._neg_view() if real.is_neg() else fake
        for position in integers:
            self.values[self.nodes[position]] = FakeNumber(self._parameter(position, INT64, ()))
            self.origins[self.nodes[position]] = frozenset([position])

    def _place(self, value: Any) -> tuple[StorageBinding | None, TensorLayout] | None:
        return (self.memory.find(value), TensorLayout.of(value)) if torch.is_tensor(value) else None

    def _parameter(self, position: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Value:
        parameter = Value(ArrayType(dtype, shape), name=self.nodes[position].name)
        self.trace.graph.parameters.append(parameter)
        return parameter

    def _interpret(self) -> Any:
        for node in self.module.graph.nodes:
            if node in self.values:
                continue
            self.source = line_of(node)
            try:
                self.values[node] = self._evaluate(node)
            except BaseException as error:
                self._leave_contexts()
                if isinstance(error, UnsupportedError) and self.source:
                    raise UnsupportedError(f"{self.source}: {error}") from None
                if isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_DATA):
                    place = self.source or node.name
                    raise UnsupportedError(f"{place}: it reads a tensor's memory") from None
                raise
        return self.values[self.module.graph.output_node()]

    def _leave_contexts(self) -> None:
        for node in self.module.graph.nodes:
            is_open = node.target in _EXITS and node.args[0] in self.values
            if is_open and node not in self.values:
                self._evaluate(node)

    def _evaluate(self, node: fx.Node) -> Any:
        arguments: Any = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        args, kwargs = arguments
        if node.op == "output":
            return args[0]
        if node.op == "get_attr":
            return attribute(self.module, node)
        if node.target in _OFFSET and self.memory.is_partial(args[0]):
            raise NeedsStorages
        if node.target in _ITEM:
            return self._item(node)
        if node.target in (operator.getitem, operator.setitem) and torch.is_tensor(args[0]):
            args = (*select_at_run_time(args[0], args[1], self.memory), *args[2:])
        if node.target in _SELECT and len(args) == 3 and isinstance(args[2], FakeNumber):
            return select(args[0], args[1], args[2], self.memory)
        used = [n for n in node.all_input_nodes if isinstance(self.values[n], FakeNumber)]
        if not used:
            return self._call(node, args, kwargs)
        origins = self.origins[node] = frozenset().union(*(self.origins[n] for n in used))
        try:
            if all(map(python_type, args)) and node.target in _ARITHMETIC:
                return _ARITHMETIC[node.target](*args)
            return self._call_with_numbers(node, args, kwargs)
        except NeedsStorages:
            raise
        except Exception as error:  # PyTorch refuses an unknown number in many different ways.
            if origins:
                raise NeedsValues(origins) from None
            raise UnsupportedError(f"{node.name} needs a number that depends on data") from error

    def _call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        with self.recorder:
            if node.op == "call_method":
                return getattr(args[0], str(node.target))(*args[1:], **kwargs)
            function = attribute(self.module, node) if node.op == "call_module" else node.target
            return as_in_eager(function, function(*args, **kwargs))  # type: ignore[operator]

    def _call_with_numbers(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """PyTorch passes a fresh symbol for each number on to the operators, which look it up."""

        def symbol(value: Any) -> Any:
            if not isinstance(value, FakeNumber):
                return value
            made = getattr(self.symbols, f"create_unbacked_sym{value.python_type.__name__}")()
            self.recorder.numbers[str(made)] = value
            return made

        result = self._call(node, *fx.node.map_aggregate((args, kwargs), symbol))
        fx.node.map_aggregate(result, _require_known)
        if self.symbols.num_deferred_runtime_asserts or self.symbols.replacements:
            raise UnsupportedError("PyTorch assumed something about a number")
        return result

    def _item(self, node: fx.Node) -> Any:
        """Dynamo passes a float that changes as a tensor, and takes it out with `item()`."""
        (operand,) = node.all_input_nodes
        tensor, self.origins[node] = self.values[operand], frozenset()
        binding = self.memory.find(tensor)
        if operand in self.nodes and binding and binding.storage.value is self.parameters[binding]:
            position = self.nodes.index(operand)
            if position in self.fixed:
                with _disable_current_modes():
                    return self.inputs[position].item()
            self.origins[node] = frozenset([position])
        return widened(self.memory.read(tensor)).item()


def _version(value: Any) -> int | None:
    return value._version if torch.is_tensor(value) and not value.is_inference() else None


def _is_counted(written: torch.Tensor, before: int | None) -> bool:
    """Whether a write raised the version counter, which one through `.data` does not."""
    return before is None or written._version != before


def _require_known(value: Any) -> None:
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        raise UnsupportedError("a number depends on data")


def _like(tensor: torch.Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype, "device": tensor.device}

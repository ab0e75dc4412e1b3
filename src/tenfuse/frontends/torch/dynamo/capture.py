"""Runs an FX graph on fake tensors, and gives our graph of what it does.

Each size of the inputs is an int or is made from variables, as a `CallPattern` says.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import sympy
import torch
from torch import fx
from torch._C import _functorch
from torch._C._dynamo.guards import GlobalStateGuard
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.amp.autocast_mode import _exit_autocast
from torch.autograd.grad_mode import _exit_inference_mode
from torch.utils._python_dispatch import _disable_current_modes

from tenfuse.capturing.signature import ProgramSignature, Results
from tenfuse.decompositions import core_decompositions
from tenfuse.decompositions.basics import widened
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aot.paths import PathExplorer
from tenfuse.frontends.torch.aot.sequences import REWRITES
from tenfuse.frontends.torch.aten.generator import STATE, MersenneTwister
from tenfuse.frontends.torch.dynamo.examples import (
    attribute,
    example_of,
    input_nodes,
    is_data_dependent,
    symbols_of,
)
from tenfuse.frontends.torch.dynamo.guards import GuardingShapeEnv
from tenfuse.frontends.torch.dynamo.outputs import OutputPlan, OutputPlanner
from tenfuse.frontends.torch.dynamo.patterns import CallPattern
from tenfuse.frontends.torch.dynamo.recorder import GraphRecorder
from tenfuse.frontends.torch.dynamo.selection import select_at_run_time
from tenfuse.frontends.torch.recording.eager_strides import as_in_eager
from tenfuse.frontends.torch.recording.fx_interpreter import is_aten, line_of
from tenfuse.frontends.torch.recording.recorder import MissingOp, NeedsStorages
from tenfuse.frontends.torch.recording.storages import StorageBinding, StorageMap
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, tensors_in
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType, Graph, SourceLine, Value
from tenfuse.ir.indexing import IndexMap, packed_strides
from tenfuse.ir.sizes import Shape, Size
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import Trace

_ITEM = ("item", torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)
# Parts of the errors that PyTorch's C++ raises when it reads a fake tensor's memory.
_NO_DATA = ("its data is not allocated yet", "Cannot access data pointer")
_EXITS = (_exit_autocast, _exit_inference_mode)
_OFFSET = ("storage_offset", torch.ops.aten.sym_storage_offset.default)
_OPERATORS = "add sub mul truediv floordiv mod pow neg abs"
# On floats these are recorded as written. SymPy would rearrange them, and so round otherwise.
_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    **{function: function for function in operator.attrgetter(*_OPERATORS.split())(operator)},
    torch.sym_float: partial(call, float),
    torch.sym_int: partial(call, int),
}


class NeedsValues(BaseException):
    """The graph can be captured only for fixed values of the inputs at `positions`.

    As it is no error of the program's, nothing that catches those sees it.
    """

    def __init__(self, positions: frozenset[int]) -> None:
        self.positions = positions


class _NeedsPython(BaseException):
    """Asks for another capture, in which PyTorch's composites in Python stand for the C++."""


@dataclass
class CapturedFxGraph:
    """A graph, and what it takes to call it.

    Its parameters are an empty array of shape `(0, n)` for each of the pattern's variables, then
    the pattern's regions, the integer inputs at `integers`, and any generator's state.
    """

    graph: Graph
    strides: list[Shape]
    pattern: CallPattern
    guard: Callable[..., bool]  # Whether the graph is right for these values of the variables.
    integers: list[int]
    written: list[int]  # The inputs that are changed in place.
    outputs: OutputPlan
    missing: list[MissingOp]
    devices: set[torch.device]
    grad_mode: bool  # The mode that the graph leaves behind.
    draws: bool  # Whether the graph draws random numbers.


def capture(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    pattern: CallPattern,
    fixed: Collection[int],
    may_draw: bool,
) -> CapturedFxGraph:
    """Specialises on the values of the inputs at `fixed`.

    Without `may_draw`, random operators count as missing.
    """
    in_python: set[Any] = set()
    while True:
        try:
            return _GraphTracer(module, inputs, pattern, fixed, in_python).run(may_draw)
        except _NeedsPython as need:
            in_python.update(need.args)


@contextmanager
def _keeping_modes() -> Iterator[None]:
    """A capture that stops half-way must not leave the graph's modes switched on."""
    before = GlobalStateGuard()
    with ExitStack() as undo:
        undo.enter_context(torch._C._PreserveDispatchKeyGuard())
        depth = _functorch.get_dynamic_layer_stack_depth()
        undo.callback(_functorch.pop_dynamic_layer_stack_and_undo_to_depth, depth)
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
        if not before.check():
            raise UnsupportedError(f"the graph changes PyTorch's settings: {before.reason()}")


class _GraphTracer:
    """One capture, which runs the graph once for each path that data may take through it."""

    def __init__(
        self,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        pattern: CallPattern,
        fixed: Collection[int],
        in_python: Collection[Any],
    ) -> None:
        self.module, self.inputs, self.pattern, self.fixed = module, inputs, pattern, fixed
        self.in_python = in_python  # The targets whose C++ has failed on symbolic sizes.
        self.nodes = input_nodes(module)
        self.source: SourceLine | None = None
        self.trace = Trace(core_decompositions(), lambda: self.source)
        self.signature = ProgramSignature()
        self.paths = PathExplorer(self.trace, self.signature)
        self.guards: list[sympy.Basic] = []
        self.missing: list[MissingOp] = []
        self.devices: set[torch.device] = set()
        self.versioned: set[int] = set()  # The inputs whose version counters a write raises.
        self.grad_mode = torch.is_grad_enabled()

        for variable in pattern.variables:
            self._parameter(variable.name, ArrayType(BOOL, (0, variable.expr)))
        self.regions = []
        for layout, ((position, _), *_), _ in pattern.regions:
            type_ = ArrayType(numpy_dtype(inputs[position].dtype), layout.shape)
            strides = None if layout.symbols else layout.strides
            self.regions.append(self._parameter(self.nodes[position].name, type_, strides))
        self.integers = {
            position: self._parameter(node.name, ArrayType(INT64, ()))
            for position, (node, x) in enumerate(zip(self.nodes, inputs))
            if type(x) is int and node.users
            if position not in fixed and position not in pattern.integers
        }
        self.generator = self._parameter("generator", STATE)

    def _parameter(self, name: str, type_: ArrayType, strides: Shape | None = None) -> FakeArray:
        parameter = Value(type_, name=name)
        storage = Storage(parameter, packed_strides(type_.shape) if strides is None else strides)
        self.signature.parameters.append(parameter)
        self.signature.inputs.append(FakeArray(storage, IndexMap.identity(type_.shape)))
        return self.signature.inputs[-1]

    def run(self, may_draw: bool) -> CapturedFxGraph:
        def path() -> Results:
            twister = MersenneTwister(self.generator)
            with _keeping_modes(), twister.active() if may_draw else nullcontext():
                return _PathTracer(self, may_draw).results()

        graph, signature = self.trace.graph, self.signature
        with self.trace.active():
            results = self.paths.explore(path)
            graph.results = [array.value for array in results.arrays]
            symbols = self.shape_env(_depends_on_data)
            with self.trace.inside(Graph()) as entry:
                symbols.check_guards()
        graph.nodes[:0] = entry.nodes
        storages = dict(zip(signature.parameters, (array.storage for array in signature.inputs)))
        graph.writes = {p: each.value for p, each in storages.items() if each.value is not p}
        if not (draws := signature.parameters[-1] in graph.writes):
            storages.popitem()
        graph.parameters = list(storages)
        written = [
            position
            for region, array in zip(self.pattern.regions, self.regions)
            for position, _ in region.members
            if position in self.versioned and array.storage.value not in storages
        ]
        plan: Any = results.tree
        return CapturedFxGraph(
            graph,
            [storage.strides for storage in storages.values()],
            self.pattern,
            symbols.guard_function(),
            list(self.integers),
            written,
            plan,
            self.missing,
            # PyTorch makes meta tensors only to work out sizes, as in forward-mode derivatives.
            {device for device in self.devices if device.type != "meta"},
            self.grad_mode,
            draws,
        )

    def shape_env(self, decide: Callable[[Any], bool]) -> GuardingShapeEnv:
        values = {variable: source.value for variable, source in self.pattern.variables.items()}
        return GuardingShapeEnv(values, self.guards, decide, _needs_number)


class _PathTracer:
    def __init__(self, tracer: _GraphTracer, may_draw: bool) -> None:
        self._tracer, self._module, self._nodes = tracer, tracer.module, tracer.nodes
        self._memory, self._symbols = StorageMap(), tracer.shape_env(self._decide)
        self._fakes = FakeTensorMode(shape_env=self._symbols, allow_fallback_kernels=False)
        self._fakes.cache_enabled = False  # `propagate` has a cache, and a faster one.
        self._recorder = GraphRecorder(self._memory, self._symbols, self._fakes)
        self._recorder.keeps_traced_strides = is_aten(self._module.graph)
        self._recorder.may_draw = may_draw
        self._recorder.missing, self._recorder.devices = tracer.missing, tracer.devices
        self._values: dict[fx.Node, Any] = dict(zip(self._nodes, tracer.inputs, strict=True))
        self._origins: dict[fx.Node, frozenset[int]] = {}  # The inputs behind each symbolic number.
        self._running: frozenset[int] = frozenset()  # Those behind the running node's operands.
        self._parameters: dict[StorageBinding, Value] = {}

    def results(self) -> Results:
        tracer = self._tracer
        with self._fakes:
            self._declare()
            given = [self._values[node] for node in self._nodes]
            places, versions = SEQUENCES.map(self._place, given), list(map(_version, given))
            returned = self._interpret()
        if SEQUENCES.map(self._place, given) != places:
            raise UnsupportedError("the graph changes the layout or storage of an input")
        # A write through `.data` leaves the counter as it is.
        tracer.versioned.update(
            n for n, x in enumerate(given) if versions[n] is None or _version(x) != versions[n]
        )
        tracer.devices.update(x.device for x in tensors_in([given, returned]))
        tracer.grad_mode = torch.is_grad_enabled()
        planner = OutputPlanner(given, self._memory, tracer.pattern.variables, self._symbols.number)
        plan: Any = planner.plan(returned)
        return Results(planner.arrays, tree=plan)

    def _declare(self) -> None:
        tracer, symbolic = self._tracer, self._symbols.symbolic
        pattern, inputs = tracer.pattern, tracer.inputs
        layouts: dict[int, Any] = {
            position: [list(map(symbolic, sizes)) for sizes in layout[:2]]
            for position, layout in pattern.layouts.items()
        }
        for position, layout in pattern.layouts.items():
            if 0 in layout.shape:
                empty = torch.empty_strided(*layouts[position], **_like(inputs[position]))
                self._values[self._nodes[position]] = empty
            elif layout.symbols:
                self._guard_nesting(layout.unexpanded())
        for (layout, members, is_whole_storage), array in zip(pattern.regions, tracer.regions):
            base = torch.empty(symbolic(layout.span), **_like(inputs[members[0][0]]))
            binding = self._memory.add(base, array.storage, layout)
            binding.partial = not is_whole_storage
            self._parameters[binding] = array.storage.value
            for position, offset in members:
                self._guard_at_most(offset + pattern.layouts[position].span, layout.span)
                real, (shape, strides) = inputs[position], layouts[position]
                fake = base.as_strided(shape, strides, symbolic(offset))
                fake = fake.conj() if real.is_conj() else fake
                self._values[self._nodes[position]] = fake._neg_view() if real.is_neg() else fake
        integers = {n: FakeNumber(array.storage.value) for n, array in tracer.integers.items()}
        for position, integer in (integers | pattern.integers).items():
            self._values[self._nodes[position]] = symbolic(integer)
            self._origins[self._nodes[position]] = frozenset([position])

    def _guard_nesting(self, layout: TensorLayout) -> None:
        """An input whose elements lie apart may be written, so they must at every size."""
        inner: Any = 1
        for axis in reversed(layout.order) if layout.is_nested else ():
            if layout.shape[axis] != 1:
                self._guard_at_most(inner, layout.strides[axis])
                inner += (layout.shape[axis] - 1) * layout.strides[axis]

    def _guard_at_most(self, size: Size, limit: Size) -> None:
        torch._check(self._symbols.symbolic(limit - size) >= 0)  # type: ignore[no-untyped-call]

    def _place(self, value: Any) -> tuple[StorageBinding | None, TensorLayout] | None:
        if not torch.is_tensor(value):
            return None
        return self._memory.find(value), TensorLayout.of(value)

    def _decide(self, condition: Any) -> bool:
        """Forks on data. An input is rather compiled in, and an operator rather left to PyTorch."""
        if self._running or not is_data_dependent(self._module):
            _depends_on_data(condition)
        return self._tracer.paths.decide(condition)

    def _interpret(self) -> Any:
        for node in self._module.graph.nodes:
            if node in self._values:
                continue
            source = self._tracer.source = line_of(node)
            try:
                self._values[node] = self._evaluate(node)
            except BaseException as error:
                self._leave_contexts()
                if isinstance(error, UnsupportedError) and source:
                    raise UnsupportedError(f"{source}: {error}") from None
                if isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_DATA):
                    place = source or node.name
                    raise UnsupportedError(f"{place}: it reads a tensor's memory") from None
                raise
        return self._values[self._module.graph.output_node()]

    def _leave_contexts(self) -> None:
        for node in self._module.graph.nodes:
            is_open = node.target in _EXITS and node.args[0] in self._values
            if is_open and node not in self._values:
                self._evaluate(node)

    def _evaluate(self, node: fx.Node) -> Any:
        arguments: Any = fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
        args, kwargs = arguments
        if node.op == "output":
            return args[0]
        if node.op == "get_attr":
            return attribute(self._module, node)
        if node.target in _OFFSET and self._memory.is_partial(args[0]):
            raise NeedsStorages
        if node.target in _ITEM:
            return self._item(node)
        numbers = [n for n in node.all_input_nodes if isinstance(self._values[n], SYMBOLIC)]
        origins = frozenset[int]().union(*(self._origins.get(n, ()) for n in numbers))
        self._running = self._origins[node] = origins
        try:
            if node.target in _ARITHMETIC and self._are_run_time_floats(args):
                return self._symbols.symbolic(_ARITHMETIC[node.target](*map(self._number, args)))
            return self._call(node, args, kwargs)
        except Exception as error:  # PyTorch refuses an unknown number in many different ways.
            if node.target not in self._tracer.in_python and _may_need_python(node, arguments):
                raise _NeedsPython(node.target) from None
            if origins:
                raise NeedsValues(origins) from None
            if numbers and not isinstance(error, UnsupportedError):
                raise UnsupportedError(f"{node.name} needs a number that varies") from error
            raise

    def _are_run_time_floats(self, operands: Sequence[Any]) -> bool:
        are_numbers = all(isinstance(x, (int, float, *SYMBOLIC)) for x in operands)
        has_float = any(isinstance(x, float | torch.SymFloat) for x in operands)
        return are_numbers and has_float and not self._symbols.are_known_on_entry(operands)

    def _number(self, operand: Any) -> Any:
        return self._symbols.number(operand) if isinstance(operand, SYMBOLIC) else operand

    def _call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        in_python = self._recorder.uses_python_composites = node.target in self._tracer.in_python
        # Autograd would run a composite's C++ before the recorder sees the operator.
        with self._recorder, torch._C._AutoDispatchBelowAutograd() if in_python else nullcontext():
            if in_python and (rewrite := REWRITES.get(_name_of(node))):
                return rewrite(*args, **kwargs)
            if node.op == "call_method":
                return getattr(args[0], str(node.target))(*args[1:], **kwargs)
            if node.target is torch.ops.higher_order.cond:
                self._running = frozenset()
                condition, first, second, operands = args
                return (first if condition else second)(*operands)
            if node.target in (operator.getitem, operator.setitem) and torch.is_tensor(args[0]):
                args = (*select_at_run_time(*args[:2]), *args[2:])
            function = attribute(self._module, node) if node.op == "call_module" else node.target
            return as_in_eager(function, function(*args, **kwargs))  # type: ignore[operator]

    def _item(self, node: fx.Node) -> Any:
        """Dynamo passes a float that changes as a tensor, and takes it out with `item()`."""
        (operand,) = node.all_input_nodes
        tensor, example = self._values[operand], example_of(node)
        binding, self._running = self._memory.find(tensor), frozenset()
        if (
            operand in self._nodes
            and binding
            and binding.storage.value is self._parameters[binding]
        ):
            position = self._nodes.index(operand)
            is_guarded = isinstance(example, torch.SymFloat) and not symbols_of([example])
            if is_guarded:
                return float(example.node.expr)
            if position in self._tracer.fixed:
                with _disable_current_modes():
                    return self._tracer.inputs[position].item()
            self._origins[node] = frozenset([position])
        return self._symbols.symbolic(widened(self._memory.read(tensor)).item())


def _may_need_python(node: fx.Node, arguments: Any) -> bool:
    """Whether the node has integers that are not plain, or reads some from a tensor."""
    leaves = list(SEQUENCES.leaves((arguments[0], *arguments[1].values())))
    has_sizes = any(x._has_symbolic_sizes_strides for x in tensors_in(leaves))
    has_integers = any(isinstance(x, torch.SymInt) for x in leaves)
    return has_sizes or has_integers or _name_of(node) in REWRITES


def _name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default")


def _depends_on_data(condition: Any) -> NoReturn:
    raise UnsupportedError("what it does depends on data")


def _needs_number() -> NoReturn:
    raise UnsupportedError("a plain number is needed here, but it is known only at run time")


def _version(value: Any) -> int | None:
    return value._version if torch.is_tensor(value) and not value.is_inference() else None


def _like(tensor: torch.Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype, "device": tensor.device}

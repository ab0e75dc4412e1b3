"""Captures a PyTorch module or function by running it on fake tensors, with frozen weights."""

from __future__ import annotations

import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tenfuse import errors
from tenfuse.capturing.layouts import LayoutUse, for_any_layout, with_layouts
from tenfuse.capturing.signature import (
    ProgramGraph,
    ProgramSignature,
    Results,
    flatten_results,
    input_names,
    warn_of_lost_stores,
)
from tenfuse.capturing.state import later_calls
from tenfuse.capturing.state.digests import digest_of
from tenfuse.capturing.state.later_calls import (
    Ending,
    Sizes,
    StateError,
    refuse_caches,
    require_no_state,
)
from tenfuse.capturing.state.patches import VolatileNumber
from tenfuse.capturing.state.size_keys import SizeKeys
from tenfuse.decompositions import Table
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aot.encoders import without_nested_tensors
from tenfuse.frontends.torch.aot.interception import (
    InterceptionMode,
    SymbolicBuiltins,
    accepting_sym_bools,
)
from tenfuse.frontends.torch.aot.layout_use import LayoutTracker
from tenfuse.frontends.torch.aot.memoised import watch_result
from tenfuse.frontends.torch.aot.paths import PathExplorer, RestartPath
from tenfuse.frontends.torch.aot.state import CallState, PersistentWrites
from tenfuse.frontends.torch.aot.stateful import ModuleState, TorchStep, refusing_draws
from tenfuse.frontends.torch.aot.weights import LARGEST_MADE, Weights
from tenfuse.frontends.torch.recording.fx_interpreter import FxInterpreter, is_aten
from tenfuse.frontends.torch.recording.recorder import MissingOp, describe_missing
from tenfuse.frontends.torch.recording.shape_env import RuntimeShapeEnv
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.frontends.torch.recording.symbolic_recorder import SymbolicRecorder, pack
from tenfuse.frontends.torch.tensors.dtypes import TORCH_DTYPES
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, OpCall, OpCallMode
from tenfuse.ir.graph import SourceLine
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import Trace

_LIBRARIES = (
    *(os.path.dirname(module.__file__ or "") + os.sep for module in (torch, errors)),
    "<frozen",
)
_EXAMPLES = os.path.join(_LIBRARIES[1], "examples")
_ABOUT_SYMBOLS = re.compile(r"\bSym(Int|Bool|Float)|symbolic sizes|data-dependent expression")
_UNHASHABLE = re.compile(r"unhashable type: .*SymInt")
_FAKES_LOG = logging.getLogger(FakeTensorMode.__module__)
_LARGEST_IN_A_TRIAL = 2**26  # Elements. In a trial capture, a cached table must be a real tensor.
_ONE_AT_A_TIME = threading.RLock()  # A capture changes settings of the whole process.


def capture(
    program: Callable[..., Any],
    args: Sequence[Any],
    named: Mapping[str, Any],
    table: Table,
    signature: ProgramSignature,
) -> ProgramGraph:
    """Finds the program's state, and the inputs whose layouts decide the answer."""
    program = getattr(program, "_orig_mod", program)  # Unwraps `torch.compile`.
    with _ONE_AT_A_TIME:
        calls = _CallChecker(_BuildRequest(program, args, named, table), CallState.of(program))
        return for_any_layout(calls.checked, signature)


class _BuildRequest(NamedTuple):
    function: Any
    args: Sequence[Any]
    named: Mapping[str, Any]
    table: Table


class _CallChecker:
    """Captures a program as often as it takes to know that one capture serves every call."""

    def __init__(self, program: _BuildRequest, start: CallState) -> None:
        self._program, self._start = program, start
        self._original = frozenset(start.snapshot.objects)

    def checked(self, signature: ProgramSignature) -> ProgramGraph:
        try:
            return self._stateless(signature)
        except StateError:
            state = ModuleState(self._start, self._original)
        use, lost = LayoutUse(), list[str]()

        def with_state(use: LayoutUse) -> ProgramGraph:
            def capture(step: TorchStep) -> ProgramGraph:
                capturing = _ProgramTracer(self._program, step.signature, step.start, use, step)
                graph = capturing.run()
                refuse_caches(capturing.unproven_caches)
                lost.extend(capturing.lost)
                return graph

            return state.captured(capture, signature)

        graph = with_state(use)
        warn_of_lost_stores(lost)
        return with_layouts(graph, use, with_state, signature)

    def _stateless(self, signature: ProgramSignature) -> ProgramGraph:
        def first_at(sizes: Sizes) -> later_calls.CapturedCall:
            return self._call(self._start, signature, sizes)

        def probe(use: LayoutUse) -> ProgramGraph:
            return self._captured(first.start, replace(signature), use)[1]

        first, graph = self._captured(self._start, signature, LayoutUse())
        require_no_state(self._as_call(first, graph), first_at, graph.convention.dims)
        later_calls.require_caches(first.unproven_caches, first_at, graph.convention.dims)
        warn_of_lost_stores(first.lost)
        return with_layouts(graph, first.layout_use, probe, signature)

    def _captured(
        self, start: CallState, signature: ProgramSignature, use: LayoutUse
    ) -> tuple[_ProgramTracer, ProgramGraph]:
        """Captures once, and again with any weights that prove to be written marked as scratch."""
        capturing = _ProgramTracer(self._program, signature, start, use, draws=refusing_draws)
        try:
            graph = capturing.run()
        except Exception:
            if not capturing.writes.unforeseen:  # Else it may have read a weight's old contents.
                raise
        if written := capturing.writes.unforeseen:
            try:
                return self._captured(start.with_scratch(written), replace(signature), use)
            except StateError:
                raise
            except Exception as error:
                raise StateError(map(start.path_of, written.values())) from error
        capturing.writes.refuse_reads(graph)
        return capturing, graph

    def _call(
        self, start: CallState, signature: ProgramSignature, sizes: Sizes
    ) -> later_calls.CapturedCall:
        sized = replace(signature, sizes=None if sizes is None else dict(sizes))
        try:
            start.snapshot.restore()
            start.invalidate_symbols()
            return self._as_call(*self._captured(start, sized, LayoutUse()))
        finally:
            self._start.snapshot.restore()

    def _as_call(self, capturing: _ProgramTracer, graph: ProgramGraph) -> later_calls.CapturedCall:
        signature = capturing.signature
        endings = [
            Ending(changes, partial(self._call, start, signature))
            for changes, start in capturing.endings
        ]
        digest = partial(digest_of, graph, by_value=signature.sizes is not None)
        return later_calls.CapturedCall(cache(digest), endings)


@contextmanager
def _modes() -> Iterator[None]:
    # Dynamo would give up for good on any compiled function that it met under our dispatch mode.
    eager = partial(torch.compiler.set_stance, "force_eager")
    # Even in inference mode PyTorch would tie a view to a weight, which fails for a fake one.
    untracked = torch._C._AutoDispatchBelowADInplaceOrView
    with _ONE_AT_A_TIME, without_nested_tensors(), eager(), ExitStack() as undo:
        undo.enter_context(torch.inference_mode())
        undo.enter_context(untracked())
        # `FakeTensorMode` logs a traceback for each error that it then raises.
        undo.callback(setattr, _FAKES_LOG, "disabled", _FAKES_LOG.disabled)
        _FAKES_LOG.disabled = True
        yield


class _ProgramTracer:
    """One capture, which runs the program once for each path through it."""

    def __init__(
        self,
        program: _BuildRequest,
        signature: ProgramSignature,
        start: CallState,
        layout_use: LayoutUse,
        step: TorchStep | None = None,
        draws: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.step, self.draws = step, draws
        self.program, self.signature = program.function, signature
        self.start, self.layout_use = start, layout_use
        is_module = isinstance(self.program, torch.nn.Module)
        forward = self.program.forward if is_module else self.program
        self.called_with = signature.arguments(forward, program.args, program.named)
        self.names = input_names(forward, len(program.args))
        self.trace = Trace(program.table, self._running_line)
        self.paths = PathExplorer(self.trace, signature)
        self.builtins = SymbolicBuiltins()
        self.missing: list[MissingOp] = []
        self.line: SourceLine | None = None  # The user's line, while an operator is being recorded.
        self.writes = PersistentWrites(start)
        self.endings: list[tuple[dict[str, Hashable], CallState]] = []
        self.lost: list[str] = []  # The paths of what is stored in arguments and not returned.
        self.hashes_sizes = False
        self.unproven_caches: list[str] = []
        weights = self.program.parameters() if is_module else ()
        self.device = next((weight.device for weight in weights), torch.device("cpu"))

    def run(self) -> ProgramGraph:
        try:
            with _modes(), self.trace.active():
                results = self.paths.explore(lambda: _PathMode(self).results())
                graph = self.signature.finish(self.trace.graph, results)
        except UnsupportedError as error:
            if not self.missing:
                raise
            raise UnsupportedError(f"{describe_missing(self.missing)}; and {error}") from None
        finally:
            self.builtins.restore()
        if self.missing:
            raise UnsupportedError(describe_missing(self.missing))
        return graph

    def _running_line(self) -> SourceLine | None:
        if line := self.line or getattr(self.program, "running_line", None):
            return line
        frame = _users_frame()
        return frame and SourceLine(frame.f_code.co_filename, frame.f_lineno)

    def needed(self) -> NoReturn:
        """Called when Python or C++ asks for a number that is known only at run time."""
        if (frame := _users_frame()) and self.builtins.patch(frame):
            raise RestartPath
        raise UnsupportedError("a plain number is needed here, but it is known only at run time")


def _users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) or file.startswith(_EXAMPLES)


class _PathMode(OpCallMode):
    """One path through the program. It sees each operator first, and runs or records it."""

    supports_higher_order_operators = True

    def __init__(self, capturing: _ProgramTracer) -> None:
        super().__init__()
        self._capture, self._memory = capturing, StorageMap()
        self._symbols = RuntimeShapeEnv(capturing.paths.decide, capturing.needed)
        self._fakes = FakeTensorMode(shape_env=self._symbols, allow_fallback_kernels=False)
        self._fakes.cache_enabled = False  # `propagate` has a cache, and a faster one.
        self._recorder = SymbolicRecorder(self._memory, self._symbols, self._fakes)
        self._recorder.missing = capturing.missing
        program = capturing.program
        self._recorder.keeps_traced_strides = isinstance(program, FxInterpreter) and is_aten(
            program.graph
        )
        start, is_trial = capturing.start, capturing.signature.sizes is not None
        largest = _LARGEST_IN_A_TRIAL if is_trial else LARGEST_MADE
        state_for = capturing.step.state_for if capturing.step else None
        self._weights = Weights(
            self._memory, self._fakes, start.kept, start.scratch, largest, state_for
        )
        self._layouts = LayoutTracker(capturing.layout_use, capturing.trace)

    def results(self) -> Results:
        capturing, start = self._capture, self._capture.start
        program, signature = capturing.program, capturing.signature
        inputs = list(map(self._input, signature.inputs, signature.examples))
        self._layouts.begin(inputs)
        args, named = capturing.called_with(inputs)
        fresh = dict(zip(capturing.names, args)) | named
        keys = SizeKeys(SYMBOLIC, partial(watch_result, self._memory))
        step = capturing.step
        with start.call(fresh) as call:
            if step:
                step.begin(self._weights, self._symbols, self._input)
            try:
                interception = InterceptionMode(self._weights, start, self._layouts)
                patches = start.patches.installed(keys if capturing.hashes_sizes else None)
                draws = step.running() if step else capturing.draws()
                with draws, patches, accepting_sym_bools(), interception, self:
                    returned = call.run(len(args))
            except StateError:
                raise
            except Exception as error:
                if _UNHASHABLE.search(str(error)) and not capturing.hashes_sizes:
                    capturing.hashes_sizes = True
                    raise RestartPath from None
                if step:
                    step.note_failure(error)
                capturing.writes.note(self._weights)
                raise _explained(error, program) from error.__cause__
            results = flatten_results(returned, self._as_fake, numbers=step is not None)
            if self._weights.redirected:
                results = self._settled(results)
            self._layouts.read(inputs)
            capturing.unproven_caches += keys.unproven
            capturing.lost += call.lost(returned)
            if step:
                step.end(call, returned, self._as_fake)
            else:
                capturing.writes.note(self._weights)
                capturing.endings += call.endings(returned, self._weights)
            return results

    def _settled(self, results: Results) -> Results:
        """Ends a call that has set `.data`. A result may be a view of the old memory."""
        copies = [FakeArray.holding(array.value) for array in results.arrays]
        for tensor in self._weights.redirected:
            self._capture.start.require_sole(tensor)
        self._weights.settle()
        return results._replace(arrays=copies)

    def _input(self, array: FakeArray, example: Any) -> torch.Tensor:
        device = example.device if isinstance(example, torch.Tensor) else self._capture.device
        shape = list(map(self._symbols.symbolic, array.extents))
        like: dict[str, Any] = {"dtype": TORCH_DTYPES[array.dtype], "device": device}
        with self._fakes:
            tensor = torch.empty(shape, **like)
            if tensor._has_symbolic_sizes_strides:
                pack(tensor, range(tensor.ndim))
            elif not array.is_packed("C"):
                layout = TensorLayout(array.extents, array.storage.strides)
                if not layout.is_nested or min(layout.strides) < 0:
                    raise UnsupportedError(
                        "what the program computes depends on the layout of an example whose "
                        "elements overlap or run backwards; pass a contiguous one"
                    )
                tensor = torch.empty_strided(layout.shape, layout.strides, **like)
        self._memory.add(tensor, array.storage, TensorLayout.of(tensor))
        return tensor

    def _as_fake(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            self._capture.start.refuse_stale([value])
            self._layouts.read([value])
            return self._memory.read(self._weights.fakeify(value))
        if isinstance(value, VolatileNumber):
            value.refuse()
        return self._symbols.number(value) if isinstance(value, SYMBOLIC) else value

    def dispatch(self, call: OpCall) -> Any:
        op = call.op
        if op is torch.ops.prim.device.default:
            return call.args[0].fake_device
        if self._capture.start.stale:
            self._capture.start.refuse_stale(call.tensors())
        if isinstance(op, torch._ops.OpOverload) and self._weights.can_run(call):
            return self._weights.run(call)
        self._capture.line = self._capture.trace.locate()
        try:
            if not isinstance(op, torch._ops.OpOverload):
                return self._record(call)
            returned = self._weights.record_on_fakes(call, self._record)
            self._layouts.note(call, returned)
            return returned
        finally:
            self._capture.line = None

    def _record(self, call: OpCall) -> Any:
        with self._fakes:
            return self._recorder.dispatch(call)


def _explained(error: Exception, program: Any) -> Exception:
    """`error` with the user's line. One that is only about a run-time number is unsupported."""
    line, step = getattr(program, "running_line", None), error.__traceback__
    while step and not hasattr(program, "running_line"):
        if _is_users(step.tb_frame.f_code.co_filename):
            line = SourceLine(step.tb_frame.f_code.co_filename, step.tb_lineno)
        step = step.tb_next
    if "does not require grad" in str(error):
        error = UnsupportedError("autograd is off in an engine; use torch.func.grad")
    if isinstance(error, UnsupportedError) or _ABOUT_SYMBOLS.search(str(error)):
        located = UnsupportedError(f"{line}: {error}" if line else str(error))
        return located.with_traceback(error.__traceback__)
    error.add_note(f"in {line}")
    return error

"""Captures a PyTorch module or function by running it on fake tensors, with frozen weights."""

from __future__ import annotations

import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.backends import mha
from torch.utils._python_dispatch import TorchDispatchMode

from tenfuse import errors
from tenfuse.decompositions import Table
from tenfuse.errors import UnsupportedError
from tenfuse.fake.array import FakeArray
from tenfuse.fake.trace import Trace
from tenfuse.frontends.torch.dtypes import TORCH_DTYPES
from tenfuse.frontends.torch.interception import Builtins, Interception, deciding_flags
from tenfuse.frontends.torch.interpreting import Interpreter
from tenfuse.frontends.torch.layout import Layout
from tenfuse.frontends.torch.memory import Memory
from tenfuse.frontends.torch.paths import Again, Paths
from tenfuse.frontends.torch.recorder import Missing, listing
from tenfuse.frontends.torch.schemas import SYMBOLIC, Call, tensors_in
from tenfuse.frontends.torch.sized import SizedRecorder, pack
from tenfuse.frontends.torch.state import ModuleState
from tenfuse.frontends.torch.symbols import Symbols
from tenfuse.frontends.torch.weights import Weights
from tenfuse.ir.graph import SourceLine
from tenfuse.signature import (
    ProgramGraph,
    Results,
    Signature,
    arrays_in,
    flattened,
    input_names,
    warn_of_losses,
)

_LIBRARIES = (
    *(os.path.dirname(module.__file__ or "") + os.sep for module in (torch, errors)),
    "<frozen",
)
_EXAMPLES = os.path.join(_LIBRARIES[1], "examples")
_ABOUT_SYMBOLS = re.compile(r"\bSym(Int|Bool|Float)|symbolic sizes|data-dependent expression")
_FAKES_LOG = logging.getLogger(FakeTensorMode.__module__)
_ONE_AT_A_TIME = threading.RLock()  # A capture changes settings of the whole process.


def capture(
    program: Callable[..., Any],
    args: Sequence[Any],
    named: Mapping[str, Any],
    table: Table,
    signature: Signature,
) -> ProgramGraph:
    program = getattr(program, "_orig_mod", program)  # From under `torch.compile`.
    forward = program.forward if isinstance(program, torch.nn.Module) else program
    called_with = signature.arguments(forward, args, named)
    capturing = _Capture(program, table, signature)
    try:
        with _modes(), capturing.trace.active():
            results = capturing.paths.explore(lambda: _Run(capturing).results(called_with))
            graph = signature.finish(capturing.trace.graph, results)
    except UnsupportedError as error:
        if not capturing.missing:
            raise
        raise UnsupportedError(f"{listing(capturing.missing)}; and {error}") from None
    finally:
        capturing.builtins.restore()
    if capturing.missing:
        raise UnsupportedError(listing(capturing.missing))
    return graph


@contextmanager
def _modes() -> Iterator[None]:
    # Dynamo would give up for good on any compiled function that it met under our dispatch mode.
    eager = partial(torch.compiler.set_stance, "force_eager")
    # Even in inference mode PyTorch would tie a view to a weight, which fails for a fake one.
    untracked = torch._C._AutoDispatchBelowADInplaceOrView
    with _ONE_AT_A_TIME, eager(), torch.inference_mode(), untracked(), ExitStack() as undo:
        # It prints a traceback for each error that it then raises.
        undo.callback(setattr, _FAKES_LOG, "disabled", _FAKES_LOG.disabled)
        _FAKES_LOG.disabled = True
        # A `TransformerEncoder`'s fast path reads its mask, to make nested tensors.
        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        yield


class _Capture:
    """What all runs of the program share."""

    def __init__(self, program: Any, table: Table, signature: Signature) -> None:
        self.program, self.signature = program, signature
        self.trace = Trace(table, self._running_line)
        self.paths = Paths(self.trace, signature)
        self.builtins = Builtins()
        self.missing: list[Missing] = []
        self.line: SourceLine | None = None  # While an operator is being recorded.
        weights = program.parameters() if isinstance(program, torch.nn.Module) else ()
        self.device = next((weight.device for weight in weights), torch.device("cpu"))

    def _running_line(self) -> SourceLine | None:
        if line := self.line or getattr(self.program, "running_line", None):
            return line
        frame = _users_frame()
        return frame and SourceLine(frame.f_code.co_filename, frame.f_lineno)

    def needed(self) -> NoReturn:
        """Python or C++ asks for a number that is known only at run time."""
        if (frame := _users_frame()) and self.builtins.relax(frame):
            raise Again
        raise UnsupportedError("a plain number is needed here, but it is known only at run time")


def _users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) or file.startswith(_EXAMPLES)


class _Run(TorchDispatchMode):
    """One way through the program. It sees each operator first, and runs or records it."""

    supports_higher_order_operators = True

    def __init__(self, capturing: _Capture) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._capture, self._memory = capturing, Memory()
        self._symbols = Symbols(capturing.paths.decide, capturing.needed, capturing.signature.room)
        self._fakes = FakeTensorMode(shape_env=self._symbols, allow_fallback_kernels=False)
        self._fakes.cache_enabled = False  # `described` has a cache, and a faster one.
        self._recorder = SizedRecorder(self._memory, self._symbols, self._fakes)
        self._recorder.missing = capturing.missing
        self._weights = Weights(self._memory, self._fakes)

    def results(self, called_with: Callable[[Sequence[Any]], Any]) -> Results:
        program, signature = self._capture.program, self._capture.signature
        args, named = called_with(list(map(self._input, signature.inputs, signature.examples)))
        names = input_names(getattr(program, "forward", program), len(args))
        before = arrays_in(arguments := dict(zip(names, args)) | named)
        with ModuleState(program) as state:
            try:
                with deciding_flags(), Interception(self._weights), self:
                    returned = program(*args, **named)
            except Exception as error:
                raise _explained(error, program) from error.__cause__
            self._refuse_state(state)
            after = arrays_in(arguments).items()
            warn_of_losses(((path, x) for path, x in after if x is not before.get(path)), returned)
            if isinstance(program, Interpreter):
                returned = program.wanted(returned, self._weights.twin, self._memory)
            return flattened(returned, self._as_fake)

    def _input(self, array: FakeArray, example: Any) -> torch.Tensor:
        device = example.device if isinstance(example, torch.Tensor) else self._capture.device
        shape = list(map(self._symbols.symbolic, array.extents))
        with self._fakes:
            tensor = torch.empty(shape, dtype=TORCH_DTYPES[array.dtype], device=device)
            if tensor._has_symbolic_sizes_strides:
                pack(tensor, range(tensor.ndim))
        self._memory.add(tensor, array.storage, Layout.of(tensor))
        return tensor

    def _as_fake(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._memory.read(self._weights.twin(value))
        return self._symbols.number(value) if isinstance(value, SYMBOLIC) else value

    def _refuse_state(self, state: ModuleState) -> None:
        """An engine starts afresh on every call, so it would differ from the second call on."""
        weights = self._weights
        written = {tensor.untyped_storage()._cdata: "a tensor" for tensor in weights.changed()}
        replaced = []
        for name, old, new in state.tensors():
            if weights.was_used(old):
                if old.untyped_storage()._cdata in written:
                    written[old.untyped_storage()._cdata] = name
                elif not _is_kept(old, new, weights):
                    replaced.append(name)
        if names := [*dict.fromkeys(written.values()), *replaced]:
            raise UnsupportedError(
                f"the program changes {_some(names)}, which an engine freezes; "
                "call eval(), or pass the state as an argument"
            )
        # These may be state, or only be there to be looked at.
        if names := [*state.changed_numbers(), *state.holding(self._is_computed)]:
            warnings.warn(
                f"the program sets {_some(names)}, but each call of an engine starts from the "
                "module as it is now; if that is state, pass it as an argument and return it",
                stacklevel=2,
            )

    def _is_computed(self, tensor: torch.Tensor) -> bool:
        is_known = isinstance(tensor, FakeTensor) or self._weights.was_used(tensor)
        return is_known and not self._weights.is_constant(tensor)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call = Call(op, tuple(args), kwargs or {})
        if op is torch.ops.prim.device.default:
            return args[0].fake_device
        if isinstance(op, torch._ops.OpOverload) and self._weights.can_run(call):
            return self._weights.run(call)
        self._capture.line = self._capture.trace.locate()
        try:
            if not isinstance(op, torch._ops.OpOverload):
                return self._record(call)
            return self._weights.on_twins(call, self._record)
        finally:
            self._capture.line = None

    def _record(self, call: Call) -> Any:
        with self._fakes:
            return self._recorder.__torch_dispatch__(call.op, (), call.args, call.kwargs)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + " and more" * (len(names) > 3)


def _is_kept(old: torch.Tensor, new: Any, weights: Weights) -> bool:
    if isinstance(new, torch.Tensor):
        return weights.is_same(old, new)
    return all(map(weights.is_constant, tensors_in(new)))


def _explained(error: Exception, program: Any) -> Exception:
    """With the user's line. What PyTorch refuses only for a run-time number is not their fault."""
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

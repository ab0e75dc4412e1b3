"""A PyTorch program whose state the engine keeps: its tensors, numbers, logs and generator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tenfuse.capturing.signature import ProgramGraph, ProgramSignature
from tenfuse.capturing.state.digests import digest_of
from tenfuse.capturing.state.holders import Collection, Holder
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.machine import Library, Restart, StateMachine, Step
from tenfuse.decompositions.basics import Array
from tenfuse.frontends.torch.aot.state import ActiveCall, CallState
from tenfuse.frontends.torch.aot.weights import Weights, storage_of
from tenfuse.frontends.torch.aten.generator import (
    MersenneTwister,
    default_generator_state,
)
from tenfuse.frontends.torch.recording.shape_env import RuntimeShapeEnv
from tenfuse.frontends.torch.tensors.exchange import to_array
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, is_empty
from tenfuse.ir.graph import Value
from tenfuse.ir.sizes import Size
from tenfuse.tracing.array import FakeArray

_GENERATOR = "torch.default_generator"
_UNLIKELY_SEED = 0x7E4F05E5EED


def _is_leaf(value: Any) -> bool:
    return issubclass(type(value), (torch.Tensor, *SYMBOLIC))


def _memory(tensor: Any) -> Hashable | None:
    is_dense = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    is_dense = is_dense and not (tensor.is_nested or torch.nn.parameter.is_lazy(tensor))
    return tensor.untyped_storage()._cdata if is_dense and tensor.numel() else None


class ModuleState:
    """`start` knows the holders that earlier captures have changed."""

    def __init__(self, start: CallState, original: frozenset[int]) -> None:
        real = Library(_is_leaf, lambda tensor: to_array(tensor.detach()), _memory)
        self.machine = StateMachine(start.snapshot, original, real)
        saved = start.snapshot.saved
        holders = [each for each in start.changed if each in saved and id(each.owner) in original]
        self.machine.expect_changes(holders)
        self.start = start
        self.written: dict[int, torch.Tensor] = {}  # A real tensor for each storage.
        # Lists that may only be appended to. Until a call proves to read one, it is not state.
        self.logs = {each for each in self.machine.changed if isinstance(each, Collection)}

    def captured(
        self, capture: Callable[[TorchStep], ProgramGraph], signature: ProgramSignature
    ) -> ProgramGraph:
        def run() -> ProgramGraph:
            return self.machine.run(lambda step: self._attempt(capture, step), signature)

        graph = run()
        if (sources := self.start.patches.entropy) and digest_of(graph) != digest_of(run()):
            raise StateError(sources, "an engine cannot draw from a new generator")
        return graph

    def _attempt(self, capture: Callable[[TorchStep], ProgramGraph], step: Step) -> ProgramGraph:
        try:
            return capture(TorchStep(self, step))
        except Exception:
            if not self.logs:
                raise
            self.logs = set()
        raise Restart


class _Unreadable:
    """An item in a log, which fails any call that reads the log without its methods."""

    def __eq__(self, other: object) -> bool:
        raise TypeError("a log is read")

    __hash__ = object.__hash__


class TorchStep:
    """Runs one capture of a phase on PyTorch's fake tensors."""

    def __init__(self, state: ModuleState, step: Step) -> None:
        self._state, self._step, self.signature = state, step, step.signature
        logs = frozenset(id(holder.owner) for holder in state.logs)
        self.start = replace(
            state.start, scratch=dict(state.written), logs=logs, log_uses=(set(), set())
        )

    def _read_logs(self) -> set[Collection]:
        return {log for log in self._state.logs if log.path in self.start.log_uses[0]}

    def state_for(self, real: torch.Tensor, contents: Any) -> Value:
        return self._step.kept(storage_of(real), self.start.path_of(real), contents)

    def begin(
        self, weights: Weights, symbols: RuntimeShapeEnv, tensor_for: Callable[[Any, Any], Any]
    ) -> None:
        def wrap(fake: Any, example: Any) -> Any:
            is_array = isinstance(fake, FakeArray)
            return tensor_for(fake, example) if is_array else symbols.symbolic(fake)

        self._weights = weights
        self._step.begin(wrap, self._memory)
        self._logs = {log: log.read() for log in self._state.logs}
        for log in self._logs:
            log.write({0: _Unreadable()})
        with default_generator_state() as words:
            self._twister = _EngineTwister(partial(self._step.kept, _GENERATOR, _GENERATOR, words))

    def _memory(self, leaf: Any) -> Hashable | None:
        has_memory = isinstance(leaf, torch.Tensor) and not is_empty(leaf)
        return self._weights.memory_of(leaf) if has_memory else None

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._twister.active(), self._twister.unseeded():
            yield

    def _written(self) -> list[tuple[torch.Tensor, Value, Value]]:
        made = self._weights.made
        return [each for each in self._weights.written() if storage_of(each[0]) not in made]

    def note_failure(self, error: Exception) -> None:
        """Starts again if the path may have failed only for what was assumed of the state."""
        self._note_changes([])
        state = self._state
        if doubted := self._read_logs() or (_Unreadable.__name__ in str(error) and state.logs):
            state.logs = state.logs - doubted
            raise Restart

    def _note_changes(self, holders: Sequence[Holder]) -> None:
        """Starts all captures again if the call has changed or written anything new."""
        state, machine = self._state, self._state.machine
        state.written.update((storage_of(real), real) for real, _, _ in self._written())
        state.logs |= {h for h in holders if isinstance(h, Collection) and h not in machine.changed}
        machine.note(holders, state.written)

    def end(self, call: ActiveCall, returned: Any, as_fake: Callable[[Any], Any]) -> None:
        state = self._state
        if read := self._read_logs():
            state.logs -= read
            raise Restart
        for log, contents in self._logs.items():
            log.write(contents)
        changes = list(call.changes(returned))
        if given := [each.path for each in changes if id(each.holder.owner) in call.containers]:
            raise StateError(given, "an engine cannot keep that in its caller's argument")
        self._note_changes([change.holder for change in changes])
        for _, parameter, final in self._written():
            self._step.write(parameter, final)
        if self._twister.state is not None:
            self._step.write(self._twister.parameter, self._twister.state.value)
        self._step.end(Library(_is_leaf, as_fake, self._memory))


class _EngineTwister(MersenneTwister):
    """Draws from the engine's own copy of the default generator."""

    def __init__(self, parameter_for: Callable[[], Value]) -> None:
        super().__init__()
        self._parameter_for = parameter_for
        self._is_seeded = False

    @contextmanager
    def unseeded(self) -> Iterator[None]:
        """The program may set the very seed that is there, so it gets another to replace."""
        before = torch.get_rng_state()
        torch.default_generator.manual_seed(_UNLIKELY_SEED)
        try:
            yield
            self._note_seed()
        finally:
            torch.set_rng_state(before)
        if self._is_seeded:
            raise StateError([_GENERATOR], "an engine cannot seed it")

    def _note_seed(self) -> None:
        self._is_seeded |= torch.default_generator.initial_seed() != _UNLIKELY_SEED

    def draw(self, count: Size) -> Array:
        self._note_seed()
        self.parameter = self._parameter_for()
        return super().draw(count)


@contextmanager
def refusing_draws() -> Iterator[None]:
    """For a capture that assumes no state."""
    twister = MersenneTwister()
    with twister.active():
        yield
    if twister.state is not None:
        raise StateError([_GENERATOR])

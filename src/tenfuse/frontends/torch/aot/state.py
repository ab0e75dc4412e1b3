"""What one call of a PyTorch program leaves for the next, in its objects and its arguments.

The program's own code runs on its own objects. So each run is undone afterwards, and the state
that it left can be put back as the start of a later call.
"""

from __future__ import annotations

import hashlib
import random
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from tenfuse.capturing.signature import arrays_in, containers_in
from tenfuse.capturing.state.holders import Accessors, Collection, Holder, Saved
from tenfuse.capturing.state.later_calls import MayBeCacheError, StateError
from tenfuse.capturing.state.patches import StatePatches, VolatileNumber
from tenfuse.capturing.state.scratch import reads_any, written_elements
from tenfuse.capturing.state.snapshot import Change, Snapshot
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aot.weights import Weights, storage_of
from tenfuse.frontends.torch.recording.fx_interpreter import FxInterpreter
from tenfuse.frontends.torch.tensors.exchange import shared_array, to_array
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC
from tenfuse.ir.graph import Graph, Value
from tenfuse.pytree import replace_at
from tenfuse.tracing.trace import current_trace


def _saved_tensor(tensor: torch.Tensor) -> Saved | None:
    """A tensor's identity, which `.data =` and `requires_grad_` change without an operator."""
    if type(tensor) not in (torch.Tensor, nn.Parameter) or not _is_dense(tensor):
        return None
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        key = tensor.untyped_storage()._cdata, tensor.dtype, layout, tensor.requires_grad
        return Saved(key, tensor.data)


def _restore_tensor(tensor: torch.Tensor, saved: Saved) -> None:
    tensor.requires_grad_(False).data = saved.state
    tensor.requires_grad_(saved.key[-1])


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _saved_generator(generator: torch.Generator) -> Saved:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        state = generator.get_state()
        return Saved(state.numpy().tobytes(), state)


_ACCESSORS: dict[type, Accessors] = {
    torch.Tensor: (_saved_tensor, _restore_tensor),
    torch._C.Generator: (_saved_generator, lambda x, saved: x.set_state(saved.state)),
}
_SHARED = {
    "numpy.random": np.random.rand.__self__,  # type: ignore[attr-defined]
    "random": random.random.__self__,  # type: ignore[attr-defined]
    "torch.default_generator": torch.default_generator,
}


@dataclass(frozen=True)
class CallState:
    """The state from which a call starts. Tables of tensors are by storage, as in `Weights`."""

    snapshot: Snapshot
    program: dict[str, Any]  # The program, under its name.
    kept: Mapping[int, torch.Tensor] = field(default_factory=dict)
    scratch: Mapping[int, torch.Tensor] = field(default_factory=dict)
    written: Mapping[int, Any] = field(default_factory=dict)  # Masks of scratch elements.
    stale: Mapping[int, str] = field(default_factory=dict)  # Paths of old fakes, by id.
    from_inputs: frozenset[int] = frozenset()  # Those of them that no cache of sizes could hold.
    logs: frozenset[int] = frozenset()
    # The last call's arguments and the paths that it stored at, if those stores matter.
    arguments: tuple[dict[str, Any], frozenset[str]] | None = None
    log_uses: tuple[set[str], set[str]] = field(default_factory=lambda: (set(), set()))
    changed: dict[Holder, None] = field(default_factory=dict)  # By any call that has been captured.

    @staticmethod
    def of(program: Any) -> CallState:
        owner = getattr(program, "__self__", program)
        roots = {getattr(owner, "__name__", type(owner).__name__): program}
        # `SymbolicBuiltins` patches these globals.
        snapshot = Snapshot(_ACCESSORS, ignored=("int", "float", "len"))
        snapshot.add(dict(_SHARED))
        if not isinstance(program, FxInterpreter):  # A graph has no Python of the user's.
            snapshot.add(roots)
        return CallState(snapshot, roots)

    @cached_property
    def patches(self) -> StatePatches:
        return StatePatches(self.snapshot, self.logs, *self.log_uses)

    def with_scratch(self, tensors: Mapping[int, torch.Tensor]) -> CallState:
        return replace(self, scratch={**self.scratch, **tensors})

    def path_of(self, tensor: torch.Tensor) -> str:
        objects = self.snapshot.objects.values()
        real = ((x, path) for x, path in objects if _saved_tensor(x))
        return next((path for x, path in real if storage_of(x) == storage_of(tensor)), "a tensor")

    def require_sole(self, tensor: torch.Tensor) -> None:
        """Refuses to replace the memory of a tensor if another that the program keeps has it."""
        objects = (x for x, _ in self.snapshot.objects.values() if _saved_tensor(x))
        if any(x is not tensor and storage_of(x) == storage_of(tensor) for x in objects):
            raise UnsupportedError(f"it sets the .data of {self.path_of(tensor)}, which has a view")

    def refuse_stale(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            if id(tensor) in self.stale:
                kind = StateError if id(tensor) in self.from_inputs else MayBeCacheError
                self.patches.refuse(self.stale[id(tensor)], kind)

    def invalidate_symbols(self) -> None:
        """An earlier call's symbols have the same names as this one's, but not the same values."""
        for key, path in self.stale.items():
            if isinstance(value := self.snapshot.objects[key][0], SYMBOLIC):
                value.node = _StaleSymNode(partial(self.patches.refuse, path, MayBeCacheError))

    def watch_memory(self, weight: torch.Tensor) -> None:
        """Snapshots the bytes of a weight that leaves PyTorch, where it could be written unseen."""
        with _disable_current_modes():
            if weight.is_cpu and weight.numel():
                self.snapshot.add({self.path_of(weight): shared_array(weight)})

    @contextmanager
    def call(self, fresh: dict[str, Any]) -> Iterator[ActiveCall]:
        """A call with the `fresh` arguments, which is undone at the end."""
        inputs, arguments, thread = arrays_in(fresh), fresh, threading.get_ident()
        if self.arguments:
            earlier, stored = self.arguments
            inputs = {path: x for path, x in inputs.items() if path not in stored}
            arguments = {name: replace_at(x, name, inputs) for name, x in earlier.items()}
        self.snapshot.add(arguments)

        def note(module: nn.Module, args: Any) -> None:
            if id(module) not in self.snapshot.objects and threading.get_ident() == thread:
                self.snapshot.add({type(module).__name__: module})

        hook = nn.modules.module.register_module_forward_pre_hook(note)
        try:
            yield ActiveCall(self, arguments, arrays_in(arguments), containers_in(arguments))
        finally:
            hook.remove()
            self.snapshot.restore()


class _StaleSymNode:
    def __init__(self, refuse: Any) -> None:
        self._refuse = refuse

    def __getattr__(self, name: str) -> Any:
        self._refuse()


@dataclass
class ActiveCall:
    start: CallState
    arguments: dict[str, Any]
    inputs: dict[str, Any]  # The arrays in the arguments, by their paths.
    containers: dict[int, Any]  # The containers in the arguments, by their ids.

    def run(self, positional: int) -> Any:
        (program,), items = self.start.program.values(), list(self.arguments.items())
        modules = set(sys.modules)
        try:
            return program(*(value for _, value in items[:positional]), **dict(items[positional:]))
        finally:
            if len(sys.modules) != len(modules):
                self.start.snapshot.keep_registrations(sys.modules.keys() - modules)

    def lost(self, returned: Any) -> list[str]:
        """The paths of the arrays that the call has stored in its arguments, but not returned."""
        kept = set(map(id, arrays_in({"": returned}).values()))
        stored = arrays_in(self.arguments).items()
        return [p for p, x in stored if x is not self.inputs.get(p) and id(x) not in kept]

    def changes(self, returned: Any) -> Iterator[Change]:
        """The call's changes, but for stores into arguments that the caller gets back."""
        containers, arrays = containers_in(returned), arrays_in({"": returned})
        for change in self.start.snapshot.changes():
            owner = id(change.holder.owner)
            stored = arrays_in({str(n): x for n, x in enumerate(change.stored)}).values()
            is_returned = owner in containers or (
                bool(stored) and {*map(id, stored)} <= {*map(id, arrays.values())}
            )
            if not (owner in self.containers and is_returned):
                yield change

    def endings(
        self, returned: Any, weights: Weights
    ) -> list[tuple[dict[str, Hashable], CallState]]:
        """The call's changes and the state in which the next starts, if it has changed anything."""
        start, changes = self.start, list(self.changes(returned))
        summaries: dict[str, Hashable] = dict.fromkeys(start.patches.entropy, "drawn afresh")
        if not (changes or summaries):
            return []
        start.changed.update((change.holder, None) for change in changes)
        after, leaf = start.snapshot.again(), partial(_summary, weights)
        # What is stored without looking at the inputs is the likelier cause of a refusal.
        for change in sorted(changes, key=lambda c: any(map(_is_fake, c.stored))):
            summary = after.summary(change, start.snapshot, leaf)
            summaries[change.path] = summaries.get(change.path), summary
        written = {storage_of(real): (first, last) for real, first, last in weights.written()}
        real = {storage_of(x) for x, _ in after.objects.values() if _saved_tensor(x)}
        made = {storage: x for storage, x in weights.made.items() if storage in real}
        masks = {s: written_elements(*written[s]) for s in made.keys() & written.keys()}
        grown = {id(c.holder.owner) for c in changes if isinstance(c.holder, Collection)}
        arguments = start.arguments
        if arguments or any(id(change.holder.owner) in self.containers for change in changes):
            stored = frozenset(self.lost(returned)) | (arguments[1] if arguments else frozenset())
            arguments = self.arguments, stored
        stale = {key: path for key, (x, path) in after.objects.items() if _is_fake(x)}
        following = replace(
            start,
            snapshot=after,
            kept={**start.kept, **made},
            scratch={**start.scratch, **{storage: made[storage] for storage in masks}},
            written={**start.written, **masks},
            stale=stale | {id(x): c.path for c in changes for x in c.stored if id(x) in stale},
            from_inputs=_from_inputs([after.objects[key][0] for key in stale], weights),
            logs=start.logs | grown,
            arguments=arguments,
        )
        return [(summaries, following)]


def _is_fake(value: Any) -> bool:
    return issubclass(type(value), (FakeTensor, *SYMBOLIC))


def _from_inputs(fakes: Iterable[Any], weights: Weights) -> frozenset[int]:
    """The ids of the tensors that are computed from the contents of this call's inputs."""
    varying: set[Value] = set()
    for node in (*current_trace().graph.nodes, *current_trace().region.nodes):
        if any(x.node is None or x in varying for x in node.inputs):
            varying.update(node.outputs)
    bound = ((x, weights.memory.find(x)) for x in fakes if isinstance(x, FakeTensor))
    return frozenset(id(x) for x, binding in bound if binding and binding.storage.value in varying)


def _summary(weights: Weights, value: Any) -> Hashable | None:
    """A summary of a stored value. Contents that depend on the inputs do not count."""
    if isinstance(value, (VolatileNumber, *SYMBOLIC)):
        return type(value).__name__
    if not isinstance(value, torch.Tensor):
        return None
    if not weights.is_constant(value):
        return value.dtype, value.ndim if value._has_symbolic_sizes_strides else value.shape
    return value.dtype, value.shape, hashlib.sha256(to_array(value.detach()).tobytes()).digest()


class PersistentWrites:
    """The writes, on all paths through one call, to tensors that outlive it."""

    def __init__(self, start: CallState) -> None:
        self._start, self._masks = start, dict(start.written)
        self._firsts: dict[Value, int] = {}
        self._finals: list[Value] = []
        self.unforeseen: dict[int, torch.Tensor] = {}  # Written, but not marked as scratch.

    def note(self, weights: Weights) -> None:
        self._firsts.update((first, storage) for storage, first in weights.scratch_values())
        for real, first, final in weights.written():
            if (storage := storage_of(real)) in self._start.scratch:
                self._finals.append(final)
                earlier = self._masks.get(storage, False)
                self._masks[storage] = written_elements(first, final) | earlier
            elif storage not in weights.made:
                self.unforeseen[storage] = real

    def refuse_reads(self, graph: Graph) -> None:
        firsts = ((first, s) for first, s in self._firsts.items() if s in self._masks)
        if read := [
            s for first, s in firsts if reads_any(graph, first, self._masks[s], self._finals)
        ]:
            raise StateError(self._start.path_of(self._start.scratch[s]) for s in read)

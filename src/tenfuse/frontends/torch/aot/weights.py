"""Real tensors in a program that is built ahead of time: weights, and what is made of them alone.

An operator on real tensors simply runs, so that a model's caches and `.item()`s hold real values. A
real tensor that meets a fake one is fakeified: it gets a fake tensor, which holds a constant. From
then on, writes go to that fake.
"""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from tenfuse.capturing.state.scratch import duplicate
from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.recording.fake_propagation import propagate
from tenfuse.frontends.torch.recording.storages import StorageBinding, StorageMap
from tenfuse.frontends.torch.tensors.exchange import shared_array
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import OpCall, is_view, tensors_in
from tenfuse.ir.graph import Value
from tenfuse.ops import Constant
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import current_trace, emit

# A result with more elements than this, and than its operands, is better computed where it is used.
LARGEST_MADE = 2**20
_LEAST_SHARED = 2**16  # In bytes. The compiler makes its own copy of a constant this large.
_UNDECLARED_WRITES = re.compile("batch_norm|instance_norm")  # To running statistics.


class _FakeWeight(NamedTuple):
    binding: StorageBinding
    constant: Value
    real: torch.Tensor  # Kept, so that no other tensor gets its address.

    @property
    def is_changed(self) -> bool:
        return self.binding.storage.value is not self.constant


@dataclass
class Weights:
    """The real tensors of one run of the program. Each table has a tensor for each storage.

    `made` has what this run has made, `kept` what earlier calls have made, and `scratch` what
    outlives the call and is written. If that is state, `state_for` gives its parameter.
    """

    memory: StorageMap
    fakes: FakeTensorMode
    kept: Mapping[int, torch.Tensor] = field(default_factory=dict)
    scratch: Mapping[int, torch.Tensor] = field(default_factory=dict)
    largest_made: int = LARGEST_MADE
    state_for: Callable[[torch.Tensor, Any], Value] | None = None
    made: dict[int, torch.Tensor] = field(default_factory=dict)
    _fake_weights: dict[Hashable, _FakeWeight] = field(default_factory=dict)
    _redirected: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)
    _sharers: dict[int, int] = field(default_factory=dict)  # Storages that `.data =` has joined.
    _checksums: dict[int, int] = field(default_factory=dict)  # Each storage's CRC at first use.

    def is_constant(self, tensor: torch.Tensor) -> bool:
        if isinstance(tensor, FakeTensor) or id(tensor) in self._redirected:
            return False
        fake = self._fake_weights.get(storage := storage_of(tensor))
        return not (fake and fake.is_changed) and storage not in self.scratch

    def is_made(self, tensor: torch.Tensor) -> bool:
        """Whether it is a real tensor that this run has made, and so is no weight."""
        return not isinstance(tensor, FakeTensor) and storage_of(tensor) in self.made

    def can_run(self, call: OpCall) -> bool:
        """Whether the call gives the same on every run of the engine, and changes no weight."""
        op, tensors = call.op, call.tensors()
        if call.is_symbolic():
            return False
        if torch.Tag.inplace_view in op.tags and len(tensors) == 1:
            return self.is_made(tensors[0])  # Its fake will follow the new layout.
        if not all(map(self.is_constant, tensors)) or _UNDECLARED_WRITES.search(op._opname):
            return False
        if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
            return False
        if is_view(op):
            return True
        written = map(storage_of, call.written())
        is_free = all(s in self.made and s not in self._fake_weights for s in written)
        return is_free and _is_small(call, self.largest_made)

    def run(self, call: OpCall) -> Any:
        returned = call.run()
        is_literal = call.op is torch.ops.aten.lift_fresh.default
        operands = set() if is_literal else set(map(storage_of, call.tensors()))
        for tensor in tensors_in(returned):
            if storage_of(tensor) not in operands:
                self.made[storage_of(tensor)] = tensor.detach()
                if "empty" in call.op._opname:  # So that equal programs give equal engines.
                    tensor.zero_()
        return returned

    def fakeify(self, real: Any) -> Any:
        """The fake tensor that stands for a real one. Anything else stands for itself."""
        if not isinstance(real, torch.Tensor) or isinstance(real, FakeTensor):
            return real
        if id(real) in self._redirected:
            return self._redirected[id(real)][1]
        storage = storage_of(real)
        if not real.numel():
            with self.fakes:
                return torch.empty(real.shape, dtype=real.dtype, device=real.device)
        if any(storage in table for table in (self.made, self.kept, self.scratch)):
            base, offset = self._of_whole(storage), real.storage_offset()
        else:
            base, offset = self._of_weight(real), 0
        with self.fakes:
            if base.dtype != real.dtype:
                base = _reinterpreted(base, real.dtype)
            place = (real.shape, real.stride(), offset)
            fake = propagate(OpCall(torch.ops.aten.as_strided.default, (base, *place), {}))
            fake = fake.conj() if real.is_conj() else fake
            return fake._neg_view() if real.is_neg() else fake

    def redirect(self, real: torch.Tensor, source: torch.Tensor) -> None:
        """`real.data = source`. Views that were taken earlier keep the old memory."""
        if self.is_made(real) or (real.dtype, real.shape) != (source.dtype, source.shape):
            raise UnsupportedError(
                "it sets the .data of a constant, or to another dtype or shape; assign the tensor"
            )
        fake = self.fakeify(source)
        is_weight = self.memory_of(fake) not in (fake.untyped_storage()._cdata, storage_of(real))
        if is_weight and self.memory_of(fake) not in self.made:
            raise UnsupportedError("it gives two tensors the same .data")
        self._redirected[id(real)] = real, fake

    @property
    def redirected(self) -> list[torch.Tensor]:
        return [real for real, _ in self._redirected.values()]

    def settle(self) -> None:
        """Writes to each redirected tensor what it has come to stand for."""
        pairs, self._redirected = list(self._redirected.values()), {}
        contents = [FakeArray.holding(self.memory.read(fake).value) for _, fake in pairs]
        for (real, fake), array in zip(pairs, contents):
            if self._sharers.setdefault(self.memory_of(fake), storage_of(real)) != storage_of(real):
                raise UnsupportedError("it gives two tensors the same .data")
            self.memory.write(self.fakeify(real), array)

    def record_on_fakes(self, call: OpCall, record: Callable[[OpCall], Any]) -> Any:
        """Records `call` on fakes. The program would not see a fake's new layout, so that fails."""

        def place(fake: torch.Tensor) -> tuple[TensorLayout, int]:
            return TensorLayout.of(fake), fake.untyped_storage()._cdata

        on_fakes = call.mapped(self.fakeify)
        pairs = zip(call.written(), on_fakes.written())
        fakes = [fake for real, fake in pairs if fake is not real]
        before, returned = list(map(place, fakes)), record(on_fakes)
        if list(map(place, fakes)) != before:
            raise UnsupportedError(
                f"{call.op} changes the shape or storage of a weight or a constant; "
                "use the form that returns a new tensor"
            )
        return returned

    def _of_whole(self, storage: int) -> torch.Tensor:
        """The whole storage is one array, since the program may write to any view of it."""
        first = next(t[storage] for t in (self.made, self.kept, self.scratch) if storage in t)
        if storage not in self._fake_weights:
            layout, count = (
                TensorLayout.of(first),
                first.untyped_storage().nbytes() // first.itemsize,
            )
            if not (layout.is_nested and layout.span == math.prod(layout.shape) == count):
                layout = TensorLayout.flat(count)
            layout = layout.permuted(layout.order)
            if self.state_for and storage in self.scratch:
                value = self.state_for(first, _contents(first, layout))
            else:
                value = as_array(_contents(first, layout)).value
                if storage in self.scratch:
                    value = current_trace().once((Weights, storage), lambda: duplicate(value))
            self._add(storage, value, layout, first)
            self._checksums[storage] = self._checksum(storage)
        elif _is_shared_with_numpy(first) and self._checksum(storage) != self._checksums[storage]:
            raise UnsupportedError("a tensor was changed through NumPy between two uses")
        return self._fake_weights[storage].binding.owner

    def _checksum(self, storage: int) -> int:
        fake = self._fake_weights[storage]
        return zlib.crc32(_contents(fake.real, fake.binding.layout).tobytes())

    def _of_weight(self, real: torch.Tensor) -> torch.Tensor:
        """Tied weights, transposed or not, have one key and so are one constant."""
        layout = TensorLayout(tuple(real.shape), real.stride()).unexpanded()
        layout = (
            layout.permuted(layout.order) if layout.is_nested else TensorLayout.flat(layout.span)
        )
        is_dense = layout.span == math.prod(layout.shape)
        key = (real.device, real.data_ptr(), real.dtype, layout.span if is_dense else layout)
        if key not in self._fake_weights:
            contents = _contents(real, layout._replace(offset=real.storage_offset()))
            freeze = Constant.sharing if contents.nbytes >= _LEAST_SHARED else Constant.of
            self._add(key, emit(freeze(contents)), layout, real)
        return self._fake_weights[key].binding.owner

    def _add(self, key: Hashable, value: Value, layout: TensorLayout, real: torch.Tensor) -> None:
        blank = torch.empty(layout.span, dtype=real.dtype, device="meta")
        base = FakeTensor(self.fakes, blank, real.device)
        binding = self.memory.add(base, Storage(value, layout.strides), layout)
        self._fake_weights[key] = _FakeWeight(binding, value, real)

    def memory_of(self, tensor: torch.Tensor) -> int:
        """The tensor's storage; for a fake that stands for a real tensor, that one's."""
        if isinstance(tensor, FakeTensor):
            binding = self.memory.find(tensor)
            reals = (each.real for each in self._fake_weights.values() if each.binding is binding)
            tensor = next(reals, tensor)
        storage = int(tensor.untyped_storage()._cdata)
        return self._sharers.get(storage, storage)

    def written(self) -> Iterator[tuple[torch.Tensor, Value, Value]]:
        """Each real tensor whose fake has been written, with the first and the last contents."""
        for fake in self._fake_weights.values():
            if fake.is_changed:
                yield fake.real, fake.constant, fake.binding.storage.value

    def scratch_values(self) -> Iterator[tuple[int, Value]]:
        """What each storage of `scratch` that has been used held at first."""
        return (
            (s, self._fake_weights[s].constant) for s in self.scratch if s in self._fake_weights
        )


def storage_of(tensor: torch.Tensor) -> int:
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise UnsupportedError(f"the tensor subclass {type(tensor).__name__} is not supported")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedError("sparse, nested and quantised tensors are not supported")
    return int(tensor.untyped_storage()._cdata)


def _is_shared_with_numpy(tensor: torch.Tensor) -> bool:
    """PyTorch marks a storage that it shares with NumPy as not resizable."""
    return not tensor.untyped_storage().resizable()


def _contents(real: torch.Tensor, layout: TensorLayout) -> Any:
    """The elements at `layout` in the tensor's storage; on the CPU, with no copy."""
    if real.is_meta:
        raise UnsupportedError("a weight is on the meta device, and so has no values")
    with _disable_current_modes():
        plain = real.new_empty(0).set_(real.untyped_storage(), layout.offset, *layout[:2]).cpu()
        return shared_array(plain)


def _reinterpreted(flat: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    spare = flat.numel() % max(dtype.itemsize // flat.itemsize, 1)
    return flat[: flat.numel() - spare].view(dtype)


def _is_small(call: OpCall, largest: int) -> bool:
    def meta(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        return torch.device("meta") if isinstance(x, torch.device) else x

    on_meta = call.mapped(meta)
    if any(arg.name == "device" and arg.kwarg_only for arg in call.op._schema.arguments):
        on_meta.kwargs["device"] = torch.device("meta")
    try:
        results = tensors_in(on_meta.run())
    except (RuntimeError, IndexError, TypeError, ValueError):
        return True  # The size depends on data, or the real call will raise the same error.
    held = sum(x.untyped_storage().nbytes() // x.itemsize for x in call.tensors())
    return sum(x.untyped_storage().nbytes() // x.itemsize for x in results) <= max(held, largest)

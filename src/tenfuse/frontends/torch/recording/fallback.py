"""Falls back to PyTorch for an operator that has no rule, from the middle of compiled code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.recording.recovery import run_once
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.exchange import to_array, to_tensor
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, OpCall, tensors_in
from tenfuse.ir.graph import ArrayType
from tenfuse.ops import HostCall
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import current_trace


@dataclass(frozen=True)
class _Operand:
    """Stands for a tensor. Its strides are kept, since they order the draws of random numbers."""

    position: int
    strides: tuple[int, ...]
    device: torch.device

    def tensor(self, arrays: Sequence[Any]) -> torch.Tensor:
        given = to_tensor(arrays[self.position].copy())
        return given.new_empty_strided(given.shape, self.strides, device=self.device).copy_(given)


def call_pytorch(call: OpCall, fresh: list[torch.Tensor], memory: StorageMap) -> list[FakeArray]:
    """Records the call and its writes, and returns the contents of its `fresh` results."""
    tensors, written = call.tensors(), call.written()
    if call.op._opname.startswith("as_strided"):
        raise UnsupportedError(f"{call.op} is missing, and addresses a whole storage")
    storages = [memory.read(tensor).storage for tensor in tensors]
    for target in written:
        if storages.count(memory.read(target).storage) > 1:
            raise UnsupportedError(f"{call.op} is missing, and writes memory that it also reads")
    positions = {id(tensor): position for position, tensor in enumerate(tensors)}

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, SYMBOLIC):
            raise UnsupportedError(f"{call.op} is missing, and takes a number that depends on data")
        if not isinstance(argument, torch.Tensor):
            return argument
        strides = torch.empty_like(argument).stride()
        return _Operand(positions[id(argument)], strides, argument.device)

    template = call.mapped(stand_in)

    def run(*arrays: Any) -> list[Any]:
        real = template.mapped(lambda x: x.tensor(arrays) if isinstance(x, _Operand) else x)
        with torch._C._DisableAutocast():  # The graph already holds autocast's casts.
            returned = tensors_in(run_once(real))
        changed = real.written()
        made = [t for t in returned if not any(t is w for w in changed)]
        return [to_array(tensor) for tensor in (*made, *changed)]

    types = tuple(ArrayType(numpy_dtype(t.dtype), tuple(t.shape)) for t in (*fresh, *written))
    operands = [memory.read(tensor).value for tensor in tensors]
    node = current_trace().emit(HostCall(str(call.op), run, types), *operands)
    results = [FakeArray.holding(value) for value in node.outputs]
    for tensor, contents in zip(written, results[len(fresh) :]):
        memory.write(tensor, contents)
    return results[: len(fresh)]

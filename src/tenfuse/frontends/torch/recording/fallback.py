"""Falls back to PyTorch for an operator that has no rule, from the middle of compiled code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.recording.recovery import run_once
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.exchange import to_array, to_tensor
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, OpCall, tensors_in
from tenfuse.ir.graph import ArrayType
from tenfuse.ops import HostCall
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.layout import inverse
from tenfuse.tracing.trace import current_trace


@dataclass(frozen=True)
class _Operand:
    """Stands for a number, or a tensor. The `order` of its axes is that of its random draws."""

    position: int
    order: Sequence[int] | None = None
    device: torch.device | None = None

    def given(self, arrays: Sequence[Any]) -> Any:
        if self.order is None:
            return arrays[self.position].item()
        packed = to_tensor(arrays[self.position].transpose(self.order).copy())
        return packed.to(self.device, copy=True).permute(inverse(self.order))


def call_pytorch(
    call: OpCall, fresh: list[torch.Tensor], memory: StorageMap, number_of: Callable[[Any], Any]
) -> list[FakeArray]:
    """Records the call and its writes, and returns the contents of its `fresh` results.

    `number_of` gives our number for a symbolic one of PyTorch's.
    """
    tensors, written = call.tensors(), call.written()
    if call.op._opname.startswith("as_strided"):
        raise UnsupportedError(f"{call.op} is missing, and addresses a whole storage")
    storages = [memory.read(tensor).storage for tensor in tensors]
    for target in written:
        if storages.count(memory.read(target).storage) > 1:
            raise UnsupportedError(f"{call.op} is missing, and writes memory that it also reads")
    positions = {id(tensor): position for position, tensor in enumerate(tensors)}
    operands = [memory.read(tensor).value for tensor in tensors]

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, SYMBOLIC):
            operands.append(as_array(number_of(argument)).value)
            return _Operand(len(operands) - 1)
        if not isinstance(argument, torch.Tensor):
            return argument
        order = TensorLayout.of(torch.empty_like(argument)).order
        return _Operand(positions[id(argument)], order, argument.device)

    template = call.mapped(stand_in)

    def run(*arrays: Any) -> list[Any]:
        real = template.mapped(lambda x: x.given(arrays) if isinstance(x, _Operand) else x)
        with torch._C._DisableAutocast():  # The graph already holds autocast's casts.
            returned = tensors_in(run_once(real))
        changed = real.written()
        made = [t for t in returned if not any(t is w for w in changed)]
        return [to_array(tensor) for tensor in (*made, *changed)]

    made = (*fresh, *written)
    types = tuple(ArrayType(numpy_dtype(t.dtype), TensorLayout.of(t).shape) for t in made)
    node = current_trace().emit(HostCall(str(call.op), run, types), *operands)
    results = [FakeArray.holding(value) for value in node.outputs]
    for tensor, contents in zip(written, results[len(fresh) :]):
        memory.write(tensor, contents)
    return results[: len(fresh)]

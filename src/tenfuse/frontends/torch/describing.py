"""Asks PyTorch what an operator returns: dtypes, layouts and storages, as fake tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    UnsupportedOperatorException,
    in_kernel_invocation_manager,
)
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.schemas import SYMBOLIC, Call, is_composite, mapped, tensors_in

aten = torch.ops.aten

# Fake tensors work these out in Python, ten times slower than PyTorch's own kernels do.
_PLAIN_VIEWS = frozenset(
    "view _unsafe_view t transpose permute expand slice select squeeze unsqueeze split "  # noqa: SIM905
    "split_with_sizes unbind as_strided alias detach".split()
)


def described(call: Call, allows_symbols: bool = False) -> Any:
    op = call.op
    try:
        returned = _results(call)
    except (DataDependentOutputException, DynamicOutputShapeException):
        raise UnsupportedError(f"the result of {op} depends on data") from None
    except UnsupportedOperatorException:
        raise UnsupportedError(f"{op} has no fake implementation") from None
    is_data = torch.Tag.data_dependent_output in op.tags
    if isinstance(returned, SYMBOLIC) and (is_data or not allows_symbols):
        raise UnsupportedError(f"the result of {op} depends on data")
    for tensor in tensors_in(returned):
        if tensor.layout != torch.strided:
            raise UnsupportedError(f"{op} makes a tensor with the layout {tensor.layout}")
        if tensor._has_symbolic_sizes_strides and not allows_symbols:
            raise UnsupportedError(f"the size of the result of {op} depends on data")
    return returned


def _results(call: Call) -> Any:
    op = call.op
    if op is aten.unfold_backward.default:  # PyTorch would run a loop over the window's elements.
        return call.run(lambda frames, input_sizes, *_, **__: frames.new_empty(input_sizes))
    if is_composite(op):  # Its Python version, if it has one, does not look at data.
        with _Describing():
            return call.run(op.decompose)
    base = call.args[0] if op._opname in _PLAIN_VIEWS and op.namespace == "aten" else None
    if not isinstance(base, FakeTensor) or base.constant is not None or call.is_symbolic():
        return call.run()
    with _disable_current_modes():
        with in_kernel_invocation_manager(base.fake_mode):
            views = call.run()
        return mapped(lambda view: FakeTensor(base.fake_mode, view, base.fake_device), views)


class _Describing(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call = Call(op, tuple(args), kwargs or {})
        return _results(call) if op is aten.unfold_backward.default else call.run()

"""Asks PyTorch what an operator returns: dtypes, layouts and storages, as fake tensors."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedOperatorException,
    in_kernel_invocation_manager,
)
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.schemas import (
    SYMBOLIC,
    Call,
    is_composite,
    is_view,
    mapped,
    tensors_in,
)

aten = torch.ops.aten

# Fake tensors work these out in Python, ten times slower than PyTorch's own kernels do.
_PLAIN_VIEWS = frozenset(
    "view _unsafe_view t transpose permute expand slice select squeeze unsqueeze split "  # noqa: SIM905
    "split_with_sizes unbind as_strided alias detach".split()
)
_SEEN: WeakKeyDictionary[FakeTensorMode, dict[Hashable, Any]] = WeakKeyDictionary()


def described(call: Call, allows_symbols: bool = False) -> Any:
    op = call.op
    try:
        returned = _remembered(call)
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


def _remembered(call: Call) -> Any:
    """A network repeats its layers, and PyTorch's own cache is slow and leaves the norms out."""
    op, operands = call.op, call.tensors()
    is_plain = all(isinstance(x, FakeTensor) and x.constant is None for x in operands)
    if not (operands and is_plain and _depends_only_on_layouts(op)):
        return _results(call)
    mode = cast(FakeTensor, operands[0]).fake_mode
    seen = _SEEN.setdefault(mode, {})
    key = op, _key(call.args), _key(list(call.kwargs.items())), torch.get_default_dtype()
    if key in seen:
        with _disable_current_modes():
            return mapped(lambda make: make and make(mode), seen[key])
    returned = _results(call)
    results = tensors_in(returned)
    storages = {x.untyped_storage()._cdata for x in results}
    storages -= {x.untyped_storage()._cdata for x in operands}
    if len(storages) == len(results) > 0 and all(map(_is_ordinary, results)):
        seen[key] = mapped(_maker, returned)
    return returned


@cache
def _depends_only_on_layouts(op: OpOverload) -> bool:
    varying = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    is_pure = op.namespace == "aten" and not (op._schema.is_mutable or is_view(op))
    return is_pure and varying.isdisjoint(op.tags)


def _is_ordinary(tensor: torch.Tensor) -> bool:
    is_signed = tensor.is_conj() or tensor.is_neg()
    return tensor.layout == torch.strided and not is_signed and _key(tensor.storage_offset()) == "0"


def _key(value: Any) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(map(_key, value))
    if isinstance(value, FakeTensor):
        layout = value.shape, value.stride(), value.storage_offset()
        kind = value.dtype, value.fake_device, value.is_conj(), value.is_neg()
        return kind, _key(layout) if value._has_symbolic_sizes_strides else layout
    return value.node.expr if isinstance(value, SYMBOLIC) else repr(value)  # type: ignore[no-any-return]


def _maker(result: Any) -> Callable[[FakeTensorMode], Any] | None:
    """It holds neither the tensor nor its mode, which may then be freed."""
    if not isinstance(result, FakeTensor):
        return None if result is None else lambda mode: result
    layout, dtype, device = (result.shape, result.stride()), result.dtype, result.fake_device
    blank = partial(torch.empty_strided, *layout, dtype=dtype, device="meta")
    return lambda mode: FakeTensor(mode, blank(), device)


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

"""Asks PyTorch what an operator returns: dtypes, layouts and storages, as fake tensors."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedOperatorException,
    in_kernel_invocation_manager,
)
from torch.utils._python_dispatch import _disable_current_modes

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.tensors.schemas import (
    SYMBOLIC,
    OpCall,
    OpCallMode,
    is_composite,
    is_view,
    tensors_in,
)
from tenfuse.pytree import SEQUENCES

aten = torch.ops.aten

# Fake tensors work these out in Python, ten times slower than PyTorch's own kernels do.
_PLAIN_VIEWS = frozenset(
    "view _unsafe_view t transpose permute expand slice select squeeze unsqueeze split "  # noqa: SIM905
    "split_with_sizes unbind as_strided alias detach".split()
)
_SEEN: WeakKeyDictionary[FakeTensorMode, dict[Hashable, Any]] = WeakKeyDictionary()


def propagate(call: OpCall) -> Any:
    op = call.op
    try:
        returned = _cached_results(call)
    except (DataDependentOutputException, DynamicOutputShapeException):
        raise UnsupportedError(f"the result of {op} depends on data") from None
    except UnsupportedOperatorException:
        raise UnsupportedError(f"{op} has no fake implementation") from None
    if isinstance(returned, SYMBOLIC) and torch.Tag.data_dependent_output in op.tags:
        raise UnsupportedError(f"the result of {op} depends on data")
    for tensor in tensors_in(returned):
        if tensor.layout != torch.strided:
            raise UnsupportedError(f"{op} makes a tensor with the layout {tensor.layout}")
    return returned


def _cached_results(call: OpCall) -> Any:
    """Caches fake results, since layers repeat. PyTorch's cache is slow and leaves norms out."""
    op, operands = call.op, call.tensors()
    is_plain = all(isinstance(x, FakeTensor) and x.constant is None for x in operands)
    if not (operands and is_plain and op.namespace == "aten") or op._schema.is_mutable:
        return _results(call)
    first = cast(FakeTensor, operands[0])
    seen = _SEEN.setdefault(first.fake_mode, {})
    key = op, _key(call.args), _key(list(call.kwargs.items())), torch.get_default_dtype()
    if key in seen:
        with _disable_current_modes():
            return SEQUENCES.map(lambda make: make and make(first), seen[key])
    symbols = getattr(first.fake_mode.shape_env, "var_to_range", ())
    count, returned = len(symbols), _results(call)
    results = tensors_in(returned)
    if not all(map(_is_ordinary, (*operands, *results))):
        return returned
    storages = {x.untyped_storage()._cdata for x in results}
    if is_view(op):
        is_usual = all(x.dtype == first.dtype for x in results)
        is_usual &= storages == {first.untyped_storage()._cdata} and call.is_symbolic()
    else:
        storages -= {x.untyped_storage()._cdata for x in operands}
        is_usual = len(storages) == len(results) > 0
        is_usual &= all(_key(x.storage_offset()) == "0" for x in results)
    if is_usual and len(symbols) == count:
        seen[key] = SEQUENCES.map(partial(_maker, is_view(op)), returned)
    return returned


def _is_ordinary(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_conj() or tensor.is_neg())


def _key(value: Any) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(map(_key, value))
    if isinstance(value, FakeTensor):
        layout = value.shape, value.stride(), value.storage_offset()
        kind = value.dtype, value.fake_device, value.is_conj(), value.is_neg()
        return kind, _key(layout) if value._has_symbolic_sizes_strides else layout
    return value.node.expr if isinstance(value, SYMBOLIC) else repr(value)


def _maker(is_alias: bool, result: Any) -> Callable[[FakeTensor], Any] | None:
    """A function that remakes `result` from the first operand. It holds no tensor or mode alive."""
    if not isinstance(result, FakeTensor):
        return None if result is None else lambda first: result
    layout, offset = (result.shape, result.stride()), result.storage_offset()
    dtype, device = result.dtype, result.fake_device

    def make(first: FakeTensor) -> FakeTensor:
        if is_alias:
            with in_kernel_invocation_manager(first.fake_mode):
                meta = first.as_strided(*layout, offset)
        else:
            meta = torch.empty_strided(*layout, dtype=dtype, device="meta")
        return FakeTensor(first.fake_mode, meta, device)

    return make


def _recurrent(x: torch.Tensor, initial: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    *_, both_ways, batch_first = settings
    states, x = tensors_in(initial), x.transpose(0, int(batch_first))
    directions = 2 if both_ways else 1
    outputs = x.new_empty((*x.shape[:-1], states[0].shape[-1] * directions))
    return outputs.transpose(0, int(batch_first)), *(x.new_empty(each.shape) for each in states)


def _grouped(
    a: torch.Tensor, b: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> torch.Tensor:
    groups = () if a.ndim != b.ndim else (a if offs is None else offs).shape[:1]
    return a.new_empty((*groups, a.shape[-2], b.shape[-1]), dtype=out_dtype)


def _distinct_along(x: torch.Tensor, dim: int, *_: Any, **__: Any) -> Any:
    """Gives all three results whatever is asked for, as the CPU's kernels do."""
    return aten.unique_dim(x, dim, True, True, True)


def _runs(
    x: torch.Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """PyTorch's own rule goes wrong on a negative dimension."""
    if dim is None:
        return aten.unique_consecutive(x, return_inverse, return_counts)
    return _distinct_along(x, dim)


_RECURRENT = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
# PyTorch's rules for these run a loop as long as a size, or refuse dtypes that its kernels take.
_META_RULES: dict[Any, Callable[..., Any]] = {
    aten.unfold_backward.default: lambda frames, sizes, *_, **__: frames.new_empty(sizes),
    aten._grouped_mm.default: _grouped,
    aten.unique_dim.default: _distinct_along,
    aten.unique_consecutive.default: _runs,
    **{op.input: _recurrent for op in _RECURRENT},
    **{op.data: lambda x, _, *rest: _recurrent(x, *rest, False) for op in _RECURRENT},
}


def _results(call: OpCall) -> Any:
    op = call.op
    if op in _META_RULES:
        return call.run(_META_RULES[op])
    if call.is_symbolic() and not is_composite(op):
        with enable_python_dispatcher():  # Many of the rules in C++ need plain integers.
            return call.run()
    if is_composite(op):  # A composite's Python version, if it has one, reads no data.
        with _MetaRulesMode():
            return call.run(op.decompose)
    base = call.args[0] if op._opname in _PLAIN_VIEWS and op.namespace == "aten" else None
    if not isinstance(base, FakeTensor) or base.constant is not None:
        return call.run()
    with _disable_current_modes():
        with in_kernel_invocation_manager(base.fake_mode):
            views = call.run()
        return SEQUENCES.map(lambda view: FakeTensor(base.fake_mode, view, base.fake_device), views)


class _MetaRulesMode(OpCallMode):
    def dispatch(self, call: OpCall) -> Any:
        return _results(call) if call.op in _META_RULES else call.run()

"""A call of an ATen operator, and what the operator's schema says about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from tenfuse.errors import UnsupportedError
from tenfuse.pytree import SEQUENCES

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# These return views, though their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"}


class OpCall(NamedTuple):
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        return (function or self.op)(*self.args, **self.kwargs)

    def mapped(self, function: Callable[[Any], Any]) -> OpCall:
        kwargs = {name: SEQUENCES.map(function, value) for name, value in self.kwargs.items()}
        return OpCall(self.op, SEQUENCES.map(function, self.args), kwargs)

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, list(self.kwargs.values())))

    def is_symbolic(self) -> bool:
        """Whether an operand's size, or a number among the operands, is known only at run time."""
        return any(map(_is_symbolic, SEQUENCES.leaves((self.args, *self.kwargs.values()))))

    def written(self) -> list[torch.Tensor]:
        places = _written_arguments(self.op)
        given = [self.args[n] if n < len(self.args) else self.kwargs.get(key) for n, key in places]
        return tensors_in(given)


class OpCallMode(TorchDispatchMode):
    """A dispatch mode that gets each operator as an `OpCall`, with typed constructors for mypy."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()  # type: ignore[no-untyped-call]

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.dispatch(OpCall(op, tuple(args), kwargs or {}))

    def dispatch(self, call: OpCall) -> Any:
        raise NotImplementedError


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in SEQUENCES.leaves(value) if isinstance(leaf, torch.Tensor)]


def _is_symbolic(leaf: Any) -> bool:
    if isinstance(leaf, torch.Tensor):
        return leaf._has_symbolic_sizes_strides
    return isinstance(leaf, SYMBOLIC)


def is_empty(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is sure to have no elements."""
    return any(type(size) is int and not size for size in tensor.shape)


@cache
def _written_arguments(op: OpOverload) -> list[tuple[int, str]]:
    return [(n, arg.name) for n, arg in enumerate(op._schema.arguments) if arg.is_write]


@cache
def returns_written(op: OpOverload) -> bool:
    return bool(op._schema.returns) and all(result.is_write for result in op._schema.returns)


@cache
def is_view(op: OpOverload) -> bool:
    """Whether `op` only makes or changes a layout. A composite such as `reshape` may also copy."""
    aliases = op.is_view or torch.Tag.inplace_view in op.tags or op._opname in _UNDECLARED_VIEWS
    return aliases and not is_composite(op)


@cache
def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch runs `op` as other operators. Dispatch modes see these in inference mode."""
    if not torch._C._dispatch_has_kernel(op._name):  # Such as `aten.stride`, which is Python's.
        return False
    return op.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    ) and not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)


@cache
def is_always_composite(op: OpOverload) -> bool:
    """Whether a rule for all of its overloads can be meant for a composite one."""
    forms = (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())
    native = (form for form in forms if torch._C._dispatch_has_kernel(form.name()))
    return all(is_composite(form) or form._schema.is_mutable for form in native)


@cache
def has_functional_overload(op: OpOverload) -> bool:
    packet = op.overloadpacket
    return not all(getattr(packet, name)._schema.is_mutable for name in packet.overloads())


def functional_form(call: OpCall) -> Callable[[], Any] | None:
    """A function that returns the values that an in-place or `out=` call writes."""
    op, places = call.op, _written_arguments(call.op)
    # A random operator's functional form would draw its numbers in another order.
    if not places or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    if all(op._schema.arguments[n].is_out for n, _ in places):
        return _without_out(call, [name for _, name in places])
    name = op._opname.replace("__i", "__", 1) if op._opname.endswith("__") else op._opname[:-1]
    namespace = getattr(torch.ops, op.namespace)
    if op._opname.endswith("_") and [n for n, _ in places] == [0] and hasattr(namespace, name):
        return partial(call.run, getattr(namespace, name))
    return None


def _without_out(call: OpCall, outs: list[str]) -> Callable[[], Any] | None:
    if not has_functional_overload(call.op):
        return None
    packet = call.op.overloadpacket
    forms = [getattr(packet, name)._schema for name in packet.overloads()]
    kwargs = {name: value for name, value in call.kwargs.items() if name not in outs}
    if any(arg.name == "dtype" and arg.kwarg_only for form in forms for arg in form.arguments):
        kwargs.setdefault("dtype", call.written()[0].dtype)
    return partial(packet, *call.args, **kwargs)


def for_each(call: OpCall) -> list[Any]:
    """Runs `_foreach_add` and its like, which optimisers use, as one operator for each tensor."""
    name = call.op._opname.removeprefix("_foreach_")
    # Unlike `maximum` and `minimum`, the clamps take numbers.
    name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    if not hasattr(torch.ops.aten, name):
        raise UnsupportedError("it has no form for a single tensor")
    results = []
    for n in range(len(next(arg for arg in call.args if isinstance(arg, list | tuple)))):
        args = [arg[n] if isinstance(arg, list | tuple) else arg for arg in call.args]
        scale = {"value": args.pop()} if name.startswith("addc") and len(args) == 4 else {}
        results.append(getattr(torch.ops.aten, name)(*args, **call.kwargs, **scale))
    return results

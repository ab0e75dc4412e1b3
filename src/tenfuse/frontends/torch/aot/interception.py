"""Intercepts the functions that read a tensor's value without an ATen operator."""

from __future__ import annotations

import builtins
import inspect
import linecache
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aot.layout_use import LayoutTracker
from tenfuse.frontends.torch.aot.sequences import REWRITES
from tenfuse.frontends.torch.aot.state import CallState
from tenfuse.frontends.torch.aot.weights import Weights
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, tensors_in

_RAW = attrgetter("numpy", "__array__", "data_ptr", "__dlpack__", "apply_", "map_")(torch.Tensor)
_NUMBERS = attrgetter("__float__", "__int__", "__index__", "__bool__", "item")(torch.Tensor)
_SET_DATA = vars(torch._C.TensorBase)["data"].__set__
_LITERALS = (torch.tensor, torch.as_tensor, torch.asarray)
_FREQUENCIES = (torch.fft.fftfreq, torch.fft.rfftfreq)


class InterceptionMode(TorchFunctionMode):
    def __init__(self, weights: Weights, start: CallState, layouts: LayoutTracker) -> None:
        self._weights, self._is_constant = weights, weights.is_constant
        self._start, self._layouts = start, layouts

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if args and nn.parameter.is_lazy(args[0]):
            raise UnsupportedError("a lazy module has no weights yet; call the module once first")
        if self._start.stale:  # An earlier call's tensor may give its sizes, if those are fixed.
            tensors = tensors_in([args, list(kwargs.values())])
            self._start.refuse_stale(x for x in tensors if x._has_symbolic_sizes_strides)
        if function in _RAW:
            self._start.refuse_stale(tensors_in(args))
            if not all(map(self._is_constant, tensors_in(args))):
                raise UnsupportedError(f"Tensor.{function.__name__} takes data out of PyTorch")
            if not self._weights.is_made(args[0]):
                self._start.watch_memory(args[0])
        if function in _NUMBERS and _is_unrecorded() and not self._is_constant(args[0]):
            raise UnsupportedError("this constructor reads a tensor's memory; use torch.tensor")
        if function is torch.Tensor.tolist and not self._is_constant(args[0]):
            return _listed(args[0])
        if function is torch.Tensor.__deepcopy__ and not self._is_constant(args[0]):
            return args[0].clone()
        if function == _SET_DATA:
            return self._set_data(*args)
        if function is torch.Tensor.new_tensor and any(map(self._varies, tree_leaves(args[1:]))):
            like = {"dtype": args[0].dtype, "device": args[0].device}
            return self.__torch_function__(torch.tensor, types, args[1:], like | kwargs)
        if function is torch.ops.higher_order.cond:
            condition, first, second, operands = args
            with self:
                return (first if condition else second)(*operands)
        if function is torch.linspace and isinstance([*args[2:], kwargs.get("steps")][0], SYMBOLIC):
            return _linspace(*args, **kwargs)
        if function in _FREQUENCIES and isinstance([*args, kwargs.get("n")][0], SYMBOLIC):
            return _frequencies(function is torch.fft.fftfreq, *args, **kwargs)
        if rewrite := REWRITES.get(getattr(function, "__name__", "").removesuffix(".default")):
            return rewrite(*args, **kwargs)
        is_literal = function in _LITERALS and args and not isinstance(args[0], torch.Tensor)
        if is_literal and any(map(self._varies, tree_leaves(args[0]))):
            return torch._refs.tensor(*args, **kwargs)  # type: ignore[no-untyped-call]
        return self._layouts.call(function, args, kwargs)

    def _set_data(self, target: torch.Tensor, source: torch.Tensor) -> None:
        weights = self._weights
        if isinstance(target, FakeTensor):
            source = weights.fakeify(source)
        elif not weights.is_constant(source):
            return weights.redirect(target, source)
        target.data = source
        return None

    def _varies(self, item: Any) -> bool:
        if isinstance(item, torch.Tensor):
            return not self._is_constant(item)
        return isinstance(item, SYMBOLIC)


@contextmanager
def accepting_sym_bools() -> Iterator[None]:
    """Lets `is_causal=length > 1` through PyTorch's parser of arguments, which insists on bools."""

    def decided(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if inspect.isbuiltin(function) or inspect.ismethoddescriptor(function):
            args, kwargs = tree_map_only(torch.SymBool, bool, (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    with ExitStack() as undo:
        if not hasattr(torch.SymBool, "__torch_function__"):
            torch.SymBool.__torch_function__ = classmethod(decided)  # type: ignore[attr-defined]
            undo.callback(delattr, torch.SymBool, "__torch_function__")
        yield


def _is_unrecorded() -> bool:
    """Whether dispatch modes are off, as they are while `torch.Tensor([x])` reads its items."""
    return torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **settings: Any) -> Any:
    """PyTorch's own takes only a plain number of `steps`. Each half counts from its own end."""
    dtype, place = dtype or torch.get_default_dtype(), torch.arange(steps, **settings)
    exact = dtype if dtype.is_floating_point or dtype.is_complex else torch.float64
    start, end = (place.new_zeros((), dtype=dtype).add(x).to(dtype).to(exact) for x in (start, end))
    step = (end - start) / place.new_full((), steps - 1).clamp(min=1)
    is_early = (place < steps // 2) | (place == 0)
    return torch.where(is_early, start + step * place, end - step * (steps - 1 - place)).to(dtype)


def _frequencies(
    both_signs: bool, n: Any, d: Any = 1.0, *, dtype: Any = None, **settings: Any
) -> Any:
    """PyTorch's own take only a plain `n`."""
    k = torch.arange(n if both_signs else n // 2 + 1, **settings)
    k = torch.where(2 * k < n, k, k - n) if both_signs else k
    spacing = (k.new_full((), n).double() * d).reciprocal()
    return k.to(dtype or torch.get_default_dtype()) * spacing


def _listed(tensor: torch.Tensor) -> Any:
    return [_listed(row) for row in tensor] if tensor.ndim else tensor.item()


class _Conversion(type):
    """Stands for `int` or `float`, but converts a run-time number to a run-time number."""

    plain: type

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        if len(args) != 1 or not isinstance(args[0], (torch.Tensor, *SYMBOLIC)):
            return cls.plain(*args, **keywords)
        value = args[0].item() if isinstance(args[0], torch.Tensor) else args[0]
        if isinstance(value, torch.SymInt if cls.plain is int else torch.SymFloat):
            return value
        convert: Any = torch.sym_int if cls.plain is int else torch.sym_float
        return convert(value) if isinstance(value, SYMBOLIC[:2]) else cls.plain(value)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, (cls.plain, torch.SymInt if cls.plain is int else torch.SymFloat))

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.plain)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.plain

    def __hash__(cls) -> int:
        return hash(cls.plain)


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else builtins.len(value)


_REPLACEMENTS = {
    "int": _Conversion("int", (int,), {"plain": int}),
    "float": _Conversion("float", (float,), {"plain": float}),
    "len": _length,
}


class SymbolicBuiltins:
    """Python insists that `int`, `float` and `len` give real numbers.

    So during a capture, a module that applies one to a run-time value gets a replacement among its
    globals, which accepts symbolic numbers.
    """

    def __init__(self) -> None:
        self._placed: list[tuple[dict[str, Any], str]] = []

    def patch(self, frame: FrameType) -> bool:
        """Patches the globals of `frame`, and returns whether any was not patched already."""
        names, count = frame.f_globals, len(self._placed)
        source = "".join(linecache.getlines(frame.f_code.co_filename))
        for name in _REPLACEMENTS.keys() & set(frame.f_code.co_names) - names.keys():
            # `x is int` would become false.
            if not re.search(rf"\bis\s+(not\s+)?{name}\b", source):
                names[name] = _REPLACEMENTS[name]
                self._placed.append((names, name))
        return len(self._placed) > count

    def restore(self) -> None:
        for names, name in self._placed:
            del names[name]

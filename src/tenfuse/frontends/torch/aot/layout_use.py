"""Notices when the strides of an input decide what a PyTorch program computes.

`reshape` and its kin give a view for some layouts, and a copy for others. That matters only if one
side is written and the other is read afterwards.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils.weak import WeakIdKeyDictionary

from tenfuse.capturing.layouts import Inputs, LayoutUse
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import OpCall, tensors_in
from tenfuse.tracing.layout import reshapes_in_place
from tenfuse.tracing.trace import Trace

_RESHAPES = {"reshape", "reshape_as", "flatten"}
_PACKS = {"contiguous", "ravel"}
_READS_STRIDES = {"stride", "storage_offset", "dim_order", "as_strided", "as_strided_"}
_READS_STRIDES |= {"as_strided_copy", "as_strided_scatter", "is_set_to", "resize_", "resize_as_"}
_ALWAYS_PACKED = {"mm", "addmm", "bmm", "linear", "embedding", "layer_norm", "softmax", "repeat"}
_ALWAYS_PACKED |= {"new_zeros", "new_ones", "new_full", "new_empty"}


@dataclass(eq=False)
class _AliasSet:
    """Tensors that surely share memory. They may also share it with the other sets in `family`."""

    family: list[_AliasSet] = field(default_factory=list)
    inputs: Inputs = frozenset()  # The inputs whose layouts decide whether they do.
    outdated: Inputs = frozenset()  # Those inputs, once another set has been written.
    is_also_packed: Inputs = frozenset()  # Those inputs, if `contiguous` made no copy.


class _Origin(NamedTuple):
    aliases: _AliasSet
    inputs: Inputs  # The inputs whose layouts decide this tensor's.


class LayoutTracker:
    def __init__(self, use: LayoutUse, trace: Trace) -> None:
        self._use, self._trace = use, trace
        self._origins: Any = WeakIdKeyDictionary()

    def begin(self, inputs: Sequence[torch.Tensor]) -> None:
        for position, tensor in enumerate(inputs):
            self._origins[tensor] = _Origin(
                _AliasSet(), frozenset([position] if tensor.ndim else [])
            )

    def read(self, tensors: Iterable[torch.Tensor]) -> None:
        for origin in filter(None, map(self._origins.get, tensors)):
            self._use.decisive |= origin.aliases.outdated

    def note(self, call: OpCall, returned: Any) -> None:
        """Follows the reads, writes and new tensors of a recorded operator."""
        known = [(x, origin) for x in call.tensors() if (origin := self._origins.get(x))]
        inputs = frozenset().union(*(origin.inputs for _, origin in known))
        for _, origin in known:
            self._use.decisive |= origin.aliases.outdated
        for aliases in (
            origin.aliases for origin in map(self._origins.get, call.written()) if origin
        ):
            self._use.doubtful |= aliases.is_also_packed
            for other in aliases.family:
                if other is not aliases:
                    other.outdated |= aliases.inputs | other.inputs
        is_packed = call.op._opname in _ALWAYS_PACKED or _has_format(call.kwargs)
        for result in tensors_in(returned) if known else ():
            if isinstance(result, FakeTensor) and result not in self._origins:
                storage = result.untyped_storage()._cdata
                base = next((o for x, o in known if x.untyped_storage()._cdata == storage), None)
                follows = frozenset() if is_packed or result.ndim < 2 else inputs
                self._origins[result] = base or _Origin(_AliasSet(), follows)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a function of PyTorch's that the program calls."""
        result, name = function(*args, **kwargs), getattr(function, "__name__", "")
        name = name.partition(".")[0]
        x: Any = args[0] if args else kwargs.get("input")
        origin = self._origins.get(x) if isinstance(x, FakeTensor) else None
        if not (origin and origin.inputs):
            return result
        if name == "is_contiguous":
            question = self._trace.locate(), repr(kwargs)
            return self._use.answer(question, origin.inputs, result)
        if name in _READS_STRIDES:
            self._use.decisive |= origin.inputs
        is_packing = name in _PACKS or (
            name in ("to", "type") and _has_format(kwargs) and result.dtype == x.dtype
        )
        if not (is_packing or (name in _RESHAPES and _joins_axes(x, result))):
            return result
        if result is x and not self._use.separates:
            origin.aliases.is_also_packed |= origin.inputs
            return result
        result = result.detach() if result is x else result
        family = origin.aliases.family = origin.aliases.family or [origin.aliases]
        family.append(_AliasSet(family, origin.aliases.inputs | origin.inputs))
        self._origins[result] = _Origin(family[-1], frozenset() if is_packing else origin.inputs)
        return result


def _has_format(kwargs: dict[str, Any]) -> bool:
    return kwargs.get("memory_format") not in (None, torch.preserve_format)


def _joins_axes(x: torch.Tensor, result: torch.Tensor) -> bool:
    """Whether a reshape joins axes. One that only splits them is a view of any layout."""
    return not reshapes_in_place(
        TensorLayout.of(x).shape, (1,) * x.ndim, TensorLayout.of(result).shape
    )

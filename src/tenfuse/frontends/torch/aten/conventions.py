"""PyTorch's rules for dtypes and axes, where they differ from NumPy's."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch

from tenfuse.decompositions.basics import Array, as_array, cast, python_type, widened
from tenfuse.decompositions.registry import Function, register_decomposition
from tenfuse.frontends.torch.tensors.dtypes import TORCH_DTYPES, numpy_dtype
from tenfuse.ir.dtypes import BOOL, FLOAT32, HALVES, INT64, DType, kind

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def aten(names: str) -> Callable[[Function], Function]:
    """Registers a rule under each of the space-separated names."""
    return register_decomposition([f"aten.{name}" for name in names.split()])


def default_float() -> DType:
    return numpy_dtype(torch.get_default_dtype())


def _promote(a: DType, b: DType) -> DType:
    return a if a == b else numpy_dtype(torch.promote_types(TORCH_DTYPES[a], TORCH_DTYPES[b]))


def common_dtype(*operands: Any) -> DType:
    """Tensors with axes decide, then 0-d ones, then numbers: the later count only by kind."""
    tiers: list[list[DType]] = [[], [], []]
    for x in operands:
        if number_type := python_type(x):
            tiers[2].append(_number_dtype(number_type))
        else:
            tiers[0 if x.ndim else 1].append(x.dtype)
    dtype, *weaker = (reduce(_promote, tier) for tier in tiers if tier)
    for other in weaker:
        if kind(dtype) == "f" and other.kind == "c":
            dtype = _promote(dtype, np.dtype(np.complex64))
        elif _RANKS[kind(other)] > _RANKS[kind(dtype)]:
            dtype = other
    return dtype


def _number_dtype(number_type: type) -> DType:
    if number_type is complex:
        return _promote(default_float(), np.dtype(np.complex64))
    return {bool: BOOL, int: INT64}.get(number_type, default_float())


def converted(x: Any, dtype: DType) -> Array:
    """As PyTorch converts: integers wrap, and the way to a half leads through float32."""
    if type(x) in (bool, int, float):
        with np.errstate(all="ignore"):
            return as_array(
                np.array(x).astype(_intermediate_dtype(np.array(x).dtype, dtype)).astype(dtype)[()]
            )
    x = as_array(x)
    return x if x.dtype == dtype else cast(cast(x, _intermediate_dtype(x.dtype, dtype)), dtype)


def _intermediate_dtype(source: DType, target: DType) -> DType:
    if target in HALVES:
        return FLOAT32
    return INT64 if kind(source) == "f" and target == np.uint8 else target


def promoted(*operands: Any, inexact: bool = False) -> list[Array]:
    """The operands of arithmetic. Halves become float32, and numbers skip the rounding to half."""
    dtype = common_dtype(*operands)
    if inexact and kind(dtype) not in "fc":
        dtype = default_float()
    working = FLOAT32 if dtype in HALVES else dtype
    return [widened(converted(x, working if python_type(x) else dtype)) for x in operands]


def comparable(*operands: Any) -> list[Array]:
    dtype = common_dtype(*operands)
    return [widened(converted(x, dtype)) for x in operands]


def reduced_axes(x: Array, dim: Any) -> tuple[int, ...]:
    """No dimension at all means every one, and a 0-d tensor accepts 0 and -1."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(sorted(axis % x.ndim for axis in dims)) if x.ndim else ()


def along(x: Array, axis: int, key: Any) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (key,)]

"""Moves the lanes of a vector that a mask picks to one end of it."""

from functools import cache
from typing import Any

import numpy as np

from tenfuse.backends.cpu.llvm import INT32, UINT8, Vec, call, suffix_of, type_of
from tenfuse.backends.cpu.routines.procedures import Pointer, as_bits, count_true, first_lanes


def compress(vec: Vec, mask: Vec) -> Vec:
    """The picked lanes of 32 or 64 bits, in order, followed by anything."""
    if vec.lanes == 1:
        return vec
    if _has_tables(vec):
        return _permuted(vec, mask)
    name = f"llvm.experimental.vector.compress.{suffix_of(vec.dtype, vec.lanes)}"
    return call(name, [vec, mask, vec.named("poison")], vec.dtype, vec.lanes)


def split(vec: Vec, mask: Vec) -> Vec:
    """The picked lanes, and then the others."""
    if _has_tables(vec):
        return _permuted(vec, mask)
    back = compress(vec, ~mask).shuffle(range(vec.lanes)[::-1])
    return first_lanes(count_true(mask), vec).select(compress(vec, mask), back)


def _has_tables(vec: Vec) -> bool:
    """Whether the target has no instruction for it, but can permute by a register."""
    target = vec.function.target
    return target.vector_bytes == 32 or not target.is_x86


def _permuted(vec: Vec, mask: Vec) -> Vec:
    function = vec.function
    is_x86 = function.target.is_x86
    unit, name = (INT32, "x86.avx2.permd") if is_x86 else (UINT8, "aarch64.neon.tbl1.v16i8")
    units = function.target.vector_bytes // unit.itemsize
    parts = units // vec.lanes
    orders = picked_first(vec.lanes)[..., None] * parts + np.arange(parts)
    table = Pointer(function, function.module.constant(orders.astype(unit)), unit)
    bits = function.pure(f"bitcast {vec.typed} to {type_of(unit, units)}")
    operands = Vec(function, bits, unit, units), table.load(as_bits(mask) * units, units)
    moved = call(f"llvm.{name}", operands, unit, units)
    return vec.named(function.pure(f"bitcast {moved.typed} to {vec.type}"))


@cache
def picked_first(lanes: int) -> np.ndarray[Any, Any]:
    """For each mask, as a number: its true lanes in order, and then the others."""
    return np.argsort(~np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1, stable=True)

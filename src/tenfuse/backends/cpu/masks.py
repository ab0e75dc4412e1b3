"""Masks as integers, and loads and stores under a mask.

Only AVX-512 has masked moves of 8- and 16-bit elements. LLVM would test and move each lane in turn.
"""

from __future__ import annotations

import numpy as np

from tenfuse.backends.cpu.llvm import UINT8, Function, Vec, suffix_of, type_of
from tenfuse.ir.dtypes import INT64, DType

WORD_LANES = 64  # The most lanes whose mask fits in one integer.
_UINT64: DType = np.dtype(np.uint64)


def bits_of(mask: Vec) -> Vec:
    """A uint64 whose bit k is lane k of `mask`."""
    function, lanes = mask.function, mask.lanes
    assert lanes <= WORD_LANES
    text = mask.text if lanes == 1 else function.pure(f"bitcast {mask.typed} to i{lanes}")
    if lanes < WORD_LANES:
        text = function.pure(f"zext i{lanes} {text} to i64")
    return Vec(function, text, _UINT64)


def lowest_set(bits: Vec) -> Vec:
    """The place of the lowest set bit of a 64-bit integer; 64 if there is none."""
    function = bits.function
    function.module.declare("llvm.cttz.i64", "i64", ["i64", "i1"])
    return Vec(function, function.pure(f"call i64 @llvm.cttz.i64({bits.typed}, i1 false)"), INT64)


def is_emulated(function: Function, dtype: DType, lanes: int) -> bool:
    """Whether a masked move of this vector is many times slower than a plain one."""
    return dtype.itemsize < 4 and lanes > 4 and not function.target.has_mask_registers


def masked_load(function: Function, pointer: str, dtype: DType, mask: Vec) -> Vec:
    vector, name = type_of(dtype, mask.lanes), f"llvm.masked.load.{suffix_of(dtype, mask.lanes)}.p0"
    if is_emulated(function, dtype, mask.lanes):
        slot = function.alloca(vector)
        function.do(f"store {vector} zeroinitializer, ptr {slot}, align 1")
        _copy_lanes(slot, pointer, dtype, mask)
        return function.load(slot, dtype, mask.lanes)
    function.module.declare(name, vector, ["ptr", "i32", mask.type, vector])
    text = function.emit(
        f"call {vector} @{name}(ptr {pointer}, i32 1, {mask.typed}, {vector} zeroinitializer)"
    )
    return Vec(function, text, dtype, mask.lanes)


def masked_store(function: Function, pointer: str, values: Vec, mask: Vec) -> None:
    name = f"llvm.masked.store.{suffix_of(values.dtype, values.lanes)}.p0"
    function.module.declare(name, "void", [values.type, "ptr", "i32", mask.type])
    function.do(f"call void @{name}({values.typed}, ptr {pointer}, i32 1, {mask.typed})")


def store_runs(function: Function, pointer: str, values: Vec, mask: Vec) -> None:
    """`masked_store`, for an emulated one whose lanes are on in a few runs."""
    with function.branch((~mask).any()) as branch:
        slot = function.alloca(values.type)
        function.store(slot, values)
        _copy_lanes(pointer, slot, values.dtype, mask)
        branch.otherwise()
        function.store(pointer, values)


def _copy_lanes(target: str, source: str, dtype: DType, mask: Vec) -> None:
    function, name = mask.function, f"copy_lanes{dtype.itemsize}"
    if name not in function.module.functions:
        types = ["ptr", "ptr", "i64"]
        callee = function.module.function(name, types, internal=True, attributes="noinline")
        _define_copy(callee, dtype.itemsize)
    for first in range(0, mask.lanes, WORD_LANES):
        bits = bits_of(mask.shuffle(range(first, min(first + WORD_LANES, mask.lanes))))
        to, start = (function.address(pointer, first, dtype) for pointer in (target, source))
        function.do(f"call void @{name}(ptr {to}, ptr {start}, {bits.typed})")


def _define_copy(function: Function, itemsize: int) -> None:
    """Copies each run of set bits by two moves of one width, which may overlap."""
    target, source, word = function.arguments
    with function.repeat([Vec(function, word, _UINT64)]) as runs:
        (bits,) = runs.values
        runs.leave_if(bits.eq(0))
        carried = bits + (bits & -bits)  # The lowest run has become the one bit above it.
        start, stop = lowest_set(bits) * itemsize, lowest_set(carried) * itemsize
        with function.repeat() as widths:
            for width in (64, 32, 16, 8, 4, 2, 1):
                with function.branch(stop - start >= width):
                    for at in (start, stop - width):
                        moved = function.load(function.address(source, at), UINT8, width)
                        function.store(function.address(target, at), moved)
                    widths.leave_if(stop > start)
        runs.values = [bits & carried]
    function.do("ret void")

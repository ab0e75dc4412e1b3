"""The state of an exported program, which lies in its context as `runtime/state.py` describes.

Each array has a block of its own, and after that block's row the shape in which it lies now.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import NamedTuple

from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.standalone.blocks import contents_of, grow_block, release, set_row
from tenfuse.backends.cpu.standalone.libc import call_c
from tenfuse.backends.cpu.standalone.preconditions import (
    NO_MEMORY,
    GivenSizes,
    refuse_if,
    return_if,
)
from tenfuse.backends.cpu.standalone.signature import Argument, Signature
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import LARGEST_SIZE

_ROW = 2  # Words before an array's shape.


class StoredArray(NamedTuple):
    """Contents for an array of the state, in the weights file."""

    offset: int
    shape: tuple[int, ...]


class ExportedState:
    """`start` is where its table lies in the context, in bytes."""

    def __init__(self, signature: Signature, start: int) -> None:
        self._signature, self._arrays = signature, signature.state
        lengths = (8 * (_ROW + len(each.room)) for each in self._arrays)
        self._starts = list(accumulate(lengths, initial=start))

    @staticmethod
    def words(signature: Signature) -> int:
        return sum(_ROW + len(each.room) for each in signature.state)

    def define(self, module: Module) -> None:
        for rank in sorted({len(each.room) for each in self._arrays if _varies(each)}):
            _define_fit(module, rank)

    def _rows(self, function: Function, context: str) -> list[str]:
        return [function.address(context, start) for start in self._starts[:-1]]

    def load(
        self,
        function: Function,
        context: str,
        weights: str,
        stored: Sequence[StoredArray],
        fail_if: Callable[[Vec], None],
    ) -> None:
        """Gives the state the `stored` contents. If memory runs out, it stays as it was."""
        sources = [function.address(weights, each.offset) for each in stored]
        shapes = [list(map(function.constant, each.shape)) for each in stored]
        self._fill(function, context, sources, shapes, fail_if)

    def copy(
        self, function: Function, context: str, source: str, fail_if: Callable[[Vec], None]
    ) -> None:
        rows = self._rows(function, source)
        shapes = [_shape_in(function, row, len(x.room)) for row, x in zip(rows, self._arrays)]
        self._fill(function, context, [_data(function, row) for row in rows], shapes, fail_if)

    def _fill(
        self,
        function: Function,
        context: str,
        sources: Sequence[str],
        shapes: Sequence[Sequence[Vec]],
        fail_if: Callable[[Vec], None],
    ) -> None:
        rows = self._rows(function, context)
        sizes = [
            math.prod(shape, start=function.constant(each.dtype.itemsize))
            for each, shape in zip(self._arrays, shapes)
        ]
        for row, nbytes in zip(rows, sizes):  # Even an empty array gets an address.
            fail_if(grow_block(function, row, nbytes.intrinsic("smax", 1), keep=1).ne(0))
        for row, source, shape, nbytes in zip(rows, sources, shapes, sizes):
            _copy(function, _data(function, row), source, nbytes)
            _set_shape(function, row, shape)

    def release(self, function: Function, context: str) -> None:
        for row in self._rows(function, context):
            release(function, row)

    def read_counters(self, function: Function, context: str, sizes: GivenSizes) -> None:
        rows = self._rows(function, context)
        for variable, position in self._signature.counters.items():
            count = sizes.values[variable] = function.load(_data(function, rows[position]), INT64)
            refuse_if(function, count > LARGEST_SIZE, NO_MEMORY)

    def fit(self, function: Function, context: str, sizes: GivenSizes) -> list[Vec]:
        """Gives each array the shape that a run at these `sizes` needs, and returns its address."""
        rows = self._rows(function, context)
        for row, each in zip(rows, self._arrays):
            if _varies(each):
                shape, nbytes = [sizes.extent(n or 0) for n in each.room], sizes.nbytes(each)
                sizes.refuse_overflow()
                numbers = function.constant(each.dtype.itemsize), nbytes, *shape
                operands = ", ".join([f"ptr {row}", *(number.typed for number in numbers)])
                status = function.emit(f"call i32 @fit{len(shape)}({operands})")
                refuse_if(function, Vec(function, status, INT32).ne(0), NO_MEMORY)
        return [contents_of(function, row)[0] for row in rows]


def _varies(array: Argument) -> bool:
    return not all(isinstance(n, int) for n in array.room)


def _data(function: Function, row: str) -> str:
    return function.emit(f"load ptr, ptr {row}")


def _shape_in(function: Function, row: str, rank: int) -> list[Vec]:
    return [function.load(function.address(row, _ROW + n, INT64), INT64) for n in range(rank)]


def _set_shape(function: Function, row: str, shape: Sequence[Vec]) -> None:
    for axis, extent in enumerate(shape):
        function.store(function.address(row, _ROW + axis, INT64), extent)


def _copy(function: Function, target: str, source: str, nbytes: Vec) -> None:
    call_c(function, "ptr", "memcpy", f"ptr {target}", f"ptr {source}", nbytes.typed)


def _define_fit(module: Module, rank: int) -> None:
    """`i32 @fitN(ptr row, i64 itemsize, i64 nbytes, i64 extent...)` keeps what both shapes hold."""
    fit = module.function(f"fit{rank}", ["ptr", *["i64"] * (2 + rank)], "i32", internal=True)
    row, *integers = fit.arguments
    itemsize, nbytes, *shape = (Vec(fit, each, INT64) for each in integers)
    old, nbytes = _shape_in(fit, row, rank), nbytes.intrinsic("smax", 1)
    changes = fit.constant(0)
    for before, after in zip(old[1:], shape[1:]):
        changes |= before ^ after
    with fit.branch(changes.eq(0)):
        refuse_if(fit, grow_block(fit, row, nbytes, keep=1).ne(0), NO_MEMORY)
        _set_shape(fit, row, shape)
    return_if(fit, changes.eq(0), "i32 0")

    fresh = fit.alloca(f"[{_ROW} x i64]", 8)
    set_row(fit, fresh, fit.constant(0), fit.constant(0))
    refuse_if(fit, grow_block(fit, fresh, nbytes).ne(0), NO_MEMORY)
    corner = [before.intrinsic("smin", after) for before, after in zip(old, shape)]
    with ExitStack() as loops:
        source = target = fit.constant(0)
        for axis in range(rank - 1):
            at = loops.enter_context(fit.loop(0, corner[axis])).index
            source, target = (source + at) * old[axis + 1], (target + at) * shape[axis + 1]
        ends = ((fresh, target), (row, source))
        places = (fit.address(_data(fit, each), at * itemsize) for each, at in ends)
        _copy(fit, next(places), next(places), corner[-1] * itemsize)
    release(fit, row)
    set_row(fit, row, *contents_of(fit, fresh))
    _set_shape(fit, row, shape)
    fit.do("ret i32 0")

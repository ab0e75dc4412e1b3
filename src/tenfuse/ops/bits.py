"""Packing the elements of a mask into bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ops.batching import Batched, Batching, Operand, batch_leading
from tenfuse.ops.creation import Constant
from tenfuse.ops.elementwise import Cast, Elementwise
from tenfuse.ops.movement import Update, View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.reduction import Reduce
from tenfuse.ops.routines import Routine

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class PackBits(Routine):
    """`np.packbits` along the last axis, of bools or bytes."""

    bitorder: str

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        require(dtype.itemsize == 1 and bool(shape), "packbits takes an array of bytes")
        return [ArrayType(_BYTE, (*shape[:-1], (shape[-1] + 7) // 8))]

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        return [np.packbits(operands[0], -1, "big" if self.bitorder == "big" else "little")]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.packbits({operands[0]}, -1, {self.bitorder!r})"

    def expansion(self, emit: Callable[..., Value], *operands: Value) -> Value:
        """The result by way of other primitives, which `emit(op, *inputs)` adds to a graph."""
        (rows,) = operands
        *outer, count = self.infer(rows.type)[0].shape
        bits = rows if rows.dtype == BOOL else emit(Cast(BOOL), rows)
        if (padded := (*outer, 8 * count)) != rows.shape:
            blank = emit(View(IndexMap.broadcast((), padded)), emit(Constant.of(False, BOOL)))
            bits = emit(Update(IndexMap(rows.shape, index_of(rows.shape))), blank, bits)
        octets = emit(View(IndexMap.reshape(padded, (*outer, count, 8))), bits)
        weights = emit(Constant.of(bit_weights(self.bitorder), _BYTE))
        weights = emit(View(IndexMap.broadcast((8,), octets.shape)), weights)
        terms = emit(Elementwise("where"), octets, weights, emit(Constant.of(0, _BYTE)))
        return emit(Reduce("add", (len(outer) + 1,)), terms)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batch_leading(batching, self, operands)


def bit_weights(bitorder: str) -> list[int]:
    """What each of eight bits in a row is worth in their byte."""
    return [1 << (7 - k if bitorder == "big" else k) for k in range(8)]

"""Finding true elements, and places in a sorted table. For a GPU they become other primitives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tenfuse.cost_model.sorting import WORK_PER_SEARCH
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType, Node, require
from tenfuse.ir.sizes import Size, product, substitute
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Substitution
from tenfuse.ops.routines import Routine


@dataclass(frozen=True)
class Enumeration(Routine):
    """Its result has `count` elements, as the operands are known to give."""

    count: Size

    def substitute(self, values: Substitution) -> Self:
        return replace(self, count=substitute(self.count, values))


class Nonzero(Enumeration):
    """`(mask,)`: the places of its true elements, of which there are `count`."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        require(dtype == BOOL and len(shape) == 1, "the mask is one row of bools")
        return [ArrayType(INT64, (self.count,))]

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        return [np.flatnonzero(operands[0])]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.flatnonzero({operands[0]})"

    def __repr__(self) -> str:
        return "nonzero"


class RepeatedPlaces(Enumeration):
    """`(counts,)`: 0 `counts[0]` times, then 1 `counts[1]` times, and so on."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, shape),) = operands
        require(dtype == INT64 and len(shape) == 1, "the counts are one row of int64")
        return [ArrayType(INT64, (self.count,))]

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        return [np.arange(len(operands[0])).repeat(operands[0])]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.arange(len({operands[0]})).repeat({operands[0]})"


class Compress(Enumeration):
    """`(mask, x)`: `x[mask]`, for rows with `count` true elements and numbers of 32 or 64 bits."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        mask, x = operands
        require(mask == ArrayType(BOOL, x.shape) and len(x.shape) == 1, "the mask does not fit")
        return [ArrayType(x.dtype, (self.count,))]

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        return [operands[1][operands[0]]]


@dataclass(frozen=True)
class SearchSorted(Routine):
    """`(table, keys)`: `np.searchsorted`, for one dtype of 32 or 64 bits and keys with an axis."""

    side: str

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        table, keys = operands
        require(len(table.shape) == 1 and bool(keys.shape), "the shapes do not fit")
        is_wide = keys.dtype.kind in "iuf" and keys.dtype.itemsize >= 4
        require(is_wide and table.dtype == keys.dtype, "the dtypes do not fit")
        return [ArrayType(INT64, keys.shape)]

    def work(self, *operands: ArrayType) -> Size:
        return WORK_PER_SEARCH * product(operands[1].shape)

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        return [operands[0].searchsorted(operands[1], self.side)]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.searchsorted({operands[0]}, {operands[1]}, {self.side!r})"

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        table, keys = operands
        return None if table.is_batched else batching.append(self, [table.value, keys.value])

    def __repr__(self) -> str:
        return f"searchsorted[{self.side}]"

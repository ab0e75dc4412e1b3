"""The routines that a CPU sorts with. They take the place of `ArgSort` just before lowering."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tenfuse.cost_model.sorting import MAX_SELECTED_RANKS, ROW_GROUPS, WORK_PER_SORTED_ELEMENT
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Node, require
from tenfuse.ir.sizes import Size, minimum, product, substitute
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Substitution
from tenfuse.ops.routines import Routine


@dataclass(frozen=True)
class Sorting(Routine):
    """Works on each row in its stable order, or with `gives_places` on that order itself.

    Elements are floats or signed integers of 32 or 64 bits.
    """

    gives_places: bool

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        dtype, shape = operands[0]
        require(dtype.kind in "if" and dtype.itemsize >= 4, "the dtype cannot be sorted")
        return [ArrayType(INT64 if self.gives_places else dtype, shape)]

    def scratch(self, *operands: ArrayType) -> Sequence[ArrayType]:
        """A spare row for each group of rows."""
        ((dtype, (*leading, length)),) = Sorting.infer(self, *operands)
        return [ArrayType(dtype, (minimum(product(leading), ROW_GROUPS), length))]

    def work(self, *operands: ArrayType) -> Size:
        return WORK_PER_SORTED_ELEMENT * product(operands[0].shape)

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        return [(np.argsort if self.gives_places else np.sort)(operands[0], stable=True)]


class Sort(Sorting):
    """`(rows,)`: all the ranks."""

    @property
    def label(self) -> str:
        return "argsort" if self.gives_places else "sort"


@dataclass(frozen=True)
class Select(Sorting):
    """`(rows, starts)`: of each row of `Sort`'s result, `width` ranks from each of its `starts`.

    There is one start to a row if it gives places. A start that is out of range is clamped.
    """

    width: Size

    def substitute(self, values: Substitution) -> Self:
        return replace(self, width=substitute(self.width, values))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        ((dtype, (*leading, _)),), (*outer, number) = super().infer(*operands), operands[1].shape
        is_few = isinstance(number, int) and number <= self.most_starts
        require(outer == leading and is_few, "the starts do not fit")
        return [ArrayType(dtype, (*leading, number * self.width))]

    @property
    def most_starts(self) -> int:
        return 1 if self.gives_places else MAX_SELECTED_RANKS

    def scratch(self, *operands: ArrayType) -> Sequence[ArrayType]:
        """A second row is the one that is partly sorted."""
        return [*super().scratch(*operands)] * 2

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        assert isinstance(self.width, int)
        (ordered,), starts = super().evaluate(*operands), operands[1]
        starts = starts.clip(0, ordered.shape[-1] - self.width)
        ranks = (starts[..., None] + np.arange(self.width)).reshape(*starts.shape[:-1], -1)
        return [np.take_along_axis(ordered, ranks, -1)]


@dataclass(frozen=True)
class Partition(Routine):
    """`np.partition`, or `np.argpartition` if it `gives_places`.

    It has no code of its own, and becomes a sort or a host call.
    """

    kth: int
    axis: int
    gives_places: bool = False

    @property
    def label(self) -> str:
        return "numpy.argpartition" if self.gives_places else "numpy.partition"

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType(INT64, operands[0].shape)] if self.gives_places else operands

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        # The methods save a microsecond over NumPy's functions, which pays for part of the call.
        if self.gives_places:
            return [operands[0].argpartition(self.kth, self.axis)]
        parted = operands[0].copy()
        parted.partition(self.kth, self.axis)
        return [parted]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.{self.label.removeprefix('numpy.')}({operands[0]}, {self.kth}, {self.axis})"

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batching.append(
            replace(self, axis=batching.axis(self.axis % len(operands[0].shape))),
            [operands[0].value],
        )

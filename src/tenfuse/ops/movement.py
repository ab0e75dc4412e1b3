"""Reading and replacing parts of arrays. Every index is in range: front ends check it first."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenfuse.ir.dtypes import INT64, kind
from tenfuse.ir.graph import ArrayType, Primitive, require
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape, Symbol
from tenfuse.ops.elementwise import ELEMENTWISE


@dataclass(frozen=True)
class _Windowed(Primitive):
    window: IndexMap

    @property
    def reads(self) -> frozenset[Symbol]:
        return self.window.symbols

    def _seen_through(self, base: ArrayType) -> ArrayType:
        require(len(self.window.index) == len(base.shape), "the window has the wrong rank")
        return ArrayType(base.dtype, self.window.shape)

    def __repr__(self) -> str:
        return f"{self.name}[{self.window}]"


class View(_Windowed):
    """Any slice, transpose, broadcast, diagonal or reshape."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (base,) = operands
        return [self._seen_through(base)]


class Update(_Windowed):
    """`(base, part)`: the base with its window replaced. The window holds no element twice."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        base, part = operands
        require(part == self._seen_through(base), "the new part does not fit the window")
        return [base]


@dataclass(frozen=True)
class Gather(Primitive):
    """`(base, *indices)`: `base[indices]`, for int64 arrays of one shape on the leading axes."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        base, *indices = operands
        return [ArrayType(base.dtype, _picked_shape(base.shape, indices))]

    def __repr__(self) -> str:
        return "gather"


@dataclass(frozen=True, repr=False)
class Scatter(_Windowed):
    """`(base, part, *indices)`: the base after `window[indices] = part`, entry by entry in order.

    With `combine`, an elementwise function, each entry is combined with what is there instead.
    """

    combine: str | None = None

    @property
    def name(self) -> str:
        return f"scatter_{self.combine}" if self.combine else "scatter"

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        base, part, *indices = operands
        shape = _picked_shape(self._seen_through(base).shape, indices)
        require(part == ArrayType(base.dtype, shape), "the new part does not fit the indices")
        if self.combine:
            require(kind(base.dtype) in ELEMENTWISE[self.combine].kinds, "the dtype does not fit")
        return [base]


def _picked_shape(base: Shape, indices: Sequence[ArrayType]) -> Shape:
    require(0 < len(indices) <= len(base), "there must be one index array for each leading axis")
    require(set(indices) == {ArrayType(INT64, indices[0].shape)}, "indices are int64, of one shape")
    return indices[0].shape + base[len(indices) :]

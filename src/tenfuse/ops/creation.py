"""Arrays made from nothing."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tenfuse.ir.dtypes import INT64, DType
from tenfuse.ir.graph import ArrayType, Primitive
from tenfuse.ir.indexing import axes_of
from tenfuse.ir.sizes import Shape, Size, Symbol, symbols_in


@dataclass(frozen=True)
class Constant(Primitive):
    """Fixed contents, held as bytes so that 0.0 and -0.0 differ and a NaN equals itself."""

    type: ArrayType
    data: bytes

    @staticmethod
    def of(contents: ArrayLike, dtype: DType | None = None) -> "Constant":
        array = np.asarray(contents, dtype)
        return Constant(ArrayType(array.dtype, array.shape), array.tobytes())

    @property
    def array(self) -> NDArray[Any]:
        shape = [extent for extent in self.type.shape if isinstance(extent, int)]
        return np.frombuffer(self.data, self.type.dtype).reshape(shape)

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [self.type]

    def __repr__(self) -> str:
        digest = self.type.shape and hashlib.sha256(self.data).hexdigest()[:8]
        return f"constant[{digest or self.array}]"


@dataclass(frozen=True)
class Iota(Primitive):
    """Each element is `value`, written in terms of its index `index_of(shape)` and of symbols."""

    shape: Shape
    value: Size

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [ArrayType(INT64, self.shape)]

    @property
    def reads(self) -> frozenset[Symbol]:
        return symbols_in(self.value).difference(axes_of(self.shape))

    def __repr__(self) -> str:
        return f"iota[{self.value}]"

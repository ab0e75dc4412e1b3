"""Arrays made from nothing."""

import base64
import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tenfuse.ir.dtypes import BFLOAT16, INT64, DType
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import IndexMap, axes_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Shape, Size, Symbol, symbols_in
from tenfuse.ops.numpy_source import (
    Code,
    SourceWriter,
    dtype_argument,
    dtype_source,
    elements_source,
    shape_source,
)
from tenfuse.ops.open_arrays import open_array_source
from tenfuse.ops.operation import Operation, Substitution, substitute_type
from tenfuse.runtime.archive import SMALL_CONSTANT_BYTES, bytes_of

_SAMPLED_BYTES = 256
_LISTED_ELEMENTS = 256  # A larger constant is printed as base64.


@dataclass(frozen=True, eq=False)
class Constant(Operation):
    """Fixed contents, held as bytes so that 0.0 and -0.0 differ and a NaN equals itself."""

    type: ArrayType
    data: bytes | memoryview

    @staticmethod
    def of(contents: ArrayLike, dtype: DType | None = None) -> "Constant":
        array = np.asarray(contents, dtype)
        return Constant(ArrayType(array.dtype, array.shape), array.tobytes())

    @staticmethod
    def sharing(array: NDArray[Any]) -> "Constant":
        """Like `of`, but shares a C-ordered weight's memory until `gather_weights` copies it."""
        if array.nbytes <= SMALL_CONSTANT_BYTES:
            return Constant.of(array)
        return Constant(ArrayType(array.dtype, array.shape), bytes_of(array).toreadonly())

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Constant) and self._sample == other._sample):
            return False
        whole = self.data is other.data or len(self.data) <= _SAMPLED_BYTES
        ours, theirs = (np.frombuffer(c.data, np.uint8) for c in (self, other))
        return whole or np.array_equal(ours, theirs)

    def __hash__(self) -> int:
        return hash(self._sample)

    @cached_property
    def _sample(self) -> tuple[ArrayType, bytes]:
        """The type and a few evenly spaced bytes, which tell most weights apart cheaply."""
        return self.type, bytes(self.data[:: -(-len(self.data) // _SAMPLED_BYTES) | 1])

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def array(self) -> NDArray[Any]:
        shape = [extent for extent in self.type.shape if isinstance(extent, int)]
        return np.frombuffer(self.data, self.type.dtype).reshape(shape)

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [self.type]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        array, dtype = self.array, dtype_source(self.type.dtype)
        if not array.ndim:
            return f"{dtype}({elements_source(array)})"
        if 0 < array.size <= _LISTED_ELEMENTS:
            return writer.define("constant", f"$ = np.array({elements_source(array)}, {dtype})")
        data = f"base64.b64decode({base64.b64encode(self.data)!r})"
        return writer.define(
            "constant", f"$ = np.frombuffer({data}, {dtype}).reshape({array.shape})"
        )

    def to_loose_numpy(self, writer: SourceWriter, *operands: Code) -> str | None:
        return (
            None if self.type.shape or self.type.dtype == BFLOAT16 else elements_source(self.array)
        )

    def __repr__(self) -> str:
        digest = self.type.shape and self.digest[:8]
        return f"constant[{digest or self.array}]"


@dataclass(frozen=True)
class Iota(Operation):
    """Each element is `value`, written in terms of its index `index_of(shape)` and of symbols."""

    shape: Shape
    value: Size

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [ArrayType(INT64, self.shape)]

    @property
    def reads(self) -> frozenset[Symbol]:
        return symbols_in(self.value).difference(axes_of(self.shape))

    def substitute(self, values: Substitution) -> Self:
        new = IndexMap(self.shape, (self.value,)).substitute(values)
        return replace(self, shape=new.shape, value=new.index[0])

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        value = writer.size(self.value, self.shape)
        if not self.shape:
            return f"np.int64({value})"
        if symbols_in(self.value).issuperset(axes_of(self.shape)):
            return value
        return f"np.full({shape_source(writer, self.shape)}, {value}, np.int64)"

    def to_loose_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return writer.size(self.value, self.shape)

    def __repr__(self) -> str:
        return f"iota[{self.value}]"


@dataclass(frozen=True)
class Empty(Operation):
    """An array whose elements are each replaced before they are read. Equal ones never merge."""

    type: ArrayType

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [self.type]

    def substitute(self, values: Substitution) -> Self:
        return replace(self, type=substitute_type(self.type, values))

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        if is_open(self.type.shape):
            return open_array_source(writer, self.type)
        return f"np.empty({shape_source(writer, self.type.shape)}{dtype_argument(self.type.dtype)})"

    def __repr__(self) -> str:
        return "empty"

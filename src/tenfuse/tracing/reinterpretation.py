"""Memory that is seen as another dtype than its storage has, as by `x.view(np.int64)`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ops import Bitcast, Cast, Constant, Elementwise
from tenfuse.tracing.trace import emit


class Reinterpretation(NamedTuple):
    """An element of `dtype` fills `count` words, which are neighbours on the storage's last axis.

    An index map leads to the first of them, which is the least significant.
    """

    dtype: DType
    word: DType

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.dtype.itemsize // self.word.itemsize

    def index_maps(self, first: IndexMap) -> Iterator[IndexMap]:
        yield first
        for k in range(1, self.count):
            yield IndexMap(first.shape, (*first.index[:-1], first.index[-1] + k))

    def joined(self, words: list[Value]) -> Value:
        wide = _unsigned(self.dtype)
        total, *others = (_cast(_bitcast(x, _unsigned(self.word)), wide) for x in words)
        for k, bits in enumerate(others, 1):
            total = emit(Elementwise("bitwise_or"), total, self._shifted("left_shift", bits, k))
        return _bitcast(total, self.dtype)

    def split(self, value: Value) -> list[Value]:
        bits = _bitcast(value, _unsigned(self.dtype))
        pieces = (self._shifted("right_shift", bits, k) for k in range(self.count))
        return [_bitcast(_cast(piece, _unsigned(self.word)), self.word) for piece in pieces]

    def _shifted(self, direction: str, bits: Value, words: int) -> Value:
        if not words:
            return bits
        distance = emit(Constant.of(bits.dtype.type(8 * self.word.itemsize * words)))
        return emit(Elementwise(direction), bits, distance)


def real_part(array: Any, part: str | Reinterpretation) -> Any:
    """What a fake array's `part` selects, of a real array."""
    if isinstance(part, str):
        return getattr(array, part)
    words = as_strided(array, (*array.shape, part.count), (*array.strides, array.itemsize))
    return words.view(part.dtype)[..., 0]


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _cast(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else emit(Cast(dtype), value)


def _bitcast(value: Value, dtype: DType) -> Value:
    if value.dtype == dtype or BOOL in (value.dtype, dtype):
        return _cast(value, dtype)
    return emit(Bitcast(dtype), value)

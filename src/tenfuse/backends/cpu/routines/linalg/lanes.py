"""What kernels are written with, so that one text serves a matrix or one in each lane of a vector.

The same text gives straight code on registers or loops over the stack. An index is an `int` in
code that is written out, and LLVM makes registers of an array whose every index is constant.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from tenfuse.backends.cpu.llvm import Function, Vec, type_of
from tenfuse.ir.dtypes import DType

Index: TypeAlias = int | Vec


def as_vec(function: Function, index: Index) -> Vec:
    return index if isinstance(index, Vec) else function.constant(index)


def lesser(a: Index, b: Index) -> Index:
    if isinstance(a, Vec):
        return a.intrinsic("smin", b)
    return b.intrinsic("smin", a) if isinstance(b, Vec) else min(a, b)


def is_exactly(index: Index, number: int) -> bool:
    return isinstance(index, int) and index == number


def offset_of(indices: Sequence[Index], strides: Sequence[Index]) -> Index:
    terms = [i * stride for i, stride in zip(indices, strides) if not is_exactly(stride, 0)]
    return sum(terms[1:], terms[0]) if terms else 0


def looping(function: Function, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
    """Makes the body of a Python `for` that of a native loop, unless it has just one trip."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield from range(start, stop, step)
    else:
        with function.loop(start, stop, step) as loop:
            yield loop.index


class Strided(NamedTuple):
    """An array in memory for each lane. They have one shape, and strides that count elements."""

    function: Function
    dtype: DType
    pointers: Sequence[str]
    shape: Sequence[Index]
    strides: Sequence[Index]

    def parts(self, places: Sequence[Sequence[Index]]) -> Strided:
        """Indexes the first axes. One place serves every lane, and one lane every place."""
        offsets, rank = [offset_of(place, self.strides) for place in places], len(places[0])
        pointers = [
            self.function.address(
                self.pointers[k % len(self.pointers)], offsets[k % len(offsets)], self.dtype
            )
            for k in range(max(len(offsets), len(self.pointers)))
        ]
        return self._replace(
            pointers=pointers, shape=self.shape[rank:], strides=self.strides[rank:]
        )

    @property
    def transposed(self) -> Strided:
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])

    def load(self, *indices: Index) -> Vec:
        """An index may differ from lane to lane."""
        function, pointers = self.function, self._addresses(indices)
        if len(set(pointers)) == 1:
            return function.load(pointers[0], self.dtype).splat(len(pointers))
        text, vector = "poison", type_of(self.dtype, len(pointers))
        for lane, pointer in enumerate(pointers):
            element = function.load(pointer, self.dtype)
            text = function.emit(f"insertelement {vector} {text}, {element.typed}, i64 {lane}")
        return Vec(function, text, self.dtype, len(pointers))

    def store(self, value: Vec | float, *indices: Index) -> None:
        vec = value if isinstance(value, Vec) else self.function.constant(value, self.dtype)
        for pointer, lane in {p: k for k, p in enumerate(self._addresses(indices))}.items():
            self.function.store(pointer, vec.lane(lane))

    def _addresses(self, indices: Sequence[Index]) -> Sequence[str]:
        lanes = max((i.lanes for i in indices if isinstance(i, Vec)), default=1)
        places = [[i.lane(k) if isinstance(i, Vec) else i for i in indices] for k in range(lanes)]
        return self.parts(places).pointers


class Local:
    """A number, vector or square matrix on the stack, whose elements are `Vec`s."""

    def __init__(self, like: Vec, rank: int, order: int) -> None:
        self._like = like
        self._strides = [like.lanes * order**axis for axis in reversed(range(rank))]
        nbytes = order**rank * like.lanes * like.dtype.itemsize
        self._pointer = like.function.alloca(f"[{nbytes} x i8]")

    def __getitem__(self, indices: Any) -> Vec:
        return self._like.function.load(self._address(indices), self._like.dtype, self._like.lanes)

    def __setitem__(self, indices: Any, value: Vec | float) -> None:
        stored = self._like.like(value).splat(self._like.lanes)
        self._like.function.store(self._address(indices), stored)

    def _address(self, indices: Any) -> str:
        offset = offset_of(indices if isinstance(indices, tuple) else [indices], self._strides)
        return self._like.function.address(self._pointer, offset, self._like.dtype)


class Kernel(NamedTuple):
    """The setting of a kernel, which works on `lanes` items of a batch at once."""

    function: Function
    dtype: DType
    lanes: int
    order: int  # The most rows that a matrix may have.
    is_unrolled: bool

    def span(self, start: Index, stop: Index) -> Iterator[Index]:
        if self.is_unrolled and isinstance(start, int) and isinstance(stop, int):
            return iter(range(start, stop))
        return looping(self.function, start, stop)

    def number(self, value: float, dtype: DType | None = None) -> Vec:
        return self.function.constant(value, dtype or self.dtype, self.lanes)

    def array(self, rank: int, like: Vec | None = None) -> Local:
        return Local(self.number(0) if like is None else like, rank, self.order)

    def variable(self, first: Vec) -> Local:
        """A number that loops may change. Its index is `()`."""
        variable = self.array(0, first)
        variable[()] = first
        return variable

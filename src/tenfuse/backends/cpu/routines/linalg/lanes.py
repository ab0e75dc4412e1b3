"""What kernels are written with, so that one text serves a matrix or one in each lane of a vector.

The same text gives straight code on registers or loops over the stack. An index is an `int` in
code that is written out, and LLVM makes registers of an array whose every index is constant.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from tenfuse.backends.cpu.llvm import Function, Vec, type_of
from tenfuse.backends.cpu.routines.linalg.numbers import Complex, Number, from_parts, parts_of
from tenfuse.ir.dtypes import BOOL, DType, part_dtype

Index: TypeAlias = int | Vec


def as_vec(function: Function, index: Index) -> Vec:
    return index if isinstance(index, Vec) else function.constant(index)


def lesser(a: Index, b: Index) -> Index:
    if isinstance(a, Vec):
        return a.intrinsic("smin", b)
    return b.intrinsic("smin", a) if isinstance(b, Vec) else min(a, b)


def greater(a: Index, b: Index) -> Index:
    return -lesser(-a, -b)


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

    def load(self, *indices: Index) -> Number:
        """An index may differ from lane to lane."""
        pointers, dtype = self._addresses(indices), part_dtype(self.dtype)
        parts = range(self.dtype.itemsize // dtype.itemsize)
        places = ([self.function.address(p, part, dtype) for p in pointers] for part in parts)
        return from_parts([_gathered(self.function, dtype, each) for each in places])

    def store(self, value: Number | float, *indices: Index) -> None:
        function, dtype = self.function, part_dtype(self.dtype)
        number = function.constant(value, dtype) if isinstance(value, int | float) else value
        for pointer, lane in {p: k for k, p in enumerate(self._addresses(indices))}.items():
            for part, vec in enumerate(parts_of(number)):
                function.store(function.address(pointer, part, dtype), vec.lane(lane))

    def _addresses(self, indices: Sequence[Index]) -> Sequence[str]:
        lanes = max((i.lanes for i in indices if isinstance(i, Vec)), default=1)
        places = [[i.lane(k) if isinstance(i, Vec) else i for i in indices] for k in range(lanes)]
        return self.parts(places).pointers


def _gathered(function: Function, dtype: DType, pointers: Sequence[str]) -> Vec:
    if len(set(pointers)) == 1:
        return function.load(pointers[0], dtype).splat(len(pointers))
    text, vector = "poison", type_of(dtype, len(pointers))
    for lane, pointer in enumerate(pointers):
        element = function.load(pointer, dtype)
        text = function.emit(f"insertelement {vector} {text}, {element.typed}, i64 {lane}")
    return Vec(function, text, dtype, len(pointers))


class Local:
    """A number, vector or square matrix on the stack, whose elements have the type of `like`."""

    def __init__(self, like: Number, rank: int, order: int) -> None:
        self._like = part = parts_of(like)[0]
        self._strides = [part.lanes * order**axis for axis in reversed(range(rank))]
        nbytes = order**rank * part.lanes * part.dtype.itemsize
        self._pointers = [part.function.alloca(f"[{nbytes} x i8]") for _ in parts_of(like)]

    def __getitem__(self, indices: Any) -> Number:
        like, pointers = self._like, self._addresses(indices)
        return from_parts([like.function.load(p, like.dtype, like.lanes) for p in pointers])

    def __setitem__(self, indices: Any, value: Number | float) -> None:
        """A real value has no imaginary part."""
        like, parts = self._like, list[Any]([*parts_of(value), 0])
        for pointer, part in zip(self._addresses(indices), parts):
            like.function.store(pointer, like.like(part).splat(like.lanes))

    def _addresses(self, indices: Any) -> list[str]:
        offset = offset_of(indices if isinstance(indices, tuple) else [indices], self._strides)
        return [self._like.function.address(p, offset, self._like.dtype) for p in self._pointers]


class Kernel(NamedTuple):
    """The setting of a kernel, which works on `lanes` items of a batch at once."""

    function: Function
    dtype: DType
    lanes: int
    order: int  # The most rows or columns that a matrix may have.
    is_unrolled: bool

    def span(self, start: Index, stop: Index) -> Iterator[Index]:
        if self.is_unrolled and isinstance(start, int) and isinstance(stop, int):
            return iter(range(start, stop))
        return looping(self.function, start, stop)

    def number(self, value: float, dtype: DType | None = None) -> Vec:
        """A real constant."""
        return self.function.constant(value, dtype or part_dtype(self.dtype), self.lanes)

    def zero(self, lanes: int = 1) -> Number:
        """An element, in at least so many lanes."""
        part = self.number(0).splat(max(lanes, self.lanes))
        return Complex(part, part) if self.dtype.kind == "c" else part

    def array(self, rank: int, like: Number | None = None) -> Local:
        return Local(like if like is not None else self.zero(), rank, self.order)

    def variable(self, first: Number) -> Local:
        """A number that loops may change. Its index is `()`."""
        variable = self.array(0, first)
        variable[()] = first
        return variable

    def flag(self) -> Local:
        """A variable that is true at first."""
        return self.variable(self.number(True, BOOL))

    def loaded(self, source: Strided) -> Local:
        matrix = self.array(2)
        for i in self.span(0, source.shape[0]):
            for j in self.span(0, source.shape[1]):
                matrix[i, j] = source.load(i, j)
        return matrix

    def store(self, matrix: Local, target: Strided) -> None:
        for i in self.span(0, target.shape[0]):
            for j in self.span(0, target.shape[1]):
                target.store(matrix[i, j], i, j)

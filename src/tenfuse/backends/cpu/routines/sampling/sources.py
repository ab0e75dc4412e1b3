"""The bit generators in native code. They work in place, on the library's own state."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfuse.backends.cpu.context import pointer_at
from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.backends.cpu.routines.calls import call_for, extern, outlined
from tenfuse.backends.cpu.routines.sampling.translation import Cells, converted
from tenfuse.ir.dtypes import FLOAT64, INT64, DType
from tenfuse.ops.sampling.draws import Draw, extern_name
from tenfuse.ops.sampling.source import CACHE_WORDS, Bits, Field, piece_width

_UINT32: DType = np.dtype(np.uint32)
_UINT64: DType = np.dtype(np.uint64)
# Alias scopes, which no buffer has: for what draws change, and for what they only read.
_CHANGED, _READ = -1, -2
_WORDS, _SHIFT, _TWIST = 624, 397, 0x9908B0DF
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


class NativeSource:
    """`tenfuse.ops.sampling.source.Source` for any bit generator, through NumPy's `bitgen_t`.

    A subclass keeps its state in registers from `load` until `store`.
    """

    can_peek = False

    def __init__(self, function: Function, op: Draw, record: str) -> None:
        self.function, self._record = function, record
        self.api, self.width = op.api, piece_width(op.result.dtype)
        self.cache = Cells(function.alloca(f"[{CACHE_WORDS} x i64]", 8), INT64)
        function.do(f"store [{CACHE_WORDS} x i64] zeroinitializer, ptr {self.cache.pointer}")

    def load(self) -> None:
        pass

    def store(self) -> None:
        pass

    def pointer(self, field: Field) -> str:
        function = self.function
        address = function.load(function.address(self._record, field.value, INT64), INT64, 1, _READ)
        return function.pure(f"inttoptr {address.typed} to ptr")

    @property
    def has_spare(self) -> Cells:
        return Cells(self.pointer(Field.SPARE), INT32, None, _CHANGED)

    @property
    def spare(self) -> Cells:
        return Cells(self.function.address(self.pointer(Field.SPARE), 8), FLOAT64, None, _CHANGED)

    @property
    def ziggurat(self) -> Cells:
        return Cells(self.pointer(Field.ZIGGURAT), FLOAT64, None, _READ)

    def word(self) -> Vec:
        return self._through_bitgen(2, _UINT32).convert("zext", INT64)

    def double(self) -> Vec:
        return self._through_bitgen(3, FLOAT64)

    def fill(self, out: Cells, start: Vec | int, stop: Vec) -> None:
        with self.function.loop(start, stop) as loop:
            self.function.store(
                self.function.address(out.pointer, loop.index, FLOAT64), self.double()
            )

    def _through_bitgen(self, member: int, dtype: DType) -> Vec:
        bitgen = self.pointer(Field.BITGEN)
        state, step = (pointer_at(self.function, bitgen, k) for k in (0, member))
        return call_for(dtype, self.function, step, state)

    def library(self, name: str, result: type, *arguments: Any) -> Vec:
        function = self.function
        given = [
            x.pointer if type(x) is Cells else x if type(x) is Vec else function.constant(x)
            for x in arguments
        ]
        self.store()
        callee, bitgen = extern(function, extern_name(name)), self.pointer(Field.BITGEN)
        value = call_for(np.dtype(result), function, callee, bitgen, *given)
        self.load()
        return converted(function, value, FLOAT64) if value.dtype.kind == "f" else value


class _Mt19937(NativeSource):
    def __init__(self, function: Function, op: Draw, record: str) -> None:
        super().__init__(function, op, record)
        self._key, self._cursor = self.pointer(Field.STATE), self.pointer(Field.CURSOR)
        self._position = function.alloca("i64", 8)

    def load(self) -> None:
        position = self.function.load(self._cursor, _UINT32, 1, _CHANGED)
        self.function.store(self._position, position.convert("zext", INT64))

    def store(self) -> None:
        position = self.function.load(self._position, INT64)
        self.function.store(self._cursor, position.convert("trunc", _UINT32), _CHANGED)

    def word(self) -> Vec:
        function = self.function
        with function.branch(function.load(self._position, INT64) >= _WORDS, rare=True):
            attributes = "noinline memory(argmem: readwrite)"
            outlined(function, "mt19937_twist", _twist, self._key, attributes=attributes)
            function.store(self._position, function.constant(0))
        position = function.load(self._position, INT64)
        function.store(self._position, position + 1)
        word = function.load(function.address(self._key, position, _UINT32), _UINT32, 1, _CHANGED)
        return _tempered(word).convert("zext", INT64)

    def double(self) -> Vec:
        return (self.word() >> 5 << 26 | self.word() >> 6).convert("sitofp", FLOAT64) * 2.0**-53

    def fill(self, out: Cells, start: Vec | int, stop: Vec) -> None:
        """By whole vectors, but for single draws at the end of `out` and around each twist."""
        function, lanes = self.function, self.function.target.vector_bytes // 4
        with function.repeat([converted(function, start, INT64)]) as outer:
            (done,), position = outer.values, function.load(self._position, INT64)
            count = (stop - done).intrinsic("smin", _WORDS - position >> 1) & -lanes
            with function.loop(0, count, lanes) as loop:
                first = function.address(self._key, position + 2 * loop.index, _UINT32)
                words = _tempered(function.load(first, _UINT32, 2 * lanes, _CHANGED))
                high, low = (
                    (words.shuffle(range(k, 2 * lanes, 2)) >> 5 + k).convert("sitofp", FLOAT64)
                    for k in range(2)
                )
                place = function.address(out.pointer, done + loop.index, FLOAT64)
                function.store(place, high * 2.0**-27 + low * 2.0**-53)
            count = count.intrinsic("smax", 0)
            function.store(self._position, position + 2 * count)
            outer.leave_if(done + count >= stop)
            function.store(function.address(out.pointer, done + count, FLOAT64), self.double())
            outer.values = [done + count + 1]


def _tempered(word: Vec) -> Vec:
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return word ^ word >> 18


def _twist(function: Function, key: str) -> None:
    """Makes MT19937's next 624 words, a vector at a time."""

    def renew(at: Vec, following: int, far: int, lanes: int) -> None:
        own, beside, distant = (
            function.load(function.address(key, at + offset, _UINT32), _UINT32, lanes)
            for offset in (0, following, far)
        )
        joined = own & 0x80000000 | beside & 0x7FFFFFFF
        new = distant ^ joined >> 1 ^ -(beside & 1) & _TWIST
        function.store(function.address(key, at, _UINT32), new)

    lanes, turn = function.target.vector_bytes // 4, _WORDS - _SHIFT
    for start, stop, far in ((0, turn, _SHIFT), (turn, _WORDS - 1, -turn)):
        rest = stop - (stop - start) % lanes
        with function.loop(start, rest, lanes) as loop:
            renew(loop.index, 1, far, lanes)
        if rest < stop:
            renew(function.constant(rest), 1, far, stop - rest)
    renew(function.constant(_WORDS - 1), 1 - _WORDS, -turn, 1)


class _Pcg64(NativeSource):
    can_peek = True

    def __init__(self, function: Function, op: Draw, record: str) -> None:
        super().__init__(function, op, record)
        self._home = self.pointer(Field.STATE)
        self._increment = self._wide(function.address(self._home, 16))
        self._state, self._peeked = (function.alloca("i128", 16) for _ in range(2))

    def _halves(self, pointer: str) -> list[str]:
        return [self.function.address(pointer, k, _UINT64) for k in range(2)]

    def _wide(self, pointer: str) -> str:
        """Loads 128 bits of the library's."""
        emit = self.function.emit
        halves = (self.function.load(each, _UINT64, 1, _CHANGED) for each in self._halves(pointer))
        low, high = (emit(f"zext {half.typed} to i128") for half in halves)
        return emit(f"or i128 {low}, {emit(f'shl i128 {high}, 64')}")

    def _split(self, wide: str) -> list[Vec]:
        emit = self.function.emit
        halves = wide, emit(f"lshr i128 {wide}, 64")
        return [Vec(self.function, emit(f"trunc i128 {half} to i64"), _UINT64) for half in halves]

    def _held(self, slot: str) -> str:
        return self.function.emit(f"load i128, ptr {slot}")

    def load(self) -> None:
        self.function.do(f"store i128 {self._wide(self._home)}, ptr {self._state}")

    def store(self) -> None:
        for pointer, half in zip(self._halves(self._home), self._split(self._held(self._state))):
            self.function.store(pointer, half, _CHANGED)

    def peek(self) -> Vec:
        emit = self.function.emit
        product = emit(f"mul i128 {self._held(self._state)}, {_PCG_MULTIPLIER}")
        following = emit(f"add i128 {product}, {self._increment}")
        self.function.do(f"store i128 {following}, ptr {self._peeked}")
        low, high = self._split(following)
        return (low ^ high).intrinsic("fshr", low ^ high, high >> 58).bitcast(INT64)

    def skip(self) -> None:
        self.function.do(f"store i128 {self._held(self._peeked)}, ptr {self._state}")

    def _next(self) -> Vec:
        bits = self.peek()
        self.skip()
        return bits.bitcast(_UINT64)

    def word(self) -> Vec:
        function, flag = self.function, self.pointer(Field.CURSOR)
        half = function.address(flag, 4)
        with function.branch(function.load(flag, INT32, 1, _CHANGED).ne(0)) as branch:
            function.store(flag, function.constant(0, INT32), _CHANGED)
            branch.give(function.load(half, _UINT32, 1, _CHANGED))
            branch.otherwise()
            bits = self._next()
            function.store(flag, function.constant(1, INT32), _CHANGED)
            function.store(half, (bits >> 32).convert("trunc", _UINT32), _CHANGED)
            branch.give(bits.convert("trunc", _UINT32))
        return branch.results[0].convert("zext", INT64)

    def double(self) -> Vec:
        return (self._next() >> 11).convert("sitofp", FLOAT64) * 2.0**-53


SOURCES: dict[Bits, type[NativeSource]] = {
    Bits.MT19937: _Mt19937,
    Bits.PCG64: _Pcg64,
    Bits.OTHER: NativeSource,
}

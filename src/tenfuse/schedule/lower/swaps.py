"""Swaps buffers by pointer where a loop would otherwise copy a whole array on every trip."""

from __future__ import annotations

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import index_of
from tenfuse.loopir.buffers import Buffer, Space, packed
from tenfuse.loopir.expressions import apply, literal, load
from tenfuse.loopir.statements import If, Nest, Stmt, Store, SwapBuffers
from tenfuse.schedule.nests import in_memory_order

_LEAST_BYTES = 2048  # A smaller array is copied about as fast, and then fuses with its neighbours.


def is_worth_exchanging(buffer: Buffer) -> bool:
    return buffer.nbytes >= _LEAST_BYTES and buffer.strides == packed(buffer.shape)


class Swaps:
    """Tracks whose memory each exchanged buffer has, so that arguments can get their own back."""

    def __init__(self) -> None:
        self.ever: set[Buffer] = set()
        self._tags: dict[Buffer, Buffer] = {}  # Each holds a position in this dict.

    def exchange(self, a: Buffer, b: Buffer) -> list[Stmt]:
        self.ever |= {a, b}
        tags = [self._tags.setdefault(buffer, Buffer(INT64, (), ())) for buffer in (a, b)]
        return [SwapBuffers(a, b), _swapping_contents(*tags)]

    def around(self, stmts: list[Stmt]) -> list[Stmt]:
        """`steps`, after which every argument that they exchange is back in its own memory."""
        numbers = {buffer: literal(k, INT64) for k, buffer in enumerate(self._tags)}
        naming = [Nest((), (Store(self._tags[b], (), number),)) for b, number in numbers.items()]
        restoring = [
            If(
                apply("equal", load(self._tags[other], ()), numbers[argument]),
                [_swapping_contents(argument, other), *self.exchange(argument, other)],
            )
            for argument in numbers
            for other in numbers
            if argument.space is Space.INPUT and other is not argument
            if (other.dtype, other.shape) == (argument.dtype, argument.shape)
        ]
        self._tags = {}
        return [*naming, *stmts, *restoring]


def _swapping_contents(a: Buffer, b: Buffer) -> Nest:
    index = index_of(a.shape)
    stores = Store(a, index, load(b, index)), Store(b, index, load(a, index))
    return in_memory_order(Nest(a.shape, stores))

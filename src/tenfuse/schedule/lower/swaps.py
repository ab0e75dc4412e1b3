"""Swaps buffers by pointer where a loop would otherwise copy a whole array on every trip.

    for t:                                  for t:
      map i:  new[i] = f(a[i - 1])    =>      map i:  new[i] = f(a[i - 1])
      map i:  a[i] = new[i]                   swap a, new

After the loop, an argument that ended up in another buffer's memory is moved back into its own.
"""

from __future__ import annotations

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import index_of
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import apply, literal, load
from tenfuse.loopir.statements import If, Nest, Stmt, Store, SwapBuffers
from tenfuse.schedule.nests import in_memory_order


class Swaps:
    """Tracks whose memory each swapped buffer has, so that arguments can get their own back."""

    def __init__(self) -> None:
        self.swapped: set[Buffer] = set()
        self._tags: dict[Buffer, Buffer] = {}  # A tag holds the number of the memory's first owner.

    def swap(self, a: Buffer, b: Buffer) -> list[Stmt]:
        self.swapped |= {a, b}
        tags = [self._tags.setdefault(buffer, Buffer(INT64, (), ())) for buffer in (a, b)]
        return [SwapBuffers(a, b), _swapping_contents(*tags)]

    def around(self, stmts: list[Stmt]) -> list[Stmt]:
        """`steps`, after which every argument that they swap is back in its own memory."""
        numbers = {buffer: literal(k, INT64) for k, buffer in enumerate(self._tags)}
        naming = [Nest((), (Store(self._tags[b], (), number),)) for b, number in numbers.items()]
        restoring = [
            If(
                apply("equal", load(self._tags[other], ()), numbers[argument]),
                [_swapping_contents(argument, other), *self.swap(argument, other)],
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

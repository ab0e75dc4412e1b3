"""Swaps buffers by pointer where a loop would otherwise copy a whole array on every trip.

    for t:                                  for t:
      map i:  new[i] = f(a[i - 1])    =>      map i:  new[i] = f(a[i - 1])
      map i:  a[i] = new[i]                   swap a, new

A swap waits until the nests that follow it have run, so as not to part them from those before.
After the loop, an argument that ended up in another buffer's memory is moved back into its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import index_of
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import apply, literal, load
from tenfuse.loopir.statements import If, Nest, Stmt, Store, SwapBuffers, blocks_of, buffers_of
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
        """`stmts`, after which every argument that they swap is back in its own memory."""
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
        _postpone_swaps(stmts)
        return [*naming, *stmts, *restoring]


def _postpone_swaps(stmts: list[Stmt]) -> None:
    """Moves each swap past the nests that follow it, which may then fuse with those before."""
    placed: list[Stmt] = []
    waiting: list[Stmt] = []
    partners: dict[Buffer, Buffer] = {}
    for stmt in stmts:
        if isinstance(stmt, Nest):
            placed.append(_renamed(stmt, partners))
            continue
        is_swap = isinstance(stmt, SwapBuffers) and not stmt.first.capacity
        if not (is_swap and partners.keys().isdisjoint(buffers_of(stmt))):
            placed, waiting, partners = placed + waiting, [], {}
        if is_swap:
            first, second = buffers_of(stmt)
            partners |= {first: second, second: first}
        (waiting if is_swap else placed).append(stmt)
        for block in blocks_of(stmt):
            _postpone_swaps(block)
    stmts[:] = placed + waiting


def _renamed(nest: Nest, names: Mapping[Buffer, Buffer]) -> Nest:
    if names.keys().isdisjoint(nest.accesses_to):
        return nest
    nest = nest.over(
        nest.extents, index_of(nest.extents), fetch=lambda b, index: load(names.get(b, b), index)
    )
    stores = (store._replace(buffer=names.get(store.buffer, store.buffer)) for store in nest.stores)
    return replace(nest, stores=tuple(stores))


def _swapping_contents(a: Buffer, b: Buffer) -> Nest:
    index = index_of(a.shape)
    stores = Store(a, index, load(b, index)), Store(b, index, load(a, index))
    return in_memory_order(Nest(a.shape, stores))

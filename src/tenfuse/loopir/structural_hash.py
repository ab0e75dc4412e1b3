"""Tells when two lists of statements differ only in the buffers that they are given.

A network repeats its layers, and one piece of code then serves them all.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Apply, Literal, Load, Scalar, in_order
from tenfuse.loopir.statements import For, If, Let, Nest, Stmt


def structural_hash(stmts: Sequence[Stmt]) -> Hashable:
    """Equal for statements that do the same to their buffers, taken in the order of first use."""
    return _Hasher(has_offsets=True).stmts(stmts)


def hash_of_nest(nest: Nest) -> Hashable:
    """The same, for code that is given a pointer to each buffer, wherever that lies."""
    return _Hasher(has_offsets=False).stmts([nest])


class _Hasher:
    def __init__(self, has_offsets: bool) -> None:
        self._has_offsets = has_offsets
        self._numbers: dict[object, int] = {}

    def stmts(self, stmts: Sequence[Stmt]) -> Hashable:
        return tuple(map(self._stmt, stmts))

    def _stmt(self, stmt: Stmt) -> Hashable:
        match stmt:
            case Nest():
                body = self._scalars(stmt.scalars)
                stores = tuple(
                    (self._buffer(buffer), index, self._number(value), *rest)
                    for buffer, index, value, *rest in stmt.stores
                )
                prefetch = tuple(
                    (self._buffer(buffer), address) for buffer, address in stmt.prefetch
                )
                manner = stmt.kind, stmt.along, stmt.blocked, stmt.in_bounds
                return stmt.extents, manner, body, stores, prefetch
            case Let(symbol, value):
                return symbol, self._scalars(in_order([value]))
            case For(proceed=None):
                return stmt.counter, stmt.start, stmt.stop, self.stmts(stmt.body)
            case If(condition, then, otherwise):
                return self._scalars(in_order([condition])), self.stmts(then), self.stmts(otherwise)
        return stmt  # Any other statement equals only itself.

    def _scalars(self, scalars: Sequence[Scalar]) -> Hashable:
        return tuple(
            (
                self._number(s),
                type(s).__name__,
                s.dtype,
                s.sizes,
                self._own(s),
                *map(self._number, s.operands),
            )
            for s in scalars
        )

    def _own(self, scalar: Scalar) -> Hashable:
        if isinstance(scalar, Load):
            return self._buffer(scalar.buffer)
        if isinstance(scalar, Literal):
            return scalar.data
        return scalar.function if isinstance(scalar, Apply) else None

    def _buffer(self, buffer: Buffer) -> Hashable:
        place = buffer.offset if self._has_offsets and buffer.space is Space.PRIVATE else None
        layout = buffer.dtype, buffer.shape, buffer.strides, buffer.capacity
        return (
            self._number(buffer),
            self._number(("alias scope", buffer.alias_scope)),
            place,
            layout,
        )

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))

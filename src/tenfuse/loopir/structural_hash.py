"""Tells when two lists of steps differ only in the buffers that they are given.

A network repeats its layers, and one piece of code then serves them all.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Apply, Literal, Load, Scalar, in_order
from tenfuse.loopir.statements import For, If, Let, Nest, Stmt


def outline(steps: Sequence[Stmt]) -> Hashable:
    """Equal for steps that do the same to their buffers, taken in the order of first use."""
    return _Outliner().steps(steps)


class _Outliner:
    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def steps(self, steps: Sequence[Stmt]) -> Hashable:
        return tuple(map(self._step, steps))

    def _step(self, step: Stmt) -> Hashable:
        match step:
            case Nest():
                body = self._scalars(step.scalars)
                stores = tuple(
                    (self._buffer(buffer), index, self._number(value), *rest)
                    for buffer, index, value, *rest in step.stores
                )
                prefetch = tuple(
                    (self._buffer(buffer), address) for buffer, address in step.prefetch
                )
                manner = step.kind, step.along, step.blocked, step.in_bounds
                return step.extents, manner, body, stores, prefetch
            case Let(symbol, value):
                return symbol, self._scalars(in_order([value]))
            case For(proceed=None):
                return step.counter, step.start, step.stop, self.steps(step.body)
            case If(condition, then, otherwise):
                return self._scalars(in_order([condition])), self.steps(then), self.steps(otherwise)
        return step  # Like no other.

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
        place = buffer.offset if buffer.space is Space.PRIVATE else None
        layout = buffer.dtype, buffer.shape, buffer.strides
        return self._number(buffer), self._number(("zone", buffer.alias_scope)), place, layout

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))

"""Builds nested loops whose symbols have ranges, from which loads are proved to be in bounds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tenfuse.ir.sizes import Size, Symbol, minimum
from tenfuse.loopir.expressions import Scalar, apply, holds, literal, position
from tenfuse.loopir.statements import For, If, Let, Stmt


class BlockBuilder:
    """`stmts` is the innermost open block."""

    def __init__(self) -> None:
        self.stmts: list[Stmt] = []

    def let(self, name: str, value: Size, low: Size | None, high: Size | None) -> Size:
        """`value`, with the promise that it lies from `low` to `high`."""
        return value if isinstance(value, int) else self.bind(name, position(value), low, high)

    def bind(self, name: str, value: Scalar, low: Size | None, high: Size | None) -> Size:
        """As `let`, for an int64 that no size expresses."""
        symbol = Symbol(name, low, high)
        self.stmts.append(Let(symbol, value))
        return symbol.expr

    def part(self, name: str, most: Size, left_over: Size, least: int = 1) -> Size:
        """The length of a part that is `most` long, unless less than that is `left_over`."""
        length = minimum(most, left_over)
        return self.let(name, length, least, length)

    @contextmanager
    def loop(self, name: str, start: Size, stop: Size, in_order: bool = False) -> Iterator[Size]:
        if (start, stop) == (0, 1):
            yield 0
            return
        counter, outer = Symbol(name, start, stop - 1), self.stmts
        self.stmts = []
        yield counter.expr
        outer.append(For(counter, start, stop, self.stmts, in_order=in_order))
        self.stmts = outer

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        outer, self.stmts = self.stmts, []
        yield
        outer.append(If(condition, self.stmts))
        self.stmts = outer


def or_zero(value: Scalar, condition: Size) -> Scalar:
    """Zero where `condition` is negative, since garbage past an edge could be a slow denormal."""
    return apply("where", holds(condition), value, literal(0, value.dtype))


def ceil_div(length: Size, part: Size) -> Size:
    return (length + part - 1) // part

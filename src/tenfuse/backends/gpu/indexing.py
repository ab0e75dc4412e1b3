"""Index arithmetic for a tile of points, in 32 bits wherever the ranges allow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenfuse.backends.gpu.source import Source
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import (
    Atom,
    Size,
    Symbol,
    constant_part,
    interval,
    symbols_in,
)
from tenfuse.loopir.buffers import upper_bound
from tenfuse.loopir.expressions import Datum, Scalar
from tenfuse.loopir.index_arithmetic import magnitude, may_truncate, primitive_of

_INT32_LIMIT = 2**31 - 2**16  # The margin is for a tile's last lanes, which may be past the end.


@dataclass(frozen=True)
class Side:
    """Axes that are walked as one flat range in C order, `width` points at a time.

    Each counts up to the most that its extent can be, so that launches need no run-time sizes.
    """

    axes: tuple[Axis, ...]
    width: int = 1

    @property
    def lengths(self) -> list[int]:
        return [max(upper_bound(axis.extent), 1) for axis in self.axes]

    @property
    def points(self) -> int:
        return math.prod(self.lengths)

    @property
    def tiles(self) -> int:
        return -(-self.points // self.width)

    @property
    def is_wide(self) -> bool:
        return self.points > _INT32_LIMIT

    def lanes(self, source: Source, tile: str | None, spread: str = "") -> str:
        """The flat positions of tile number `tile`. `spread` places them in two dimensions."""
        lanes = f"tl.arange(0, {self.width}){spread}"
        if tile is None or self.tiles == 1:
            return source.let(lanes)
        tile = f"tl.cast({tile}, tl.int64)" if self.is_wide else tile
        return source.let(f"{tile} * {self.width} + {lanes}")


def is_wide(size: Size) -> bool:
    return magnitude(size) > _INT32_LIMIT


def _bits(wide: bool) -> str:
    return "tl.int64" if wide else "tl.int32"


class Indexing:
    """`flats` has the variable that holds each side's flat positions."""

    def __init__(
        self, source: Source, flats: dict[Side, str], datum: Callable[[Scalar], str]
    ) -> None:
        self._source, self._flats, self._datum = source, flats, datum
        self._sizes: dict[tuple[Size, bool], str] = {}

    def size(self, size: Size, wide: bool) -> str:
        """A variable of 64 bits if `wide`, else of 32."""
        if (size, wide) not in self._sizes:
            self._sizes[size, wide] = self._converted(self._sum(size), is_wide(size), wide)
        return self._sizes[size, wide]

    def holds(self, condition: Size) -> str:
        """Whether `condition` is zero or more."""
        wide, constant = is_wide(condition), constant_part(condition)
        varying = condition - constant
        # Triton can tell that `<` is the same for neighbouring lanes, and then uses vectors.
        if not isinstance(varying, int) and varying.sorted_terms()[0][1] < 0:
            return self._source.let(f"{self.size(-varying, wide)} < {constant + 1}")
        return self._source.let(f"{self.size(varying, wide)} >= {-constant}")

    def inside(self, side: Side) -> str | None:
        """Which lanes of `side` are points of the nest."""
        ragged = side.points % side.width
        tests = [self._source.let(f"{self._flats[side]} < {side.points}")] if ragged else []
        tests += [
            self.holds(axis.extent - 1 - axis.expr)
            for axis in side.axes
            if interval(axis.extent)[0] < max(upper_bound(axis.extent), 1)
        ]
        return self._source.all_of(*tests)

    def sides_of(self, size: Size) -> list[Side]:
        symbols = symbols_in(size)
        return [side for side in self._flats if not symbols.isdisjoint(side.axes)]

    def _converted(self, name: str, was_wide: bool, wide: bool) -> str:
        return name if was_wide == wide else self._source.let(f"{name}.to({_bits(wide)})")

    def _sum(self, size: Size) -> str:
        wide, constant, let = is_wide(size), constant_part(size), self._source.let
        if isinstance(size, int):
            return let(f"tl.full((), {size}, {_bits(wide)})")
        if constant:
            return let(f"{self.size(size - constant, wide)} + {constant}")
        left = dict(size.sorted_terms())
        parts = [run for side in self._flats for run in self._runs(side, left, wide)]
        parts += [(self._atom(atom, wide), factor) for atom, factor in left.items()]
        total = None
        for name, factor in parts:
            term = name if factor == 1 else let(f"{name} * {factor}")
            total = let(f"{total} + {term}") if total else term
        assert total
        return total

    def _runs(self, side: Side, left: dict[Atom, int], wide: bool) -> list[tuple[str, int]]:
        """Takes the terms in `side`'s axes out of `left`, those that are contiguous as one."""
        lengths, runs = side.lengths, []
        stop = len(lengths)
        while stop:
            start = stop - 1
            if factor := left.pop(side.axes[start], 0):
                while start and left.get(side.axes[start - 1]) == factor * math.prod(
                    lengths[start:stop]
                ):
                    start -= 1
                    del left[side.axes[start]]
                position = self._digits(side, lengths[:start], lengths[start:stop], lengths[stop:])
                runs.append((self._converted(position, side.is_wide, wide), factor))
            stop = start
        return runs[::-1]

    def _digits(
        self, side: Side, outer: Sequence[int], own: Sequence[int], inner: Sequence[int]
    ) -> str:
        name = self._flats[side]
        if math.prod(inner) > 1:
            name = self._source.let(f"{name} // {math.prod(inner)}")
        return self._source.let(f"{name} % {math.prod(own)}") if outer else name

    def _atom(self, atom: Atom, wide: bool) -> str:
        if isinstance(atom, Symbol):
            return self._converted(self._symbol(atom), True, wide)
        own_wide = any(map(is_wide, (atom.expr, *atom.operands)))
        return self._converted(self._compound(atom, own_wide), own_wide, wide)

    def _symbol(self, symbol: Symbol) -> str:
        source = self._source
        if isinstance(symbol, Datum):
            return self._datum(symbol.scalar)
        assert not isinstance(symbol, Axis), f"{symbol.key} is not an axis of this nest"
        if symbol in source.words:
            control = source.parameter(source.control)
            return source.let(f"tl.load({control} + {source.words[symbol]})")
        return source.counters.get(symbol) or source.parameter(symbol)

    def _compound(self, atom: Atom, wide: bool) -> str:
        let, primitive = self._source.let, primitive_of(atom)
        a, b = (self.size(operand, wide) for operand in atom.operands)
        if primitive == "multiply":
            return let(f"{a} * {b}")
        if primitive in ("minimum", "maximum"):
            return let(f"tl.{primitive}({a}, {b})")
        dividend, divisor = atom.operands
        if interval(divisor)[0] < 1:
            b = let(f"tl.maximum({b}, 1)")
        may_wrap = interval(dividend)[1] >= 2**63
        if may_truncate(atom) and not may_wrap:
            return let(f"{a} {'//' if primitive == 'floor_divide' else '%'} {b}")
        # Triton's division truncates. The divisor is positive, so only the rest's sign matters.
        rest = let(f"{a} % {b}")
        if primitive == "floor_divide":
            return let(f"{a} // {b} - ({rest} < 0).to({_bits(wide)})")
        return let(f"tl.where({rest} < 0, {rest} + {b}, {rest})")

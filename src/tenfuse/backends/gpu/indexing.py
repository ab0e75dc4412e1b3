"""Index arithmetic for a tile of points, in 32 bits wherever the ranges allow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from tenfuse.backends.gpu.builder import KernelBuilder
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

# Subscripts that turn a vector of lanes down or across a tile of two dimensions.
AS_COLUMN, AS_ROW = "[:, None]", "[None, :]"


@dataclass(frozen=True)
class TileDim:
    """One dimension of a tile: axes that are flattened in C order, and taken `width` at a time.

    Each axis counts up to its extent's upper bound, so that launches need no run-time sizes.
    """

    axes: tuple[Axis, ...]
    width: int = 1

    @property
    def lengths(self) -> list[int]:
        return [max(upper_bound(axis.extent), 1) for axis in self.axes]

    @property
    def points(self) -> int:
        return prod(self.lengths)

    @property
    def tiles(self) -> int:
        return -(-self.points // self.width)

    @property
    def is_wide(self) -> bool:
        return self.points > _INT32_LIMIT

    def lanes(self, builder: KernelBuilder, tile: str | None, turn: str = "") -> str:
        """The flat positions of tile number `tile`. `turn` is `AS_COLUMN` or `AS_ROW`."""
        lanes = f"tl.arange(0, {self.width}){turn}"
        if tile is None or self.tiles == 1:
            return builder.let(lanes)
        tile = f"tl.cast({tile}, tl.int64)" if self.is_wide else tile
        return builder.let(f"{tile} * {self.width} + {lanes}")


def is_wide(size: Size) -> bool:
    """Whether computing `size` takes 64 bits."""
    return magnitude(size) > _INT32_LIMIT


def _bits(wide: bool) -> str:
    return "tl.int64" if wide else "tl.int32"


class IndexEmitter:
    """`positions` has the variable that holds each dimension's flat positions."""

    def __init__(
        self, builder: KernelBuilder, positions: dict[TileDim, str], datum: Callable[[Scalar], str]
    ) -> None:
        self._builder, self._positions, self._datum = builder, positions, datum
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
            return self._builder.let(f"{self.size(-varying, wide)} < {constant + 1}")
        return self._builder.let(f"{self.size(varying, wide)} >= {-constant}")

    def inside(self, dim: TileDim) -> str | None:
        """Which lanes of `dim` are points of the nest."""
        ragged = dim.points % dim.width
        tests = [self._builder.let(f"{self._positions[dim]} < {dim.points}")] if ragged else []
        tests += [
            self.holds(axis.extent - 1 - axis.expr)
            for axis in dim.axes
            if interval(axis.extent)[0] < max(upper_bound(axis.extent), 1)
        ]
        return self._builder.all_of(*tests)

    def dims_of(self, size: Size) -> list[TileDim]:
        symbols = symbols_in(size)
        return [dim for dim in self._positions if not symbols.isdisjoint(dim.axes)]

    def _converted(self, name: str, was_wide: bool, wide: bool) -> str:
        return name if was_wide == wide else self._builder.let(f"{name}.to({_bits(wide)})")

    def _sum(self, size: Size) -> str:
        wide, constant, let = is_wide(size), constant_part(size), self._builder.let
        if isinstance(size, int):
            return let(f"tl.full((), {size}, {_bits(wide)})")
        if constant:
            return let(f"{self.size(size - constant, wide)} + {constant}")
        left = dict(size.sorted_terms())
        parts = [run for dim in self._positions for run in self._runs(dim, left, wide)]
        parts += [(self._atom(atom, wide), factor) for atom, factor in left.items()]
        total = None
        for name, factor in parts:
            term = name if factor == 1 else let(f"{name} * {factor}")
            total = let(f"{total} + {term}") if total else term
        assert total
        return total

    def _runs(self, dim: TileDim, left: dict[Atom, int], wide: bool) -> list[tuple[str, int]]:
        """Takes the terms in `dim`'s axes out of `left`, as variables and their factors.

        Axes that are contiguous make a single term, which spares the divisions between them.
        """
        axes, lengths, runs = dim.axes, dim.lengths, []
        stop = len(axes)
        while stop:
            start = stop - 1
            if factor := left.pop(axes[start], 0):
                while start and left.get(axes[start - 1]) == factor * prod(lengths[start:stop]):
                    start -= 1
                    del left[axes[start]]
                position = self._position_in(dim, start, stop)
                runs.append((self._converted(position, dim.is_wide, wide), factor))
            stop = start
        return runs[::-1]

    def _position_in(self, dim: TileDim, start: int, stop: int) -> str:
        """The flat position along the axes of `dim` from `start` to `stop`."""
        name, inner = self._positions[dim], prod(dim.lengths[stop:])
        if inner > 1:
            name = self._builder.let(f"{name} // {inner}")
        return self._builder.let(f"{name} % {prod(dim.lengths[start:stop])}") if start else name

    def _atom(self, atom: Atom, wide: bool) -> str:
        if isinstance(atom, Symbol):
            return self._converted(self._symbol(atom), True, wide)
        own_wide = any(map(is_wide, (atom.expr, *atom.operands)))
        return self._converted(self._compound(atom, own_wide), own_wide, wide)

    def _symbol(self, symbol: Symbol) -> str:
        builder = self._builder
        if isinstance(symbol, Datum):
            return self._datum(symbol.scalar)
        assert not isinstance(symbol, Axis), f"{symbol.key} is not an axis of this nest"
        if symbol in builder.words:
            control = builder.parameter(builder.control)
            return builder.let(f"tl.load({control} + {builder.words[symbol]})")
        return builder.counters.get(symbol) or builder.parameter(symbol)

    def _compound(self, atom: Atom, wide: bool) -> str:
        let, primitive = self._builder.let, primitive_of(atom)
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

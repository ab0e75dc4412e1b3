"""Index arithmetic for a tile of points, in 32 bits wherever the ranges allow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod

from tenfuse.backends.gpu.builder import KernelBuilder
from tenfuse.ir.estimates import estimate, fits_int64
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import (
    Atom,
    Shape,
    Size,
    Symbol,
    constant_part,
    factors_of,
    interval,
    maximum,
    product,
    symbols_in,
    terms,
)
from tenfuse.loopir.expressions import Datum, Scalar, data_in
from tenfuse.loopir.index_arithmetic import magnitude, may_truncate, primitive_of

_INT32_LIMIT = 2**31 - 2**16  # The margin is for a tile's last lanes, which may be past the end.

# Subscripts that turn a vector of lanes down or across a tile of two dimensions.
AS_COLUMN, AS_ROW = "[:, None]", "[None, :]"


@dataclass(frozen=True)
class TileDim:
    """One dimension of a tile: axes that are flattened in C order, and taken `width` at a time."""

    axes: tuple[Axis, ...]
    width: int = 1

    @property
    def extents(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    @cached_property
    def length(self) -> Size:
        """The number of its points."""
        return product(maximum(extent, 0) for extent in self.extents)

    @property
    def points(self) -> int:
        """An estimate of `length`, which is at least one."""
        return prod(max(estimate(extent), 1) for extent in self.extents)

    @property
    def most_points(self) -> float:
        return prod(max(interval(extent)[1], 1) for extent in self.extents)

    @cached_property
    def tiles(self) -> Size:
        return 1 if self.most_points <= self.width else (self.length + self.width - 1) // self.width

    @property
    def is_wide(self) -> bool:
        return self.most_points > _INT32_LIMIT

    def widened(self, builder: KernelBuilder, tile: str) -> str:
        """The number of a tile, with enough bits for any of its positions."""
        return builder.let(f"tl.cast({tile}, tl.int64)") if self.is_wide else tile

    def lanes(self, builder: KernelBuilder, tile: str | None, turn: str = "") -> str:
        """The flat positions of tile number `tile`. `turn` is `AS_COLUMN` or `AS_ROW`."""
        lanes = f"tl.arange(0, {self.width}){turn}"
        if tile is None or self.tiles == 1:
            return builder.let(lanes)
        return builder.let(f"{self.widened(builder, tile)} * {self.width} + {lanes}")


def is_wide(size: Size) -> bool:
    """Whether computing `size` takes 64 bits."""
    return magnitude(size) > _INT32_LIMIT


def bits(wide: bool) -> str:
    return "tl.int64" if wide else "tl.int32"


def _moves(atom: Atom) -> bool:
    """Whether `atom` may differ between the lanes of a tile."""
    return any(isinstance(symbol, Axis | Datum) for symbol in atom.symbols)


def _take_step(left: dict[Atom, int], axis: Axis, wanted: Size | None = None) -> Size:
    """Takes the multiples of `axis` out of `left`, and returns their factor, or else zero.

    If a factor is `wanted`, any other stays where it is.
    """
    steps: dict[Atom, Size] = {}
    for atom, factor in left.items():
        if [*filter(_moves, factors_of(atom))] == [axis]:
            steps[atom] = factor * product(each.expr for each in factors_of(atom) if each != axis)
    step = sum(steps.values(), 0)
    if wanted not in (None, step):
        return 0
    for atom in steps:
        del left[atom]
    return step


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

    def operand(self, size: Size, wide: bool) -> str:
        """As `size`, but a constant stays one."""
        return str(size) if isinstance(size, int) else self.size(size, wide)

    def holds(self, condition: Size) -> str:
        """Whether `condition` is zero or more."""
        wide, let = is_wide(condition), self._builder.let
        moving = sum((atom.expr * k for atom, k in terms(condition).items() if _moves(atom)), 0)
        # An index from data stays whole, since the address that it tests has the same sum.
        is_whole = moving == 0 or data_in(condition)
        varying = condition - constant_part(condition) if is_whole else moving
        rest = condition - varying
        # Triton can tell that `<` is the same for neighbouring lanes, and then uses vectors.
        if not isinstance(varying, int) and varying.sorted_terms()[0][1] < 0:
            return let(f"{self.size(-varying, wide)} < {self.operand(rest + 1, wide)}")
        return let(f"{self.size(varying, wide)} >= {self.operand(-rest, wide)}")

    def inside(self, dim: TileDim) -> str | None:
        """Which lanes of `dim` are points of the nest."""
        if dim.tiles * dim.width == dim.length:
            return None
        length = self.operand(dim.length, dim.is_wide)
        return self._builder.let(f"{self._positions[dim]} < {length}")

    def dims_of(self, *sizes: Size) -> list[TileDim]:
        symbols = symbols_in(*sizes)
        return [dim for dim in self._positions if not symbols.isdisjoint(dim.axes)]

    def _converted(self, name: str, was_wide: bool, wide: bool) -> str:
        return name if was_wide == wide else self._builder.let(f"{name}.to({bits(wide)})")

    def _sum(self, size: Size) -> str:
        wide, constant, let = is_wide(size), constant_part(size), self._builder.let
        if isinstance(size, int):
            return let(f"tl.full((), {size}, {bits(wide)})")
        if constant:
            return let(f"{self.size(size - constant, wide)} + {constant}")
        left = dict(size.sorted_terms())
        parts = [run for dim in self._positions for run in self._runs(dim, left, wide)]
        parts += [(self._atom(atom, wide), factor) for atom, factor in left.items()]
        total = None
        for name, factor in parts:
            term = name if factor == 1 else let(f"{name} * {self.operand(factor, wide)}")
            total = let(f"{total} + {term}") if total else term
        assert total
        return total

    def _runs(self, dim: TileDim, left: dict[Atom, int], wide: bool) -> list[tuple[str, Size]]:
        """Takes the terms in `dim`'s axes out of `left`, as variables and their factors.

        Axes that are contiguous make a single term, which spares the divisions between them.
        """
        axes, runs = dim.axes, []
        stop = len(axes)
        while stop:
            start = stop - 1
            if (step := _take_step(left, axes[start])) != 0:
                while start:
                    contiguous = step * product(dim.extents[start:stop])
                    if _take_step(left, axes[start - 1], contiguous) == 0:
                        break
                    start -= 1
                position = self._position_in(dim, start, stop)
                runs.append((self._converted(position, dim.is_wide, wide), step))
            stop = start
        return runs[::-1]

    def _position_in(self, dim: TileDim, start: int, stop: int) -> str:
        """The flat position along the axes of `dim` from `start` to `stop`."""

        def divisor(extents: Shape) -> str:
            return self.operand(product(maximum(extent, 1) for extent in extents), dim.is_wide)

        name, let = self._positions[dim], self._builder.let
        if (inner := divisor(dim.extents[stop:])) != "1":
            name = let(f"{name} // {inner}")
        return let(f"{name} % {divisor(dim.extents[start:stop])}") if start else name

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
        if may_truncate(atom) and fits_int64(dividend):
            return let(f"{a} {'//' if primitive == 'floor_divide' else '%'} {b}")
        # Triton's division truncates. The divisor is positive, so only the rest's sign matters.
        rest = let(f"{a} % {b}")
        if primitive == "floor_divide":
            return let(f"{a} // {b} - ({rest} < 0).to({bits(wide)})")
        return let(f"tl.where({rest} < 0, {rest} + {b}, {rest})")

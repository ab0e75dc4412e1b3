"""A nest's expressions, loads and stores, for one tile of its points."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tenfuse.backends.gpu.atomics import float32_adder
from tenfuse.backends.gpu.elementwise import apply, cast
from tenfuse.backends.gpu.indexing import Indexing, Side, is_wide
from tenfuse.backends.gpu.source import Source
from tenfuse.backends.gpu.values import Tile
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT32
from tenfuse.ir.sizes import Size, constant_part, interval
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Holds, Literal, Load, Position, Scalar, in_order
from tenfuse.loopir.statements import Store

JOINED_WIDTHS = (4, 2)


class Write(NamedTuple):
    """A store whose value and mask have been computed."""

    buffer: Buffer
    address: Size
    value: Tile
    mask: str | None


class Body:
    """`flats` has the variable that holds each side's flat positions."""

    def __init__(self, source: Source, flats: dict[Side, str]) -> None:
        self.source, self._sides = source, list(flats)
        self.indexing = Indexing(source, flats, lambda scalar: self.value(scalar).name)
        self._values: dict[Scalar, Tile] = {}
        self._read: set[Buffer] = set()

    def value(self, root: Scalar) -> Tile:
        if root not in self._values:
            for scalar in in_order([root], self._values):
                self._values[scalar] = Tile(self.source, self._compute(scalar), scalar.dtype)
        return self._values[root]

    def give(self, scalar: Scalar, value: Tile) -> None:
        self._values[scalar] = value

    def operand(self, factor: Scalar, guards: Sequence[Size], shape: tuple[int, int]) -> str:
        """A tile to multiply, with zeros in the lanes that do not count.

        A load gets them from its mask, padding included, and so can go straight to shared memory.
        """
        counts, inner, source = self.counts(guards, self._sides), factor, self.source
        while padded := _unpadded(inner):
            counts, inner = source.all_of(counts, self.value(padded[0]).name), padded[1]
        is_bits = factor.dtype == BFLOAT16
        if isinstance(inner, Load) and not inner.operands:
            self._read.add(inner.buffer)
            pointer = self._pointer(inner.buffer, inner.buffer.address(inner.index))
            if is_bits:
                pointer = source.let(f"{pointer}.to(tl.pointer_type(tl.bfloat16))")
            mask = f", {self.spread(counts, shape)}, 0.0" if counts else ""
            return source.let(f"tl.load({self.spread(pointer, shape)}{mask})")
        value = self.value(inner)
        if counts:
            value = value.new(counts, BOOL).select(value, value.like(0))
        name = self.spread(value.name, shape)
        return f"{name}.to(tl.bfloat16, bitcast=True)" if is_bits else name

    def counts(self, guards: Sequence[Size], sides: Sequence[Side]) -> str | None:
        """Which lanes are inside `sides` and pass `guards`."""
        inside = map(self.indexing.inside, sides)
        return self.source.all_of(*inside, *map(self.indexing.holds, guards))

    def write(self, store: Store, value: Tile, guards: Sequence[Size] = ()) -> Write:
        address = store.buffer.address(store.index)
        mask = self.counts(guards, self._sides)
        if math.isinf(interval(address)[1] - interval(address)[0]):  # It comes from data.
            mask = self.source.all_of(mask, self._in_span(store.buffer, address))
        self._pointer(store.buffer, address)  # Whatever this loads must come before any store.
        return Write(store.buffer, address, value, mask)

    def store(self, writes: Sequence[Write], shape: tuple[int, ...]) -> None:
        # Triton may give the load and the store of one element to different threads.
        if any(write.buffer in self._read for write in writes):
            self.source.barrier()
        neighbours: defaultdict[tuple[Buffer, Size], dict[int, Write]] = defaultdict(dict)
        for write in writes:
            offset = constant_part(write.address)
            group = neighbours[write.buffer, write.address - offset]
            group[offset] = self._overlaid(group[offset], write) if offset in group else write
        for group in neighbours.values():
            while group:
                first, widths = min(group), JOINED_WIDTHS if len(shape) == 1 else ()
                width = next((w for w in widths if all(first + k in group for k in range(w))), 1)
                self._store_row([group.pop(first + k) for k in range(width)], shape)

    def update_atomically(self, operation: str, write: Write, shape: tuple[int, ...]) -> None:
        pointer = self.spread(self._pointer(write.buffer, write.address), shape)
        value = self.spread(write.value.name, shape)
        mask = self.spread(write.mask or self.source.literal(True, BOOL), shape)
        if write.buffer.dtype == FLOAT32:
            add, first = float32_adder(self.source, len(shape)), self._pointer(write.buffer, 0)
            self.source.line(f"{add}({self.spread(first, shape)}, {pointer}, {value}, {mask})")
        else:
            self.source.line(f'tl.atomic_{operation}({pointer}, {value}, {mask}, sem="relaxed")')

    def spread(self, name: str, shape: tuple[int, ...]) -> str:
        return self.source.let(f"tl.broadcast_to({name}, {shape})") if shape else name

    def _compute(self, scalar: Scalar) -> str:
        if isinstance(scalar, Literal):
            return self.source.literal(scalar.value, scalar.dtype)
        if isinstance(scalar, Position):
            return self.indexing.size(scalar.sizes[0], wide=True)
        if isinstance(scalar, Holds):
            return self.indexing.holds(scalar.sizes[0])
        if isinstance(scalar, Load):
            return self._load(scalar.buffer, scalar.buffer.address(scalar.index))
        assert isinstance(scalar, Apply)
        operands = [self._values[operand] for operand in scalar.operands]
        if scalar.function == "cast":
            return cast(operands[0], scalar.dtype).name
        if scalar.function == "bitcast":
            return operands[0].bitcast(scalar.dtype).name
        return apply(scalar.function, *operands).name

    def _load(self, buffer: Buffer, address: Size) -> str:
        """Gives zero for a lane outside the buffer, or outside a side that the address follows."""
        self._read.add(buffer)
        inside = self.counts((), self.indexing.sides_of(address))
        mask = self.source.all_of(inside, self._in_span(buffer, address))
        pointer = self._pointer(buffer, address)
        loaded = f"tl.load({pointer}, {mask}, 0)" if mask else f"tl.load({pointer})"
        return self.source.let(f"{loaded} != 0" if buffer.dtype == BOOL else loaded)

    def _in_span(self, buffer: Buffer, address: Size) -> str | None:
        (low, high), (least, most) = buffer.span, interval(address)
        may_wrap = most - least > 2**62
        tests = [address - low] * (least < low or may_wrap)
        return self.counts(tests + [high - address] * (most > high or may_wrap), ())

    def _pointer(self, buffer: Buffer, address: Size) -> str:
        """The constant is added last, so that it becomes part of the instruction."""
        pointer, offset = self.source.parameter(buffer), constant_part(address)
        if not isinstance(varying := address - offset, int):
            pointer = self.source.let(
                f"{pointer} + {self.indexing.size(varying, is_wide(varying))}"
            )
        if abs(offset) >= 2**31:
            return self.source.let(f"{pointer} + {self.indexing.size(offset, wide=True)}")
        return self.source.let(f"{pointer} + {offset}") if offset else pointer

    def _overlaid(self, earlier: Write, later: Write) -> Write:
        if later.mask is None:
            return later
        value = Tile(self.source, later.mask, BOOL).select(later.value, earlier.value)
        mask = earlier.mask and self.source.let(f"{earlier.mask} | {later.mask}")
        return later._replace(value=value, mask=mask)

    def _store_row(self, row: Sequence[Write], shape: tuple[int, ...]) -> None:
        """Stores to consecutive addresses as one, so that a warp fills whole sectors of memory."""
        source, first = self.source, row[0]
        pointer = self.spread(self._pointer(first.buffer, first.address), shape)
        values = [f"{w.value}.to(tl.int8)" if w.value.dtype == BOOL else w.value.name for w in row]
        value, mask = values[0], first.mask
        if len(row) > 1:
            pointer = f"{pointer}[:, None] + tl.arange(0, {len(row)})[None, :]"
            value = self._joined(values, shape)
            if any(write.mask != mask for write in row):
                mask = self._joined([w.mask or source.literal(True, BOOL) for w in row], shape)
            elif mask:
                mask = f"{self.spread(mask, shape)}[:, None]"
        source.line(f"tl.store({pointer}, {value}, {mask})")

    def _joined(self, columns: Sequence[str], shape: tuple[int, ...]) -> str:
        def join(part: Sequence[str]) -> str:
            if len(part) == 1:
                return self.spread(part[0], shape)
            return f"tl.join({join(part[::2])}, {join(part[1::2])})"

        return self.source.let(f"tl.reshape({join(columns)}, {(*shape, len(columns))})")


def _unpadded(scalar: Scalar) -> tuple[Scalar, Scalar] | None:
    """A condition and a value, if `scalar` is that value where the condition holds, and else 0."""
    if not (isinstance(scalar, Apply) and scalar.function == "where"):
        return None
    condition, value, other = scalar.operands
    return (condition, value) if isinstance(other, Literal) and not any(other.data) else None

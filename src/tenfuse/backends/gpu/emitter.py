"""A nest's expressions, loads and stores, for one tile of its points."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tenfuse.backends.gpu.atomics import float32_adder
from tenfuse.backends.gpu.builder import KernelBuilder
from tenfuse.backends.gpu.elementwise import apply, cast
from tenfuse.backends.gpu.indexing import AS_COLUMN, AS_ROW, IndexEmitter, TileDim, is_wide
from tenfuse.backends.gpu.values import TritonValue
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT32
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import Size, constant_part, interval, product, provably_le
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Holds, Literal, Load, Position, Scalar, in_order
from tenfuse.loopir.statements import Store


class PendingStore(NamedTuple):
    """A store whose value and mask have been computed."""

    buffer: Buffer
    address: Size
    value: TritonValue
    mask: str | None


class TileEmitter:
    """`positions` has the variable that holds each dimension's flat positions."""

    def __init__(self, builder: KernelBuilder, positions: dict[TileDim, str]) -> None:
        self.builder, self._dims = builder, list(positions)
        self.indexing = IndexEmitter(builder, positions, lambda scalar: self.value(scalar).name)
        self._values: dict[Scalar, TritonValue] = {}
        self._read: set[Buffer] = set()

    def value(self, root: Scalar) -> TritonValue:
        if root not in self._values:
            for scalar in in_order([root], self._values):
                self._values[scalar] = TritonValue(
                    self.builder, self._compute(scalar), scalar.dtype
                )
        return self._values[root]

    def bind(self, scalar: Scalar, value: TritonValue) -> None:
        """Makes `value` stand for `scalar`, which is then not computed."""
        self._values[scalar] = value

    def dot_operand(self, factor: Scalar, guards: Sequence[Size], shape: tuple[int, int]) -> str:
        """A tile to multiply, with zeros in the lanes that do not count.

        A load gets them from its mask, padding included, and so can go straight to shared memory.
        """
        mask, inner, builder = self.mask(guards, self._dims), factor, self.builder
        while padded := _unpadded(inner):
            mask, inner = builder.all_of(mask, self.value(padded[0]).name), padded[1]
        is_bits = factor.dtype == BFLOAT16
        if isinstance(inner, Load) and not inner.operands:
            self._read.add(inner.buffer)
            pointer = self._pointer(inner.buffer, inner.buffer.address(inner.index))
            if is_bits:
                pointer = builder.let(f"{pointer}.to(tl.pointer_type(tl.bfloat16))")
            masking = f", {self.broadcast(mask, shape)}, 0.0" if mask else ""
            return builder.let(f"tl.load({self.broadcast(pointer, shape)}{masking})")
        value = self.value(inner)
        if mask:
            value = value.new(mask, BOOL).select(value, value.like(0))
        name = self.broadcast(value.name, shape)
        return f"{name}.to(tl.bfloat16, bitcast=True)" if is_bits else name

    def mask(self, guards: Sequence[Size], dims: Sequence[TileDim]) -> str | None:
        """Which lanes are inside `dims` and pass `guards`."""
        inside = map(self.indexing.inside, dims)
        return self.builder.all_of(*inside, *map(self.indexing.holds, guards))

    def evaluate(self, store: Store) -> PendingStore:
        return self.pending(store, self.value(store.value), store.guards)

    def pending(
        self, store: Store, value: TritonValue, guards: Sequence[Size] = ()
    ) -> PendingStore:
        """`value` on its way to the place of `store`."""
        address = store.buffer.address(store.index)
        mask = self.mask(guards, self._dims)
        comes_from_data = math.isinf(interval(address)[1] - interval(address)[0])
        if comes_from_data:
            mask = self.builder.all_of(mask, self._in_span(store.buffer, address))
        self._pointer(store.buffer, address)  # Whatever this loads must come before any store.
        return PendingStore(store.buffer, address, value, mask)

    def store(
        self, writes: Sequence[PendingStore], shape: tuple[int, ...], max_joined: int = 1
    ) -> None:
        """Up to `max_joined` stores to consecutive addresses become one, in a flat tile."""
        # Triton may give the load and the store of one element to different threads.
        if any(write.buffer in self._read for write in writes):
            self.builder.barrier()
        neighbours: defaultdict[tuple[Buffer, Size], dict[int, PendingStore]] = defaultdict(dict)
        for write in writes:
            offset = constant_part(write.address)
            group = neighbours[write.buffer, write.address - offset]
            group[offset] = self._overlaid(group[offset], write) if offset in group else write
        for group in neighbours.values():
            while group:
                first, width = min(group), 1
                longest = max_joined if len(shape) == 1 else 1
                while 2 * width <= longest and all(first + k in group for k in range(2 * width)):
                    width *= 2
                self._store_row([group.pop(first + k) for k in range(width)], shape)

    def update_atomically(
        self, operation: str, write: PendingStore, shape: tuple[int, ...]
    ) -> None:
        pointer = self.broadcast(self._pointer(write.buffer, write.address), shape)
        value = self.broadcast(write.value.name, shape)
        mask = self.broadcast(write.mask or self.builder.literal(True, BOOL), shape)
        if write.buffer.dtype == FLOAT32:
            add, first = float32_adder(self.builder, len(shape)), self._pointer(write.buffer, 0)
            self.builder.line(f"{add}({self.broadcast(first, shape)}, {pointer}, {value}, {mask})")
        else:
            self.builder.line(f'tl.atomic_{operation}({pointer}, {value}, {mask}, sem="relaxed")')

    def broadcast(self, name: str, shape: tuple[int, ...]) -> str:
        return self.builder.let(f"tl.broadcast_to({name}, {shape})") if shape else name

    def _compute(self, scalar: Scalar) -> str:
        if isinstance(scalar, Literal):
            return self.builder.literal(scalar.value, scalar.dtype)
        if isinstance(scalar, Position):
            return self.indexing.size(scalar.sizes[0], wide=True)
        if isinstance(scalar, Holds):
            return self.indexing.holds(scalar.sizes[0])
        if isinstance(scalar, Load):
            return self._load(scalar.buffer, scalar.index)
        assert isinstance(scalar, Apply)
        operands = [self._values[operand] for operand in scalar.operands]
        if scalar.function == "cast":
            return cast(operands[0], scalar.dtype).name
        if scalar.function == "bitcast":
            return operands[0].bitcast(scalar.dtype).name
        return apply(scalar.function, *operands).name

    def _load(self, buffer: Buffer, index: Index) -> str:
        """Gives zero for a lane outside the buffer, or past the end of an axis of the address."""
        self._read.add(buffer)
        address = buffer.address(index)
        if buffer.symbols and is_inside(buffer, index):
            mask = self.mask((), self.indexing.dims_of(*index))
        else:
            inside = self.mask((), self.indexing.dims_of(address))
            mask = self.builder.all_of(inside, self._in_span(buffer, address))
        pointer = self._pointer(buffer, address)
        loaded = f"tl.load({pointer}, {mask}, 0)" if mask else f"tl.load({pointer})"
        return self.builder.let(f"{loaded} != 0" if buffer.dtype == BOOL else loaded)

    def _in_span(self, buffer: Buffer, address: Size) -> str | None:
        """Which lanes of `address` are inside `buffer`, unless its range shows that all are."""
        (low, high), (least, most) = buffer.span, interval(address)
        may_wrap = most - least > 2**62
        tests = [address - low] if least < interval(low)[1] or may_wrap else []
        tests += [high - address] if most > interval(high)[0] or may_wrap else []
        # An array with strides of its own has a span even in a run in which it has no elements.
        if buffer.symbols and not buffer.capacity and buffer.length != product(buffer.shape):
            tests += [extent - 1 for extent in buffer.shape if not provably_le(1, extent)]
        return self.mask(tests, ())

    def _pointer(self, buffer: Buffer, address: Size) -> str:
        """The constant is added last, so that it becomes part of the instruction."""
        pointer, offset = self.builder.parameter(buffer), constant_part(address)
        if not isinstance(varying := address - offset, int):
            pointer = self.builder.let(
                f"{pointer} + {self.indexing.size(varying, is_wide(varying))}"
            )
        if abs(offset) >= 2**31:
            return self.builder.let(f"{pointer} + {self.indexing.size(offset, wide=True)}")
        return self.builder.let(f"{pointer} + {offset}") if offset else pointer

    def _overlaid(self, earlier: PendingStore, later: PendingStore) -> PendingStore:
        """Two stores to one address as a single one, in which the later wins."""
        if later.mask is None:
            return later
        value = TritonValue(self.builder, later.mask, BOOL).select(later.value, earlier.value)
        mask = earlier.mask and self.builder.let(f"{earlier.mask} | {later.mask}")
        return later._replace(value=value, mask=mask)

    def _store_row(self, row: Sequence[PendingStore], shape: tuple[int, ...]) -> None:
        """Stores to consecutive addresses as one, so that a warp fills whole sectors of memory."""
        builder, first = self.builder, row[0]
        pointer = self.broadcast(self._pointer(first.buffer, first.address), shape)
        values = [f"{w.value}.to(tl.int8)" if w.value.dtype == BOOL else w.value.name for w in row]
        value, mask = values[0], first.mask
        if len(row) > 1:
            pointer = f"{pointer}{AS_COLUMN} + tl.arange(0, {len(row)}){AS_ROW}"
            value = self._joined(values, shape)
            if any(write.mask != mask for write in row):
                mask = self._joined([w.mask or builder.literal(True, BOOL) for w in row], shape)
            elif mask:
                mask = f"{self.broadcast(mask, shape)}{AS_COLUMN}"
        builder.line(f"tl.store({pointer}, {value}, {mask})")

    def _joined(self, columns: Sequence[str], shape: tuple[int, ...]) -> str:
        def join(part: Sequence[str]) -> str:
            if len(part) == 1:
                return self.broadcast(part[0], shape)
            return f"tl.join({join(part[::2])}, {join(part[1::2])})"

        return self.builder.let(f"tl.reshape({join(columns)}, {(*shape, len(columns))})")


def is_inside(buffer: Buffer, index: Index) -> bool:
    """Whether `index` is provably inside `buffer`, along each of its axes."""
    edges = (edge for at, n in zip(index, buffer.shape) for edge in (at, n - 1 - at))
    return not buffer.capacity and all(provably_le(0, edge) for edge in edges)


def _unpadded(scalar: Scalar) -> tuple[Scalar, Scalar] | None:
    """A condition and a value, if `scalar` is that value where the condition holds, and else 0."""
    if not (isinstance(scalar, Apply) and scalar.function == "where"):
        return None
    condition, value, other = scalar.operands
    return (condition, value) if isinstance(other, Literal) and not any(other.data) else None

"""Loads and stores of a vector of elements, as the fewest whole-vector moves.

A load never leaves the span of its buffer, and a store touches only the elements that it sets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tenfuse.backends.cpu import elementwise
from tenfuse.backends.cpu.integers import Integers, is_certain, narrowest
from tenfuse.backends.cpu.llvm import UINT8, Vec, concatenate, suffix_of, type_of
from tenfuse.backends.cpu.masks import is_emulated, masked_load, masked_store, store_runs
from tenfuse.backends.cpu.transposing import transposed
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.fixed import MAX_SHUFFLED_STRIDE
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import (
    Size,
    Symbol,
    constant_part,
    interval,
    provably_le,
    slope,
    substitute,
    symbolic_slope,
    symbols_in,
)
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Datum


class VectorWrite(NamedTuple):
    """`value` goes to `address` in the lanes of `mask`; with no mask, in all."""

    address: Size
    value: Vec
    mask: Vec | None


class _LaneRun(NamedTuple):
    """Lane `k` is at `start + k * step`, for the lanes of `mask`."""

    start: Vec
    step: int
    mask: Vec | None = None


def limits(buffer: Buffer, index: Index) -> list[Size]:
    """The conditions for the element `index` to be inside `buffer`."""
    address, (low, high) = buffer.address(index), buffer.span
    edges = [address - low, high - address]
    if buffer.symbols and not buffer.capacity:
        # The flat address has products of sizes, about which less can be proved.
        sides = [(at, n - 1 - at) for at, n in zip(index, buffer.shape)]
        sides = [
            pair[::-1] if provably_le(s, -1) else pair for pair, s in zip(sides, buffer.strides)
        ]
        return [edge for k, edge in enumerate(edges) if not all(is_certain(s[k]) for s in sides)]
    return edges


def both(a: Vec | None, b: Vec | None) -> Vec | None:
    """The lanes of two masks, where None stands for all lanes."""
    return b if a is None else a if b is None else a & b


class BufferAccess:
    """One buffer, seen from one place in a function."""

    def __init__(
        self,
        integers: Integers,
        costs: CpuCostModel,
        buffer: Buffer,
        pointer: str,
        is_nontemporal: bool,
    ) -> None:
        self.integers, self.buffer, self.pointer = integers, buffer, pointer
        self.costs, self.is_nontemporal = costs, is_nontemporal
        self.function, self.lanes = integers.function, integers.lanes.count
        self.alias_scope = buffer.alias_scope
        self.dtype = UINT8 if buffer.dtype == BOOL else buffer.dtype

    def load(self, index: Index) -> Vec:
        if self.buffer.is_empty:
            return self.function.constant(0, self.buffer.dtype)
        address, integers = self.buffer.address(index), self.integers
        edges = [] if integers.in_bounds else limits(self.buffer, index)
        inside = all(map(integers.knows, edges))
        whole = inside and integers.lanes.on_axis is None
        if self.integers.is_uniform(address):
            loaded = self._load_one(self.integers.first(address), inside)
        elif runs := self._runs(address):
            is_one = len(runs) == 1
            loaded = self._load_run(runs[0], inside and is_one, address, edges if is_one else ())
            for run in runs[1:]:
                assert run.mask is not None
                loaded = run.mask.select(self._load_run(run, False, address), loaded)
        elif whole and (addresses := self._evenly_spaced(address)):
            loaded = concatenate([self._load_one(each, True) for each in addresses])
        else:
            loaded = self._gather(self.integers.each(address, narrowest(address)), whole)
        return loaded.ne(0) if self.buffer.dtype == BOOL else loaded

    def load_neighbours(self, indices: Sequence[Index]) -> list[Vec] | None:
        """Loads elements that lie side by side in each lane, if no lane needs a mask."""
        integers, width = self.integers, len(indices)
        edges = (edge for index in indices for edge in limits(self.buffer, index))
        inside = integers.in_bounds or all(map(integers.knows, edges))
        if not inside or integers.lanes.on_axis is not None or self.lanes % width:
            return None
        if not (addresses := self._evenly_spaced(self.buffer.address(indices[0]))):
            return None
        runs = [
            self.function.load(self._at(at), self.dtype, width, self.alias_scope)
            for at in addresses
        ]
        return [each.ne(0) if self.buffer.dtype == BOOL else each for each in transposed(runs)]

    def store(self, writes: Sequence[VectorWrite]) -> None:
        """Makes the writes, which all have the same effect as if made in order."""
        if self.buffer.dtype == BOOL:
            writes = [w._replace(value=w.value.convert("zext", UINT8)) for w in writes]
        if self.lanes == 1:
            for address, value, mask in writes:
                self._store_one(self.integers.first(address), value, mask)
            return
        for group in self._interleaved(writes):
            lowest = group[0].address
            runs = self._runs(lowest)
            # Gaps between the lanes need a mask.
            is_dear = is_emulated(self.function, self.dtype, self.lanes)
            longest = len(group) if is_dear else MAX_SHUFFLED_STRIDE
            if not runs or not all(0 < abs(run.step) <= longest for run in runs):
                for write in group:
                    self._scatter(write)
                continue
            for run, following in zip(runs, [*runs[1:], None]):
                ended = None if following is None or following.mask is None else ~following.mask
                own = both(run.mask, ended)
                parts = {
                    constant_part(write.address - lowest): (write.value, both(write.mask, own))
                    for write in group
                }
                self._store_run(run, parts)

    def prefetch_stream(self, address: Size, step: int) -> None:
        """Asks for the cache lines that a stream, now at `address`, will reach before long."""
        nbytes = abs(step) * self.lanes * self.dtype.itemsize
        caches = self.costs.caches
        distance = max(caches.prefetch_bytes, caches.prefetch_vectors * nbytes)
        for offset in range(distance, distance + nbytes, self.costs.cpu.line_bytes):
            self.prefetch(address, offset if step > 0 else -offset, cache=1)

    def prefetch(self, address: Size, offset: int = 0, cache: int = 2) -> None:
        """Asks for the line `offset` bytes past `address` to be brought to that level of cache."""
        function = self.function
        function.module.declare("llvm.prefetch.p0", "void", ["ptr", "i32", "i32", "i32"])
        line = function.address(self._at(self.integers.first(address)), offset)
        function.do(f"call void @llvm.prefetch.p0(ptr {line}, i32 0, i32 {4 - cache}, i32 1)")

    def _runs(self, address: Size) -> list[_LaneRun] | None:
        """`address` as evenly spaced lanes: one run, or one from each row's start onwards."""
        integers, symbol, pitch = self.integers, *self._lane_axis()
        data = [s.expr for s in symbols_in(address) if isinstance(s, Datum)]
        if not all(map(integers.is_uniform, data)):
            return None
        if (step := slope(address, symbol)) is not None:
            return [_LaneRun(integers.first(address), step)]
        if pitch is None:
            return None
        row, column = Symbol("row", 0), Symbol("column", 0, pitch - 1)
        address = substitute(address, {symbol: row.expr * pitch + column.expr})
        if (step := slope(address, column)) is None:
            return None
        rows, columns = integers.first(symbol.expr // pitch), integers.first(symbol.expr % pitch)
        runs = []
        for later, mask in enumerate([None, *integers.past_row_ends()]):
            start = integers.with_bound(row, rows + later).first(address - column.expr * step)
            runs.append(_LaneRun(start + (columns - later * pitch) * step, step, mask))
        return runs

    def _evenly_spaced(self, address: Size) -> list[Vec] | None:
        """Each lane's address, if they lie a run-time stride apart."""
        integers, (symbol, _) = self.integers, self._lane_axis()
        step = symbolic_slope(address, symbol)
        data = (s.expr for s in symbols_in(address) if isinstance(s, Datum))
        if step is None or not all(map(integers.is_uniform, data)):
            return None
        return [
            *accumulate([integers.first(step)] * (self.lanes - 1), initial=integers.first(address))
        ]

    def _lane_axis(self) -> tuple[Symbol, int | None]:
        lanes = self.integers.lanes
        assert lanes.symbol
        return lanes.symbol, lanes.pitch

    def _at(self, address: Vec) -> str:
        return self.function.address(self.pointer, address, self.dtype)

    def _within(self, addresses: Vec, before: int = 0) -> Vec:
        """Whether each address is in the buffer, or at most `before` elements short of it."""
        low, length = self.buffer.span[0] - before, self.buffer.length + before
        distances = addresses if low == 0 else addresses - self._narrowed(low, addresses)
        return distances.binary("icmp ult", self._narrowed(length, addresses))

    def _narrowed(self, size: Size, like: Vec) -> Vec:
        if isinstance(size, int):
            return like.like(size)
        return elementwise.cast(self.integers.first(size), like.dtype)

    def _run_within(self, start: Vec, addresses: Callable[[], Vec]) -> Vec:
        """Whether each lane is in the buffer, of a whole vector at `start`."""
        if not self.buffer.symbols:
            return self._within(addresses())
        low, high = map(self.integers.first, self.buffer.span)
        return self.integers.is_at_least(1, low - start) & self.integers.is_at_least(
            -1, start - high
        )

    def _inside(self, addresses: Vec) -> str:
        """Pointers to the addresses in the buffer, and to a harmless place for others."""
        function, within = self.function, self._within(addresses)
        if provably_le(1, self.buffer.length):
            return self._at(
                within.select(addresses, self._narrowed(self.buffer.span[0], addresses))
            )
        zero = function.module.constant(np.zeros(1, np.int64))
        type_ = "ptr" if addresses.lanes == 1 else f"<{addresses.lanes} x ptr>"
        harmless = zero if addresses.lanes == 1 else f"splat (ptr {zero})"
        choices = f"{type_} {self._at(addresses)}, {type_} {harmless}"
        return function.pure(f"select {within.typed}, {choices}")

    def _load_one(self, address: Vec, inside: bool) -> Vec:
        pointer = self._at(address) if inside else self._inside(address)
        return self.function.load(pointer, self.dtype, 1, self.alias_scope)

    def _load_run(
        self, run: _LaneRun, inside: bool, address: Size, edges: Sequence[Size] = ()
    ) -> Vec:
        """`edges` are the conditions for a lane to be inside, if the run has all the lanes."""
        lanes, step = self.lanes, run.step
        if step == 0:
            return self._load_one(run.start, False)
        whole = inside and self.integers.on_axis() is None
        # Far from the buffer, a narrow address could wrap around into it.
        narrow = narrowest(address) if narrowest(self.buffer.nbytes) != INT64 else INT64

        def spread(start: Vec, step: int) -> Vec:
            steps = self.function.vector([lane * step for lane in range(lanes)], narrow)
            return steps + elementwise.cast(start, narrow)

        if abs(step) > min(MAX_SHUFFLED_STRIDE, lanes // 2) and abs(step) > 1:
            if whole:
                return concatenate(
                    [self._load_one(run.start + k * step, True) for k in range(lanes)]
                )
            return self._gather(spread(run.start, step), False)
        reach = abs(step) * (lanes - 1)
        lowest = run.start - reach if step < 0 else run.start
        # The last vector is moved back, to end at the last element that is wanted.
        starts = [min(k * lanes, reach + 1 - lanes) for k in range(abs(step))]
        (low, high), (least, most) = self.buffer.span, interval(address)
        # Where the buffer is whole records, as of a complex number's parts, all share the vectors.
        field = address % step if step > 1 and low % step == (high + 1) % step == 0 else None
        if whole and isinstance(field, int):
            first = run.start - field
            vectors = [self._load_whole(first + k * lanes) for k in range(step)]
            return concatenate(vectors).shuffle(range(field, step * lanes, step))
        # A load is slow on a page that is not there, even with all its lanes masked.
        furthest = max(interval(low)[1] - least, most - interval(high)[0])
        strays = not inside and furthest > self.costs.caches.max_stray

        def masked(start: Vec) -> Vec:
            if step == 1 and (inside or (edges and self.buffer.symbols)):
                mask = both(self.integers.on_axis(), None if inside else self.integers.holds(edges))
            else:
                mask = self._run_within(start, partial(spread, start, 1))
            assert mask is not None
            if strays:
                is_near = self._within(start, before=lanes - 1)
                start = is_near.select(start, self._narrowed(low, start))
            return masked_load(self.function, self._at(start), self.dtype, mask)

        firsts = [lowest + offset if offset else lowest for offset in starts]
        if whole:
            vectors = [*map(self._load_whole, firsts)]
        elif is_emulated(self.function, self.dtype, lanes):
            vectors = [self._load_whole_or(masked, first) for first in firsts]
        else:
            vectors = [*map(masked, firsts)]
        wanted = range(0, reach + 1, abs(step))[:: 1 if step > 0 else -1]
        return concatenate(vectors).shuffle(
            [k // lanes * lanes + k - starts[k // lanes] for k in wanted]
        )

    def _load_whole(self, start: Vec) -> Vec:
        return self.function.load(self._at(start), self.dtype, self.lanes, self.alias_scope)

    def _load_whole_or(self, masked: Callable[[Vec], Vec], start: Vec) -> Vec:
        """Lanes that are not wanted do no harm, as long as they are in the buffer."""
        low, high = map(self.integers.first, self.buffer.span)
        is_outside = (start < low) | (start > high - (self.lanes - 1))
        with self.function.branch(is_outside, rare=True) as branch:
            branch.give(masked(start))
            branch.otherwise()
            branch.give(self._load_whole(start))
        return branch.results[0]

    def _gather(self, addresses: Vec, whole: bool) -> Vec:
        function, lanes = self.function, self.lanes
        if narrowest(self.buffer.nbytes) == INT64:
            addresses = elementwise.cast(addresses, INT64)
        mask, places = function.constant(True, BOOL, lanes), self._at(addresses)
        if not whole and function.target.has_mask_registers:
            mask = self._within(addresses)
        elif not whole:  # Under a mask, LLVM would make a branch for each lane.
            places = self._inside(addresses)
        vector, pointers = type_of(self.dtype, lanes), f"<{lanes} x ptr>"
        name = f"llvm.masked.gather.{suffix_of(self.dtype, lanes)}.v{lanes}p0"
        function.module.declare(name, vector, [pointers, "i32", mask.type, vector])
        operands = f"{pointers} {places}, i32 1, {mask.typed}, {vector} zeroinitializer"
        return Vec(function, function.emit(f"call {vector} @{name}({operands})"), self.dtype, lanes)

    def _interleaved(self, writes: Sequence[VectorWrite]) -> list[list[VectorWrite]]:
        """Groups writes that fill the gaps between each other's lanes, lowest address first."""
        if len({write.address for write in writes}) < len(writes):
            return [[write] for write in writes]
        groups: list[list[VectorWrite]] = []
        for write in sorted(writes, key=lambda write: constant_part(write.address)):
            step = abs(slope(write.address, self._lane_axis()[0]) or 0)
            for group in groups:
                gap = write.address - group[0].address
                if isinstance(gap, int) and gap < step:
                    group.append(write)
                    break
            else:
                groups.append([write])
        return groups

    def _store_one(self, address: Vec, value: Vec, mask: Vec | None) -> None:
        if mask is None:
            self.function.store(self._at(address), value, self.alias_scope)
        else:
            with self.function.branch(mask):
                self.function.store(self._at(address), value, self.alias_scope)

    def _store_run(self, run: _LaneRun, parts: dict[int, tuple[Vec, Vec | None]]) -> None:
        """Stores values that lie `parts`' keys past each lane's address."""
        function, lanes, gap = self.function, self.lanes, abs(run.step)
        order = range(lanes)[:: 1 if run.step > 0 else -1]
        picks = [part * lanes + lane for lane in order for part in range(gap)]

        def woven(vectors: Sequence[Vec]) -> Vec:
            return concatenate([vector.splat(lanes) for vector in vectors]).shuffle(picks)

        values = woven([parts.get(part, parts[0])[0] for part in range(gap)])
        pointer = self._at(run.start + run.step * (lanes - 1) if run.step < 0 else run.start)
        masks = [parts[k][1] if k in parts else function.constant(False, BOOL) for k in range(gap)]
        if all(mask is None for mask in masks):
            self._store_whole(pointer, values, is_ascending=run.step > 0)
            return
        given = [function.constant(True, BOOL) if mask is None else mask for mask in masks]
        if gap == 1:
            mask = woven(given)
        else:  # LLVM would shuffle bools one bit at a time.
            wide = np.dtype(f"i{self.dtype.itemsize}")
            mask = woven([each.convert("sext", wide) for each in given]) < 0
        if len(parts) == gap and is_emulated(function, self.dtype, values.lanes):
            store_runs(function, pointer, values, mask)
            return
        if len(parts) < gap or self.buffer.usual_bytes <= self.costs.caches.far_bytes:
            masked_store(function, pointer, values, mask)
            return
        # A masked store to main memory takes twice as long, even with all its lanes on.
        width = min(values.lanes, function.target.vector_bytes // self.dtype.itemsize)
        for first in range(0, values.lanes, width):
            chosen = range(first, min(first + width, values.lanes))
            some, wanted = values.shuffle(chosen), mask.shuffle(chosen)
            at = function.address(pointer, first * self.dtype.itemsize)
            with function.branch((~wanted).any(), rare=True) as branch:
                masked_store(function, at, some, wanted)
                branch.otherwise()
                function.store(at, some, self.alias_scope)

    def _store_whole(self, pointer: str, values: Vec, is_ascending: bool) -> None:
        function, width = self.function, self.function.target.vector_bytes
        if not (self.is_nontemporal and is_ascending) or values.lanes * self.dtype.itemsize % width:
            function.store(pointer, values, self.alias_scope)
            return
        # An ordinary store would first read the line. The pool's atomics order these stores.
        address = Vec(function, function.emit(f"ptrtoint ptr {pointer} to i64"), INT64)
        with function.branch((address & (width - 1)).eq(0)) as branch:
            function.do(
                f"store {values.typed}, ptr {pointer}, align {width}, !nontemporal !{{i32 1}}"
            )
            branch.otherwise()
            function.store(pointer, values, self.alias_scope)

    def _scatter(self, write: VectorWrite) -> None:
        function, lanes = self.function, self.lanes
        runs, values = self._runs(write.address), write.value.splat(lanes)
        if write.mask is None and runs and len(runs) == 1:
            spaced = [runs[0].start + lane * runs[0].step for lane in range(lanes)]
        else:
            spaced = (write.mask is None and self._evenly_spaced(write.address)) or []
        for lane, address in enumerate(spaced):
            self._store_one(address, values.lane(lane), None)
        if spaced:
            return
        mask = (function.constant(True, BOOL) if write.mask is None else write.mask).splat(lanes)
        pointers = f"<{lanes} x ptr>"
        addresses = self.integers.each(write.address, narrowest(write.address)).splat(lanes)
        name = f"llvm.masked.scatter.{suffix_of(self.dtype, lanes)}.v{lanes}p0"
        function.module.declare(name, "void", [values.type, pointers, "i32", mask.type])
        operands = f"{values.typed}, {pointers} {self._at(addresses)}, i32 1, {mask.typed}"
        function.do(f"call void @{name}({operands})")

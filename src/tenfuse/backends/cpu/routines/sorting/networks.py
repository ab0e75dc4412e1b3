"""Sorts a few vectors of keys in registers, with no branch on the data.

A key's place is a number whose bits are shared between the index of its vector and that of its
lane. Bitonic merging compares places that differ in one bit. Where that is a lane's bit, it first
trades places with a vector's, so every comparison is between whole vectors.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    first_lanes,
    greater,
    lesser,
    load_first,
    procedure,
    returning,
    store_first,
)


def sort_block(keys: Pointer, count: Vec, vectors: int) -> None:
    """Sorts keys that fit in `vectors`, a power of two from two on."""
    _sort_block(keys.function, keys, count, vectors=vectors)


@procedure()
def _sort_block(function: Function, keys: Pointer, count: Vec, *, vectors: int) -> None:
    lanes, dtype = keys.lanes, keys.dtype
    padding = function.constant(np.inf if dtype.kind == "f" else np.iinfo(dtype).max, dtype, lanes)
    if vectors == 2:
        starts = 0, lanes
        rows = _Network([load_first(keys + at, count - at, padding) for at in starts]).sorted()
        for at, row in zip(starts, rows):
            store_first(keys + at, count - at, row)
        return
    half = vectors // 2
    with returning(count <= half * lanes):
        sort_block(keys, count, half)
    # A vector that would pass the end is moved back. Masked stores are slow on some processors.
    rows = [keys.load(k * lanes, lanes) for k in range(half)]
    moved = {k: lesser(count - lanes, k * lanes) for k in range(half, vectors)}
    for k, start in moved.items():
        is_repeated = first_lanes(k * lanes - start, padding)
        rows.append(is_repeated.select(padding, keys.load(start, lanes)))
    spare = Pointer.on_stack(function, dtype, vectors * lanes)
    for k, row in enumerate(_Network(rows).sorted()):
        if k >= half - 1:
            spare[k * lanes] = row
        keys[moved.get(k, k * lanes)] = row
    keys[count - lanes] = spare.load(count - lanes, lanes)


class _Network:
    def __init__(self, rows: Sequence[Vec]) -> None:
        self.rows, self.lanes = list(rows), range(rows[0].lanes)
        # The bit of a key's place that each bit of a vector's index holds, and of a lane's.
        self.row_bits = list(range(len(rows).bit_length() - 1))
        self.lane_bits = [len(self.row_bits) + k for k in range(len(self.lanes).bit_length() - 1)]

    def sorted(self) -> list[Vec]:
        for pair in _odd_even_merge_sort(len(self.rows)):
            self._compare(*pair)
        steps = [(top, bit) for top in self.lane_bits for bit in range(top, -1, -1)]
        low_bits = range(len(self.lane_bits))
        high_bits = range(len(low_bits), len(low_bits) + len(self.row_bits))
        needs = [*(bit for _, bit in steps), *high_bits, *low_bits]
        for now, (top, bit) in enumerate(steps):
            if bit in self.lane_bits:
                self._trade(max(self.row_bits, key=needs[now:].index), bit)
            if bit == top:
                self._reverse_upper_halves(top)
            for pair in self._pairs(bit):
                self._compare(*pair)
        for bit in high_bits:
            if bit in self.lane_bits:
                self._trade(min(self.row_bits), bit)
        lanes = [_index(lane, self.lane_bits) for lane in self.lanes]
        places = range(0, len(self.rows) * len(lanes), len(lanes))
        return [self.rows[_index(place, self.row_bits)].shuffle(lanes) for place in places]

    def _pairs(self, bit: int) -> list[tuple[int, int]]:
        step = _index(1 << bit, self.row_bits)
        return [(k, k | step) for k in range(len(self.rows)) if not k & step]

    def _compare(self, low: int, high: int) -> None:
        a, b = self.rows[low], self.rows[high]
        self.rows[low], self.rows[high] = lesser(a, b), greater(a, b)

    def _trade(self, row_bit: int, lane_bit: int) -> None:
        step, width = _index(1 << lane_bit, self.lane_bits), len(self.lanes)
        lows = [width + (k ^ step) if k & step else k for k in self.lanes]
        highs = [width + k if k & step else k | step for k in self.lanes]
        for low, high in self._pairs(row_bit):
            a, b = self.rows[low], self.rows[high]
            self.rows[low], self.rows[high] = a.shuffle(lows, b), a.shuffle(highs, b)
        self.row_bits[self.row_bits.index(row_bit)] = lane_bit
        self.lane_bits[self.lane_bits.index(lane_bit)] = row_bit

    def _reverse_upper_halves(self, top: int) -> None:
        """Makes each pair of sorted runs of `2**top` keys one bitonic sequence."""
        flip, lane_flip = (_index((1 << top) - 1, bits) for bits in (self.row_bits, self.lane_bits))
        before = list(self.rows)
        for _, high in self._pairs(top):
            self.rows[high] = before[high ^ flip].shuffle([k ^ lane_flip for k in self.lanes])


def _index(place: int, bits: Sequence[int]) -> int:
    """The number that these bits of `place` make."""
    return sum((place >> bit & 1) << k for k, bit in enumerate(bits))


def _odd_even_merge_sort(count: int, start: int = 0) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's network."""
    if count > 1:
        yield from _odd_even_merge_sort(count // 2, start)
        yield from _odd_even_merge_sort(count // 2, start + count // 2)
        yield from _odd_even_merge(range(start, start + count))


def _odd_even_merge(wires: range) -> Iterator[tuple[int, int]]:
    if len(wires) == 2:
        yield wires[0], wires[1]
        return
    yield from _odd_even_merge(wires[::2])
    yield from _odd_even_merge(wires[1::2])
    yield from zip(wires[1:-1:2], wires[2::2])

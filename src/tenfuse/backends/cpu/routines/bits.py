"""`PackBits`, which reads a word's worth of a mask at a time."""

from __future__ import annotations

from tenfuse.backends.cpu.llvm import UINT8, Function, Vec
from tenfuse.backends.cpu.masks import WORD_LANES, bits_of, masked_load, store_runs
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits, outlined
from tenfuse.ops.bits import PackBits


def _first_lanes(count: Vec, lanes: int) -> Vec:
    """A mask of the first `count` lanes, for a count from zero to `lanes`."""
    return count.function.vector(range(lanes), UINT8) < count.convert("trunc", UINT8)


def _bytes_at(row: str, start: Vec, length: Vec) -> Vec:
    """A word's worth of the bytes of a row, with zeros past its end."""
    function, left = start.function, length - start
    pointer = function.address(row, start)
    with function.branch(left < WORD_LANES, rare=True) as branch:
        branch.give(masked_load(function, pointer, UINT8, _first_lanes(left, WORD_LANES)))
        branch.otherwise()
        branch.give(function.load(pointer, UINT8, WORD_LANES))
    return branch.results[0]


@emits(PackBits)
def _emit_packbits(op: PackBits, call: RoutineCall) -> None:
    order = [lane ^ 7 if op.bitorder == "big" else lane for lane in range(WORD_LANES)]

    def pack(function: Function, bits: str, rows: Vec, length: Vec, packed: str) -> None:
        width = (length + 7) >> 3
        with function.loop(0, rows) as row:
            source = function.address(bits, row.index * length)
            with function.loop(0, length, WORD_LANES) as words:
                word = bits_of(_bytes_at(source, words.index, length).shuffle(order).ne(0))
                octets = Vec(function, function.pure(f"bitcast {word.typed} to <8 x i8>"), UINT8, 8)
                first = words.index >> 3
                target = function.address(packed, row.index * width + first)
                with function.branch(width - first < 8, rare=True) as branch:
                    store_runs(function, target, octets, _first_lanes(width - first, 8))
                    branch.otherwise()
                    function.store(target, octets)

    (bits,), (packed,) = call.operands, call.results
    rows = call.function.constant(1)
    for extent in bits.shape[:-1]:
        rows *= extent
    arguments = bits.pointer, rows, bits.shape[-1], packed.pointer
    outlined(call.function, f"packbits_{op.bitorder}", pack, *arguments)

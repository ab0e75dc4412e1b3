"""Makes several rows at once where a nest reads columns, so that it loads whole runs of them.

The runs are then transposed in registers.

    map i < n, j < m:               map i < n // 4, j < m:
      y[i, j] = x[j, i]      =>       y[4 * i + k, j] = x[j, 4 * i + k]  for k in 0, 1, 2, 3
                                    map i < n % 4, j < m:  (the rest, as before)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenfuse.backends.cpu.llvm import Vec, concatenate
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, constant_part, maximum
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.nests import Crossing, is_far

RUN_BYTES = 16  # Shuffles that stay within so many bytes of a vector are the fastest.


def jammed(nest: Nest, crossing: Crossing) -> tuple[Nest, Nest]:
    """The nest for whole groups of rows, and one for the rows that are left."""
    (axis, rows), length = crossing, maximum(nest.extents[crossing.axis], 0)

    def part(count: Size, step: int, start: Size) -> Nest:
        extents = (*nest.extents[:axis], count, *nest.extents[axis + 1 :])
        index = index_of(extents)
        return nest.over(extents, (*index[:axis], index[axis] * step + start, *index[axis + 1 :]))

    copies = [part(length // rows, rows, row) for row in range(rows)]
    groups = replace(copies[0], stores=tuple(store for copy in copies for store in copy.stores))
    return groups, part(length % rows, 1, length // rows * rows)


def neighbours(nest: Nest) -> Iterator[list[Load]]:
    """Loads that are far apart along the last axis, and that fill a run at each point."""
    found: defaultdict[tuple[Buffer, Size], dict[int, Load]] = defaultdict(dict)
    for scalar in nest.scalars:
        if isinstance(scalar, Load) and is_far(nest, scalar.buffer, scalar.index):
            address = scalar.buffer.address(scalar.index)
            shift = constant_part(address)
            found[scalar.buffer, address - shift][shift] = scalar
    for (buffer, _), loads in found.items():
        for first in sorted(loads):
            run = range(first, first + RUN_BYTES // buffer.dtype.itemsize)
            if all(shift in loads for shift in run):
                yield [loads.pop(shift) for shift in run]


def transposed(runs: Sequence[Vec]) -> list[Vec]:
    """From a run for each lane, a vector for each place in a run."""
    width, lanes = runs[0].lanes, len(runs)
    vectors = [concatenate(runs[first::width]) for first in range(width)]
    half = width // 2
    for _ in range(half.bit_length()):
        woven = []
        for low, high in zip(vectors[:half], vectors[half:]):
            for start in (0, half):
                places = (k // width * width + start + k % width // 2 for k in range(lanes))
                woven.append(low.shuffle([at + k % 2 * lanes for k, at in enumerate(places)], high))
        vectors = woven
    return vectors

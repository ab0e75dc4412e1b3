"""What fusing an epilogue needs on any device: which point of a reader reads which result.

Given these two nests, `reading_point` inverts the second one's index:

    reduce i0 < 70, i1 < 72 over i2 < 40:
      sums[i0, i1] add= multiply(x[i0, i2], y[i2, i1])
    map i0 < 70, i1 < 3, i2 < 8:
      heads[i1, i0, i2] = sums[i0, 8 * i1 + i2]

The sum at (i0, i1) is read by the map's point (i0, i1 // 8, i1 % 8), if 2 - i1 // 8 >= 0.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from tenfuse.ir.estimates import estimate
from tenfuse.ir.indexing import Axis, Index
from tenfuse.ir.sizes import Shape, Size, product, provably_le, symbolic_slope, symbols_in
from tenfuse.loopir.dependence import conflicts, ends, follows, varies
from tenfuse.loopir.statements import Nest


class ReadingPoint(NamedTuple):
    """A point of the reader, in the producer's axes. It exists where all `guards` are >= 0."""

    point: Index
    guards: list[Size]


def fills_box(index: Index, extents: Shape) -> bool:
    """Whether a store at `index`, over `extents`, writes each element of some box just once."""
    runs = [follows(position) for position in index if varies(position)]
    axes = sorted(run[0] for run in runs if run and run[1] == 1)
    return len(axes) == len(runs) and axes == [k for k, n in enumerate(extents) if n != 1]


def reading_point(stored: Index, reader: Nest, read: Index) -> ReadingPoint | None:
    """The point of `reader` at which `read` equals `stored`, an index that leaves no gaps.

    None unless every point of the reader reads a different element, and one that is stored.
    """
    point: dict[int, Size] = {k: 0 for k, extent in enumerate(reader.extents) if extent == 1}
    guards: list[Size] = []
    for stored_at, read_at in zip(stored, read, strict=True):
        stored_range, read_range = ends(stored_at), ends(read_at)
        if not (stored_range and read_range and _is_within(read_range, stored_range)):
            return None
        # The reader's axes are the digits of a mixed-radix number, as after a reshape.
        axes = sorted(
            (s for s in symbols_in(read_at) if isinstance(s, Axis)), key=attrgetter("position")
        )
        strides = {
            axis: step for axis in axes if (step := symbolic_slope(read_at, axis)) is not None
        }
        digits = sorted(strides, key=lambda axis: -estimate(strides[axis]))
        rest = stored_at - read_range[0]
        # As many distinct reads as there are elements leave none out.
        is_onto = product(a.extent for a in digits) == stored_range[1] - stored_range[0] + 1
        for rank, axis in enumerate(digits):
            finer = sum(strides[a] * (a.extent - 1) for a in digits[rank + 1 :])
            if axis.position in point or not provably_le(finer + 1, strides[axis]):
                return None
            digit, rest = rest // strides[axis], rest % strides[axis]
            point[axis.position] = digit
            guards += [] if is_onto else [digit, axis.extent - 1 - digit]
        guards += [] if is_onto else [rest, -rest]
    if len(point) < len(reader.extents):
        return None
    return ReadingPoint(
        tuple(point[k] for k in range(len(reader.extents))),
        [guard for guard in guards if not provably_le(0, guard)],
    )


def can_move_past(nest: Nest, others: Iterable[Nest]) -> bool:
    """Whether `nest` may run either before or after all of `others`."""
    return not any(any(conflicts(nest, other)) for other in others)


def _is_within(inner: tuple[Size, Size], outer: tuple[Size, Size]) -> bool:
    return provably_le(outer[0], inner[0]) and provably_le(inner[1], outer[1])

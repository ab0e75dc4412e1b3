"""Index maps, printed as the slices, transposes and reshapes that a person would write."""

from itertools import pairwise

from tenfuse.ir.indexing import IndexMap, Run, axes_of, packed_strides, unravel
from tenfuse.ir.open_arrays import OPEN, is_open
from tenfuse.ir.sizes import Shape, Size, dot, product, provably_le, slope
from tenfuse.ops.index_maps import is_reshape, packed_start
from tenfuse.ops.numpy_source import SourceWriter, shape_source, tuple_source


def slice_suffix(writer: SourceWriter, index_map: IndexMap, base: Shape) -> str | None:
    """The suffix that takes a writable view, with length one on the axes that are broadcast."""
    if index_map.runs is None:
        return None
    moving = [run.axis for run in index_map.runs if run.axis is not None]
    if len(set(moving)) < len(moving):
        return None
    slices = [_slice(writer, run, index_map.shape, n) for run, n in zip(index_map.runs, base)]
    items = [item for item, _ in slices]
    flips = ["::-1" if flip else ":" for (_, flip), run in zip(slices, index_map.runs) if run.step]
    padding = [":" if axis in moving else "None" for axis in range(len(index_map.shape))]
    if moving != sorted(moving) or "::-1" in flips:
        return _subscript(items) + _subscript(flips) + _transpose(moving) + _subscript(padding)
    merged, done = [], 0
    for item, run in zip(items, index_map.runs):
        if run.axis is not None:
            merged += ["None"] * (run.axis - done)
            done = run.axis + 1
        merged.append(item)
    return _subscript(merged + ["None"] * (len(index_map.shape) - done))


def read_suffix(writer: SourceWriter, index_map: IndexMap, base: Shape) -> str:
    """The suffix that reads the view, with length one on the axes that are broadcast."""
    if is_reshape(index_map, base) and _lengths(index_map.shape) != _lengths(base):
        return _reshape(writer, index_map.shape)
    if (slicing := slice_suffix(writer, index_map, base)) is not None:
        return slicing
    if (run := flat_run(writer, index_map, base)) is not None:
        return run + _reshape(writer, index_map.shape)
    if (split := _as_slice_of_reshape(index_map, base)) is not None:
        return _reshape(writer, split[0]) + read_suffix(writer, split[1], split[0])
    return f"[{', '.join(index_sources(writer, index_map))}]"


def flat_run(writer: SourceWriter, index_map: IndexMap, base: Shape) -> str | None:
    """The slice of a flat open array that holds the view in C order, if there is one."""
    start = packed_start(index_map, base) if base == (OPEN,) else None
    if start is None:
        return None
    return f"[{_range(writer, start, start + product(index_map.shape), 1, 0, False)}]"


def index_sources(writer: SourceWriter, index_map: IndexMap) -> list[str]:
    """An index array for each axis of the base."""
    return [writer.size(position, index_map.shape) for position in index_map.index]


def _as_slice_of_reshape(index_map: IndexMap, base: Shape) -> tuple[Shape, IndexMap] | None:
    """A shape to give the base so that the view becomes a slice, if its strides suggest one."""
    flat, total = dot(index_map.index, packed_strides(base)), product(base)
    slopes = [slope(flat, axis) for axis in axes_of(index_map.shape)]
    if None in slopes or not isinstance(total, int) or is_open(base):
        return None
    cuts = [total, *sorted({1, *(abs(step) for step in slopes if step)} - {total}, reverse=True)]
    if any(outer % inner for outer, inner in pairwise(cuts)):
        return None
    shape = tuple(outer // inner for outer, inner in pairwise(cuts))
    sliced = IndexMap(index_map.shape, unravel(flat, shape))
    moving = [run.axis for run in sliced.runs or () if run.axis is not None]
    return (shape, sliced) if moving and len(set(moving)) == len(moving) else None


def _slice(writer: SourceWriter, run: Run, shape: Shape, length: Size) -> tuple[str, bool]:
    """The subscript for one axis of the base, and whether it still has to be reversed."""
    if run.axis is None:
        return writer.size(run.start), False
    start, step, count = run.start, run.step, shape[run.axis]
    stop = start + count * step
    if step > 0:
        return _range(writer, start, stop, step, 0, provably_le(length, stop)), False
    if isinstance(stop, int) and isinstance(start, int):
        return _range(writer, start, stop, step, length - 1, stop < 0), False
    # Backwards, a stop that turns out negative would count from the end.
    lowest, stop = stop - step, start - step
    return _range(writer, lowest, stop, -step, 0, provably_le(length, stop)), True


def _range(
    writer: SourceWriter, start: Size, stop: Size, step: int, first: Size, ends: bool
) -> str:
    text = f"{'' if start == first else writer.size(start)}:{'' if ends else writer.size(stop)}"
    return text if step == 1 else f"{text}:{step}"


def _subscript(items: list[str]) -> str:
    while items and items[-1] == ":":
        items = items[:-1]
    return f"[{', '.join(items)}]" if items else ""


def _transpose(axes: list[int]) -> str:
    if axes == sorted(axes):
        return ""
    order = [axes.index(axis) for axis in sorted(axes)]
    return ".T" if axes == sorted(axes, reverse=True) else f".transpose{tuple_source(order)}"


def _reshape(writer: SourceWriter, shape: Shape) -> str:
    return ".ravel()" if len(shape) == 1 else f".reshape{shape_source(writer, shape)}"


def _lengths(shape: Shape) -> list[Size]:
    return [extent for extent in shape if extent != 1]

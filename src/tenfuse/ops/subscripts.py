"""Index maps, spelled as the slices, transposes and reshapes that a person would write."""

from itertools import pairwise

from tenfuse.ir.indexing import IndexMap, Run, axes_of, packed_strides, unravel
from tenfuse.ir.sizes import Shape, Size, dot, product, provably_le, slope
from tenfuse.ops.spelling import Speller, spell_shape, spell_tuple
from tenfuse.ops.windows import is_reshape


def spell_slicing(speller: Speller, window: IndexMap, base: Shape) -> str | None:
    """The suffix that takes a writable view, with length one on the axes that are broadcast."""
    if window.runs is None:
        return None
    moving = [run.axis for run in window.runs if run.axis is not None]
    if len(set(moving)) < len(moving):
        return None
    slices = [_slice(speller, run, window.shape, n) for run, n in zip(window.runs, base)]
    items = [item for item, _ in slices]
    flips = ["::-1" if flip else ":" for (_, flip), run in zip(slices, window.runs) if run.step]
    padding = [":" if axis in moving else "None" for axis in range(len(window.shape))]
    if moving != sorted(moving) or "::-1" in flips:
        return _subscript(items) + _subscript(flips) + _transpose(moving) + _subscript(padding)
    merged, done = [], 0
    for item, run in zip(items, window.runs):
        if run.axis is not None:
            merged += ["None"] * (run.axis - done)
            done = run.axis + 1
        merged.append(item)
    return _subscript(merged + ["None"] * (len(window.shape) - done))


def spell_reading(speller: Speller, window: IndexMap, base: Shape) -> str:
    """The suffix that reads the window, with length one on the axes that are broadcast."""
    if is_reshape(window, base) and _lengths(window.shape) != _lengths(base):
        return _reshape(speller, window.shape)
    if (slicing := spell_slicing(speller, window, base)) is not None:
        return slicing
    if (split := _as_slice_of_reshape(window, base)) is not None:
        return _reshape(speller, split[0]) + spell_reading(speller, split[1], split[0])
    return f"[{', '.join(spell_indices(speller, window))}]"


def spell_indices(speller: Speller, window: IndexMap) -> list[str]:
    """An index array for each axis of the base."""
    return [speller.size(position, window.shape) for position in window.index]


def _as_slice_of_reshape(window: IndexMap, base: Shape) -> tuple[Shape, IndexMap] | None:
    """A shape to give the base so that the window becomes a slice, if its strides suggest one."""
    flat, total = dot(window.index, packed_strides(base)), product(base)
    slopes = [slope(flat, axis) for axis in axes_of(window.shape)]
    if None in slopes or not isinstance(total, int):
        return None
    cuts = [total, *sorted({1, *(abs(step) for step in slopes if step)} - {total}, reverse=True)]
    if any(outer % inner for outer, inner in pairwise(cuts)):
        return None
    shape = tuple(outer // inner for outer, inner in pairwise(cuts))
    sliced = IndexMap(window.shape, unravel(flat, shape))
    moving = [run.axis for run in sliced.runs or () if run.axis is not None]
    return (shape, sliced) if moving and len(set(moving)) == len(moving) else None


def _slice(speller: Speller, run: Run, shape: Shape, length: Size) -> tuple[str, bool]:
    """The subscript for one axis of the base, and whether it still has to be reversed."""
    if run.axis is None:
        return speller.size(run.start), False
    start, step, count = run.start, run.step, shape[run.axis]
    stop = start + count * step
    if step > 0:
        return _range(speller, start, stop, step, 0, provably_le(length, stop)), False
    if isinstance(stop, int) and isinstance(start, int):
        return _range(speller, start, stop, step, length - 1, stop < 0), False
    # Backwards, a stop that turns out negative would count from the end.
    lowest, stop = stop - step, start - step
    return _range(speller, lowest, stop, -step, 0, provably_le(length, stop)), True


def _range(speller: Speller, start: Size, stop: Size, step: int, first: Size, ends: bool) -> str:
    text = f"{'' if start == first else speller.size(start)}:{'' if ends else speller.size(stop)}"
    return text if step == 1 else f"{text}:{step}"


def _subscript(items: list[str]) -> str:
    while items and items[-1] == ":":
        items = items[:-1]
    return f"[{', '.join(items)}]" if items else ""


def _transpose(axes: list[int]) -> str:
    if axes == sorted(axes):
        return ""
    order = [axes.index(axis) for axis in sorted(axes)]
    return ".T" if axes == sorted(axes, reverse=True) else f".transpose{spell_tuple(order)}"


def _reshape(speller: Speller, shape: Shape) -> str:
    return ".ravel()" if len(shape) == 1 else f".reshape{spell_shape(speller, shape)}"


def _lengths(shape: Shape) -> list[Size]:
    return [extent for extent in shape if extent != 1]

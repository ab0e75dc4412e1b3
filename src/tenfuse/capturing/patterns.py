"""The sets of shapes and strides that one general engine serves where the arrays lie.

An array's axes are taken from the innermost in memory outwards. Each stride is fixed, or packed
around the axis inside it, or free. Signs and the order of the axes never vary, and no two elements
share a place, except along an axis whose stride is 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tenfuse.cost_model.fixed import MAX_SHUFFLED_STRIDE
from tenfuse.ir.sizes import Shape, Size
from tenfuse.runtime.sizing import Dim


class ArrayLayout(NamedTuple):
    """The shape of a real array, and its strides in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class AxisStride:
    """How the stride of `axis` is found. A packed one is the extent times the stride inside it."""

    axis: int
    kind: Literal["fixed", "packed", "free"]
    step: int  # The stride itself if it is fixed, and else its sign.
    typical: int = field(default=1, compare=False)  # A magnitude that was seen.

    @property
    def sign(self) -> int:
        return 1 if self.step > 0 else -1


@dataclass(frozen=True)
class ArrayPattern:
    """`axes` lists, from the innermost, those that are longer than one and have a stride."""

    shape: tuple[int | Dim, ...]
    axes: tuple[AxisStride, ...]

    @property
    def order(self) -> tuple[int, ...]:
        """All axes, from the outermost in memory. Those that `axes` leaves out keep their place."""
        moving = [each.axis for each in self.axes]
        ordered = reversed(moving)
        return tuple(next(ordered) if n in moving else n for n in range(len(self.shape)))

    @property
    def is_dense(self) -> bool:
        """Whether an array with its axes in `order` is in C order."""
        is_packed = all(each.kind != "free" and each.step == 1 for each in self.axes)
        return is_packed and not self._repeated

    def is_contiguous(self, order: str) -> bool:
        """Whether the arrays are dense in order "C" or "F"."""
        moving = [each.axis for each in self.axes]
        return self.is_dense and moving == sorted(moving, reverse=order == "C")

    @property
    def _repeated(self) -> list[int]:
        moving = {each.axis for each in self.axes}
        repeated = [axis for axis, n in enumerate(self.shape) if n != 1 and axis not in moving]
        return [] if 0 in self.shape else repeated

    def strides(self, extents: Shape, free: Callable[[AxisStride, Size], Size]) -> Shape:
        """The strides in elements. `free` gives a free one's magnitude, told the least it has."""
        strides: list[Size] = [0] * len(extents)
        packed: Size = 1
        least: Size = 1
        for each in self.axes:
            if each.kind == "free":
                magnitude = free(each, least)
            else:
                magnitude = abs(each.step) if each.kind == "fixed" else packed
            strides[each.axis], packed = magnitude * each.sign, magnitude * extents[each.axis]
            least += magnitude * (extents[each.axis] - 1)
        return tuple(strides)

    def stride_test(self, shape: str, strides: str, unit: int = 1) -> str:
        """Python that tests the `strides`, `unit` to an element, of an array whose `shape` fits."""
        if 0 in self.shape:
            return "True"
        tests = [f"{strides}[{axis}] == 0" for axis in self._repeated]
        packed, reach, has_gaps = str(unit), "0", False
        for each in self.axes:
            magnitude = f"{'' if each.step > 0 else '-'}{strides}[{each.axis}]"
            if each.kind == "free":
                # The first gap must be real, so that no array is dense unless its pattern is.
                tests += [f"{magnitude} > {reach if has_gaps else packed}"]
                tests += [f"not {magnitude} % {unit}"] if unit > 1 else []
            else:
                expected = abs(each.step) * unit if each.kind == "fixed" else packed
                tests += [f"{magnitude} == {expected}"]
            has_gaps |= each.kind == "free" or abs(each.step) > 1
            packed = f"{magnitude} * {shape}[{each.axis}]"
            reach += f" + {magnitude} * ({shape}[{each.axis}] - 1)"
        return " and ".join(tests) or "True"

    def fits(self, layout: ArrayLayout) -> bool:
        """Whether an array is one of these, leaving aside which of its sizes must be equal."""
        sizes = zip(self.shape, layout.shape, strict=True)
        in_range = all(n == size if isinstance(size, int) else size.allows(n) for size, n in sizes)
        return in_range and self._has_strides(*layout)

    @cached_property
    def _has_strides(self) -> Callable[[Sequence[int], Sequence[int]], bool]:
        return eval(f"lambda shape, strides: {self.stride_test('shape', 'strides')}")  # type: ignore[no-any-return]


def layout_class(
    layout: ArrayLayout, earlier: Sequence[ArrayLayout] = ()
) -> tuple[AxisStride, ...] | None:
    """The `axes` of a pattern for `layout`, or None if its axes interleave or overlap.

    A stride is free, too, if that lets the pattern serve one of the `earlier` layouts.
    """
    axes = _own_class(layout)
    for other in map(_own_class, earlier):
        if axes and other and _outline(axes) == _outline(other):
            axes = tuple(
                a if a == b else AxisStride(a.axis, "free", a.sign, a.typical)
                for a, b in zip(axes, other)
            )
    return axes


def _own_class(layout: ArrayLayout) -> tuple[AxisStride, ...] | None:
    shape, strides = layout
    if 0 in shape:  # An empty array has no layout, so it counts as in C order.
        return tuple(AxisStride(axis, "packed", 1) for axis in reversed(range(len(shape))))
    moving = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    axes: list[AxisStride] = []
    packed, reach = 1, 0
    for axis in sorted(moving, key=lambda axis: abs(strides[axis])):
        magnitude = abs(strides[axis])
        sign = strides[axis] // magnitude
        if magnitude <= reach:
            return None
        if magnitude == packed:
            axes.append(AxisStride(axis, "packed", sign, magnitude))
        elif not axes and magnitude <= MAX_SHUFFLED_STRIDE:
            axes.append(AxisStride(axis, "fixed", strides[axis], magnitude))
        else:
            axes.append(AxisStride(axis, "free", sign, magnitude))
        packed, reach = magnitude * shape[axis], reach + magnitude * (shape[axis] - 1)
    return tuple(axes)


def _outline(axes: Sequence[AxisStride]) -> tuple[list[tuple[int, int]], int | None]:
    """What no pattern lets vary: the order of the axes, their signs, and where the first gap is."""
    gaps = (each.axis for each in axes if each.kind != "packed")
    return [(each.axis, each.sign) for each in axes], next(gaps, None)

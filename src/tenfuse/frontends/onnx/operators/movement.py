"""Operators that make arrays, report their shapes, or rearrange them."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tenfuse.decompositions import creation
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    full,
    known,
    reshaped,
    widened,
)
from tenfuse.decompositions.extents import (
    any_size,
    as_extent,
    as_shape,
    as_size,
    common_shape,
    require,
    require_allocatable,
    stretch,
)
from tenfuse.decompositions.slicing import along
from tenfuse.decompositions.windows import padded
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx.data_propagation import (
    as_length,
    elements,
    folded,
    integers,
    lengths,
    numbers,
    prefer_examples,
    sizes,
)
from tenfuse.frontends.onnx.files import dtype_of
from tenfuse.frontends.onnx.operators.conventions import (
    axes_of,
    axis_of,
    expand_function,
    one_of,
    onnx,
)
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, INT64, kind
from tenfuse.ir.sizes import LARGEST_SIZE, Size, maximum, minimum, product
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number

expand_function("CenterCropPad Pack Unpack")
onnx("Identity")(lambda x, /: x)
onnx("Size")(lambda x, /: as_array(x.size))
onnx("Concat")(lambda *arrays, axis: np.concatenate(arrays, axis))
onnx("Transpose")(lambda x, /, perm=None: np.transpose(x, perm))
onnx("Unsqueeze")(lambda x, axes: np.expand_dims(x, numbers(axes, "the axes")))


@onnx("Constant")
def constant(
    value: Array = None,
    sparse_value: Array = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Array:
    typed = [
        (value_int, INT64),
        (value_ints, INT64),
        (value_float, FLOAT32),
        (value_floats, FLOAT32),
    ]
    given = [x for x in (value, sparse_value) if x is not None]
    given += [cast(x, dtype) for x, dtype in typed if x is not None]
    if len(given) != 1:
        raise ValueError(f"it needs one value, but has {len(given)}")
    return given[0]


@onnx("ConstantOfShape")
def constant_of_shape(shape: Array, /, value: Array = None) -> Array:
    fill = cast(0, FLOAT32) if value is None else value.reshape(())
    return full(as_shape(lengths(shape, "the shape")), fill)


@onnx("EyeLike")
def eye_like(x: Array, /, dtype: int | None = None, k: int = 0) -> Array:
    rows, columns = x.shape
    return creation.eye(rows, columns, k, x.dtype if dtype is None else dtype_of(dtype))


@onnx("Range")
def range_(start: Array, limit: Array, delta: Array, /, stash_type: int = 1) -> Array:
    dtype, limits = start.dtype, [x.reshape(()) for x in (start, limit, delta)]
    first, last, step = given = [(elements(x) or [None])[0] for x in limits]
    if (step == 0) is True:
        raise ValueError("the step is zero")
    if not any(x is None or (isinstance(x, float) and not x.is_integer()) for x in given):
        whole = (int(x) if isinstance(x, float) else x for x in given)
        return cast(creation.arange(*whole), dtype)
    if all(isinstance(x, int | float) for x in given):
        count: Size = max(math.ceil((last - first) / step), 0)
    else:
        count = _range_length(*limits)
    start, delta = widened(limits[0]), widened(limits[2])
    return cast(start + cast(creation.counting(count), start.dtype) * delta, dtype)


def _range_length(start: Array, limit: Array, delta: Array) -> Size:
    prefer_examples(np.stack([start, limit, delta]), "a range")
    check(delta != 0, ValueError, "the step is zero")
    if kind(start.dtype) == "f":
        steps = np.ceil((cast(limit, FLOAT64) - start) / delta)
        check(steps == steps, ValueError, "the length of a range is not a number")
        require_allocatable(steps)
        return as_length(cast(np.maximum(steps, 0), INT64))
    if [known(folded(x)) for x in (start, delta)] == [0, 1]:
        return as_length(cast(limit, INT64))
    return as_length(-((cast(start, INT64) - limit) // delta))


@onnx("Shape")
def shape_of(x: Array, /, start: int = 0, end: int | None = None) -> Array:
    return cast(list(x.shape[start:end]), INT64)


@onnx("Reshape")
def reshape(x: Array, shape: Array, /, allowzero: int = 0) -> Array:
    resolved = set()

    def meaning(axis: int) -> Array:
        """The length for an element from data, which may be 0 or -1."""
        resolved.add(axis)
        copied = [*x.shape, *[0] * len(shape)][: len(shape)]
        given = shape if allowzero else np.where(shape == 0, cast(copied, INT64), shape)
        return np.where(given == -1, x.size // np.maximum(-given.prod(), 1), given)[axis]

    wanted = lengths(shape, "the shape", meaning)
    for axis, length in enumerate([] if allowzero else wanted):
        if axis in resolved:
            continue
        if (length == 0) is True:
            wanted[axis] = x.shape[axis]
        elif (length == 0) is not False and axis < x.ndim:
            wanted[axis] = _copied_if_zero(length, x, axis)
    return np.reshape(x, wanted)


def _copied_if_zero(length: Any, x: Array, axis: int) -> Any:
    size = as_extent(length)
    if size not in x.extents:
        return number(maximum(size, x.extents[axis] * (1 - minimum(size, 1))))
    # This size is zero only for an empty input, and a formula would hide how the axes correspond.
    message = "a size that is zero only at run time, where zero copies the input's size"
    require((length != 0) | (x.shape[axis] == 0), UnsupportedError, message)
    return length


@onnx("Flatten")
def flatten(x: Array, /, axis: int = 1) -> Array:
    split = axis if axis == x.ndim else axis_of(x, axis)
    return reshaped(x, (product(x.extents[:split]), product(x.extents[split:])))


@onnx("Squeeze")
def squeeze(x: Array, axes: Array = None) -> Array:
    is_empty_attribute = isinstance(axes, list) and not axes  # It counts as absent.
    if axes is not None and not is_empty_attribute:
        return np.squeeze(x, axes_of(x, axes))
    for length in x.shape:
        if not isinstance(length, int):
            message = "without `axes`, a run-time size of one would change the number of axes"
            require(length != 1, UnsupportedError, message)
    return np.squeeze(x, tuple(axis for axis, n in enumerate(x.extents) if n == 1))


@onnx("Expand")
def expand(x: Array, shape: Array, /) -> Array:
    return stretch(x, common_shape([x.extents, as_shape(lengths(shape, "the shape"))]))


@onnx("Tile")
def tile(x: Array, repeats: Array, /) -> Array:
    counts = lengths(repeats, "the repeats")
    if len(counts) != x.ndim:
        raise ValueError(f"{len(counts)} repeats do not fit {x.ndim} axes")
    return np.tile(x, counts)


@onnx("Slice")
def slice_(x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None) -> Array:
    starts, ends = (each if isinstance(each, list) else integers(each) for each in (starts, ends))
    axes = range(len(starts)) if axes is None else axes_of(x, axes)
    steps = [1] * len(starts) if steps is None else sizes(steps, "the steps")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if (step < 0) is True:  # A start before the first element means the first, not none.
            least = -maximum(x.extents[axis], 1)
            fixed = isinstance(start, int)
            start = number(maximum(start, least)) if fixed else np.maximum(start, number(least))
        x = along(x, axis, slice(start, end, step))
    return x


def pieces(x: Array, axis: int, parts: list[Any]) -> list[Array]:
    edges = list(accumulate(parts, initial=0))
    message = "the parts add up to {}, but the axis has {} elements"
    require(edges[-1] == x.shape[axis], ValueError, message, edges[-1], x.shape[axis])
    return [along(x, axis, slice(*ends)) for ends in pairwise(edges)]


@onnx("Split")
def split(
    x: Array, split: Array = None, *, node: Any, axis: int = 0, num_outputs: int | None = None
) -> tuple[Array, ...]:
    axis, count = axis_of(x, axis), num_outputs or node.outputs
    if split is not None:
        return tuple(
            pieces(x, axis, split if isinstance(split, list) else lengths(split, "`split`"))
        )
    length = x.extents[axis]
    edges = [minimum((length + count - 1) // count * k, length) for k in range(count + 1)]
    return tuple(pieces(x, axis, [number(end - start) for start, end in pairwise(edges)]))


def _margins(pads: Array) -> list[Size]:
    prefer_examples(pads, "`pads`")
    return [
        as_size(n, -LARGEST_SIZE, LARGEST_SIZE) if isinstance(n, FakeArray) else any_size(n)
        for n in integers(pads)
    ]


@onnx("Pad")
def pad(
    x: Array, pads: Array, value: Array = None, axes: Array = None, *, mode: str = "constant"
) -> Array:
    one_of("mode", mode, "constant edge reflect wrap")
    amounts, axes = pads if isinstance(pads, list) else _margins(pads), axes_of(x, axes)
    if len(amounts) != 2 * len(axes):
        raise ValueError(f"{len(amounts)} pads do not fit {len(axes)} axes")
    given = dict(zip(axes, zip(amounts, amounts[len(axes) :])))
    margins = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        is_absent = value is None or (isinstance(value, FakeArray) and 0 in value.extents)
        return padded(x, margins, 0 if is_absent else as_array(value).reshape(()))
    cropped = padded(x, [(minimum(a, 0), minimum(b, 0)) for a, b in margins], 0)
    widths = [(number(maximum(a, 0)), number(maximum(b, 0))) for a, b in margins]
    return np.pad(cropped, widths, mode)  # type: ignore[call-overload]


@onnx("Trilu")
def triangle(x: Array, k: Array = None, /, upper: int = 1) -> Array:
    rows, columns = map(creation.counting, x.extents[-2:])
    diagonal, k = columns - rows[:, None], 0 if k is None else integers(k)[0]
    return np.where(diagonal >= k if upper else diagonal <= k, x, cast(0, x.dtype))


@onnx("DepthToSpace")
def depth_to_space(x: Array, /, blocksize: int, mode: str = "DCR") -> Array:
    (batch, depth, height, width), side = x.shape, blocksize
    channels = depth // side**2
    if one_of("mode", mode, "DCR CRD") == "DCR":
        blocks = x.reshape(batch, side, side, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * side, width * side)


@onnx("SpaceToDepth")
def space_to_depth(x: Array, /, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), side = x.shape, blocksize
    blocks = x.reshape(batch, channels, height // side, side, width // side, side)
    order = (0, 3, 5, 1, 2, 4) if one_of("mode", mode, "DCR CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * side**2, height // side, width // side)

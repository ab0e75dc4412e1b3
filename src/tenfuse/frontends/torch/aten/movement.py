"""Creating, copying, joining and padding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    broadcast,
    cast,
    holds_fakes,
    python_type,
    widened,
)
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import any_size, as_extent
from tenfuse.decompositions.slicing import span
from tenfuse.decompositions.windows import padded
from tenfuse.frontends.torch.aten.backward import backward_of
from tenfuse.frontends.torch.aten.conventions import along, aten, common_dtype, converted
from tenfuse.ir.dtypes import FLOAT64, INT64, DType
from tenfuse.ir.sizes import Size, maximum, minimum
from tenfuse.tracing.dispatch import call

# A new tensor's shape, dtype and layout come from PyTorch, which leaves only its one value.
aten("""zeros zeros_like new_zeros zero zero_ empty empty_like empty_strided empty_permuted
    new_empty new_empty_strided _efficientzerotensor""")(lambda *args, **settings: 0)
aten("ones ones_like new_ones")(lambda *args, **settings: 1)
aten("full full_like fill fill_.Scalar fill_.Tensor")(lambda like, value, **settings: value)
aten("new_full")(lambda like, shape, value, **settings: value)
aten("scalar_tensor clone _to_copy")(lambda contents, **settings: contents)


@aten("copy copy_.default")
def copy(target: Array, source: Array, non_blocking: bool = False) -> Array:
    return np.broadcast_to(source, target.shape)


def _whole(number: Any) -> Any:
    return call(int, number) if holds_fakes(number) else int(number)


@aten("arange")
def arange(*limits: Any, dtype: DType | None = None, **settings: Any) -> Array:
    start, stop, step = (0, *limits, 1) if len(limits) == 1 else (*limits, 1)[:3]
    if dtype == INT64 or all(python_type(limit) in (bool, int) for limit in limits):
        return call(np.arange, *map(_whole, (start, stop, step)))
    steps = (stop - start) / step
    places = counting(as_extent(_whole(np.ceil(steps))))
    if dtype is not None and dtype.kind in "iu":
        return _whole(start) + _whole(step) * places
    return start + step * cast(places, FLOAT64)


@aten("linspace")
def linspace(
    start: Any, stop: Any, count: int, *, dtype: DType | None = None, **settings: Any
) -> Array:
    """Each half is measured from its own end, so that both ends are exact."""
    dtype = dtype or common_dtype(0.0, *(1j for end in (start, stop) if np.iscomplexobj(end)))
    working = FLOAT64 if dtype.kind in "iu" else dtype
    start, stop = (widened(cast(converted(end, dtype), working)) for end in (start, stop))
    if count == 1:
        return start
    step, places = (stop - start) / (count - 1), counting(as_extent(count))
    rising, falling = cast(places, step.dtype), cast(count - 1 - places, step.dtype)
    return np.where(places < count // 2, start + step * rising, stop - step * falling)


@aten("cat")
def cat(parts: list[Array], dim: int = 0) -> Array:
    dtype = common_dtype(*parts)
    # An empty vector may be joined to a tensor of any shape.
    return np.concatenate([converted(x, dtype) for x in parts if 0 not in x.extents], dim)


@aten("stack")
def stack(parts: list[Array], dim: int = 0) -> Array:
    return cat([np.expand_dims(x, dim) for x in parts], dim)


@aten("flip")
def flip(x: Array, dims: list[int]) -> Array:
    return np.flip(x, tuple(dims)) if x.ndim else x


@aten("roll")
def roll(x: Array, shifts: list[Any], dims: Sequence[int] = ()) -> Array:
    return np.roll(x, tuple(shifts), tuple(dims)) if dims else np.roll(x, shifts[0])


@aten("repeat")
def repeat(x: Array, repeats: list[int]) -> Array:
    shape = (1,) * (len(repeats) - x.ndim) + x.shape
    spread = x.reshape([n for size in shape for n in (1, size)])
    tiled = np.broadcast_to(spread, tuple(n for pair in zip(repeats, shape) for n in pair))
    return tiled.reshape([count * size for count, size in zip(repeats, shape)])


@aten("slice_scatter")
def slice_scatter(
    x: Array, part: Array, dim: int = 0, start: Any = None, stop: Any = None, step: int = 1
) -> Array:
    result = x.copy()
    along(result, dim, slice(start, stop, step)).assign(converted(part, x.dtype))
    return result


@aten("select_scatter")
def select_scatter(x: Array, part: Array, dim: int, index: int) -> Array:
    return slice_scatter(x, np.expand_dims(part, dim), dim, index, index + 1 or None)


def _margins(x: Array, pad: list[Any]) -> list[tuple[Size, Size]]:
    """The padding before and after each axis. PyTorch lists it from the last axis on."""
    pairs = list(zip(map(any_size, pad[::2]), map(any_size, pad[1::2])))
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]


@aten("constant_pad_nd")
def constant_pad(x: Array, pad: list[int], value: Any = 0) -> Array:
    return padded(x, _margins(x, pad), converted(value, x.dtype))


def _pad_from_edges(reflect: bool, x: Array, pad: list[int]) -> Array:
    def margin(x: Array, axis: int, width: Size) -> Array:
        """What comes after the end of an axis."""
        if reflect:
            return span(np.flip(x, axis), axis, 1, width)
        shape = (*x.extents[:axis], width, *x.extents[axis + 1 :])
        return broadcast(span(x, axis, x.extents[axis] - 1, 1), shape)

    margins = _margins(x, pad)
    for axis, widths in enumerate(margins):
        before, after = (maximum(width, 0) for width in widths)
        if (before, after) != (0, 0):
            head = np.flip(margin(np.flip(x, axis), axis, before), axis)
            x = cat([head, x, margin(x, axis, after)], axis)
    return padded(x, [(minimum(a, 0), minimum(b, 0)) for a, b in margins], 0)


for _rank in "123":
    for _name in ("reflection", "replication"):
        _rule = partial(_pad_from_edges, _name == "reflection")
        aten(f"{_name}_pad{_rank}d")(_rule)
        aten(f"{_name}_pad{_rank}d_backward")(backward_of(_rule))

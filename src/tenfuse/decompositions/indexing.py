"""Reading and writing with any key: basic, advanced and boolean indexing, and `ufunc.at`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import (
    Array,
    apply,
    as_array,
    as_item,
    broadcast,
    cast,
    full,
    memory_order,
    primitive,
    reshaped,
    scalar_if_0d,
)
from tenfuse.decompositions.extents import (
    bind,
    common_shape,
    conform,
    is_integer,
    require,
    stretch,
)
from tenfuse.decompositions.overlap import as_assigned
from tenfuse.decompositions.pointwise import LOGICAL_FORMS
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searches import true_places
from tenfuse.decompositions.slicing import position, positions, sliced
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape, minimum, product, provably_le, symbols_in
from tenfuse.ops import Cast, Elementwise, Gather, Scatter, Update, View
from tenfuse.ops.reduction import COMBINERS
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.reinterpretation import Reinterpretation
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import current_trace, emit

_ALL = slice(None)
_DOES_NOT_FIT = "could not broadcast input array from shape {} into shape {}"


@dataclass
class _Selection:
    """An advanced index: `view[indices]`, with its axes then put in `order`."""

    view: FakeArray
    indices: list[FakeArray]
    order: list[int]

    @property
    def gathered_shape(self) -> Shape:
        return self.indices[0].extents + self.view.extents[len(self.indices) :]

    def read(self) -> Array:
        return primitive(Gather(), self.view, *self.indices).permuted(self.order)

    def write(self, values: FakeArray, combine: str | None = None) -> None:
        shape = tuple(self.gathered_shape[axis] for axis in self.order)
        message = (
            "shape mismatch: value array of shape {} could not be broadcast to indexing result "
            "of shape {}"
        )
        part = _fitted(values, shape, message).permuted(layout.inverse(self.order))
        if combine and part.dtype.kind == "c":
            return self._combine_in_order(getattr(np, combine), part)
        scatter(self.view, part, self.indices, combine)

    def _combine_in_order(self, ufunc: np.ufunc, part: FakeArray) -> None:
        """`Scatter` combines only real numbers, so a loop takes one entry at a time."""
        if 0 in part.extents:
            return
        count = product(self.indices[0].extents)
        entries = [reshaped(index, (count,)) for index in self.indices]
        entries.append(reshaped(part, (count, *self.view.extents[len(self.indices) :])))

        def step(trip: Any, whole: Array) -> tuple[bool, list[Array], list[Array]]:
            target = FakeArray(Storage.holding(whole.value), self.view.index_map)
            *place, new = (primitive(Gather(), each, as_array(trip)) for each in entries)
            scatter(target, as_array(ufunc(primitive(Gather(), target, *place), new)), place)
            return True, [FakeArray.holding(target.storage.value)], []

        self.view.require_writeable()
        self.view.storage.advance(
            lambda old: loop(step, [FakeArray.holding(old)], count)[0][0].value
        )


def scatter(
    target: FakeArray, part: FakeArray, indices: list[FakeArray], combine: str | None = None
) -> None:
    """`target[indices] = part`, for indices that are in range and shapes that fit."""
    target.require_writeable()
    if 0 in part.extents:
        return
    if isinstance(target.part, Reinterpretation) and combine is None:
        for place, word in zip(
            target.part.index_maps(target.index_map), target.part.split(part.value)
        ):
            target.storage.change(Scatter(place, None), word, *(x.value for x in indices))
        return
    if target.part:
        copy = FakeArray.holding(target.value)
        scatter(copy, part, indices, combine)
        return target.store(copy.value)
    target.storage.change(Scatter(target.index_map, combine), *(x.value for x in (part, *indices)))


@register_decomposition("operator.getitem")
def getitem(x: Array, key: Any) -> Array:
    x = as_array(x)
    entries, is_element = _parse(x, key)
    if _index_arrays(entries):
        return _select(x, entries).read()
    view = sliced(x, _without_ellipsis(x, entries))
    if is_element:
        return scalar_if_0d(view if view.contents is None else as_array(view.contents[()]))
    # A 0-d array picks like an integer but, being an array, gives a copy.
    return view.copy() if any(type(entry) is FakeArray for entry in entries) else view


@register_decomposition("operator.setitem")
def setitem(x: Array, key: Any, values: Any) -> None:
    x = as_array(x)
    x.require_writeable()
    entries, is_element = _parse(x, key)
    arrays = _index_arrays(entries)
    values = float_errors.converted(values, (cast if arrays else as_item)(values, x.dtype))
    if not arrays:
        if is_element and values.ndim:
            raise ValueError("setting an array element with a sequence.")
        view = sliced(x, _without_ellipsis(x, entries))
        # `a[key] += b` ends by assigning the updated view to itself.
        if (values.storage, values.index_map, values.part) != (
            view.storage,
            view.index_map,
            view.part,
        ):
            view.store(_fitted(as_assigned(values, view), view.extents, _DOES_NOT_FIT).value)
    elif len(arrays) > 1 or arrays[0].dtype != BOOL or not _write_by_mask(x, entries, values):
        _select(x, entries).write(values)


@register_decomposition("numpy.ufunc.at")
def at(ufunc: np.ufunc, x: Array, key: Any, values: Any = None, /) -> None:
    x, name = as_array(x), ufunc.__name__
    if name not in (*COMBINERS, "subtract", "logical_and", "logical_or") or float_errors.raised():
        raise UnsupportedError(f"numpy.{name}.at is not supported here")
    if values is None:
        raise ValueError("second operand needed for ufunc")
    values = as_array(values)
    dtype = ufunc.resolve_dtypes((x.dtype, values.dtype, None))[-1]
    # Narrowing each value first is the same as narrowing each result only where integers wrap.
    wraps = {x.dtype.kind, dtype.kind} <= set("iu") and name not in ("maximum", "minimum")
    if dtype != x.dtype and not wraps and not dtype.kind == x.dtype.kind == "f":
        raise UnsupportedError(f"numpy.{name}.at of {values.dtype} into {x.dtype}")
    values = cast(values, x.dtype)
    if name == "subtract":
        name, values = "add", -values
    if x.dtype == BOOL:
        name = LOGICAL_FORMS.get(name, name).replace("logical", "bitwise")
    entries, _ = _parse(x, key)
    if not _index_arrays(entries):
        x[key] = getattr(np, name)(x[key], values)
        return
    selection = _select(x, entries)
    # Adding each part by itself is faster for each entry, but copies all of `x`.
    adds_few = estimated_count(selection.gathered_shape) < estimated_count(x.extents)
    is_in_order = name in ("maximum", "minimum") or (name == "add" and adds_few)
    if x.dtype.kind != "c" or (is_in_order and not x.part):
        selection.write(values, name)
    elif name == "add":
        _select(x.real, entries).write(values.real, name)
        _select(x.imag, entries).write(values.imag, name)
    else:
        raise UnsupportedError(f"numpy.{name}.at of complex numbers is not supported")


@register_decomposition("numpy.flatnonzero")
def flatnonzero(a: Array) -> Array:
    mask = cast(a, BOOL)
    size = product(mask.extents)
    if size == 0:
        return full((0,), 0)
    mask = reshaped(mask, (size,))
    return true_places(mask, bind(mask.sum(), 0, size))


@register_decomposition("numpy.nonzero")
def nonzero_columns(a: Array) -> tuple[Array, ...]:
    """NumPy gives the columns of one array, which shows in what `ravel` copies."""
    indices = nonzero(a)
    return tuple(np.stack(indices, axis=1).T) if indices[1:] else indices


def nonzero(a: Array) -> tuple[Array, ...]:
    a = as_array(a)
    if not a.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    flat, indices = flatnonzero(a), []
    for length in a.shape[:0:-1]:
        with np.errstate(divide="ignore"):
            flat, index = np.divmod(flat, length)
        indices.append(index)
    return (flat, *reversed(indices))


def _parse(x: FakeArray, key: Any) -> tuple[list[Any], bool]:
    """The key's entries, with arrays as fakes, and whether they pick exactly one element."""
    entries = list(map(_entry, key if isinstance(key, tuple) else (key,)))
    if sum(entry is ... for entry in entries) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if (used := sum(map(_axes_used, entries))) > x.ndim:
        raise IndexError(
            f"too many indices for array: array is {x.ndim}-dimensional, but {used} were indexed"
        )
    return entries, len(entries) == x.ndim and all(map(is_integer, entries))


def _entry(entry: Any) -> Any:
    if entry is None or entry is ... or type(entry) in (slice, int):
        return entry
    if is_integer(entry) and not isinstance(entry, np.ndarray):
        return entry
    array = as_array(entry)
    if isinstance(entry, list | tuple) and 0 in array.extents:
        return cast(array, INT64)
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return array


def _index_arrays(entries: list[Any]) -> list[FakeArray]:
    return [entry for entry in entries if isinstance(entry, FakeArray) and not is_integer(entry)]


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, FakeArray) and entry.dtype == BOOL


def _axes_used(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _without_ellipsis(x: FakeArray, entries: list[Any]) -> list[Any]:
    for place, entry in enumerate(entries):
        if entry is ...:
            skipped = x.ndim - sum(map(_axes_used, entries))
            return entries[:place] + [_ALL] * skipped + entries[place + 1 :]
    return entries


def _checked_mask(mask: FakeArray, x: FakeArray, first_axis: int) -> Array:
    extents = x.extents[first_axis : first_axis + mask.ndim]
    for axis, (have, want) in enumerate(zip(mask.shape, map(number, extents)), first_axis):
        message = (
            f"boolean index did not match indexed array along axis {axis}; size of axis is {{}} "
            "but size of corresponding boolean axis is {}"
        )
        require((have == want) | (have == 0), IndexError, message, want, have)
    if all(have == want or provably_le(1, have) for have, want in zip(mask.extents, extents)):
        return conform(mask, extents, "the mask does not fit")
    # NumPy lets an empty axis of a mask stand for one of any length.
    shared = tuple(slice(number(length)) for length in map(minimum, mask.extents, extents))
    padded = full(extents, False)
    padded[shared] = mask[shared]
    return padded


def _select(x: FakeArray, entries: list[Any]) -> _Selection:
    advanced = [n for n, e in enumerate(entries) if isinstance(e, FakeArray) or is_integer(e)]
    adjacent = advanced[-1] - advanced[0] < len(advanced)
    key: list[Any] = []
    picks: dict[int, FakeArray] = {}  # The indices for each axis of the view that has any.
    axis = view_axis = 0
    for entry in _without_ellipsis(x, entries):
        if _is_mask(entry):
            found = (
                _picked_by(_checked_mask(entry, x, axis)) if entry.ndim else [flatnonzero(entry)]
            )
            picks.update(enumerate(found, view_axis))
            key += [_ALL] * entry.ndim or [None]
        elif isinstance(entry, FakeArray) and entry.ndim:
            picks[view_axis] = positions(entry, axis, x.extents[axis])
            key.append(_ALL)
        else:
            key.append(
                number(position(entry, axis, x.extents[axis])) if is_integer(entry) else entry
            )
        axis += _axes_used(entry)
        view_axis = sum(not is_integer(done) for done in key)
    view = sliced(x, key)
    try:
        shape = common_shape([index.extents for index in picks.values()])
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing arrays: {error}") from None
    # In memory the indices' axes come first, and the others keep their order.
    others = [axis for axis in memory_order(view) if axis not in picks]
    order = [len(shape) + others.index(axis) for axis in sorted(others)]
    place = min(picks) if adjacent else 0
    order[place:place] = range(len(shape))
    indices = [stretch(index, shape) for index in picks.values()]
    return _Selection(view.permuted([*picks, *others]), indices, order)


def _fitted(values: FakeArray, shape: Shape, message: str) -> Array:
    """The right side of an assignment, broadcast. It may have extra leading axes of length one."""
    extra = max(values.ndim - len(shape), 0)
    if extra and all(extent == 1 for extent in values.extents[:extra]):
        values = reshaped(values, values.extents[extra:])
    return stretch(values, shape, message)


def _write_by_mask(x: FakeArray, entries: list[Any], values: FakeArray) -> bool:
    """Writes with a `where` and no search for the true elements, if the values allow it."""
    entries = _without_ellipsis(x, entries)
    place = next(n for n, entry in enumerate(entries) if _is_mask(entry))
    before, after = entries[:place], entries[place + 1 :]
    mask = _checked_mask(entries[place], x, sum(map(_axes_used, before)))
    view = sliced(x, before + [_ALL] * mask.ndim + after)
    if not values.ndim:
        trailing = view.ndim - mask.ndim - sum(not is_integer(entry) for entry in before)
        mask = reshaped(mask, mask.extents + (1,) * trailing)
    elif not 0 < mask.ndim == view.ndim or (values := _before_masking(values.value, mask)) is None:
        return False
    view.store(apply("where", broadcast(mask, view.extents), values, view).value)
    return True


def _picked_by(mask: FakeArray) -> tuple[Array, ...]:
    """`nonzero(mask)`, noting for `unselected` which mask gives arrays of that length."""
    found = nonzero(mask)
    current_trace().once((_picked_by, found[0].extents), lambda: FakeArray.holding(mask.value))
    return found


def unselected(x: FakeArray) -> tuple[Array, Array] | None:
    """If `x` is `whole[mask]` for some `whole` that takes no search to make: that, and the mask."""
    mask = None if x.is_fixed else current_trace().once((_picked_by, x.extents), lambda: None)
    whole = None if mask is None else _before_masking(x.value, mask)
    return None if whole is None else (whole, mask)


def _before_masking(value: Value, mask: FakeArray) -> Array:
    """For `f(a[mask], b[mask])` with an elementwise `f`, the array `f(a, b)`. Else None."""
    indices = tuple(index.value for index in nonzero(mask))
    whole: dict[Value, Value] = {}
    pending = [value]
    while pending:
        current = pending[-1]
        node = current.node
        if not current.shape:
            whole[current] = current
        elif current.shape != indices[0].shape:
            return None
        elif node and isinstance(node.op, View) and not symbols_in(*node.op.index_map.index):
            whole[current] = emit(
                View(IndexMap(mask.extents, node.op.index_map.index)), *node.inputs
            )
        elif node and (isinstance(node.op, Elementwise | Cast) or _replaces_all(node)):
            if missing := [operand for operand in node.inputs if operand not in whole]:
                pending += missing
                continue
            operands = [whole[operand] for operand in node.inputs]
            whole[current] = operands[1] if _replaces_all(node) else emit(node.op, *operands)
        elif node and isinstance(node.op, Gather) and node.inputs[1:] == indices:
            if node.inputs[0].shape != mask.extents:
                return None
            whole[current] = node.inputs[0]
        else:
            return None
        pending.pop()
    return FakeArray.holding(whole[value])


def _replaces_all(node: Node) -> bool:
    return isinstance(node.op, Update) and node.op.index_map.is_identity(node.inputs[0].shape)

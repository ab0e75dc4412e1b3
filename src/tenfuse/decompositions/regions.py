"""Loops and branches over functions of fake arrays, which write to nothing outside themselves."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from tenfuse.decompositions.basics import Array, as_array, cast, check, known
from tenfuse.decompositions.carriers import carried_in, taken_from
from tenfuse.decompositions.extents import bind, conform
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import (
    OPEN,
    carrier_type,
    common_limit,
    is_modest,
    open_type,
    placement,
    varying_axes,
)
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, product, substitute, symbols_in
from tenfuse.ops import Branch, Loop, Update
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.trace import current_trace, emit

# From the trip's number and the state: whether to go on, the next state, and what to collect.
Step: TypeAlias = Callable[..., tuple[Any, Sequence[Array], Sequence[Array]]]

_CHANGES = "an array in a loop changes its dtype or shape from trip to trip"


class ChangingTypeError(UnsupportedError):
    """An array's dtype or shape depends on the trip, or its dtype or rank on the branch."""


def _made_in(*regions: Graph) -> set[Symbol]:
    return {node.op.defines for region in regions for node in region.nodes if node.op.defines}


def loop(
    step: Step, state: Sequence[Array], trips: Size | None, proceed: Any = True, trust: bool = False
) -> tuple[list[Array], list[Array]]:
    """The last state, and what `step` collected, stacked. It runs at most `trips` times.

    With `trust`, a size that seems to depend on the trip is checked to be the same on each.
    """
    trace, first = current_trace(), [x.value for x in (cast(proceed, BOOL), *state)]
    counter = trace.symbol(0, 2**62 if trips is None else trips - 1)
    body = Graph([Value(value.type) for value in first[1:]])
    with trace.inside(body):
        again, after, rows = step(number(counter.expr), *map(FakeArray.holding, body.parameters))
        again, inner = cast(again, BOOL), {counter, *_made_in(body)}
        after = [_as_type(x, old.type, inner, trust) for x, old in zip(after, first[1:])]
        # A row with a size that only a run can tell is collected flat, and so are its sizes.
        unknown = {
            k: varying_axes([x.extents], inner)
            for k, x in enumerate(rows)
            if varying_axes([x.extents], inner - {counter})
        }
        lengths = [as_array(rows[k].shape[axis]) for k, axes in unknown.items() for axis in axes]
        rows = [
            x if k in unknown else _as_type(x, _first_type(x, counter), inner, trust)
            for k, x in enumerate((*rows, *lengths))
        ]
        runs_out = known(again) is True and known(as_array(proceed)) is True
        stacks = [
            Value(ArrayType(x.dtype, (OPEN,)) if k in unknown else _stack_type(x, trips, runs_out))
            for k, x in enumerate(rows)
        ]
        body.parameters += [*stacks, Value(ArrayType(INT64, ()))]
        filled = [_with_row(stack, row, counter.expr) for stack, row in zip(stacks, rows)]
        done = as_array(number(counter.expr + 1))
        body.results = [*(x.value for x in (again, *after)), *filled, done.value]
    first += [*(carried_in(stack.type, None) for stack in stacks), as_array(0).value]
    *last, done = trace.emit(Loop(counter, trips), *first, regions=[body]).outputs
    count = LARGEST_SIZE if trips is None else trips
    if rows and (trips is None or not runs_out):
        count = bind(FakeArray.holding(done), 0, common_limit([count], set()))
    stacked, shapes = last[len(state) :], [[count, *row.extents] for row in rows]
    for k, axes in reversed(unknown.items()):
        for axis in reversed(axes):
            each = taken_from(stacked.pop(), (count,))
            length = each.max(initial=0)
            check(each == length, ValueError, "a loop collects arrays of different shapes")
            shapes[k][axis + 1] = bind(length, 0, common_limit([rows[k].extents[axis]], inner))
    collected = [taken_from(stack, tuple(shape)) for stack, shape in zip(stacked, shapes)]
    return [*map(FakeArray.holding, last[: len(state)])], collected


def _stack_type(row: Array, trips: Size | None, runs_out: bool) -> ArrayType:
    """The type of an array with a row for each trip."""
    if trips is None or not (runs_out or is_modest(row.dtype, (trips, *row.extents))):
        trips = OPEN
    return ArrayType(row.dtype, (trips, *row.extents))


def _with_row(stack: Value, row: Array, trip: Size) -> Value:
    if len(stack.shape) > row.ndim:
        place = IndexMap(row.extents, (trip, *index_of(row.extents)))
    else:
        place = placement(stack.shape, row.extents, trip * product(row.extents))
    return emit(Update(place), stack, row.value)


class _Resized(Exception):
    """Tracing found more axes of the state that change size, and must start again."""


def growing_loop(
    step: Step, state: Sequence[Array], trips: Size | None, proceed: Any = True
) -> tuple[list[Array], list[Array]]:
    """As `loop` with `trust`, for state whose sizes may change from trip to trip.

    Such an array is carried in an open one, and its sizes as further state.
    """
    varying: dict[int, set[int]] = {}  # The axes that change, by position in the state.

    def packed(arrays: Sequence[Array]) -> list[Array]:
        carried, sizes = list(arrays), []
        for k, axes in varying.items():
            x, carrier = arrays[k], open_type(state[k].dtype, state[k].extents, sorted(axes))
            if (x.dtype, x.ndim) != (state[k].dtype, state[k].ndim):
                raise _changing(state[k].value.type, x)
            carried[k] = FakeArray.holding(carried_in(carrier, x.value))
            sizes += [as_array(x.shape[axis]) for axis in sorted(axes)]
        return carried + sizes

    def unpacked(carried: Sequence[Array]) -> list[Array]:
        arrays, sizes = list(carried[: len(state)]), iter(carried[len(state) :])
        for k, axes in varying.items():
            shape = [
                bind(next(sizes), 0, LARGEST_SIZE) if axis in axes else extent
                for axis, extent in enumerate(state[k].extents)
            ]
            arrays[k] = taken_from(arrays[k].value, tuple(shape))
        return arrays

    def packed_step(counter: Any, *carried: Array) -> Any:
        before = unpacked(carried)
        again, after, rows = step(counter, *before)
        changed = [
            (k, axis)
            for k, (old, new) in enumerate(zip(before, after))
            for axis in range(old.ndim if old.ndim == new.ndim else 0)
            if old.extents[axis] != new.extents[axis] and axis not in varying.get(k, ())
        ]
        for k, axis in changed:
            varying.setdefault(k, set()).add(axis)
        if changed:
            raise _Resized
        return again, packed(after), rows

    while True:
        with suppress(_Resized):
            last, stacks = loop(packed_step, packed(state), trips, proceed, trust=True)
            return unpacked(last), stacks


def _first_type(x: Array, counter: Symbol) -> ArrayType:
    return ArrayType(x.dtype, tuple(substitute(n, {counter: 0}) for n in x.extents))


def _as_type(x: Array, wanted: ArrayType, inner: set[Symbol], trust: bool) -> Array:
    alike = (x.dtype, x.ndim) == (wanted.dtype, len(wanted.shape)) and all(
        have == want or (trust and not inner.isdisjoint(symbols_in(have)))
        for have, want in zip(x.extents, wanted.shape)
    )
    if not alike:
        raise _changing(wanted, x)
    return conform(x, wanted.shape, _CHANGES)


def _changing(old: ArrayType, new: Array) -> ChangingTypeError:
    return ChangingTypeError(f"{_CHANGES}: {old} becomes {new.value.type}")


def branch(condition: Array, *arms: Callable[[], Sequence[Array]]) -> list[Array]:
    """The results of the first arm if `condition` holds, else of the second. Sizes may differ."""
    trace, regions = current_trace(), [Graph(), Graph()]
    outcomes = []
    for region, arm in zip(regions, arms, strict=True):
        with trace.inside(region):
            outcomes.append(arm())
    inner = _made_in(*regions)
    carriers, varying = [], []
    for a, b in zip(*outcomes, strict=True):
        if (a.dtype, a.ndim) != (b.dtype, b.ndim):
            types = f"{a.value.type} or {b.value.type}"
            raise ChangingTypeError(f"depending on run-time values, a result is {types}")
        carriers.append(carrier_type(a.dtype, [a.extents, b.extents], inner))
        varying.append(varying_axes([a.extents, b.extents], inner))
    for region, results in zip(regions, outcomes):
        with trace.inside(region):
            sizes = [as_array(x.shape[axis]) for x, axes in zip(results, varying) for axis in axes]
            region.results = [carried_in(type_, x.value) for type_, x in zip(carriers, results)]
            region.results += [size.value for size in sizes]
    op = Branch(tuple(value.type for value in regions[0].results))
    outputs = trace.emit(op, condition.value, regions=regions).outputs
    lengths, joined = map(FakeArray.holding, outputs[len(carriers) :]), []
    for output, axes, a, b in zip(outputs, varying, *outcomes):
        shape = (
            bind(next(lengths), 0, common_limit(pair, inner)) if axis in axes else pair[0]
            for axis, pair in enumerate(zip(a.extents, b.extents))
        )
        joined.append(taken_from(output, tuple(shape)))
    return joined

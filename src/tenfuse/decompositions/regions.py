"""Loops and branches over functions of fake arrays, which write to nothing outside themselves."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from tenfuse.decompositions.basics import Array, as_array, cast, check, known, primitive
from tenfuse.decompositions.extents import bind, conform, upper_bound
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.sizes import Shape, Size, Symbol, interval, minimum, product, substitute, symbols_in
from tenfuse.ops import Branch, Empty, Loop
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.trace import current_trace

# From the trip's number and the state: whether to go on, the next state, and what to collect.
Step: TypeAlias = Callable[..., tuple[Any, Sequence[Array], Sequence[Array]]]

# Bounds on what a loop collects when data decides its trips, since memory is planned ahead.
_COLLECTED_TRIPS, _COLLECTED_ELEMENTS = 2**16, 2**26
_GROWTH = 2**12  # By how much an axis of a loop's state may grow.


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
        # A size that only a run can tell is collected too, and its row is padded to its bound.
        unknown = _axes_with(inner - {counter}, rows)
        lengths = [as_array(rows[k].shape[axis]) for k, axis in unknown]
        rows = [_at_largest(x, inner - {counter}) for x in rows]
        rows = [_as_type(x, _first_type(x, counter), inner, trust) for x in (*rows, *lengths)]
        runs_out = trips is not None and known(again) is True and known(as_array(proceed)) is True
        bound: Size = _collection_bound(trips, rows, runs_out)
        if rows and bound != trips:
            message = f"a loop collects results from more than {bound} trips"
            check(number(counter.expr) < number(bound), UnsupportedError, message)
        place = counter.expr if bound == trips else counter.expr % bound
        stacks = [Value(ArrayType(row.dtype, (bound, *row.extents))) for row in rows]
        body.parameters += [*stacks, Value(ArrayType(INT64, ()))]
        filled = list(map(FakeArray.holding, stacks))
        for stack, row in zip(filled, rows):
            span(stack, 0, place, 1).store(row[None].value)
        done = as_array(number(counter.expr + 1))
        body.results = [x.value for x in (again, *after, *filled, done)]
    first += [*(trace.emit(Empty(stack.type)).outputs[0] for stack in stacks), as_array(0).value]
    *last, done = map(
        FakeArray.holding, trace.emit(Loop(counter, trips), *first, regions=[body]).outputs
    )
    if trips is not None and runs_out:
        count = minimum(trips, bound)
    else:
        count = bind(done, 0, bound) if rows else 0
    collected = [span(stack, 0, 0, count) for stack in last[len(state) :]]
    for k, axis in reversed(unknown):
        each = collected.pop()
        length = each.max(initial=0)
        check(each == length, ValueError, "a loop collects arrays of different shapes")
        size = bind(length, 0, collected[k].extents[axis + 1])
        collected[k] = span(collected[k], axis + 1, 0, size)
    return last[: len(state)], collected


class _Resized(Exception):
    """Tracing found more axes of the state that change size, and must start again."""


def growing_loop(
    step: Step, state: Sequence[Array], trips: Size | None, proceed: Any = True
) -> tuple[list[Array], list[Array]]:
    """As `loop` with `trust`, for state whose sizes may change from trip to trip.

    Such an array is carried in the corner of a larger one, and its sizes as further state.
    """
    bounds: dict[tuple[int, int], int] = {}  # By position in the state, and axis.

    def enlarged(k: int) -> Array:
        shape = tuple(bounds.get((k, axis), n) for axis, n in enumerate(state[k].extents))
        return _enlarged(state[k], shape)

    def corners(carried: Sequence[Array]) -> list[Array]:
        arrays = list(carried[: len(state)])
        for ((k, axis), bound), size in zip(bounds.items(), carried[len(state) :]):
            arrays[k] = span(arrays[k], axis, 0, bind(size, 0, bound))
        return arrays

    def padded_step(counter: Any, *carried: Array) -> Any:
        before = corners(carried)
        again, after, rows = step(counter, *before)
        changed = {
            (k, axis): upper_bound(state[k].extents[axis]) + _GROWTH
            for k, (old, new) in enumerate(zip(before, after))
            for axis in range(old.ndim if old.ndim == new.ndim else 0)
            if old.extents[axis] != new.extents[axis] and (k, axis) not in bounds
        }
        if changed:
            bounds.update(changed)
            raise _Resized
        wholes = [FakeArray.holding(x.value) for x in carried[: len(state)]]
        targets, parts, sizes = list(wholes), list(after), []
        for (k, axis), bound in bounds.items():
            length, message = parts[k].shape[axis], f"an array in a loop grows past {bound} rows"
            check(length <= bound, UnsupportedError, message)
            size = minimum(parts[k].extents[axis], bound)
            targets[k], parts[k] = (span(x, axis, 0, size) for x in (targets[k], parts[k]))
            sizes.append(as_array(length))
        for k in {k for k, _ in bounds}:
            targets[k].store(_as_type(parts[k], targets[k].value.type, set(), False).value)
            parts[k] = wholes[k]
        return again, [*parts, *sizes], rows

    while True:
        first = [*map(enlarged, range(len(state)))]
        first += [as_array(state[k].shape[axis]) for k, axis in bounds]
        with suppress(_Resized):
            last, stacks = loop(padded_step, first, trips, proceed, trust=True)
            return corners(last), stacks


def _collection_bound(trips: Size | None, rows: Sequence[Array], runs_out: bool) -> Size:
    """The most trips whose results can be collected."""
    widest = max((upper_bound(product(row.extents)) for row in rows), default=1)
    most = max(min(_COLLECTED_TRIPS, _COLLECTED_ELEMENTS // max(widest, 1)), 1)
    if trips is None:
        return most
    limit = interval(trips)[1]
    return trips if limit <= most or (runs_out and limit < 2**31 - 1) else most


def _axes_with(symbols: set[Symbol], arrays: Sequence[Array]) -> list[tuple[int, int]]:
    """The position of the array, and the axis, of each size that depends on `symbols`."""
    sizes = ((k, axis, n) for k, x in enumerate(arrays) for axis, n in enumerate(x.extents))
    return [(k, axis) for k, axis, n in sizes if not symbols.isdisjoint(symbols_in(n))]


def _at_largest(x: Array, symbols: set[Symbol]) -> Array:
    shape = (n if symbols.isdisjoint(symbols_in(n)) else upper_bound(n) for n in x.extents)
    return _enlarged(x, tuple(shape))


def _first_type(x: Array, counter: Symbol) -> ArrayType:
    return ArrayType(x.dtype, tuple(substitute(n, {counter: 0}) for n in x.extents))


def _as_type(x: Array, wanted: ArrayType, inner: set[Symbol], trust: bool) -> Array:
    alike = (x.dtype, x.ndim) == (wanted.dtype, len(wanted.shape)) and all(
        have == want or (trust and not inner.isdisjoint(symbols_in(have)))
        for have, want in zip(x.extents, wanted.shape)
    )
    message = "an array in a loop changes its dtype or shape from trip to trip"
    if not alike:
        raise ChangingTypeError(f"{message}: {wanted} becomes {x.value.type}")
    return conform(x, wanted.shape, message)


def branch(condition: Array, *arms: Callable[[], Sequence[Array]]) -> list[Array]:
    """The results of the first arm if `condition` holds, else of the second. Sizes may differ."""
    trace, regions = current_trace(), [Graph(), Graph()]
    outcomes = []
    for region, arm in zip(regions, arms, strict=True):
        with trace.inside(region):
            outcomes.append(arm())
    inner = _made_in(*regions)
    shapes, varying = [], []
    for a, b in zip(*outcomes, strict=True):
        if (a.dtype, a.ndim) != (b.dtype, b.ndim):
            types = f"{a.value.type} or {b.value.type}"
            raise ChangingTypeError(f"depending on run-time values, a result is {types}")
        pairs = list(zip(a.extents, b.extents))
        varies = [m != n or not inner.isdisjoint(symbols_in(m)) for m, n in pairs]
        shapes.append(tuple(max(map(upper_bound, p)) if v else p[0] for p, v in zip(pairs, varies)))
        varying.append([axis for axis, flag in enumerate(varies) if flag])
    for region, results in zip(regions, outcomes):
        with trace.inside(region):
            sizes = [as_array(x.shape[axis]) for x, axes in zip(results, varying) for axis in axes]
            region.results = [x.value for x in (*map(_enlarged, results, shapes), *sizes)]
    op = Branch(tuple(value.type for value in regions[0].results))
    outputs = map(FakeArray.holding, trace.emit(op, condition.value, regions=regions).outputs)
    joined = [next(outputs) for _ in shapes]
    for k, axes in enumerate(varying):
        for axis in axes:
            joined[k] = span(joined[k], axis, 0, bind(next(outputs), 0, shapes[k][axis]))
    return joined


def _enlarged(x: Array, shape: Shape) -> Array:
    if x.extents == shape:
        return x
    corner = whole = primitive(Empty(ArrayType(x.dtype, shape)))
    for axis, extent in enumerate(x.extents):
        corner = span(corner, axis, 0, extent)
    corner.store(x.value)
    return whole

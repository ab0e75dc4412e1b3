"""Where a vector loop needs masks, and which of its accesses stream through main memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tenfuse.backends.cpu.access import limits
from tenfuse.backends.cpu.assignments import skippable
from tenfuse.backends.cpu.integers import (
    is_certain,
    linearised,
)
from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.pieces import negated, tests_in
from tenfuse.backends.cpu.point import Point
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.fixed import MAX_SHUFFLED_STRIDE
from tenfuse.ir.estimates import (
    at_typical,
    depends_on_arguments,
    is_given,
    usual_extremes,
)
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import (
    Size,
    Symbol,
    constant_part,
    interval,
    slope,
    substitute,
    symbols_in,
    terms,
)
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.dependence import ends, varies
from tenfuse.loopir.expressions import Datum, Load, Scalar, data_in, in_order
from tenfuse.loopir.statements import Kind, Nest, Store

Edges = dict[Size, Size]  # Conditions, each with its least value over the inner axes.


def streams_of(nest: Nest, axis: Axis, costs: CpuCostModel) -> list[tuple[Buffer, Size, int]]:
    """The leading address and the step of each run through an array too large for the cache."""
    leaders: dict[tuple[Buffer, Size], tuple[Buffer, Size, int]] = {}
    if nest.prefetch or skippable(nest, costs.vectors):
        return []
    for buffer, index, _ in nest.accesses:
        address = buffer.address(index)
        step, shift = slope(address, axis), _shift(address)
        most = buffer.usual_bytes if buffer.space is Space.PRIVATE else interval(buffer.nbytes)[1]
        large = most > costs.caches.min_prefetched_bytes
        if not (large and step and abs(step) <= MAX_SHUFFLED_STRIDE):
            continue
        known = leaders.setdefault((buffer, address - shift), (buffer, address, step))
        if constant_part(at_typical(shift - _shift(known[1]))) > 0:
            leaders[buffer, address - shift] = (buffer, address, step)
    return [
        (buffer, address, step)
        for buffer, address, step in leaders.values()
        if not varies(address - axis.expr * step, axis.position)
    ]


def load_limits(nest: Nest) -> Iterator[Size]:
    """The conditions for the loads to be inside their buffers."""
    combined = (s for s in nest.stores if nest.kind is Kind.SCATTER and s.combine)
    loads: list[Load | Store] = [*(s for s in nest.scalars if isinstance(s, Load)), *combined]
    for each in () if nest.in_bounds else loads:
        yield from limits(each.buffer, each.index)


def _conditions(nest: Nest) -> Iterator[Size]:
    yield from load_limits(nest)
    yield from tests_in(nest)
    yield from (linearised(guard) for store in nest.stores for guard in store.guards)


def edges_of(nest: Nest, axis: Axis) -> Edges:
    """The conditions that fail only near an edge."""
    usual, sized = [], set(filter(depends_on_arguments, load_limits(nest)))
    tests = set(tests_in(nest))
    for condition in _conditions(nest):
        low, high = usual_extremes(condition)
        # The range of a load's limit is loose where run-time sizes are in it.
        if math.isinf(high - low) or high >= -low * (0.25 if condition in sized else 2):
            usual.append(condition)
        elif condition in tests and -low >= 2 * high + 3:
            usual.append(negated(condition))
    return bounding(axis, usual)


def bounding(axis: Axis, conditions: Iterable[Size]) -> Edges:
    """Those of `conditions` that may fail, and hold on one stretch of the axis."""
    edges = {}
    for condition in conditions:
        if is_certain(condition):
            continue
        # An index from data that is loaded outside the loop is steady in it.
        outer = (s for s in data_in(condition) if _is_steady(s, axis))
        steady = {Datum(s): Symbol(f"steady{s.serial}") for s in outer}
        plain = substitute(condition, {datum: s.expr for datum, s in steady.items()})
        if worst := ends(plain, axis.position + 1):
            step = slope(worst[0], axis)
            if step is not None and not varies(worst[0] - axis.expr * step, axis.position):
                edges[condition] = substitute(worst[0], {s: d.expr for d, s in steady.items()})
    return edges


def tightest(conditions: Iterable[Size]) -> list[Size]:
    """Of conditions that differ by a constant, the one that implies the others."""
    found: dict[Size, Size] = {}
    for condition in sorted(conditions, key=constant_part):
        found.setdefault(condition - constant_part(condition), condition)
    return list(found.values())


def interior(axis: Axis, lanes: int, point: Point, conditions: Iterable[Size]) -> tuple[Vec, Vec]:
    """The range of first lanes for which all `conditions` hold in the whole vector."""
    low, high = point.function.constant(0), point.integers.first(axis.extent) - (lanes - 1)
    for condition in tightest(conditions):
        step = slope(condition, axis) or 0
        rest = condition - axis.expr * step
        if step > 0:
            low = low.intrinsic("smax", point.integers.first(-(rest // step)))
        elif step < 0:
            high = high.intrinsic("smin", point.integers.first(rest // -step + 2 - lanes))
        else:
            high = (point.integers.first(rest) >= 0).select(high, 0)
    return low, high


def _is_steady(scalar: Scalar, axis: Axis) -> bool:
    symbols = symbols_in(*(size for each in in_order([scalar]) for size in each.sizes))
    return not any(isinstance(s, Axis) and s.position >= axis.position for s in symbols)


def _shift(address: Size) -> Size:
    """The part of an address that stays the same for a whole run."""
    steady = (atom.expr * factor for atom, factor in terms(address).items() if is_given(atom.expr))
    return sum(steady) + constant_part(address)

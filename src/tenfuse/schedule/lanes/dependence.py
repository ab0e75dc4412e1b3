"""Finds the buffers that a group of trips can store to together, once all have done their loads.

Each trip must have elements of its own, which it then keeps in registers. Whatever else it loads
from such a buffer must not be an element of its own or of an earlier trip. Where that depends on
run-time values, as for `a[i, j] -= a[k, j]`, it is tested before each group.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial, reduce
from itertools import combinations

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import Size
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.dependence import may_overlap
from tenfuse.loopir.expressions import Literal, Load, Scalar, apply, holds, in_order, literal
from tenfuse.loopir.rewriting import names_in_sizes, roots_of, stores_in
from tenfuse.loopir.statements import walk
from tenfuse.schedule.lanes.inlining import Body

_TRUE, _FALSE = literal(True, BOOL), literal(False, BOOL)


def independent_buffers(body: Body) -> dict[Buffer, list[Scalar]]:
    """Each such buffer, with the conditions that must hold in every lane."""
    stored: defaultdict[Buffer, dict[Index, None]] = defaultdict(dict)
    for store in stores_in(body.stmts):
        if store.buffer not in body.own:
            stored[store.buffer][store.index] = None
    scalars = in_order(root for stmt in walk(body.stmts) for root in roots_of(stmt))
    found = {}
    for buffer, places in stored.items():
        if not all(all(map(body.is_steady, at)) and any(map(body.step, at)) for at in places):
            continue
        loads = [s.index for s in scalars if isinstance(s, Load) and s.buffer is buffer]
        conditions = [
            *(_apart(a, b, body, is_load=False) for a, b in combinations(places, 2)),
            *(_apart(a, b, body, is_load=True) for a in places for b in loads if a != b),
        ]
        if _FALSE not in conditions:
            found[buffer] = [condition for condition in conditions if condition is not _TRUE]
    return found


def _apart(stored: Index, other: Index, body: Body, is_load: bool) -> Scalar:
    """A test that no trip's `other` is the element that it, or an earlier trip, has `stored`."""
    pairs = list(zip(stored, other))
    # If only a trip's own access can meet its store, then it is enough to compare those two.
    is_one_trip = any(a == b and body.step(a) for a, b in pairs)
    is_one_trip |= body.counter not in names_in_sizes(*other)
    # A load whose index changes may be made in turn, and so after the stores of later trips.
    is_early = is_load and all(map(body.is_steady, other))
    ways = []
    for a, b in pairs:
        if not body.is_steady(b):
            continue
        step, is_parallel = body.step(a), body.step(a) == body.step(b)
        if is_one_trip or (is_parallel and step == 0):
            ways.append(_differ(a, b))
        elif is_parallel and step:
            ahead = b - a if step > 0 else a - b
            if isinstance(ahead, int) and ahead % step:
                return _TRUE
            ways.append(holds(ahead - 1) if is_early else _FALSE)
    return _any(ways)


def _differ(a: Size, b: Size) -> Scalar:
    return _any([holds(a - b - 1), holds(b - a - 1)]) if may_overlap((a,), (b,)) else _TRUE


def _any(tests: list[Scalar]) -> Scalar:
    undecided = [test for test in tests if not isinstance(test, Literal)]
    if _TRUE in tests or not undecided:
        return _TRUE if _TRUE in tests else _FALSE
    return reduce(partial(apply, "bitwise_or"), undecided)

"""Plans how a user's loop runs several trips at once, one in each lane of a vector.

It takes the loops of scalar statements that could not become nests: those with inner loops,
branches, checks, or values that pass from trip to trip. Each lane computes what its trip would, in
the same order, so no result changes. The loop itself stays as it is, for the last few trips and for
any group of trips in which a check fails.

    for i from 0 to n:                      vector:  t = sqrt(x[i])
      y[i] = sqrt(x[i])                              assert t < 9
      assert y[i] < 9               =>      commit:  y[i] = t
      s[] = add(s[], y[i])                  serial:  s[] = add(s[], t)

`inlining.py` removes the symbols that the body defines, `dependence.py` finds which stores lanes
can make together, `distribution.py` makes the three parts, and `timing.py` says whether they pay.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.estimates import estimate
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import (
    Assert,
    For,
    If,
    Kind,
    Let,
    Nest,
    Stmt,
    blocks_of,
    users_of,
    walk,
)
from tenfuse.schedule.lanes.distribution import LanePlan, distribute
from tenfuse.schedule.lanes.inlining import inline_lets
from tenfuse.schedule.lanes.timing import Timing, trips_of

__all__ = ["LanePlan", "plan_lanes"]


def plan_lanes(
    stmts: Sequence[Stmt], costs: CpuCostModel, users: Mapping[Buffer, set[Stmt]] | None = None
) -> dict[For, LanePlan]:
    """The loops that are best run in lanes. `users` are needed if `stmts` are not the program."""
    return _Planner(users or users_of(stmts), costs).plans(stmts, 1)[0]


class _Planner:
    def __init__(self, users: Mapping[Buffer, set[Stmt]], costs: CpuCostModel) -> None:
        self.users, self.costs = users, costs

    def plans(self, stmts: Sequence[Stmt], times: float) -> tuple[dict[For, LanePlan], float]:
        """The plans for `stmts`, which run so many `times`, and the time that they save in all."""
        plans: dict[For, LanePlan] = {}
        saved = 0.0
        for stmt in stmts:
            repeats = trips_of(stmt, self.costs.trips) if isinstance(stmt, For) else 1
            inside = [self.plans(block, times * repeats) for block in blocks_of(stmt)]
            if isinstance(stmt, For) and (own := self._plan(stmt, times)):
                inside = max(inside, [({stmt: own[0]}, own[1])], key=lambda each: each[0][1])
            for found, gain in inside:
                plans |= found
                saved += gain
        return plans, saved

    def _plan(self, loop: For, times: float) -> tuple[LanePlan, float] | None:
        costs, inside = self.costs.trips, list(walk(loop.body))
        if loop.stop is None or loop.proceed or loop.in_order or not all(map(_is_scalar, inside)):
            return None
        if sum(stmt.cost for stmt in inside if isinstance(stmt, Nest)) > costs.max_body_cost:
            return None
        # A thread's share of a loop has run-time limits, but the counter has the whole range.
        count = loop.stop - loop.start if loop.counter.high is None else loop.counter.high + 1
        trips, members = min(estimate(count), trips_of(loop, costs)), set(inside)
        each = Timing(self.costs).trip(loop.body)
        if trips < costs.min_trips or times * trips * each < costs.min_work:
            return None
        own = {
            store.buffer
            for stmt in inside
            if isinstance(stmt, Nest)
            for store in stmt.stores
            if store.buffer.is_temporary and not store.buffer.shape
            if self.users[store.buffer] <= members
        }
        if not ((body := inline_lets(loop, own)) and (plan := distribute(body, self.costs))):
            return None

        def time_with(lanes: int) -> float:
            group = Timing(self.costs, replace(plan, lanes=lanes)).group()
            left_over = trips % lanes if count == trips else min(trips, lanes / 2)
            groups = (trips - left_over) / lanes
            return groups * group + left_over * each

        choices = [plan.width * count for count in (1, 2, 4) if count <= costs.max_vectors]
        lanes = min((n for n in choices if n <= trips), key=time_with, default=None)
        if lanes is None or time_with(lanes) > costs.max_time_share * trips * each:
            return None
        saved = costs.max_time_share * trips * each - time_with(lanes)
        return replace(plan, lanes=lanes), times * saved


def _is_scalar(stmt: Stmt) -> bool:
    if isinstance(stmt, Nest):
        is_plain = not any(store.guards or store.combine for store in stmt.stores)
        return is_plain and stmt.kind is Kind.MAP and not stmt.extents
    return isinstance(stmt, Let | For | If | Assert)

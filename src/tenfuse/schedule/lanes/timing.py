"""Estimates the time of one trip of a loop, or of a group of trips in lanes, in additions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfuse.cost_model.cpu import CpuCostModel, TripCosts
from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.estimates import estimate, is_given, usual_interval
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import slope
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Literal, Load, Position, Scalar, data_in, in_order
from tenfuse.loopir.rewriting import Names, names_in, roots_of, stores_in
from tenfuse.loopir.statements import For, If, Nest, Stmt, blocks_of
from tenfuse.schedule.lanes.distribution import LanePlan


def trips_of(loop: For, costs: TripCosts) -> int:
    """About how many trips a loop makes."""
    if loop.stop is None:
        return costs.usual_trips
    count = loop.stop - loop.start
    if usual_interval(count)[1] >= MAX_CREDIBLE_BOUND and not is_given(count):
        return costs.usual_trips
    return max(min(estimate(count), costs.usual_trips) if loop.proceed else estimate(count), 1)


def _carried_steps(stmts: Sequence[Stmt]) -> int:
    """The most float operations from what the last trip left in a buffer to what this one does."""
    stores = [store for stmt in stmts if isinstance(stmt, Nest) for store in stmt.stores]
    waits = any(store.buffer in names_in(store.value) for store in stores_in(stmts))
    steps = {store.buffer: 0 for store in stores if not store.index}  # Since the trip began.
    fresh, carried = set[Buffer](), set[Buffer]()
    for nest in (stmt for stmt in stmts if isinstance(stmt, Nest)):
        depths: dict[Scalar, int] = {}
        for scalar in nest.scalars:
            if isinstance(scalar, Load) and scalar.buffer in steps:
                depths[scalar] = steps[scalar.buffer]
                carried |= {scalar.buffer} - fresh
            elif earlier := [depths[each] for each in scalar.operands if each in depths]:
                is_arithmetic = isinstance(scalar, Apply) and scalar.function != "where"
                depths[scalar] = max(earlier) + (is_arithmetic and scalar.dtype.kind == "f")
        for store in (store for store in nest.stores if not store.index):
            fresh.add(store.buffer)
            if store.value in depths:
                steps[store.buffer] = depths[store.value]
            else:
                steps.pop(store.buffer, None)
    return max([int(waits), *(steps.get(buffer, 0) for buffer in carried)])


class Timing:
    """With no `plan`, it times scalar code."""

    def __init__(self, model: CpuCostModel, plan: LanePlan | None = None) -> None:
        self.model, self.costs, self.plan = model, model.trips, plan
        self.lanes, self.varying = (plan.lanes, plan.varying) if plan else (1, Names())

    def trip(self, stmts: Sequence[Stmt], overhead: float = 0) -> float:
        """A trip takes at least as long as the chain of arithmetic that the next one waits for."""
        work = self._block(stmts, set()) + overhead + 1
        return max(work, self.costs.latency * _carried_steps(stmts))

    def group(self) -> float:
        assert self.plan
        plan, scalar = self.plan, Timing(self.model)
        at_once = sum(map(self._scalar, in_order(plan.assumptions))) + self._block(
            plan.vector, set()
        )
        at_once += sum(self._access(store.buffer, store.index) for store in plan.commit)
        in_turn = self.lanes * (scalar._block(plan.serial, set()) + bool(plan.serial))
        waiting = self.lanes * scalar.trip(plan.serial) if plan.serial else 0
        tests = [*(store.value for store in plan.sums), *filter(None, [plan.trigger])]
        at_once += sum(map(self._scalar, in_order(tests))) + self.costs.group_cost * (
            len(tests) + 1
        )
        share = self.costs.triggered_share if plan.trigger else 1
        return max(at_once + share * in_turn, share * waiting)

    def _block(self, stmts: Sequence[Stmt], known: set[Scalar]) -> float:
        total = 0.0
        for stmt in stmts:
            roots = roots_of(stmt)
            scalars = in_order(roots, known)
            known.update(scalars)
            total += sum(map(self._scalar, scalars))
            diverges = bool(blocks_of(stmt)) and not self.varying.isdisjoint(names_in(*roots))
            masking = self._masking(stmt) if diverges else 0
            if isinstance(stmt, Nest):
                total += sum(bool(store.index) for store in stmt.stores)
            elif isinstance(stmt, If):
                arms = sum(self._block(arm, set(known)) for arm in blocks_of(stmt))
                total += masking + arms if diverges else self._jumping(arms)
            elif isinstance(stmt, For):
                waste = self.costs.divergence ** math.log2(self.lanes) if diverges else 1
                each = self.trip(stmt.body, masking + self._spills(stmt))
                total += trips_of(stmt, self.costs) * each * waste
        return total

    def _jumping(self, arms: float) -> float:
        return self.costs.branch_cost + arms * self.costs.arm_share

    def _masking(self, stmt: Stmt) -> float:
        """The time of testing a mask, and of blending what is stored under it."""
        return (self.costs.group_cost + len(stores_in([stmt]))) * self._vectors(INT64.itemsize)

    def _spills(self, loop: For) -> float:
        buffers = names_in(*(store.value for store in stores_in(loop.body))) & self.varying
        live = sum(self._vectors(b.dtype.itemsize) for b in buffers if isinstance(b, Buffer))
        return self.costs.spill_cost * max(live - self.model.cpu.vector_registers / 2, 0)

    def _scalar(self, scalar: Scalar) -> float:
        if isinstance(scalar, Load) and not scalar.index:
            return 0
        if not self.plan or self.plan.is_uniform(scalar):
            return scalar.cost if isinstance(scalar, Load | Apply) else 0
        if isinstance(scalar, Load):
            return self._access(scalar.buffer, scalar.index)
        if isinstance(scalar, Apply) and self._lacks_instruction(scalar):
            return self.lanes * (scalar.cost + 1)
        widths = (each.dtype.itemsize for each in (scalar, *scalar.operands) if each.dtype != BOOL)
        return scalar.cost * self._vectors(max(widths, default=INT64.itemsize))

    def _lacks_instruction(self, scalar: Apply) -> bool:
        """Whether lanes of 64-bit integers must be taken one at a time."""
        dtypes = scalar.dtype, scalar.operands[0].dtype
        if not any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes):
            return False
        if scalar.function in ("floor_divide", "remainder", "fmod"):
            last = scalar.operands[-1]
            return not (isinstance(last, Literal) and int(last.value).bit_count() == 1)
        converts = scalar.function == "cast" and scalar.dtype.kind == "f"
        converts &= not isinstance(scalar.operands[0], Position)
        return scalar.function in ("multiply", "power") or converts

    def _access(self, buffer: Buffer, index: Index) -> float:
        assert self.plan
        is_even = self.varying.isdisjoint(names_in(*data_in(*index)))
        if is_even and slope(buffer.address(index), self.plan.counter) in (-1, 0, 1):
            return self._vectors(buffer.dtype.itemsize)
        return (
            self.lanes
            * self.costs.scattered_lane_cost
            * (1 if is_even else self.costs.gather_ratio)
        )

    def _vectors(self, itemsize: int) -> float:
        return max(self.lanes / self.model.lanes(itemsize), 1)

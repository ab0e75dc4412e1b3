"""Divides a trip into what all lanes do at once, their lasting stores, and what they do in turn.

A statement is *serial* if it uses a buffer that passes from trip to trip, or a value that comes
from one. The vector part computes its other operands, and hands them over in *slots*: scalars of
which each lane has its own. The vector part stores to nothing else, so it can be abandoned.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import Symbol, provably_le
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import (
    Apply,
    Literal,
    Load,
    Position,
    Scalar,
    Substituter,
    as_size,
    cast,
    in_order,
    literal,
    load,
)
from tenfuse.loopir.rewriting import (
    Names,
    assignments,
    names_in,
    names_in_sizes,
    operands_of,
    rewritten,
    roots_of,
    stores_in,
)
from tenfuse.loopir.statements import Assert, For, If, Nest, Stmt, Store, blocks_of, walk
from tenfuse.schedule.lanes.dependence import independent_buffers
from tenfuse.schedule.lanes.inlining import Body
from tenfuse.schedule.lanes.shortcuts import split_sums, trigger_of
from tenfuse.schedule.passes.if_conversion import without_short_branches


@dataclass(frozen=True, eq=False)
class LanePlan:
    """How `lanes` trips run as a group, provided that the `assumptions` hold in all of them."""

    counter: Symbol
    lanes: int
    width: int  # The lanes of one vector.
    assumptions: list[Scalar]
    vector: list[Stmt]  # If an `Assert` in it fails, the trips run again, one at a time.
    commit: list[Store]
    sums: list[Store]  # Of integers, over all lanes.
    trigger: Scalar | None  # Unless it holds in some lane, the `serial` part would change nothing.
    serial: list[Stmt]
    slots: list[Buffer]
    varying: Names  # The counter, and the slots that may differ between lanes.

    def is_uniform(self, scalar: Scalar) -> bool:
        return self.varying.isdisjoint(names_in(scalar))

    def users(self) -> dict[Buffer | Symbol, set[Stmt]]:
        """The statements that read or write each buffer. The commit is one of them."""
        users: dict[Buffer | Symbol, set[Stmt]] = {}
        for stmt in walk([*self.vector, *self.serial, Nest((), (*self.commit, *self.sums))]):
            stores = stmt.stores if isinstance(stmt, Nest) else ()
            guards = names_in_sizes(*(guard for store in stores for guard in store.guards))
            for name in names_in(*roots_of(stmt)).union(guards, (s.buffer for s in stores)):
                users.setdefault(name, set()).add(stmt)
        return users


def distribute(body: Body, costs: CpuCostModel) -> LanePlan | None:
    """A plan with the lanes of one vector, if lanes are possible."""
    independent = independent_buffers(body)
    serial = Names(store.buffer for store in stores_in(body.stmts)) - body.own - {*independent}
    _spread(body.stmts, serial)
    inner_loops = [stmt for stmt in walk(body.stmts) if isinstance(stmt, For)]
    if any(not serial.isdisjoint(_names_of([loop])) for loop in inner_loops):
        return None
    conditions = {buffer: tests for buffer, tests in independent.items() if buffer not in serial}
    split = _Split(serial, body.changing)
    vector, in_turn = split.block(body.stmts, is_serial=False)
    if any(isinstance(stmt, For) for stmt in walk(in_turn)):
        return None
    # Lanes run on past a serial check, so they must write no argument and trust no loop's limits.
    may_fail = any(isinstance(stmt, Assert) for stmt in walk(in_turn))
    if may_fail and (inner_loops or any(buffer.space is Space.INPUT for buffer in conditions)):
        return None
    vector, commit = _in_registers(vector, conditions.keys(), body)
    varying: Names = {body.counter}
    _spread(vector, varying)
    for loop in walk(vector):
        if isinstance(loop, For) and not varying.isdisjoint(_limits(loop)):
            return None
    slots = dict.fromkeys(store.buffer for store in stores_in([*vector, *in_turn]))
    scalars = in_order(root for stmt in walk(vector) for root in roots_of(stmt))
    sizes = [s.dtype.itemsize for s in scalars if isinstance(s, Load | Apply) and s.dtype != BOOL]
    width = costs.lanes(max(sizes, default=INT64.itemsize))
    sums, in_turn = split_sums(without_short_branches(in_turn, costs.fusion), serial)
    return LanePlan(
        body.counter,
        width,
        width,
        [*body.assumptions, *(test for tests in conditions.values() for test in tests)],
        vector,
        commit,
        sums,
        trigger_of(in_turn, serial, body.own),
        in_turn,
        [slot for slot in slots if slot in body.own or slot not in serial],
        varying,
    )


def _names_of(stmts: Sequence[Stmt]) -> Names:
    read = names_in(*(root for stmt in walk(stmts) for root in roots_of(stmt)))
    return read.union(store.buffer for store in stores_in(stmts))


def _limits(loop: For) -> Names:
    return names_in_sizes(loop.start, 0 if loop.stop is None else loop.stop)


def _spread(stmts: Sequence[Stmt], names: Names) -> None:
    """Adds to `names` each buffer whose stores use one of them, or are under a test that does."""
    flows: list[tuple[Names, Buffer]] = []

    def visit(block: Sequence[Stmt], tested: Names) -> None:
        for stmt in block:
            if isinstance(stmt, Nest):
                flows.extend((tested | names_in(*operands_of(s)), s.buffer) for s in stmt.stores)
            for inner in blocks_of(stmt):
                visit(inner, tested | names_in(*roots_of(stmt)))

    visit(stmts, Names())
    while new := {to for used, to in flows if to not in names and not names.isdisjoint(used)}:
        names |= new


class _Split:
    def __init__(self, serial: Names, changing: Names) -> None:
        self.serial, self.changing = serial, changing

    def block(self, stmts: Sequence[Stmt], is_serial: bool) -> tuple[list[Stmt], list[Stmt]]:
        """The vector and the serial part. Under a serial test, the first only computes operands."""
        vector: list[Stmt] = []
        serial: list[Stmt] = []
        for stmt in stmts:
            reads_serial = not self.serial.isdisjoint(names_in(*roots_of(stmt)))
            if isinstance(stmt, Nest):
                late = Nest((), tuple(s for s in stmt.stores if s.buffer in self.serial))
                early = tuple(s for s in stmt.stores if s.buffer not in self.serial)
                serial += [self._handed_over(late, vector)] if late.stores else []
                vector += [Nest((), early)] if early else []
            elif isinstance(stmt, If):
                is_late = is_serial or reads_serial
                parts = [self.block(arm, is_late) for arm in blocks_of(stmt)]
                if any(part[1] for part in parts):
                    test = self._handed_over(If(stmt.condition, []), vector)
                    assert isinstance(test, If)
                    serial.append(If(test.condition, parts[0][1], parts[1][1]))
                if is_late:
                    vector += [*parts[0][0], *parts[1][0]]
                elif any(part[0] for part in parts):
                    vector.append(If(stmt.condition, parts[0][0], parts[1][0]))
            elif not (is_serial or reads_serial):
                vector.append(stmt)
            else:
                serial.append(stmt if isinstance(stmt, For) else self._handed_over(stmt, vector))
        return vector, serial

    def _handed_over(self, stmt: Stmt, vector: list[Stmt]) -> Stmt:
        """`stmt`, reading from slots all that the `vector` part can compute for it here."""
        roots = roots_of(stmt)
        # An index is no value, so what it is made of passes instead.
        late = {
            scalar
            for scalar in in_order(roots)
            if isinstance(scalar, Position) or not self.serial.isdisjoint(names_in(scalar))
        }
        wanted = list(roots)
        for scalar in wanted:
            wanted += [each for each in scalar.operands if scalar in late and each not in wanted]
        slots = {
            scalar: Buffer(scalar.dtype, (), ())
            for scalar in wanted
            if scalar not in late and not self._is_at_hand(scalar)
        }
        vector += assignments((slot, scalar) for scalar, slot in slots.items())
        by = Substituter({}, known={scalar: load(slot, ()) for scalar, slot in slots.items()})
        return rewritten(stmt, by, list)

    def _is_at_hand(self, scalar: Scalar) -> bool:
        is_plain_load = isinstance(scalar, Load) and not scalar.operands
        return isinstance(scalar, Literal) or (
            is_plain_load and self.changing.isdisjoint(names_in(scalar))
        )


def _in_registers(
    stmts: list[Stmt], buffers: Iterable[Buffer], body: Body
) -> tuple[list[Stmt], list[Store]]:
    """Gives a slot to each element of `buffers` that is stored, and returns the stores of those.

    What inner loops would load on each of their trips gets a slot too.
    """
    lasting = set(buffers)
    stored = {(s.buffer, s.index): None for s in stores_in(stmts) if s.buffer in lasting}
    always = {s[:2] for stmt in stmts if isinstance(stmt, Nest) for s in stmt.stores}
    looped = walk([stmt for stmt in walk(stmts) if isinstance(stmt, For)])
    reloaded = {
        (scalar.buffer, scalar.index): None
        for scalar in in_order(root for stmt in looped for root in roots_of(stmt))
        if isinstance(scalar, Load) and not scalar.operands
        if body.counter in (names := names_in(scalar)) and body.changing.isdisjoint(names)
    }
    slots = {place: Buffer(place[0].dtype, (), ()) for place in (*stored, *reloaded)}
    # An element that a trip may leave alone is stored again as it was, unless it may not exist.
    flags = {p: Buffer(BOOL, (), ()) for p in stored if p not in always and not _is_inside(*p)}
    by = Substituter({}, known={load(*place): load(slot, ()) for place, slot in slots.items()})

    def block(stmts: list[Stmt]) -> list[Stmt]:
        result = []
        for stmt in stmts:
            copy = rewritten(stmt, by, block)
            if isinstance(stmt, Nest) and isinstance(copy, Nest):
                pairs = [
                    (slots.get(old[:2], old.buffer), new.value)
                    for old, new in zip(stmt.stores, copy.stores)
                ]
                pairs += [
                    (flags[s[:2]], literal(True, BOOL)) for s in stmt.stores if s[:2] in flags
                ]
                (copy,) = assignments(pairs)
            result.append(copy)
        return result

    loading = assignments((slot, load(*place)) for place, slot in slots.items())
    guards = {place: (as_size(cast(load(flag, ()), INT64)) - 1,) for place, flag in flags.items()}
    commit = [Store(*place, load(slots[place], ()), guards.get(place, ())) for place in stored]
    return [*loading, *block(stmts)], commit


def _is_inside(buffer: Buffer, index: Index) -> bool:
    is_inside = (provably_le(0, i) and provably_le(i + 1, n) for i, n in zip(index, buffer.shape))
    return not buffer.capacity and all(is_inside)

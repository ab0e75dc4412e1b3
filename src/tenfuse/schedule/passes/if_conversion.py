"""Turns each short branch inside a loop into one nest of selects, so that the loop can be lifted.

Both arms are then computed, so each must be one cheap scalar nest whose stores are in bounds
whichever way the branch goes.

    if less(x[k], 0):
      map:  y[k] = 0                =>      map:  y[k] = where(less(x[k], 0), 0, x[k])
    else:
      map:  y[k] = x[k]
"""

from __future__ import annotations

from itertools import combinations

from tenfuse.cost_model.common import FusionCosts
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import (
    provably_le,
)
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.dependence import may_overlap, rewrite_runs
from tenfuse.loopir.expressions import Scalar, apply, load
from tenfuse.loopir.statements import (
    For,
    If,
    Kind,
    LoopProgram,
    Nest,
    Stmt,
    Store,
    blocks_of,
    walk,
    work,
)
from tenfuse.schedule.passes.fuse import fused


def convert_ifs(program: LoopProgram, costs: FusionCosts) -> bool:
    """Returns whether it converted any branch."""
    converted = False
    loops = [stmt for stmt in walk(program.body) if isinstance(stmt, For) and not stmt.proceed]
    for block in [b for loop in loops for stmt in walk([loop]) for b in blocks_of(stmt)]:
        for at, stmt in enumerate(block):
            if isinstance(stmt, If) and (nest := _selecting(stmt, costs)):
                block[at], converted = nest, True
    return converted


def without_short_branches(stmts: list[Stmt], costs: FusionCosts) -> list[Stmt]:
    """A copy of scalar statements, in which the branches are converted from the inside out."""
    result: list[Stmt] = []
    for stmt in stmts:
        if isinstance(stmt, If):
            stmt = If(stmt.condition, *(without_short_branches(b, costs) for b in blocks_of(stmt)))
            stmt = _selecting(stmt, costs) or stmt
        result.append(stmt)
    rewrite_runs(result, lambda run: fused(run, set(), costs))
    return result


def _selecting(branch: If, costs: FusionCosts) -> Nest | None:
    arms = [stmt for stmt in (*branch.then, *branch.otherwise) if isinstance(stmt, Nest)]
    simple = all(arm.kind is Kind.MAP and not arm.extents for arm in arms)
    if not (arms and simple and len(arms) == len(branch.then) + len(branch.otherwise)):
        return None
    if max(map(len, blocks_of(branch))) > 1 or sum(map(work, arms)) > costs.max_speculated_work:
        return None
    places = {(store.buffer, store.index): None for arm in arms for store in arm.stores}
    if any(a is b and may_overlap(i, j) for (a, i), (b, j) in combinations(places, 2)):
        return None
    stores = []
    for buffer, index in places:
        if not all(
            provably_le(0, i) and provably_le(i + 1, n) for i, n in zip(index, buffer.shape)
        ):
            return None
        values = (_final_value(block, buffer, index) for block in blocks_of(branch))
        stores.append(Store(buffer, index, apply("where", branch.condition, *values)))
    return Nest((), tuple(stores), nodes=frozenset().union(*(arm.nodes for arm in arms)))


def _final_value(arm: list[Stmt], buffer: Buffer, index: Index) -> Scalar:
    """What `buffer[index]` holds after `arm`."""
    stores = (store for nest in arm if isinstance(nest, Nest) for store in nest.stores)
    values = [store.value for store in stores if store[:2] == (buffer, index)]
    return values[-1] if values else load(buffer, index)

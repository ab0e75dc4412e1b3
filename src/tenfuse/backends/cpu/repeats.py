"""Finds the nests that a program repeats on other buffers, which one function then serves.

Such are the stages of equal Fourier transforms, and the nests of a helper that is called several
times. They are found after fusion, so sharing their code costs none of it.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from tenfuse.cost_model.cpu import CodegenCosts
from tenfuse.loopir.statements import Kind, Nest, ParallelFor, Stmt, blocks_of
from tenfuse.loopir.structural_hash import hash_of_nest, structural_hash


def repeated_nests(stmts: Sequence[Stmt], costs: CodegenCosts) -> set[Nest]:
    equal: defaultdict[Hashable, list[Nest]] = defaultdict(list)
    tasks: dict[Hashable, Stmt] = {}  # Equal parallel loops share all of their code already.

    def visit(stmt: Stmt) -> None:
        is_task = isinstance(stmt, ParallelFor)
        if is_task and tasks.setdefault(structural_hash(*blocks_of(stmt)), stmt) is not stmt:
            return
        if isinstance(stmt, Nest) and _is_worth_a_call(stmt, costs):
            equal[hash_of_nest(stmt)].append(stmt)
        for block in blocks_of(stmt):
            for inner in block:
                visit(inner)

    for stmt in stmts:
        visit(stmt)
    if sum(nest.cost for nests in equal.values() for nest in nests[1:]) < costs.min_saved_cost:
        return set()
    return {nest for nests in equal.values() if len(nests) > 1 for nest in nests}


def _is_worth_a_call(nest: Nest, costs: CodegenCosts) -> bool:
    is_long = nest.cost >= costs.min_shared_cost and nest.work >= costs.min_shared_work
    return is_long and nest.kind is Kind.MAP and bool(nest.extents)

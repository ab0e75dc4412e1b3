"""Turns the reductions that are matrix products into blocked sweeps, each with its epilogue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenfuse.ir.indexing import index_of
from tenfuse.schedule.buffers import Buffer, capacity
from tenfuse.schedule.dependence import conflicts, rewrite_runs
from tenfuse.schedule.loops import Kind, Nest, Program, Step, Sweep, buffers_of, walk
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.products.blocking import choose_blocking, cost, is_better_unrolled
from tenfuse.schedule.products.epilogues import fused_finish, plain_finish
from tenfuse.schedule.products.matching import DEPTH, Product, is_product, orientations
from tenfuse.schedule.products.sweep import blocked_steps
from tenfuse.schedule.products.symmetry import halved
from tenfuse.schedule.scalars import apply, literal

_WORTH_HALVING = 0.8  # Of the cost. Mirroring forgoes the epilogue.


def tile_products(program: Program, machine: Machine) -> None:
    rewrite_runs(program.steps, lambda run: [part for nest in run for part in _separated(nest)])
    users = Counter(buffer for step in walk(program.steps) for buffer in set(buffers_of(step)))

    def tiled(run: list[Nest]) -> list[Step]:
        later: list[Nest | Sweep] = []
        for nest in reversed(run):
            if is_product(nest):
                _place(nest, later, users, machine)
            else:
                later.insert(0, nest)
        return list(later)

    rewrite_runs(program.steps, tiled)


def _separated(nest: Nest) -> Iterator[Nest]:
    """Undoes the merging of products, each of which needs all the registers."""
    if nest.kind is not Kind.REDUCE or len(nest.stores) == 1:
        yield nest
        return
    others = []
    for store in nest.stores:
        if is_product(alone := replace(nest, stores=(store,))):
            yield alone
        else:
            others.append(store)
    if others:
        yield replace(nest, stores=tuple(others))


def _place(nest: Nest, later: list[Nest | Sweep], users: Counter[Buffer], machine: Machine) -> None:
    """Adds the product `nest` to the steps that follow it, taking in its first reader if it can."""
    plain = _cheapest(nest, plain_finish(nest), machine)
    if (half := halved(plain)) and cost(half, machine) < _WORTH_HALVING * cost(plain, machine):
        later[:0] = _steps(half, [nest], machine)
        return
    totals = plain.totals
    between: list[Nest] = []
    for at, step in enumerate(later):
        nests = [inner for inner in walk([step]) if isinstance(inner, Nest)]
        if not any(totals in other.accesses_to for other in nests):
            between += nests
            continue
        keeps_sums = users[totals] > 2 or not totals.is_temporary
        if isinstance(step, Nest) and (finish := fused_finish(nest, step, keeps_sums)):
            for mover, place in ((step, 0), (nest, at)):
                if not any(any(conflicts(mover, other)) for other in between):
                    del later[at]
                    fused = _cheapest(nest, finish, machine)
                    later[place:place] = _steps(fused, [nest, step], machine)
                    return
        break
    later[:0] = _steps(plain, [nest], machine)


def _cheapest(nest: Nest, finish: Nest, machine: Machine) -> Product:
    return min(orientations(nest, finish), key=lambda product: cost(product, machine))


def _steps(product: Product, nests: Sequence[Nest], machine: Machine) -> list[Nest | Sweep]:
    """The steps that replace `nests`, which are a product and any epilogue."""
    if not is_better_unrolled(nests[0], product):
        return blocked_steps(product, choose_blocking(product, machine), nests)
    term, at = apply("multiply", product.x, product.y), index_of(product.finish.extents)
    terms = [product.at(term, (*at, k)) for k in range(capacity(product.extents[DEPTH]))]
    # Sums start from zero, which makes a sum of negative zeros positive.
    unrolled = product.finished_with([literal(0, term.dtype), *terms])
    return [replace(unrolled, nodes=nests[0].nodes | nests[-1].nodes)]

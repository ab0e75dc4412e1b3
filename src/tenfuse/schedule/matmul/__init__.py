"""Turns the reductions that are matrix products into packed, register-blocked tiles.

The first map that reads a product's sums becomes its epilogue, if it reads each of them once.

    reduce i, j over k:                     parallel block:
      s[i, j] add= x[i, k] * y[k, j]          map:  packed[...] = y[...]
    map i, j:                       =>        for tile of rows:
      z[i, j] = maximum(s[i, j], 0)             reduce over k:  (a store for each register)
                                                map:  z[...] = maximum(sums[...], 0)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.indexing import index_of
from tenfuse.loopir.buffers import upper_bound
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.expressions import apply, literal
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import Kind, LoopProgram, Nest, ParallelFor, Stmt, buffers_of, walk
from tenfuse.schedule.matmul.blocking import choose_blocking, cost, is_better_unrolled, is_packed
from tenfuse.schedule.matmul.epilogues import fused_epilogue, plain_epilogue
from tenfuse.schedule.matmul.matching import DEPTH, MatMulNest, is_matmul, orientations
from tenfuse.schedule.matmul.streaming import Stream, as_stream, with_weights
from tenfuse.schedule.matmul.symmetry import halved
from tenfuse.schedule.matmul.tiles import parallel_tiles, serial_tiles
from tenfuse.schedule.matmul.tiny import written_out
from tenfuse.schedule.readers import can_move_past


def tile_matmuls(program: LoopProgram, costs: CpuCostModel) -> dict[Nest, Stream]:
    """Returns the products that it has left for `slide_windows` to cut into rows."""

    def prepared(run: list[Nest]) -> list[Nest]:
        return [written_out(part, costs) or part for nest in run for part in _separated(nest)]

    rewrite_runs(program.body, prepared)
    nests = (stmt for stmt in walk(program.body) if isinstance(stmt, Nest))
    streams = {nest: stream for nest in nests if (stream := as_stream(nest, costs))}
    _Tiler(program, costs).tile(program.body, lambda n: is_matmul(n) and n not in streams)
    return streams


def tile_streams(program: LoopProgram, costs: CpuCostModel) -> None:
    """Tiles the products that `tile_matmuls` left, in the parallel loops that they have joined."""

    def is_left(nest: Nest) -> bool:
        return with_weights(nest, costs) is not None

    tiler = _Tiler(program, costs, alone=True)
    for loop in [stmt for stmt in walk(program.body) if isinstance(stmt, ParallelFor)]:
        tiler.tile(loop.body, is_left)
    _Tiler(program, costs).tile(program.body, is_left)


def _separated(nest: Nest) -> Iterator[Nest]:
    """Undoes the fusion of products, each of which needs all the registers."""
    if nest.kind is not Kind.REDUCE or len(nest.stores) == 1:
        yield nest
        return
    others = []
    for store in nest.stores:
        if is_matmul(alone := replace(nest, stores=(store,))):
            yield alone
        else:
            others.append(store)
    if others:
        yield replace(nest, stores=tuple(others))


class _Tiler:
    """`alone` says that the products are in a parallel loop, where each is one thread's work."""

    def __init__(self, program: LoopProgram, costs: CpuCostModel, alone: bool = False) -> None:
        self.costs, self.alone = costs, alone
        self.users = Counter(b for stmt in walk(program.body) for b in set(buffers_of(stmt)))

    def tile(self, stmts: list[Stmt], wanted: Callable[[Nest], bool]) -> None:
        def tiled(run: list[Nest]) -> list[Stmt]:
            later: list[Stmt] = []
            for nest in reversed(run):
                if wanted(nest):
                    self._place(nest, later)
                else:
                    later.insert(0, nest)
            return later

        rewrite_runs(stmts, tiled)

    def _place(self, nest: Nest, later: list[Stmt]) -> None:
        """Adds the product `nest` to the `later` statements, with its first reader if it can."""
        costs, plain = self.costs, self._cheapest(nest, plain_epilogue(nest))
        if not is_packed(plain, costs) and (half := halved(plain, costs.matmul)):
            later[:0] = self._lowered(half, [nest])
            return
        totals = plain.totals
        between: list[Nest] = []
        for at, stmt in enumerate(later):
            nests = [inner for inner in walk([stmt]) if isinstance(inner, Nest)]
            if not any(totals in other.accesses_to for other in nests):
                between += nests
                continue
            keeps_sums = self.users[totals] > 2 or not totals.is_temporary
            if isinstance(stmt, Nest) and (epilogue := fused_epilogue(nest, stmt, keeps_sums)):
                for mover, place in ((stmt, 0), (nest, at)):
                    if can_move_past(mover, between):
                        del later[at]
                        later[place:place] = self._lowered(
                            self._cheapest(nest, epilogue), [nest, stmt]
                        )
                        return
            break
        later[:0] = self._lowered(plain, [nest])

    def _cheapest(self, nest: Nest, epilogue: Nest) -> MatMulNest:
        def rank(product: MatMulNest) -> tuple[bool, float]:
            return not is_packed(product, self.costs), cost(product, self.costs)

        return min(orientations(nest, epilogue), key=rank)

    def _lowered(self, product: MatMulNest, nests: Sequence[Nest]) -> Sequence[Stmt]:
        """The statements that replace `nests`, which are a product and any epilogue."""
        if is_better_unrolled(nests[0], product, self.costs):
            return [_unrolled(product, nests)]
        decision = self.costs.decide("matmul", summary(nests))
        blocking = choose_blocking(product, self.costs, decision, self.alone)
        if self.alone:
            return serial_tiles(product, blocking, self.costs)
        return parallel_tiles(product, blocking, nests, self.costs)


def _unrolled(product: MatMulNest, nests: Sequence[Nest]) -> Nest:
    term, at = apply("multiply", product.x, product.y), index_of(product.epilogue.extents)
    terms = [product.at(term, (*at, k)) for k in range(upper_bound(product.extents[DEPTH]))]
    # Sums start from zero, which makes a sum of negative zeros positive.
    unrolled = product.as_map([literal(0, term.dtype), *terms])
    return replace(unrolled, nodes=nests[0].nodes | nests[-1].nodes)

"""Gives each matrix product a nest of its own, since its sums need all the registers.

A reduction that holds a product is cut into one nest for each of its stores:

    reduce i < m, j < n over k < 40:            reduce i < m, j < n over k < 40:
      a[i, j] add= multiply(x[i, k], v[k, j])     a[i, j] add= multiply(x[i, k], v[k, j])
      b[i, j] add= multiply(x[i, k], w[k, j]) =>reduce i < m, j < n over k < 40:
                                                  b[i, j] add= multiply(x[i, k], w[k, j])

A deep product with too few results to keep the GPU busy is also split along its depth, as
`split_reduction` does. Only that changes the order of any sum.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

from tenfuse.backends.gpu.matmul import factors_of, sums_and_depth
from tenfuse.cost_model.gpu import GpuCostModel
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.statements import LoopProgram, Nest
from tenfuse.schedule.nests import split_reduction


def separate_matmuls(program: LoopProgram, costs: GpuCostModel) -> None:
    rewrite_runs(program.body, lambda run: [part for nest in run for part in _parts(nest, costs)])


def _parts(nest: Nest, costs: GpuCostModel) -> Iterator[Nest]:
    apart = [replace(nest, stores=(store,)) for store in nest.stores]
    if not any(factors_of(each, costs.matmul) for each in apart):
        yield nest
        return
    for each in apart:
        yield from _split_along_depth(each, costs) if factors_of(each, costs.matmul) else [each]


def _split_along_depth(product: Nest, costs: GpuCostModel) -> list[Nest]:
    sums, depth = sums_and_depth(product)
    parts = min(costs.matmul.busy_sums // sums, depth // costs.matmul.min_part_depth)
    if parts < costs.matmul.min_parts:
        return [product]
    reductions = copy(costs.reductions)
    reductions.column_chunk = 1 << (depth // parts).bit_length() - 1
    return split_reduction(replace(product, blocked=True), reductions, of_parts=True)

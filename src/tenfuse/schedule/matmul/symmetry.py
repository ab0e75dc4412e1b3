"""Finds the products of a matrix and its own transpose, of which tiles need make only half."""

from __future__ import annotations

from dataclasses import replace

from tenfuse.cost_model.matmul import MatMulCosts
from tenfuse.ir.estimates import estimate
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, minimum
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.matmul.matching import MatMulNest

TRIANGLE_TASKS = 256  # Into which a triangle is cut, however many rows it has.
_CHORDS = 4


def halved(product: MatMulNest, costs: MatMulCosts) -> MatMulNest | None:
    """`product` as its lower triangle, if it is symmetric. Its epilogue must only store sums."""
    _, side, columns, depth = product.extents
    matrix, row, _, k = index_of(product.extents)
    is_large = min(estimate(side), estimate(depth)) >= costs.min_halved_length
    if (
        side != columns
        or not is_large
        or product.at(product.y, (matrix, 0, row, k)) is not product.x
    ):
        return None
    return replace(product, is_symmetric=True)


def stored_twice(nest: Nest, mirrored: Nest) -> Nest:
    """Tiles on the diagonal reach past it, so they store some equal sums more than once."""
    stores = tuple(store._replace(repeated=True) for store in nest.stores + mirrored.stores)
    return replace(nest, stores=stores)


def first_row(task: Size, rows: Size) -> Size:
    """Where a task begins, for all to have equal areas. Chords stand in for the square root."""
    first = rows
    for s in range(_CHORDS):
        height = _CHORDS**2 * task + s * (s + 1) * TRIANGLE_TASKS
        first = minimum(first, rows * height // (_CHORDS * (2 * s + 1) * TRIANGLE_TASKS))
    return first

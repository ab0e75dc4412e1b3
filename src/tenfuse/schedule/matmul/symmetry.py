"""Computes about half of a matrix times its own transpose, and mirrors the rest."""

from __future__ import annotations

import math
from dataclasses import replace

from tenfuse.cost_model.matmul import MatMulCosts
from tenfuse.ir.indexing import index_of, unravel
from tenfuse.ir.sizes import minimum
from tenfuse.schedule.matmul.matching import DEPTH, MatMulNest


def halved(product: MatMulNest, costs: MatMulCosts) -> MatMulNest | None:
    """A symmetric `product` as a batch of square blocks, each of which is stored twice.

    Rows and columns are cut into an odd number of bands. Pairing each band with itself and with
    the next half of them, round the circle, covers every pair once. The last band overlaps the
    one before, so some sums are stored more than once: the epilogue must only store them.
    """
    matrices, side, columns, depth = product.extents
    if not isinstance(side, int) or side != columns:
        return None
    matrix, row, _, k = index_of(product.extents)
    bands = (min(side // costs.min_band_rows, costs.max_bands) - 1) | 1
    if bands < 3 or product.at(product.y, (matrix, 0, row, k)) is not product.x:
        return None

    width, partners = math.ceil(side / bands), bands // 2 + 1
    extents = (matrices * bands * partners, width, width, depth)
    block, row, column, k = index_of(extents)
    matrix, band, offset = unravel(block, (matrices, bands, partners))
    row += minimum(band * width, side - width)
    column += minimum((band + offset) % bands * width, side - width)
    upper, lower = (
        product.epilogue.over(extents[:DEPTH], (matrix, *at))
        for at in ((row, column), (column, row))
    )
    x, y = (product.at(factor, (matrix, row, column, k)) for factor in (product.x, product.y))
    stores = tuple(store._replace(repeated=True) for store in upper.stores + lower.stores)
    epilogue = replace(upper, stores=stores)
    return replace(product, extents=extents, x=x, y=y, epilogue=epilogue)

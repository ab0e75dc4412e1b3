"""What a reduction carries from one vector to the next: totals, in lanes that suit its terms."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import interval, symbols_in
from tenfuse.loopir.expressions import Apply, Load, Scalar, apply, cast, in_order
from tenfuse.loopir.statements import Nest, Store


def widest(scalars: Iterable[Scalar], axis: Axis) -> int:
    """The greatest itemsize of the numbers that change along `axis`. Operands must come first."""
    changing: set[Scalar] = set()
    for scalar in scalars:
        if axis in symbols_in(*scalar.sizes) or not changing.isdisjoint(scalar.operands):
            changing.add(scalar)
    return max((s.dtype.itemsize for s in changing if isinstance(s, Load | Apply)), default=1)


def with_narrow_sums(nest: Nest) -> Nest:
    """Sums of small integers, in the narrowest dtype that they cannot overflow."""
    count = math.prod(max(interval(nest.extents[axis])[1], 1) for axis in nest.along)
    return replace(
        nest, stores=tuple(_narrowed(store, count, nest.axes[-1]) for store in nest.stores)
    )


def _narrowed(store: Store, count: float, axis: Axis) -> Store:
    term = store.value
    if not (store.combine == "add" and isinstance(term, Apply) and term.function == "cast"):
        return store
    (small,) = term.operands
    if small.dtype.kind not in "biu":
        return store
    largest = count * (1 if small.dtype == BOOL else 2 ** (8 * small.dtype.itemsize))
    for itemsize in (2, 4):
        fits = largest < 2 ** (8 * itemsize - 1)
        if fits and widest(in_order([small]), axis) <= itemsize < term.dtype.itemsize:
            return store._replace(value=cast(small, _signed(itemsize)))
    return store


def with_wide_bools(nest: Nest, itemsize: int) -> Nest:
    """Totals of bools as integers, since LLVM repacks a vector of bits that outlives its block."""

    def widened(store: Store) -> Store:
        if store.value.dtype != BOOL:
            return store
        return store._replace(value=apply("negative", cast(store.value, _signed(itemsize))))

    return replace(nest, stores=tuple(map(widened, nest.stores)))


def _signed(itemsize: int) -> DType:
    return np.dtype(f"i{itemsize}")

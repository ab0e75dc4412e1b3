"""Lowers a Winograd transform to a map, each of whose points transforms a whole patch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product

from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Shape
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar, apply, literal
from tenfuse.loopir.statements import Store
from tenfuse.ops import WinogradTransform

_Signed = tuple[bool, Scalar]  # A term, after whether it is to be subtracted.


def transform_stores(
    op: WinogradTransform, shape: Shape, element: Callable[[Index], Scalar], result: Buffer
) -> tuple[Shape, list[Store]]:
    """The extents and stores of the map, given the operand's `shape` and elements."""
    extents = tuple(1 if axis in op.axes else n for axis, n in enumerate(shape))

    def index(place: tuple[int, ...]) -> Index:
        transformed = dict(zip(op.axes, place))
        return tuple(transformed.get(axis, at) for axis, at in enumerate(index_of(extents)))

    sources = range(len(op.matrix[0]))
    patch = {place: element(index(place)) for place in product(sources, repeat=len(op.axes))}
    for k in range(len(op.axes)):
        lines = dict.fromkeys((place[:k], place[k + 1 :]) for place in patch)
        patch = {
            (*before, at, *after): _dot(row, [patch[*before, i, *after] for i in sources])
            for before, after in lines
            for at, row in enumerate(op.matrix)
        }
    return extents, [Store(result, index(place), value) for place, value in patch.items()]


def _dot(row: Sequence[float], values: Sequence[Scalar]) -> Scalar:
    """Terms of one magnitude are added first, so that rows which differ in signs share them."""
    alike: defaultdict[float, list[_Signed]] = defaultdict(list)
    for factor, value in zip(row, values):
        if factor:
            alike[abs(factor)].append((factor < 0, value))
    scaled = []
    for size, terms in alike.items():
        negated, total = _sum(terms)
        scaled.append(
            (negated, total if size == 1 else apply("multiply", total, literal(size, total.dtype)))
        )
    negated, total = _sum(sorted(scaled, key=lambda term: term[0]))
    return apply("negative", total) if negated else total


def _sum(terms: Sequence[_Signed]) -> _Signed:
    (negated, total), *rest = terms
    for sign, term in rest:
        total = apply("add" if sign == negated else "subtract", total, term)
    return negated, total

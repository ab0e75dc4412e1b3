"""Keeps reverse mode from a wrong number for `(v * f(w)) @ v.T` at a repeated eigenvalue.

There the vectors have no derivative, and their NaN reaches the result through their adjoint. But
where `f(w)` is zero, as `log` is at the identity, so is that adjoint, and the NaN would be lost.
No seed shows this, so the program's graph is searched for vectors that are multiplied by values.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.lapack.derivatives.gaps import is_negligible, is_repeated
from tenfuse.decompositions.lapack.derivatives.matrices import nan_if
from tenfuse.decompositions.lapack.derivatives.rules import also_depending, constant
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import interval
from tenfuse.ops import Contraction, Elementwise, MatMulNoNan, MulNoNan, StopGradient, View
from tenfuse.ops.control import passed_values
from tenfuse.ops.operation import is_inexact
from tenfuse.tracing.trace import current_trace


class _Columns(NamedTuple):
    """The vectors from `first` to `last`, and how a value views them if it is only a view."""

    first: float = math.inf
    last: float = -math.inf
    view: IndexMap | None = None

    def joined(self, other: "_Columns") -> "_Columns":
        return _Columns(min(self.first, other.first), max(self.last, other.last))


def guarded(a: Array, values: Array, *vectors: Array) -> list[Array]:
    """The values and vectors, through which `a` gets NaN if a repeated value scales its vectors.

    The rounding errors that stand for a singular matrix's zeros are spared while their adjoints are
    zero: programs clip or drop those, and then `f` is flat. At exact zeros no adjoint shows that.
    """

    def poison(a: Array, known: Array, counts: Array, leaving: bool) -> list[Array]:
        first, last, _ = _scaled(region, of_a, bases, leaving)
        if first > last:
            return []
        places = counting(known.extents[-1])
        fails = counts & is_repeated(known) & (places >= float(first)) & (places <= float(last))
        return [nan_if(fails.any(-1)[..., None, None], 0, a.dtype) + np.zeros_like(a)]

    def of_values(seed: Array, _: Array, a: Array, known: Array) -> list[Array]:
        return poison(a, known, is_negligible(known) & (seed != 0), leaving=False)

    def of_vectors(seed: Array, _: Array, a: Array, known: Array) -> list[Array]:
        is_zero = known == 0
        counts = ~is_negligible(known) | (is_zero & (is_zero.sum(-1, keepdims=True) > 1))
        return poison(a, known, counts, leaving=True)

    region, known = current_trace().region, constant(values)
    values = also_depending(values, of_values, a, known)
    vectors = tuple(also_depending(x, of_vectors, a, known) for x in vectors)
    of_a, bases = values.value, [x.value for x in vectors]
    return [values, *vectors]


def _flows(region: Graph) -> list[tuple[Value, Value, Node]]:
    """The steps along which a derivative reaches the region's results."""
    steps = [
        (source, target, node)
        for node in region.walk()
        if not isinstance(node.op, StopGradient)
        for source, target in (
            passed_values(node)
            if node.regions
            else ((source, target) for source in node.inputs for target in node.outputs)
        )
        if is_inexact(source) and is_inexact(target)
    ]
    live = {*region.results}
    while more := {source for source, target, _ in steps if target in live} - live:
        live |= more
    return [step for step in steps if step[1] in live]


def _scaled(region: Graph, values: Value, vectors: Sequence[Value], leaving: bool) -> _Columns:
    """The vectors that a function of the values multiplies, or with `leaving`, may later."""
    steps, of_values = _flows(region), {values}
    of_vectors = {x: _Columns(0, math.inf, IndexMap.identity(x.shape)) for x in vectors}
    while True:
        before = len(of_values), dict(of_vectors)
        for source, target, node in steps:
            if source in of_values:
                of_values.add(target)
            if columns := of_vectors.get(source):
                if columns.view and isinstance(node.op, View):
                    view = columns.view.then(node.op.index_map)
                    of_vectors[target] = _Columns(*interval(view.index[-1]), view)
                else:
                    of_vectors[target] = columns.joined(of_vectors.get(target, _Columns()))
        if before == (len(of_values), of_vectors):
            break
    products = [node.inputs for _, _, node in steps if _multiplies(node)]
    pairs = [*products, *(pair[::-1] for pair in products)]
    if leaving:
        pairs += [(x, y) for x in region.results for y in region.results if x is not y]
    found = _Columns()
    for scale, scaled in pairs:
        if scale in of_values and scaled in of_vectors:
            found = found.joined(of_vectors[scaled])
    return found


def _multiplies(node: Node) -> bool:
    is_product = isinstance(node.op, Contraction | MulNoNan | MatMulNoNan)
    return is_product or node.op == Elementwise("multiply")

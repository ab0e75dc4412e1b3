"""Counts the work of loop nests, as formulas in the sizes that a run is given."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND
from tenfuse.ir.estimates import estimate, usual_interval
from tenfuse.ir.extremes import extreme
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import Shape, Size, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Apply, Scalar
from tenfuse.loopir.statements import Nest
from tenfuse.runtime.formulas import Formula


def bound_of(size: Size, known: frozenset[Symbol]) -> Formula | None:
    """An upper limit on `size` in terms of the `known` symbols, if it has a useful one."""
    limit = extreme(size, known, greatest=True)
    is_useful = limit is not None and usual_interval(limit)[1] < MAX_CREDIBLE_BOUND
    return formula_of(limit) if limit is not None and (is_useful or limit == size) else None


class Work:
    """A size that data or a loop's trip decides counts as its upper limit, or else as a guess."""

    def __init__(self, nests: Sequence[Nest], known: frozenset[Symbol]) -> None:
        self._known = known
        self.flops = self._total(sum(map(_operations, nests), Counter()))
        self.bytes_moved = self._bytes_moved(nests)
        largest = max(nests, key=lambda nest: nest.points).extents if nests else ()
        self.extents = [most(extent, known) for extent in largest]
        self.is_guessed = any(bound_of(n, known) is None for nest in nests for n in nest.extents)

    def _bytes_moved(self, nests: Sequence[Nest]) -> Formula:
        """Each element in main memory counts once as it is read, and once as it is written."""
        touched: defaultdict[tuple[Buffer, bool], Counter[Shape]] = defaultdict(Counter)
        for nest in nests:
            for buffer, _, writes in nest.accesses:
                if buffer.space is not Space.PRIVATE:
                    touched[buffer, writes][nest.extents] += 1
        total: Formula = 0
        for (buffer, _), boxes in touched.items():
            count = self._total(boxes)
            if not buffer.capacity:
                spanned = (n for n, stride in zip(buffer.shape, buffer.strides) if stride != 0)
                count = _folded("min", count, self._total(Counter([tuple(spanned)])))
            total = _folded("+", total, _folded("*", buffer.dtype.itemsize, count))
        return total

    def _total(self, boxes: Counter[Shape]) -> Formula:
        """The points in all of the `boxes`."""
        total: Formula = 0
        for extents, count in boxes.items():
            points: Formula = count
            lengths = [most(extent, self._known) for extent in extents]
            for length in sorted(lengths, key=lambda length: not isinstance(length, int)):
                points = _folded("*", points, length)
            total = _folded("+", total, points)
        return total


def most(size: Size, known: frozenset[Symbol]) -> Formula:
    """The `bound_of` a size, or else its estimate."""
    bound = None if isinstance(size, int) else bound_of(size, known)
    return estimate(size) if bound is None else bound


def _operations(nest: Nest) -> Counter[Shape]:
    """The terms of a sum count at every point; all else, only along the axes that it uses."""
    axes: dict[Scalar, set[Axis]] = {}
    terms = [store.value for store in nest.stores if nest.along]
    boxes = Counter({nest.extents: len(terms)})
    for scalar in nest.scalars:
        own = {symbol for symbol in symbols_in(*scalar.sizes) if isinstance(symbol, Axis)}
        axes[scalar] = own.union(*map(axes.__getitem__, scalar.operands))
        if isinstance(scalar, Apply):
            boxes[nest.extents if scalar in terms else _box(axes[scalar])] += 1
    return boxes


def _box(axes: Iterable[Axis]) -> Shape:
    return tuple(axis.extent for axis in sorted(axes, key=lambda axis: axis.position))


def _folded(operator: str, a: Formula, b: Formula) -> Formula:
    """`[operator, a, b]`, as short as is easy."""
    if isinstance(a, int) and isinstance(b, int):
        return {"+": a + b, "*": a * b, "min": min(a, b)}[operator]
    return b if a == {"+": 0, "*": 1, "min": b}[operator] else [operator, a, b]

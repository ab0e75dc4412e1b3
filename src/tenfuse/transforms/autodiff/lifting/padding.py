"""Shapes and index maps for all of a loop's trips at once, which lie along a new first axis.

An axis whose length changes with the trip is *ragged*. It is padded to its greatest length, on the
side that keeps it in step with the arrays that it indexes, so `a[i + 1:]` is `a[1:]` under a mask.
"""

from collections.abc import Iterator

from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import Graph
from tenfuse.ir.indexing import IndexMap, axes_of, index_of
from tenfuse.ir.sizes import (
    Quotient,
    Remainder,
    Shape,
    Size,
    Symbol,
    maximum,
    substitute,
    symbols_in,
    terms,
)
from tenfuse.ops.movement import Indexed
from tenfuse.transforms.autodiff.lifting.builder import Unliftable


class Padding:
    def __init__(self, body: Graph, counter: Symbol, trips: Size) -> None:
        self.counter, self.trips = counter, trips
        self._padded_in_front: set[Size] = set()
        for index_map in (node.op.index_map for node in body.nodes if isinstance(node.op, Indexed)):
            for axis in axes_of(index_map.shape):
                moves = any({axis, counter} <= symbols_in(at) for at in index_map.index)
                if moves and self.is_ragged(axis.extent) and self._shrinks(axis.extent):
                    self._padded_in_front.add(axis.extent)

    def is_ragged(self, *extents: Size) -> bool:
        return self.counter in symbols_in(*extents)

    def shape(self, shape: Shape) -> Shape:
        return (self.trips, *map(self._bound, shape))

    def index_map(self, index_map: IndexMap) -> IndexMap:
        """The map from all trips' views to a base that is the same in every trip."""
        if self.is_ragged(*(n for at in index_map.index for n in _divisors(at))):
            raise Unliftable  # In the padding, it may be zero.
        shape = self.shape(index_map.shape)
        trip, *padded = index_of(shape)
        values: dict[Symbol, Size] = {self.counter: trip}
        for axis, at in zip(axes_of(index_map.shape), padded):
            values[axis] = at - self._front(axis.extent, trip)
        return IndexMap(shape, tuple(substitute(at, values) for at in index_map.index))

    def lifted_map(self, index_map: IndexMap, base: Shape) -> IndexMap:
        """The same, to a base that has been lifted from the shape `base`."""
        lifted = self.index_map(index_map)
        trip = index_of(lifted.shape)[0]
        index = (at + self._front(extent, trip) for at, extent in zip(lifted.index, base))
        return IndexMap(lifted.shape, (trip, *index))

    def margin(self, extent: Size) -> IndexMap:
        """One position for each trip and place along a ragged axis, negative in the padding."""
        shape = self.shape((extent,))
        trip, at = index_of(shape)
        if extent in self._padded_in_front:
            return IndexMap(shape, (at - self._front(extent, trip),))
        return IndexMap(shape, (substitute(extent, {self.counter: trip}) - 1 - at,))

    def _shrinks(self, extent: Size) -> bool:
        return self._bound(extent) == substitute(extent, {self.counter: 0})

    def _bound(self, extent: Size) -> Size:
        if not self.is_ragged(extent):
            return extent
        trip = Symbol(f"{self.counter.name}'", 0, self.trips - 1)
        known = symbols_in(extent, self.trips)
        most = extreme(substitute(extent, {self.counter: trip.expr}), known, True)
        if most is None:
            raise Unliftable
        return maximum(most, 0)

    def _front(self, extent: Size, trip: Size) -> Size:
        """How much padding comes before the first element."""
        if extent not in self._padded_in_front:
            return 0
        return self._bound(extent) - substitute(extent, {self.counter: trip})


def _divisors(size: Size) -> Iterator[Size]:
    for atom in terms(size):
        if isinstance(atom, Quotient | Remainder):
            yield atom.operands[1]
        for operand in atom.operands:
            yield from _divisors(operand)

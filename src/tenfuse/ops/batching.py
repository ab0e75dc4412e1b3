"""What batching rules are written with.

A *batched* value holds that of every item of a batch, along one more axis: the first, or the last
if items are too small to fill a vector. A *shared* value is the same for all items.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeAlias

from tenfuse.ir.graph import Graph, Node, Primitive, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size
from tenfuse.ops.calculus import Calculus


class Operand(NamedTuple):
    value: Value
    is_batched: bool
    shape: Shape  # That of one item.


# A rule's results, which are all batched. None leaves the node to be run item by item.
Batched: TypeAlias = Sequence[Value] | None


class Batching(Calculus, Protocol):
    """Adds nodes that compute `size` items at once."""

    size: Size
    is_last: bool  # Whether the batch axis is the last, and not the first.

    def append(
        self, op: Primitive, inputs: Sequence[Value], regions: Sequence[Graph] = ()
    ) -> Sequence[Value]: ...

    def inside(self, region: Graph) -> AbstractContextManager[None]:
        """Makes new nodes go to `region`."""

    def view(self, index_map: IndexMap, value: Value) -> Value: ...

    def serials(self, shape: Shape, axis: int) -> Value:
        """An array of `shape`, each of whose elements is its own position along `axis`."""

    def unless(self, is_spoilt: Value, node: Node, results: Sequence[Value]) -> Sequence[Value]:
        """`results`, or if the 0-d `is_spoilt` holds, those of running `node` item by item."""

    def shape(self, item: Shape) -> Shape:
        return (*item, self.size) if self.is_last else (self.size, *item)

    def axis(self, of_item: int) -> int:
        return of_item if self.is_last else of_item + 1

    def split(self, item: Shape) -> tuple[Size, tuple[Size, ...]]:
        """The index of a general element of a batch of such items: which item, and where in it."""
        index = index_of(self.shape(item))
        return (index[-1], index[:-1]) if self.is_last else (index[0], index[1:])

    def lifted(self, index_map: IndexMap, is_batched: bool = True) -> IndexMap:
        """The same view for each item, of a batched base or of a shared one."""
        which, within = self.split(index_map.shape)
        index = index_map.at(within)
        if is_batched:
            index = (*index, which) if self.is_last else (which, *index)
        return IndexMap(self.shape(index_map.shape), index)

    def stretched(self, operand: Operand, item: Shape) -> Value:
        """The operand as a batch of items of this shape, which is its own unless it is 0-d."""
        index_map = IndexMap.broadcast(operand.shape, item)
        return self.view(self.lifted(index_map, operand.is_batched), operand.value)

    def batched(self, operand: Operand) -> Value:
        return operand.value if operand.is_batched else self.stretched(operand, operand.shape)

    def repeated(self, shared: Value) -> Value:
        return self.batched(Operand(shared, False, shared.shape))

    def moved(self, value: Value, source: int, destination: int) -> Value:
        order = list(range(len(value.shape)))
        order.insert(destination % len(order), order.pop(source))
        return self.view(IndexMap.transpose(value.shape, order), value)

    def along(self, operand: Operand, axis: int = 0) -> Value:
        """The operand with its batch at `axis`."""
        return self.moved(self.batched(operand), -self.is_last, axis)

    def restored(self, value: Value, axis: int = 0) -> Value:
        """The batched value whose batch lies at `axis` of `value`."""
        return self.moved(value, axis, -self.is_last)

    def folded(self, operand: Operand, axis: int) -> Value:
        """All the items, end to end along their `axis`."""
        value, shape = self.along(operand, axis), list(operand.shape)
        shape[axis] *= self.size
        return self.view(IndexMap.reshape(value.shape, tuple(shape)), value)

    def unfolded(self, value: Value, axis: int, length: Size) -> Value:
        """The batched value whose items lie end to end along `axis`, each with this `length`."""
        shape = (*value.shape[:axis], self.size, length, *value.shape[axis + 1 :])
        return self.restored(self.view(IndexMap.reshape(value.shape, shape), value), axis)


def batch_pointwise(batching: Batching, op: Primitive, operands: Sequence[Operand]) -> Batched:
    """The rule of an operation on each element alone, for which a 0-d operand goes with any."""
    item = next((each.shape for each in operands if each.shape), ())
    values = [batching.stretched(x, item) if x.value.shape else x.value for x in operands]
    return batching.append(op, values)


def batch_leading(batching: Batching, op: Primitive, operands: Sequence[Operand]) -> Batched:
    """The rule of an operation that takes any leading axes, if all of its operands have them."""
    return [*map(batching.restored, batching.append(op, [*map(batching.along, operands)]))]

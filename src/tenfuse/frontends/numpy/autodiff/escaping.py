"""The values that escape from a call's subgraph: its result, and what it stores.

The subgraph is transformed before it runs, so each of these is rebuilt from the results of the
graph that does run, with the same identities, shared memory and strides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

from tenfuse.decompositions.basics import cast, laid_out, memory_order
from tenfuse.decompositions.extents import bind
from tenfuse.frontends.numpy.autodiff.primals import Primals
from tenfuse.frontends.numpy.autodiff.restoring import Restorer
from tenfuse.frontends.numpy.autodiff.tangents import expand_dataclasses, is_outer_dataclass
from tenfuse.frontends.numpy.values.columns import row_types
from tenfuse.frontends.numpy.values.containers import refuse_chunks, split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.locations import ContainerContents, Location
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.phi import MergeConflict, MergedObjects, as_value, phi_of
from tenfuse.frontends.numpy.values.proxies import (
    Collection,
    GrowingList,
    HeapList,
    ListChunk,
    MaybeNone,
    MaybeUnbound,
)
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import Graph, Value
from tenfuse.ir.indexing import packed_strides
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import LARGEST_SIZE, symbols_in
from tenfuse.ops.index_maps import are_disjoint
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.layout import inverse
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.storage import Storage

Maker: TypeAlias = Callable[[], Any]


class Escapes:
    """Adds the escaping values to the results of `region`, and gives a `Maker` for each.

    A maker may be called once `values` holds what those results have become.
    """

    def __init__(
        self, region: Graph, savepoint: Savepoint, primals: Primals, restorer: Restorer
    ) -> None:
        self.values: Sequence[Value] = ()
        self._region, self._savepoint = region, savepoint
        self._primals, self._restorer = primals, restorer
        self._inner = {node.op.defines for node in region.nodes if node.op.defines}
        self._makers: dict[int, tuple[Maker, Any]] = {}

    def maker(self, item: Any) -> Maker:
        if id(item) not in self._makers:
            self._makers[id(item)] = cache(self._new_maker(item)), item
        return self._makers[id(item)][0]

    def change_maker(self, location: Location, new: Any) -> Maker:
        """The maker of a location's new value. A container's old items keep their identity."""
        if not (isinstance(location, ContainerContents) and (parts := split_container(new))):
            return self.maker(new)
        old = self._savepoint.before[location]
        kept = set(map(id, old.values() if isinstance(old, dict) else old))
        makers = [None if id(item) in kept else self.maker(item) for item in parts[1]]
        return lambda: parts[0].build([make() if make else x for make, x in zip(makers, parts[1])])

    def _new_maker(self, item: Any) -> Maker:
        if isinstance(item, Value):
            position = len(self._region.results)
            self._region.results.append(item)
            return lambda: self.values[position]
        if isinstance(item, Storage):
            value = self.maker(item.value)
            return lambda: replace(item, value=value(), region=current_context().region)
        if type(item) is FakeArray:
            return self._array(item)
        if isinstance(item, OpaqueObject) or self._stays(item):
            return lambda: item
        if isinstance(item, MaybeNone | MaybeUnbound):
            flag, held = self.maker(item.flag), self.maker(item.value)
            return lambda: type(item)(flag(), held())
        if isinstance(item, ListChunk):
            return self._chunk(item)
        if isinstance(item, HeapList):
            row = self.maker(item.row)
            return lambda: HeapList(item.heap, row())
        if isinstance(item, GrowingList) and item.has_chunks:
            entries = [*map(self.maker, item.entries)]
            return lambda: type(item)([make() for make in entries])
        if isinstance(item, Collection):
            lists = [*map(self.maker, item.parts)]
            return lambda: item.joined([make() for make in lists])
        if parts := split_container(expand_dataclasses(item) if is_outer_dataclass(item) else item):
            makers = [*map(self.maker, parts[1])]
            return lambda: parts[0].build([make() for make in makers])
        refuse_chunks(item)
        try:
            phi = phi_of([item], self._savepoint, self._inner)
        except MergeConflict as conflict:
            raise MergeConflict(f"{conflict} cannot leave a differentiated function") from None
        makers = [self.maker(as_value(leaf)) for leaf in phi.flatten(item, MergedObjects())]
        return lambda: phi.build((make() for make in makers), MergedObjects())

    def _chunk(self, chunk: ListChunk) -> Maker:
        extents = (extent for type_ in row_types(chunk.item) for extent in type_.shape)
        if not self._inner.isdisjoint(symbols_in(*extents)):
            raise MergeConflict(
                "a list of arrays of run-time shape cannot leave a differentiated function"
            )
        buffers = [*map(self.maker, chunk.buffers)]
        if self._inner.isdisjoint(symbols_in(chunk.count)):
            return lambda: replace(chunk, buffers=tuple(make() for make in buffers))
        count = self.maker(cast(number(chunk.count), INT64).value)

        def make_chunk() -> ListChunk:
            made = tuple(make() for make in buffers)
            most = LARGEST_SIZE if is_open(made[0].shape) else made[0].shape[0]
            return replace(chunk, buffers=made, count=bind(FakeNumber(count()), 0, most))

        return make_chunk

    def _stays(self, item: Any) -> bool:
        """Whether `item` is older than the call, and will hold what the call left in it."""
        restorer = self._restorer
        if (restorer.locations or restorer.arrays) and id(item) in restorer.reached:
            return False
        return (
            id(item) in self._savepoint.known
            or current_context().sources.source_of(item) is not None
        )

    def _array(self, array: FakeArray) -> Maker:
        storage, primals = array.storage, self._primals
        sizes = symbols_in(*storage.value.shape, *storage.strides, *(storage.seen_strides or ()))
        if not self._inner.isdisjoint(sizes | array.index_map.symbols):
            order = memory_order(array)
            value = self.maker(laid_out(array, order).storage.value)
            return lambda: FakeArray.holding(value()).permuted(inverse(order))
        if storage in primals.originals and not primals.is_written(storage):
            original = primals.originals[storage]
            view = original.permuted(memory_order(original)).view_through(array.index_map)
            view.writeable &= array.writeable
            return lambda: original if array is primals.copies[storage] else view
        if self._savepoint.predates(storage) and not self._is_restored(array):
            return lambda: array
        if storage.strides != packed_strides(storage.value.shape):  # Fresh memory is packed.
            return self.maker(laid_out(array, memory_order(array)))
        memory = self.maker(storage)
        return lambda: FakeArray(memory(), array.index_map, array.writeable, array.part)

    def _is_restored(self, array: FakeArray) -> bool:
        """Whether `array` shows changes to an argument, which are about to be taken back."""
        restorer = self._restorer
        if id(array) not in restorer.reached and self._stays(array):
            return False
        arguments = restorer.arrays.get(array.storage, ())
        return not all(are_disjoint(array.index_map, each.index_map) for each in arguments)

"""The phi of slices of one array that differ in their bounds, such as the halves of a quicksort."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tenfuse.decompositions.basics import cast
from tenfuse.decompositions.extents import bind
from tenfuse.frontends.numpy.values.phi import Leaf, MergedObjects, Phi
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, Symbol, maximum, minimum, symbols_in
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.storage import Storage


@dataclass
class WindowPhi(Phi):
    """Boxes in `storage`. `fixed` has each axis's start and extent, or None where one varies."""

    storage: Storage
    writeable: bool
    fixed: tuple[tuple[Size | None, Size | None], ...]

    @staticmethod
    def of(values: Sequence[Any], savepoint: Savepoint, inner: set[Symbol]) -> WindowPhi | None:
        if not all(type(x) is FakeArray and not x.part and _box(x) for x in values):
            return None
        (storage, writeable), *others = {(x.storage, x.writeable) for x in values}
        if others or not savepoint.predates(storage):
            return None

        def common(sizes: Sequence[Size]) -> Size | None:
            return sizes[0] if len(set(sizes)) == 1 and not inner & symbols_in(*sizes) else None

        axes = (list(zip(*column)) for column in zip(*map(_box, values)))
        return WindowPhi(storage, writeable, tuple((common(a), common(b)) for a, b in axes))

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        sizes = []
        for (start, extent), fixed, whole in zip(_box(value), self.fixed, self.storage.value.shape):
            # An empty slice may start anywhere.
            clamped = minimum(maximum(start, 0), whole)
            sizes += [size for size, known in zip((clamped, extent), fixed) if known is None]
        return [cast(number(size), INT64).value for size in sizes]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        starts, extents = [], []
        for (start, extent), whole in zip(self.fixed, self.storage.value.shape):
            if start is None:
                start = bind(FakeNumber(next(leaves)), 0, whole - (extent or 0))
            if extent is None:
                extent = bind(FakeNumber(next(leaves)), 0, whole - start)
            starts.append(start)
            extents.append(extent)
        index = tuple(start + at for start, at in zip(starts, index_of(tuple(extents))))
        return FakeArray(self.storage, IndexMap(tuple(extents), index), self.writeable)


def _box(array: FakeArray) -> list[tuple[Size, Size]]:
    """The start and the extent on each axis, or nothing unless `array` is a box of its storage."""
    runs, index = array.index_map.runs, index_of(array.extents)
    if not runs or len(runs) != array.ndim:
        return []
    is_box = array.index_map.index == tuple(run.start + at for run, at in zip(runs, index))
    return [(run.start, extent) for run, extent in zip(runs, array.extents)] if is_box else []

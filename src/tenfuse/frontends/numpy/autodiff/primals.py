"""Primals: what a function gets for the arguments that it is differentiated along.

Each array and container in them is a copy, so that another name for the same one counts as a
constant. But a function that changes one, and then uses it by another name, must see that change.
Such a primal is *shared*: the function gets the original, and the derivative is along its memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, full, laid_out, memory_order
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.tangents import (
    attributes_of,
    fields_of,
    holding,
    is_numeric,
    is_outer_object,
)
from tenfuse.frontends.numpy.values.containers import leaves, split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.locations import ContainerContents, contents_differ
from tenfuse.frontends.numpy.values.proxies import ObjectProxy
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.graph import Graph, Value
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage


class Primals:
    """Adds a parameter to `region` for each number. `shared` has the ids of what is not copied."""

    def __init__(self, region: Graph, shared: frozenset[int]) -> None:
        self._region, self._outer, self._shared = region, current_context().region, shared
        self.arguments: list[Value] = []  # What to pass for the parameters.
        # The original array, for the storage of each copy.
        self.originals: dict[Storage, FakeArray] = {}
        self.copies: dict[Storage, FakeArray] = {}
        self._containers: list[tuple[Any, Any, Any]] = []  # Original, copy, and the copy's parts.
        self._filled: set[int] = set()
        # The arrays that objects hold besides their fields.
        self._attributes: list[FakeArray] = []
        # For each storage that is written, the count of reads of every storage at its first write.
        self._reads_before: dict[Storage, dict[Storage, int]] = {}

    def proxy_for(self, item: Any) -> Any:
        if is_numeric(item):
            return self._number(item)
        parts = split_container(
            ObjectProxy(item.cls, fields_of(item)) if is_outer_object(item) else item
        )
        if not parts:
            return item
        copy = parts[0].build([*map(self.proxy_for, parts[1])])
        if id(item) in self._shared:
            return self._fill(item, copy)
        if is_outer_object(item):
            others = {name: x for name, x in attributes_of(item).items() if name not in copy.fields}
            self._attributes += [x for x in leaves(others) if type(x) is FakeArray]
            copy.fields.update(others)
        if isinstance(item, list | dict | ObjectProxy):
            self._containers.append((item, copy, split_container(copy)))
        return copy

    def _number(self, item: Any) -> Any:
        context = current_context()
        is_shared = type(item) is FakeArray and id(item.storage) in self._shared
        with context.inside(self._outer):
            # A shared array's parameter is added to it, and adding -0.0 changes nothing.
            given = full(item.extents, -np.zeros((), item.dtype)) if is_shared else as_array(item)
            self.arguments.append(given.value)
        parameter = Value(self.arguments[-1].type, name=self.arguments[-1].name)
        self._region.parameters.append(parameter)
        if is_shared:
            memory = FakeArray(item.storage, item.index_map, part=item.part)
            memory.store((item + FakeArray.holding(parameter)).value)
            context.aliases.propagate_writes()
            return item
        if type(item) is not FakeArray:
            return holding(parameter, item)
        copy = _with_strides_of(item, parameter)
        self.originals[copy.storage], self.copies[copy.storage] = item, copy
        return copy

    def _fill(self, original: Any, copy: Any) -> Any:
        if id(original) in self._filled:
            raise UnsupportedError("a derivative along a container that is given twice and changed")
        self._filled.add(id(original))
        if isinstance(original, ObjectProxy):
            for name, item in copy.fields.items():
                original.fields[name] = item
        else:
            ContainerContents(original).set(copy)
        return original

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes how often each copy and each original was read before any of them was written."""
        context = current_context()
        watched = {*self.originals, *(s for x in self.originals.values() for s in _memory_of(x))}
        report = context.before_write

        def before_write(storage: Storage) -> None:
            if storage in watched and storage not in self._reads_before:
                self._reads_before[storage] = {each: each.reads for each in watched}
            report(storage)

        context.before_write = before_write
        try:
            yield
        finally:
            context.before_write = report

    def is_written(self, copy: Storage) -> bool:
        return any(s in self._reads_before for s in (copy, *_memory_of(self.originals[copy])))

    def to_share(self, savepoint: Savepoint) -> set[int]:
        """The ids of the storages and containers that another attempt must share, and not copy."""
        context, found = current_context(), set[int]()
        attributes = {array.storage for array in self._attributes}
        context.inputs.watched |= attributes
        for copy, original in self.originals.items():
            if self.is_written(copy):
                context.inputs.watched |= _memory_of(original)
            if original.storage in attributes or self._is_crossed(copy):
                found.add(id(original.storage))
        changed = {id(location.holder) for location in savepoint.changes()}
        for original, copy, (layout, items) in self._containers:
            now = split_container(copy)
            is_changed = not now or now[0] != layout or contents_differ(now[1], items)
            if is_changed or id(holder_of(original)) in changed:
                found.add(id(original))
        return found

    def _is_crossed(self, copy: Storage) -> bool:
        """Whether the copy is written and then its original is read, or the other way round."""

        def is_read_after(read: Storage, written: Storage) -> bool:
            return written in self._reads_before and read.reads > self._reads_before[written][read]

        if not self._reads_before:
            return False
        memory = _memory_of(self.originals[copy])
        copies = [each for each, x in self.originals.items() if x.storage in memory]
        rivals = {*memory, *copies} - {copy}
        return any(is_read_after(copy, rival) or is_read_after(rival, copy) for rival in rivals)


def holder_of(container: Any) -> Any:
    """The list or dict in which a container keeps its items."""
    if not isinstance(container, ObjectProxy):
        return container
    return container.fields if isinstance(container.fields, dict) else container.fields.current


def _with_strides_of(array: FakeArray, value: Value) -> FakeArray:
    """An array of `value` that the program cannot tell from `array` by its layout."""
    order = memory_order(array)
    copy: FakeArray = laid_out(FakeArray.holding(value), order)
    storage, turned = copy.storage, array.permuted(order)
    storage.order_is_guessed = array.has_guessed_layout
    repeats = any(step == 0 and n != 1 for n, step in zip(turned.extents, turned.steps))
    if not (turned.is_packed("C") or repeats):
        storage.strides = turned.steps
    if array.storage.seen_strides and not array.has_guessed_layout:
        storage.seen_strides = turned.as_seen.steps
    return copy


def _memory_of(array: FakeArray) -> set[Storage]:
    """The array's storage, and those that may turn out to be the same memory."""
    aliases = current_context().aliases
    targets = {target.storage for target, _, _ in aliases.of(array)}
    return targets | {link.copy for link in aliases.links if link.target.storage in targets}

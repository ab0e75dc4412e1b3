"""What one call of a NumPy function leaves for the next.

A capture keeps its side effects in proxies, so the next call is one more call in that capture.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tenfuse.capturing.state.digests import Varies, digests_of_results
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.scratch import reads_any, written_elements
from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
from tenfuse.frontends.numpy.values.containers import leaves, split_container
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.proxies import MaybeNone, MaybeUnbound
from tenfuse.ir.graph import Graph, Value
from tenfuse.ops import Branch, Loop
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.storage import Storage

# `Guards.read` adds a prime to a path each time that it is read again.
_PRIMES = re.compile(r"(?<=[\]\w])'+(?=[.\[]|$)")


class OuterStore(NamedTuple):
    """A store into something that was there before the call."""

    owner: ValueSource
    path: str
    new: Any
    container: Any  # The proxy or storage that holds the new value.
    is_read: bool  # Whether the program may have read this location before the store.


def stores(context: Interpreter) -> list[OuterStore]:
    found = (*_into_objects(context), *_into_containers(context), *_into_arrays(context))
    return [store._replace(path=_PRIMES.sub("", store.path)) for store in found]


def _into_objects(context: Interpreter) -> Iterator[OuterStore]:
    for fields in context.sources.namespaces:
        for name, new in fields.changes():
            yield OuterStore(fields.owner, fields.label(name), new, fields, name in fields.loaded)


def _into_containers(context: Interpreter) -> Iterator[OuterStore]:
    sources = context.sources
    containers: list[Any] = [(now, now, before, True) for now, before in sources.dicts]
    for items in sources.lists:
        is_read = items.original is not None
        now = list.copy(items if is_read else items.appended)
        before = dict(enumerate(items.original or ()))
        containers.append((items, dict(enumerate(now)), before, is_read))
    for container, now, before, is_read in containers:
        if owner := sources.source_of(container):
            for key in {**before, **now}:
                if (new := now.get(key, MISSING)) is not before.get(key, MISSING):
                    yield OuterStore(owner, f"{owner.path}[{key!r}]", new, container, is_read)


def _into_arrays(context: Interpreter) -> Iterator[OuterStore]:
    for source, storage, first in context.inputs.frozen:
        if storage.value is not first:
            yield OuterStore(source, source.path, FakeArray.holding(storage.value), storage, True)


def scratch_arrays(context: Interpreter, graph: Graph) -> dict[Storage, Value]:
    """The arrays from outside that the call writes before it reads them, and what they held."""
    frozen, found = context.inputs.frozen, {}
    for source, storage, first in frozen:
        if storage.value is not first:
            others = (other for other, each, _ in frozen if each is not storage)
            if any(np.shares_memory(source.value, other.value) for other in others):
                raise StateError([f"{source.path} (which shares its memory with another array)"])
            if not reads_any(graph, first, written_elements(first, storage.value), [storage.value]):
                found[storage] = first
    return found


def summaries(
    found: list[OuterStore], graph_of: Callable[[list[Value]], Graph], by_value: bool
) -> tuple[dict[str, Hashable], set[str]]:
    """A digest of what each store holds, and the paths of the stores that depend on sizes."""
    fakes = [list(_fakes_in(store.new)) for store in found]
    values = [fake.value for each in fakes for fake in each]
    digests = iter(digests_of_results(graph_of(values), by_value))
    result: dict[str, Hashable] = {}
    sized = set()
    for store, each in zip(found, fakes):
        own = [next(digests) for _ in each]
        # If a later call reads what depends on the inputs, that shows in what it computes.
        counted = (digest for digest in own if digest.varies < Varies.WITH_DATA)
        result[store.path] = _outline(store.new), *(digest.text for digest in counted)
        if any(digest.varies == Varies.WITH_SIZES for digest in own):
            sized.add(store.path)
    return result, sized


def refuse_accumulators(found: list[OuterStore], earlier: set[Value], inputs: list[Value]) -> None:
    """Refuses a store that is computed from the `inputs` of earlier calls.

    `earlier` has the values that those calls made. A store on one path leaves the old value on the
    other, which does not count as a use of it.
    """
    for store in found:
        pending = [(fake.value, False) for fake in _fakes_in(store.new)]
        seen = set()
        while pending:
            value, is_used = item = pending.pop()
            if item in seen or not (is_used or value not in earlier):
                continue
            seen.add(item)
            if value in inputs:
                raise StateError([store.path])
            node = value.node
            if node and isinstance(node.op, Branch) and not is_used:
                slot = node.outputs.index(value)
                pending += [(arm.results[slot], False) for arm in node.regions]
            elif node and isinstance(node.op, Loop) and not is_used:
                slot = 1 + node.outputs.index(value)
                pending += [(node.inputs[slot], False), (node.regions[0].results[slot], False)]
            elif node:
                pending += [(operand, True) for operand in node.operands()]


def _fakes_in(value: Any) -> Iterator[Fake]:
    for leaf in leaves(value):
        if isinstance(leaf, MaybeNone | MaybeUnbound):
            yield from _fakes_in(leaf.value)
        elif isinstance(leaf, Fake):
            yield leaf


def _outline(value: Any) -> Hashable:
    if parts := split_container(value):
        return parts[0], *map(_outline, parts[1])
    if isinstance(value, int | float | complex | str | bytes | range | np.generic | np.dtype):
        return repr(value)
    return value.__qualname__ if isinstance(value, FunctionType | type) else type(value).__name__

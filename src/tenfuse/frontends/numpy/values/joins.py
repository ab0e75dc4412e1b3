"""Where paths meet: a phi for each location that changed, and flags for what may be aliased."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from tenfuse.frontends.numpy.values.aliases import AliasLink, AliasTarget, may_overlap
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.list_phi import GrowingListPhi
from tenfuse.frontends.numpy.values.locations import DEAD, ContainerContents, Location
from tenfuse.frontends.numpy.values.phi import (
    Leaf,
    MergeConflict,
    MergedObjects,
    Phi,
    flag_from,
    flag_leaf,
    phi_of,
)
from tenfuse.frontends.numpy.values.proxies import contents_of
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.graph import Graph, Value
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Scatter, Update
from tenfuse.tracing.array import FakeArray


class SiblingAlias(NamedTuple):
    """An earlier array of the same join, by its position. It is `exactly` that array, or a part."""

    position: int
    exactly: bool


class SameObject(NamedTuple):
    """A container from before the join, or the position of an earlier one of the same join."""

    other: Location | int


# A fact that holds on some paths: the array or container at a position of the join is another.
Relation: TypeAlias = tuple[int, AliasTarget | SiblingAlias | SameObject]


class IncomingState(NamedTuple):
    """The state at the end of one path into a join, flattened."""

    leaves: list[Leaf]
    names: list[str | None]
    merged: MergedObjects
    flags: dict[Relation, Any]


@dataclass
class Join:
    savepoint: Savepoint = field(compare=False)
    inner: set[Symbol] = field(compare=False)
    phis: dict[Location, Phi]

    @staticmethod
    def of(
        savepoint: Savepoint,
        regions: Iterable[Graph],
        values: Mapping[Location, Any],
        *inner: Symbol,
    ) -> Join:
        """The join of each location's `values`, which come from `regions` or from before them."""
        defined = (node.op.defines for region in regions for node in region.nodes)
        symbols = {*inner, *filter(None, defined)}
        phis: dict[Location, Phi] = {}
        for location, alternatives in values.items():
            try:
                growing = GrowingListPhi.of(location, alternatives, savepoint, symbols)
                special = growing or current_context().object_phi(alternatives, savepoint)
                phis[location] = special or phi_of(alternatives, savepoint, symbols)
            except MergeConflict as conflict:
                what = (
                    "a list or dict" if isinstance(location, ContainerContents) else location.name
                )
                raise MergeConflict(f"depending on run-time values, {what} is {conflict}") from None
        current_context().lists.drop_garbage(phis, savepoint)
        return Join(savepoint, symbols, phis)

    def flatten(self, state: Mapping[Location, Any]) -> IncomingState:
        """Emits the leaves that carry `state`. The storages must be as that path left them."""
        incoming = IncomingState([], [], MergedObjects(), {})
        for location, phi in self.phis.items():
            leaves = phi.flatten(state[location], incoming.merged)
            incoming.leaves.extend(leaves)
            incoming.names.extend([location.name or _hint(state[location])] * len(leaves))
        aliases = [
            [] if x is None else list(current_context().aliases.of(x, held))
            for x, held in zip(incoming.merged.arrays, incoming.merged.objects)
        ]

        def relate(relation: Relation, flag: Any) -> None:
            if flag is not False:
                incoming.flags[relation] = incoming.flags.get(relation, False) | flag

        for position, own in enumerate(aliases):
            if any(target.storage in current_context().aliases.kept for target, _, _ in own):
                relate((position, current_context().aliases.in_a_list), True)
            for target, flag, _ in own:
                if self.savepoint.predates(target.storage):
                    known = target.index_map and self.inner.isdisjoint(target.index_map.symbols)
                    relate((position, target if known else target._replace(index_map=None)), flag)
            for earlier in range(position):
                for (a, flag, group), (b, other_flag, other_group) in product(
                    own, aliases[earlier]
                ):
                    # Copies from one join are already linked to each other directly.
                    if may_overlap(a, b) and (group is None or group is not other_group):
                        exactly = a.index_map is not None and a.index_map == b.index_map
                        relate((position, SiblingAlias(earlier, exactly)), flag & other_flag)
        for relation, flag in self._identities(incoming.merged.containers):
            relate(relation, flag)
        return incoming

    def _identities(self, containers: Sequence[Any]) -> Iterator[tuple[Relation, Any]]:
        holders: dict[int, list[tuple[int, Any]]] = {}  # The positions that may hold each object.
        for position, container in enumerate(containers):
            for other, flag in (
                current_context().identities.of(container) if container is not DEAD else ()
            ):
                if ContainerContents(contents_of(other)) in self.savepoint.before:
                    yield (position, SameObject(Location(other))), flag
                    continue
                for earlier, also in holders.setdefault(id(other), []):
                    yield (position, SameObject(earlier)), flag & also
                holders[id(other)].append((position, flag))

    def build(
        self, leaves: Sequence[Leaf], relations: Sequence[Relation], equal_sizes: Sequence[int]
    ) -> list[FakeArray]:
        """Gives each location its joined value. The last leaves are the `relations`' flags."""
        remaining, merged, group = iter(leaves), MergedObjects(equal_sizes=equal_sizes), object()
        arrays, identities = merged.arrays, dict[tuple[int, SameObject], Leaf]()
        for location, phi in self.phis.items():
            location.set(phi.build(remaining, merged))
        for (position, target), leaf in zip(relations, remaining, strict=True):
            if isinstance(target, SameObject):
                if leaf is not False:
                    identities[position, target] = leaf
                continue
            if isinstance(target, SiblingAlias):
                sibling = arrays[target.position]
                target = AliasTarget(sibling.storage, sibling.index_map if target.exactly else None)
            if leaf is not False:
                link = AliasLink(arrays[position].storage, target, flag_from(leaf), group)
                current_context().aliases.links.append(link)
        # In order of position, so that each container inherits all that an earlier one may be.
        for (position, (other,)), leaf in sorted(identities.items(), key=lambda x: x[0][0]):
            same = merged.containers[other] if isinstance(other, int) else other.holder
            current_context().identities.link(merged.containers[position], same, flag_from(leaf))
        return arrays


def with_flags(incoming: IncomingState, relations: Iterable[Relation]) -> list[Leaf]:
    return incoming.leaves + [
        flag_leaf(incoming.flags.get(relation, False)) for relation in relations
    ]


def _hint(value: Any) -> str | None:
    """A name for a storage's contents, taken from the latest version that has one."""
    while isinstance(value, Value) and not value.name and value.node and value.node.inputs:
        value = value.node.inputs[0] if isinstance(value.node.op, Update | Scatter) else None
    return value.name if isinstance(value, Value) else None


def equal_sizes_of(incomings: Iterable[IncomingState]) -> list[int]:
    """For each size that varies, the first one that it equals on all of these paths."""
    columns = list(zip(*(incoming.merged.sizes for incoming in incomings)))
    return [columns.index(column) for column in columns]

"""The state that a loop or a branch carries: a form for each place, and what may be shared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from tenfuse.frontends.numpy.values.aliases import Link, Target, may_overlap
from tenfuse.frontends.numpy.values.current import session
from tenfuse.frontends.numpy.values.list_phi import Series
from tenfuse.frontends.numpy.values.locations import DEAD, Contents, Place
from tenfuse.frontends.numpy.values.phi import (
    Conflict,
    Form,
    Leaf,
    Slots,
    flag_from,
    flag_leaf,
    form_of,
)
from tenfuse.frontends.numpy.values.proxies import contents_of
from tenfuse.frontends.numpy.values.undo_log import Journal
from tenfuse.ir.graph import Graph, Value
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Scatter, Update
from tenfuse.tracing.array import FakeArray


class Sibling(NamedTuple):
    """An earlier array of the same join: all of it, or else some part."""

    position: int
    exactly: bool


class Identity(NamedTuple):
    """A container from before the join, or the position of an earlier one of the same join."""

    other: Place | int


# An array or a container of the join, by its position, and what it may be.
Relation: TypeAlias = tuple[int, Target | Sibling | Identity]


class Flat(NamedTuple):
    """One path's state."""

    leaves: list[Leaf]
    names: list[str | None]
    slots: Slots
    flags: dict[Relation, Any]


@dataclass
class Join:
    journal: Journal = field(compare=False)
    inner: set[Symbol] = field(compare=False)
    forms: dict[Place, Form]

    @staticmethod
    def of(
        journal: Journal, regions: Iterable[Graph], values: Mapping[Place, Any], *inner: Symbol
    ) -> Join:
        """The join of each place's `values`, which come from `regions` or from before them."""
        defined = (node.op.defines for region in regions for node in region.nodes)
        symbols = {*inner, *filter(None, defined)}
        forms: dict[Place, Form] = {}
        for place, alternatives in values.items():
            try:
                series = Series.of(place, alternatives, journal)
                forms[place] = series or form_of(alternatives, journal, symbols)
            except Conflict as conflict:
                what = "a list or dict" if isinstance(place, Contents) else place.name
                raise Conflict(f"depending on run-time values, {what} is {conflict}") from None
        return Join(journal, symbols, forms)

    def flatten(self, state: Mapping[Place, Any]) -> Flat:
        """Emits what it takes to carry `state`. The storages must be as that path left them."""
        flat = Flat([], [], Slots(), {})
        for place, form in self.forms.items():
            leaves = form.flatten(state[place], flat.slots)
            flat.leaves.extend(leaves)
            flat.names.extend([place.name or _hint(state[place])] * len(leaves))
        aliases = [
            [] if x is None else list(session().aliases.of(x, held))
            for x, held in zip(flat.slots.arrays, flat.slots.objects)
        ]

        def relate(relation: Relation, flag: Any) -> None:
            if flag is not False:
                flat.flags[relation] = flat.flags.get(relation, False) | flag

        for position, own in enumerate(aliases):
            if any(target.storage in session().aliases.kept for target, _, _ in own):
                relate((position, session().aliases.in_a_list), True)
            for target, flag, _ in own:
                if self.journal.predates(target.storage):
                    known = target.index_map and self.inner.isdisjoint(target.index_map.symbols)
                    relate((position, target if known else target._replace(index_map=None)), flag)
            for earlier in range(position):
                for (a, flag, group), (b, other_flag, other_group) in product(
                    own, aliases[earlier]
                ):
                    # Copies from one join have links to each other that say all there is to say.
                    if may_overlap(a, b) and (group is None or group is not other_group):
                        exactly = a.index_map is not None and a.index_map == b.index_map
                        relate((position, Sibling(earlier, exactly)), flag & other_flag)
        for relation, flag in self._identities(flat.slots.containers):
            relate(relation, flag)
        return flat

    def _identities(self, containers: Sequence[Any]) -> Iterator[tuple[Relation, Any]]:
        holders: dict[int, list[tuple[int, Any]]] = {}  # The positions that may hold each object.
        for position, container in enumerate(containers):
            for other, flag in session().identities.of(container) if container is not DEAD else ():
                if Contents(contents_of(other)) in self.journal.before:
                    yield (position, Identity(Place(other))), flag
                    continue
                for earlier, also in holders.setdefault(id(other), []):
                    yield (position, Identity(earlier)), flag & also
                holders[id(other)].append((position, flag))

    def build(
        self, leaves: Sequence[Leaf], relations: Sequence[Relation], twins: Sequence[int]
    ) -> list[FakeArray]:
        """Gives each place its joined value. The flags of the `relations` end the leaves."""
        remaining, slots, group = iter(leaves), Slots(twins=twins), object()
        arrays, identities = slots.arrays, dict[tuple[int, Identity], Leaf]()
        for place, form in self.forms.items():
            place.set(form.build(remaining, slots))
        for (position, target), leaf in zip(relations, remaining, strict=True):
            if isinstance(target, Identity):
                if leaf is not False:
                    identities[position, target] = leaf
                continue
            if isinstance(target, Sibling):
                sibling = arrays[target.position]
                target = Target(sibling.storage, sibling.index_map if target.exactly else None)
            if leaf is not False:
                link = Link(arrays[position].storage, target, flag_from(leaf), group)
                session().aliases.links.append(link)
        # In order of position, so that each container inherits all that an earlier one may be.
        for (position, (other,)), leaf in sorted(identities.items(), key=lambda x: x[0][0]):
            same = slots.containers[other] if isinstance(other, int) else other.holder
            session().identities.link(slots.containers[position], same, flag_from(leaf))
        return arrays


def with_flags(flat: Flat, relations: Iterable[Relation]) -> list[Leaf]:
    return flat.leaves + [flag_leaf(flat.flags.get(relation, False)) for relation in relations]


def _hint(value: Any) -> str | None:
    """The name of a storage's contents: that of the latest version that has one."""
    while isinstance(value, Value) and not value.name and value.node and value.node.inputs:
        value = value.node.inputs[0] if isinstance(value.node.op, Update | Scatter) else None
    return value.name if isinstance(value, Value) else None


def twins_of(flats: Iterable[Flat]) -> list[int]:
    """For each size that varies, the first one that it equals on all of these paths."""
    columns = list(zip(*(flat.slots.sizes for flat in flats)))
    return [columns.index(column) for column in columns]

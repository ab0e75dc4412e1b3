"""The state that a loop or a branch carries: a form for each place, and the arrays' links."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tenfuse.decompositions.basics import as_array
from tenfuse.fake.array import FakeArray
from tenfuse.frontends.numpy.aliases import Link, Target
from tenfuse.frontends.numpy.forms import Conflict, Form, Leaf, flag_from, flag_leaf, form_of
from tenfuse.frontends.numpy.standins import session
from tenfuse.frontends.numpy.state import Contents, Journal, Place
from tenfuse.ir.graph import Graph, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Symbol, interval
from tenfuse.ops import Scatter, Update


class Sibling(NamedTuple):
    """An earlier array of the same join: all of it, or else some part."""

    position: int
    exactly: bool


Relation: TypeAlias = tuple[int, Target | Sibling]  # An array of the join, and what it may be.


class Flat(NamedTuple):
    """One path's state."""

    leaves: list[Leaf]
    names: list[str | None]
    arrays: list[FakeArray | None]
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
        forms = {}
        for place, alternatives in values.items():
            try:
                forms[place] = form_of(alternatives, journal, symbols)
            except Conflict as conflict:
                what = "a list or dict" if isinstance(place, Contents) else place.name
                raise Conflict(f"depending on run-time values, {what} is {conflict}") from None
        return Join(journal, symbols, forms)

    def flatten(self, state: Mapping[Place, Any]) -> Flat:
        """Emits what it takes to carry `state`. The storages must be as that path left them."""
        flat = Flat([], [], [], {})
        for place, form in self.forms.items():
            leaves = form.flatten(state[place], flat.arrays)
            flat.leaves.extend(leaves)
            flat.names.extend([place.name or _hint(state[place])] * len(leaves))
        aliases = [[] if x is None else list(session().aliases.of(x)) for x in flat.arrays]

        def relate(relation: Relation, flag: Any) -> None:
            if flag is not False:
                flat.flags[relation] = flat.flags.get(relation, False) | flag

        for position, own in enumerate(aliases):
            for target, flag, group in own:
                if self.journal.predates(target.storage):
                    known = target.window and self.inner.isdisjoint(target.window.symbols)
                    relate((position, target if known else target._replace(window=None)), flag)
                for earlier in range(position):
                    for other, other_flag, other_group in aliases[earlier]:
                        related = group is not None and group is other_group
                        if other.storage is target.storage and not related:
                            if not _disjoint(target.window, other.window):
                                exactly = (
                                    target.window is not None and target.window == other.window
                                )
                                relate((position, Sibling(earlier, exactly)), flag & other_flag)
        return flat

    def build(self, leaves: Sequence[Leaf], relations: Sequence[Relation]) -> list[FakeArray]:
        """Gives each place its joined value. The flags of the `relations` end the leaves."""
        remaining, arrays, group = iter(leaves), list[FakeArray](), object()
        for place, form in self.forms.items():
            place.set(form.build(remaining, arrays))
        for (position, target), leaf in zip(relations, remaining, strict=True):
            if isinstance(target, Sibling):
                sibling = arrays[target.position]
                target = Target(sibling.storage, sibling.window if target.exactly else None)
            if leaf is not False:
                link = Link(arrays[position].storage, target, flag_from(leaf), group)
                session().aliases.links.append(link)
        return arrays


def with_flags(flat: Flat, relations: Iterable[Relation]) -> list[Leaf]:
    return flat.leaves + [flag_leaf(flat.flags.get(relation, False)) for relation in relations]


def as_value(leaf: Leaf) -> Value:
    return as_array(leaf).value if isinstance(leaf, bool) else leaf  # type: ignore[no-any-return]


def _hint(value: Any) -> str | None:
    """The name of a storage's contents: that of the latest version that has one."""
    while isinstance(value, Value) and not value.name and value.node and value.node.inputs:
        value = value.node.inputs[0] if isinstance(value.node.op, Update | Scatter) else None
    return value.name if isinstance(value, Value) else None


def _disjoint(a: IndexMap | None, b: IndexMap | None) -> bool:
    if a is None or b is None:
        return False
    spans = zip(map(interval, a.index), map(interval, b.index))
    return any(first[1] < second[0] or second[1] < first[0] for first, second in spans)

"""The phi of an object's attributes, of which some are set on some paths only."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.locations import DEAD
from tenfuse.frontends.numpy.values.phi import Leaf, MergedObjects, Phi, phi_of
from tenfuse.frontends.numpy.values.proxies import ObjectProxy
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.sizes import Symbol


@dataclass
class FieldsPhi(Phi):
    names: list[str]
    items: list[Phi]

    @staticmethod
    def of(
        holder: Any, values: Sequence[Any], savepoint: Savepoint, inner: set[Symbol]
    ) -> FieldsPhi | None:
        """None, unless `holder` has an object's attributes, and their names differ by path."""
        if all(list(value) == list(values[0]) for value in values):
            return None
        known = savepoint.known.values()
        owner = next((x for x in known if type(x) is ObjectProxy and x.fields is holder), None)
        names = list(dict.fromkeys(name for value in values for name in value))
        partial = (name for name in names if not all(name in value for value in values))
        # Where the object lacks such an attribute, its class's would show through.
        if owner is None or any(hasattr(owner.cls, name) for name in partial):
            return None
        columns = ([value.get(name, MISSING) for value in values] for name in names)
        return FieldsPhi(names, [phi_of(column, savepoint, inner) for column in columns])

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        items = (DEAD if value is DEAD else value.get(name, MISSING) for name in self.names)
        return [x for phi, item in zip(self.items, items) for x in phi.flatten(item, merged)]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        items = [phi.build(leaves, merged) for phi in self.items]
        return {name: item for name, item in zip(self.names, items) if item is not MISSING}

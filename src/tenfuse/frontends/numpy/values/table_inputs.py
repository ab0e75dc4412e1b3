"""Real dicts and sets as inputs: read one entry at a time, lifted entry by entry, or converted."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenfuse.decompositions.basics import full
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.columns import NonePhi, chunk_of
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.hash_table import is_hashed
from tenfuse.frontends.numpy.values.list_inputs import LONGEST_ITEMISED, RealList, is_data
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import length_of
from tenfuse.ir.sizes import Size

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.values.sources import Sources


class RealTable:
    """A real dict or set, and what a capture has read of it."""

    def __init__(self, sources: Sources, source: ValueSource) -> None:
        self.sources, self.source = sources, source
        self._values: dict[Any, tuple[Any, ...]] = {}
        self._length = RealList(sources, source)

    @property
    def count(self) -> Size:
        return self._length.count

    def contains(self, key: Any) -> Any:
        """`key in` it, as a real or a fake bool. None if that takes more than one look-up."""
        if libraries.is_literal(key):
            return bool(self.peek(key))
        return self.sources.picks.contains(self.source, key)

    def peek(self, key: Any) -> tuple[Any, ...] | None:
        """The value for `key` in a tuple, which is empty if there is none. None as above."""
        guards, source = self.sources.guards, self.source
        if not libraries.is_literal(key):
            return self.sources.picks.item(source, key)
        self.sources.texts.note_use(key)
        if key not in self._values:
            is_there = guards.same(
                f"({guards.constant(key)} in {source})", f"`{key!r} in {source.path}`"
            )
            self._values[key] = (self._value(key),) if is_there else ()
        return self._values[key]

    def _value(self, key: Any) -> Any:
        if isinstance(self.source.value, set):
            return None
        return self.sources.part(
            self.source, f"[{self.sources.guards.constant(key)}]", f"[{key!r}]"
        )

    def _listed(self, code: str, name: str) -> RealList:
        source = self.sources.guards.read(
            f"list({self.source}{code})", f"{self.source.path}.{name}()"
        )
        return RealList(self.sources, source, self.count)

    def entries(self) -> tuple[list[Any], list[Any]]:
        """The entries of the lists of its keys and of its values."""
        real, context = self.source.value, current_context()
        self.sources.picks.before_opening(self.source)
        if all(map(is_hashed, real)) and is_data(list(real)):
            if isinstance(real, set):
                keys = self._listed("", "keys").entries(by_data=True)
                with context.inside(context.graph):
                    return keys, [chunk_of(NonePhi(), [full((length_of(keys),), False)])]
            if is_data(list(real.values())):
                values = self._listed(".values()", "values").entries(by_data=True, at_any_cost=True)
                return self._listed("", "keys").entries(by_data=True), values
        if len(real) > LONGEST_ITEMISED or not all(map(libraries.is_literal, real)):
            OpaqueObject(real, self.source, "it is too long or has objects for keys").refuse()
        keys = self.sources.guards.same_keys(self.source)
        return keys, [(self._values.get(key) or (self._value(key),))[0] for key in keys]

"""Items of real lists and dicts whose keys follow from a call's arguments, as in `table[i]`.

The guards read such an item, so the call's cost does not grow with the container. Each assumes
that its key is there or that it is not, so only a few are read in this way.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_ABSENT_PICKS, MAX_PICKS
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.list_inputs import are_alike
from tenfuse.frontends.numpy.values.text_keys import TextKey
from tenfuse.frontends.numpy.values.unions import union_of
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.sizes import Expr
from tenfuse.runtime.formulas import as_function, text
from tenfuse.tracing.number import FakeNumber

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.values.sources import Sources

_Key = tuple[str, str]  # Its code in the guards, and its text for people.


class Picks:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._guards = sources, sources.guards
        self._items: dict[tuple[str, str], tuple[Any, ...]] = {}  # By container and key.
        self._functions: dict[str, Any] = {}  # By their formulas, so that equal keys have one code.
        self._shared: set[str] = set()  # The containers of which mutable items have been picked.

    def contains(self, container: ValueSource, key: Any) -> Any:
        """`key in container` as a run-time bool, or None if the guards cannot tell."""
        if not (known := self._key(key)):
            return None
        code, path = known
        found = self._guards.read(f"({code} in {container})", f"({path} in {container.path})")
        return self._sources.inputs.number(found, is_data=True)

    def item(self, container: ValueSource, key: Any) -> tuple[Any, ...] | None:
        """The item in a tuple, which is empty if there is none. None if it cannot be picked."""
        if not (known := self._key(key)):
            return None
        if (place := (container.name, known[0])) not in self._items:
            is_spent = len(self._items) >= MAX_PICKS
            is_spent |= sum(not x for x in self._items.values()) >= MAX_ABSENT_PICKS
            if is_spent or not self._may_pick(container, key):
                return None
            self._items[place] = self._read(container, *known)
        return self._items[place]

    def before_opening(self, container: ValueSource) -> None:
        """Which of all the items is a picked array or list would depend on the call."""
        if container.name in self._shared:
            current_context().lists.hold_as_data(_site(container))

    def _may_pick(self, container: ValueSource, key: Any) -> bool:
        real = container.value
        if current_context().lists.group_of(_site(container)):
            return False
        if isinstance(real, dict):
            return are_alike([*real.values()])
        is_index = not isinstance(key, tuple) and all(
            issubclass(kind, int | np.integer) for kind in union_of(key).types
        )
        return is_index and are_alike(real)

    def _read(self, container: ValueSource, code: str, path: str) -> tuple[Any, ...]:
        guards, path = self._guards, f"{container.path}[{path}]"
        key = code if code.isidentifier() else guards.read(code, f"the key of {path}").name
        is_there = f"({key} in {container})"
        if not isinstance(container.value, dict):
            is_there = f"(-len({container}) <= {key} < len({container}))"
        if not guards.evaluate(is_there):
            guards.require(f"(not {is_there})", f"{path} does not exist")
            return ()
        if isinstance(container.value, dict):  # A `defaultdict` or a `Counter` would not raise.
            guards.require(is_there, f"{path} exists")
        item = guards.read(f"{container}[{key}]", path, container.is_argument)
        return (self._lifted(container, item),)

    def _lifted(self, container: ValueSource, item: ValueSource) -> Any:
        if isinstance(item.value, np.ndarray | list):
            self._shared.add(container.name)
            return self._sources.lift(item)
        if not isinstance(item.value, tuple):
            return self._sources.inputs.number(item, is_data=True)
        self._guards.same_type(item)
        length = self._guards.same(f"len({item})", f"the length of {item.path}")
        parts = (
            self._guards.read(f"{item}[{n}]", f"{item.path}[{n}]", item.is_argument)
            for n in range(length)
        )
        return tuple.__new__(type(item.value), [self._lifted(container, x) for x in parts])

    def _key(self, key: Any) -> _Key | None:
        inputs = self._sources.inputs
        if inputs.plan.frozen or not inputs.plan.lists_grow:
            return None
        if libraries.is_literal(key):
            return self._guards.constant(key), repr(key)
        if type(key) is tuple:
            parts = [*filter(None, map(self._key, key))]
            codes, paths = (", ".join(part[n] for part in parts) for n in range(2))
            return (f"({codes},)", paths) if len(parts) == len(key) else None
        find = self._sources.source_of if type(key) is TextKey else inputs.source_of_number
        if source := find(key):
            return source.name, source.path
        size = key.symbolic if type(key) is FakeNumber else None
        return None if size is None else self._formula(size)

    def _formula(self, size: Expr) -> _Key | None:
        known = self._sources.inputs.symbols
        if not size.symbols <= known.keys():
            return None
        formula = formula_of(size, lambda symbol: known[symbol].name)
        paths = dict(sorted((known[x].name, known[x].path) for x in size.symbols))
        if isinstance(formula, str):
            return formula, paths[formula]
        function = self._functions.setdefault(repr(formula), as_function([*paths], formula))
        return f"{self._guards.constant(function)}({', '.join(paths)})", text(formula, paths)


def _site(container: ValueSource) -> tuple[str, str]:
    """In a plan's `as_data`, it says that no item of the container is to be picked."""
    return container.path, "picks"

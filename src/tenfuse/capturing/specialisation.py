"""When a function gets an engine for the shapes of one call, and when one for all shapes.

The first few shapes get a fixed engine each. After that, whatever has been seen to vary is left
open in a general engine. That engine's time is counted, and it is given a successor only once the
time spent would have repaid compiling: a fixed engine for a shape in heavy use, or a general one
that is tuned for much larger sizes.

A front end asks `SpecialisationPolicy.generalise` when none of its engines serves a call. It
reports on what it gets with `compiled` or `give_up`, and on the engine's calls with `charge`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from tenfuse.capturing.patterns import ArrayLayout, ArrayPattern, layout_class
from tenfuse.cost_model import fixed
from tenfuse.runtime.sizing import Dim

Layouts: TypeAlias = Mapping[Any, ArrayLayout]  # A call's arrays, by any names.
_Shapes: TypeAlias = frozenset[tuple[Hashable, ArrayLayout]]
_Item = TypeVar("_Item")

_MOST_REMEMBERED = 256  # Of families for a function, and of shapes for a general engine.
_OUTGROWN: _Shapes = frozenset()  # Stands for all the shapes that are far larger than is typical.


@dataclass
class _Family:
    """What is known of the calls whose arrays have the same names, dtypes and ranks."""

    first: list[Layouts] = field(default_factory=list)  # These have fixed engines.
    generalised: list[Layouts] = field(default_factory=list)
    refused: set[Hashable] = field(default_factory=set)  # The layout classes that cannot vary.
    heavy: list[_Shapes] = field(default_factory=list)


class SpecialisationPolicy:
    """The decisions for one function. Its first `specialised` shapes get fixed engines."""

    def __init__(self, specialised: int = fixed.SPECIALISED_SHAPES) -> None:
        self._specialised = specialised
        self._families: dict[Hashable, _Family] = {}

    def generalise(
        self, family: Hashable, arrays: Layouts, open_sizes: Mapping[Any, Any] | None = None
    ) -> Generalisation | None:
        """The general engine to compile for a call, or None if it should get a fixed one.

        Calls of one `family` have arrays of the same names and ranks. If the front end has already
        decided which sizes vary, `open_sizes` has each array's shape with `Dim`s for those.
        """
        known = _recalled(self._families, family, _Family())
        if arrays in known.first:
            return None
        if len(known.first) < self._specialised:
            known.first.append(dict(arrays))
            return None
        is_heavy = any(shapes.issubset(arrays.items()) for shapes in known.heavy)
        if is_heavy or len(known.generalised) >= fixed.MAX_GENERAL_ENGINES:
            return None
        earlier = [*known.first, *known.generalised]
        shapes = open_sizes or _open_sizes(arrays, earlier)
        patterns = {}
        for name, layout in arrays.items():
            others = [each[name] for each in earlier]
            axes = layout_class(layout, others)
            is_free = any(each.kind == "free" for each in axes or ())
            strides_vary = is_free and any(other != layout for other in others)
            if strides_vary or tuple(shapes[name]) != layout.shape:
                if axes is None:
                    return None
                patterns[name] = ArrayPattern(tuple(shapes[name]), axes)
        general = Generalisation(patterns, known)
        if not patterns or general.layout_classes in known.refused:
            return None
        known.generalised.append(dict(arrays))
        return general


class Generalisation:
    """One general engine. The arrays with no entry in `patterns` keep their shapes and strides."""

    def __init__(self, patterns: Mapping[Any, ArrayPattern], family: _Family) -> None:
        self.patterns, self._family = patterns, family
        self.layout_classes = tuple((name, each.axes) for name, each in patterns.items())
        self._typical_elements = sum(
            math.prod(n if isinstance(n, int) else n.typical or 1 for n in each.shape)
            for each in patterns.values()
        )
        self._repaid_after = math.inf
        self._seconds: dict[_Shapes, float] = {}
        self._due: _Shapes | None = None

    def give_up(self) -> None:
        """Notes that the program cannot be compiled so. Arrays laid out alike are not tried."""
        self._family.refused.add(self.layout_classes)

    def compiled(self, seconds: float) -> None:
        """Notes how long capturing and compiling took, which a successor would take again."""
        self._repaid_after = max(seconds, fixed.MIN_COMPILE_SECONDS) / fixed.GENERAL_ENGINE_LOSS

    def charge(self, arrays: Layouts, seconds: float) -> bool:
        """Counts time spent on `arrays`. True if the next such call should have a new engine.

        The front end then asks `hands_over` before its calls, until a later `charge` is False.
        """
        key = self._key(arrays)
        spent = self._seconds[key] = _recalled(self._seconds, key, 0.0) + seconds
        has_room = key is _OUTGROWN or len(self._family.heavy) < fixed.MAX_HEAVY_SHAPES
        self._due = key if has_room and spent >= self._repaid_after else None
        return self._due is not None

    def hands_over(self, arrays: Layouts) -> bool:
        """Whether this call should go to `generalise` again, to get the engine that is due."""
        key = self._key(arrays)
        if key != self._due:
            return False
        self._due = None
        self._seconds.pop(key, None)
        if key is not _OUTGROWN:
            self._family.heavy.append(key)
        return True

    def _key(self, arrays: Layouts) -> _Shapes:
        elements = sum(math.prod(arrays[name].shape) for name in self.patterns)
        is_far_larger = elements > fixed.OUTGROWN_FACTOR * self._typical_elements
        if is_far_larger and len(self._family.generalised) < fixed.MAX_GENERAL_ENGINES:
            return _OUTGROWN
        return frozenset((name, arrays[name]) for name in self.patterns)


def _open_sizes(arrays: Layouts, earlier: list[Layouts]) -> dict[Any, tuple[int | Dim, ...]]:
    """Each array's shape, with a `Dim` for each size that has changed.

    Sizes that are equal now are taken to stay so. Those of 0 and 1 stay fixed, since they decide
    what broadcasts. The typical size is that of the largest call, as small ones lose less by it.
    """
    largest = max([arrays, *earlier], key=lambda x: sum(math.prod(a.shape) for a in x.values()))
    dims: dict[int, Dim] = {}

    def size(name: Hashable, axis: int, n: int) -> int | Dim:
        if n < 2 or all(other[name].shape[axis] == n for other in earlier):
            return n
        typical = max(largest[name].shape[axis], 2)
        return dims.setdefault(n, Dim(f"size{len(dims)}", 2, typical=typical))

    return {
        name: tuple(size(name, axis, n) for axis, n in enumerate(layout.shape))
        for name, layout in arrays.items()
    }


def _recalled(table: dict[Any, _Item], key: Hashable, default: _Item) -> _Item:
    """The entry for `key` in a table that forgets what was used least recently."""
    item = table[key] = table.pop(key, default)
    for oldest in list(table)[:-_MOST_REMEMBERED] if len(table) > _MOST_REMEMBERED else ():
        table.pop(oldest, None)
    return item

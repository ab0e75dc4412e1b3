"""Phases: sets of states for which one capture of the program serves.

The states of a phase have one structure. A leaf is a constant of the phase until two of them
disagree on it. Sizes that have always been equal share a symbol, so that all layers of a cache have
one length.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tenfuse.capturing.state.structure import Structure
from tenfuse.cost_model.fixed import TYPICAL_TOKENS
from tenfuse.decompositions.extents import static_size
from tenfuse.ir.dtypes import DType
from tenfuse.ir.estimates import estimate
from tenfuse.ir.extremes import extreme
from tenfuse.ir.sizes import Shape, Size, Symbol, interval, symbols_in
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.placeholder import DimSymbol

_LARGEST_STEP = 2**20  # An int that can rise by more in one call might outgrow a size.
_HIGHEST_MINIMUM = 2  # Programs treat only 0 and 1 as special sizes.


class StateSize(DimSymbol):
    """A length or a count in the state, which is known when a call begins."""

    def __init__(self, name: str, low: int, typical: int = TYPICAL_TOKENS) -> None:
        super().__init__(Dim(name, low), typical)


class Leaf(NamedTuple):
    """An array or a number in one state. `contents` is real in the first state, and else fake."""

    path: str
    contents: Any
    identity: Hashable | None  # Equal for equal constants.
    is_shared: bool = False  # Whether something else that the program keeps has its memory.

    @property
    def kind(self) -> Hashable:
        x = self.contents
        if isinstance(x, FakeArray | np.ndarray | np.generic):
            return x.dtype, x.ndim, isinstance(x, FakeScalar | np.generic)
        return x.python_type if isinstance(x, FakeNumber) else type(x)

    @property
    def form(self) -> Form:
        x = self.contents
        if isinstance(kind := self.kind, type):
            count = static_size(x) if kind is int else None
            return Form(np.dtype(kind), (), count, self.identity, False)
        shape = x.extents if isinstance(x, FakeArray) else x.shape
        return Form(x.dtype, shape, None, self.identity, self.is_shared)


class Form(NamedTuple):
    """What is known of a leaf throughout a phase."""

    dtype: DType
    shape: Shape
    count: Size | None  # type: ignore[assignment]  # An int's value, if that is a size.
    identity: Hashable | None
    is_shared: bool
    outermost: int = 0  # The axis that comes first in memory.

    @property
    def sizes(self) -> Shape:
        return self.shape if self.count is None else (self.count,)

    @property
    def is_stored(self) -> bool:
        """Whether it needs memory of its own."""
        return self.identity is None and self.count is None


class Varying(NamedTuple):
    """Which integers become run-time values when they change. The others make new phases."""

    ints: bool = True
    shapes: bool = True


@dataclass(eq=False)
class Phase:
    """`structure` is one of its states."""

    number: int
    structure: Structure
    kinds: list[Hashable]
    forms: list[Form]
    is_captured: bool = False
    _growing: set[tuple[int, int]] = field(default_factory=set)  # By leaf and axis.

    @staticmethod
    def of(number: int, structure: Structure, leaves: Sequence[Leaf]) -> Phase:
        phase = Phase(number, structure, [x.kind for x in leaves], [x.form for x in leaves])
        phase.widen(leaves)
        return phase

    def admits(self, structure: Structure, leaves: Sequence[Leaf], varying: Varying) -> bool:
        if structure.key != self.structure.key or [x.kind for x in leaves] != self.kinds:
            return False
        for old, leaf in zip(self.forms, leaves):
            new = leaf.form
            if not varying.ints and leaf.kind is int and old.identity != new.identity:
                return False
            for a, b in zip(old.shape, new.shape):
                if not varying.shapes and a != b and int in (type(a), type(b)):
                    return False
                # Only a size that is known to be 1 broadcasts, as a first state may to a batch.
                if self.is_captured and a == 1 and symbols_in(b) and interval(b)[0] <= 1:
                    return False
        return True

    def widen(self, leaves: Sequence[Leaf]) -> None:
        """Takes in another state."""
        symbols: dict[tuple[Size, Size], Size] = {}

        def either(old: Size, new: Size) -> Size:
            if isinstance(old, int) and old == new:
                return old
            low = max(min(interval(old)[0], interval(new)[0], _HIGHEST_MINIMUM), 0)
            name = f"state{self.number}_{len(symbols)}"
            return symbols.setdefault((old, new), StateSize(name, int(low)).expr)

        def widened(position: int, old: Form, new: Form) -> Form:
            identity = old.identity if old.identity == new.identity else None
            count = old.count
            if identity is None:
                are_sizes = _is_count(old.count) and _is_count(new.count)
                count = either(old.count, new.count) if are_sizes else None  # type: ignore[arg-type]
            for axis, (a, b) in enumerate(zip(old.shape, new.shape)):
                if symbols_in(a) & symbols_in(b) and a != b:
                    self._growing.add((position, axis))
            shape = tuple(map(either, old.shape, new.shape))
            free = [axis for axis, n in enumerate(shape) if not isinstance(n, int)]
            growing = [axis for axis in free if (position, axis) in self._growing]
            is_shared = old.is_shared or new.is_shared
            return Form(old.dtype, shape, count, identity, is_shared, (growing or free or [0])[-1])

        pairs = enumerate(zip(self.forms, leaves))
        self.forms = [widened(position, old, leaf.form) for position, (old, leaf) in pairs]


def _dims_in(size: Size) -> set[Symbol]:
    """The arguments' sizes among the symbols."""
    return {s for s in symbols_in(size) if isinstance(s, DimSymbol) and type(s) is not StateSize}


def _is_count(size: Size | None) -> bool:
    """Whether an int is sure to stay in the range of a size."""
    if size is None or interval(size)[0] < 0:
        return False
    earlier: list[Size] = [0, *(s.expr for s in symbols_in(size) if isinstance(s, StateSize))]
    steps = (extreme(size - each, _dims_in(size), greatest=True) for each in earlier)
    return any(step is not None and estimate(step) <= _LARGEST_STEP for step in steps)

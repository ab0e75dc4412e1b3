"""What every device's cost model has: groups of thresholds, and a record of decisions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from string import digits
from typing import TYPE_CHECKING, ClassVar, TypeVar

from tenfuse.cost_model.common import FourierCosts, FusionCosts, LoweringCosts, ReductionCosts
from tenfuse.cost_model.decisions import Decision, Overrides

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Group = TypeVar("_Group")
_Hardware = TypeVar("_Hardware", bound="DataclassInstance")


class CostModel(ABC):
    """The thresholds for one target, and the decisions made with them for one program."""

    knobs: ClassVar[Mapping[str, Collection[str]]]  # For each kind of decision.

    lowering: LoweringCosts
    fusion: FusionCosts
    reductions: ReductionCosts
    fourier: FourierCosts

    def __init__(self, overrides: Overrides) -> None:
        self.overrides = overrides
        self.decisions: list[Decision] = []
        self._groups: dict[str, object] = {}
        self._counts: Counter[str] = Counter()

    @abstractmethod
    def lanes(self, itemsize: int) -> int:
        """How many elements of this size one instruction works on."""

    def decide(self, kind: str, subject: str) -> Decision:
        """Starts the next decision of its `kind`. They are numbered in the order they are made."""
        name = f"{kind}{self._counts[kind]}"
        self._counts[kind] += 1
        self.decisions.append(Decision(name, subject, self.overrides.get(name, {})))
        return self.decisions[-1]

    def thresholds(self) -> dict[str, float]:
        """Every value, by the name that overrides it."""
        return {
            f"{prefix}.{name}": value
            for prefix, group in self._groups.items()
            for name, value in vars(group).items()
        }

    def _hardware(self, prefix: str, hardware: _Hardware) -> _Hardware:
        """`hardware` with its overrides, from which the thresholds are then derived."""
        self._groups[prefix] = changed = replace(hardware, **self._changes(prefix, vars(hardware)))
        return changed

    def _group(self, prefix: str, group: _Group) -> _Group:
        vars(group).update(self._changes(prefix, vars(group)))
        self._groups[prefix] = group
        return group

    def _changes(self, prefix: str, values: Mapping[str, float]) -> Mapping[str, float]:
        changes = self.overrides.get(prefix, {})
        for name, value in changes.items():
            _require_known(f"{prefix}.{name}", name, values)
            if isinstance(values[name], int) and not isinstance(value, int):
                raise ValueError(f"TENFUSE_OVERRIDE needs a whole number for {prefix}.{name}")
        return changes

    def _check_overrides(self) -> None:
        """Refuses those that name neither a group nor a knob of some decision."""
        for prefix in self.overrides.keys() - self._groups.keys():
            kind = prefix.rstrip(digits)
            if kind == prefix or kind not in self.knobs:
                _require_known(prefix, prefix, [*self._groups, *(f"{k}0" for k in self.knobs)])
            for knob in self.overrides[prefix]:
                _require_known(f"{prefix}.{knob}", knob, self.knobs[kind])


def _require_known(setting: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise ValueError(f"TENFUSE_OVERRIDE has {setting!r}; choose one of {', '.join(choices)}")

"""What captures and runs have shown about the operations that a derivative leaves to Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenfuse.ir.graph import SourceLine


class Site(NamedTuple):
    """An operation: its name, and the position in each of the user's frames that leads to it."""

    label: str
    frames: tuple[tuple[int, int], ...]


class Reason(NamedTuple):
    """Why Python makes an operation. `where` may lie inside the function that it calls."""

    where: SourceLine
    cause: str


@dataclass(eq=False)
class Outcomes:
    """What runs have seen the operations do. A function keeps these for all its variants."""

    expected: dict[Hashable, Any] = field(default_factory=dict)
    replaced: Counter[Hashable] = field(default_factory=Counter)


@dataclass(eq=False)
class PythonNotes:
    """The notes for one kind of call. Each failed capture or run adds to them."""

    outcomes: Outcomes
    refused: dict[Site, Reason] = field(default_factory=dict)
    # The paths of the lists, dicts and objects that Python can reach. Only Python touches those.
    owned: set[str] = field(default_factory=set)
    # The libraries that Python calls, and whose state compiled code would otherwise read.
    packages: set[str] = field(default_factory=set)
    # The calls of which a run has made a part. Python cannot take them over from their start.
    begun: set[Site] = field(default_factory=set)
    # While an outcome is unknown, code is captured as if no run passed that operation, and may fail
    # for that reason alone. So the paths to these lines end there, until a run has `reached` one.
    stops: set[SourceLine] = field(default_factory=set)
    reached: set[SourceLine] = field(default_factory=set)
    # For each operation, the function by which a transaction recognises it in a second run.
    callers: dict[Site, Callable[..., Any]] = field(default_factory=dict)

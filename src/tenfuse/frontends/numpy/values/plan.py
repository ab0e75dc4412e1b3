"""The choices that one capture is made under. A failed attempt or run leads to another plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tenfuse.ir.graph import ArrayType, SourceLine
from tenfuse.runtime import Dim
from tenfuse.runtime.contracts import Outcome

Shapes: TypeAlias = Mapping[str, tuple[int | Dim, ...]]


class SharedBlock(NamedTuple):
    """Memory that several arrays share: its length, and where each one starts, in elements."""

    length: int
    starts: Mapping[str, int]


@dataclass(frozen=True)
class CapturePlan:
    """How a capture treats its inputs, each named by its path."""

    varying: frozenset[str] = frozenset()  # The numbers that are run-time values.
    floats_vary: bool = True  # Whether every float is one too.
    blocks: tuple[SharedBlock, ...] = ()
    lists_grow: bool = True  # Whether a list may grow at run time, or its loop must be unrolled.
    frozen: bool = False  # Whether only arguments are parameters, and all else is constant.
    shapes: Shapes = field(default_factory=dict)  # Of the arrays whose sizes are run-time values.
    # What failed runs have shown: the lines at which a limit was passed, and what host calls did.
    limited: frozenset[SourceLine] = frozenset()
    outcomes: Mapping[CallSite, Outcome] = field(default_factory=dict)
    # If set, an exception leaves the attributes, and the arrays with these paths, as eagerly.
    unwinds: frozenset[str] | None = None


class CallSite(NamedTuple):
    """A call in a program, as another capture of it will know the call again."""

    source: SourceLine | None
    label: str
    types: tuple[ArrayType, ...]
    strides: str

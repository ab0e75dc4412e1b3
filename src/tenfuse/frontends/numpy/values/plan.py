"""The choices that one capture is made under. A failed attempt or run leads to another plan."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tenfuse.capturing.patterns import ArrayPattern
from tenfuse.frontends.numpy.values.python_notes import PythonNotes
from tenfuse.ir.graph import ArrayType, SourceLine
from tenfuse.runtime.contracts import Outcome


class SharedBlock(NamedTuple):
    """Memory that several arrays share: its length, and where each one starts, in elements."""

    length: int
    starts: Mapping[str, int]


@dataclass(frozen=True)
class CapturePlan:
    """How a capture treats its inputs, each named by its path."""

    varying: frozenset[str] = frozenset()  # The numbers that are run-time values.
    floats_vary: bool = True  # Whether every float is a run-time value too.
    blocks: tuple[SharedBlock, ...] = ()
    lists_grow: bool = True  # Whether a list may grow at run time, or its loop must be unrolled.
    # The lists, dicts and sets that are held as data from the start, each named by its path or by
    # where the program makes it. The lists of one group lie in one heap.
    as_data: frozenset[frozenset[Hashable]] = frozenset()
    # Whether a frozen distribution is only a note of its parameters, or must be a real object.
    defers_objects: bool = True
    frozen: bool = False  # Whether only arguments are parameters, and all else is constant.
    hashes_sizes: bool = False  # Whether a frozen program's dicts take run-time sizes as keys.
    # The arrays whose sizes or strides are run-time values.
    patterns: Mapping[str, ArrayPattern] = field(default_factory=dict)
    # What failed runs have shown: the lines at which a limit was passed, and the real outcomes of
    # host calls.
    limited: frozenset[SourceLine] = frozenset()
    outcomes: Mapping[CallSite, Outcome] = field(default_factory=dict)
    # The lines at which a run has raised what the program catches, each with a host call's class.
    caught: frozenset[tuple[SourceLine, type]] = frozenset()
    # If set, the code unwinds: an exception leaves attributes, containers and the arrays with these
    # paths as the eager call would.
    unwinds: frozenset[str] | None = None
    python: PythonNotes | None = None  # If set, a derivative may leave operations to Python.


class CallSite(NamedTuple):
    """Identifies a host call, so that another capture of the same program can recognise it."""

    source: SourceLine | None
    label: str
    types: tuple[ArrayType, ...]
    strides: str

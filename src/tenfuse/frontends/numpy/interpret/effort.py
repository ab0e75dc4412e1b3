"""Bounds the work that a capture does before it is refused. All measures are counts, not times.

Unrolling a long loop is wasted if a later statement is refused. So a capture is first a rehearsal,
which leaves out most trips of such a loop. One that leaves out none is the real capture.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tenfuse.errors import UnsupportedError
from tenfuse.tracing.array import FakeArray

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

MOST_TRIPS = 20_000  # More unrolled trips would take longer to compile than they could ever save.
_MOST_WASTED = 4000  # Steps in failed attempts at loops, beyond a share of those that are kept.
_WASTED_PER_KEPT = 8
_MOST_REHEARSED = 300  # The nodes of one unrolled loop.


@dataclass
class Effort:
    rehearses: bool = False
    has_skipped: bool = False
    steps: int = 0  # Operators, and calls of the user's functions.
    wasted: int = 0
    lengths: dict[Any, int] = field(default_factory=dict)  # Of Python's `zip`s and `enumerate`s.

    def length_of(self, items: Any) -> int | None:
        """How many trips a loop over `items` is likely to make."""
        if isinstance(items, zip | enumerate):
            return self.lengths.get(items)
        with suppress(UnsupportedError, TypeError):
            is_sized = isinstance(items, list | tuple | dict | set | str | range | FakeArray)
            return len(items) if is_sized else None
        return None

    def measured(self, iterator: Any, *sources: Any) -> Any:
        """`iterator`, noted to end with the shortest of its `sources`."""
        if isinstance(iterator, zip | enumerate):
            lengths: list[Any] = [*map(self.length_of, sources)]
            if lengths and None not in lengths:
                self.lengths[iterator] = min(lengths)
        return iterator

    @property
    def is_spent(self) -> bool:
        """Whether to stop trying other ways to capture loops."""
        return self.wasted > _MOST_WASTED + _WASTED_PER_KEPT * (self.steps - self.wasted)


@dataclass
class Unrolling:
    """Counts the nodes of each trip of one unrolled loop."""

    interpreter: Interpreter
    marks: list[int] = field(default_factory=list)

    def skips(self, remaining: int | None) -> bool:
        """Called before each trip. Whether to leave out the `remaining` ones, this one included."""
        interpreter, marks = self.interpreter, self.marks
        marks.append(interpreter.emitted)
        if len(marks) < 3 or not interpreter.effort.rehearses:
            return False
        earlier, latest = marks[-2] - marks[-3], marks[-1] - marks[-2]
        to_come = latest * (remaining or 0)
        if (to_come if remaining else marks[-1] - marks[0]) <= _MOST_REHEARSED:
            return False
        if latest != earlier and marks[-1] - marks[0] < 3 * _MOST_REHEARSED:
            return False  # The first trips also make constants, so later ones may be alike.
        interpreter.effort.has_skipped = True
        if latest == earlier:  # So that a loop that is too long is refused now.
            interpreter.emitted += to_come
            interpreter.count_trip()
        return True

"""Finds which of the real objects that a loop runs over can be resumed."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from tenfuse.frontends.numpy.jit.splitting.sequences import Indexed, Rows, Span, Zipped


class Cursor(NamedTuple):
    """`items`, the progress `bars` that show their use, and the `real` iterable for all that."""

    items: Indexed
    bars: tuple[Any, ...]
    real: Any


class Combined:
    """What `enumerate` or `zip` has made of sequences that can be resumed."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor

    def __iter__(self) -> Any:
        return self.cursor.real


def cursor_of(items: Any) -> Cursor | None:
    if type(items) is Combined:
        return items.cursor
    if type(items) is range and abs(items.start) + abs(items.stop) < sys.maxsize:
        return Cursor(Span(items.start, items.stop, items.step), (), items)
    if type(items) is np.ndarray and items.ndim:
        return Cursor(Rows(items), (), items)
    is_bar = type(items).__module__.startswith("tqdm.") and hasattr(items, "iterable")
    if is_bar and (inner := cursor_of(items.iterable)):
        return Cursor(inner.items, (*inner.bars, items), items)
    return None


def combined(function: Any, *args: Any) -> Any:
    """`function(*args)`, where the function has the name of `enumerate`, `zip` or `reversed`."""
    if function is reversed and len(args) == 1 and type(args[0]) is range:
        return args[0][::-1]
    if function is not enumerate and function is not zip:
        return function(*(iter(x) if type(x) is Combined else x for x in args))
    real = function(*args)
    cursors = list(map(cursor_of, args if function is zip else args[:1]))
    if not cursors or None in cursors:
        return real
    parts = [cursor.items for cursor in cursors if cursor]
    if function is enumerate:
        start = args[1].__index__() if args[1:] else 0
        parts.insert(0, Span(start, start + parts[0].length))
    bars = tuple(bar for cursor in cursors if cursor for bar in cursor.bars)
    return Combined(Cursor(Zipped(*parts), bars, real))

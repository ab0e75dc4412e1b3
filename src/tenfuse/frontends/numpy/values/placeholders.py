"""Arrays that hold only `None`, with which programs mark data that they do not have yet."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tenfuse.tracing.dispatch import call
from tenfuse.tracing.wrapper import ArrayWrapper


class Placeholder(ArrayWrapper):
    """Its `array` gives only the shape. Its items can be neither read nor written."""

    @staticmethod
    def realised(description: Any, array: Any) -> Any:
        return np.full_like(array, None, object)

    eager_type = np.ndarray
    label = "an array of None"

    @property
    def length(self) -> Any:
        return call(len, self.array)

    def attributes(self) -> dict[Hashable, Callable[[], Any]]:
        array = self.array
        return {
            "shape": lambda: array.shape,
            "ndim": lambda: array.ndim,
            "size": lambda: array.size,
            "T": lambda: Placeholder(None, array.T),
            "copy": lambda: lambda: Placeholder(None, array.copy()),
            "reshape": lambda: lambda *shape: Placeholder(None, array.reshape(*shape)),
        }


def _holds_only_none(items: Any) -> bool:
    if isinstance(items, list | tuple) and not getattr(items, "has_chunks", False):
        return len(items) > 0 and all(map(_holds_only_none, items))
    return items is None


def _as_lists(items: Any) -> Any:
    return None if items is None else [*map(_as_lists, items)]


def make_placeholder(function: Any, args: Any, keywords: Any) -> Placeholder | None:
    """The result of `np.array` of nested lists of `None`; None for any other call."""
    if function is not np.array or keywords or len(args) != 1 or not _holds_only_none(args[0]):
        return None
    return Placeholder(None, call(np.zeros, np.array(_as_lists(args[0])).shape, bool))

"""The functions that Python calls, on real objects, for operations that are more than one call."""

from __future__ import annotations

import sys
from collections.abc import Sized
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.python.forms import LONGEST_TUPLE

_END: Any = object()


def call_method(owner: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    return getattr(owner, name)(*args, **keywords)


def formatted(value: Any, conversion: int, spec: str) -> str:
    convert: Any = {ord("s"): str, ord("r"): repr, ord("a"): ascii}.get(conversion)
    return format(convert(value) if convert else value, spec)


def as_array(value: Any) -> Any:
    return np.array(value)


def few_items(items: Sized) -> tuple[Any, ...] | None:
    return tuple(items) if len(items) <= LONGEST_TUPLE // 2 else None  # type: ignore[arg-type]


class Cursor:
    def __init__(self, items: Any) -> None:
        self.iterator, self.item = iter(items), _END

    def advance(self) -> bool:
        self.item = next(self.iterator, _END)
        return self.item is not _END


class Entered:
    """A context manager that a run is inside. If the call raises, its transaction closes this."""

    def __init__(self, manager: Any) -> None:
        self.manager, self.target = manager, type(manager).__enter__(manager)

    def leave(self) -> None:
        self.manager.__exit__(None, None, None)

    def close(self) -> None:
        self.manager.__exit__(*sys.exc_info())


class Labels:
    """What a series of pandas has beside its values."""

    def __init__(self, index: Any, name: Any) -> None:
        self.index, self.name = index, name


def values_and_labels(data: Any) -> tuple[Any, Labels]:
    dtypes = [data.dtype] if data.ndim == 1 else data.dtypes
    values = np.array(data, order="C")
    if not all(isinstance(x, np.dtype) for x in dtypes) or values.dtype.kind not in "biufc":
        raise UnsupportedError("a derivative takes only NumPy's numbers from pandas: use astype")
    return values, Labels(data.index, data.name if data.ndim == 1 else None)


def common_labels(a: Labels, b: Labels) -> Labels:
    if not a.index.equals(b.index):
        raise UnsupportedError("a derivative cannot align series with different indexes: use align")
    return Labels(a.index, a.name if a.name == b.name else None)

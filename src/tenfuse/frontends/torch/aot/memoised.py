"""Tells when an `lru_cache` keyed by run-time sizes could only have saved time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from torch._subclasses.fake_tensor import FakeTensor

from tenfuse.capturing.state.size_keys import follow_from, parts_of
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC
from tenfuse.ir.graph import Value

_IMMUTABLE = (type(None), int, float, complex, str, *SYMBOLIC)


def watch_result(memory: StorageMap, key: tuple[Any, ...], result: Any) -> Callable[[], bool]:
    """A test that `result` is computed from `key` and constants, and has not changed since."""

    def contents(tensors: Iterable[Any]) -> list[Value]:
        bindings = (memory.find(x) for x in tensors if isinstance(x, FakeTensor))
        return [binding.storage.value for binding in bindings if binding]

    def state() -> tuple[list[Value], list[TensorLayout]]:
        return contents(tensors), list(map(TensorLayout.of, tensors))

    tensors = [x for x in parts_of(result) if not isinstance(x, _IMMUTABLE)]
    values = contents(tensors)
    if len(values) < len(tensors) or not follow_from(values, set(contents(parts_of(key)))):
        return lambda: False
    first = state()
    return lambda: state() == first

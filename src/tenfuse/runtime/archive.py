"""A `CompiledProgram` as one JSON description, and the runs of bytes that it refers to by number.

Both directions follow the annotations of the classes in `program`, so the data never chooses what
is constructed. The description is private to one version of the code interface.
"""

import io
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from tenfuse.errors import EngineError
from tenfuse.runtime import container
from tenfuse.runtime.container import Bytes
from tenfuse.runtime.formulas import Formula, validated
from tenfuse.runtime.program import Array, CompiledProgram, DType, SourceLocation

# A larger constant is a weight: it is known by its address, and is never copied to be stored.
SMALL_CONSTANT_BYTES = 4096

_FORMULAS = (Formula, Formula | None)
_DESCRIPTION = "program.json"

_fields = cache(get_type_hints)


class Blobs(list[Bytes]):
    """Gives each run of bytes a number, so that it is stored once however many refer to it."""

    def __init__(self, known: Iterable[Bytes] = ()) -> None:
        super().__init__(known)
        self._numbers = {_identity(blob): number for number, blob in enumerate(self)}

    def number(self, blob: Bytes) -> int:
        number = self._numbers.setdefault(_identity(blob), len(self))
        if number == len(self):
            self.append(blob)
        return number


def _identity(blob: Bytes) -> Hashable:
    if len(blob) <= SMALL_CONSTANT_BYTES:
        return bytes(blob)
    return np.frombuffer(blob, np.uint8).ctypes.data, len(blob)


def bytes_of(array: Array) -> memoryview:
    """The elements in C order, with no copy if they already lie so."""
    return np.ravel(array).view(np.uint8).data


def to_bytes(program: CompiledProgram, weights: Sequence[Bytes] = ()) -> bytes:
    """Leaves out `weights`, which `from_bytes` must be given in their turn."""
    blobs, buffer = Blobs(weights), io.BytesIO()
    members: dict[str, Bytes] = {_DESCRIPTION: describe(program, blobs)}
    members |= {f"data/{n}": blobs[n] for n in range(len(weights), len(blobs))}
    container.write(buffer, members)
    return buffer.getvalue()


def from_bytes(data: bytes, weights: Sequence[Bytes] = ()) -> CompiledProgram:
    """Raises `EngineError` if the data is damaged or holds something else."""
    try:
        members = container.read(memoryview(data))
        description = members.pop(_DESCRIPTION)
        own = (members[f"data/{len(weights) + n}"] for n in range(len(members)))
        return restore(description, [*weights, *own])
    except MemoryError:
        raise
    except Exception as error:  # A damaged zip fails in a dozen ways, by the byte that changed.
        raise EngineError(f"not an intact compiled program: {error}") from error


def describe(program: CompiledProgram, blobs: Blobs) -> bytes:
    return json.dumps(_encode(program, CompiledProgram, blobs), separators=(",", ":")).encode()


def restore(description: Bytes, blobs: Sequence[Bytes]) -> CompiledProgram:
    program: CompiledProgram = _decoder(CompiledProgram)(json.loads(bytes(description)), blobs)
    return program


def _encode(value: Any, annotation: Any, blobs: Blobs) -> Any:
    if value is None or annotation is str:
        return value
    if annotation is int:
        return int(value)
    if annotation in _FORMULAS:
        return value
    annotation = _without_none(annotation)
    if annotation is bytes:
        return blobs.number(value)
    if get_origin(annotation) is tuple:
        item = get_args(annotation)[0]
        return [_encode(each, item, blobs) for each in value]
    if annotation == DType:
        return value.name
    if annotation == Array:
        return describe_array(value, blobs)
    if _is_record(annotation):
        fields = _fields(annotation).items()
        return {name: _encode(getattr(value, name), kind, blobs) for name, kind in fields}
    return int(value) if annotation is int else value


@cache
def _decoder(annotation: Any) -> Callable[[Any, Sequence[Bytes]], Any]:
    """Looks into the annotation only once, since a network's description has 25,000 parts."""
    if annotation in _FORMULAS:
        return lambda data, _: None if data is None else validated(data)
    if isinstance(annotation, UnionType):
        present = _decoder(_without_none(annotation))
        return lambda data, blobs: None if data is None else present(data, blobs)
    if annotation is bytes:
        return lambda number, blobs: bytes(blobs[number])
    if get_origin(annotation) is tuple:
        item = _decoder(get_args(annotation)[0])
        return lambda data, blobs: tuple([item(each, blobs) for each in data])
    if annotation == DType:
        return lambda name, _: dtype_named(name)
    if annotation == Array:
        return restore_array
    if _is_record(annotation):
        fields = [(name, _decoder(kind)) for name, kind in _fields(annotation).items()]
        return lambda data, blobs: annotation(**{n: part(data[n], blobs) for n, part in fields})

    def plain(data: Any, _: Sequence[Bytes]) -> Any:
        if type(data) is not annotation and data not in get_args(annotation):
            raise TypeError(f"{data!r} is not of the type {annotation}")
        return data

    return plain


def describe_array(array: Array, blobs: Blobs) -> list[Any]:
    return [array.dtype.name, array.shape, blobs.number(bytes_of(array))]


def restore_array(data: Any, blobs: Sequence[Bytes]) -> Array:
    dtype, shape, number = data
    return np.frombuffer(blobs[number], dtype_named(dtype)).reshape(shape)


def dtype_named(name: str) -> DType:
    if name == "bfloat16":
        # This teaches NumPy the name. Some releases take most of a second to import.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def _is_record(annotation: Any) -> bool:
    return annotation is SourceLocation or is_dataclass(annotation)


def _without_none(annotation: Any) -> Any:
    return get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation

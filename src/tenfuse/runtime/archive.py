"""A `Program` as bytes: an uncompressed zip of one JSON description and raw binary members.

Both directions follow the annotations of the classes in `program`, so the data never chooses what
is constructed. The format is private to one version of tenfuse.
"""

import io
import json
import zipfile
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from tenfuse.errors import EngineError
from tenfuse.runtime.program import Array, DType, Program, Source

_DESCRIPTION = "program.json"

_fields = cache(get_type_hints)


def to_bytes(program: Program) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        description = json.dumps(_encode(program, Program, archive))
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), description)
    return buffer.getvalue()


def from_bytes(data: bytes) -> Program:
    """Raises `EngineError` if the data is damaged or holds something else."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            program: Program = _decode(json.loads(archive.read(_DESCRIPTION)), Program, archive)
    except MemoryError:
        raise
    except Exception as error:  # A damaged zip fails in a dozen ways, by the byte that changed.
        raise EngineError(f"not an intact compiled program: {error}") from error
    return program


def _encode(value: Any, annotation: Any, archive: zipfile.ZipFile) -> Any:
    if value is None:
        return None
    annotation = _without_none(annotation)
    if annotation is bytes:
        name = f"data/{len(archive.filelist)}"
        archive.writestr(zipfile.ZipInfo(name), value)
        return name
    if annotation == DType:
        return value.name
    if annotation == Array:
        return [value.dtype.name, value.shape, _encode(value.tobytes(), bytes, archive)]
    if get_origin(annotation) is tuple:
        return [_encode(item, get_args(annotation)[0], archive) for item in value]
    if _is_record(annotation):
        fields = _fields(annotation).items()
        return {name: _encode(getattr(value, name), kind, archive) for name, kind in fields}
    return int(value) if annotation is int else value


def _decode(data: Any, annotation: Any, archive: zipfile.ZipFile) -> Any:
    if data is None:
        return None
    annotation = _without_none(annotation)
    if annotation is bytes:
        return archive.read(data)
    if annotation == DType:
        return _dtype(data)
    if annotation == Array:
        dtype, shape, name = data
        return np.frombuffer(archive.read(name), _dtype(dtype)).reshape(shape)
    if get_origin(annotation) is tuple:
        return tuple(_decode(item, get_args(annotation)[0], archive) for item in data)
    if _is_record(annotation):
        fields = _fields(annotation).items()
        values = {name: _decode(data[name], kind, archive) for name, kind in fields}
        return annotation(**values)
    return data


def _dtype(name: str) -> DType:
    if name == "bfloat16":
        # This teaches NumPy the name. Some releases take most of a second to import.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def _is_record(annotation: Any) -> bool:
    return annotation is Source or is_dataclass(annotation)


def _without_none(annotation: Any) -> Any:
    return get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation

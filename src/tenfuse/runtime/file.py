"""The engine file: a manifest, the portable graph, the compiled program, and their data.

The manifest and the graph are stable, and enough to compile the program again. The program's
description is read only by a tenfuse with the same code interface.
"""

from __future__ import annotations

import builtins
import importlib.metadata
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import IO, Any, NamedTuple

from tenfuse.errors import EngineError, UnsupportedError
from tenfuse.runtime import archive, container
from tenfuse.runtime.container import Bytes
from tenfuse.runtime.failures import error_name
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.library import LibraryCall
from tenfuse.runtime.program import CompiledProgram
from tenfuse.runtime.state import StateArrays

FORMAT = 2

# The version of each device's code interface: what a `CompiledProgram` holds, and how its code is
# called. Raise it whenever code that was saved earlier would no longer run correctly. A file with
# any other version is recompiled from its graph.
CODE_INTERFACES = {"cpu": 3, "cuda": 3}

_MANIFEST, _GRAPH, _PROGRAM = "tenfuse.json", "graph.json", "program.json"
_TENSORRT_MAGIC = (b"ftrt", b"ptrt")


class StoredGraph(NamedTuple):
    """JSON, and the runs of bytes that it refers to by number."""

    text: Bytes
    data: Sequence[Bytes]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The member `tenfuse.json`, whose keys every later version must read.

    `errors` has the nearest built-in base of each exception class that a check raises. `state` has
    two lists of arrays, as built and as saved, each array as `[dtype, shape, number of its data]`.
    """

    format: int
    tenfuse: str
    interface: int | str  # tenfuse 0.1.0 wrote a hash.
    device: str
    target: str
    precision: str | None
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    variables: list[dict[str, Any]]
    convention: dict[str, Any]
    host_calls: list[dict[str, Any] | None]
    errors: dict[str, str]
    graph_data: int
    state: list[list[Any]]


@dataclass(frozen=True)
class EngineFile:
    """An intact file. `program` is None if its code interface is not ours."""

    manifest: Manifest
    graph: StoredGraph | None
    program: CompiledProgram | None
    functions: list[LibraryCall | None]
    errors: list[type[Exception]]
    state: StateArrays | None = None


def require_savable(program: CompiledProgram, functions: Sequence[HostFunction]) -> None:
    for call, function in zip(program.host_calls, functions):
        if not isinstance(function, LibraryCall):
            raise UnsupportedError(
                f"{f'{call.source}: ' if call.source else ''}an engine that calls {call.label} "
                "cannot be saved: a file holds no Python, and can only name functions of "
                "np.linalg and SciPy that take arrays and numbers"
            )


def write(
    file: IO[bytes],
    program: CompiledProgram,
    graph: StoredGraph | None,
    functions: Sequence[HostFunction],
    errors: Sequence[type[Exception]],
    state: StateArrays | None = None,
) -> None:
    blobs = archive.Blobs(graph.data if graph else ())
    manifest = Manifest(
        format=FORMAT,
        tenfuse=importlib.metadata.version("tenfuse"),
        interface=CODE_INTERFACES[program.device],
        device=program.device,
        target=program.target,
        precision=program.precision,
        inputs=[asdict(input_) | {"dtype": input_.dtype.name} for input_ in program.inputs],
        outputs=[
            {"name": o.name, "dtype": o.dtype.name, "shape": o.shape} for o in program.outputs
        ],
        variables=[asdict(variable) for variable in program.variables],
        convention=json.loads(program.convention or "{}"),
        host_calls=[f.to_json() if isinstance(f, LibraryCall) else None for f in functions],
        errors={error_name(error): _builtin_base(error) for error in errors},
        graph_data=len(blobs),
        state=[[archive.describe_array(x, blobs) for x in arrays] for arrays in state or ()],
    )
    members: dict[str, Bytes] = {_MANIFEST: json.dumps(vars(manifest), default=int).encode()}
    if graph:
        members[_GRAPH] = graph.text
    members[_PROGRAM] = archive.describe(program, blobs)
    container.write(file, members | {f"data/{n}": blob for n, blob in enumerate(blobs)})


def read(contents: memoryview, name: str) -> EngineFile:
    """Raises `EngineError` for anything but an intact engine. Its weights are not copied."""
    if foreign := _foreign(contents):
        raise EngineError(f"{name} is {foreign}")
    with damage_reported(name):
        members = container.read(contents)
        fields = json.loads(bytes(members.pop(_MANIFEST)))
        if fields["format"] > FORMAT:
            raise EngineError(
                f"{name} has format version {fields['format']}, which needs a later tenfuse; "
                f"this one reads up to version {FORMAT}"
            )
        fields.setdefault("variables", [])  # Format 1 has none.
        fields.setdefault("state", [])
        manifest = Manifest(**{key: fields[key] for key in Manifest.__annotations__})
        if manifest.device not in CODE_INTERFACES:
            raise EngineError(f"{name} is for the device {manifest.device!r}, which is unknown")
        text, description = members.pop(_GRAPH, None), members.pop(_PROGRAM)
        blobs = [members[f"data/{n}"] for n in range(len(members))]
        current = (manifest.format, manifest.interface) == (
            FORMAT,
            CODE_INTERFACES[manifest.device],
        )
        state = [[archive.restore_array(x, blobs) for x in arrays] for arrays in manifest.state]
        return EngineFile(
            manifest,
            StoredGraph(text, blobs[: manifest.graph_data]) if text else None,
            archive.restore(description, blobs) if current else None,
            [LibraryCall.from_json(call) if call else None for call in manifest.host_calls],
            [_error_class(*pair) for pair in manifest.errors.items()],
            StateArrays(*state) if state else None,
        )


@contextmanager
def damage_reported(name: str) -> Iterator[None]:
    try:
        yield
    except (EngineError, MemoryError):
        raise
    except Exception as error:  # A damaged zip fails in a dozen ways, by the byte that changed.
        detail = f"{error} is missing" if isinstance(error, KeyError) else error
        raise EngineError(f"{name} is damaged or cut short: {detail}") from error


def _foreign(contents: memoryview) -> str | None:
    """What a file that does not even begin like an engine is instead."""
    start = bytes(contents[:64])
    if start.startswith(b"PK\x03\x04"):  # A zip, whose first member's name follows at byte 30.
        ours = _MANIFEST.encode().startswith(start[30 : 30 + len(_MANIFEST)])
        return (
            None if ours else "a zip, but no engine; if it is a .pt2, `tenfuse build` compiles it"
        )
    after_header = 4 + int.from_bytes(start[:4], "little")  # Ultralytics puts JSON before a plan.
    if any(bytes(contents[at : at + 4]) in _TENSORRT_MAGIC for at in (0, after_header)):
        return (
            "a TensorRT plan, which only TensorRT can run; build from its ONNX file instead: "
            "tenfuse exec --onnx=MODEL.onnx --saveEngine=MODEL.engine"
        )
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; `git lfs pull` fetches the file itself"
    if start.startswith(b"\x08"):
        return "not a tenfuse engine; if it is an ONNX model, `tenfuse build` compiles it"
    return "not a tenfuse engine" if start else "empty"


def _builtin_base(error: type[Exception]) -> str:
    return next(base.__name__ for base in error.__mro__ if base.__module__ == "builtins")


def _error_class(name: str, base: str) -> type[Exception]:
    """The class itself if its module is loaded; else one of the same name and built-in base."""
    module, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module or "builtins"), attribute, None)
    if not (isinstance(found, type) and error_name(found) == name):
        found = type(attribute, (getattr(builtins, base),), {"__module__": module})
    if not issubclass(found, Exception):
        raise TypeError(f"{name} is not an exception")
    return found

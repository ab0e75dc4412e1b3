"""`build`, `capture` and `infer`: whole programs, of any front end, ahead of time."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from tenfuse import pytree
from tenfuse.capturing.signature import ProgramGraph, ProgramSignature, is_array
from tenfuse.decompositions.registry import Table, completed
from tenfuse.driver.compiler import compile_graph
from tenfuse.driver.pipeline import pipeline_for
from tenfuse.runtime import Engine
from tenfuse.runtime.state import StateArrays
from tenfuse.tracing.placeholder import Placeholder

_leaves = pytree.OBJECTS.until(is_array).leaves


class _FrontEnd(Enum):
    NUMPY = auto()
    TORCH = auto()
    EXPORTED = auto()  # An `ExportedProgram`, or a `.pt2` file.
    ONNX = auto()


def build(
    program: Any,
    /,
    *examples: Any,
    device: str | None = None,
    target: str | None = None,
    precision: str | None = None,
    winograd: bool = False,
    decompositions: Table | None = None,
    **named: Any,
) -> Engine:
    """Compiles `program`, with its weights frozen, for arguments like `examples` and `named`.

    It is a NumPy function, a PyTorch module or function, an `ExportedProgram`, or the path of an
    `.onnx` or `.pt2` file. Examples are arrays, tensors or fakes; a file needs none. What cannot
    be compiled raises `UnsupportedError`. `winograd` allows faster convolutions by three-tap
    filters, in which a result's error depends on inputs up to three places outside its window.
    """
    pipeline_for(device, target, precision)  # Bad settings should fail before a long capture.
    graph = _capturer(program, examples, named, decompositions)(ProgramSignature())
    return compile_graph(
        graph,
        device=device,
        target=target,
        precision=precision,
        winograd=winograd,
        output_names=graph.returned.names,
        convention=graph.convention.to_json(),
        state=StateArrays(graph.state, graph.state) if graph.state else None,
    )


def capture(program: Any, /, *examples: Any, **named: Any) -> Any:
    """The typed graph of what `build` would compile, before any optimisation.

    It prints, and its `source()` is runnable NumPy. Examples are taken not to overlap.
    """
    leaves = list(_leaves((examples, named)))
    is_sized = any(isinstance(x, Placeholder) and x.index_map.symbols for x in leaves)
    if _front_end(program, leaves) is _FrontEnd.NUMPY and not is_sized:
        from tenfuse.frontends.numpy.aot.later_calls import stores
        from tenfuse.frontends.numpy.jit import listing

        graph = listing.capture(program, *examples, **named)
        assert graph.call
        if stores(graph.call.context):
            # Only `build`'s own capture can tell whether these stores are state.
            built = _capturer(program, examples, named, None)(ProgramSignature())
            return built if built.state else graph
        return graph
    return _capturer(program, examples, named, None)(ProgramSignature())


def infer(program: Any, /, *examples: Any, **named: Any) -> Any:
    """What `program` returns, as fakes. No array is allocated, and nothing is compiled."""
    graph = _capturer(program, examples, named, None)(ProgramSignature(follows_examples=True))
    given = [x for x in _leaves((examples, named)) if is_array(x)]
    owners = dict(zip((array.storage for array in graph.inputs), given))
    devices = {str(x.device) for x in given} - {"cpu"}
    results = []
    for array in graph.returned.arrays:
        result = Placeholder(array.storage, array.index_map, array.writeable, array.part)
        result.base, result.device = owners.get(array.storage), min(devices, default="cpu")
        owners.setdefault(array.storage, result)
        results.append(result)
    return graph.convention.nested(results, convert=False)


def _capturer(
    program: Any, examples: Sequence[Any], named: Mapping[str, Any], table: Table | None
) -> Callable[[ProgramSignature], ProgramGraph]:
    """A function that captures `program` with the given signature."""
    front_end = _front_end(program, list(_leaves((examples, named))))
    try:
        capture_program = _import_capture(front_end)
    except ModuleNotFoundError as error:
        if error.name in ("torch", "onnx"):
            error.msg = f"this program needs {error.name}: pip install 'tenfuse[{error.name}]'"
        raise
    if front_end is _FrontEnd.EXPORTED and isinstance(program, str | os.PathLike):
        from tenfuse.frontends.torch.aot import exported

        program = exported.load(Path(program))
    return partial(capture_program, program, examples, named, completed(table))


def _import_capture(front_end: _FrontEnd) -> Callable[..., ProgramGraph]:
    """Imports only the front end in use, since PyTorch and ONNX are optional and slow to load."""
    if front_end is _FrontEnd.ONNX:
        from tenfuse.frontends.onnx.capture import capture as capture_onnx

        return capture_onnx
    if front_end is _FrontEnd.EXPORTED:
        from tenfuse.frontends.torch.aot.exported import capture as capture_exported

        return capture_exported
    if front_end is _FrontEnd.TORCH:
        from tenfuse.frontends.torch.aot.programs import capture as capture_torch

        return capture_torch
    from tenfuse.frontends.numpy.aot.programs import capture as capture_numpy

    return capture_numpy


def _front_end(program: Any, leaves: Sequence[Any]) -> _FrontEnd:
    if isinstance(program, str | os.PathLike):
        suffix = Path(program).suffix.lower()
        if suffix not in (".onnx", ".pt2"):
            raise ValueError(f"{program} is not a model file: its name must end in .onnx or .pt2")
        return _FrontEnd.ONNX if suffix == ".onnx" else _FrontEnd.EXPORTED
    kinds = {f"{cls.__module__}.{cls.__name__}" for cls in type(program).__mro__}
    if any(kind.startswith("onnx.") and kind.endswith(".ModelProto") for kind in kinds):
        return _FrontEnd.ONNX
    if "torch.export.exported_program.ExportedProgram" in kinds:
        return _FrontEnd.EXPORTED
    if not callable(program):
        raise TypeError(f"a {type(program).__name__} is not a function, a model or a file's path")
    if "torch" not in sys.modules:
        return _FrontEnd.NUMPY
    is_torch = any(map(_is_torch, (program, *leaves, *_mentioned(program))))
    return _FrontEnd.TORCH if is_torch else _FrontEnd.NUMPY


def _is_torch(value: Any) -> bool:
    torch = sys.modules["torch"]
    if isinstance(value, Placeholder):
        return value.library == "torch"
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] == "torch"
    home = (inspect.isroutine(value) and getattr(value, "__module__", None)) or ""
    return isinstance(value, torch.Tensor | torch.nn.Module) or home.partition(".")[0] == "torch"


def _mentioned(function: Any) -> list[Any]:
    """The objects that a function is bound to, closes over, or names."""
    if isinstance(function, partial):
        return [function.func, *function.args, *_mentioned(function.func)]
    owner, function = getattr(function, "__self__", None), inspect.unwrap(function)
    if not hasattr(function, "__code__"):
        return [owner]
    named = (function.__globals__.get(name) for name in _names_in(function.__code__))
    cells = (cell for cell in function.__closure__ or () if cell != type(cell)())
    return [owner, *named, *(cell.cell_contents for cell in cells)]


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]

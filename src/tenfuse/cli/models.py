"""Finds the program that a command's MODEL names, and examples of its inputs."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tenfuse
from tenfuse.cli.arrays import read_array, read_arrays, split_spec
from tenfuse.cli.shapes import SizeRange, matched, parse_ranges, shape_text
from tenfuse.runtime import Dim, Engine
from tenfuse.runtime.archive import dtype_named
from tenfuse.runtime.program import Array, DType


class ShapeExample(NamedTuple):
    """An input with no data. With no `dtype` it is the model's own, or else float32."""

    ranges: tuple[SizeRange, ...]
    dtype: DType | None = None


class Declared(NamedTuple):
    """An ONNX model's input. A size is a number or a name; with no shape, `sizes` is None."""

    dtype: DType
    sizes: tuple[int | str, ...] | None


Example = Array | ShapeExample


def source_of(model: str) -> Path:
    file, colon, _ = model.rpartition(":")
    return Path(file if colon and file.endswith(".py") else model)


def build_model(model: str, specs: Sequence[str], **settings: Any) -> Engine:
    """`specs` are `name=file.npy` or `name=1x3x224x224:dtype`, or the same with no name."""
    path, examples = source_of(model), [pair for spec in specs for pair in _examples(spec)]
    path.stat()
    if path.suffix.lower() == ".onnx":
        declared = onnx_inputs(path)
        named = [(name or position, x) for (name, x), position in zip(examples, declared)]
        if len(named) < len(examples):
            raise ValueError(f"too many examples for the inputs {list(declared)}")
        return build_onnx(path, declared, matched(named, list(declared), "input"), **settings)
    args = [_example(x) for name, x in examples if name is None]
    keywords = {name: _example(x) for name, x in examples if name is not None}
    for name in keywords.keys() & {*settings, "decompositions"}:
        raise ValueError(f"an input called {name!r} must be given by position")
    program: Any = path
    if path.suffix == ".py":
        program, own_args, own_keywords = _python_program(path, model[len(str(path)) + 1 :])
        if not examples:
            args, keywords = own_args, own_keywords
    return tenfuse.build(program, *args, **keywords, **settings)


def _examples(spec: str) -> list[tuple[str | None, Example]]:
    name, text = split_spec(spec)
    if text.endswith((".npy", ".npz")) or Path(text).is_file():
        loaded = read_arrays(Path(text)) if name is None else read_array(Path(text), name)
        return list(loaded.items()) if isinstance(loaded, dict) else [(name, loaded)]
    shape, _, dtype = text.partition(":")
    return [(name, ShapeExample(parse_ranges(shape), dtype_named(dtype) if dtype else None))]


def _example(example: Example, declared: Declared | None = None) -> Any:
    """Unless the model names them, the same range on the same axis of two inputs is one size."""
    if not isinstance(example, ShapeExample):
        return example
    names = declared.sizes if declared and declared.sizes else [None] * len(example.ranges)
    sizes = [
        low if low == high else Dim(str(name or f"axis{axis}_{low}_{high}"), low, high)
        for axis, ((low, high), name) in enumerate(zip(example.ranges, names))
    ]
    dtype = example.dtype or (declared.dtype if declared else np.float32)
    fake: Any = tenfuse.fake
    return fake(tuple(sizes), dtype)


def _python_program(path: Path, name: str) -> tuple[Any, list[Any], dict[str, Any]]:
    """`name` is the program, or a pair of it and its examples, or makes one of those."""
    if not name:
        raise ValueError(f"say what to build from {path}, as in {path}:name")
    # As for a script, its neighbours can be imported.
    sys.path.insert(0, str(path.resolve().parent))
    title = f"_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(title, path.resolve())
    assert spec and spec.loader
    found: Any = importlib.util.module_from_spec(spec)
    sys.modules[title] = found
    spec.loader.exec_module(found)
    for part in name.split("."):
        if not hasattr(found, part):
            raise ValueError(f"{path} has no {name!r}")
        found = getattr(found, part)
    if _is_factory(found):
        found = found()
    program, *examples = found if isinstance(found, tuple | list) else [found]
    if len(examples) == 1 and isinstance(examples[0], Mapping):
        return program, [], dict(examples[0])
    if len(examples) == 1 and isinstance(examples[0], tuple | list):
        examples = list(examples[0])
    return program, examples, {}


def _is_factory(found: Any) -> bool:
    if not inspect.isfunction(found):
        return inspect.isclass(found)
    return all(p.default is not p.empty for p in inspect.signature(found).parameters.values())


def onnx_inputs(path: Path) -> dict[str, Declared]:
    if not importlib.util.find_spec("onnx"):
        raise ImportError("an ONNX model needs onnx: pip install 'tenfuse[onnx]'")
    from tenfuse.frontends.onnx.files import Model, dtype_of, sizes_of, weights_of

    graph = Model.of(path).proto.graph
    weights, inputs = weights_of(graph), {}
    for info in graph.input:
        type_ = info.type.tensor_type
        if info.name not in weights and info.type.HasField("tensor_type"):
            sizes = tuple(n.name if isinstance(n, Dim) else n for n in sizes_of(info))
            has_shape = type_.HasField("shape")
            inputs[info.name] = Declared(dtype_of(type_.elem_type), sizes if has_shape else None)
    return inputs


def build_onnx(
    path: Path,
    declared: Mapping[str, Declared],
    given: Mapping[str, Example],
    on_guess: Callable[[str, str], None] | None = None,
    **settings: Any,
) -> Engine:
    """Builds an ONNX model.

    A size that `given` does not settle stays open. With `on_guess` it is 1, and that function is
    called with the input's name and shape.
    """
    settled: dict[int | str, SizeRange] = {}
    for name, example in given.items():
        is_shaped, sizes = isinstance(example, ShapeExample), declared[name].sizes
        ranges = example.ranges if is_shaped else [SizeRange(n, n) for n in example.shape]  # type: ignore[union-attr]
        if sizes is not None and (
            len(sizes) != len(ranges)
            or any(isinstance(n, int) and (n, n) != range_ for n, range_ in zip(sizes, ranges))
        ):
            texts = (low if low == high else f"{low}..{high}" for low, high in ranges)
            raise ValueError(f"input {name!r} is {shape_text(sizes)}, not {shape_text(texts)}")
        settled |= dict(zip(sizes or (), ranges))
    examples = {name: _example(example, declared[name]) for name, example in given.items()}
    fake: Any = tenfuse.fake
    for name, (dtype, sizes) in declared.items():
        if name not in given and sizes is not None:
            shape = [_open_size(size, settled, bool(on_guess)) for size in sizes]
            examples[name] = fake(tuple(shape), dtype)
            if on_guess and any(isinstance(n, str) and n not in settled for n in sizes):
                on_guess(name, shape_text(shape))
    return tenfuse.build(path, examples, **settings)


def _open_size(size: int | str, settled: Mapping[int | str, SizeRange], guess: bool) -> int | Dim:
    if isinstance(size, int):
        return size
    if size in settled:
        return settled[size].min if len(set(settled[size])) == 1 else Dim(size, *settled[size])
    return 1 if guess else Dim(size)

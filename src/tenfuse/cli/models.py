"""Finds the program that a command's MODEL names, and examples of its inputs."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tenfuse
from tenfuse.cli.arrays import read_array, read_arrays, split_spec
from tenfuse.cli.shapes import (
    Shapes,
    SizeRange,
    matched,
    pairs,
    parse_ranges,
    parse_shape,
    ranges_between,
    shape_text,
)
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


def build_model(
    model: str, specs: Sequence[str], limits: Sequence[str] = (), **settings: Any
) -> Engine:
    """`specs` are `name=file.npy` or `name=1x3x224x224:dtype`, or the same with no name.

    `limits` are the texts of an ONNX model's min, opt and max shapes.
    """
    path, examples = source_of(model), [pair for spec in specs for pair in _examples(spec)]
    path.stat()
    if path.suffix.lower() == ".onnx":
        declared = onnx_inputs(path)
        named = [(name or position, x) for (name, x), position in zip(examples, declared)]
        if len(named) < len(examples):
            raise ValueError(f"too many examples for the inputs {list(declared)}")
        flags = ([(name, parse_shape(shape)) for name, shape in pairs(text)] for text in limits)
        named += ranged_examples(declared, *flags).items()
        given = matched(named, list(declared), "input")
        return build_onnx(path, declared, given, open_sizes(declared, given), **settings)
    if any(limits):
        raise ValueError("only an ONNX model takes its shapes from flags; write name=1..8@4x3")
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
        _size(str(name or f"axis{axis}_{each}".replace("..", "_").rstrip("_")), each)
        for axis, (each, name) in enumerate(zip(example.ranges, names))
    ]
    dtype = example.dtype or (declared.dtype if declared else np.float32)
    fake: Any = tenfuse.fake
    return fake(tuple(sizes), dtype)


def _size(name: str, range_: SizeRange) -> int | Dim:
    return range_.min if range_.is_fixed else Dim(name, *range_)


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


def ranged_examples(
    declared: Mapping[str, Declared], low: Shapes = (), best: Shapes = (), high: Shapes = ()
) -> dict[str, ShapeExample]:
    """The examples that min, opt and max shapes stand for. A limit that is not given is none."""
    flags = [matched(each, list(declared), "input") for each in (low, best, high)]
    examples = {}
    for name in flags[0] | flags[1] | flags[2]:
        shapes = [each.get(name) for each in flags]
        ranges, sizes = list(ranges_between(name, *shapes)), declared[name].sizes or ()
        for axis, (size, *given) in enumerate(zip(sizes, *filter(None, shapes))):
            if isinstance(size, int) and given:
                ranges[axis] = SizeRange(min(given), max(given))
        examples[name] = ShapeExample(tuple(ranges))
    return examples


def open_sizes(
    declared: Mapping[str, Declared], given: Mapping[str, Example]
) -> dict[str, SizeRange]:
    """The range of each size that the model names and the `given` examples speak of."""
    found: dict[str, SizeRange] = {}
    for name, example in given.items():
        sizes, ranges = declared[name].sizes, _ranges(example)
        if sizes is not None and (
            len(sizes) != len(ranges)
            or any(isinstance(n, int) and (n, n) != each[:2] for n, each in zip(sizes, ranges))
        ):
            raise ValueError(f"input {name!r} is {shape_text(sizes)}, not {shape_text(ranges)}")
        for size, range_ in zip(sizes or (), ranges):
            if isinstance(size, str):
                found[size] = _joined(size, found.get(size, range_), range_)
    return found


def _ranges(example: Example) -> Sequence[SizeRange]:
    if isinstance(example, ShapeExample):
        return example.ranges
    return [SizeRange(n, n) for n in example.shape]


def _joined(name: str, a: SizeRange, b: SizeRange) -> SizeRange:
    """What two inputs say of a size. A fixed size is the input's own, whatever it is called."""
    if a.is_fixed or b.is_fixed:
        return b if a.is_fixed else a
    low, high = max(a.min, b.min), min((n for n in (a.max, b.max) if n is not None), default=None)
    if high is not None and high < low:
        raise ValueError(f"{name} cannot be both {a} and {b}")
    typicals = (n for n in (a.typical, b.typical) if n is not None and low <= n <= (high or n))
    return SizeRange(low, high, next(typicals, None))


def build_onnx(
    path: Path,
    declared: Mapping[str, Declared],
    given: Mapping[str, Example],
    ranges: Mapping[str, SizeRange],
    **settings: Any,
) -> Engine:
    """A size that is not fixed in `given`, and is not in `ranges`, has no limit."""
    examples = dict(given)
    for name, (dtype, sizes) in declared.items():
        if sizes is None:
            continue
        shape = [
            SizeRange(n, n) if isinstance(n, int) else ranges.get(n, SizeRange(1, None))
            for n in sizes
        ]
        if isinstance(example := given.get(name, ShapeExample(tuple(shape))), ShapeExample):
            own = (mine if mine.is_fixed else common for mine, common in zip(example.ranges, shape))
            examples[name] = ShapeExample(tuple(own), example.dtype or dtype)
    fakes = {name: _example(example, declared[name]) for name, example in examples.items()}
    return tenfuse.build(path, fakes, **settings)

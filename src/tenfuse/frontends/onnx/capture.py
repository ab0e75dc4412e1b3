"""From a model and its examples to a graph."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from tenfuse.capturing.signature import (
    ProgramGraph,
    ProgramSignature,
    Results,
    flatten_results,
    is_array,
    type_of,
)
from tenfuse.decompositions import Table
from tenfuse.decompositions.basics import check
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx import nodes, operators  # noqa: F401
from tenfuse.frontends.onnx.data_propagation import ModelTrace, UnknownValueError, is_small
from tenfuse.frontends.onnx.files import Model, dtype_of, sizes_of, weights_of
from tenfuse.frontends.onnx.importer import GraphScope, Importer, as_node_value
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.placeholder import DimSymbol


def capture(
    source: ModelProto | str | os.PathLike[str],
    examples: Sequence[Any],
    named: Mapping[str, Any],
    table: Table,
    signature: ProgramSignature,
) -> ProgramGraph:
    """The model's graph. An input with no example has the type that the model declares."""
    model = Model.of(source)
    return record(model, arguments(model, examples, named), table, signature, set())


def arguments(
    model: Model, examples: Sequence[Any], named: Mapping[str, Any], complete: bool = False
) -> dict[str, Any]:
    """An example for each input. One that has an initializer is a weight unless it is named."""
    graph, weights = model.proto.graph, weights_of(model.proto.graph)
    names = [info.name for info in graph.input if info.name not in weights]
    if len(examples) == 1 and isinstance(examples[0], Mapping):
        named = {**examples[0], **named}
        examples = ()
    if len(examples) > len(names):
        raise TypeError(f"{model.name} has the inputs {names}, but gets {len(examples)}")
    for name in named:
        if name in names[: len(examples)]:
            raise TypeError(f"input {name!r} was given twice")
        if all(name != info.name for info in graph.input):
            raise TypeError(f"{model.name} has no input {name!r}, only {names}")
    given = dict(zip(names, examples)) | dict(named)
    if complete and (absent := [name for name in names if name not in given]):
        raise TypeError(f"the inputs {absent} are missing")
    return {
        info.name: _validated(info, given[info.name]) if info.name in given else _declared(info)
        for info in graph.input
        if info.name in given or info.name not in weights
    }


def _declared(info: ValueInfoProto) -> FakeArray:
    if not info.type.tensor_type.HasField("shape"):
        raise ValueError(f"input {info.name!r} needs an example: the model gives it no shape")
    extents = (DimSymbol(size).expr if isinstance(size, Dim) else size for size in sizes_of(info))
    return FakeArray.holding(Value(ArrayType(_dtype(info), tuple(extents))))


def _dtype(info: ValueInfoProto) -> Any:
    try:
        return dtype_of(info.type.tensor_type.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"input {info.name!r}: {error}") from None


def _validated(info: ValueInfoProto, example: Any) -> Any:
    if not info.type.HasField("tensor_type"):
        if info.type.WhichOneof("value") not in ("sequence_type", "optional_type"):
            raise UnsupportedError(f"input {info.name!r} is neither a tensor nor a sequence")
        return example
    dtype, sizes = _dtype(info), sizes_of(info)
    if not is_array(example):
        example = np.asarray(example, None if isinstance(example, np.generic) else dtype)
    have, shape = type_of(example)
    fits = not info.type.tensor_type.HasField("shape") or (
        len(shape) == len(sizes) and all(isinstance(m, Dim) or m == n for m, n in zip(sizes, shape))
    )
    if have != dtype or not fits:
        raise ValueError(
            f"input {info.name!r} must be {dtype} of shape {tuple(sizes)}, "
            f"but is {have} of shape {shape}"
        )
    return example


def require_operators(model: Model, table: Table) -> None:
    if missing := nodes.missing_operators(model.proto, table):
        raise UnsupportedError(
            f"{model.name} uses operators that are not supported:\n{missing}\n"
            "`tenfuse.register_decomposition` adds an operator."
        ) from None


def record(
    model: Model,
    examples: Mapping[str, Any],
    table: Table,
    signature: ProgramSignature,
    fixed: set[str],
) -> ProgramGraph:
    """A small input that decides a shape is compiled in as its example, and joins `fixed`."""
    called_with = signature.arguments(None, (), examples)
    inputs = called_with(signature.inputs)[1]
    usable = {
        name
        for name, x in examples.items()
        if is_array(x) and not isinstance(x, FakeArray) and is_small(x.shape)
    }
    while True:
        values = {name: np.asarray(examples[name]) for name in sorted(fixed & usable)}
        importer = Importer(model, nodes.functions_of(model.proto))
        trace = ModelTrace(table, importer.locate)
        trace.fixable = usable
        try:
            with trace.active():
                return signature.finish(trace.graph, _results(importer, inputs, values))
        except UnsupportedError as error:
            deciding = error.inputs if isinstance(error, UnknownValueError) else set()
            if not deciding or not deciding <= usable - fixed:
                require_operators(model, table)
                raise
            fixed |= deciding


def _results(importer: Importer, inputs: Mapping[str, Any], fixed: Mapping[str, Any]) -> Results:
    model = importer.model.proto
    for name, value in fixed.items():
        x, fault = inputs[name], f"decides a shape, and was compiled in as {value.tolist()}"
        message = f"input {name!r} {fault}".replace("{", "{{").replace("}", "}}")
        check((x == value) | ((x != x) & (value != value)), ValueError, message)
    scope = GraphScope(importer, nodes.opsets_of(model.opset_import))
    results = scope.run(
        model.graph, {**inputs, **{name: as_node_value(x) for name, x in fixed.items()}}
    )
    flat = flatten_results(results[0] if len(results) == 1 else tuple(results))
    names = [
        f"{info.name}[{k}]" if isinstance(result, list) else info.name
        for info, result in zip(model.graph.output, results)
        for k in range(len(result) if isinstance(result, list) else result is not None)
    ]
    return Results(flat.arrays, names, flat.tree)

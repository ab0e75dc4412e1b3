"""Runs a model's nodes on fake arrays.

A value is a fake array, a list of them for a sequence, or None for what is absent.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.exceptions import AxisError
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    helper,
)

from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx import nodes
from tenfuse.frontends.onnx.data_propagation import folded
from tenfuse.frontends.onnx.files import Model, weights_of
from tenfuse.ir.graph import SourceLine
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import current_trace, emit

_DEEPEST_CALL = 64


@dataclass
class Importer:
    model: Model
    functions: nodes.Functions
    source: SourceLine | None = None  # The running node: its name, and its place in its graph.

    def locate(self) -> SourceLine | None:
        return self.source


@dataclass(frozen=True)
class GraphScope:
    """The names that a graph's nodes see, and the attributes of the function call around them."""

    importer: Importer
    opsets: nodes.Opsets
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    depth: int = 0
    is_standard: bool = False  # Whether the nodes are ONNX's definition of an operator.

    def run(self, graph: GraphProto, inputs: Mapping[str, Any]) -> list[Any]:
        inner = replace(self, values=self.values.new_child({**weights_of(graph), **inputs}))
        return inner._results(graph.node, [output.name for output in graph.output])

    def _results(self, body: Sequence[NodeProto], outputs: Iterable[str]) -> list[Any]:
        importer, outer = self.importer, self.importer.source
        for position, node in nodes.in_order(body):
            if not self.is_standard:
                where = f"{importer.model.name}:{node.name or node.op_type}"
                importer.source = SourceLine(where, position + 1)
            try:
                self._record(node)
            except (UnsupportedError, ValueError, TypeError, IndexError) as error:
                if self.is_standard:
                    raise
                error.args = (f"{nodes.name_of(node)}, {nodes.label_of(node)}: {error}",)
                if isinstance(error, AxisError):  # Its message ignores `args`.
                    raise ValueError(*error.args) from None
                raise
        importer.source = outer
        return list(map(self._read, outputs))

    def _record(self, node: NodeProto) -> None:
        inputs = list(map(self._read, node.input))
        attributes = {
            each.name: self.attributes[each.ref_attr_name]
            if each.ref_attr_name
            else self.converted(each)
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in self.attributes
        }
        results = NodeCall(self, node, inputs, attributes).results()
        if any(node.output[len(results) :]):
            raise ValueError(f"it has {len(node.output)} outputs, but gives {len(results)}")
        self.values.update(
            (name, as_node_value(x)) for name, x in zip(node.output, results) if name
        )

    def _read(self, name: str) -> Any:
        if not name:
            return None
        names = next((names for names in self.values.maps if name in names), None)
        if names is None:
            raise ValueError(f"the model uses the value {name!r} before anything makes it")
        if isinstance(names[name], TensorProto | SparseTensorProto):
            names[name] = self._constant(names[name])
        return nodes.VALUES.map(_unaliased, names[name])

    def _constant(self, tensor: TensorProto | SparseTensorProto) -> FakeArray:
        trace = current_trace()
        with trace.inside(trace.graph):  # The constant must outlive the region that reads it.
            return FakeArray.holding(emit(self.importer.model.constant(tensor)))

    def converted(self, attribute: AttributeProto) -> Any:
        """An attribute as a decomposition gets it."""

        def convert(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(convert, item))
            if isinstance(item, TensorProto | SparseTensorProto):
                return self._constant(item)
            if isinstance(item, GraphProto):
                return Subgraph(self, item)
            return item.decode(errors="surrogateescape") if isinstance(item, bytes) else item

        return convert(helper.get_attribute_value(attribute))

    def call(
        self,
        function: FunctionProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        is_standard: bool,
    ) -> list[Any]:
        if self.depth > _DEEPEST_CALL:
            raise ValueError(f"the function {function.name!r} calls itself")
        defaults = {each.name: self.converted(each) for each in function.attribute_proto}
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        opsets = {**self.opsets, **nodes.opsets_of(function.opset_import)}
        inner = GraphScope(
            self.importer,
            opsets,
            ChainMap(values),
            {**defaults, **attributes},
            self.depth + 1,
            is_standard,
        )
        # A standard definition leaves out the optional outputs that its node does not ask for.
        made = {*values, *(name for node in function.node for name in node.output)}
        outputs = (name if name in made or not is_standard else "" for name in function.output)
        return inner._results(function.node, outputs)


def _unaliased(x: FakeArray) -> FakeArray:
    """The same array in memory of its own, so that a write to it changes no other node's input."""
    return FakeArray(Storage(x.storage.value, x.storage.strides), x.index_map, part=x.part)


def as_node_value(value: Any) -> Any:
    """What a decomposition returned, in the form in which nodes get their inputs."""
    return nodes.VALUES.map(lambda x: folded(_unaliased(as_array(x))), value)


@dataclass(frozen=True)
class Subgraph:
    """A graph in an attribute, as a function from its inputs to a list of its outputs."""

    scope: GraphScope
    graph: GraphProto

    def __call__(self, *inputs: Any) -> list[Any]:
        names = [each.name for each in self.graph.input]
        if len(names) != len(inputs):
            raise ValueError(f"its graph takes {len(names)} inputs, but gets {len(inputs)}")
        return self.scope.run(self.graph, dict(zip(names, map(as_node_value, inputs))))


@dataclass(frozen=True)
class NodeCall:
    """One use of an operator. A decomposition with a parameter called `node` gets this."""

    scope: GraphScope
    proto: NodeProto
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]

    @property
    def opset(self) -> int:
        return nodes.opset_of(self.proto, self.scope.opsets)

    @property
    def outputs(self) -> int:
        return len(self.proto.output)

    def results(self) -> Sequence[Any]:
        node, scope = self.proto, self.scope
        decomposition = nodes.decomposition_of(node, current_trace().decompositions)
        function = scope.importer.functions.get((node.domain, node.op_type, node.overload))
        if not decomposition and function:
            self._require_consumed(
                {*function.attribute, *(a.name for a in function.attribute_proto)}
            )
            return scope.call(function, self.inputs, self.attributes, scope.is_standard)
        if not decomposition or nodes.is_outdated(node, scope.opsets):
            raise UnsupportedError(f"{nodes.name_of(node)} is not supported")
        if not scope.is_standard:
            nodes.require_valid_inputs(node, scope.opsets, self.inputs)
        inputs = list(self.inputs)
        while inputs and not node.input[len(inputs) - 1]:
            inputs.pop()
        result = decomposition(*inputs, **self._keywords(decomposition))
        many = isinstance(result, tuple) or (isinstance(result, list) and self.outputs > 1)
        return result if many else [result]

    def expand_function(self) -> tuple[Any, ...]:
        """The results as the ONNX standard defines them, in terms of other operators."""
        schema: Any = nodes.schema_of(self.proto, self.scope.opsets)
        fixed = schema.function_opset_versions if schema else []
        versions = [*fixed, *(schema.context_dependent_function_opset_versions if schema else [])]
        if not versions:
            raise UnsupportedError(f"it is not supported in opset {self.opset}")
        self._require_consumed(set(schema.attributes))
        version = max((v for v in versions if v <= self.opset), default=min(versions))
        if version in fixed:
            text = schema.get_function_with_opset_version(version)
        else:
            types = [_type_of(x).SerializeToString() for x in self.inputs]
            node = self._resolved().SerializeToString()
            text = schema.get_context_dependent_function_with_opset_version(version, node, types)
        if not text:
            raise UnsupportedError("ONNX does not define it for these inputs and attributes")
        function = FunctionProto.FromString(text)
        attributes = {**self._defaults(), **self.attributes}
        return tuple(self.scope.call(function, self.inputs, attributes, True))

    def _resolved(self) -> NodeProto:
        """The node with the values of the attributes that it takes from a function call."""
        node = self.proto
        resolved = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for each in node.attribute:
            if each.name in self.attributes:
                value = self.attributes[each.name]
                if each.ref_attr_name:
                    value = value.graph if isinstance(value, Subgraph) else value
                    each = helper.make_attribute(each.name, value, attr_type=each.type)
                resolved.attribute.append(each)
        return resolved

    def _defaults(self) -> dict[str, Any]:
        schema = nodes.schema_of(self.proto, self.scope.opsets)
        declared = (each.default_value for each in (schema.attributes.values() if schema else ()))
        return {each.name: self.scope.converted(each) for each in declared if each.name}

    def _keywords(self, decomposition: Callable[..., Any]) -> dict[str, Any]:
        names, takes_any = nodes.keywords_of(decomposition)
        if not takes_any:
            self._require_consumed(names)
        defaults = {name: value for name, value in self._defaults().items() if name in names}
        given = {name: x for name, x in self.attributes.items() if takes_any or name in names}
        return defaults | given | ({"node": self} if "node" in names else {})

    def _require_consumed(self, names: Iterable[str]) -> None:
        """An attribute may go unread only where it repeats the default."""
        for name in self.attributes.keys() - names:
            value, defaults = self.attributes[name], self._defaults()
            if name not in defaults or defaults[name] != value:
                raise UnsupportedError(f"the attribute {name}={value!r} is not supported")


def _type_of(x: Any) -> TypeProto:
    if isinstance(x, list):
        return helper.make_sequence_type_proto(_type_of(x[0] if x else None))
    if x is None:
        return TypeProto()
    shape = [extent if isinstance(extent, int) else None for extent in x.extents]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)

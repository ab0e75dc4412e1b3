"""Graphs to JSON and back. Values are numbered in the order in which they are defined."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from tenfuse.errors import EngineError, UnsupportedError
from tenfuse.ir.graph import Graph, Node, Primitive, SourceLine, Value
from tenfuse.ir.verify import verify
from tenfuse.portable.operators import OPERATORS, VERSION
from tenfuse.portable.settings import Reader, Writer
from tenfuse.runtime import Engine
from tenfuse.runtime.file import StoredGraph
from tenfuse.runtime.host import HostFunction

_NAMES = {form.primitive: name for name, form in OPERATORS.items()}


def store_graph(graph: Graph, functions: Sequence[HostFunction] = ()) -> StoredGraph:
    """`graph` must be optimised. A host call is stored as its position in `functions`."""
    writer = _GraphWriter(functions)
    region = writer.region(graph)
    whole = {"operators": VERSION, "atoms": writer.atoms, "files": list(writer.files), **region}
    return StoredGraph(json.dumps(whole, separators=(",", ":")).encode(), writer.blobs)


def restore_graph(
    stored: StoredGraph,
    functions: Sequence[HostFunction] = (),
    errors: Iterable[type[Exception]] = (),
) -> Graph:
    """Raises `EngineError` unless the graph is well formed. `errors` are those of its checks."""
    try:
        whole = json.loads(bytes(stored.text))
        if whole["operators"] > VERSION:
            raise _too_new(f"version {whole['operators']} of the operator set")
        reader = Reader(whole["atoms"], stored.data, functions, errors)
        graph = _GraphReader(reader, whole["files"]).region(whole)
        verify(graph)
    except (EngineError, MemoryError):
        raise
    except Exception as error:  # Each shape rule fails in its own way on what it never expected.
        raise EngineError(f"the engine's graph is malformed: {error!r}") from error
    return graph


def graph_of(engine: Engine) -> Graph:
    """The graph that `engine` was compiled from."""
    if (stored := engine.stored_graph()) is None:
        raise EngineError("the engine holds no graph")
    return restore_graph(stored, engine.functions, engine.errors)


def _too_new(what: str) -> EngineError:
    return EngineError(f"the engine uses {what}, which needs a later tenfuse")


def _settings(name: str) -> dict[str, str]:
    """The field of the primitive for each stored setting."""
    primitive: Any = OPERATORS[name].primitive
    return dict(zip(OPERATORS[name].settings.split(), (field.name for field in fields(primitive))))


class _GraphWriter(Writer):
    def __init__(self, functions: Sequence[HostFunction]) -> None:
        super().__init__(functions)
        self.files: dict[str, int] = {}
        self._values: dict[Value, int] = {}
        self._count = 0

    def region(self, graph: Graph) -> dict[str, Any]:
        self._define(graph.parameters)
        return {
            "parameters": [[value.name, self.write(value.type)] for value in graph.parameters],
            "nodes": [self._node(node) for node in graph.nodes],
            "results": self._numbered(graph.results),
            "writes": [self._numbered(pair) for pair in graph.writes.items()],
        }

    def _node(self, node: Node) -> dict[str, Any]:
        name = _NAMES.get(type(node.op))
        settings = _settings(name) if name else {}
        if not name or len(settings) != len(fields(node.op)):  # type: ignore[arg-type]
            raise UnsupportedError(f"the primitive {node.op.name} has no stored form")
        data: dict[str, Any] = {"op": name, "inputs": self._numbered(node.inputs)}
        if settings:
            data["settings"] = {key: self.write(getattr(node.op, f)) for key, f in settings.items()}
        if node.regions:
            data["regions"] = [self.region(region) for region in node.regions]
        if node.source:
            file = self.files.setdefault(node.source.file, len(self.files))
            data["source"] = [file, node.source.line]
        self._define(node.outputs)
        return data

    def _define(self, values: Iterable[Value]) -> None:
        for value in values:
            self._values[value] = self._count
            self._count += 1

    def _numbered(self, values: Iterable[Value]) -> list[int]:
        return [self._values[value] for value in values]


class _GraphReader:
    def __init__(self, reader: Reader, files: Sequence[str]) -> None:
        self._read, self._files = reader.read, files
        self._values: list[Value] = []

    def region(self, data: dict[str, Any]) -> Graph:
        graph = Graph([Value(self._read(type_), name=name) for name, type_ in data["parameters"]])
        self._values += graph.parameters
        graph.nodes = [self._node(node) for node in data["nodes"]]
        graph.results = [self._values[number] for number in data["results"]]
        graph.writes = {self._values[old]: self._values[new] for old, new in data["writes"]}
        return graph

    def _node(self, data: dict[str, Any]) -> Node:
        source = None
        if "source" in data:
            source = SourceLine(self._files[data["source"][0]], data["source"][1])
        inputs = [self._values[number] for number in data["inputs"]]
        regions = [self.region(region) for region in data.get("regions", ())]
        node = Node(self._primitive(data["op"], data.get("settings", {})), inputs, source, regions)
        self._values += node.outputs
        return node

    def _primitive(self, name: str, given: dict[str, Any]) -> Primitive:
        if name not in OPERATORS:
            raise _too_new(f"the operator {name!r}")
        settings = _settings(name)
        for key in given.keys() - settings.keys():
            raise _too_new(f"the setting {key!r} of {name}")
        return OPERATORS[name].primitive(**{settings[key]: self._read(given[key]) for key in given})

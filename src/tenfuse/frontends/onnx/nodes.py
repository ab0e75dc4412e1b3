"""What a node asks for: its name in a table of decompositions, its schema, and what we lack."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from tenfuse.decompositions import Table
from tenfuse.pytree import Registry

Opsets: TypeAlias = Mapping[str, int]
Functions: TypeAlias = Mapping[tuple[str, str, str], FunctionProto]

OLDEST_OPSET = 11
_PLACES_LISTED = 3
# The rules for these take as an attribute what later became an input.
_OLD_FORMS_READ = ("Clip", "Pad", "Slice", "TopK", "Upsample")


def _value_children(value: Any) -> tuple[type | None, Sequence[Any]] | None:
    if value is None:
        return None, ()
    return (list, value) if isinstance(value, list) else None


# What nodes pass to each other: an array is a leaf, a sequence a list, and an absent value None.
VALUES: Registry[type | None] = Registry(_value_children, lambda cls, items: items if cls else None)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> Opsets:
    return {_domain(entry.domain): entry.version for entry in imports}


def functions_of(model: ModelProto) -> Functions:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def name_of(node: NodeProto) -> str:
    return f"{_domain(node.domain) or 'onnx'}.{node.op_type}"


def label_of(node: NodeProto) -> str:
    """How a reader of the model finds the node."""
    if node.name:
        return f"node {node.name!r}"
    return f"the node that makes {next(filter(None, node.output), '')!r}"


def decomposition_of(
    node: NodeProto, table: Mapping[str, Callable[..., Any]]
) -> Callable[..., Any] | None:
    """A custom operator may also go by `onnx.Name`, unless that is our rule for ONNX's own."""
    if found := table.get(name_of(node)):
        return found
    found = table.get(f"onnx.{node.op_type}")
    return None if getattr(found, "__module__", "").startswith("tenfuse.") else found


def opset_of(node: NodeProto, opsets: Opsets) -> int:
    return opsets.get(_domain(node.domain), 1)


def schema_of(node: NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    return _schema(node.op_type, opset_of(node, opsets), _domain(node.domain))


@lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int, domain: str) -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


def is_outdated(node: NodeProto, opsets: Opsets) -> bool:
    """Whether the node is in a form that was dropped before the oldest opset that we read."""
    if _domain(node.domain) or opset_of(node, opsets) >= OLDEST_OPSET:
        return False
    old, new = schema_of(node, opsets), _schema(node.op_type, OLDEST_OPSET, "")
    if not old or not new or node.op_type in _OLD_FORMS_READ:
        return False
    return len(old.inputs) != len(new.inputs) or not set(old.attributes) <= set(new.attributes)


def require_valid_inputs(node: NodeProto, opsets: Opsets, inputs: Sequence[Any]) -> None:
    """Refuses what NumPy would accept by promoting it, and what is missing."""
    schema = schema_of(node, opsets)
    if schema is None:
        return
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ValueError(f"it cannot have {len(inputs)} inputs in opset {opset_of(node, opsets)}")
    formals, dtypes = schema.inputs, dict[str, Any]()
    for position, (name, x) in enumerate(zip(node.input, inputs)):
        formal = formals[min(position, len(formals) - 1)]
        # Resize's optional inputs were once required, and exporters leave them out regardless.
        if not name and formal.option != formal.option.Optional and node.op_type != "Resize":
            raise ValueError(f"its input {formal.name} is missing")
        if hasattr(x, "dtype") and formal.is_homogeneous:
            first = dtypes.setdefault(formal.type_str, x.dtype)
            if first != x.dtype:
                raise ValueError(f"its inputs must have one dtype, but are {first} and {x.dtype}")


def _names_read(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            graph = attribute.g
            own = {each.name for each in (*graph.input, *graph.initializer)}
            own.update(name for inner in graph.node for name in inner.output)
            read = [name for inner in graph.node for name in _names_read(inner)]
            yield from {*read, *(each.name for each in graph.output)} - own


def in_order(nodes: Sequence[NodeProto]) -> list[tuple[int, NodeProto]]:
    """The nodes with their positions, each after its sources. Graph editors leave them unsorted."""
    makers = {name: k for k, node in enumerate(nodes) for name in node.output if name}
    sources = [{makers[name] for name in _names_read(node) if name in makers} for node in nodes]
    if all(source < k for k, each in enumerate(sources) for source in each):
        return list(enumerate(nodes))
    try:
        return [(k, nodes[k]) for k in TopologicalSorter(dict(enumerate(sources))).static_order()]
    except CycleError as error:
        raise ValueError(f"{label_of(nodes[error.args[1][0]])} depends on itself") from None


@lru_cache(maxsize=1024)
def keywords_of(decomposition: Callable[..., Any]) -> tuple[frozenset[str], bool]:
    """The parameters that can be given by name, and whether any other name will do too."""
    parameters = inspect.signature(decomposition).parameters.values()
    named = (p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD))
    return frozenset(named), any(p.kind is p.VAR_KEYWORD for p in parameters)


def missing_operators(model: ModelProto, table: Table) -> str:
    """A line for each operator that the table lacks, with where it is used."""
    places: defaultdict[str, list[str]] = defaultdict(list)
    for name, place in _missing(
        model.graph.node, opsets_of(model.opset_import), functions_of(model), table
    ):
        places[name].append(place)
    return "\n".join(
        f"  {name}, used by {', '.join(uses[:_PLACES_LISTED])}"
        + (f" and {len(uses) - _PLACES_LISTED} more" if len(uses) > _PLACES_LISTED else "")
        for name, uses in places.items()
    )


def _missing(
    nodes: Iterable[NodeProto], opsets: Opsets, functions: Functions, table: Table, within: str = ""
) -> Iterator[tuple[str, str]]:
    for node in nodes:
        place, key = label_of(node) + within, (node.domain, node.op_type, node.overload)
        if is_outdated(node, opsets):
            yield f"{name_of(node)} as it was before opset {OLDEST_OPSET}", place
        elif not decomposition_of(node, table) and key in functions:
            function, others = functions[key], {k: f for k, f in functions.items() if k != key}
            inner = opsets_of(function.opset_import)
            yield from _missing(function.node, inner, others, table, f" in {place}")
        elif not decomposition_of(node, table):
            yield name_of(node), place
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _missing(graph.node, opsets, functions, table, f" in {place}")
